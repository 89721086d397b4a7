"""The real npm clients of both protocols, against a real server."""

import asyncio
import json
from pathlib import Path

import pytest
from fastapi import FastAPI

from agentskit.adapters import ai_sdk_route
from agentskit.core import Citation, Reasoning, ServerError, Text, Tool
from agentskit.memory import InMemoryJournal, InMemoryMemory
from agentskit.runtime import Agent, Guard
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool
from agentskit.web import ChatApp, get_shared_state
from support.agents import results, texts
from support.programs import program
from support.web import Held, StreamedArguments

NODE = Path(__file__).with_name("node")
TWO_REFUNDS = [Reasoning("Hm."), "On it.", calls("refund", cents=1), calls("refund", cents=2)]


@pytest.fixture
def node():
    node = program("node", "apt install nodejs npm")
    if not (NODE / "node_modules").exists():
        pytest.skip("The clients are not installed. Run `npm install` in packages/web/tests/node.")
    return node


@pytest.fixture
def drive(serve, node):
    async def drive(app, script, scenario):
        url, pipe = (await serve(app)).url, asyncio.subprocess.PIPE
        child = await asyncio.create_subprocess_exec(
            node, NODE / script, url, scenario, stdout=pipe, stderr=pipe
        )
        try:
            output, complaints = await asyncio.wait_for(child.communicate(), 60)
        finally:
            if child.returncode is None:
                child.kill()
        assert (child.returncode, complaints.decode()) == (0, "")
        return json.loads(output)

    return drive


def contents(messages):
    return [message["content"] for message in messages if message.get("content")]


def outline(messages):
    """Each part's text, or its state if it is a call."""
    return [
        [p.get("text") or p["state"] for p in message["parts"] if p["type"] != "step-start"]
        for message in messages
    ]


async def test_use_chat_approves_one_call_and_denies_another(drive, stores, refund, paid):
    model = ScriptedAdapter([TWO_REFUNDS, "Done"])
    seen = await drive(ChatApp(Agent(model, tools=[refund], **stores)), "use_chat.js", "approve")

    assert [part["input"] for part in seen["asked"]] == [{"cents": 1}, {"cents": 2}]
    assert paid == [1]
    assert outline(seen["messages"]) == [
        ["Refund"],
        ["Hm.", "On it.", "output-available", "output-denied", "Done"],
    ]
    assert seen["messages"][1]["parts"][3]["output"] == {"refunded": 1}
    assert results(model.requests[1].messages)[1].text == "The call was denied. Too much."


@pytest.mark.parametrize("scenario", ["approveOne", "approveAfterReload"])
async def test_use_chat_approves_a_delegates_call(drive, stores, refund, paid, scenario):
    clerk = Agent(ScriptedAdapter([calls("refund", cents=7), "Paid"]), tools=[refund])
    model = ScriptedAdapter([calls("delegate_clerk", task="Refund"), "Done"])
    app = ChatApp(Agent(model, delegates={"clerk": clerk}, **stores))
    seen = await drive(app, "use_chat.js", scenario)
    assert (seen["asked"][0]["type"], paid) == ("tool-refund", [7])
    assert outline(seen["messages"])[1] == ["output-available", "output-available", "Done"]


async def test_use_chat_edits_and_regenerates(drive):
    memory = InMemoryMemory()
    model = ScriptedAdapter(lambda request: f"{request.messages[-1].text} {len(model.requests)}")
    seen = await drive(ChatApp(Agent(model, memory=memory)), "use_chat.js", "editAndRegenerate")
    expected = ["One", "One 1", "Second", "Second 5"]
    assert texts(await memory.load("web//chat")) == expected
    assert outline(seen["messages"]) == outline(seen["stored"]) == [[text] for text in expected]


