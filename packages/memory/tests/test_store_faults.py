"""Crashes, full disks, broken connections and damage."""

import asyncio
import contextlib
import sqlite3

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentskit.core import (
    ConflictError,
    InboxEntry,
    Message,
    RunState,
    StorageError,
    TextDelta,
    codec,
)
from agentskit.memory import FileMemory
from support.servers import PASSWORD
from support.stores import JOURNALED, SERVERS, append_texts, load_texts, parametrize_backends

FULL_DISK_FUNCTION = (
    "CREATE FUNCTION full_disk() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END'"
)


@parametrize_backends(*SERVERS)
async def test_a_restart_is_bridged_and_loses_nothing(location):
    journal = location.open_journal()
    version = await journal.append(RunState("r"), [TextDelta("a")], expected=0)
    await asyncio.gather(*(journal.load("r") for _ in range(10)))  # fills the pool
    location.server.restart()
    await journal.append(RunState("r"), [TextDelta("b")], expected=version)
    assert (await journal.load("r"))[1] == (TextDelta("a"), TextDelta("b"))


@parametrize_backends(*SERVERS)
async def test_a_server_that_is_down_is_named_without_its_password(location):
    memory = location.open_memory()
    version = await append_texts(memory, "kept")
    location.server.kill()
    errors = await asyncio.gather(
        memory.load("s"), memory.append("s", [], expected=version), return_exceptions=True
    )
    for error in errors:
        assert isinstance(error, StorageError)
        assert f"127.0.0.1:{location.server.port}" in str(error)
        assert PASSWORD not in repr((error, error.__cause__, memory))
    location.server.start()
    assert await load_texts(memory) == ["kept"]


@contextlib.asynccontextmanager
async def drop_one_reply(location, open_store, before_disconnect):
    """A store behind a proxy that disconnects, without the reply, once "fragile" is stored."""
    pending_drops, handlers = [True], []

    async def handle_connection(client_reader, client_writer):
        handlers.append(asyncio.current_task())
        port = location.server.port
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", port)
        is_dropping, reply_dropped = False, asyncio.Event()

        async def forward_replies():
            while (data := await server_reader.read(65536)) and not is_dropping:
                client_writer.write(data)
            reply_dropped.set()

        forwarding = asyncio.create_task(forward_replies())
        while not is_dropping and (data := await client_reader.read(65536)):
            is_dropping = b"fragile" in data and bool(pending_drops) and pending_drops.pop()
            server_writer.write(data)
        if is_dropping:
            await reply_dropped.wait()
            await before_disconnect()
        forwarding.cancel()
        client_writer.close()
        server_writer.close()

    async with await asyncio.start_server(handle_connection, "127.0.0.1", 0) as proxy:
        proxy_port = proxy.sockets[0].getsockname()[1]
        address = location.address.replace(str(location.server.port), str(proxy_port))
        async with open_store(address) as store:
            yield store
        await asyncio.gather(*handlers)
    assert not pending_drops


@parametrize_backends(*SERVERS)
async def test_input_is_stored_once_after_a_lost_acknowledgement(location):
    journal, entry = location.open_journal(), InboxEntry("signal", "fragile", time=1.0)
    await journal.append(RunState("r"), [], expected=0)

    async def append_steps():
        for _ in range(40):  # More than a trail holds.
            _, log = await journal.load("r")
            await journal.append(RunState("r"), [TextDelta("a")], expected=log.version)

    async with drop_one_reply(location, location.open_journal, append_steps) as sender:
        assert await sender.append_input("r", entry)
    assert (await journal.load("r"))[1] == (entry, *[TextDelta("a")] * 40)


