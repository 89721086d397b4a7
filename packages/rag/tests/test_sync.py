import asyncio
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from agentskit.core import BadRequestError, ConfigError, Document, RateLimitError, StorageError
from agentskit.memory import InMemoryVectors, LanceVectors, PostgresVectors, RedisVectors
from agentskit.rag import EmbeddingError, Index, load_text
from support import documents
from support.documents import WordEmbedder, pdf

WITH_SUPPORT = os.environ | {"PYTHONPATH": str(Path(documents.__file__).parents[1])}
KEY = "-----BEGIN PRIVATE KEY-----\n" + "A" * 64 + "\n-----END PRIVATE KEY-----\n"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "docs").mkdir()
    return tmp_path / "docs"


@pytest.fixture
def index(request, tmp_path):
    vectors = {
        "memory": InMemoryVectors,
        "lance": lambda: LanceVectors(tmp_path / "index"),
        "redis": lambda: RedisVectors(request.getfixturevalue("redis_vectors_url")),
        "postgres": lambda: PostgresVectors(request.getfixturevalue("postgres_vectors_url")),
    }[getattr(request, "param", "memory")]()
    return Index(vectors, WordEmbedder())


everywhere = pytest.mark.parametrize(
    "index", ["memory", "lance", "redis", "postgres"], indirect=True
)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def sections(word, count):
    return "".join(f"# Part {n}\n{word} {n}\n" for n in range(count))


async def found(index, query="anything", **options):
    hits = await index.retrieve(query, top_k=1000, **options)
    return sorted(hit.content.splitlines()[-1] for hit in hits)


@everywhere
async def test_a_repeat_embeds_nothing_and_shrunk_or_deleted_text_is_gone(index, folder):
    write(folder, {"a.md": sections("old", 5), "b.txt": "doomed", "c.txt": "kept"})
    assert (await index.sync(folder)).added == ["a.md", "b.txt", "c.txt"]
    assert len(await found(index, "old doomed")) == 7
    index.embedder.embedded.clear()
    assert (await index.sync(folder)).unchanged == 3
    assert index.embedder.embedded == []

    write(folder, {"a.md": sections("new", 2)})
    (folder / "b.txt").unlink()
    report = await index.sync(folder)
    assert (report.updated, report.removed, report.chunks) == (["a.md"], ["b.txt"], 2)
    assert await found(index, "old doomed") == ["kept", "new 0", "new 1"]


@everywhere
async def test_a_failed_embedding_names_the_file_and_keeps_its_old_version(index, folder):
    write(folder, {"a.md": sections("old", 2)})
    await index.sync(folder)
    write(folder, {"a.md": sections("new", 600), "b.txt": "other"})
    index.embedder.refuse = {"new 599": BadRequestError("No.")}  # in its second batch
    with pytest.raises(EmbeddingError, match=r"embed a\.md: No\."):
        await index.sync(folder)
    assert await found(index, "new") == ["old 0", "old 1", "other"]

    index.embedder.refuse = {}
    assert (await index.sync(folder)).updated == ["a.md"]
    texts = await found(index, "old")
    assert (len(texts), "old 0" in texts) == (601, False)


@everywhere
async def test_a_tenant_gets_its_three_though_another_owns_the_hundred_nearest(index, folder):
    write(folder, {"A/near.md": sections("refund", 100), "B/far.md": sections("parking", 3)})
    await index.sync(folder, metadata=lambda source: {"tenant": source.split("/")[0]})
    hits = await index.retrieve("refund", top_k=3, filter={"tenant": "B"})
    assert [hit.source for hit in hits] == ["B/far.md"] * 3
    with pytest.raises(ConfigError, match="not supported"):
        await index.retrieve("refund", filter={"tenant": {"$ne": "A"}})


async def test_one_refused_file_does_not_hold_up_its_batch_but_an_outage_stops(index, folder):
    write(folder, {"a.txt": "one", "b.txt": "poison", "c.txt": "three"})
    index.embedder.refuse = {"one": RateLimitError("Later.", 429, 30.0)}
    with pytest.raises(EmbeddingError) as caught:
        await index.sync(folder)
    assert (caught.value.retryable, caught.value.retry_after, await found(index)) == (True, 30, [])

    index.embedder.refuse = {"poison": RuntimeError("odd")}
    with pytest.raises(EmbeddingError) as caught:
        await index.sync(folder)
    assert (caught.value.sources, await found(index)) == (("b.txt",), ["one", "three"])


