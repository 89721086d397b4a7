"""A remote A2A agent as a `Runtime`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from typing import Any, Self, Unpack
from urllib.parse import urlsplit

from agentskit.core import (
    ConfigError,
    Journal,
    Observer,
    ResumeOptions,
    RunOptions,
    RunResult,
    RunStream,
    Task,
)
from agentskit.runtime.durable import (
    RunManager,
    check_option_names,
    list_paused_results,
    load_run,
    resume_run,
    start_run,
)
from agentskit.runtime.remote import run_blocking

from ._connection import Connection, ConnectionConfig
from ._program import RemoteProgram


@dataclass(frozen=True, eq=False, repr=False)
class RemoteAgent(ConnectionConfig, RunManager[RunResult[str]]):
    """An agent behind an A2A server. It implements `agentskit.core.Runtime`.

    It can be a delegate, a pipeline's node or a workflow's child. A run is one remote task, and a
    `session` is a remote context. Any fault of the peer raises a `ProviderError`.

    Attributes:
        url: The address under which `/.well-known/agent-card.json` is served.
        name: Owns its runs in a journal, and is the `<name>` of `delegate_<name>`.
        description: Tells an agent that delegates to this one what it is good for.
        journal: Lets a top-level run pause and survive a crash. A child run uses its parent's.
        token: Sent as `Authorization: Bearer`.
        headers: Headers for each request, or a function of the run's `context=` that returns
            them; sync or async. They are never stored.
        guard: Checks an endpoint that the card names on another origin than `url`.
        timeout: Seconds to wait for the task to end or require input.
        idle_timeout: Seconds to wait for a connection, or for the next byte of a response.
        max_bytes: The most bytes in one response or stream.
    """

    _: KW_ONLY
    description: str = ""
    journal: Journal | None = None
    observers: Sequence[Observer] = ()

    memory = None

    def __post_init__(self) -> None:
        address = urlsplit(self.url)
        if address.scheme not in {"http", "https"} or not address.hostname or address.password:
            raise ConfigError(
                "url must be an absolute http:// or https:// URL. Pass credentials as token= or "
                "headers=."
            )
        if not (self.name and self.timeout > 0 and self.idle_timeout > 0 and self.max_bytes > 0):
            raise ConfigError("Give a name, and timeout, idle_timeout and max_bytes above 0.")

    def __repr__(self) -> str:
        return f"<RemoteAgent {self.name!r}>"

    async def run(self, task: Task, /, **options: Unpack[RunOptions]) -> RunResult[str]:
        """Send the task, and wait until it is completed or requires input."""
        check_option_names(options, "run", RunOptions)
        return await start_run(self._program, task, options)

    def stream(self, task: Task, /, **options: Unpack[RunOptions]) -> RunStream[str]:
        """`run`, with the text of the task's artifacts as `TextDelta` events."""
        check_option_names(options, "run", RunOptions)
        return RunStream(partial(start_run, self._program, task, options))

    def run_sync(self, task: Task, /, **options: Unpack[RunOptions]) -> RunResult[str]:
        """`run`, for code that is not async."""
        return run_blocking(self.run(task, **options))

    async def resume(self, run_id: str, /, **options: Unpack[ResumeOptions]) -> RunResult[str]:
        """Continue a run in any process. No message takes effect twice."""
        check_option_names(options, "resume", ResumeOptions)
        return await resume_run(self._program, run_id, options)

    def resume_stream(self, run_id: str, /, **options: Unpack[ResumeOptions]) -> RunStream[str]:
        """`resume`, with its events."""
        check_option_names(options, "resume", ResumeOptions)
        return RunStream(partial(resume_run, self._program, run_id, options))

    async def paused(self, session: str | None = None) -> list[RunResult[str]]:
        """The runs that wait for the caller, newest first."""
        return await list_paused_results(self._program, session)

    async def cancel(self, run_id: str, /, *, context: Any = None) -> None:
        """End an unfinished run for good, and its remote task too. `context` is for `headers`."""
        await super().cancel(run_id)
        await self._program.cancel_remote_task((await load_run(self._program, run_id)).log, context)

    async def aclose(self) -> None:
        """Close its connections. The journal is the caller's to close."""
        await self._program.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    @cached_property
    def _program(self) -> RemoteProgram:
        return RemoteProgram(self.name, Connection(self), self.journal, self.observers)
