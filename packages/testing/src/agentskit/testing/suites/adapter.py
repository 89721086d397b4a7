"""The adapter contract, A1 to A10, as tests."""

import asyncio
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple, replace
from typing import Any, get_args

import pytest

from agentskit.core import (
    Adapter,
    Chunk,
    Done,
    Failed,
    Finish,
    Message,
    ModelSettings,
    Opaque,
    ProviderError,
    Reasoning,
    Request,
    Text,
    TextDelta,
    Tool,
    ToolCall,
    ToolCallDelta,
    ToolResult,
    Usage,
    codec,
)

from ._environment import environment_reads
from ._provider import POLL, FakeCall, FakeProvider, FakeReply, Scene
from ._rule import rule

__all__ = ["AdapterContractSuite", "FakeCall", "FakeProvider", "FakeReply"]


PIECES = FakeReply().pieces
# That something does not happen can only be seen by giving it a moment in which to happen.
MOMENT = 0.1


def _adapter_rule(name: str, remedy: str) -> Callable[[Any], Callable[..., None]]:
    """`rule`, which also closes the adapter while the test's event loop is still running."""

    def decorate(check: Callable[..., Awaitable[None]]) -> Callable[..., None]:
        @functools.wraps(check)
        async def closing(suite: Any, adapter: Any, provider: FakeProvider) -> None:
            try:
                await check(suite, adapter, provider)
            finally:
                provider.scene.released.set()
                if hasattr(adapter, "aclose"):
                    await adapter.aclose()

        return rule(name, remedy)(closing)

    return decorate


