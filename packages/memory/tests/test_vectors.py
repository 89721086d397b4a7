import asyncio
import platform
import random
import shutil
import subprocess
import sys

import pytest

from agentskit.core import ConfigError, Document, StorageError
from agentskit.memory import InMemoryVectors, LanceVectors, PostgresVectors, RedisVectors
from agentskit.testing import VectorMemoryContractSuite

MODEL = "test:model"


@pytest.fixture
def opener(request, tmp_path):
    """A function that opens the same store each time, as another process would."""
    if request.param == "memory":
        store = InMemoryVectors()
        return lambda: store
    if request.param == "lance":
        return lambda: LanceVectors(tmp_path / "it's my índex #1")
    url = request.getfixturevalue(f"{request.param}_vectors_url")
    kind = RedisVectors if request.param == "redis" else PostgresVectors
    return lambda **options: kind(url, **options)


def on(*stores):
    return pytest.mark.parametrize("opener", stores, indirect=True)


everywhere = on("memory", "lance", "redis", "postgres")


@everywhere
class TestContract(VectorMemoryContractSuite):
    @pytest.fixture
    def vectors(self, opener):
        return opener()


async def put(store, **texts):
    documents = [Document(id, text, metadata={"id": id}) for id, text in texts.items()]
    await store.store(documents, [[1.0, 0.0]] * len(texts), model=MODEL)


async def ids_in(store, **options):
    return sorted([document.id async for document in store.documents(**options)])


@everywhere
async def test_mistakes_are_refused_and_change_nothing(opener):
    store = opener()
    await put(store, a="one")
    for mistake, words in [
        (store.delete(filter={}), "every document"),
        (store.delete(ids="abc"), "takes a list"),
        (store.store([Document("b", "")], [], model=MODEL), "1 documents but 0 vectors"),
        (store.store([Document("b", "", metadata={1: 2})], [[1, 0]], model=MODEL), "not a string"),
        (store.search([1, 0], model=MODEL, top_k=-1), "top_k"),
    ]:
        with pytest.raises(ConfigError, match=words):
            await mistake
    assert await ids_in(store) == ["a"]


@everywhere
async def test_the_largest_top_k_gives_everything(opener):
    store = opener()
    await put(store, a="one", b="two")
    assert len(await store.search([1, 0], model=MODEL, top_k=sys.maxsize)) == 2


@everywhere
async def test_a_vector_of_zeros_scores_zero_and_half_a_surrogate_survives(opener):
    store = opener()
    await store.store([Document("\udc80", "odd \ud83d")], [[0.0, 0.0]], model=MODEL)
    assert await store.search([1, 0], model=MODEL) == [Document("\udc80", "odd \ud83d", score=0)]


@on("lance", "redis", "postgres")
async def test_writers_at_once_leave_one_whole_version_that_every_reader_sees(opener):
    reader = opener()
    assert await ids_in(reader) == []

    async def write(version):
        ids = ["shared", f"only-{version}"]
        chunks = [Document(id, "", metadata={"file": "a", "version": version}) for id in ids]
        await opener().store(chunks, [[1, 0]] * 2, model=MODEL, replace={"file": "a"})

    await asyncio.gather(*map(write, range(5)))
    versions = [document.metadata["version"] async for document in reader.documents()]
    assert versions == [versions[0]] * 2


@on("lance", "redis", "postgres")
async def test_more_than_a_page_of_documents_is_listed_once_each(opener):
    store, names = opener(), [f"{n:04}" for n in range(2100)]
    await put(store, **dict.fromkeys(names, "text"))
    assert await ids_in(store) == names
    assert await ids_in(store, filter={"id": names[5:]}) == names[5:]


@on("redis", "postgres")
async def test_names_keep_stores_apart(opener):
    await put(opener(name="one"), a="text")
    await opener(name="two").store([Document("b", "")], [[1, 2, 3]], model="other")
    assert (await ids_in(opener(name="one")), await ids_in(opener(name="two"))) == (["a"], ["b"])


