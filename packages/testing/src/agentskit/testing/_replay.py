"""Running an agent against a cassette: for one exported run, or for whatever a test does."""

import asyncio
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from agentskit.core import ConfigError, Message, PendingCall, ProviderError, RunResult

from ._agents import StrPath, attach_stores, for_resume
from ._cassette_file import read_cassette, write_cassette
from ._offline import offline
from ._plain import messages_of
from ._player import Player, ReplayMismatch, append_message, outcome_of, reason_for_denial
from ._scratch import InterceptingJournal, ScratchMemory
from ._transcript import Recorder, Transcript

_RECORD_AGAIN = "If the change is meant, record it again with `pytest --cassettes=rerecord`."
_EXPORT_AGAIN = "If the change is meant, run the agent again and export the new run."


class Cassette:
    """Replays the runs in a file or, with `record`, makes them live and stores them there.

    The `cassette` fixture gives one. Elsewhere use it in a `with` block, whose end stores the
    recording or checks that all of it was replayed. A block that raises stores nothing.
    """

    def __init__(self, path: StrPath, *, record: bool = False) -> None:
        self.path, self.recording = Path(path), record
        self._recorder = Recorder()
        self._memory = ScratchMemory()
        self._journals: dict[bool, InterceptingJournal] = {}
        self._player: Player | None = None
        self._blocking: ExitStack | None = None

    def __enter__(self) -> Self:
        self._blocking = ExitStack()
        if not self.recording:
            runs = read_cassette(self.path)
            self._player = Player(runs, self._recorder, self.path.name, _RECORD_AGAIN)
            self._blocking.enter_context(offline(self._player.refuse))
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        __tracebackhide__ = True
        assert self._blocking
        self._blocking.close()
        self._blocking = None
        if self._player is None:
            if error is None:
                write_cassette(self.path, [r for r in self._recorder.runs if "ending" in r.data])
        elif error is None or self._player.failure:
            _finish(self._player, None)

    def use[AnyAgent](self, agent: AnyAgent) -> AnyAgent:
        """A copy of `agent` whose runs are recorded or replayed.

        Either way its memory and journal are empty ones that last for this cassette, and its
        observers are left out. In a replay no model, tool, retriever or `on_confirm` is called.
        """
        if self._blocking is None:
            raise ConfigError("Enter the cassette first: `with Cassette(path) as cassette:`.")
        is_durable = getattr(agent, "journal", None) is not None
        journal = InterceptingJournal(self._player, [self._recorder], is_durable)
        return attach_stores(agent, self._journals.setdefault(is_durable, journal), self._memory)


async def replay(agent: Any, cassette: StrPath, /, **options: Any) -> RunResult[Any]:
    """Put `agent` through the one run in `cassette`, offline and without side effects.

    Pauses are answered as they were. `options` are those of `Agent.run`: give again the
    `context=` that guards need, and whatever else the run overrode. A recorded failure is
    raised again.

    Raises:
        ReplayMismatch: The agent did something else.
    """
    __tracebackhide__ = True
    path, recorder = Path(cassette), Recorder()
    runs = read_cassette(path)
    if len(runs) != 1:
        raise ConfigError(f"{path} holds {len(runs)} runs, not one. Play it with `Cassette`.")
    player = Player(runs, recorder, path.name, _EXPORT_AGAIN, is_task_guarded=True)
    agent = attach_stores(agent, InterceptingJournal(player, [recorder]), None)
    failure: Exception | None = None
    try:
        with offline(player.refuse):
            result = await _see_through(agent, runs[0], recorder, options)
    except Exception as error:
        if not recorder.runs and not player.failure:
            raise
        failure = error
    _finish(player, None if isinstance(failure, ReplayMismatch) else failure)
    if failure:
        raise failure
    return result


def replay_sync(agent: Any, cassette: StrPath, /, **options: Any) -> RunResult[Any]:
    """`replay`, for a test that is not async."""
    __tracebackhide__ = True
    try:
        return asyncio.run(replay(agent, cassette, **options))
    except ReplayMismatch as mismatch:
        raise mismatch.with_traceback(None) from mismatch.__cause__


def _finish(player: Player, cause: Exception | None) -> None:
    """`Player.finish`, without the frames of the runtime, which would bury the diff."""
    __tracebackhide__ = True
    try:
        player.finish()
    except ReplayMismatch as mismatch:
        raise mismatch.with_traceback(None) from cause


async def _see_through(
    agent: Any, recorded: Transcript, recorder: Recorder, options: dict[str, Any]
) -> RunResult[Any]:
    run_id = options.get("run_id") or "replay"
    if name := recorded.data.get("starts_with"):  # An earlier turn was handed to that agent.
        options = {"history": [Message("assistant", (), agent_name=name)], **options}
    task = messages_of(recorded.data["task"])
    if early_messages := recorded.list_messages(0):
        names = options.keys() & {"session", "context", "history", "metadata"}
        await agent.submit_task(task, run_id=run_id, **{name: options[name] for name in names})
        for message in early_messages:
            await append_message(agent.journal, run_id, message)
    attempt = agent.run(task, **options | {"run_id": run_id})
    limit = agent.limits.result_chars
    while True:
        try:
            result: RunResult[Any] = await attempt
        except ProviderError:
            if len(recorder.runs[0].steps) >= len(recorded.steps):
                raise
            decisions = {}  # The recorded run was resumed after this failure.
        else:
            if not any((decisions := _decisions(recorded, result.pending, limit)).values()):
                return result
        attempt = agent.resume(run_id, **decisions, **for_resume(options))


def _decisions(recorded: Transcript, pending: Sequence[PendingCall], limit: int) -> dict[str, Any]:
    approve, arguments, deny, results = [], {}, {}, {}
    for waiting in pending:
        call = recorded.find(waiting.id)
        if waiting.reason == "approval" and call.get("approval") == "approved":
            approve.append(waiting.id)
            if "edited" in call:
                arguments[waiting.id] = call["edited"]
        elif call.get("approval") == "denied":
            deny[waiting.id] = reason_for_denial(call)
        elif "result" in call or "error" in call:
            results[waiting.id] = outcome_of(call, limit)
    return {"approve": approve, "arguments": arguments, "deny": deny, "results": results}
