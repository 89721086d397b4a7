"""A model that says what the test tells it to."""

import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from inspect import isawaitable
from typing import Any

from agentskit.core import (
    Chunk,
    ConfigError,
    Done,
    Failed,
    Message,
    Part,
    ProviderError,
    Reasoning,
    ReasoningDelta,
    Request,
    Text,
    TextDelta,
    ToolCall,
    Usage,
)

Reply = str | Part | Sequence[str | Part | ProviderError] | Done | ProviderError


def calls(name: str, /, **arguments: Any) -> ToolCall:
    """A scripted call of the tool `name`. Put several in a list to make them in one reply."""
    return ToolCall("", name, arguments)


class ScriptedAdapter:
    """An adapter for tests, which plays back replies and keeps the `requests` that it got.

    A reply is text, `calls(...)`, a `ProviderError` to fail with, a list of those, or a whole
    `Done`. Text streams word by word. A list of replies is played in order; a function, plain or
    async, is asked for each request, which suits concurrent or resumed runs. It may raise a
    `ProviderError` too; any other exception, such as a failed assertion, reaches the test.

    Calls are named `call_<reply>_<call>` by their place in the conversation, so that they get
    the same ids in every process. Each reply reports `usage`.
    """

    model = "scripted:model"

    def __init__(
        self,
        script: Sequence[Reply] | Callable[[Request], Reply | Awaitable[Reply]],
        *,
        usage: Usage | None = None,
    ) -> None:
        if isinstance(script, str):
            raise ConfigError(f"A script is a list of replies: ScriptedAdapter([{script!r}]).")
        self.requests: list[Request] = []
        self._script = script
        self._usage = usage or Usage(10, 5)

    @asynccontextmanager
    async def stream(self, request: Request, /) -> AsyncIterator[AsyncIterator[Chunk]]:
        """Play the next reply. Running out of replies fails the test."""
        self.requests.append(request)
        position = len(self.requests) - 1

        async def chunks() -> AsyncGenerator[Chunk]:
            for chunk in self._chunks(await self._reply(request, position), request):
                yield chunk

        async with aclosing(chunks()) as playing:
            yield playing

    async def _reply(self, request: Request, position: int) -> Reply:
        if callable(self._script):
            try:
                reply = self._script(request)
                return await reply if isawaitable(reply) else reply
            except ProviderError as error:
                return error
        if position >= len(self._script):
            raise AssertionError(
                f"The model was asked {position + 1} times, but the script has only "
                f"{len(self._script)} replies. The last message was {request.messages[-1]!r}."
            )
        return self._script[position]

    def _chunks(self, reply: Reply, request: Request) -> Iterator[Chunk]:
        items: Sequence[Any] = reply if isinstance(reply, list | tuple) else [reply]
        if isinstance(reply, Done):
            items = reply.message.parts
        parts: list[Part] = []
        for item in items:
            part = Text(item) if isinstance(item, str) else item
            if isinstance(part, ProviderError):
                yield Failed(part)
                return
            if isinstance(part, Text):
                yield from map(TextDelta, re.findall(r"\s*\S+|\s+", part.text))
            elif isinstance(part, Reasoning):
                yield ReasoningDelta(part.text)
            elif isinstance(part, ToolCall):
                part = part if part.id else replace(part, id=_call_id(request, parts))
                yield part
            parts.append(part)
        message = Message.assistant(*parts)
        if isinstance(reply, Done):
            yield replace(reply, message=message)
        else:
            yield Done(
                message, "tool_calls" if message.tool_calls else "stop", self._usage, self.model
            )


def _call_id(request: Request, earlier: Sequence[Part]) -> str:
    replies = sum(message.role == "assistant" for message in request.messages)
    return f"call_{replies + 1}_{sum(isinstance(part, ToolCall) for part in earlier) + 1}"
