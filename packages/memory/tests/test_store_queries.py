"""Listings, retention, group commit and the caches."""

import asyncio
import gc
import math
import random
import time
import weakref
from dataclasses import replace
from typing import get_args

import pytest

from agentskit.core import (
    ConflictError,
    Corrected,
    InboxEntry,
    Message,
    RunState,
    RunStatus,
    TextDelta,
)
from agentskit.memory import InMemoryJournal, InMemoryMemory
from agentskit.testing._scratch import ScratchJournal
from support.stores import JOURNALED, append_texts, load_texts, parametrize_backends

TIMES = [-1.5, 0.0, 0.0, 3.999, 4.0, 4.0, 5.25, 7.0, 1e9, 1e9 + 1e-6]
METADATA = [{}, {"a": "1"}, {"a": "2"}, {"a": "1", "b": "\0"}, {"b": "\0"}]


async def list_in_pages(list_page, page_size, **conditions):
    items = []
    while page := await list_page(
        **conditions, limit=page_size, after=items[-1] if items else None
    ):
        assert len(page) <= page_size
        items += page
    return items


@parametrize_backends(*JOURNALED)
async def test_random_operations_agree_with_a_journal_that_has_no_index(location):
    choose = random.Random(1).choice
    journal, model = location.open_journal(), ScratchJournal()
    run_ids = [str(index) for index in range(30)]
    for step in range(250):
        run_id = choose(run_ids)
        state = RunState(
            run_id,
            choose([*get_args(RunStatus), "running", "paused"]),
            choose([None, "", "s"]),
            choose(TIMES),
            choose([*TIMES, math.inf]),
            name=choose(["", "x"]),
            parent_id=choose([None, None, None, choose(run_ids[:4])]),
            metadata=choose(METADATA),
            wake_at=choose([None, choose(TIMES)]),
        )
        entry = InboxEntry("signal", time=choose(TIMES))
        deletion = choose([{"run_id": run_id}, {"session": "s"}, {}])
        deletion |= choose([{}, {"before": 5.0}]) if deletion else {"before": 4.0}
        outcomes = []
        for store in (journal, model):
            if step % 20 == 19:
                outcomes.append(await store.delete(**deletion))
            elif step % 4 == 3:
                outcomes.append(await store.append_input(run_id, entry))
            else:
                _, log = await store.load(run_id)
                await store.append(state, [TextDelta(str(step))], expected=log.version)
            outcomes.append(await store.load(run_id))
        assert outcomes[: len(outcomes) // 2] == outcomes[len(outcomes) // 2 :]
        if step % 3:
            continue

        filters = {
            "status": state.status,
            "session": state.session,
            "name": state.name,
            "parent_id": state.parent_id,
            "top_level": True,
            "metadata": state.metadata,
            "due_before": choose(TIMES),
        }
        conditions = {name: value for name, value in filters.items() if choose([1, 0, 0, 0])}
        actual = await list_in_pages(journal.runs, choose([2, 5, 50]), **conditions)
        expected = await model.runs(**conditions)
        assert sorted(actual, key=repr) == sorted(expected, key=repr), conditions
        assert actual == await journal.runs(**conditions)
        if "due_before" not in conditions:
            assert [run.updated_at for run in actual] == [run.updated_at for run in expected]


@parametrize_backends(*JOURNALED)
async def test_five_thousand_concurrent_runs_finish(location):
    journal = location.open_journal()

    async def execute_run(run_id):
        state = RunState(run_id, updated_at=time.time())
        version = await journal.append(state, [TextDelta(run_id)], expected=0)
        assert (await journal.load(run_id))[1] == (TextDelta(run_id),)
        await journal.append(replace(state, status="completed"), [], expected=version)

    await asyncio.gather(*(execute_run(str(index)) for index in range(5000)))
    assert len(await journal.runs(status="completed")) == 5000
    assert not await journal.runs(status="running")


@parametrize_backends("Postgres")
async def test_concurrent_appends_share_commits(location):
    journal = location.open_journal()
    await asyncio.gather(*(journal.append(RunState(str(n)), [], expected=0) for n in range(100)))
    [(commit_count,)] = location.execute_sql(
        "SELECT count(DISTINCT xmin::text) FROM agentskit_logs"
    )
    assert commit_count <= 5


async def test_a_stale_write_fails_no_other_write_of_its_group(location):
    memory = location.open_memory()
    results = await asyncio.gather(
        *(memory.append(str(n % 7), [Message.user(str(n))], expected=0) for n in range(20)),
        memory.append("last", [Message.user("last")], expected=0),
        return_exceptions=True,
    )
    assert [type(result) for result in results] == [int] * 7 + [ConflictError] * 13 + [int]
    assert [await load_texts(memory, str(n)) for n in range(7)] == [[str(n)] for n in range(7)]


@parametrize_backends(*JOURNALED)
async def test_retention_spares_a_run_that_is_resumed_during_the_deletion(location, monkeypatch):
    journal = location.open_journal()
    version = await journal.append(RunState("resumed", "failed"), [], expected=0)
    await journal.append(RunState("child", "completed", parent_id="resumed"), [], expected=0)
    await journal.append(RunState("old", "failed"), [], expected=0)
    erase_logs = journal._backend.erase_logs

    async def resume_and_erase(*arguments):
        monkeypatch.undo()
        await journal.append(RunState("resumed"), [], expected=version)
        return await erase_logs(*arguments)

    monkeypatch.setattr(journal._backend, "erase_logs", resume_and_erase)
    assert await journal.delete(before=1.0) == 1
    assert {run.run_id for run in await journal.runs()} == {"resumed", "child"}


async def test_sessions_are_listed_by_prefix_in_pages(location):
    memory = location.open_memory()
    long_prefix = "\ud800\0" + "x" * 300
    sessions = ["a/1", "a/2", "a", "ab/1", "b/1", long_prefix + "1", long_prefix + "2", "a/3"]
    for session in sessions:
        await append_texts(memory, f"About {session[:3]}", "More", session=session)
    await append_texts(memory, "Later", session="a/1")
    await memory.save("a/empty", [], expected=0)

    [latest] = await memory.list_sessions(limit=1)
    assert (latest.session, latest.message_count, latest.title) == ("a/1", 3, "About a/1")
    assert latest.updated_at == pytest.approx(time.time(), abs=60)
    newest_first = ["a/1", *reversed(sessions[1:])]
    for prefix in ("", "a", "a/", "a/1", "c", long_prefix, long_prefix + "1"):
        entries = await list_in_pages(memory.list_sessions, 2, prefix=prefix)
        assert [e.session for e in entries] == [s for s in newest_first if s.startswith(prefix)]
    older = await memory.list_sessions(prefix="a/", before=latest.updated_at)
    assert [entry.session for entry in older] == ["a/3", "a/2"]


async def test_the_title_is_the_start_of_the_first_user_message(location):
    memory = location.open_memory()
    version = await memory.append("s", [Message.assistant("Hello")], expected=0)
    for write, text, title in [
        (memory.append, "\0\n\t" * 100, ("\0\n\t" * 100)[:200]),
        (memory.save, "", ""),
        (memory.append, "Second", ""),
        (memory.save, "Edited", "Edited"),
    ]:
        version = await write("s", [Message.user(text)], expected=version)
        assert [entry.title for entry in await memory.list_sessions()] == [title]


async def test_sessions_are_deleted_by_age(location):
    memory = location.open_memory()
    for session in "abca":
        await append_texts(memory, "text", session=session)
    _, boundary, _ = await memory.list_sessions()
    assert await memory.delete_sessions(before=boundary.updated_at) == 1
    assert (await memory.sessions(), await load_texts(memory, "b")) == (["a", "c"], [])
    assert await memory.delete_sessions(before=math.inf) == 2


@parametrize_backends(*JOURNALED)
async def test_a_reload_of_a_run_decodes_only_new_records(location):
    journal, other = location.open_journal(), location.open_journal()
    await journal.append(RunState("r"), [TextDelta("a")], expected=0)
    _, log = await journal.load("r")
    first_record = log[0]
    for status in ("running", "paused", "running"):
        await journal.append(RunState("r", status), [TextDelta("b")], expected=log.version)
        await other.append_input("r", InboxEntry("cancel"))
        _, log = await journal.load("r")
        assert (log[0] is first_record, log[-1]) == (True, InboxEntry("cancel"))


@pytest.mark.parametrize("status", ["paused", "completed"])
async def test_the_cache_keeps_few_runs_that_are_not_running(status):
    journal, references = InMemoryJournal(), []
    for index in range(200):
        state = RunState(str(index))
        version = await journal.append(state, [Corrected(Message.user("a"))], expected=0)
        references.append(weakref.ref((await journal.load(state.run_id))[1][0].message))
        await journal.append(replace(state, status=status), [], expected=version)
    gc.collect()
    assert sum(reference() is not None for reference in references) <= 32


async def test_a_few_sessions_larger_than_the_cache_stay_cached():
    memory, first_messages = InMemoryMemory(cache_bytes=5000), {}
    for session in "abcde":
        await append_texts(memory, "x" * 10_000, session=session)
        [first_messages[session]] = await memory.load(session)
        await append_texts(memory, "small", session=f"small {session}")
    for session in "bcde":
        await append_texts(memory, "more", session=session)
        assert (await memory.load(session))[0] is first_messages[session]
    assert (await memory.load("a"))[0] is not first_messages["a"]


async def test_a_cache_of_zero_bytes_keeps_nothing():
    await append_texts(memory := InMemoryMemory(cache_bytes=0), "a")
    assert (await memory.load("s"))[0] is not (await memory.load("s"))[0]
