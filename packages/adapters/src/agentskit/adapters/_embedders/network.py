"""An ONNX model and its tokenizer.

Each run uses one core, and a caller spreads runs over the cores. Texts of nearly equal length share
a run, which reads the weights once for them all and spends almost nothing on padding.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from .._onnx import create_session
from .files import ModelFiles

_USUAL_MAX_TOKENS = 512
_MAX_CHARACTERS_PER_TOKEN = 100
_BATCH_TOKENS = 512  # A larger batch no longer fits a core's cache, and is slower.
_BATCHES_PER_CORE = 8
_LOT = 64  # texts
_ROUNDING = 1e-4  # of the largest output
_INPUTS = ("input_ids", "attention_mask", "token_type_ids")

Tokens = Any
"""An array with a row for each token, and a column for each of `_INPUTS`."""

Batch = dict[int, Tokens]
"""Texts by their place in the caller's list."""


class Network:
    """A loaded model and its tokenizer. Safe to use from several threads."""

    def __init__(self, files: ModelFiles, settings_file: str, limit_key: str) -> None:
        from tokenizers import Tokenizer

        limit = files.settings(settings_file).get(limit_key)
        # A tokenizer with no limit of its own records a huge number.
        self.max_tokens: int = limit if limit and limit < 10**6 else _USUAL_MAX_TOKENS
        self.tokenizer = Tokenizer.from_file(str(files.tokenizer()))
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(self.max_tokens)
        self._session = create_session(files.weights(), thread_count=1)
        self._inputs = [argument.name for argument in self._session.get_inputs()]
        self._apart: bool | None = None

    def encode(self, text: str, pair: str | None = None) -> Tokens:
        """The tokens of one text, or one pair."""
        import numpy

        longest = self.max_tokens * _MAX_CHARACTERS_PER_TOKEN
        tokens = self.tokenizer.encode(text[:longest], pair and pair[:longest])
        return numpy.array([tokens.ids, tokens.attention_mask, tokens.type_ids], "int32").T

    def run(self, batch: Sequence[Tokens]) -> list[Any]:
        """The first output for each text, without what belongs to its padding."""
        import numpy

        padded = numpy.zeros((len(_INPUTS), len(batch), max(map(len, batch))), "int64")
        for row, tokens in enumerate(batch):
            padded[:, row, : len(tokens)] = tokens.T
        inputs = {name: padded[_INPUTS.index(name)] for name in self._inputs}
        outputs = self._session.run(None, inputs)[0]
        return [output[: len(tokens)] for output, tokens in zip(outputs, batch, strict=True)]

    def batches(self, texts: Sequence[str], cores: int) -> Iterator[list[Batch]]:
        """The texts that are best run together, a lot at a time, so that runs can begin early."""
        order = sorted(range(len(texts)), key=lambda place: -len(texts[place]))
        # So that each core has several batches, and none waits long for another's last.
        most = len(texts) // (cores * _BATCHES_PER_CORE)
        most = most if most > 1 and self._keeps_texts_apart() else 1
        for start in range(0, len(order), _LOT):
            lot = {place: self.encode(texts[place]) for place in order[start : start + _LOT]}
            places, batches = sorted(lot, key=lambda place: -len(lot[place])), []
            while places:
                size = max(1, min(most, _BATCH_TOKENS // max(1, len(lot[places[0]]))))
                batches.append({place: lot[place] for place in places[:size]})
                del places[:size]
            yield batches

    def _keeps_texts_apart(self) -> bool:
        """Whether a text's output is the same in a batch. With quantised weights it is not."""
        if self._apart is None:
            texts = [self.encode("Two days."), self.encode("Refunds of 12% are paid in five days.")]
            alone = [self.run([text])[0] for text in texts]
            try:
                pairs = zip(alone, self.run(texts), strict=True)
                self._apart = all(abs(a - b).max() <= _ROUNDING * abs(a).max() for a, b in pairs)
            except Exception:  # It was exported for one text at a time. The error has no base.
                self._apart = False
        return self._apart