@parametrize_backends(*SERVERS)
async def test_each_write_of_a_group_learns_its_outcome_after_a_lost_acknowledgement(location):
    async with drop_one_reply(location, location.open_journal, lambda: asyncio.sleep(0)) as journal:
        # The first write is sent alone, and the others as a group.
        writes = [("a", "first"), ("c", "fragile"), ("a", "stale"), ("b", "other")]
        results = await asyncio.gather(
            *(
                journal.append(RunState(name), [TextDelta(text)], expected=0)
                for name, text in writes
            ),
            return_exceptions=True,
        )
        assert [type(result) for result in results] == [int, int, ConflictError, int]
        assert (await journal.load("c"))[1] == (TextDelta("fragile"),)


@parametrize_backends(*SERVERS)
@pytest.mark.parametrize("earlier", [0, 1])
@pytest.mark.parametrize("later", [0, 3, 40])
async def test_a_lost_acknowledgement_is_neither_repeated_nor_a_conflict(location, earlier, later):
    async def append_other_messages():
        for _ in range(later):
            await append_texts(location.open_memory(), "other")

    if earlier:
        await append_texts(location.open_memory(), "other")
    unknown = pytest.raises(StorageError, match="may or may not")
    async with drop_one_reply(location, location.open_memory, append_other_messages) as memory:
        with unknown if later == 40 else contextlib.nullcontext():
            await append_texts(memory, "fragile")
    assert (
        await load_texts(location.open_memory())
        == ["other"] * earlier + ["fragile"] + ["other"] * later
    )


@parametrize_backends("SQLite", "Postgres")
async def test_cancellation_waits_for_a_write_that_has_begun(location):
    memory = location.open_memory()
    version = await append_texts(memory, "a")
    if location.kind == "SQLite":
        blocker = sqlite3.connect(location.path)
        blocker.execute("BEGIN IMMEDIATE")
    else:
        blocker = location.server.psycopg.connect(location.address)
        blocker.execute("LOCK agentskit_logs")
    write = asyncio.create_task(memory.append("s", [Message.user("b")], expected=version))
    for _ in range(50):  # The loop keeps turning while the write is blocked.
        await asyncio.sleep(0)
        write.cancel()
    assert not write.done()
    blocker.close()
    with pytest.raises(asyncio.CancelledError):
        await write
    assert await load_texts(memory) == ["a", "b"]


@contextlib.contextmanager
def simulate_full_disk(location):
    if location.kind == "Redis":
        location.server.execute("CONFIG", "SET", "maxmemory", 1)
        try:
            yield
        finally:
            location.server.execute("CONFIG", "SET", "maxmemory", 0)
    else:
        location.execute_sql(
            f"{FULL_DISK_FUNCTION};"
            "CREATE TRIGGER t BEFORE INSERT ON agentskit_batches EXECUTE FUNCTION full_disk()"
        )
        yield
        location.execute_sql("DROP FUNCTION full_disk CASCADE")


@parametrize_backends(*SERVERS)
async def test_a_full_server_refuses_a_write_whole(location):
    memory = location.open_memory()
    await append_texts(memory, "a")
    with simulate_full_disk(location), pytest.raises(StorageError, match=r"maxmemory|disk_full"):
        await append_texts(memory, "b")
    await append_texts(memory, "c")
    assert await load_texts(location.open_memory()) == ["a", "c"]


async def test_a_damaged_record_is_named_and_affects_no_other_session(location):
    for text in ("a", "pay 10", "c"):
        await append_texts(location.open_memory(), text)
    await append_texts(location.open_memory(), "fine", session="other")
    location.replace_in_batches("pay 10", "pay 90")
    memory = location.open_memory()
    with pytest.raises(StorageError, match=r"record 2 of session 's' in .*damaged"):
        await memory.load("s")
    assert await load_texts(memory, "other") == ["fine"]
    await memory.clear("s")
    await append_texts(memory, "new")
    assert await load_texts(memory) == ["new"]