@pytest.mark.parametrize("script", ["use_chat.js", "ag_ui.js"])
async def test_a_client_shows_a_provider_error_and_its_retry_repeats_no_tool(drive, script, paid):
    pay = tool(name="pay")(lambda: paid.append(1))
    model = ScriptedAdapter([calls("pay"), ["Half", ServerError("Overloaded")], "Done"])
    seen = await drive(ChatApp(Agent(model, tools=[pay])), script, "retry")
    assert (seen["error"], paid) == ("Overloaded", [1])
    shown = json.dumps(seen["messages"])
    assert (shown.count("Half"), shown.count("Done"), shown.count('pay"')) == (0, 1, 1)


async def test_use_chat_catches_up_after_a_dropped_connection_in_fastapi(drive):
    model, app = Held(), FastAPI()

    @app.get("/release")
    async def release():
        model.release.set()

    app.mount("/", ChatApp(Agent(model), abandon_after=None))
    seen = await drive(app, "use_chat.js", "resume")
    assert outline(seen["messages"]) == [["Go"], ["Hello"]]


@pytest.mark.parametrize(
    ("scenario", "journal"), [("approve", False), ("approve", True), ("approveAfterReload", True)]
)
async def test_ag_ui_approves_one_call_and_denies_another(drive, refund, paid, scenario, journal):
    model = ScriptedAdapter([TWO_REFUNDS, "Done"])
    agent = Agent(model, tools=[refund], journal=InMemoryJournal() if journal else None)
    seen = await drive(ChatApp(agent), "ag_ui.js", scenario)

    assert [asked["metadata"]["arguments"]["cents"] for asked in seen["asked"]] == [1, 2]
    assert (paid, seen["pending"]) == ([1], [])
    assert [(message["role"], message["content"]) for message in seen["messages"]] == [
        ("user", "Refund"),
        ("reasoning", "Hm."),
        ("assistant", "On it."),
        ("tool", '{"refunded": 1}'),
        ("tool", "The call was denied. Too much."),
        ("assistant", "Done"),
    ]
    assert len(seen["messages"][2]["toolCalls"]) == 2


async def test_ag_ui_retries_a_run_that_failed_after_its_approval(drive, refund, paid):
    model = ScriptedAdapter([calls("refund", cents=7), ServerError("Overloaded"), "Done"])
    seen = await drive(ChatApp(Agent(model, tools=[refund])), "ag_ui.js", "approveAndRetry")
    assert (paid, seen["pending"]) == ([7], [])
    assert [m["role"] for m in seen["messages"]] == ["user", "assistant", "tool", "assistant"]


async def test_ag_ui_drops_the_draft_of_a_reply_that_starts_again(drive, restarting):
    seen = await drive(restarting, "ag_ui.js", "once")
    assert contents(seen["messages"]) == ["Refund", "Looking.", "noon", "Hello"]


async def test_ag_ui_shows_the_reasoning_of_a_retried_turn_once_and_in_its_place(drive):
    model = ScriptedAdapter([[Reasoning("Hm."), calls("clock")], ServerError("Overloaded"), "Done"])
    agent = Agent(model, tools=[tool(name="clock")(lambda: "noon")])
    seen = await drive(ChatApp(agent), "ag_ui.js", "retry")
    assert contents(seen["messages"]) == ["Refund", "Hm.", "noon", "Done"]


async def test_use_chat_drops_the_draft_of_a_reply_that_starts_again(drive, restarting):
    seen = await drive(restarting, "use_chat.js", "once")
    expected = ["Looking.", "output-available", "Hello"]
    assert outline(seen["messages"])[1] == outline(seen["stored"])[1] == expected


