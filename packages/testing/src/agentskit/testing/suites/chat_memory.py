"""The contract of a chat memory, CM1 to CM6, as tests."""

from collections.abc import Callable

import pytest

from agentskit.core import ChatMemory, Message, StorageError

from ._rule import rule
from ._stores import (
    CANCEL_DELAYS,
    EDGE_CASE_IDS,
    SAMPLE_MESSAGES,
    cancel_write,
    is_conflict,
    race_writes,
)

ONE, TWO, THREE = (Message.user(text) for text in ("one", "two", "three"))


class ChatMemoryContractSuite:
    """Subclass this as `TestYourMemory`, and define two plain fixtures.

    `memory` gives an empty store. `damage` gives a function that corrupts the stored records of
    the session that it is passed, behind the store's back. A store that nothing else can reach
    may leave `damage` out.
    """

    @pytest.fixture
    def damage(self) -> Callable[[str], object] | None:
        """By default the store cannot be damaged."""
        return None

    @rule("CM1", "Return a snapshot, hash or escape session ids, and keep a version past clear().")
    async def test_cm1_a_load_is_a_versioned_snapshot_of_one_session(
        self, memory: ChatMemory
    ) -> None:
        """CM1: later writes leave a loaded history alone, and sessions never mix."""
        versions = [0, await memory.append("s", [ONE], expected=0)]
        snapshot = await memory.load("s")
        versions.append(await memory.append("s", [TWO], expected=versions[-1]))
        versions.append(await memory.save("s", [ONE], expected=versions[-1]))
        await memory.clear("s")
        versions.append((await memory.load("s")).version)
        versions.append(await memory.append("s", [ONE], expected=versions[-1]))
        assert (list(snapshot), snapshot.version) == ([ONE], versions[1]), "a snapshot changed"
        assert len(set(versions)) == len(versions), f"a version repeats in {versions}"

        for number, session in enumerate(EDGE_CASE_IDS):
            await memory.append(session, [Message.user(str(number))], expected=0)
        for number, session in enumerate(EDGE_CASE_IDS):
            loaded = [message.text for message in await memory.load(session)]
            assert loaded == [str(number)], f"session {session[:20]!r} holds another's messages"

    @rule("CM2", "Compare the expected version and write in one atomic step.")
    async def test_cm2_a_stale_writer_gets_a_conflict(self, memory: ChatMemory) -> None:
        """CM2: `append` and `save` are guarded. Their cost is for a benchmark to show."""
        assert await is_conflict(memory.append("s", [ONE], expected=7)), "a made-up version passed"
        stale = await memory.append("s", [ONE], expected=0)
        current = await memory.append("s", [TWO], expected=stale)
        for write in (memory.append, memory.save):
            for version in (0, stale):
                assert await is_conflict(write("s", [THREE], expected=version)), "a stale write won"
        assert list(await memory.load("s")) == [ONE, TWO], "a refused write changed the history"

        current = await memory.save("s", [THREE], expected=current)
        turns = [Message.user(str(number)) for number in range(8)]
        winner = await race_writes([memory.append("s", [turn], expected=current) for turn in turns])
        assert list(await memory.load("s")) == [THREE, turns[winner]]

    @rule("CM3", "Store each message with agentskit.core.codec, in order.")
    async def test_cm3_messages_come_back_unchanged(self, memory: ChatMemory) -> None:
        """CM3: order, duplicates and every kind of part survive."""
        version = await memory.append("s", SAMPLE_MESSAGES, expected=0)
        for message in SAMPLE_MESSAGES * 2:
            version = await memory.append("s", [message], expected=version)
        assert tuple(await memory.load("s")) == SAMPLE_MESSAGES * 3
        await memory.save("s", SAMPLE_MESSAGES[::-1], expected=version)
        assert tuple(await memory.load("s")) == SAMPLE_MESSAGES[::-1]

    @rule("CM4", "Write in one transaction, and let cancellation wait for it to end.")
    async def test_cm4_an_interrupted_write_is_all_or_nothing(self, memory: ChatMemory) -> None:
        """CM4: after a cancelled write, a load gives the old history or the new."""
        turn = [Message.user(str(number)) for number in range(100)]
        old = await memory.load("s")
        for delay in CANCEL_DELAYS:
            await cancel_write(memory.append("s", turn, expected=old.version), delay)
            loaded = await memory.load("s")
            assert list(loaded) in (list(old), [*old, *turn]), "part of an append was stored"
            old = loaded
        for delay in CANCEL_DELAYS:
            await cancel_write(memory.save("s", turn, expected=old.version), delay)
            loaded = await memory.load("s")
            assert list(loaded) in (list(old), turn), "part of a save was stored"
            old = loaded

    @rule("CM5", "Give an empty Log at version 0, or raise a StorageError that names the session.")
    async def test_cm5_unused_is_empty_and_damaged_raises(
        self, memory: ChatMemory, damage: Callable[[str], object] | None
    ) -> None:
        """CM5: damage is never mistaken for a new session."""
        unused = await memory.load("unused")
        assert (list(unused), unused.version) == ([], 0)
        if damage:
            await memory.append("corrupt-session", [ONE, TWO], expected=0)
            damage("corrupt-session")
            with pytest.raises(StorageError, match="corrupt-session"):
                await memory.load("corrupt-session")

    @rule("CM6", "List the sessions that hold messages, newest first, and delete one on clear().")
    async def test_cm6_sessions_are_listed_and_cleared(self, memory: ChatMemory) -> None:
        """CM6: clearing deletes one session and no other."""
        await memory.clear("unused")
        await memory.load("unused")
        await memory.save("empty", [], expected=0)
        versions = [await memory.append(session, [ONE], expected=0) for session in EDGE_CASE_IDS]
        assert sorted(await memory.sessions()) == sorted(EDGE_CASE_IDS)

        first, second, *others = EDGE_CASE_IDS
        await memory.append(first, [TWO], expected=versions[0])
        await memory.clear(second)
        assert not await memory.load(second), "a cleared session still has messages"
        listed = await memory.sessions()
        assert sorted(listed) == sorted([first, *others])
        assert listed[0] == first, "the session written last is not listed first"
