"""Operations as lines of JSON, for a log shipper or `jq`."""

import json
import os
import time
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TextIO

from ._content import Content
from ._operations import Operation, OperationObserver
from ._prices import Pricing, price

VERSION = 1


class JSONLinesObserver(OperationObserver):
    """Writes a line as each run, model call, tool call or step ends, and for each decision.

    Args:
        target: An open text file, or a path. A path is opened for each line and appended to in
            one write, so processes can share it, it can be rotated, and nothing needs closing.
            A new file is readable by its owner only.
        content: Also write tasks, replies, arguments, results and error messages.
        pricing: Prices each reply. `None` leaves costs out.
    """

    def __init__(
        self,
        target: str | os.PathLike[str] | TextIO,
        *,
        content: bool = False,
        pricing: Pricing | None = price,
    ) -> None:
        super().__init__(pricing)
        self._target = Path(target).absolute() if isinstance(target, str | os.PathLike) else target
        self._content = Content() if content else None

    def _opened(self, operation: Operation) -> None:
        operation.state = os.urandom(8).hex()

    def _noted(self, agent: Operation, name: str, facts: dict[str, Any]) -> None:
        self._write(agent, time.time_ns(), kind="event", name=name, parent_id=agent.state, **facts)

    def _closed(self, operation: Operation) -> None:
        facts: dict[str, Any] = {
            "kind": operation.kind,
            "name": operation.answered_by,
            "id": operation.state,
            "parent_id": operation.parent.state if operation.parent else None,
            "call_id": operation.call_id,
            "seconds": operation.seconds,
            "status": operation.status,
            "error": operation.error,
            "finish": getattr(operation.closing, "finish", None),
            "usage": None if operation.kind in {"tool", "step"} else asdict(operation.usage),
            "cost": operation.cost,
        }
        if content := self._content:
            facts["input"] = content.input_of(operation)
            facts["output"] = content.output_of(operation)
            facts["message"] = content.text(operation.detail)
        self._write(operation, operation.start, **facts)

    def _write(self, operation: Operation, nanoseconds: int, **facts: Any) -> None:
        record = {
            "v": VERSION,
            "time": datetime.fromtimestamp(nanoseconds / 1e9, UTC).isoformat(),
            "run_id": operation.run.run_id,
            "session": operation.session,
            **facts,
        }
        line = json.dumps({key: item for key, item in record.items() if item not in (None, "")})
        if isinstance(self._target, Path):
            self._target.parent.mkdir(parents=True, exist_ok=True)
            with open(self._target, "ab", buffering=0, opener=_private) as file:
                file.write(f"{line}\n".encode())
        else:
            self._target.write(f"{line}\n")
            self._target.flush()


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
