"""The runtime as one chat's controller sees it."""

from collections.abc import Mapping, Sequence
from typing import Any

from agentskit.core import ConflictError, Message, RunResult, RunStream, Runtime


class RequestRuntime:
    """Adds the latest request's options to each run, since credentials expire.

    Attributes:
        options: For new and resumed runs, such as `context`.
        metadata: For new runs.
        open_turn: The first run that `list_open_turns` last returned.
    """

    def __init__(self, runtime: Runtime[Any]) -> None:
        self._runtime = runtime
        self.options: Mapping[str, Any] = {}
        self.metadata: Mapping[str, str] = {}
        self.open_turn: RunResult[Any] | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runtime, name)

    async def list_open_turns(self, session: str, /) -> Sequence[RunResult[Any]]:
        """See `Runtime`."""
        runs = await getattr(self._runtime, "list_open_turns", self._runtime.paused)(session)
        self.open_turn = runs[0] if runs else None
        return runs

    def stream(self, task: Any, /, **options: Any) -> RunStream[Any]:
        """See `Runtime`."""
        if self.metadata:
            options["metadata"] = self.metadata
        return self._runtime.stream(task, **{**options, **self.options})

    async def send_message(self, run_id: str, message: Message, /, **options: Any) -> None:
        """See `Agent.send_message`."""
        if not (send_message := getattr(self._runtime, "send_message", None)):
            raise ConflictError("A reply is still being written. Wait for it, or stop it.")
        await send_message(run_id, message, **{**options, **self.options})

    def resume_stream(self, run_id: str, /, **options: Any) -> RunStream[Any]:
        """See `Runtime`."""
        return self._runtime.resume_stream(run_id, **{**options, **self.options})