@on("lance", "postgres")
async def test_keyword_search_stems_prefers_rare_words_and_forgets_the_deleted(opener):
    store = opener()
    assert await store.keyword_search("anything") == []
    await put(store, a="printer paper", b="printer toner", c="printer/scanner", d="zebras jumping")

    async def found(query, **options):
        return [hit.id for hit in await store.keyword_search(query, **options)]

    assert await found("printer zebra") == ["d", "a", "b", "c"]
    assert await found("printer zebra", top_k=1, filter={"id": ["b", "c"]}) == ["b"]
    assert await found('"SCANNER" & !(:* \'\0') == ["c"]
    assert await found("the") == await found("?") == []
    await store.delete(ids=["d"])
    assert await found("zebra") == []


async def test_a_large_lance_store_finds_what_an_exact_search_finds(tmp_path, monkeypatch):
    monkeypatch.setattr("agentskit.memory._vectors.lance_search._FEW_NUMBERS", 4000 * 32)
    rng = random.Random(1)
    lance, exact = LanceVectors(tmp_path), InMemoryVectors()
    for first, size in [(0, 4200), (4200, 200)]:  # The second write comes after the index.
        documents = [
            Document(str(n), f"w{n % 1000}", metadata={"n": n % 500})
            for n in range(first, first + size)
        ]
        vectors = [[rng.gauss(0, 1) for _ in range(32)] for _ in documents]
        for store in (lance, exact):
            await store.store(documents, vectors, model=MODEL)
        if not first:
            await lance.optimize()
    for filter in [None, {"n": 7}] * 5:
        query = [rng.gauss(0, 1) for _ in range(32)]
        ours, right = [await s.search(query, model=MODEL, filter=filter) for s in (lance, exact)]
        assert [hit.id for hit in ours] == [hit.id for hit in right]
        assert [hit.score for hit in ours] == pytest.approx([hit.score for hit in right], abs=1e-5)
    assert len(await lance.search(query, model=MODEL, top_k=sys.maxsize)) == 4400
    hits = await lance.keyword_search("w207 w8", top_k=sys.maxsize, filter={"n": 207})
    assert sorted(int(hit.id) for hit in hits) == [207, 1207, 2207, 3207, 4207]


INDEXING = """
import asyncio, ctypes, sys
from agentskit.core import Document
from agentskit.memory import LanceVectors
from agentskit.memory._vectors import lance_search

def resident():
    return int(open("/proc/self/statm").read().split()[1])

ctypes.CDLL(None).mallopt(-3, 2**17)  # Blocks of this size go back to the system when freed.
lance_search._FEW_NUMBERS, store = 1, LanceVectors(sys.argv[1])
documents = [Document(str(n), "text") for n in range(300)]
asyncio.run(store.store(documents, [[n, *range(7)] for n in range(300)], model="m"))
asyncio.run(store.optimize())
before = resident()
blocks = [bytes([n]) * size for n in range(10) for size in (2**23, 2**20)]
full = resident()
del blocks[::2]
assert resident() - before < (full - before) / 2
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="It tests glibc's allocator.")
def test_indexing_leaves_the_allocator_as_the_application_set_it(tmp_path):
    subprocess.run([sys.executable, "-c", INDEXING, tmp_path], check=True)


async def test_a_lance_reader_follows_each_write_and_the_rows_that_tidying_moves(tmp_path):
    reader, writer = LanceVectors(tmp_path), LanceVectors(tmp_path)

    async def seen():
        only = {"id": ["b", "c"]}
        by_meaning = await reader.search([1, 0], model=MODEL, filter=only)
        by_keyword = await reader.keyword_search("pear plum")
        assert [hit.id for hit in by_meaning] == [hit.id for hit in by_keyword]
        return [hit.content for hit in by_meaning]

    await put(writer, a="apple", b="pear")
    assert await seen() == ["pear"]
    await put(writer, b="plum", c="plum")
    assert await seen() == ["plum", "plum"]
    await writer.delete(ids=["a", "b"])
    await writer.optimize()
    assert await seen() == ["plum"]
    await writer.delete(ids=["c"])
    assert await seen() == []


def test_reading_an_unused_lance_store_makes_no_folder_and_imports_no_lancedb(tmp_path):
    script = f"""
import asyncio, sys
from agentskit.memory import LanceVectors
assert asyncio.run(LanceVectors({str(tmp_path / "index")!r}).search([1], model="m")) == []
assert "lancedb" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert not list(tmp_path.iterdir())


