"""Spreads a wide fan-out over workflow tasks.

All that one workflow task starts travels in one request. The server accepts 4 MB at most, and
terminates the workflow if it is sent more.
"""

from typing import Any

from temporalio import workflow
from temporalio.common import RawValue

from ._payloads import encode_payload

MAX_BYTES_PER_TASK = 2 * 1024 * 1024  # This leaves room for a codec that writes base64.
MAX_INLINE_BYTES = 256 * 1024  # The SDK's default threshold for external storage, above ours.
COMMAND_BYTES = 1024


class Pacer:
    """Counts the bytes that one execution has sent in its current workflow task."""

    def __init__(self) -> None:
        self._history_length = self._sent_bytes = 0

    async def encode_payload(self, value: Any) -> RawValue:
        """`value` as a payload, once a workflow task has the capacity to send it."""
        raw = encode_payload(value)
        size = min(raw.payload.ByteSize(), MAX_INLINE_BYTES) + COMMAND_BYTES
        while True:
            if (length := workflow.info().get_current_history_length()) != self._history_length:
                self._history_length, self._sent_bytes = length, 0
            if self._sent_bytes + size <= MAX_BYTES_PER_TASK:
                self._sent_bytes += size
                return raw
            await workflow.sleep(0.001)  # A timer fires in a later workflow task.
