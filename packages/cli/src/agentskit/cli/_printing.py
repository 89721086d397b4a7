"""A run as plain lines: the answer on standard output, and all else on standard error."""

import json
import sys
from dataclasses import asdict
from typing import Any

import click

from agentskit.core import (
    Delegated,
    Done,
    Event,
    RunResult,
    TextDelta,
    ToolCall,
    ToolFinished,
)

from ._terminal import inert, one_line

_WIDTH = 160
INCOMPLETE_ANSWERS = {
    "length": "The answer was cut at the model's output limit.",
    "refusal": "The model refused, or a safety filter stopped it.",
}


class Printer:
    """Prints events as they come. With `quiet`, the answer's text is left out."""

    def __init__(self, *, quiet: bool) -> None:
        self._quiet = quiet
        self._line_open = False

    def show(self, event: Event, indent: str = "") -> None:
        """Print one event."""
        if isinstance(event, TextDelta):
            if not self._quiet and not indent and (text := inert(event.text)):
                sys.stdout.write(text)
                sys.stdout.flush()
                self._line_open = not text.endswith("\n")
        elif isinstance(event, Delegated):
            self.show(event.event, f"{indent}  ")
        elif isinstance(event, ToolCall):
            arguments = event.malformed or json.dumps(event.arguments, ensure_ascii=False)
            self._note(f"{indent}> {one_line(f'{event.name} {arguments}', _WIDTH)}")
        elif isinstance(event, ToolFinished):
            result = event.result
            summary = result.text if result.is_error else f"{len(result.text):,} characters"
            mark = "!" if result.is_error else "<"
            self._note(f"{indent}{mark} {one_line(f'{result.name}: {summary}', _WIDTH)}")
        elif isinstance(event, Done) and not indent:
            self.end_line()
            if event.finish in INCOMPLETE_ANSWERS:
                self._note(INCOMPLETE_ANSWERS[event.finish])
            elif event.finish == "stop" and not (event.message.text or event.message.tool_calls):
                self._note("The model's answer was empty.")

    def show_sources(self, result: RunResult[Any]) -> None:
        """List the documents that the model was given, if any."""
        if result.sources:
            from agentskit.rag import citation

            places = dict.fromkeys(one_line(citation(source)) for source in result.sources)
            print("\nSources:", *(f"- {place}" for place in places), sep="\n")

    def end_line(self) -> None:
        """Finish the answer's last line."""
        if self._line_open:
            self._line_open = False
            print(flush=True)

    def _note(self, line: str) -> None:
        self.end_line()
        click.secho(line, dim=True, err=True)


def as_json(result: RunResult[Any]) -> str:
    """A result as one line of JSON."""
    from pydantic_core import to_jsonable_python

    return json.dumps(
        {
            "status": result.status,
            "content": result.content,
            "output": to_jsonable_python(result.output),
            "finish": result.finish,
            "tool_calls": [
                {"id": call.id, "name": call.name, "arguments": call.arguments}
                for call in result.tool_calls
            ],
            "pending": [asdict(call) for call in result.pending],
            "sources": [asdict(source) for source in result.sources],
            "steps": result.steps,
            "usage": asdict(result.usage),
            "duration": round(result.duration, 3),
            "run_id": result.run_id,
        }
    )
