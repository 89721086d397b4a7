"""Reading a pipe from a thread, which under gevent is a greenlet."""

import io
import os
import selectors
from collections.abc import Buffer


class _PipeReader(io.FileIO):
    def readinto(self, buffer: Buffer, /) -> int | None:
        # gevent patches selectors but not file reads, which would block the whole process.
        if os.name == "posix":
            with selectors.DefaultSelector() as selector:
                selector.register(self, selectors.EVENT_READ)
                selector.select()
        return super().readinto(buffer)


def open_pipe(descriptor: int) -> io.TextIOWrapper:
    """Open the read end of a pipe as text. Use it in place of `os.fdopen`."""
    return io.TextIOWrapper(io.BufferedReader(_PipeReader(descriptor)), errors="replace")
