import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentskit.adapters import ai_sdk_route
from agentskit.core import (
    BadRequestError,
    Citation,
    Done,
    Failed,
    File,
    Image,
    Message,
    ModelSettings,
    Request,
    ServerError,
    Text,
    TextDelta,
    Tool,
    ToolCall,
    ToolResult,
    codec,
)
from agentskit.testing import AdapterContractSuite
from support.adapters import collect_chunks
from support.provider import DONE, Provider, Response, error

HELLO = Message.user("Hello")
STEP = {"type": "start-step"}
RESET = {"type": "reset-step"}


def words(*pieces, kind="text", id="0", **last):
    deltas = [{"type": f"{kind}-delta", "id": id, "delta": piece} for piece in pieces]
    return [{"type": f"{kind}-start", "id": id}, *deltas, {"type": f"{kind}-end", "id": id, **last}]


def tool(kind, id="c1", **fields):
    return {"type": f"tool-{kind}", "toolCallId": id, **fields}


def call(id="c1", **fields):
    return tool("input-available", id, toolName="weather", input={"city": "Oslo"}, **fields)


def finish(reason="stop", **fields):
    return {"type": "finish", "finishReason": reason, **fields}


def encode(reply):
    events = [{"type": "start"}, STEP, *words(*reply.pieces)]
    for made in reply.calls:
        events.append(tool("input-start", made.id, toolName=made.name))
        events.append(tool("input-delta", made.id, inputTextDelta=made.arguments))
        try:
            parsed = json.loads(made.arguments)
            events.append(tool("input-available", made.id, toolName=made.name, input=parsed))
        except ValueError:
            broken = {"toolName": made.name, "input": made.arguments, "errorText": "Bad JSON"}
            events.append(tool("input-error", made.id, **broken))
            events.append(tool("output-error", made.id, errorText="Bad JSON"))
    usage = {"inputTokens": reply.usage.input_tokens, "outputTokens": reply.usage.output_tokens}
    events.append(finish(reply.finish.replace("_", "-"), messageMetadata={"usage": usage}))
    return [*(f"data: {json.dumps(event)}\n\n" for event in events), DONE]


class TestAISDKRoute(AdapterContractSuite):
    @pytest.fixture
    def adapter(self, provider):
        return ai_sdk_route(provider.serve(encode) + "/api/chat")


@pytest.fixture(scope="module")
def server():
    with Provider() as provider:
        yield provider


async def exchange(server, events, request=None, path="/api/chat", **options):
    server.replies = [Response([*events, DONE])]
    adapter = ai_sdk_route(server.origin + path, **options)
    try:
        return await collect_chunks(adapter, request)
    finally:
        await adapter.aclose()


async def test_the_route_gets_what_use_chat_sends_and_the_agents_setup(server):
    made = ToolCall("c1", "shoot", {"zoom": 2})
    result = ToolResult("c1", "shoot", (Text("Taken."), Image(b"png")))
    asked = Message.user("Look", File(b"pdf", name="a.pdf"))
    messages = [asked, Message.assistant(made), Message("tool", (result,))]
    request = Request(messages, "Be kind.", [Tool("shoot")], ModelSettings(max_tokens=5))
    await exchange(server, words("Hi"), request, "/chat/?v=1", api_key="k", body={"tenant": 7})

    seen = server.requests[-1]
    body = seen.json
    assert (seen.path, seen.headers["authorization"]) == ("/chat/?v=1", "Bearer k")
    assert (body["trigger"], body["system"], body["tenant"]) == ("submit-message", "Be kind.", 7)
    assert (list(body["tools"]), body["settings"]) == (["shoot"], {"maxOutputTokens": 5})
    user, assistant, media = body["messages"]
    assert user["parts"][1]["url"] == "data:application/pdf;base64,cGRm"
    answered = {"input": {"zoom": 2}, "state": "output-available", "output": "Taken."}
    assert assistant["parts"] == [
        {"type": "dynamic-tool", "toolName": "shoot", "toolCallId": "c1", **answered}
    ]
    assert (media["role"], media["parts"][0]["mediaType"]) == ("user", "image/png")


async def test_two_requests_never_share_a_chat_id(server):
    for _ in range(2):
        await exchange(server, words("Hi"))
    assert server.requests[-1].json["id"] != server.requests[-2].json["id"]


async def test_what_the_route_ran_is_not_run_again_and_goes_back_in_order(server):
    signed = {"providerMetadata": {"anthropic": {"signature": "sig"}}}
    ran = [call(), tool("output-available", output="Rain")]
    events = [STEP, *words("Hm", kind="reasoning", **signed), *ran, STEP, *words("Wet."), finish()]
    *_, done = await exchange(server, events)
    assert (done.message.tool_calls, done.message.text, done.finish) == ((), "Wet.", "stop")

    request = Request([HELLO, codec.decode(codec.dumps(done.message)), HELLO])
    await exchange(server, words("Hi"), request)
    thought, weather, step, text = server.requests[-1].json["messages"][1]["parts"]
    assert thought == {"type": "reasoning", "text": "Hm", **signed}
    assert (weather["type"], weather["output"]) == ("tool-weather", "Rain")
    assert (step, text) == ({"type": "step-start"}, {"type": "text", "text": "Wet."})

    await exchange(server, words("Hi"), request, path="/another")
    assert server.requests[-1].json["messages"][1]["parts"] == [text]