@pytest.mark.parametrize("script", ["use_chat.js", "ag_ui.js"])
async def test_a_client_completes_a_client_side_tool_beside_an_approval(
    drive, script, refund, paid
):
    model = ScriptedAdapter([[calls("locate", exact=True), calls("refund", cents=7)], "Done"])
    guard = Guard(tool=lambda call, _: {"exact": False} if call.name == "locate" else None)
    tools = [Tool("locate", "Find the user.", {"type": "object"}), refund]
    agent = Agent(model, tools=tools, guards=[guard], journal=InMemoryJournal())
    seen = await drive(ChatApp(agent, client_tools=["locate"]), script, "clientTool")
    assert (seen["calls"], paid) == ([{"exact": False}], [7])
    assert results(model.requests[1].messages)[0].text == '{"city": "Oslo"}'
    assert json.dumps(seen["messages"]).count("Oslo") == 1


@pytest.mark.parametrize("script", ["use_chat.js", "ag_ui.js"])
async def test_a_client_answers_a_question_after_a_reload(drive, script, ask_user):
    model = ScriptedAdapter([calls("ask_user", question="Colour?"), "Done"])
    agent = Agent(model, tools=[ask_user], journal=InMemoryJournal())
    await drive(ChatApp(agent), script, "answerAfterReload")
    assert results(model.requests[1].messages)[0].text == "Red"


@pytest.mark.parametrize("script", ["use_chat.js", "ag_ui.js"])
@pytest.mark.parametrize("final_call_id", ["1", "retried"])
async def test_a_client_gets_arguments_as_they_are_written(drive, script, note, final_call_id):
    model, app = StreamedArguments(final_call_id), FastAPI()

    @app.get("/release")
    async def release():
        model.release.set()

    app.mount("/", ChatApp(Agent(model, tools=[note])))
    seen = await drive(app, script, "streamArguments")
    assert seen["partial"] == ({"text": "Hel"} if script == "use_chat.js" else '{"text": "Hel')
    shown = json.dumps(seen["messages"])
    assert [shown.count(text) for text in ("Noting.", "Hel", "Hello", "Noted")] == [1, 1, 1, 1]


CITED = Text(
    "Hello", (Citation("https://a.invalid/tides", "Tides", "High"), Citation("b.pdf", "B"))
)


async def test_use_chat_gets_citations(drive):
    seen = await drive(ChatApp(Agent(ScriptedAdapter([CITED]))), "use_chat.js", "once")
    for messages in seen["messages"], seen["stored"]:
        _, text, *sources = messages[1]["parts"]
        assert [citation.get("citedText") for citation in text["citations"]] == ["High", None]
        assert [source["type"] for source in sources] == ["source-url", "source-document"]


async def test_the_ai_sdk_adapter_reads_those_citations(serve):
    client = await serve(ChatApp(Agent(ScriptedAdapter([CITED]))))
    result = await Agent(ai_sdk_route(f"{client.url}/api/chat")).run("Go")
    assert result.messages[-1].parts[0].citations == CITED.citations


async def test_the_ai_sdk_adapter_completes_a_tool_call_on_a_real_route(node, note):
    script = NODE / "ai_sdk_route.js"
    child = await asyncio.create_subprocess_exec(node, script, stdout=asyncio.subprocess.PIPE)
    try:
        port = int(await asyncio.wait_for(child.stdout.readline(), 60))
        result = await Agent(ai_sdk_route(f"http://127.0.0.1:{port}"), tools=[note]).run("Go")
    finally:
        child.kill()
        await child.wait()
    assert result.content == "Noted"
    assert result.messages[-1].parts[0].citations == (Citation("https://a.invalid/", "A", "Quote"),)


async def test_ag_ui_shares_its_state_with_tools_and_gets_citations(drive):
    add_item = tool(name="add_item")(lambda: get_shared_state()["cart"].append("milk"))
    agent = Agent(ScriptedAdapter([calls("add_item"), CITED]), tools=[add_item])
    seen = await drive(ChatApp(agent), "ag_ui.js", "once")
    assert seen["state"] == {"cart": ["tea", "milk"]}
    assert seen["citations"]["messageId"] == seen["messages"][-1]["id"]
    assert [citation["title"] for citation in seen["citations"]["citations"]] == ["Tides", "B"]
