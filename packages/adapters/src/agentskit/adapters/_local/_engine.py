"""A loaded model: tokens in, tokens out, under a grammar if there is one."""

import json
import re
from collections.abc import Callable, Generator, Mapping
from functools import partial
from typing import Any, Protocol

import llguidance
import llguidance.hf
import numpy

from agentskit.core import BadRequestError, ModelSettings

from ._context import Context, KeyValueCache
from ._sampler import Sampler
from ._template import Template

IDLE_CONTEXTS = 2  # An agent alternates between two prompts: choosing a tool and answering.
WORTH_REUSING = 128  # Tokens.


class Model(Protocol):
    """The weights of a model, loaded by one of the backends."""

    def create_cache(self) -> KeyValueCache:
        """An empty key-value cache."""


class Engine:
    """A model with its transformers tokenizer and settings, for use from one thread.

    Attributes:
        window: The most tokens that a prompt and its reply may take.
        endings: The tokens that end a reply.
    """

    def __init__(self, model: Model, tokenizer: Any, config: Any, generation_config: Any) -> None:
        self._model = model
        self._tokenizer = tokenizer
        self._generation_config = generation_config
        self.window: int = getattr(config, "max_position_embeddings", tokenizer.model_max_length)
        stops = generation_config.eos_token_id
        stops = stops if isinstance(stops, list) else [stops]
        self.endings: set[int] = {tokenizer.eos_token_id, *stops} - {None}
        self._vocabulary = llguidance.hf.from_tokenizer(
            tokenizer, max(config.vocab_size, len(tokenizer)), sorted(self.endings)
        )
        self._controls: dict[str, int] = {
            token.content: number
            for number, token in tokenizer.added_tokens_decoder.items()
            if token.special or re.fullmatch(r"<.+>|\[.+\]", token.content)
        }
        self.template = Template(
            partial(tokenizer.apply_chat_template, tokenize=False),
            self._controls,
            tokenizer.convert_ids_to_tokens(sorted(self.endings)),
        )
        self._idle: list[Context] = []

    def tokens_of(self, pieces: list[str]) -> list[int]:
        """Tokenize each piece by itself."""
        encoded = self._tokenizer(pieces, add_special_tokens=False, verbose=False)["input_ids"]
        return [token for piece in encoded for token in piece]

    def first_token(self, word: str) -> int:
        """The token that `word` starts with when no space comes before it."""
        return int(self._vocabulary.tokenize_str(word)[0])

    def bytes_of(self, tokens: list[int]) -> bytes:
        """The tokens' text, which may end inside a character."""
        return bytes(self._vocabulary.decode_bytes(tokens))

    def text_of(self, tokens: list[int]) -> str:
        """The tokens' text."""
        return self.bytes_of(tokens).decode("utf-8", "replace")

    def literal(self, text: str) -> str:
        """The Lark expression for `text`. Grammars name control tokens by number."""
        controls = [
            re.escape(control)
            for control, number in self._controls.items()
            if control in text and self._vocabulary.is_special_token(number)
        ]
        pieces = re.split(f"({'|'.join(controls)})", text) if controls else [text]
        return " ".join(
            f"<[{self._controls[piece]}]>" if index % 2 else json.dumps(piece, ensure_ascii=False)
            for index, piece in enumerate(pieces)
            if piece
        )

    def generate(
        self,
        prompt: list[int],
        settings: ModelSettings,
        grammar: str | None,
        nudge: Callable[[str], Mapping[int, float]] | None = None,
    ) -> Generator[int | None]:
        """Yield tokens until closed, and `None` at each pause in reading the prompt.

        `nudge` is given the text so far, and says what to add to the logits of which tokens.
        """
        matcher = None
        if grammar is not None:
            matcher = _checked(llguidance.LLMatcher(self._vocabulary, grammar, log_level=0))
        sampler = Sampler(settings, self._generation_config)
        tokens = list(prompt)
        context = self._take_context(prompt)
        compute_logits: Callable[[list[int]], Any] = context.compute_prompt_logits
        try:
            while True:
                if matcher and matcher.is_stopped():
                    yield min(self.endings)
                    return
                # What the grammar leaves no choice about is not asked of the model.
                new = matcher.compute_ff_tokens() if matcher else []
                if not new:
                    logits = yield from compute_logits(tokens)
                    compute_logits = context.compute_logits
                    if nudge:
                        for token, amount in nudge(self.text_of(tokens[len(prompt) :])).items():
                            logits[token] += amount
                    if matcher:
                        mask = numpy.frombuffer(matcher.compute_logit_bias(), "uint8")
                        logits[mask[: len(logits)] == 0] = -numpy.inf
                    new = [sampler.select_token(tokens, logits)]
                if matcher:
                    matcher.consume_tokens(new)
                    _checked(matcher)
                tokens += new
                yield from new
        finally:
            self._idle = [*self._idle, context][-IDLE_CONTEXTS:]

    def _take_context(self, prompt: list[int]) -> Context:
        """The idle context that saves most, unless taking it would lose more than it saves."""
        best = max(self._idle, key=lambda context: context.count_reusable(prompt), default=None)
        if best is not None:
            saved = best.count_reusable(prompt)
            if saved >= min(len(best.tokens) / 2, WORTH_REUSING):
                self._idle.remove(best)
                return best
        return Context(self._model.create_cache())


def _checked(matcher: Any) -> Any:
    if matcher.is_error():
        cause = matcher.get_error().strip().partition("\n")[0]
        raise BadRequestError(f"The embedded model cannot follow a tool or output schema: {cause}")
    return matcher
