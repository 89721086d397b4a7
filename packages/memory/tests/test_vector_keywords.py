"""Keyword search, erasure and the change feed of the vector stores."""

import asyncio
import json
import random

import pytest

from agentskit.core import Document, StorageError
from agentskit.memory import InMemoryVectors, LanceVectors, PostgresVectors, RedisVectors
from agentskit.rag import Index
from support.documents import WordEmbedder

TEXTS = {
    "zh": "正式员工每年享有十五天带薪年假。",
    "zh-other": "今年的假期表在HR系统里。猫不能进入办公室。",
    "ja": "出張の経費は月末までに申請してください。犬には水を。パスワードは秘密です。",
    "th": "พนักงานมีวันลาพักร้อนปีละสิบห้าวัน",
    "th-other": "บริษัทไม่คืนค่ารถ",
    "ko": "휴가는 매년 십오일입니다",
    "en": "The office closes at six.",
}
EXPECTED_SOURCES = {
    "年假": ["zh"],
    "员工有几天年假": ["zh"],
    "猫": ["zh-other"],
    "hr": ["zh-other"],
    "経費": ["ja"],
    "犬と猿": ["ja"],
    "ﾊﾟｽﾜｰﾄﾞ": ["ja"],
    "พักร้อน": ["th"],
    "รถ": ["th-other"],
    "ไม้": [],
    "휴가": ["ko"],
    "工资": [],
    "closing": ["en"],
}


@pytest.fixture
def create_store(request, tmp_path):
    if request.param == "memory":
        store = InMemoryVectors()
        return lambda: store
    if request.param == "lance":
        return lambda: LanceVectors(tmp_path)
    url = request.getfixturevalue(f"{request.param}_vectors_url")
    return lambda: (RedisVectors if request.param == "redis" else PostgresVectors)(url)


def parametrize_stores(*names):
    return pytest.mark.parametrize("create_store", names, indirect=True)


async def store_texts(store, texts):
    documents = [Document(id, text, id, metadata={"id": id}) for id, text in texts.items()]
    await store.store(documents, [[1.0, 0.0]] * len(texts), model="test:words")


async def search_sources(store, queries):
    index = Index(store, WordEmbedder(), mode="keyword")
    return {query: [hit.source for hit in await index.retrieve(query)] for query in queries}


@parametrize_stores("memory", "lance", "redis", "postgres")
async def test_keywords_match_in_unspaced_scripts(create_store):
    await store_texts(create_store(), TEXTS)
    assert await search_sources(create_store(), EXPECTED_SOURCES) == EXPECTED_SOURCES


@parametrize_stores("lance", "postgres")
async def test_rows_stored_without_ngrams_are_upgraded(create_store, monkeypatch, request):
    with monkeypatch.context() as patch:
        patch.setattr("agentskit.memory._vectors.rows.expand_document", str)
        await store_texts(store := create_store(), TEXTS)
    if isinstance(store, PostgresVectors):
        header = json.dumps({"format": 1, "model": "test:words", "width": 2})
        request.getfixturevalue("postgres_server").execute(
            f"COMMENT ON TABLE agentskit_vectors_default IS '{header}'",
            request.getfixturevalue("postgres_vectors_url"),
        )
        monkeypatch.setattr("agentskit.memory._vectors.postgres._PAGE", 3)
    searches = [search_sources(create_store(), EXPECTED_SOURCES) for _ in range(2)]
    assert await asyncio.gather(*searches) == [EXPECTED_SOURCES] * 2
    assert {item.id: item.content async for item in create_store().documents()} == TEXTS


@parametrize_stores("postgres")
async def test_postgres_finds_the_best_rows_for_common_words(create_store):
    store, generator = create_store(), random.Random(0)
    texts = {
        str(n): f"invoice {generator.choice(['paid', 'open'])} {'filler ' * (10 + n % 20)}"
        for n in range(4000)
    }
    texts["repeated"] = "invoice " * 5 + "filler " * 40
    texts["short"] = "invoice filler"
    texts["rare"] = "invoice zebra " + "filler " * 50
    texts["both"] = "paid open " + "filler " * 30
    await store_texts(store, texts)

    async def search_ids(query, **options):
        return [hit.id for hit in await store.keyword_search(query, **options)]

    assert await search_ids("invoice", top_k=2) == ["short", "repeated"]
    assert await search_ids("invoice zebra", top_k=3) == ["rare", "short", "repeated"]
    assert await search_ids("paid open", top_k=1) == ["both"]
    assert await search_ids("invoice", filter={"id": ["19", "rare"]}) == ["19", "rare"]
    assert len(await search_ids("invoice paid", top_k=5000)) == 4004


