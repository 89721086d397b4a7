"""Small pieces for tests that run agents."""

import asyncio

from agentskit.core import ToolResult
from agentskit.testing import ScriptedAdapter


def by_step(*replies, **options):
    """A model whose reply depends on how far the turn has come, in any run or process."""

    def reply(request):
        roles = [message.role for message in reversed(request.messages)]
        return replies[roles[: roles.index("user")].count("assistant")]

    return ScriptedAdapter(reply, **options)


def results(messages):
    return [part for message in messages for part in message.parts if isinstance(part, ToolResult)]


def texts(messages):
    return [message.text for message in messages]


def assert_every_call_has_its_result(messages):
    for before, message in zip([None, *messages], [*messages, None], strict=True):
        asked = [call.id for call in before.tool_calls] if before else []
        assert asked == [result.call_id for result in results([message] if message else [])]


async def events_of(stream):
    async with stream as events:
        return [event async for event in events]


async def forever():
    await asyncio.Event().wait()


class Recorder:
    """An observer that keeps what it sees."""

    def __init__(self):
        self.seen = []

    def on_event(self, event, run):
        self.seen.append((event, run))

    def of(self, kind):
        return [event for event, _ in self.seen if isinstance(event, kind)]
