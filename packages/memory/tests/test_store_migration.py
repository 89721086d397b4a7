"""Stores that 6fac278 wrote in format 1 open whole."""

import asyncio

import pytest

from agentskit.core import InboxEntry, Message
from support.stores import (
    JOURNALED,
    append_texts,
    load_texts,
    parametrize_backends,
    restore_fixture,
)


def dump_batches(location):
    if location.kind == "Redis":
        return location.dump_redis_keys("*:batches:*")
    # A rewritten row would have another physical id.
    row_id = "ctid::text" if location.kind == "Postgres" else "rowid"
    return location.execute_sql(f"SELECT {row_id}, * FROM agentskit_batches ORDER BY log, version")


@parametrize_backends(*JOURNALED)
async def test_concurrent_stores_migrate_once_and_rewrite_no_batch(location):
    restore_fixture(location)
    batches = dump_batches(location)
    listings = await asyncio.gather(
        *(location.open_journal().runs(name="", status="paused") for _ in range(4)),
        *(location.open_memory().list_sessions(prefix="cust") for _ in range(4)),
    )
    [run], [session] = listings[0], listings[-1]
    assert listings == [[run]] * 4 + [[session]] * 4
    assert dump_batches(location) == batches

    journal, memory = location.open_journal(), location.open_memory()
    history = await memory.load("customer")
    assert (session.message_count, session.title) == (len(history), history[0].text)
    state, log = await journal.load(run.run_id)
    assert (state, state.session, state.metadata) == (run, "customer", {})
    assert await journal.append_input(run.run_id, InboxEntry("cancel", time=1.0))
    assert [due.run_id for due in await journal.runs(due_before=1.0)] == [run.run_id]
    assert (await location.open_journal().load(run.run_id))[1] == (*log, InboxEntry("cancel"))
    await memory.append("customer", [Message.user("More")], expected=history.version)
    assert await location.open_memory().load("customer") == (*history, Message.user("More"))

    run_count = len(await journal.runs())
    assert await journal.delete(before=2e9) == run_count - 1 > 0
    assert await journal.delete(session="customer") == 1
    assert await memory.delete_sessions(before=4e9) == 1
    assert not dump_batches(location)


@parametrize_backends("File")
async def test_session_files_open_and_accept_appends(location):
    restore_fixture(location)
    memory = location.open_memory()
    assert await load_texts(memory, "customer") == ["Hello", "Order 7", "Shipped"]
    assert (await memory.load("cleared")).version > 0
    file = max(location.path.glob("*.session"), key=lambda path: path.stat().st_size)
    old_bytes = file.read_bytes()
    await append_texts(memory, "Thanks", session="customer")
    assert file.read_bytes().startswith(b"agentskit-memory 2")
    assert file.read_bytes()[128:].startswith(old_bytes[128:])
    [entry] = await memory.list_sessions()
    assert (entry.session, entry.message_count, entry.title) == ("customer", 4, "Order 7")


@parametrize_backends(*JOURNALED)
async def test_an_interrupted_migration_is_completed_by_the_next_store(location, monkeypatch):
    def fail(*_):
        raise RuntimeError("interrupted")

    restore_fixture(location)
    with monkeypatch.context() as patch:
        patch.setattr("agentskit.memory._migration.build_run_entries", fail)
        with pytest.raises(RuntimeError, match="interrupted"):
            await location.open_journal().runs()
    assert len(await location.open_journal().runs(status="paused", session="customer")) == 1
    assert await location.open_memory().sessions() == ["customer"]
