"""Construction, privacy, the cache, and clients that the caller owns."""

import asyncio
import gc
import sys
import threading
import traceback

import psycopg.rows
import psycopg_pool
import pytest
import redis.asyncio
from hypothesis import given, settings
from hypothesis import strategies as st

import agentskit.memory
from agentskit.core import (
    ConfigError,
    Document,
    InboxEntry,
    Message,
    RunState,
    StorageError,
    TextDelta,
    ToolCall,
)
from agentskit.memory import (
    FileMemory,
    InMemoryJournal,
    InMemoryMemory,
    PostgresJournal,
    PostgresMemory,
    PostgresVectors,
    RedisMemory,
    SQLiteMemory,
)
from support.servers import PASSWORD, PgBouncer
from support.stores import JOURNALED, SERVERS, append_texts, load_texts, parametrize_backends

STEPS = st.tuples(
    st.sampled_from(["append", "append", "save", "clear", "load"]),
    st.integers(0, 1),
    st.lists(st.text(max_size=3), max_size=2),
)


@settings(max_examples=20)
@given(steps=st.lists(STEPS, min_size=5, max_size=20))
async def test_two_caches_always_agree_with_a_list(location, steps):
    stores, model = [location.open_memory(), location.open_memory()], []
    await stores[0].clear("s")
    version = (await stores[0].load("s")).version
    for action, store_index, words in steps:
        messages = [Message.user(word) for word in words]
        if action == "clear":
            await stores[store_index].clear("s")
            model, version = [], (await location.open_memory().load("s")).version
        elif action == "load":
            assert list(await stores[store_index].load("s")) == model
        else:
            version = await getattr(stores[store_index], action)("s", messages, expected=version)
            model = messages if action == "save" else model + messages
    for store in stores:
        log = await store.load("s")
        assert (list(log), log.version) == (model, version)


async def test_a_reload_keeps_the_messages_already_decoded(location):
    memory = location.open_memory()
    await append_texts(memory, *["long" * 100] * 1000)
    first = (await memory.load("s"))[0]
    for text in ("b", "c"):
        await append_texts(location.open_memory(), text)
        history = await memory.load("s")
        assert (history[0] is first, history[-1].text) == (True, text)


async def test_the_cache_drops_the_session_read_longest_ago():
    memory = InMemoryMemory(cache_bytes=25_000)
    first = {}
    for session in "abc":
        await append_texts(memory, "x" * 10_000, session=session)
        (first[session],) = await memory.load(session)
    assert (await memory.load("c"))[0] is first["c"]
    assert (await memory.load("a"))[0] is not first["a"]


@parametrize_backends(*JOURNALED)
async def test_a_memory_and_a_journal_share_a_location_and_an_id(location):
    memory, journal = location.open_memory(), location.open_journal()
    await asyncio.gather(
        append_texts(memory, "a"),
        journal.append(RunState("s", session="s"), [TextDelta("b")], expected=0),
    )
    assert await journal.delete(session="s") == 1
    assert (await memory.sessions(), await load_texts(memory)) == (["s"], ["a"])


async def test_clearing_leaves_neither_the_text_nor_the_id(location):
    async with location.open_memory() as memory:
        await append_texts(memory, "private words", session="private-id")
    assert "private" in location.dump_contents()
    async with memory:
        await memory.clear("private-id")
    assert "private" not in location.dump_contents()
    assert b"private".hex() not in location.dump_contents()  # The index holds ids in this form.


@parametrize_backends("File", "SQLite")
async def test_files_appear_on_first_use_and_are_private(location):
    memory = location.open_memory(location.path)
    assert not location.path.parent.exists()
    await append_texts(memory, "a")
    created_paths = [location.path.parent, *location.path.parent.rglob("*")]
    assert [path for path in created_paths if path.stat().st_mode & 0o077] == []