class AdapterContractSuite:
    """Subclass this, and supply a plain `adapter` fixture that talks to the `provider` fixture.

    Where a provider cannot express something, say so with an attribute. Each rule is still
    tested, as far as it applies.

    Attributes:
        dictated: The provider says what the suite tells it to. Set it to `False` for a real
            model that only calls `provider.work()`.
        calls_tools: The provider can call tools.
        arguments_are_text: It sends arguments as text, so that they can be broken JSON.
        reports_usage: It counts tokens.
        patience: Seconds to wait for something that should happen at once.
    """

    dictated = True
    calls_tools = True
    arguments_are_text = True
    reports_usage = True
    patience = 20.0

    @pytest.fixture
    def provider(self) -> Iterator[FakeProvider]:
        """The stand-in for what the adapter talks to."""
        provider = FakeProvider()
        yield provider
        provider.close()

    @_adapter_rule("A1", "send nothing from stream() itself; make it an @asynccontextmanager.")
    async def test_a1_nothing_is_sent_before_the_block_is_entered(
        self, adapter: Adapter, provider: FakeProvider
    ) -> None:
        """Calling `stream(request)` does no work."""
        stream = adapter.stream(_request())
        await asyncio.sleep(MOMENT)
        _check(not provider.received, "the provider was called before the block was entered")
        async with stream as chunks:
            _done([chunk async for chunk in chunks])
        _check(provider.received, "the adapter replied without using the `provider` fixture")

    @_adapter_rule(
        "A2", "keep a reply's state in its own generator, not on the adapter, and run it once."
    )
    async def test_a2_a_stream_serves_one_pass_and_an_adapter_many_streams(
        self, adapter: Adapter, provider: FakeProvider
    ) -> None:
        """A second pass sends nothing, and streams that overlap do not disturb each other."""
        stream = adapter.stream(_request())
        async with stream as chunks:
            alone = _done([chunk async for chunk in chunks]).message.text
            sent = len(provider.received)
            with suppress(Exception):  # Refusing a second pass is as good as an empty one.
                await _drain(chunks)
        with suppress(Exception):
            async with stream as chunks:
                await _drain(chunks)
        _check(len(provider.received) == sent, "a second pass called the provider again")

        provider.scene = Scene(midway="wait")
        replies = asyncio.gather(*[_reply(adapter, _request()) for _ in range(3)])
        if self.dictated:
            await self._until(lambda: provider.open >= 3, "three streams did not run at once")
        provider.scene.released.set()
        for reply in await replies:
            texts = {_text(reply), _done(reply).message.text}
            _check(texts == {alone}, f"beside other streams, {alone!r} became {texts}")

    @_adapter_rule(
        "A3",
        'end with one Done, with finish="length" at the token limit; or with one Failed if the '
        "provider's closing event never came. Never retry once text has been yielded.",
    )
    async def test_a3_the_last_chunk_and_no_other_is_done_or_failed(
        self, adapter: Adapter, provider: FakeProvider
    ) -> None:
        """A broken stream is `Failed`; a stop at the token limit is `Done`, and says so."""
        finish = _done(await _reply(adapter, _request())).finish
        _check(finish == "stop" or not self.dictated, f"a whole reply finished as {finish!r}")

        provider.scene = Scene(FakeReply(finish="length"))
        finish = _done(await _reply(adapter, _request(max_tokens=2))).finish
        _check(finish == "length", f"a reply cut at the token limit finished as {finish!r}")

        broken = [Scene(midway="drop"), Scene(midway="close")] if self.dictated else []
        for provider.scene in [*broken, Scene(status=400)]:
            reply = await _reply(adapter, _request())
            _failure(reply, "a reply that broke off")
            _check(PIECES[0].startswith(_text(reply)), f"text was repeated: {_text(reply)!r}")

    @_adapter_rule(
        "A4", "yield each new piece of text as it arrives, and join those same pieces for Done."
    )
    async def test_a4_text_arrives_early_and_adds_up_to_the_message(
        self, adapter: Adapter, provider: FakeProvider
    ) -> None:
        """Deltas are usable on arrival; joined, they are the final message's text."""
        provider.scene = Scene(midway="wait")
        async with adapter.stream(_request()) as chunks:
            reply = await self._first_text(chunks)
            provider.scene.released.set()
            reply += await _drain(chunks)
        text, final = _text(reply), _done(reply).message.text
        _check(text == final, f"the deltas add up to {text!r}, but the message says {final!r}")
        _check(_text(reply[:1]) != text, "all the text came in one delta")
        said = "".join(PIECES)
        _check(text == said or not self.dictated, f"the provider said {said!r}, not {text!r}")

    @_adapter_rule(
        "A5",
        "yield each ToolCall once, when it is whole, and put it in Done's message. If its "
        "arguments are not a JSON object, leave them empty and put their text in `malformed`.",
    )
    async def test_a5_a_tool_call_appears_once_and_whole(
        self, adapter: Adapter, provider: FakeProvider
    ) -> None:
        """Broken JSON is marked as such, never repaired or emptied."""
        if not self.calls_tools:
            calls = _calls(await _reply(adapter, _request()))
            _check(not calls, f"a reply with only text gave {calls}")
            return
        request = _request("What is the weather in Oslo?", max_tokens=64, tool_choice="required")
        request = replace(request, tools=[_weather_tool()])
        oslo = FakeCall("call_oslo", "weather", '{"city": "Oslo", "days": [1, 2]}')
        lima = FakeCall("call_lima", "weather", '{"city": "Lima"}')
        provider.scene = Scene(FakeReply(calls=(oslo, lima), finish="tool_calls"))
        reply = await _reply(adapter, request)
        calls, finish = _calls(reply), _done(reply).finish
        _check(calls, "the provider called a tool, but no ToolCall came")
        if not self.dictated:
            return
        found = [(call.id, call.name, call.arguments, call.malformed) for call in calls]
        expected = [
            (oslo.id, "weather", {"city": "Oslo", "days": [1, 2]}, None),
            (lima.id, "weather", {"city": "Lima"}, None),
        ]
        _check(found == expected, f"the provider's calls were {expected}, not {found}")
        _check(finish == "tool_calls", f"a reply with calls finished as {finish!r}")
        deltas = [chunk for chunk in reply if isinstance(chunk, ToolCallDelta)]
        if deltas and self.arguments_are_text:
            streamed = {
                delta.call_id: "".join(d.text for d in deltas if d.call_id == delta.call_id)
                for delta in deltas
            }
            written = {call.id: call.arguments for call in (oslo, lima)}
            _check(streamed == written, f"the ToolCallDeltas add up to {streamed}, not {written}")

        if self.arguments_are_text:
            cut = replace(oslo, arguments='{"city": "Oslo", "days": [1')
            provider.scene = Scene(FakeReply(calls=(cut,), finish="length"))
            calls = _calls(await _reply(adapter, request))
            marked = [(call.arguments, call.malformed) for call in calls] == [({}, cut.arguments)]
            _check(marked, f"the broken arguments {cut.arguments!r} became {calls}")

    @_adapter_rule(
        "A6",
        "close the response and end your tasks in a `finally` or `async with`, and let "
        "CancelledError and the caller's own exceptions pass.",
    )
    async def test_a6_leaving_or_cancelling_frees_the_connection(
        self, adapter: Adapter, provider: FakeProvider
    ) -> None:
        """At any moment, and with no error of the adapter's own."""
        provider.scene = Scene(midway="wait")

        async def leave(*, read: bool, error: Exception | None = None) -> None:
            async with adapter.stream(_request()) as chunks:
                if read:
                    await self._first_text(chunks)
                if error:
                    raise error

        for read in [True, False]:
            await self._soon(leave(read=read), "leaving the block waited for the provider")
            await self._at_rest(provider, "the block was left")

        own = LookupError("the caller's own error")
        [outcome] = await asyncio.gather(leave(read=True, error=own), return_exceptions=True)
        _check(outcome is own, f"an exception raised in the block came out as {outcome!r}")
        await self._at_rest(provider, "the block raised")

        for provider.scene in [Scene(silent=True), Scene(midway="wait")]:
            await self._cancel(adapter, provider)
            await self._at_rest(provider, "the reader was cancelled")

        provider.scene = Scene()
        _done(await _reply(adapter, _request()))

    @_adapter_rule("A7", "build the provider's payload from copies; edit no list or schema.")
    async def test_a7_the_request_is_left_unchanged(
        self, adapter: Adapter, provider: FakeProvider
    ) -> None:
        """Its lists, schemas and arguments too."""
        request = replace(_request(stop=["THE END"]), system="Be brief.")
        if self.calls_tools:
            call = ToolCall("call_oslo", "weather", {"city": "Oslo", "days": [1]})
            result = ToolResult(call.id, call.name, (Text("Rain."),))
            history = [*request.messages, Message.assistant(call), Message("tool", (result,))]
            request = replace(request, messages=history, tools=[_weather_tool()])
        before = repr(request)
        _done(await _reply(adapter, request))
        _check(repr(request) == before, f"the request\n{before}\nbecame\n{request}")

    @_adapter_rule(
        "A8",
        "translate the finish reason and token counts into Finish and Usage. Keep other provider "
        "data as JSON in Opaque, and send back only what you issued.",
    )
    async def test_a8_usage_and_finish_are_typed_and_the_rest_is_opaque(
        self, adapter: Adapter, provider: FakeProvider
    ) -> None:
        """A reply can be stored and continued, and another provider's data does no harm."""
        request = _request()
        done = _done(await _reply(adapter, request))
        usage = done.usage
        _check(done.finish in get_args(Finish), f"{done.finish!r} is not a Finish")
        typed = isinstance(usage, Usage) and all(type(count) is int for count in astuple(usage))
        _check(typed, f"{usage!r} is not a Usage of whole numbers")
        if self.reports_usage:
            _check(usage.input_tokens and usage.output_tokens, f"tokens are missing from {usage}")
            counted = provider.scene.reply.usage
            _check(usage == counted or not self.dictated, f"{counted} was reported as {usage}")

        stored = codec.decode(codec.dumps(done.message))
        _check(stored == done.message, f"storage turns {done.message} into {stored}")
        foreign = Opaque("another-provider", {"signature": "not-for-you"})
        parts = (Reasoning("Hm.", foreign), foreign, Text("Four.", opaque=foreign))
        more = Message.user("Go on.")
        history = [*request.messages, stored, more, Message.assistant(*parts), more]
        _done(await _reply(adapter, replace(request, messages=history)))
        leaked = "not-for-you" in provider.received[-1]
        _check(not leaked, "another provider's opaque data was sent")

    @_adapter_rule(
        "A9",
        "catch Exception, not BaseException, and yield Failed with the ProviderError subclass "
        "that fits: RateLimitError, ServerError and NetworkError are the retryable ones.",
    )
    async def test_a9_trouble_arrives_as_a_typed_failure(
        self, adapter: Adapter, provider: FakeProvider
    ) -> None:
        """The error says whether a retry can help. Cancellation is not trouble."""
        troubles = [("a refused key", Scene(status=401), False)]
        if self.dictated:
            troubles += [
                ("a bad request", Scene(status=400), False),
                ("a rate limit", Scene(status=429), True),
                ("an outage", Scene(status=503), True),
                ("a dropped connection", Scene(midway="drop"), True),
            ]
        for trouble, provider.scene, retryable in troubles:
            error = _failure(await _reply(adapter, _request()), trouble)
            _check(isinstance(error, ProviderError), f"{error!r} is not a ProviderError")
            fits = error.retryable is retryable or not self.dictated
            _check(fits, f"{trouble} gave {error!r}, with retryable={error.retryable}")
        provider.scene = Scene(midway="wait")
        await self._cancel(adapter, provider)

    @_adapter_rule(
        "A10", "read the environment in the constructor, and keep nothing between requests."
    )
    async def test_a10_only_the_constructor_and_the_request_matter(
        self, adapter: Adapter, provider: FakeProvider
    ) -> None:
        """Neither the environment nor an earlier request changes a reply."""
        with environment_reads(adapter) as names:
            first = _done(await _reply(adapter, _request()))
            _done(await _reply(adapter, _request("My password is swordfish.")))
            again = _done(await _reply(adapter, _request()))
        _check(not names, f"a request read the environment variables {sorted(names)}")
        leaked = "swordfish" in provider.received[-1]
        _check(not leaked, "one request's words were sent with the next")
        same = (first.message.text, first.usage) == (again.message.text, again.usage)
        _check(same, f"one request gave {first}, and later {again}")

    async def _soon[Value](self, awaitable: Awaitable[Value], complaint: str) -> Value:
        try:
            async with asyncio.timeout(self.patience) as timeout:
                return await awaitable
        finally:
            # Also when the adapter has swallowed the timeout's cancellation.
            _check(not timeout.expired(), complaint)

    async def _until(self, condition: Callable[[], object], complaint: str) -> None:
        async def poll() -> None:
            while not condition():
                await asyncio.sleep(POLL)

        await self._soon(poll(), complaint)

    async def _first_text(self, chunks: AsyncIterator[Chunk]) -> list[Chunk]:
        reply: list[Chunk] = []
        while not _text(reply):
            chunk = await self._soon(anext(chunks, None), "text was held back")
            if chunk is None:
                raise AssertionError(f"the reply has no TextDelta: {reply}")
            reply.append(chunk)
        return reply

    async def _cancel(self, adapter: Adapter, provider: FakeProvider) -> None:
        """Cancel a task that is reading a reply, and see that it ends as cancelled."""
        sent = len(provider.received)

        async def read() -> None:
            async with adapter.stream(_request()) as chunks:
                async for _ in chunks:
                    if not self.dictated:  # A real model cannot be made to wait.
                        await asyncio.Event().wait()

        reader = asyncio.create_task(read())
        await self._until(lambda: len(provider.received) > sent, "the provider was not called")
        await asyncio.sleep(MOMENT)
        reader.cancel()
        await self._until(reader.done, "a cancelled reader kept running")
        if not reader.cancelled():
            raise AssertionError(f"cancellation became {reader.exception() or 'a normal end'!r}")

    async def _at_rest(self, provider: FakeProvider, since: str) -> None:
        await self._until(lambda: not provider.open, f"the reply stayed open after {since}")
        if not self.dictated:
            await asyncio.sleep(MOMENT)  # The step under way may finish.
            steps = len(provider.received)
            await asyncio.sleep(MOMENT)
            _check(len(provider.received) == steps, f"the model kept working after {since}")


