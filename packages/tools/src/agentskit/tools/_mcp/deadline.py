"""Timeouts that measure the server, and exclude the time that a user takes."""

import asyncio
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager


class UserWait:
    """Tracks waits for a user, such as a sign-in or an elicitation."""

    def __init__(self) -> None:
        self._active_count = 0
        self._end_time = -math.inf

    @contextmanager
    def track(self) -> Iterator[None]:
        """Mark the block as a wait for the user."""
        self._active_count += 1
        try:
            yield
        finally:
            self._active_count -= 1
            self._end_time = time.monotonic()

    def get_idle_seconds(self) -> float:
        """The time since the last wait ended, or 0 during a wait."""
        return 0 if self._active_count else time.monotonic() - self._end_time


class Deadline:
    """Calls `on_expiry` after `seconds`, counted again from the end of any of `waits`."""

    def __init__(
        self, seconds: float, on_expiry: Callable[[], object], waits: Sequence[UserWait]
    ) -> None:
        self.is_expired = False
        self._seconds, self._on_expiry, self._waits = seconds, on_expiry, waits
        self._timer = asyncio.get_running_loop().call_later(seconds, self._check_expiry)

    def cancel(self) -> None:
        """Stop the timer."""
        self._timer.cancel()

    def _check_expiry(self) -> None:
        idle_seconds = min((wait.get_idle_seconds() for wait in self._waits), default=math.inf)
        if (remaining := self._seconds - idle_seconds) > 0:
            self._timer = asyncio.get_running_loop().call_later(remaining, self._check_expiry)
        else:
            self.is_expired = True
            self._on_expiry()
