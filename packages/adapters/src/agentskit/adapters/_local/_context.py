"""Gets next-token logits from a model, reusing the key-value cache of a shared prefix."""

from collections.abc import Generator
from typing import Any, Protocol

PREFILL_BATCH_TOKENS = 128  # A cancelled reply stops between two batches.


class KeyValueCache(Protocol):
    """A model's state for one sequence of tokens."""

    can_truncate: bool
    """Whether `truncate` accepts a length other than 0."""

    def truncate(self, length: int) -> None:
        """Keep the first `length` tokens."""

    def extend(self, tokens: list[int]) -> Any:
        """Append `tokens`, and return the next token's logits as a new float32 array."""


class Context:
    """The tokens that a model has read, with their key-value cache."""

    def __init__(self, cache: KeyValueCache) -> None:
        self.tokens: list[int] = []
        self._cache = cache
        self._prompt: list[int] = []
        self._prompt_logits: Any = None

    def count_reusable(self, tokens: list[int]) -> int:
        """The length of the prefix of `tokens` that need not be computed again."""
        pairs = enumerate(zip(self.tokens, tokens, strict=False))
        shared = next((n for n, (a, b) in pairs if a != b), min(len(self.tokens), len(tokens)))
        shared = min(shared, len(tokens) - 1)  # Computing the last token produces the logits.
        return shared if self._cache.can_truncate or shared == len(self.tokens) else 0

    def compute_prompt_logits(self, prompt: list[int]) -> Generator[None, None, Any]:
        """Like `compute_logits`, but a repeated prompt gets exactly the same result.

        Rounding depends on the batch sizes, and quantized activations amplify the difference.
        """
        if self._cache.can_truncate and prompt == self._prompt == self.tokens[: len(prompt)]:
            self._truncate(len(prompt))
        else:
            self._prompt_logits = yield from self.compute_logits(prompt)
            self._prompt = list(prompt)
        return self._prompt_logits.copy()

    def compute_logits(self, tokens: list[int]) -> Generator[None, None, Any]:
        """Return the logits of the token after `tokens`, yielding between batches."""
        self._truncate(self.count_reusable(tokens))
        while True:
            logits = self._extend(tokens[len(self.tokens) :][:PREFILL_BATCH_TOKENS])
            if len(self.tokens) == len(tokens):
                return logits
            yield

    def _truncate(self, length: int) -> None:
        self._cache.truncate(length)
        del self.tokens[length:]

    def _extend(self, tokens: list[int]) -> Any:
        prefix, self.tokens = self.tokens, []  # A failure leaves the cache partly written.
        logits = self._cache.extend(tokens)
        self.tokens = prefix + tokens
        return logits
