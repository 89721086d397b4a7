"""An execution's events on their way into the database, and out of it to readers.

Readers are only given what is durable, so an event's id never comes to mean another event.
"""

import asyncio
import json
import logging
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from agentskit.core import StorageError
from agentskit.core.redaction import redact_log_record

from . import _records
from ._database import Database
from ._errors import NotFound
from ._records import Changes, Record
from ._rows import columns
from ._schemas import Body, ExecutionSummary

logger = logging.getLogger("agentskit.builder")
logger.addFilter(redact_log_record)

FLUSH_INTERVAL_SECONDS = 0.025  # Events are buffered this long, and committed in one transaction.
_RETRY_SECONDS = 1.0
_PING_SECONDS = 15.0


class Readers:
    """Those who follow executions. Each reads at its own pace, so none can hold up a run."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._news: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        self._closing = False

    def wake(self, id: str) -> None:
        """An execution has new events."""
        if news := self._news.pop(id, None):
            news.set()

    def close(self) -> None:
        """End every stream. Browsers reconnect, and go on from their last event."""
        self._closing = True
        for id in [*self._news]:
            self.wake(id)

    async def follow(self, id: str, after: int) -> AsyncIterator[bytes]:
        """The frames after the event `after`, until the execution has ended."""
        while not self._closing:
            news = self._news.setdefault(id, asyncio.Event())  # Before reading, so none is missed.
            try:
                frames, after, ended = await self._database.read(_records.events, id, after)
            except NotFound:  # It was deleted before this reader had caught up.
                return
            if frames:
                yield frames
            if ended:
                return
            if not frames:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_PING_SECONDS):
                        await news.wait()
                if not news.is_set():
                    yield b": ping\n\n"  # Proxies close a silent connection.


class Log:
    """Writes one execution's events, each in one transaction with the state that it reports.

    A write that fails is tried again until it succeeds. Meanwhile the execution waits at its
    next `sync`, so a full disk costs time and no work.
    """

    def __init__(self, record: Record, database: Database, readers: Readers) -> None:
        self._record, self._database, self._readers = record, database, readers
        self._frames: list[str] = []
        self._nodes: set[str] = set()
        self._changed = False
        self._written: asyncio.Future[None] | None = None  # for what has not yet been taken
        self._writing: asyncio.Future[None] | None = None
        self._wanted = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def event(self, name: str, **data: Any) -> None:
        """Add an event."""
        self._record.last_event_id += 1
        text = json.dumps({"type": name, **data}, separators=(",", ":"), default=_plain)
        self._frames.append(f"id: {self._record.last_event_id}\nevent: {name}\ndata: {text}\n\n")
        self._write_soon()

    def changed(self, node_id: str | None = None) -> None:
        """Note that the execution's summary has changed, and perhaps a node."""
        self._changed = True
        if node_id is not None:
            self._nodes.add(node_id)
        self._write_soon()

    async def sync(self) -> None:
        """Wait until everything so far is durable."""
        if self._written:
            self._wanted.set()
        if last := self._written or self._writing:
            await asyncio.shield(last)

    def abandon(self) -> None:
        """Stop writing, because the server is stopping."""
        if self._task:
            self._task.cancel()

    def _write_soon(self) -> None:
        if self._written is None:
            self._written = asyncio.get_running_loop().create_future()
            self._task = self._task or asyncio.create_task(self._write_all())

    async def _write_all(self) -> None:
        while self._written:
            timer = asyncio.get_running_loop().call_later(FLUSH_INTERVAL_SECONDS, self._wanted.set)
            await self._wanted.wait()
            timer.cancel()
            self._wanted.clear()
            self._writing, self._written = self._written, None
            await self._write(self._take())
            self._readers.wake(self._record.summary.id)
            self._writing.set_result(None)
        self._task = None

    def _take(self) -> Changes:
        record = self._record
        changes = Changes(record.summary.id, record.last_event_id, "".join(self._frames).encode())
        if self._changed:
            changes.summary = columns(ExecutionSummary, record.summary)
            changes.output = record.output
            changes.run_to_cancel = record.run_id if record.needs_cancellation else None
            changes.nodes = {id: record.nodes[id].model_dump_json() for id in self._nodes}
        self._frames, self._nodes, self._changed = [], set(), False
        return changes

    async def _write(self, changes: Changes) -> None:
        while True:
            try:
                return await self._database.write(_records.apply, changes)
            except StorageError as error:
                logger.error("The execution %s waits: %s", changes.id, error)
                await asyncio.sleep(_RETRY_SECONDS)


def _plain(body: Body) -> Any:
    return body.model_dump(mode="json")