KILLED = """
import asyncio, os, signal, sys
from agentskit.memory import LanceVectors
from agentskit.rag import Index
from support.documents import WordEmbedder

def die(progress):
    if progress.done:
        os.kill(os.getpid(), signal.SIGKILL)

index = Index(LanceVectors(sys.argv[1]), WordEmbedder())
asyncio.run(index.sync(sys.argv[2], on_progress=die))
"""


@pytest.mark.parametrize("index", ["lance"], indirect=True)
async def test_a_killed_sync_leaves_each_file_old_or_new_and_the_next_finishes(index, folder):
    names = [f"{n}.md" for n in range(8)]
    write(folder, dict.fromkeys(names, sections("old", 3)))
    await index.sync(folder)
    write(folder, dict.fromkeys(names, sections("new", 100)))
    command = [sys.executable, "-c", KILLED, index.vectors.path, folder]
    done = subprocess.run(command, env=WITH_SUPPORT)
    assert done.returncode == -signal.SIGKILL

    versions = [await found(index, filter={"source": name}) for name in names]
    shapes = [(len(texts), *{text[:3] for text in texts}) for texts in versions]
    assert set(shapes) == {(3, "old"), (100, "new")}
    assert (await index.sync(folder)).unchanged == shapes.count((100, "new"))


async def test_a_cancelled_sync_keeps_what_was_embedded_and_leaves_no_task(index, folder):
    write(folder, {f"{n}.md": sections("text", 300) for n in range(3)})
    stuck, embed = asyncio.Event(), index.embedder.embed

    async def embed_once(texts, query=False):
        if index.embedder.embedded and not query:
            stuck.set()
            await asyncio.Event().wait()
        return await embed(texts, query=query)

    index.embedder.embed = embed_once
    task = asyncio.create_task(index.sync(folder))
    await stuck.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (len(asyncio.all_tasks()), len(await found(index))) == (1, 300)


async def test_bad_files_are_named_with_their_cause_and_the_rest_go_on(index, folder, caplog):
    write(folder, {"was good.pdf": pdf("earlier")})
    await index.sync(folder)
    bad = {
        "was good.pdf": (b"%PDF-1.7 cut", "corrupt"),
        "locked.pdf": (pdf("text", password="x"), "encrypted"),
        "scan.pdf": (pdf(None), "scanned"),
        "broken.docx": (b"PK nothing", "corrupt"),
        "locked.docx": (b"\xd0\xcf\x11\xe0....", "encrypted"),
        "legacy.txt": ("ok\n名前、住所".encode("cp932"), "line 2 is not valid utf-8"),
        "binary.md": (b"ab\0\x01", "binary"),
        "huge.txt": (b"", "too large"),
    }
    write(folder, {name: content for name, (content, _) in bad.items()})
    os.truncate(folder / "huge.txt", 2**31)
    write(folder, {'L\'été "2".TXT': "fine", "part.pdf": pdf("typed", None), "deck.odp": "x"})
    progress = []
    report = await index.sync(folder, on_progress=progress.append)

    assert report.failed.keys() == bad.keys()
    for name, (_, cause) in bad.items():
        assert cause in report.failed[name]
        assert name in caplog.text
    assert "may be scanned: 2." in report.skipped["part.pdf"]
    assert "deck.odp" in report.skipped
    assert await found(index) == ["fine", "typed"]
    assert (progress[0].done, progress[-1].done, progress[-1].total) == (0, 10, 10)


async def test_a_missing_folder_or_one_that_cannot_be_listed_removes_nothing(
    index, folder, monkeypatch
):
    write(folder, {"a.txt": "top", "sub/b.txt": "below"})
    await index.sync(folder)
    folder.rename(folder.with_name("away"))
    for missing in (folder, ""):
        with pytest.raises(ConfigError, match="folder"):
            await index.sync(missing)
    folder.with_name("away").rename(folder)

    def scandir(path, real=os.scandir):
        if path.endswith("sub"):
            raise PermissionError(13, "Permission denied")
        return real(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scandir)
        assert "Permission denied" in (await index.sync(folder)).failed["sub"]
        assert await found(index) == ["below", "top"]
        # Chunks that cannot be given the new metadata must not stay under the old.
        assert (await index.sync(folder, metadata={"team": "blue"})).removed == ["sub/b.txt"]


