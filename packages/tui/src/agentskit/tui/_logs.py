"""Keeping log lines off the screen while the chat is on it."""

import logging
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from ._text import inert

_RECORDS_KEPT = 200


@contextmanager
def logs_held() -> Iterator[None]:
    """Hold back what `logging` would write to the terminal, and print the latest at the end.

    A handler that was made earlier would write over the screen. Python's default one would write
    to Textual's capture, and a tool's traceback would be lost.
    """
    held: deque[str] = deque(maxlen=_RECORDS_KEPT)

    def hold(handler: logging.Handler, record: logging.LogRecord) -> bool:
        try:
            held.append(handler.format(record))
        except Exception:  # A filter's error would reach the code that logs.
            held.append(f"A log record could not be formatted: {record.msg!r}")
        return False

    try:
        with ExitStack() as stack:
            for handler in _terminal_handlers():
                handler.addFilter(holding := partial(hold, handler))
                stack.callback(handler.removeFilter, holding)
            yield
    finally:
        sys.stderr.writelines(f"{inert(text)}\n" for text in held)


def _terminal_handlers() -> set[logging.Handler]:
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    handlers = [logging.lastResort, *(h for log in loggers for h in getattr(log, "handlers", ()))]
    terminal = [stream for stream in (sys.stdout, sys.stderr) if stream and stream.isatty()]
    return {h for h in handlers if isinstance(h, logging.StreamHandler) and h.stream in terminal}