@parametrize_backends("SQLite", "Redis", "Postgres")
async def test_a_missing_record_is_noticed(location):
    await append_texts(location.open_memory(), "a")
    last = await append_texts(location.open_memory(), "b")
    if location.kind == "Redis":
        location.server.execute("RPOP", *location.server.execute("KEYS", "*:batches:*"))
    else:
        location.execute_sql(f"DELETE FROM agentskit_batches WHERE version = {last}")
    with pytest.raises(StorageError, match="1 records, not 2"):
        await location.open_memory().load("s")


@parametrize_backends("Redis")
async def test_an_evicted_head_is_damage_and_can_be_cleared(location):
    await append_texts(location.open_memory(), "a")
    location.server.execute("DEL", *location.server.execute("KEYS", "*:head:*"))
    with pytest.raises(StorageError, match="damaged"):
        await location.open_memory().load("s")
    await location.open_memory().clear("s")
    assert await load_texts(location.open_memory()) == []


@parametrize_backends("File")
async def test_a_torn_tail_is_ignored_only_if_it_was_never_acknowledged(location):
    await append_texts(location.open_memory(), "a")
    (file,) = location.path.glob("*.session")
    file.write_bytes(file.read_bytes() + b'0badf00d [1,{"v"' * 50)
    version = await append_texts(location.open_memory(), "b")
    assert await load_texts(location.open_memory()) == ["a", "b"]

    file.write_bytes(torn := file.read_bytes()[:-5])
    for attempt in (
        location.open_memory().load("s"),
        location.open_memory().append("s", [], expected=version),
    ):
        with pytest.raises(StorageError, match=file.name):
            await attempt
    assert file.read_bytes() == torn


@pytest.fixture(scope="module")
def session_file(tmp_path_factory):
    directory = tmp_path_factory.mktemp("intact")
    for text in "ab":
        asyncio.run(append_texts(FileMemory(directory), text))
    return next(directory.glob("*.session"))


@settings(max_examples=150)
@given(
    offset=st.integers(0, 330),
    length=st.integers(0, 400) | st.integers(0, 2),
    garbage=st.binary(max_size=3),
)
async def test_a_corrupt_file_gives_its_history_or_an_error(
    tmp_path_factory, session_file, offset, length, garbage
):
    directory = tmp_path_factory.mktemp("corrupt")
    file, data = directory / session_file.name, session_file.read_bytes()
    file.write_bytes(data[:offset] + garbage + data[offset + length :])
    with contextlib.suppress(StorageError):
        assert await load_texts(FileMemory(directory)) == ["a", "b"]
    with contextlib.suppress(StorageError):
        assert await FileMemory(directory).sessions() == ["s"]


@parametrize_backends("File", "SQLite")
async def test_some_other_file_is_refused_and_left_alone(location):
    location.path.parent.mkdir()
    location.path.write_text("my notes\n" * 100)
    with pytest.raises(StorageError, match="new directory"):
        await append_texts(location.open_memory(), "a")
    assert location.path.read_text() == "my notes\n" * 100


async def test_a_newer_format_is_refused_and_left_untouched(location):
    async with location.open_memory() as memory:
        version = await append_texts(memory, "a")
    if location.kind == "File":
        location.replace_in_batches("agentskit-memory 2", "agentskit-memory 3")
    elif location.kind == "Redis":
        location.server.execute("SET", "agentskit:format", 3)
    else:
        location.execute_sql("UPDATE agentskit_format SET version = 3")
    before = location.dump_contents()
    memory = location.open_memory()
    for attempt in (
        memory.load("s"),
        memory.append("s", [], expected=version),
        memory.save("s", [], expected=version),
        memory.clear("s"),
        memory.sessions(),
    ):
        with pytest.raises(StorageError, match=r"format version 3.*Upgrade"):
            await attempt
    assert location.dump_contents() == before