async def test_a_folder_that_is_suddenly_bare_is_taken_to_be_unmounted(index, folder):
    write(folder, {f"{n}.txt": "text" for n in range(10)})
    await index.sync(folder)
    for file in folder.iterdir():
        file.unlink()
    with pytest.raises(ConfigError, match="not mounted"):
        await index.sync(folder)
    assert len(await found(index)) == 10
    write(folder, {"new.txt": "new"})
    assert len((await index.sync(folder)).removed) == 10


@everywhere
async def test_an_unreadable_file_stops_serving_its_old_text(index, folder):
    write(folder, {"a.md": sections("old", 12), "price.txt": "The price is 5 EUR."})
    await index.sync(folder)
    write(folder, {"a.md": b"\0", "price.txt": "The price is 9 €.".encode("cp1252")})
    report = await index.sync(folder)
    assert (list(report.failed), report.removed) == (["a.md", "price.txt"],) * 2
    assert await found(index, "old price") == []
    write(folder, {"a.md": "repaired"})
    assert (await index.sync(folder)).added == ["a.md"]


async def test_the_report_names_what_is_omitted_from_a_file(index, folder):
    page = "<p>Visible<p hidden>Draft</p><img src=a.png><img src=b.png>"
    write(folder, {"a.html": page, "b.md": f"Text ![](data:;base64,{'A' * 300})", "c.md": "Whole"})
    assert (await index.sync(folder)).skipped == {
        "a.html": "Indexed without: hidden text; 2 pictures.",
        "b.md": "Indexed without: files embedded as base64.",
    }


async def test_a_tenants_missing_folder_is_not_taken_to_have_moved_to_anothers(index, tmp_path):
    for tenant in "AB":
        write(tmp_path / tenant, {"terms.md": "the same"})
    await index.sync(tmp_path / "A", metadata={"tenant": "A"})
    (tmp_path / "A").rename(tmp_path / "unmounted")
    await index.sync(tmp_path / "B", metadata={"tenant": "B"})
    assert await found(index, filter={"tenant": "A"}) == ["the same"]


async def test_secrets_links_and_the_index_itself_are_never_read(folder, tmp_path):
    index = Index(LanceVectors(folder / "store"), WordEmbedder(), loaders={"JSON": load_text})
    hidden = [".env", ".ssh/notes.txt", "node_modules/a.js", "store/x.txt", "env/pyvenv.cfg"]
    hidden += ["env/a.py", "~$open.docx", "drafts/a.md", "prod.env.txt", "Passwords.CSV"]
    write(folder, dict.fromkeys([*hidden, "credentials.json", "../outside.txt"], "leak"))
    write(folder, {"deploy.md": "harmless", "a.json": "fine", "tls.md": KEY[:28] + "starts a key"})
    (folder / "link.txt").symlink_to(tmp_path / "outside.txt")
    await index.sync(folder, exclude=["drafts/"])
    write(folder, {"deploy.md": f"leak\n{KEY}"})
    report = await index.sync(folder, exclude=["drafts/"])

    assert not any("leak" in text for text in index.embedder.embedded)
    assert "secrets" in report.skipped["deploy.md"]
    assert await found(index) == ["fine", "starts a key"]


async def test_an_edit_that_keeps_the_size_and_time_is_seen_and_a_touch_is_not(index, folder):
    write(folder, {"a.txt": "one", "b.txt": "same"})
    before = (folder / "a.txt").stat()
    await index.sync(folder)
    write(folder, {"a.txt": "two", "b.txt": "same"})
    os.utime(folder / "a.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (await index.sync(folder)).updated == ["a.txt"]


async def test_a_file_that_has_settled_is_not_opened_until_it_changes(index, folder, monkeypatch):
    write(folder, {"a.txt": "one", "b.txt": "two"})
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 0.2)
    await index.sync(folder)
    write(folder, {"a.txt": "three"})
    opened = set()
    monkeypatch.setattr(Path, "read_bytes", lambda path: opened.add(path.name) or b"three")
    await index.sync(folder)
    assert (opened, await found(index)) == ({"a.txt"}, ["three", "two"])


