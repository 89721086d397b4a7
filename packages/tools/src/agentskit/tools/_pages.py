"""How much a built-in tool shows at once. It is less than an agent would cut."""

import time

from agentskit.core import ToolError

PAGE = 20_000

_CACHE_SECONDS = 600
_MAX_CACHED_CHARACTERS = 20_000_000


class TextCache:
    """Long texts that are being read in parts, each kept for ten minutes after its last use."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[float, str]] = {}  # Least recently used first.

    def get_text(self, key: str) -> str | None:
        """The text stored under `key`, unless it has expired or been evicted."""
        expires_at, text = self._entries.pop(key, (0.0, ""))
        if expires_at <= time.monotonic():
            return None
        self.store_text(key, text)
        return text

    def store_text(self, key: str, text: str) -> None:
        """Store `text`, and evict older entries that have expired or exceed the size limit."""
        now, total_length = time.monotonic(), len(text)
        for other_key, (expires_at, other_text) in reversed(list(self._entries.items())):
            total_length += len(other_text)
            if expires_at <= now or total_length > _MAX_CACHED_CHARACTERS:
                self.remove_text(other_key)
        self._entries[key] = (now + _CACHE_SECONDS, text)

    def remove_text(self, key: str) -> None:
        """Remove the text stored under `key`, if any."""
        self._entries.pop(key, None)


def page_of(text: str, start: int, tool: str) -> str:
    """One page of a long text, and how to ask `tool` for the next."""
    if not 0 <= start <= len(text):
        raise ToolError(f"`start` must be between 0 and {len(text)}.")
    end = start + PAGE
    if end >= len(text):
        return text[start:]
    return f"{text[start:end]}\n[{len(text) - end:,} more characters: {tool} with start={end}.]"
