"""For tests of the adapters that are built from other things."""

import json

from agentskit.core import Done, Message, Request, ToolCall, ToolCallDelta


async def collect_chunks(adapter, request=None, *, argument_deltas=False):
    """The chunks of one reply, without its `ToolCallDelta`s unless `argument_deltas` is set."""
    async with adapter.stream(request or Request([Message.user("Hello")])) as chunks:
        return [
            chunk async for chunk in chunks if argument_deltas or type(chunk) is not ToolCallDelta
        ]


def pieces_of(reply):
    """The contract suite's reply, as what a function for `create_adapter` yields."""
    yield from reply.pieces
    for call in reply.calls:
        try:
            yield ToolCall(call.id, call.name, json.loads(call.arguments))
        except ValueError:
            yield ToolCall(call.id, call.name, {}, malformed=call.arguments)
    yield Done(Message.assistant(), reply.finish, reply.usage)