async def test_new_metadata_or_chunk_size_redoes_a_file_and_another_model_is_refused(index, folder):
    write(folder, {"a.txt": "text"})
    await index.sync(folder, metadata={"team": "red"})
    assert (await index.sync(folder, metadata={"team": "blue"})).updated == ["a.txt"]
    assert await found(index, filter={"team": "red"}) == []
    smaller = Index(index.vectors, index.embedder, chunk_tokens=64)
    assert (await smaller.sync(folder, metadata={"team": "blue"})).updated == ["a.txt"]
    with pytest.raises(ConfigError, match="same embedder"):
        await Index(index.vectors, WordEmbedder("test:other")).sync(folder)


async def test_folders_and_texts_share_an_index_and_a_moved_folder_is_not_doubled(index, tmp_path):
    for name in ("one", "two", "unmounted"):
        write(tmp_path / name, {"README.md": name})
        await index.sync(tmp_path / name)
    await index.add("added")
    (tmp_path / "one").rename(tmp_path / "moved")
    (tmp_path / "unmounted").rename(tmp_path / "away")
    await index.sync(tmp_path / "moved")
    assert await found(index) == ["added", "one", "two", "unmounted"]
    await index.forget(tmp_path / "unmounted")
    assert await found(index) == ["added", "one", "two"]


async def test_added_texts_replace_by_id_and_are_kept_apart_by_metadata(index):
    await index.add(Document("faq", "Long sentence here. " * 200))
    await index.add(Document("faq", "short"))
    ids = [await index.add("same", metadata={"tenant": tenant}) for tenant in "AAB"]
    assert await found(index) == ["same", "same", "short"]
    await index.remove(["faq", *ids[0]])
    assert [hit.metadata["tenant"] for hit in await index.retrieve("same")] == ["B"]
    with pytest.raises(ConfigError, match="index's own"):
        await index.add("text", metadata={"_document": "faq"})


async def test_an_index_in_a_newer_format_is_left_untouched(index, folder):
    newer = Document("a", "", metadata={"_file": True, "_state": [2]})
    await index.vectors.store([newer], [[1]], model="test:words")
    with pytest.raises(StorageError, match="format version 2"):
        await index.sync(folder)


UNCHANGED = """
import asyncio, sys
from agentskit.memory import LanceVectors
from agentskit.rag import Index
from support.documents import WordEmbedder

class Unloadable(WordEmbedder):
    async def token_limit(self):
        raise AssertionError("The model was loaded.")

print(asyncio.run(Index(LanceVectors(sys.argv[1]), Unloadable()).sync(sys.argv[2])))
assert "lancedb" not in sys.modules
"""


@pytest.mark.parametrize("index", ["lance"], indirect=True)
async def test_an_unchanged_folder_loads_neither_lancedb_nor_the_model(index, folder):
    write(folder, {"a.txt": "one", "empty.py": "", "bad.txt": b"\0"})
    await index.sync(folder)
    command = [sys.executable, "-c", UNCHANGED, index.vectors.path, folder]
    printed = subprocess.check_output(command, env=WITH_SUPPORT, text=True)
    assert "1 unchanged, 1 skipped, 1 failed" in printed


@pytest.mark.parametrize("index", ["lance"], indirect=True)
async def test_an_unchanged_folder_is_stored_again_when_another_changes_the_store(index, folder):
    write(folder, {"a.txt": "one", "b.txt": "two"})
    await index.sync(folder)
    await LanceVectors(index.vectors.path).delete(filter={"source": "a.txt"})
    assert (await index.sync(folder)).added == ["a.txt"]
    (table,) = index.vectors.path.glob("*.lance")
    shutil.rmtree(table)
    assert (await index.sync(folder)).added == ["a.txt", "b.txt"]
    assert await found(index) == ["one", "two"]


@pytest.mark.parametrize("index", ["lance"], indirect=True)
async def test_a_forgotten_folder_is_not_named_beside_the_table(index, folder):
    def beside():
        return b"".join(file.read_bytes() for file in index.vectors.path.glob(".*"))

    write(folder, {"layoffs.txt": "one"})
    await index.sync(folder)
    assert b"layoffs" in beside()
    await index.forget(folder)
    assert b"layoffs" not in beside()


async def test_a_store_with_only_the_core_protocol_is_synced(folder):
    inner = InMemoryVectors()
    names = ["store", "search", "delete", "documents"]
    index = Index(SimpleNamespace(**{name: getattr(inner, name) for name in names}), WordEmbedder())
    write(folder, {"a.txt": "one"})
    assert [(await index.sync(folder)).unchanged for _ in range(2)] == [0, 1]
