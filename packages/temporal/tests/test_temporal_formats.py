"""The payload format and the merging of live tokens, whose inputs no server can be made to give."""

import json
from contextlib import suppress
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from agentskit.core import (
    Done,
    Message,
    Request,
    RunStarted,
    StepStarted,
    StorageError,
    TextDelta,
    ToolCall,
)
from agentskit.temporal._merging import EventMerger
from agentskit.temporal._payloads import decode_payload, encode_payload

words = (
    st.sampled_from(["core", "map", "error", "list", "WorkflowState", "Node", "type", "v"])
    | st.text()
)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=8,
)


@given(values)
def test_json_that_looks_like_our_tags_comes_back_as_it_was(value):
    message = Message.assistant(ToolCall("1", "act", {"value": value}))
    decoded_value, decoded_message = decode_payload(encode_payload([value, message]))
    assert (decoded_value, decoded_message) == (value, message)


@given(values, st.sampled_from([1, 2]))
def test_a_damaged_payload_raises_only_a_storage_error(value, version):
    with suppress(StorageError):
        decode_payload(RawValue(Payload(data=json.dumps({"v": version, "value": value}).encode())))


def test_a_newer_payload_says_to_upgrade():
    with pytest.raises(StorageError, match="Upgrade"):
        decode_payload(RawValue(Payload(data=b'{"v": 3}')))


@given(st.lists(st.lists(st.sampled_from("ab"), max_size=4), min_size=1, max_size=3), st.data())
def test_whatever_redis_loses_or_delays_the_reader_ends_with_the_reply(attempts, data):
    reply = "".join(attempts[-1])
    chunks = [
        ("r step 1", attempt, number, TextDelta(text))
        for attempt, texts in enumerate(attempts, 1)
        for number, text in zip(count(), texts)
        if data.draw(st.integers(0, 5))
    ]
    workflow_events = [RunStarted("r", ()), StepStarted(1, Request(()))]
    workflow_events += [*([TextDelta(reply)] if reply else []), Done(Message.assistant(reply))]
    merger, events = EventMerger(), []
    while workflow_events or chunks:
        if workflow_events and (not chunks or data.draw(st.booleans())):
            events += merger.add_event(workflow_events.pop(0))
        else:
            events += merger.add_chunk(chunks.pop(0))
    shown = ""
    for event in events:
        shown = "" if isinstance(event, StepStarted) else shown + getattr(event, "text", "")
    assert (shown, type(events[-1])) == (reply, Done)
