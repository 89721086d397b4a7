"""Each rule for chat memories and journals catches a store that breaks it."""

import asyncio
import contextlib
import inspect
from dataclasses import replace

import pytest

from agentskit.core import ConflictError, Log, Message, StorageError
from agentskit.memory import FileMemory, InMemoryJournal, InMemoryMemory
from agentskit.testing import ChatMemoryContractSuite, JournalContractSuite
from agentskit.testing._scratch import ScratchJournal, ScratchMemory


class IgnoresCase(InMemoryMemory):
    async def load(self, session):
        return await super().load(session.lower())


class ForgetsVersions(InMemoryMemory):
    async def clear(self, session):
        self.__init__()


class LastWriterWins(InMemoryMemory):
    async def save(self, session, messages, *, expected):
        return await super().save(session, messages, expected=(await self.load(session)).version)


class KeepsOnlyText(InMemoryMemory):
    async def append(self, session, messages, *, expected):
        text_only = [Message.user(message.text) for message in messages]
        return await super().append(session, text_only, expected=expected)


class WritesOneByOne(InMemoryMemory):
    async def append(self, session, messages, *, expected):
        for message in messages:
            expected = await super().append(session, [message], expected=expected)
            await asyncio.sleep(0)
        return expected


class HidesDamage(FileMemory):
    async def load(self, session):
        with contextlib.suppress(StorageError):
            return await super().load(session)
        return Log()


class NeverClears(InMemoryMemory):
    async def clear(self, session):
        pass


class DropsTheLease(InMemoryJournal):
    async def append(self, state, records, *, expected):
        return await super().append(replace(state, lease_until=0), records, expected=expected)


class SkipsEmptyAppends(InMemoryJournal):
    async def append(self, state, records, *, expected):
        return await super().append(state, records, expected=expected) if records else expected


class DeletesPausedRuns(InMemoryJournal):
    async def delete(self, *, before=None, **conditions):
        if before is None:
            return await super().delete(**conditions)
        old = [run for run in await self.runs(**conditions) if run.updated_at < before]
        return sum([await self.delete(run_id=run.run_id) for run in old])


class IgnoresEmptyName(InMemoryJournal):
    async def runs(self, *, name=None, **conditions):
        return await super().runs(name=name or None, **conditions)


class MatchesOneMetadataItem(InMemoryJournal):
    async def runs(self, *, metadata=None, **conditions):
        return await super().runs(metadata=dict([*(metadata or {}).items()][:1]), **conditions)


class TruncatesMetadataAtNul(InMemoryJournal):
    async def runs(self, *, metadata=None, **conditions):
        metadata = {key: value.partition("\0")[0] for key, value in (metadata or {}).items()}
        return await super().runs(metadata=metadata, **conditions)


class PagesByTimeAlone(InMemoryJournal):
    async def runs(self, *, after=None, limit=None, **conditions):
        states = await super().runs(**conditions)
        return [s for s in states if not after or s.updated_at < after.updated_at][:limit]


class SortsDueRunsByUpdate(InMemoryJournal):
    async def runs(self, **conditions):
        return sorted(await super().runs(**conditions), key=lambda state: -state.updated_at)


class TakesDueTimeFromWakeAt(InMemoryJournal):
    async def runs(self, *, due_before=None, **conditions):
        states = await super().runs(top_level=True, **conditions)
        return [s for s in states if s.wake_at is not None and s.wake_at <= due_before]


class InputKeepsWakeAt(InMemoryJournal):
    async def append_input(self, run_id, entry):
        state, log = await self.load(run_id)
        return bool(state and await self.append(state, [entry], expected=log.version))


class InputIsNotAtomic(ScratchJournal):
    async def append_input(self, run_id, entry):
        _, log = await self.load(run_id)
        await asyncio.sleep(0)
        if run_id in self.logs:
            self.logs[run_id] = Log(log, self.logs[run_id].version)
        return await super().append_input(run_id, entry)


class InputRetriesOnConflict(InMemoryJournal):
    async def append_input(self, run_id, entry):
        while True:
            state, log = await self.load(run_id)
            await asyncio.sleep(0)
            if not state:
                return False
            state = replace(state, wake_at=min(entry.time, state.wake_at or entry.time))
            with contextlib.suppress(ConflictError):
                return bool(await self.append(state, [entry], expected=log.version))