def _check(condition: object, complaint: str) -> None:
    __tracebackhide__ = True
    if not condition:
        raise AssertionError(complaint)


def _request(text: str = "Count from one to twenty in words.", **settings: Any) -> Request:
    """A request that a real model answers briefly, and the same way each time."""
    settings = {"temperature": 0.0, "max_tokens": 12, **settings}
    return Request([Message.user(text)], settings=ModelSettings(**settings))


def _weather_tool() -> Tool:
    """A tool with the schema features that adapters are tempted to rewrite in place."""
    schema = {
        "type": "object",
        "title": "Weather",
        "properties": {"city": {"type": "string"}, "days": {"$ref": "#/$defs/Days"}},
        "required": ["city"],
        "$defs": {"Days": {"type": "array", "items": {"type": "integer"}, "default": [1]}},
    }
    return Tool("weather", "Look up the weather in a city.", schema)


async def _drain(chunks: AsyncIterator[Chunk]) -> list[Chunk]:
    return [chunk async for chunk in chunks]


async def _reply(adapter: Adapter, request: Request) -> list[Chunk]:
    async with adapter.stream(request) as chunks:
        return await _drain(chunks)


def _text(reply: Sequence[Chunk]) -> str:
    return "".join(chunk.text for chunk in reply if isinstance(chunk, TextDelta))