@parametrize_stores("memory", "redis")
async def test_change_feed_lists_only_the_rows_that_changed(create_store):
    reader, writer = create_store(), create_store()
    await store_texts(writer, {"a": "one", "b": "two", "c": "three"})
    revision, is_snapshot, documents = await reader.read_changes(None)
    assert (is_snapshot, len(documents)) == (True, 3)
    keys = {document.id: key for key, document in documents.items()}
    assert await reader.read_changes(revision) == (revision, False, {})

    await store_texts(writer, {"a": "new"})
    await writer.delete(filter={"id": "b"})
    latest_revision, is_snapshot, documents = await reader.read_changes(revision)
    contents = {key: document and document.content for key, document in documents.items()}
    assert (is_snapshot, contents) == (False, {keys["a"]: "new", keys["b"]: None})

    await store_texts(writer, dict.fromkeys(map(str, range(4097)), "too many to log"))
    await writer.delete(ids=["c"])
    _, is_snapshot, documents = await reader.read_changes(latest_revision)
    assert (is_snapshot, len(documents)) == (True, 4098)


@parametrize_stores("memory", "redis", "lance")
async def test_concurrent_searches_follow_random_writes(create_store):
    generator, expected_ids = random.Random(1), set()
    index, writer = Index(create_store(), WordEmbedder(), mode="keyword"), create_store()
    for _ in range(25):
        id, text = str(generator.randrange(12)), generator.choice(["apple", "apple", "pear", ""])
        await (store_texts(writer, {id: text}) if text else writer.delete(ids=[id]))
        expected_ids = expected_ids | {id} if text == "apple" else expected_ids - {id}
        for hits in await asyncio.gather(*(index.retrieve("apple", top_k=20) for _ in range(3))):
            assert {hit.id for hit in hits} == expected_ids


SECRET = "zq89370400440532013000"


def find_secret(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return [path.name for path in files if SECRET.encode() in path.read_bytes()]


@pytest.mark.parametrize("operation", ["remove", "replace", "sync", "forget", "delete"])
async def test_removed_text_is_erased_from_lance_files(tmp_path, operation):
    source_directory, store = tmp_path / "documents", LanceVectors(tmp_path / "index")
    source_directory.mkdir()
    index = Index(store, WordEmbedder())
    await index.add([f"Public text {n}" for n in range(30)])
    if operation in ("sync", "forget"):
        (source_directory / "private.txt").write_text(SECRET)
        await index.sync(source_directory)
        (source_directory / "private.txt").write_text("Redacted")
    else:
        await index.add([Document("private", SECRET)] * 2)
        await index.add(Document("private", SECRET))
        await store.optimize()
    assert len(find_secret(store.path)) > 1  # In the rows, and in the full-text index.
    await {
        "remove": lambda: index.remove("private"),
        "replace": lambda: index.add(Document("private", "Redacted")),
        "sync": lambda: index.sync(source_directory),
        "forget": lambda: index.forget(source_directory),
        "delete": lambda: store.delete(ids=["private#0"]),
    }[operation]()
    assert find_secret(store.path) == []
    assert len(await store.keyword_search("public", top_k=50)) == 30


async def test_interrupted_erasure_is_finished_by_the_next_sync(tmp_path, monkeypatch):
    def fail_erasure(table):
        raise OSError("No space left on device")

    (source_directory := tmp_path / "documents").mkdir()
    index = Index(LanceVectors(tmp_path / "index"), WordEmbedder())
    await index.add(Document("private", SECRET))
    await index.vectors.optimize()
    with monkeypatch.context() as patch:
        patch.setattr("agentskit.memory._vectors.lance.erase_deleted_rows", fail_erasure)
        with pytest.raises(StorageError, match="No space"):
            await index.remove("private")
    assert find_secret(tmp_path)
    await Index(LanceVectors(tmp_path / "index"), WordEmbedder()).sync(source_directory)
    assert find_secret(tmp_path) == []


async def test_lance_scan_survives_an_erasure_by_another_writer(tmp_path):
    reader, writer = LanceVectors(tmp_path), LanceVectors(tmp_path)
    for batch in range(12):
        await store_texts(writer, {f"{batch}-{n}": "text" for n in range(700)})
    scan = reader.documents()
    ids = [(await anext(scan)).id]
    await writer.delete(ids=ids)
    ids += [document.id async for document in scan]
    assert len(ids) == len(set(ids)) == 8400
