"""An agent's stream of events, which can also be read as partial outputs."""

from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

from agentskit.core import AgentActivated, Emit, RunResult, RunStream, StepStarted, TextDelta

from .durable import Program

# The text is parsed again once it has grown by this fraction, so the total time is linear.
MIN_GROWTH_FRACTION = 1 / 32


class AgentStream[Output](RunStream[Output]):
    """The `RunStream` of an agent. Without its `program`, partial outputs are text."""

    def __init__(
        self, run: Callable[[Emit], Coroutine[Any, Any, RunResult[Output]]], program: Program | None
    ) -> None:
        super().__init__(run)
        self._program = program

    async def iter_partial_outputs(self) -> AsyncIterator[Output]:
        """Consume the events, and yield the answer each time that it has grown.

        A partial output is not validated, and a required field that has not arrived is `None`.
        A retry starts from the beginning. If the run completes, the last value is its `output`.
        """
        program = self._program
        output_type = program.target.output_type if program else None
        latest: Any = None
        text, parsed_length = "", 0
        async for event in self:
            if isinstance(event, StepStarted):
                text, parsed_length = "", 0
            elif isinstance(event, AgentActivated) and program:
                output_type = program.get_variant(event.name).target.output_type
            elif isinstance(event, TextDelta):
                text += event.text
                if output_type and len(text) < parsed_length * (1 + MIN_GROWTH_FRACTION):
                    continue
                parsed_length = len(text)
                output: Any = _parse_partial_output(output_type, text) if output_type else text
                if output is not None and output != latest:
                    yield (latest := output)
        result = await self.result()
        if result.status == "completed" and (latest is None or result.output != latest):
            yield result.output


def _parse_partial_output(output_type: Any, text: str) -> Any:
    from ._partial_output import parse_partial_output  # It imports pydantic.

    return parse_partial_output(output_type, text)