def _ending(reply: Sequence[Chunk]) -> Done | Failed:
    strays = [chunk for chunk in reply if not isinstance(chunk, Chunk)]
    _check(not strays, f"these are not chunks: {strays}")
    endings = [chunk for chunk in reply if isinstance(chunk, Done | Failed)]
    closed = len(endings) == 1 and endings[0] is reply[-1]
    _check(closed, f"the reply does not end with its only Done or Failed: {reply}")
    return endings[0]


def _done(reply: Sequence[Chunk]) -> Done:
    if isinstance(ending := _ending(reply), Failed):
        raise AssertionError(f"a good reply ended with {ending}") from ending.error
    _check(ending.message.role == "assistant", f"the reply's role is {ending.message.role!r}")
    return ending


def _failure(reply: Sequence[Chunk], trouble: str) -> ProviderError:
    if isinstance(ending := _ending(reply), Done):
        raise AssertionError(f"{trouble} ended with {ending}")
    return ending.error


def _calls(reply: Sequence[Chunk]) -> tuple[ToolCall, ...]:
    calls = tuple(chunk for chunk in reply if isinstance(chunk, ToolCall))
    final = _done(reply).message.tool_calls
    _check(calls == final, f"the stream has the calls {calls}, but the message has {final}")
    _check(len({call.id for call in calls}) == len(calls), f"an id is repeated in {calls}")
    for call in calls:
        whole = call.id and call.name and isinstance(call.arguments, Mapping)
        _check(whole, f"{call} lacks an id, a name or parsed arguments")
    return calls
