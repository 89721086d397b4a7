"""The adapter suite passes sound adapters, and fails each broken one under the right rule."""

import asyncio
import json
import os
from contextlib import aclosing, asynccontextmanager, closing, suppress
from dataclasses import replace

import aiohttp
import pytest

from agentskit.core import (
    Done,
    Failed,
    Message,
    NetworkError,
    Opaque,
    ProviderError,
    TextDelta,
    ToolCall,
    Usage,
)
from agentskit.testing import AdapterContractSuite
from agentskit.testing.suites.adapter import FakeProvider


def encode(reply):
    events = [{"text": piece} for piece in reply.pieces]
    events += [{"call": [call.id, call.name, call.arguments]} for call in reply.calls]
    events += [{"end": reply.finish, "used": [reply.usage.input_tokens, reply.usage.output_tokens]}]
    return [json.dumps(event) + "\n" for event in events]


class Sound:
    """A correct adapter, in steps that the broken ones below replace one at a time."""

    def __init__(self, lines):
        self.lines = lines

    @asynccontextmanager
    async def stream(self, request):
        async with aclosing(self.chunks(request)) as chunks:
            yield chunks

    async def chunks(self, request):
        parts, last = self.new_parts(), self.unfinished()
        try:
            async with aclosing(self.lines(self.payload(request))) as lines:
                async for line in lines:
                    event = json.loads(line)
                    if "text" in event:
                        parts.append(event["text"])
                        yield TextDelta(event["text"])
                    elif "call" in event:
                        parts.append(self.call(*event["call"]))
                        yield parts[-1]
                    else:
                        last = self.done(parts, event["end"], Usage(*event["used"]))
        except Exception as error:
            last = self.failed(error)
        yield last

    def new_parts(self):
        return []

    def payload(self, request):
        return [message.text for message in request.messages]

    def call(self, id, name, arguments):
        try:
            return ToolCall(id, name, json.loads(arguments))
        except ValueError:
            return ToolCall(id, name, {}, arguments)

    def done(self, parts, finish, usage):
        return Done(Message.assistant(*parts), finish, usage)

    def unfinished(self):
        return Failed(NetworkError("cut"))

    def failed(self, error):
        final = isinstance(error, PermissionError) or getattr(error, "status", 0) in {400, 401}
        return Failed(ProviderError("refused") if final else NetworkError("down"))


def in_process(provider):
    return lambda payload: provider.stream(encode, payload)


def over_http(provider):
    url = provider.serve(encode)

    async def lines(payload):
        async with (
            aiohttp.ClientSession(raise_for_status=True) as session,
            session.post(url, json=payload, chunked=True) as response,
        ):
            async for line in response.content:
                yield line

    return lines


class TestASoundAdapter(AdapterContractSuite):
    @pytest.fixture(params=[in_process, over_http])
    def adapter(self, provider, request):
        return Sound(request.param(provider))


BROKEN = []


def breaks(rule, complaint, wiring=in_process):
    def register(cls):
        BROKEN.append(pytest.param(cls, rule, complaint, wiring, id=f"{rule}-{cls.__name__}"))
        return cls

    return register


class Rewriting(Sound):
    """Changes the chunks of a sound adapter on their way out."""

    async def chunks(self, request):
        async with aclosing(super().chunks(request)) as chunks:
            async for chunk in chunks:
                for rewritten in self.rewrite(chunk):
                    yield rewritten


@breaks("A1", "before the block was entered")
class Eager(Sound):
    def stream(self, request):
        self.warming = asyncio.ensure_future(anext(self.chunks(request)))
        return super().stream(request)


@breaks("A2", "a second pass called the provider again")
class SendsOnEachPass(Sound):
    @asynccontextmanager
    async def stream(self, request):
        yield type("Again", (), {"__aiter__": lambda _: self.chunks(request)})()


@breaks("A2", "beside other streams")
class SharesItsDraft(Sound):
    parts = []  # noqa: RUF012

    def new_parts(self):
        self.parts.clear()
        return self.parts


@breaks("A2", "did not run at once")
class OneAtATime(Sound):
    @asynccontextmanager
    async def stream(self, request):
        async with vars(self).setdefault("lock", asyncio.Lock()), super().stream(request) as chunks:
            yield chunks


@breaks("A3", "does not end with its only Done")
class NeverDone(Rewriting):
    def rewrite(self, chunk):
        return [] if isinstance(chunk, Done) else [chunk]


@breaks("A3", "does not end with its only Done")
class DoneAfterFailed(Rewriting):
    def rewrite(self, chunk):
        return [chunk, Done(Message.assistant())] if isinstance(chunk, Failed) else [chunk]


@breaks("A3", "a reply that broke off ended with Done", over_http)
class TrustsTheEndOfTheBody(Sound):
    def unfinished(self):
        return Done(Message.assistant())


@breaks("A3", "token limit finished as 'stop'")
class HidesTheLimit(Sound):
    def done(self, parts, finish, usage):
        return super().done(parts, "stop", usage)


@breaks("A3", "text was repeated: 'AlphaAlpha'")
class RetriesAfterText(Sound):
    async def chunks(self, request):
        async for chunk in super().chunks(request):
            if isinstance(chunk, Failed):
                async for again in super().chunks(request):
                    yield again
            else:
                yield chunk