@pytest.mark.parametrize("store", [FileMemory, SQLiteMemory])
async def test_a_relative_path_is_fixed_at_construction(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    memory = store("chats")
    monkeypatch.chdir(tmp_path.parent)
    await append_texts(memory, "a")
    assert await load_texts(store(tmp_path / "chats")) == ["a"]
    with pytest.raises(ConfigError, match="InMemoryMemory"):
        store(":memory:")


@parametrize_backends("File", "SQLite")
async def test_a_dropped_store_ends_its_thread(location):
    before = set(threading.enumerate())
    memory = location.open_memory()
    await append_texts(memory, "a")
    (thread,) = set(threading.enumerate()) - before
    del memory
    gc.collect()
    thread.join(30)
    assert not thread.is_alive()


@parametrize_backends(*SERVERS)
async def test_many_stores_share_a_few_connections(location):
    def count_connections():
        if location.kind == "Redis":
            return location.server.execute("INFO", "clients")["connected_clients"]
        return location.execute_sql(
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_catalog"
        )[0][0]

    await asyncio.gather(
        *(append_texts(location.open_memory(), "a", session=str(n)) for n in range(150))
    )
    assert 1 < count_connections() <= 11
    await location.open_memory().aclose()
    while count_connections() > 1:  # The server notices in its own time.
        await asyncio.sleep(0.01)


@pytest.mark.parametrize("options", [{"decode_responses": True}, {"protocol": 2}, {"protocol": 3}])
async def test_a_given_redis_client_is_used_and_left_open(redis_url, options):
    async with redis.asyncio.from_url(redis_url, **options) as client:
        identity = await client.client_id()
        async with RedisMemory(client=client, prefix="mine") as memory:
            await append_texts(memory, "a")
            assert (await memory.sessions(), await load_texts(memory)) == (["s"], ["a"])
        assert await client.client_id() == identity
    assert await load_texts(RedisMemory(redis_url)) == []


async def test_a_given_postgres_pool_is_used_and_left_open(postgres_url):
    options = {"row_factory": psycopg.rows.dict_row}
    async with psycopg_pool.AsyncConnectionPool(postgres_url, kwargs=options, open=False) as pool:
        async with PostgresMemory(client=pool) as memory:
            await append_texts(memory, "a")
        assert not pool.closed
        assert await load_texts(PostgresMemory(postgres_url)) == ["a"]


@parametrize_backends(*SERVERS)
async def test_a_wrong_password_is_refused_and_not_shown(location):
    memory = location.open_memory(location.address.replace(PASSWORD, PASSWORD * 2))
    with pytest.raises(StorageError, match="password") as caught:
        await memory.load("s")
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("store", "scheme"), [(RedisMemory, "redis"), (PostgresMemory, "postgres")]
)
@pytest.mark.parametrize("mark", ["/", "@", "#", "?", " ", "%", "["])
@pytest.mark.parametrize("typo", ["", "x"])
def test_an_unescaped_password_is_not_shown(store, scheme, mark, typo):
    url = f"{typo}{scheme}://me:{PASSWORD}{mark}{PASSWORD}@127.0.0.1/0"
    try:
        output = repr(store(url))
    except ConfigError as error:
        output = "".join(traceback.format_exception(error))
    assert PASSWORD not in output


@pytest.mark.parametrize(("name", "module"), [("Redis", "redis.asyncio"), ("Postgres", "psycopg")])
def test_a_missing_extra_gives_the_install_command(name, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ConfigError, match=rf"pip install .*memory\[{name.lower()}\]"):
        getattr(agentskit.memory, f"{name}Journal")("")


async def test_what_could_not_be_loaded_again_is_not_stored():
    memory, journal = InMemoryMemory(), InMemoryJournal()
    unstorable = Message.assistant(ToolCall("1", "f", {"a": object()}))
    for attempt, cause in [
        (memory.append("s", ["text"], expected=0), "Message"),
        (memory.append("s", Message.user("a"), expected=0), "list"),
        (memory.append("s", [unstorable], expected=0), "JSON"),
        (memory.append("s", [], expected=None), "version"),
        (memory.load(12), "string"),
        (journal.append(RunState("r"), [{}], expected=0), "events"),
        (journal.runs(status="done"), "completed"),
        (journal.runs(limit=-1), "limit"),
        (journal.runs(after="r"), "previous page"),
        (journal.runs(metadata={"tenant": 7}), "strings"),
        (journal.append(RunState("r", session=7), [], expected=0), "strings"),
        (journal.append(RunState("r", updated_at=float("nan")), [], expected=0), "updated_at"),
        (journal.append(RunState("r", metadata={"a": "x" * 65_536}), [], expected=0), "65,536"),
        (journal.append_input("r", TextDelta("a")), "InboxEntry"),
        (memory.delete_sessions(before=None), "Unix time"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            await attempt
    assert (await memory.load("s")).version == 0


@pytest.mark.parametrize("use_own_pool", [False, True])
async def test_postgres_stores_work_behind_pgbouncer(postgres_vectors_url, use_own_pool):
    async def use_stores(options, name):
        journal, memory = PostgresJournal(**options), PostgresMemory(**options)
        vectors = PostgresVectors(**options, name=name)
        version = 0
        for index in range(8):  # psycopg would prepare a statement at its sixth execution.
            version = await journal.append(RunState(name, name=name), [], expected=version)
            await append_texts(memory, "a", session=name)
            await vectors.store([Document(str(index), "text")], [[1, index]], model="m")
            assert len(await vectors.search([1, 0], model="m", top_k=10)) == index + 1
            assert len(await journal.runs(name=name)) == 1
        assert await journal.append_input(name, InboxEntry("cancel"))
        assert await journal.delete(run_id=name) == 1
        assert await load_texts(memory, name) == ["a"] * 8

    with PgBouncer(postgres_vectors_url) as bouncer:
        async with psycopg_pool.AsyncConnectionPool(bouncer.url, open=False) as pool:
            options = {"client": pool} if use_own_pool else {"url": bouncer.url}
            await asyncio.gather(*(use_stores(options, name) for name in "abcd"))
        await PostgresMemory(bouncer.url).aclose()
