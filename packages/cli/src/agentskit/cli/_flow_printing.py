"""A pipeline's run in the terminal: live progress, questions, and the result."""

import json
import shlex
import shutil
import signal
import sys
import time
from dataclasses import asdict

import click

from agentskit.core import StepStarted, TextDelta, ToolStarted
from agentskit.flow import (
    FlowEvent,
    FlowOptions,
    FlowResult,
    FlowStream,
    NodeFinished,
    NodeResult,
    NodeStarted,
    Pending,
    Pipeline,
)

from ._terminal import format_new_targets, inert, one_line

_COLOURS = {"completed": "green", "failed": "red", "paused": "yellow"}
_REDRAW_SECONDS = 0.05
_TAIL = 200


async def watch(pipeline: Pipeline, stream: FlowStream) -> FlowResult:
    """Run to the end, with a line on standard error for each thing that happens."""
    progress = _Progress(pipeline)
    try:
        async with stream as events:
            async for event in events:
                progress.show(event)
            return await events.result()
    finally:
        progress.clear()


class _Progress:
    """On a terminal, one more line below the others shows the newest text as it is written."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._names = {node.id: one_line(node.name, 40) for node in pipeline.nodes}
        self._tails: dict[tuple[str, int | None], str] = {}
        self._live = sys.stderr.isatty()
        self._drawn_at = 0.0

    def show(self, event: FlowEvent) -> None:
        task = event.result if isinstance(event, NodeFinished) else event
        name = self._names[task.node_id]
        name += f", iteration {task.iteration}" if task.iteration > 1 else ""
        name += "" if task.item_index is None else f", item {task.item_index}"
        key = task.node_id, task.item_index
        if isinstance(event, NodeFinished):
            result = event.result
            self._tails.pop(key, None)
            state = "reused" if result.reused and result.status == "completed" else result.status
            self._line(state, name, _details(result))
        elif isinstance(event, NodeStarted):
            self._tails[key] = ""
            self._line("started" if event.attempt == 1 else "retrying", name)
        elif isinstance(event.event, StepStarted):
            self._tails[key] = ""
        elif isinstance(event.event, ToolStarted):
            self._line("tool", name, event.event.call.name)
        elif isinstance(event.event, TextDelta) and self._live:
            self._tails[key] = (self._tails[key] + event.event.text)[-_TAIL:]
            self._draw(name, self._tails[key])

    def clear(self) -> None:
        if self._live:
            click.echo("\r\x1b[K", nl=False, err=True)

    def _line(self, state: str, name: str, details: str = "") -> None:
        self.clear()
        label = click.style(f"{state:>9}", fg=_COLOURS.get(state), dim=state not in _COLOURS)
        click.echo(f"{label}  {name}  {one_line(details)}".rstrip(), err=True)

    def _draw(self, name: str, tail: str) -> None:
        if time.monotonic() - self._drawn_at >= _REDRAW_SECONDS:
            self._drawn_at = time.monotonic()
            head = f"{len(self._tails)} running  {name}: "
            room = max(shutil.get_terminal_size().columns - len(head) - 1, 1)
            # Wrapping is off meanwhile, since wide characters take more room than they count for.
            line = f"\r\x1b[K\x1b[?7l{head}{one_line(tail)[-room:]}\x1b[?7h"
            click.secho(line, dim=True, nl=False, err=True)


def _details(result: NodeResult) -> str:
    if result.error or result.reused or not result.attempts:
        return result.error or ""
    tokens = result.usage.total_tokens
    return f"{result.duration:.1f} s" + (f", {tokens:,} tokens" if tokens else "")


def ask(pipeline: Pipeline, result: FlowResult) -> FlowOptions:
    """Put everything that waits to the person at the terminal."""
    questions = {node.id: node.system_prompt for node in pipeline.nodes if node.kind == "approval"}
    approve: list[str] = []
    deny: list[str] = []
    results: dict[str, str] = {}
    # asyncio's handler only cancels the task, which a blocking read would not notice.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for item in result.pending:
            click.echo(f"\n{_describe(item)}", err=True)
            if item.reason == "approval":
                question = one_line(questions.get(item.node_id) or "Approve?")
                (approve if click.confirm(question, err=True) else deny).append(item.id)
            elif click.confirm("Can you give its result?", err=True):
                results[item.id] = click.prompt("Result", "", show_default=False, err=True)
            else:
                click.confirm("Deny it, and go on?", abort=True, err=True)
                deny.append(item.id)
    finally:
        signal.signal(signal.SIGINT, handler)
    return FlowOptions(approve=approve, deny=deny, results=results)


def how_to_continue(result: FlowResult, db: str | None) -> str:
    """What an unfinished run waits for, and the flags that take it further."""
    lines = [*map(_describe, result.pending)]
    if not db:
        return "\n".join([*lines, "To be able to continue a run, start it with --db FILE."])
    flags = shlex.join(["--db", db, "--run-id", result.run_id])
    ways = {
        "--approve ID" if i.reason == "approval" else "--result ID TEXT" for i in result.pending
    }
    decision = f" and {' or '.join([*sorted(ways), '--deny ID'])}" if ways else ""
    return "\n".join([*lines, f"To continue, run it again with {flags}{decision}."])


def _describe(item: Pending) -> str:
    call = f"{item.tool} {json.dumps(item.arguments, ensure_ascii=False)}"
    text = inert(f"{item.id} waits ({item.reason}):\n{call if item.tool else item.text}")
    return "\n".join([text, *format_new_targets(item.new_targets, item.untrusted_sources)])


def as_json(result: FlowResult) -> str:
    """A result as one line of JSON."""
    totals = {"usage": asdict(result.usage), "pending": [*map(asdict, result.pending)]}
    return json.dumps(asdict(result) | totals | {"error": result.error})