@breaks("A4", "text was held back")
class Buffers(Sound):
    async def chunks(self, request):
        for chunk in [chunk async for chunk in super().chunks(request)]:
            yield chunk


@breaks("A4", "the deltas add up to")
class StripsDeltas(Rewriting):
    def rewrite(self, chunk):
        return [TextDelta(chunk.text.strip()) if isinstance(chunk, TextDelta) else chunk]


@breaks("A5", "the stream has the calls")
class RepeatsCalls(Rewriting):
    def rewrite(self, chunk):
        return [chunk, chunk] if isinstance(chunk, ToolCall) else [chunk]


@breaks("A5", "the broken arguments")
class EmptiesBrokenArguments(Sound):
    def call(self, *fields):
        return replace(super().call(*fields), malformed=None)


@breaks("A5", "the broken arguments")
class RepairsBrokenArguments(Sound):
    def call(self, id, name, arguments):
        return super().call(id, name, arguments if arguments.endswith("}") else arguments + "]}")


@breaks("A6", "stayed open after the block was left", over_http)
@breaks("A6", "stayed open after the block was left")
class KeepsTheConnection(Sound):
    @asynccontextmanager
    async def stream(self, request):
        self.kept = self.chunks(request)
        yield self.kept

    async def aclose(self):
        await self.kept.aclose()


@breaks("A6", "leaving the block waited")
class ReadsToTheEnd(Sound):
    @asynccontextmanager
    async def stream(self, request):
        async with super().stream(request) as chunks:
            yield chunks
            async for _ in chunks:
                pass


@breaks("A6", "raised in the block came out as None")
class SwallowsTheCallersError(Sound):
    @asynccontextmanager
    async def stream(self, request):
        with suppress(LookupError):
            async with super().stream(request) as chunks:
                yield chunks


@breaks("A7", "became")
class InsertsTheSystemPrompt(Sound):
    def payload(self, request):
        request.messages.insert(0, Message.user(request.system))


@breaks("A7", "became")
class EditsTheSchema(Sound):
    def payload(self, request):
        del request.tools[0].schema["$defs"]["Days"]["default"]


@breaks("A8", "'end_turn' is not a Finish")
class PassesOnTheProvidersFinish(Sound):
    def done(self, parts, finish, usage):
        return super().done(parts, "end_turn", usage)


@breaks("A8", "was reported as")
class CountsTwice(Sound):
    def done(self, parts, finish, usage):
        return super().done(parts, finish, usage + usage)


@breaks("A8", "not JSON serializable")
class KeepsAnObject(Sound):
    def done(self, parts, finish, usage):
        return super().done([*parts, Opaque("mine", object())], finish, usage)


@breaks("A8", "opaque data was sent")
class SendsForeignData(Sound):
    def payload(self, request):
        return repr(request.messages)


@breaks("A9", "PermissionError")
class Raises(Sound):
    def failed(self, error):
        raise error


@breaks("A9", "is not a ProviderError")
class PassesOnTheRawError(Sound):
    def failed(self, error):
        return Failed(error)


@breaks("A9", "a refused key gave NetworkError", over_http)
class CallsEverythingRetryable(Sound):
    def failed(self, error):
        return Failed(NetworkError("down"))


@breaks("A6", "cancellation became")
@breaks("A9", "cancellation became")
class SwallowsCancellation(Sound):
    async def chunks(self, request):
        try:
            async with aclosing(super().chunks(request)) as chunks:
                async for chunk in chunks:
                    yield chunk
        except asyncio.CancelledError:
            yield Failed(NetworkError("cancelled"))


@breaks("A10", "ACME_API_KEY")
class ReadsItsKeyLate(Sound):
    def payload(self, request):
        return os.getenv("ACME_API_KEY")


@breaks("A10", "sent with the next")
class KeepsHistory(Sound):
    history = ()

    def payload(self, request):
        self.history += tuple(super().payload(request))
        return self.history


def failure_of(suite, rule, build):
    [name] = [name for name in dir(suite) if name.startswith(f"test_{rule.lower()}_")]
    with closing(FakeProvider()) as provider, pytest.raises(AssertionError) as failure:
        getattr(suite, name)(adapter=build(provider), provider=provider)
    return str(failure.value)


@pytest.mark.parametrize(("broken", "rule", "complaint", "wiring"), BROKEN)
def test_a_broken_adapter_is_told_the_rule_and_the_remedy(broken, rule, complaint, wiring):
    suite = AdapterContractSuite()
    if any(word in complaint for word in ["at once", "held back", "stayed open", "waited"]):
        suite.patience = 1  # These fail by waiting in vain.
    message = failure_of(suite, rule, lambda provider: broken(wiring(provider)))
    assert message.startswith(f"{rule} is broken: ")
    assert complaint in message
    assert "\nTo mend it: " in message


def test_every_rule_has_a_broken_adapter():
    assert {case.values[1] for case in BROKEN} == {f"A{number}" for number in range(1, 11)}


def test_a_real_model_that_works_on_after_the_caller_left_breaks_a6():
    def runaway(provider):
        tasks = []

        async def generate():
            while True:
                provider.work()
                await asyncio.sleep(0)

        async def lines(payload):
            tasks.append(asyncio.create_task(generate()))
            yield '{"text": "One"}'

        return Sound(lines)

    suite = AdapterContractSuite()
    suite.dictated = False
    assert "the model kept working" in failure_of(suite, "A6", runaway)