async def test_a_route_that_stops_after_its_own_tools_is_asked_to_go_on(server):
    ran = [STEP, call(), tool("output-available", output="Rain")]
    [done] = await exchange(server, [*ran, finish("tool-calls")])
    assert done.finish == "pause"
    ours, done = await exchange(server, [*ran, call("c2"), finish("tool-calls")])
    assert (ours.id, done.finish) == ("c2", "tool_calls")


async def test_a_call_that_waits_for_the_routes_approval_is_never_handed_over(server):
    events = [call(), tool("approval-request", approvalId="a"), finish("tool-calls")]
    [failed] = await exchange(server, events)
    assert isinstance(failed.error, BadRequestError)
    assert "requires_confirmation" in str(failed.error)


async def test_sources_files_and_data_are_kept(server):
    events = [
        {"type": "source-url", "sourceId": "s", "url": "https://example.com", "title": "Rain"},
        *words("Wet."),
        {"type": "file", "mediaType": "image/png", "url": "data:image/png;base64,cG5n"},
        {"type": "data-status", "id": "d", "data": "busy"},
        {"type": "data-status", "id": "d", "data": "idle"},
        {"type": "data-toast", "data": "gone", "transient": True},
        {"type": "a-future-event"},
    ]
    text, image, data = (await exchange(server, events))[-1].message.parts
    assert text.citations == (Citation("https://example.com", "Rain"),)
    assert (image, data.payload["data"]) == (Image(b"png"), "idle")


async def test_a_step_that_is_reset_loses_its_calls(server):
    *_, done = await exchange(server, [STEP, call(), RESET, *words("Hi"), finish()])
    assert done.message == Message.assistant("Hi")


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ([{"type": "error", "errorText": "Model down"}, finish()], "Model down"),
        ([{"type": "abort"}], "aborted"),
        ([finish("interrupted")], "interrupted"),
        ([RESET, *words("Hello"), finish()], "took back"),
        ([], "middle of its text"),
        ([b"data: {oops\n\n"], "unreadable"),
    ],
)
async def test_a_reply_that_breaks_is_failed_and_not_repeated(server, ending, cause):
    delta, failed = await exchange(server, [STEP, *words("Hel")[:-1], *ending], retries=2)
    assert delta == TextDelta("Hel")
    assert isinstance(failed.error, ServerError)
    assert cause in str(failed.error)


@pytest.mark.parametrize(("options", "last"), [({}, Failed), ({"retries": 1}, Done)])
async def test_a_route_is_called_again_only_if_asked(server, options, last):
    server.replies = [error(503, "Busy", {"retry-after": "0"}), Response([*words("Hi"), DONE])]
    assert isinstance((await collect_chunks(ai_sdk_route(server.url, **options)))[-1], last)


EVENTS = [
    *words("a", "b"),
    *words("c", id="1"),
    *words("d", kind="reasoning"),
    *[STEP, RESET, call(), call("c2", providerExecuted=True), finish(), finish("tool-calls")],
    tool("input-start", toolName="weather"),
    tool("input-delta", inputTextDelta='{"a'),
    tool("input-error", toolName="weather", input="{", errorText="Bad"),
    tool("output-available", output=1),
    tool("output-denied"),
    {"type": "file", "mediaType": "image/png", "url": "data:image/png;base64,cG5n"},
    {"type": "data-x", "id": "d", "data": 1},
    finish(messageMetadata={"usage": {"inputTokens": 1}}),
]
JUNK = st.sampled_from([None, 1, "", "x", [], [1], {}, {"usage": {"inputTokens": "x"}}])


@st.composite
def damaged(draw):
    event = draw(st.sampled_from(EVENTS))
    return (
        b"data: %b\n\n"
        % json.dumps({**event, draw(st.sampled_from([*event])): draw(JUNK)}).encode()
    )


@given(st.lists(st.sampled_from(EVENTS), max_size=15), st.lists(damaged(), max_size=1), st.data())
def test_any_events_end_in_one_done_or_failed_that_agrees_with_the_deltas(
    server, events, junk, data
):
    at = data.draw(st.integers(0, len(events)))
    *chunks, last = asyncio.run(exchange(server, [*events[:at], *junk, *events[at:], finish()]))
    assert not any(isinstance(chunk, Done | Failed) for chunk in chunks)
    if not isinstance(last, Failed):
        assert "".join(c.text for c in chunks if isinstance(c, TextDelta)) == last.message.text
        assert tuple(c for c in chunks if isinstance(c, ToolCall)) == last.message.tool_calls
        assert codec.decode(codec.dumps(last)) == last


async def test_a_route_that_has_run_a_tool_is_not_asked_again_with_less():
    ran = [STEP, call(), tool("output-available", output="Rain")]
    refused = {"type": "error", "errorText": "Invalid signature in thinking block"}
    with Provider([Response([*ran, finish(), DONE]), *[Response([*ran, refused])] * 2]) as server:
        adapter = ai_sdk_route(server.url)
        [done] = await collect_chunks(adapter)
        [failed] = await collect_chunks(adapter, Request([HELLO, done.message, HELLO]))
    assert (type(failed.error), len(server.requests)) == (BadRequestError, 2)


async def test_a_lone_stop_string_is_one_sequence():
    with Provider([Response([*words("Hi"), DONE])]) as server:
        request = Request([HELLO], settings=ModelSettings(stop="END"))
        await collect_chunks(ai_sdk_route(server.url), request)
    assert server.requests[0].json["settings"] == {"stopSequences": ["END"]}