class ForgetsGrandchildren(ScratchJournal):
    async def append(self, state, records, *, expected):
        version = await super().append(state, records, expected=expected)
        child_ids = {run.run_id for run in await self.runs() if run.parent_id}
        for run in await self.runs():
            if run.parent_id in child_ids:
                self._states[run.run_id] = replace(run, parent_id="unknown")
        return version


class DeletesParentFirst(ScratchJournal):
    async def delete(self, *, run_id=None, **conditions):
        if conditions:
            return await super().delete(**conditions)
        del self._states[run_id]
        await asyncio.sleep(0)
        children = await self.runs(parent_id=run_id)
        return 1 + sum([await ScratchJournal.delete(self, run_id=c.run_id) for c in children])


class TestScratchMemory(ChatMemoryContractSuite):
    @pytest.fixture
    def memory(self):
        return ScratchMemory()


class TestScratchJournal(JournalContractSuite):
    @pytest.fixture
    def journal(self):
        return ScratchJournal()


def get_rule_test(suite, rule):
    (name,) = [name for name in dir(suite) if name.startswith(f"test_{rule.lower()}_")]
    return getattr(suite(), name)


@pytest.mark.parametrize(
    ("rule", "store", "symptom"),
    [
        ("CM1", IgnoresCase, "another's messages"),
        ("CM1", ForgetsVersions, "version repeats"),
        ("CM2", LastWriterWins, "stale write won"),
        ("CM3", KeepsOnlyText, ""),
        ("CM4", WritesOneByOne, "part of an append"),
        ("CM6", NeverClears, "still has messages"),
    ],
)
def test_a_broken_memory_fails_its_rule(rule, store, symptom):
    with pytest.raises(AssertionError, match=f"{rule} is broken: .*{symptom}"):
        get_rule_test(ChatMemoryContractSuite, rule)(store())


def test_a_memory_that_hides_damage_fails_cm5(tmp_path):
    def damage(_):
        next(tmp_path.glob("*.session")).write_text("junk")

    with pytest.raises(AssertionError, match=r"CM5 is broken: .*DID NOT RAISE"):
        get_rule_test(ChatMemoryContractSuite, "CM5")(HidesDamage(tmp_path), damage)


def test_a_journal_that_loses_state_or_shares_nothing_fails_j1():
    lossy = DropsTheLease()
    for journal, reopened in [(lossy, lossy), (InMemoryJournal(), InMemoryJournal())]:
        with pytest.raises(AssertionError, match="J1 is broken"):
            get_rule_test(JournalContractSuite, "J1")(journal, reopened, None)


@pytest.mark.parametrize(
    ("rule", "store", "symptom"),
    [
        ("J2", SkipsEmptyAppends, "taken over"),
        ("J3", DeletesPausedRuns, ""),
        ("J4", IgnoresEmptyName, "'name': ''"),
        ("J4", MatchesOneMetadataItem, "'user': 'ann'"),
        ("J4", TruncatesMetadataAtNul, "'key'"),
        ("J4", PagesByTimeAlone, "skipped or repeated"),
        ("J5", SortsDueRunsByUpdate, "'cba'"),
        ("J5", TakesDueTimeFromWakeAt, "due_before"),
        ("J6", InputKeepsWakeAt, "input at 5.0"),
        ("J6", InputIsNotAtomic, "lost"),
        ("J6", InputRetriesOnConflict, "starved"),
        ("J7", DeletesPausedRuns, "a child or a queued run"),
        ("J7", ForgetsGrandchildren, "missed a descendant"),
        ("J7", DeletesParentFirst, "orphan"),
    ],
)
def test_a_broken_journal_fails_its_rule(rule, store, symptom, monkeypatch):
    if symptom == "starved":
        monkeypatch.setattr(JournalContractSuite, "input_timeout", 0.1)
    rule_test = get_rule_test(JournalContractSuite, rule)
    with pytest.raises(AssertionError, match=f"{rule} is broken: .*{symptom}"):
        rule_test(*[store()] * len(inspect.signature(rule_test).parameters))
