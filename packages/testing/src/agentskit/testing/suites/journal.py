"""The contract of a journal, J1 to J7, as tests."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from time import monotonic
from typing import Any

import pytest

from agentskit.core import (
    ConfigError,
    ConflictError,
    Corrected,
    Delegated,
    Event,
    InboxEntry,
    Journal,
    OperationFinished,
    RunState,
    StorageError,
    TextDelta,
    Usage,
)

from ._rule import rule
from ._stores import (
    CANCEL_DELAYS,
    EDGE_CASE_IDS,
    SAMPLE_MESSAGES,
    cancel_write,
    is_conflict,
    race_writes,
)

STATE = RunState(
    "run",
    "running",
    "session",
    updated_at=1_700_000_000.123456,
    lease_until=1_700_000_030.5,
    duration=0.25,
    name="name",
    kind="agent",
    metadata={"tenant": "acme"},
    created_at=1_600_000_000.5,
    wake_at=1_800_000_000.123456,
    usage=Usage(5, 4, 3, 2, 1),
    cost=0.125,
    attempts=2,
)
RECORDS: tuple[Event, ...] = (*map(Corrected, SAMPLE_MESSAGES), Delegated("1", TextDelta("a")))


async def _store_runs(journal: Journal, states: list[RunState]) -> None:
    """Store each state over a different one, so that a stale index entry shows."""
    for state in states[::2] + states[1::2]:
        initial_state = RunState(state.run_id, name="initial", metadata={"initial": ""})
        version = await journal.append(initial_state, RECORDS[:1], expected=0)
        await journal.append(state, [], expected=version)


async def _assert_listed(journal: Journal, expected_ids: str, **conditions: Any) -> None:
    """Each character of `expected_ids` is a run id."""
    run_ids = "".join(state.run_id for state in await journal.runs(**conditions))
    assert run_ids == expected_ids, f"runs({conditions}) gave {run_ids!r}, not {expected_ids!r}"


class JournalContractSuite:
    """Subclass this as `TestYourJournal`, and define plain fixtures.

    `journal` gives an empty store. `reopened` gives a second store on the same data, as another
    process would have. `damage` gives a function that corrupts the stored records of the run that
    it is passed. A store that nothing else can reach may leave the last two out.
    """

    input_timeout = 20.0
    """The seconds in which ten inputs must be stored while another task appends continually."""

    @pytest.fixture
    def reopened(self, journal: Journal) -> Journal:
        """By default there is only the one store."""
        return journal

    @pytest.fixture
    def damage(self) -> Callable[[str], object] | None:
        """By default the store cannot be damaged."""
        return None

    @rule("J1", "Commit records and state together before returning, and load them unchanged.")
    async def test_j1_a_run_is_a_durable_log(
        self, journal: Journal, reopened: Journal, damage: Callable[[str], object] | None
    ) -> None:
        """J1: the rules of chat memory hold by run id, and an append is stored when it returns."""
        state, log = await journal.load("run")
        assert (state, list(log), log.version) == (None, [], 0)

        versions = [0]
        for run_id in EDGE_CASE_IDS:
            strings: dict[str, Any] = dict.fromkeys(("run_id", "session", "name"), run_id)
            written = replace(STATE, **strings, parent_id=run_id + "/", metadata={run_id: run_id})
            version = await journal.append(written, RECORDS, expected=0)
            state, log = await reopened.load(run_id)
            assert (state, tuple(log), log.version) == (written, RECORDS, version)

        keyed_record = OperationFinished({"a": [1]}, key="step", time=1.5)
        await journal.append(RunState("keyed"), [keyed_record], expected=0)
        _, [record] = await reopened.load("keyed")
        assert isinstance(record, OperationFinished)
        assert (record.key, record.time) == ("step", 1.5), "a record lost its key or time"

        versions.append(await journal.append(STATE, RECORDS, expected=0))
        _, snapshot = await journal.load("run")
        versions.append(await journal.append(STATE, RECORDS, expected=versions[-1]))
        assert tuple(snapshot) == RECORDS, "a snapshot changed"
        await journal.delete(run_id="run")
        state, log = await journal.load("run")
        assert (state, list(log)) == (None, []), "a deleted run is still there"
        versions += [log.version, await journal.append(STATE, [], expected=log.version)]
        assert len(set(versions)) == len(versions), f"a version repeats in {versions}"

        _, log = await journal.load("run")
        for delay in CANCEL_DELAYS:
            await cancel_write(journal.append(STATE, RECORDS, expected=log.version), delay)
            _, loaded = await reopened.load("run")
            assert tuple(loaded) in (tuple(log), (*log, *RECORDS)), "part of an append was stored"
            log = loaded

        if damage:
            await journal.append(RunState("corrupt-run"), RECORDS, expected=0)
            damage("corrupt-run")
            with pytest.raises(StorageError, match="corrupt-run"):
                await reopened.load("corrupt-run")
            listed_ids = {state.run_id for state in await reopened.runs()}
            assert {"run", "keyed"} <= listed_ids, "a corrupt run hides others"
            assert await reopened.delete(run_id="corrupt-run") == 1, "a corrupt run was not deleted"

    @rule("J2", "Compare the version and write in one atomic step, even when there are no records.")
    async def test_j2_of_two_writers_exactly_one_wins(
        self, journal: Journal, reopened: Journal
    ) -> None:
        """J2: a claim has one winner, and a displaced worker's next append fails."""
        claims = [replace(STATE, lease_until=float(worker)) for worker in range(8)]
        version = 0
        for _ in ("a new run", "a known run"):
            winner = await race_writes(
                [
                    store.append(claim, [TextDelta(repr(claim))], expected=version)
                    for store, claim in zip([journal, reopened] * 4, claims, strict=True)
                ]
            )
            state, log = await journal.load("run")
            assert (state, log[-1]) == (claims[winner], TextDelta(repr(claims[winner])))
            version = log.version

        await reopened.append(STATE, [], expected=version)
        displaced = journal.append(claims[0], RECORDS, expected=version)
        assert await is_conflict(displaced), "a worker went on after its run was taken over"
        state, log = await journal.load("run")
        assert (state, len(log)) == (STATE, 2), "a refused append changed the run"

    @rule("J3", "Select by each run's latest state, and let `before` spare unfinished runs.")
    async def test_j3_runs_are_listed_and_deleted(self, journal: Journal) -> None:
        """J3: listing is by status and session, and deleting by id, session or age."""
        states = [
            RunState("a", "completed", "s", 6.0),
            RunState("b", "paused", "s", 5.0),
            RunState("c", "failed", "", 4.0),
            RunState("d", "running", None, 3.0),
            RunState("e", "cancelled", "s", 2.0),
            RunState("f", "paused", "t", 1.0),
        ]
        await _store_runs(journal, states)
        a, b, c, d, e, f = states
        assert list(await journal.runs()) == states
        assert list(await journal.runs(status="running")) == [d]
        assert list(await journal.runs(status="paused")) == [b, f]
        assert list(await journal.runs(session="s")) == [a, b, e]
        assert list(await journal.runs(session="")) == [c]
        assert list(await journal.runs(status="paused", session="s")) == [b]

        with pytest.raises(ConfigError):
            await journal.delete()
        assert await journal.delete(run_id="unknown") == 0
        assert await journal.delete(run_id="a", session="t") == 0
        assert await journal.delete(session="s", before=5.5) == 1
        assert await journal.delete(before=6.0) == 1
        assert list(await journal.runs()) == [a, b, d, f]
        assert await journal.delete(session="s") == 2
        assert await journal.delete(run_id="d") == 1
        assert await journal.delete(run_id="d") == 0
        assert list(await journal.runs()) == [f]

    @rule("J4", "Apply every filter to the latest state, and page by time and a tie-breaker.")
    async def test_j4_filters_combine_and_pages_are_complete(self, journal: Journal) -> None:
        """J4: every filter is exact, and paging neither skips nor repeats a run."""
        acme, acme_ann = {"tenant": "acme"}, {"tenant": "acme", "user": "ann"}
        await _store_runs(
            journal,
            [
                RunState("a", "paused", "s", 6.0, name="x", metadata=acme_ann),
                RunState("b", "running", "s", 5.5, name="y", metadata=acme, parent_id="a"),
                RunState("c", "completed", "t", 5.25, name="x", metadata={"user": "acme"}),
                RunState("d", "running", None, 5.0, name="x", metadata=acme),
                RunState("e", "queued", "s", 2.0),
                RunState("f", "paused", None, 1.0, name="x", parent_id="b"),
            ],
        )
        await _assert_listed(journal, "acdf", name="x")
        await _assert_listed(journal, "e", name="")
        await _assert_listed(journal, "", name="initial")
        await _assert_listed(journal, "af", name="x", status="paused")
        await _assert_listed(journal, "b", name="y", session="s")
        await _assert_listed(journal, "b", parent_id="a")
        await _assert_listed(journal, "acde", top_level=True)
        await _assert_listed(journal, "", parent_id="a", top_level=True)
        await _assert_listed(journal, "abcdef", metadata={})
        await _assert_listed(journal, "abd", metadata=acme)
        await _assert_listed(journal, "a", metadata=acme_ann)
        await _assert_listed(journal, "", metadata={"initial": ""})
        await _assert_listed(journal, "bd", metadata=acme, status="running")
        await _assert_listed(journal, "ad", metadata=acme, name="x", limit=2)
        await _assert_listed(journal, "", limit=0)

        for index, value in enumerate(EDGE_CASE_IDS):
            status: Any = ("running", "paused", "completed")[index % 3]
            state = RunState(f"tie{index}", status, None, 3.0 + index % 2, metadata={"key": value})
            await journal.append(state, [], expected=0)
        for index, value in enumerate(EDGE_CASE_IDS):
            await _assert_listed(journal, f"tie{index}", metadata={"key": value})

        all_runs = list(await journal.runs())
        paged_runs = list(await journal.runs(limit=3))
        for _ in range(len(all_runs) // 3 + 1):
            page = await journal.runs(limit=3, after=paged_runs[-1])
            assert len(page) <= 3, "a page exceeds its limit"
            paged_runs += page
        assert paged_runs == all_runs, "paging skipped or repeated a run"

    @rule("J5", "Take a running run's due time from lease_until, and a waiting one's from wake_at.")
    async def test_j5_due_runs_come_earliest_first(self, journal: Journal) -> None:
        """J5: `due_before` selects the top-level runs that a worker should continue."""
        states = [
            RunState("a", "queued", updated_at=1.0, wake_at=0.0, lease_until=99.0),
            RunState("b", "running", updated_at=2.0, lease_until=9.0, wake_at=99.0, name="x"),
            RunState("c", "paused", updated_at=3.0, wake_at=10.0, name="x"),
            RunState("d", "running", lease_until=10.5, wake_at=1.0),
            RunState("e", "paused", wake_at=10.5),
            RunState("f", "paused"),
            RunState("g", "completed", wake_at=1.0),
            RunState("h", "running", parent_id="b"),
            RunState("i", "queued", wake_at=1.0, parent_id="b"),
        ]
        await _store_runs(journal, states)
        await _assert_listed(journal, "abc", due_before=10.0)
        await _assert_listed(journal, "bc", due_before=10.0, name="x")
        await _assert_listed(journal, "ab", due_before=10.0, limit=2)
        await _assert_listed(journal, "c", due_before=10.0, after=states[1])

        for state, lease_until in [(states[1], 40.0), (states[3], 0.5)]:
            _, log = await journal.load(state.run_id)
            await journal.append(replace(state, lease_until=lease_until), [], expected=log.version)
        await _assert_listed(journal, "adc", due_before=10.0)

    @rule("J6", "Append the entry, change the version and lower wake_at in one unguarded write.")
    async def test_j6_input_is_appended_at_any_version(
        self, journal: Journal, reopened: Journal
    ) -> None:
        """J6: input is stored once, wakes its run, and neither loses nor awaits other writes."""
        entry = InboxEntry("signal", "name", {"a": 1}, time=5.0)
        assert not await journal.append_input("a", entry), "an unknown run accepted input"
        assert (await journal.load("a"))[1].version == 0, "input created a run"

        paused = replace(STATE, run_id="a", status="paused", wake_at=None)
        version = await journal.append(paused, RECORDS, expected=0)
        for time, wake_at in [(5.0, 5.0), (5.0, 5.0), (7.0, 5.0), (3.0, 3.0)]:
            assert await reopened.append_input("a", replace(entry, time=time))
            state, log = await journal.load("a")
            assert state == replace(paused, wake_at=wake_at), f"input at {time} gave {state}"
            assert list(await journal.runs(due_before=wake_at, name="name")) == [state]
            await _assert_listed(journal, "", due_before=wake_at - 0.5)
        assert tuple(log) == (*RECORDS, *[entry] * 4), "an entry was lost or repeated"
        assert await is_conflict(journal.append(paused, [], expected=version)), "same version"
        await journal.append(paused, [], expected=log.version)
        assert (await journal.load("a"))[0] == paused, "an append did not replace wake_at"
        await _assert_listed(journal, "", due_before=10.0)
        await journal.delete(run_id="a")
        assert not await journal.append_input("a", entry), "a deleted run accepted input"

        version = await journal.append(STATE, [], expected=0)
        entries = [InboxEntry("signal", str(index), time=1.0) for index in range(10)]
        senders = asyncio.gather(*(reopened.append_input("run", entry) for entry in entries))
        steps: list[Event] = []
        deadline = monotonic() + self.input_timeout
        while not senders.done() and monotonic() < deadline:
            step = OperationFinished(len(steps))
            try:
                version = await journal.append(STATE, [step], expected=version)
                steps.append(step)
            except ConflictError:
                version = (await journal.load("run"))[1].version
            await asyncio.sleep(0)
        is_starved = not senders.done()
        await senders
        assert not is_starved, "a busy writer starved the input"
        _, log = await journal.load("run")
        names = sorted(record.name for record in log if isinstance(record, InboxEntry))
        assert names == [entry.name for entry in entries], "concurrent input was lost or repeated"
        assert [r for r in log if not isinstance(r, InboxEntry)] == steps, "input lost an append"

    @rule("J7", "Delete a run and all of its descendants in one transaction.")
    async def test_j7_deletion_cascades(self, journal: Journal) -> None:
        """J7: descendants go with their ancestor, and never by their own age."""
        await _store_runs(
            journal,
            [
                RunState("a", "completed", None, 9.0),
                RunState("b", "paused", None, 8.0, parent_id="a"),
                RunState("c", "running", None, 7.0, parent_id="b"),
                RunState("d", "queued", None, 6.0),
                RunState("e", "completed", None, 5.0, parent_id="d"),
                RunState("f", "paused", "s", 4.0),
                RunState("g", "paused", "s", 3.0, parent_id="f"),
                RunState("h", "paused", None, 2.0, parent_id="g"),
            ],
        )
        assert await journal.delete(before=9.0) == 0, "`before` deleted a child or a queued run"
        assert await journal.delete(before=9.5) == 3, "`before` missed a descendant"
        assert await journal.delete(session="s") == 3, "`session` miscounted the descendants"
        await _assert_listed(journal, "de")
        assert await journal.delete(run_id="d") == 2, "`run_id` missed a descendant"
        state, log = await journal.load("e")
        assert (state, list(log)) == (None, []), "a child's records remain"

        for delay in CANCEL_DELAYS:
            root_id, child_id = f"root{delay}", f"child{delay}"
            await _store_runs(journal, [RunState(root_id), RunState(child_id, parent_id=root_id)])
            await cancel_write(journal.delete(run_id=root_id), delay)
            root, child = [(await journal.load(run_id))[0] for run_id in (root_id, child_id)]
            assert root or not child, "an interrupted deletion left an orphan"
