"""One reply: which prompts the model reads, what it may write, and the chunks that result."""

import codecs
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from agentskit.core import (
    BadRequestError,
    Chunk,
    ContextOverflowError,
    Done,
    Finish,
    Message,
    Part,
    Reasoning,
    ReasoningDelta,
    Request,
    Text,
    TextDelta,
    Tool,
    ToolCall,
    Usage,
)

from .._attachments import adapt_attachments
from .._dialects.markup import THINK_START
from .._profiles import ModelProfile
from . import _prompts as prompts
from ._calls import PROMPTED, CallSyntax, json_grammar
from ._nudges import nudges
from ._splitter import Splitter
from ._template import Turn

if TYPE_CHECKING:
    from ._engine import Engine

DEFAULT_MAX_TOKENS = 2048

TEXT_ONLY_PROFILE = ModelProfile(media_types=())

type Steps[Result] = Generator[Chunk | None, None, Result]
"""Work that pauses after each use of the model, with a chunk if it has one."""


class Reply:
    """Writes the reply to one request. Its trouble is raised as a `ProviderError`."""

    def __init__(self, engine: Engine, request: Request, model: str) -> None:
        self._engine = engine
        messages = [adapt_attachments(m, TEXT_ONLY_PROFILE, model) for m in request.messages]
        self._request = replace(request, messages=messages)
        self._settings = settings = request.settings
        self._model = model
        self._tools, self._must_call = _allowed_tools(request)
        self._limit = DEFAULT_MAX_TOKENS if settings.max_tokens is None else settings.max_tokens
        if (
            self._limit < 1
            or (settings.temperature or 0) < 0
            or not 0 <= (settings.top_p or 0) <= 1
        ):
            raise BadRequestError(
                "max_tokens must be at least 1, temperature at least 0, and top_p from 0 to 1."
            )
        self._deltas: list[TextDelta | ReasoningDelta] = []
        self._usage = Usage()
        self._cut_short = False

    def steps(self) -> Steps[None]:
        """Yield the chunks, ending with `Done`."""
        syntax = self._engine.template.syntax
        # Without a tag, a call and a JSON answer cannot be told apart.
        if syntax and (syntax.tag or self._request.output_schema is None):
            calls = yield from self._with_own_template(syntax)
        else:
            calls = yield from self._with_tool_prompt()
        yield from calls

        parts: list[Part] = []
        for kind, part in ((ReasoningDelta, Reasoning), (TextDelta, Text)):
            if text := "".join(delta.text for delta in self._deltas if isinstance(delta, kind)):
                parts.append(part(text))
        finish: Finish = "length" if self._cut_short else "tool_calls" if calls else "stop"
        yield Done(Message.assistant(*parts, *calls), finish, self._usage, self._model)

    def _with_own_template(self, syntax: CallSyntax) -> Steps[list[ToolCall]]:
        described = [{"type": "function", "function": prompts.describe(t)} for t in self._tools]
        free = not self._must_call and self._request.output_schema is None
        prompt, thinking = self._read(*prompts.native(self._request), free, tools=described or None)
        written: list[int] | None = []
        if not self._must_call:
            marker = (syntax.tag or syntax.opening) if self._tools else None
            written = yield from self._write_text(prompt, thinking, marker)
        if written is None:
            return []
        self._usage = replace(self._usage, output_tokens=len(written))
        tokens = yield from self._write_calls(prompt + written, syntax, None)
        return self._keep(tokens, syntax)

    def _with_tool_prompt(self) -> Steps[list[ToolCall]]:
        if self._tools:
            answer = None if self._must_call else prompts.answer_tool(self._tools)
            prompt, _ = self._read(*prompts.choosing(self._request, self._tools, answer), False)
            tokens = yield from self._write_calls(prompt, PROMPTED, answer)
            if self._must_call:
                return self._keep(tokens, PROMPTED)
            if self._news(PROMPTED.read(self._engine.text_of(tokens))):
                return self._news(self._keep(tokens, PROMPTED))
            self._cut_short = False
        free = self._request.output_schema is None
        yield from self._write_text(*self._read(*prompts.answering(self._request), free), None)
        return []

    def _news(self, calls: Sequence[ToolCall]) -> list[ToolCall]:
        """The calls to real tools that this turn has not made yet; small models repeat theirs."""
        names = {tool.name for tool in self._tools}
        made = prompts.calls_of_this_turn(self._request.messages)
        earlier = len(made)
        for call in calls:
            repeats = any((call.name, call.arguments) == (c.name, c.arguments) for c in made)
            if call.name in names and not repeats:
                made.append(call)
        return made[earlier:]

    def _read(
        self, system: str, turns: list[Turn], may_think: bool, **variables: Any
    ) -> tuple[list[int], bool]:
        """The tokens of a prompt, and whether it leaves the model inside its reasoning."""
        if not may_think or self._settings.reasoning is not None:
            variables["enable_thinking"] = may_think and self._settings.reasoning != "none"
        pieces = self._engine.template.render(system, turns, **variables)
        thinking = pieces[-1].rstrip().endswith(THINK_START)
        if thinking and not may_think:  # The template opens reasoning whatever it is told.
            pieces[-1], thinking = pieces[-1].rstrip().removesuffix(THINK_START), False
        prompt = self._engine.tokens_of(pieces)
        if len(prompt) >= self._engine.window:
            raise ContextOverflowError(
                f"The request takes {len(prompt)} tokens, but {self._model} holds only "
                f"{self._engine.window}. Shorten it, or use a model with a larger window."
            )
        self._usage += Usage(input_tokens=len(prompt))
        return prompt, thinking

    def _write_text(
        self, prompt: list[int], thinking: bool, marker: str | None
    ) -> Steps[list[int] | None]:
        """Stream text. If the model writes `marker`, stop and return the tokens before it."""
        engine, grammar = self._engine, None
        if (schema := self._request.output_schema) is not None:
            grammar = f"start: {json_grammar(schema)}"
            grammar += f" | {engine.literal(marker)}" if marker else ""
        stop = self._settings.stop or ()
        splitter = Splitter([marker or "", *([stop] if isinstance(stop, str) else stop)], thinking)
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        tokens: list[int] = []
        with closing(engine.generate(prompt, self._settings, grammar)) as steps:
            for token in steps:
                if token is None:
                    yield None
                    continue
                if token in engine.endings:
                    break
                tokens.append(token)
                deltas = splitter.feed(decoder.decode(engine.bytes_of([token])))
                self._deltas += deltas
                yield from deltas
                yield None
                if splitter.stopped is not None:
                    break
                if len(tokens) >= min(self._limit, engine.window - len(prompt)):
                    self._cut_short = True
                    break
        deltas = splitter.feed(decoder.decode(b"", final=True), last=True)
        self._deltas += deltas
        yield from deltas
        self._usage += Usage(output_tokens=len(tokens))
        if marker is None or splitter.stopped != marker:
            return None
        # The calls are written afresh from their marker on, this time under the grammar.
        start = len(tokens) - 1
        while start and marker not in engine.text_of(tokens[start:]):
            start -= 1
        return tokens[:start]

    def _write_calls(
        self, prompt: list[int], syntax: CallSyntax, answer: Tool | None
    ) -> Steps[list[int]]:
        """The tokens of valid calls, or of as much as shows that the model chose `answer`."""
        engine, settings = self._engine, self._settings
        tools = [*self._tools, answer] if answer else self._tools
        grammar = syntax.grammar(tools, settings.parallel_tool_calls is not False, engine.literal)
        nudge = None
        if syntax is PROMPTED:
            nudge = nudges(self._request.messages, self._tools, answer, engine.first_token)
            settings = replace(settings, temperature=0)
        tokens: list[int] = []
        with closing(engine.generate(prompt, settings, grammar, nudge)) as steps:
            for token in steps:
                yield None
                if token is None:
                    continue
                if token in engine.endings:
                    break
                tokens.append(token)
                text = engine.text_of(tokens)
                if answer and text.startswith(f'{syntax.opening}{answer.name}"'):
                    break
                # Until it has named a tool the model may yet choose to answer, at no cost.
                spent = len(tokens) > self._room and syntax.middle in text
                if spent or len(prompt) + len(tokens) >= engine.window:
                    self._cut_short = True
                    break
        return tokens

    @property
    def _room(self) -> int:
        return self._limit - self._usage.output_tokens

    def _keep(self, tokens: list[int], syntax: CallSyntax) -> list[ToolCall]:
        """Count what fits the limit as output, and return its calls."""
        tokens = tokens[: self._room]
        self._usage += Usage(output_tokens=len(tokens))
        return syntax.read(self._engine.text_of(tokens))


def _allowed_tools(request: Request) -> tuple[Sequence[Tool], bool]:
    """The tools that `tool_choice` leaves, and whether one must be called."""
    choice = request.settings.tool_choice or "auto"
    if choice in {"auto", "none"}:
        return request.tools if choice == "auto" else (), False
    if tools := [tool for tool in request.tools if choice in {"required", tool.name}]:
        return tools, True
    names = [tool.name for tool in request.tools]
    raise BadRequestError(f"tool_choice is {choice!r}, but the request's tools are {names}.")
