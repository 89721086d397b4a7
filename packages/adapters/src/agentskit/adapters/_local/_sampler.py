"""Selects the next token from a model's logits."""

from typing import Any

import numpy

from agentskit.core import BadRequestError, ModelSettings


class Sampler:
    """Applies `settings`, and the model's `generation_config` for those that are unset."""

    def __init__(self, settings: ModelSettings, generation_config: Any) -> None:
        extra = {name: getattr(generation_config, name) for name in ("top_k", "repetition_penalty")}
        if unknown := sorted(set(settings.extra or ()) - set(extra)):
            raise BadRequestError(
                f"The embedded model's extra settings are {list(extra)}, not {unknown}."
            )
        extra.update(settings.extra or {})
        self._top_k = extra["top_k"] or None
        self._repetition_penalty = float(extra["repetition_penalty"] or 1)
        if (self._top_k or 0) < 0 or self._repetition_penalty < 0:
            raise BadRequestError(f"top_k and repetition_penalty must be positive, not {extra}.")
        self._temperature = settings.temperature
        if self._temperature is None and generation_config.do_sample:
            self._temperature = generation_config.temperature or 1.0
        self._top_p = generation_config.top_p if settings.top_p is None else settings.top_p
        seed = None if settings.seed is None else settings.seed % 2**64
        self._random = numpy.random.default_rng(seed)

    def select_token(self, tokens: list[int], logits: Any) -> int:
        """The token that follows `tokens`. It modifies `logits`."""
        if (penalty := self._repetition_penalty) != 1:
            logits[tokens] *= numpy.where(logits[tokens] < 0, penalty, 1 / penalty)
        if not self._temperature:
            return int(logits.argmax())
        logits = (logits.astype("float64") - logits.max()) / self._temperature
        candidates = numpy.argsort(-logits)[: self._top_k]
        if self._top_p is not None:
            cumulative = numpy.exp(logits[candidates]).cumsum()
            candidates = candidates[: cumulative.searchsorted(self._top_p * cumulative[-1]) + 1]
        # Gumbel-max sampling: for a given seed, a rounding error rarely changes the result.
        logits += self._random.gumbel(size=len(logits))
        return int(candidates[logits[candidates].argmax()])
