"""Properties of the decoders, on bodies that are split, cut and corrupted at random."""

import asyncio
import json

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentskit.adapters import adapter_for
from agentskit.core import Done, Failed, Message, Request, TextDelta, codec
from support.adapters import collect_chunks
from support.provider import as_bytes
from support.wire import DIALECTS, frames

PIECES = ["é\u2028", "data: \r\n", "🙂"]
CALLS = [("a", "f", '{"n": [1]}')]
KEYS = """type text delta content parts thought thinking signature index id name arguments args
input function functionCall tool_calls usage error item citation annotations reasoning_details
summary message response finish_reason finishReason inlineData groundingMetadata
executed_tools search_results results citations citationMetadata item_id call_id output"""
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 7, 1e308, "", "text", "message", "thinking", "reasoning"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=3)
    ),
    max_leaves=6,
)
each_dialect = pytest.mark.parametrize("provider", DIALECTS)


def read(provider, pieces):
    """The chunks for a body that arrives in exactly these pieces, checked against the contract."""

    async def body():
        for piece in pieces:
            yield piece

    transport = httpx.MockTransport(lambda _: httpx.Response(200, content=body()))
    client = httpx.AsyncClient(transport=transport)
    adapter = adapter_for(f"{provider}:x", base_url="http://mock.test", client=client, retries=0)
    chunks = asyncio.run(collect_chunks(adapter))
    assert [chunk for chunk in chunks if isinstance(chunk, Done | Failed)] == [chunks[-1]]
    text = "".join(chunk.text for chunk in chunks if isinstance(chunk, TextDelta))
    if isinstance(done := chunks[-1], Done):
        assert done.message.text == text
        assert codec.decode(codec.dumps(done)) == done
        # Whatever was read can be sent back.
        asyncio.run(collect_chunks(adapter, Request([Message.user("Hi"), done.message])))
    return chunks


def whole(provider):
    return b"".join(frames(provider, PIECES, CALLS))


@each_dialect
@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_a_body_read_byte_by_byte_gives_the_same_reply(provider, newline):
    body = b"\xef\xbb\xbf" + whole(provider).replace(b"\n\n", b"\n\n: note\nid: 1\n\n")
    body = body.replace(b'data: {"', b'data:{\ndata: "').replace(b"\n", newline)
    expected = read(provider, [whole(provider)])
    assert expected[-1].message.text == "".join(PIECES)
    assert read(provider, [bytes([byte]) for byte in body]) == expected


@each_dialect
@settings(max_examples=30)
@given(data=st.data())
def test_a_body_split_anywhere_gives_the_same_reply(provider, data):
    body = whole(provider).replace(b"\n", b"\r\n")
    cuts = sorted(data.draw(st.sets(st.integers(0, len(body)))))
    pieces = [body[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    assert read(provider, pieces) == read(provider, [body])


@each_dialect
@settings(max_examples=60)
@given(data=st.data())
def test_a_cut_body_is_a_failure_or_the_whole_message(provider, data):
    body = whole(provider)
    last = read(provider, [body[: data.draw(st.integers(0, len(body)))]])[-1]
    assert isinstance(last, Failed) or last.message == read(provider, [body])[-1].message


@each_dialect
@settings(max_examples=60)
@given(data=st.data())
def test_corrupted_bytes_never_raise(provider, data):
    body = bytearray(whole(provider))
    at = data.draw(st.integers(0, len(body)))
    body[at : at + data.draw(st.integers(0, 8))] = data.draw(st.binary(max_size=8))
    read(provider, [bytes(body)])


@each_dialect
@settings(max_examples=120)
@given(data=st.data())
def test_events_of_the_wrong_shape_never_raise(provider, data):
    groups = DIALECTS[provider](PIECES, CALLS, "tool_calls", (20, 10))
    events = [e if isinstance(e, bytes) else json.loads(json.dumps(e)) for g in groups for e in g]
    nodes = [event for event in events if isinstance(event, dict)]
    for node in nodes:  # The list grows as it is walked, to hold every object at any depth.
        children = [c for v in node.values() for c in (v if isinstance(v, list) else [v])]
        nodes += [child for child in children if isinstance(child, dict)]
    node = nodes[data.draw(st.integers(0, len(nodes) - 1))]
    node[data.draw(st.sampled_from(list(node) or KEYS.split()) | st.sampled_from(KEYS.split()))] = (
        data.draw(VALUES)
    )
    read(provider, map(as_bytes, events))