async def test_a_lance_store_whose_folder_is_deleted_starts_afresh(tmp_path):
    store = LanceVectors(tmp_path / "index")
    for writer, id in [(store, "a"), (LanceVectors(store.path), "b"), (store, "c")]:
        shutil.rmtree(store.path, ignore_errors=True)
        await put(writer, **{id: "text"})
        assert [hit.id for hit in await store.keyword_search("text")] == [id]
    shutil.rmtree(store.path)
    assert await store.search([1, 0], model=MODEL) == []


@on("lance", "postgres")
async def test_a_checksum_is_a_keyword(opener):
    store = opener()
    await put(store, a="ab12" * 16, b="cd34" * 16)
    assert [hit.id for hit in await store.keyword_search("cd34" * 16)] == ["b"]


async def test_a_damaged_lance_store_is_named(tmp_path):
    await put(LanceVectors(tmp_path), a="text")
    for file in tmp_path.glob("*.lance/data/*"):
        file.write_bytes(b"damaged")
    with pytest.raises(StorageError, match=tmp_path.name):
        await ids_in(LanceVectors(tmp_path))


async def test_a_newer_format_is_left_untouched(redis_vectors_url, redis_server):
    store = RedisVectors(redis_vectors_url)
    await put(store, a="text")
    redis_server.execute("HSET", "agentskit:vectors:{default}:head", "header", '{"format": 2}')
    for use in (put(store, b="text"), store.delete(ids=["a"]), ids_in(store)):
        with pytest.raises(StorageError, match="format version 2"):
            await use
    assert redis_server.execute("HLEN", "agentskit:vectors:{default}:records") == 1


@pytest.mark.parametrize("opener", ["redis", "postgres"], indirect=True)
async def test_documents_outlive_a_crash_of_the_server(opener, request):
    store = opener()
    await put(store, a="text")
    request.getfixturevalue(f"{request.node.callspec.params['opener']}_server").restart()
    assert [hit.id for hit in await store.search([1, 0], model=MODEL)] == ["a"]


@pytest.mark.parametrize("url", ["s3://key:secret@bucket/index", "s3+ddb://b/i", "db://project"])
def test_a_url_is_not_taken_for_a_local_lance_folder(url):
    with pytest.raises(ConfigError, match="not a URL") as refusal:
        LanceVectors(url)
    assert "secret" not in str(refusal.value)


async def listed(store):
    return " ".join(await ids_in(store)).encode()


async def test_a_lance_note_lasts_until_any_write(tmp_path):
    store, other = LanceVectors(tmp_path), LanceVectors(tmp_path)
    await put(store, a="text")
    for write in [lambda: put(other, b="text"), lambda: other.delete(ids=["a"])]:
        await store.keep_note("ids", lambda: listed(store))
        assert (await other.note("ids"), await other.note("else")) == (await listed(store), None)
        await write()
        assert await store.note("ids") is None

    async def overtaken():
        before = await listed(store)
        await put(other, c="text")
        return before

    await store.keep_note("ids", overtaken)
    assert await store.note("ids") is None


async def test_a_lance_copy_in_memory_follows_writes_and_keeps_no_erased_text(tmp_path):
    store = LanceVectors(tmp_path)
    assert await store.copy_to_memory() is None
    documents = [Document("a", "classified", metadata={"n": 1}), Document("b", "public")]
    await store.store(documents, [[1, 0], [3, 4]], model="m")
    for _ in range(2):  # The second copy is read from disk.
        copy = await LanceVectors(tmp_path).copy_to_memory()
        assert await copy.search([1, 1], model="m") == await store.search([1, 1], model="m")
    await store.delete(ids=["a"])
    assert [item.id async for item in (await store.copy_to_memory()).documents()] == ["b"]
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(b"classified" in path.read_bytes() for path in files)


async def test_a_lance_note_is_dropped_if_torn_or_if_its_table_was_begun_afresh(tmp_path):
    store = LanceVectors(tmp_path)
    await put(store, a="text")
    await store.keep_note("ids", lambda: listed(store))
    (note,) = tmp_path.glob(".note-*")
    whole = note.read_bytes()
    note.write_bytes(whole[:-1])
    assert await store.note("ids") is None
    note.write_bytes(whole)
    assert await store.note("ids") == b"a"
    shutil.rmtree(*tmp_path.glob("*.lance"))
    await put(store, b="text")
    assert await store.note("ids") is None
