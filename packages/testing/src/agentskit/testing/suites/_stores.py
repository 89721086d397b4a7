"""What the suites for chat memory and journals have in common."""

import asyncio
from collections.abc import Awaitable, Coroutine
from typing import Any

from agentskit.core import (
    Citation,
    ConflictError,
    File,
    Image,
    Message,
    Opaque,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)

EDGE_CASE_IDS = (
    *("", " ", "a", "A", "a ", "a\0", "a\0b", "a\nb", "a/b", "a\\b", "a:b", "a%2Fb", "../a", "."),
    *("*", "%", "'; --", "CON", "\u00e9", "e\u0301", "\ud800", "\ud83d\ude00", "\U0001f600"),
    *("x" * 20_000, "x" * 20_000 + "y"),
)

_SIGNATURE = Opaque("issuer", {"type": "Text", "big": 2**70, "empty": [{}, [], None], "x": 1.0})
_CALL = ToolCall("1", "find", {"z": 1, "a": "\0"}, opaque=_SIGNATURE)

SAMPLE_MESSAGES = (
    Message.user("same"),
    Message.user("same"),
    Message.user("\0 \r\n \u2028 \ud800 \U0001f600", Image(bytes(range(256))), File(url="urn:a")),
    Message.assistant(
        Reasoning("", _SIGNATURE),
        Text("See", (Citation("source", "title", "quote"),)),
        _SIGNATURE,
        _CALL,
        ToolCall("2", "find", {}, malformed='{"a'),
    ),
    Message("tool", (ToolResult("1", "find", (Text("no"), File(b"%")), is_error=True),), "run"),
    Message("assistant", ()),
)


async def is_conflict(write: Awaitable[int]) -> bool:
    try:
        await write
    except ConflictError:
        return True
    return False


async def race_writes(writes: list[Awaitable[int]]) -> int:
    """Race writes that expect one version, and give the index of the only one to succeed."""
    conflicts = await asyncio.gather(*map(is_conflict, writes))
    assert conflicts.count(False) == 1, f"{conflicts.count(False)} writers won at one version"
    return conflicts.index(False)


# The numbers of event loop iterations after which a write is cancelled.
CANCEL_DELAYS = (0, 1, 2, 3, 5, 8, 13, 34, 89)


async def cancel_write(write: Coroutine[Any, Any, object], iteration_count: int) -> None:
    """Start `write`, cancel it after `iteration_count` loop iterations, and wait for it to end."""
    task = asyncio.create_task(write)
    for _ in range(iteration_count):
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()
