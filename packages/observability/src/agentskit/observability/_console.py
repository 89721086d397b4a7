"""A run, drawn as a tree in the terminal."""

import sys
from collections.abc import Iterator
from typing import Any, TextIO

from agentskit.core import Compacted

from ._content import Content
from ._operations import Operation, OperationObserver
from ._prices import Pricing, price

_PREVIEW_CHARS = 80
_BRANCHES = {True: ("├─ ", "│  ", "└─ "), False: ("|- ", "|  ", "`- ")}


class ConsoleObserver(OperationObserver):
    """Draws each run when it ends, in one write, so that concurrent runs do not interleave.

    Args:
        file: Where to write. By default, standard error.
        content: Also show the start of tasks, replies, arguments, results and error messages.
        pricing: Prices each reply. `None` leaves costs out.
    """

    def __init__(
        self, file: TextIO | None = None, *, content: bool = False, pricing: Pricing | None = price
    ) -> None:
        super().__init__(pricing)
        self._file = file
        self._content = Content() if content else None

    def _opened(self, operation: Operation) -> None:
        operation.state = []  # Its children: operations, and notes as text.
        if operation.parent:
            operation.parent.state.append(operation)

    def _noted(self, agent: Operation, name: str, facts: dict[str, Any]) -> None:
        details = [f"{key}={value}" for key, value in facts.items()]
        agent.state.append("  ".join([name.replace("_", " "), *details]))

    def _closed(self, operation: Operation) -> None:
        if operation.parent is None:
            file = self._file or sys.stderr
            encoding = getattr(file, "encoding", None) or "utf-8"
            lines = self._draw(operation, _BRANCHES[encoding.lower().startswith("utf")])
            tree = "".join(f"{line}\n" for line in lines)
            file.write(tree.encode(encoding, "replace").decode(encoding))
            file.flush()

    def _draw(self, node: Operation | str, branches: tuple[str, str, str]) -> Iterator[str]:
        label = node if isinstance(node, str) else "  ".join(filter(None, self._facts(node)))
        # Escape codes and line breaks from a model or a tool must not steer the terminal.
        yield "".join(character if character.isprintable() else " " for character in label)
        children = () if isinstance(node, str) else node.state
        fork, trunk, corner = branches
        for position, child in enumerate(children, 1):
            first, rest = (corner, "   ") if position == len(children) else (fork, trunk)
            for number, line in enumerate(self._draw(child, branches)):
                yield (rest if number else first) + line

    def _facts(self, operation: Operation) -> Iterator[str]:
        kind = "summary" if isinstance(operation.opening, Compacted) else operation.kind
        yield f"{kind} {operation.answered_by}".strip()
        seconds, usage = operation.seconds, operation.usage
        yield f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"
        if usage.total_tokens:
            cached = f" ({usage.cached_tokens:,} cached)" if usage.cached_tokens else ""
            yield f"{usage.input_tokens:,} in{cached}, {usage.output_tokens:,} out"
            if operation.cost is not None:
                yield (
                    f"${operation.cost:.6f}" if operation.cost < 0.01 else f"${operation.cost:.4f}"
                )
        if getattr(operation.opening, "resumed", False):
            yield "resumed"
        if (finish := getattr(operation.closing, "finish", None)) in {"length", "refusal"}:
            yield f"ended by {finish}"
        if operation.status != "ok":
            yield f"failed: {operation.error}" if operation.error else operation.status
        if content := self._content:
            yield _preview(content.input_of(operation))
            if outcome := content.text(operation.detail) or content.output_of(operation):
                yield f"-> {_preview(outcome)}"


def _preview(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _PREVIEW_CHARS else f"{line[: _PREVIEW_CHARS - 3]}..."