async def test_a_newer_record_is_refused(location, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(codec, "VERSION", 3)
        await append_texts(location.open_memory(), "a")
    with pytest.raises(StorageError, match=r"record 1 of session 's'.*format version 3"):
        await location.open_memory().load("s")


@parametrize_backends("SQLite")
async def test_a_store_restored_from_a_backup_is_not_confused_with_the_cache(location):
    reader = location.open_memory()
    async with location.open_memory() as writer:
        await append_texts(writer, "a")
    backup = location.path.read_bytes()
    async with reader:
        lost = await append_texts(reader, "lost")
        assert await load_texts(reader) == ["a", "lost"]
    location.path.write_bytes(backup)
    for text in ("b", "c"):
        await append_texts(location.open_memory(), text)
    assert await load_texts(reader) == ["a", "b", "c"]
    with pytest.raises(ConflictError):
        await reader.append("s", [], expected=lost)


@parametrize_backends(*JOURNALED)
async def test_a_corrupt_entry_hides_no_other_run_and_can_be_deleted(location, caplog):
    journal = location.open_journal()
    for index, run_id in enumerate(["intact", "corrupt1", "corrupt2"]):
        await journal.append(RunState(run_id, "paused", run_id, index), [], expected=0)
    await journal.append(RunState("child", parent_id="corrupt1"), [], expected=0)
    if location.kind == "Redis":
        for key in location.server.execute("KEYS", "*:head:*"):
            label = location.server.execute("HGET", key, "label")
            location.server.execute("HSET", key, "label", label.replace('["corrupt', '["?'))
    else:
        location.execute_sql("""UPDATE agentskit_logs SET label = replace(label, '["cor', '["?')""")
    for _ in range(2):
        assert [run.run_id for run in await journal.runs(status="paused", limit=1)] == ["intact"]
    assert caplog.text.count("Listings omit") == 2
    with pytest.raises(StorageError, match=r"entry of run 'corrupt1'.*damaged"):
        await journal.load("corrupt1")
    assert await journal.delete(run_id="corrupt1") == 2
    assert await journal.delete(session="corrupt2") == 1
    assert (await journal.load("corrupt2"))[0] is None


@parametrize_backends("Redis")
@pytest.mark.parametrize("command", [("SET", "text"), ("HSET", "version", "?"), ("DEL",)])
async def test_a_corrupt_redis_head_fails_no_other_request_of_its_group(location, command):
    journal = location.open_journal()
    await journal.append(RunState("corrupt"), [TextDelta("a")], expected=0)
    [key] = location.server.execute("KEYS", "*:head:*")
    location.server.execute(command[0], key, *command[1:])
    await asyncio.gather(
        *(journal.append(RunState(run_id), [], expected=0) for run_id in ("a", "b")),
        journal.append(RunState("corrupt"), [], expected=1),
        return_exceptions=True,
    )
    loads = await asyncio.gather(*map(journal.load, ("a", "corrupt", "b")), return_exceptions=True)
    assert [type(result) for result in loads] == [tuple, StorageError, tuple]
    assert {run.run_id for run in await journal.runs()} == {"a", "b"}
    assert await journal.delete(run_id="corrupt") == 1
    assert (await journal.load("corrupt"))[0] is None


@parametrize_backends("SQLite", "Postgres")
async def test_a_deletion_that_fails_midway_deletes_no_part_of_the_tree(location):
    journal = location.open_journal()
    for run_id, parent_id in ["ar", "ba", "cb"]:
        await journal.append(RunState(run_id, parent_id=parent_id), [TextDelta("a")], expected=0)
    trigger = """CREATE TRIGGER fail BEFORE UPDATE ON agentskit_logs FOR EACH ROW
        WHEN (old.label LIKE '%["b"%') """
    if location.kind == "SQLite":
        location.execute_sql(trigger + "BEGIN SELECT RAISE(FAIL, 'disk_full'); END")
    else:
        location.execute_sql(f"{FULL_DISK_FUNCTION}; {trigger} EXECUTE FUNCTION full_disk()")
    with pytest.raises(StorageError, match="disk_full"):
        await journal.delete(run_id="a")
    assert [len((await location.open_journal().load(run_id))[1]) for run_id in "abc"] == [1, 1, 1]
