"""A batch's progress bar."""

import sys
from time import monotonic

BAR_WIDTH = 24
REFRESH_INTERVAL_SECONDS = 0.1


class ProgressBar:
    """One line on standard error, which each update overwrites."""

    def __init__(self) -> None:
        self._started_at = monotonic()
        self._line, self._refresh_at = "", 0.0

    def update(self, finished_count: int, failed_count: int, total_count: int) -> None:
        """Set the counts. They are drawn at most once per refresh interval."""
        now, bar = monotonic(), "#" * (BAR_WIDTH * finished_count // total_count)
        self._line = (
            f"\r[{bar:-<{BAR_WIDTH}}] {finished_count}/{total_count}, "
            f"{failed_count} failed, {now - self._started_at:.0f} s"
        )
        if now >= self._refresh_at:
            self._refresh_at = now + REFRESH_INTERVAL_SECONDS
            print(self._line, end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        """Draw the last counts, and end the line."""
        if self._line:
            print(self._line, file=sys.stderr, flush=True)
