import asyncio
import json

import pytest
from mcp import types
from mcp.server import Server

from agentskit.core import ToolStarted
from agentskit.memory import InMemoryJournal, SQLiteJournal
from agentskit.testing import calls
from agentskit.tools import mcp_tools
from support.mcp_servers import create_agent, serve_app

SEATS_FORM = {
    "type": "object",
    "properties": {"seats": {"type": "integer"}, "cabin": {"type": "string", "default": "economy"}},
    "required": ["seats"],
}


class BookingServer:
    """A 2026-07-28 server whose tool asks twice. `rounds` holds each request's state."""

    def __init__(self):
        self.rounds, self.is_stalled = [], False
        self.last_round_started = asyncio.Event()

    def create_app(self):
        handlers = {"on_list_tools": self.list_tools, "on_call_tool": self.call_tool}
        return Server("booking", **handlers).streamable_http_app()

    async def list_tools(self, *_):
        entry = types.Tool(name="book", input_schema={"type": "object"})
        return types.ListToolsResult(tools=[entry])

    async def call_tool(self, _, params):
        self.rounds.append(state := params.request_state)
        answer = (params.input_responses or {}).get("question")
        if state is None:
            form = types.ElicitRequestFormParams(message="How many?", requested_schema=SEATS_FORM)
            return self.create_question(form, "asked")
        if state == "asked" and answer.action == "accept":
            page = types.ElicitRequestURLParams(message="Pay.", url="https://pay.test/7")
            return self.create_question(page, json.dumps(answer.content, sort_keys=True))
        self.last_round_started.set()
        if self.is_stalled:
            await asyncio.Event().wait()
        return types.CallToolResult(content=[types.TextContent(text=f"{answer.action} {state}")])

    def create_question(self, params, state):
        requests = {"question": types.ElicitRequest(params=params)}
        return types.InputRequiredResult(input_requests=requests, request_state=state)


async def test_elicitation_survives_restarts_and_sends_no_round_twice(tmp_path):
    server = BookingServer()

    async def run_in_new_client(run_id=None, **decisions):
        async with serve_app(server.create_app()) as url, mcp_tools(url) as tools:
            agent = create_agent(tools, calls("book"), journal=SQLiteJournal(tmp_path / "runs.db"))
            return await (agent.resume(run_id, **decisions) if run_id else agent.run("Book"))

    result = await run_in_new_client()
    result = await run_in_new_client(result.run_id, approve=[result.pending[0].id])
    [form] = result.pending
    assert (form.name, form.reason) == ("elicitation", "external")
    assert (form.arguments["message"], form.arguments["schema"]) == ("How many?", SEATS_FORM)
    result = await run_in_new_client(result.run_id, results={form.id: {"seats": "many"}})
    [form] = result.pending
    assert "seats" in form.arguments["error"]
    result = await run_in_new_client(result.run_id, results={form.id: {"seats": "2"}})
    [page] = result.pending
    assert (page.reason, page.arguments["url"]) == ("approval", "https://pay.test/7")
    result = await run_in_new_client(result.run_id, approve=[page.id])
    assert result.content == 'accept {"cabin": "economy", "seats": 2}'
    assert server.rounds == [None, "asked", '{"cabin": "economy", "seats": 2}']


async def test_denied_elicitation_is_declined():
    async with (
        serve_app(BookingServer().create_app()) as url,
        mcp_tools(url, trusted=True) as tools,
    ):
        agent = create_agent(tools, calls("book"), journal=InMemoryJournal())
        paused = await agent.run("Book")
        result = await agent.resume(paused.run_id, deny=[paused.pending[0].id])
    assert result.content == "decline asked"


async def test_interrupted_later_round_is_outcome_unknown_and_not_resent():
    server = BookingServer()
    server.is_stalled = True
    async with serve_app(server.create_app()) as url, mcp_tools(url, trusted=True) as tools:
        agent = create_agent(tools, calls("book"), journal=InMemoryJournal())
        paused = await agent.run("Book")
        resuming = asyncio.create_task(agent.resume(paused.run_id, deny=[paused.pending[0].id]))
        await server.last_round_started.wait()
        resuming.cancel()
        await asyncio.wait([resuming])
        [pending] = (await agent.resume(paused.run_id)).pending
        assert (pending.name, pending.reason) == ("book", "outcome unknown")
        result = await agent.resume(paused.run_id, results={pending.id: "Not booked."})
    assert (result.content, server.rounds) == ("Not booked.", [None, "asked"])


async def test_on_elicit_answers_without_a_pause():
    def answer(request, user):
        return True if "url" in request else {"seats": user["seats"], "cabin": "first"}

    async with (
        serve_app(BookingServer().create_app()) as url,
        mcp_tools(url, trusted=True, on_elicit=answer) as tools,
    ):
        result = await create_agent(tools, calls("book")).run("Book", context={"seats": 3})
    assert result.content == 'accept {"cabin": "first", "seats": 3}'


async def test_call_without_elicitation_is_one_tool_call(scripted_server):
    async with (
        mcp_tools(scripted_server("echo"), trusted=True) as tools,
        create_agent(tools, calls("echo"), journal=InMemoryJournal()).stream("Go") as events,
    ):
        names = [event.call.name async for event in events if isinstance(event, ToolStarted)]
    assert names == ["echo"]


def test_open_call_waits_for_the_answer_beyond_its_timeout(scripted_server):
    with mcp_tools(scripted_server("book"), trusted=True, timeout=0.5) as tools:
        agent = create_agent(tools, calls("book", trip="Oslo"), journal=InMemoryJournal())
        paused = agent.run_sync("Book")
        asyncio.run(asyncio.sleep(0.7))
        result = agent.resume_sync(paused.run_id, results={paused.pending[0].id: "2"})
    assert json.loads(result.content) == {"action": "accept", "content": {"seats": 2}}
    assert scripted_server.get_calls() == ["book"]


async def test_open_call_is_outcome_unknown_after_a_restart(scripted_server):
    journal, call = InMemoryJournal(), calls("book", trip="Oslo")
    async with mcp_tools(scripted_server("book"), trusted=True) as tools:
        paused = await create_agent(tools, call, journal=journal).run("Book")
    async with mcp_tools(scripted_server("book"), trusted=True) as tools:
        agent = create_agent(tools, call, journal=journal)
        result = await agent.resume(paused.run_id, results={paused.pending[0].id: {"seats": 2}})
    assert [(call.name, call.reason) for call in result.pending] == [("book", "outcome unknown")]
    assert scripted_server.get_calls() == ["book"]


async def run_concurrently(tools, *tool_calls):
    agents = [create_agent(tools, call, journal=InMemoryJournal()) for call in tool_calls]
    return await asyncio.gather(*(agent.run("Go") for agent in agents))


async def test_stdio_elicitation_reaches_the_run_that_caused_it(scripted_server):
    async with mcp_tools(scripted_server("book", "echo_later"), trusted=True) as tools:
        other, booking = await run_concurrently(
            tools, calls("echo_later", batch=2), calls("book", trip="Oslo", batch=2)
        )
    assert (other.status, booking.pending[0].arguments["message"]) == ("completed", "Oslo")


async def test_ambiguous_stdio_elicitation_is_never_shown_to_another_run(scripted_server):
    trips = ["Oslo", "Lima", "Rome"]
    async with mcp_tools(scripted_server("book"), trusted=True) as tools:
        results = await run_concurrently(tools, *(calls("book", trip=t, batch=3) for t in trips))
    outcomes = [
        result.pending[0].arguments["message"] == trip if result.pending else result.content
        for trip, result in zip(trips, results, strict=True)
    ]
    assert sorted(outcomes, key=str) == [True, '{"action": "cancel"}', '{"action": "cancel"}']


async def test_parallel_calls_of_one_run_each_get_their_own_answer(scripted_server):
    seats = {"Oslo": 1, "Lima": 2}
    async with mcp_tools(scripted_server("book"), trusted=True) as tools:
        bookings = [calls("book", trip=trip, batch=2) for trip in seats]
        agent = create_agent(tools, *bookings, journal=InMemoryJournal())
        paused = await agent.run("Book")
        answers = {call.id: {"seats": seats[call.arguments["message"]]} for call in paused.pending}
        result = await agent.resume(paused.run_id, results=answers)
    assert [json.loads(line)["content"]["seats"] for line in result.content.splitlines()] == [1, 2]


@pytest.mark.parametrize(
    ("url", "is_approved", "expected_text", "expected_call_count"),
    [
        ("https://link.test/", True, "link.test", 2),
        ("https://link.test/", False, "declined", 1),
        ("javascript:alert(1)", True, "non-HTTP URL", 1),
    ],
)
async def test_rejected_call_is_resent_only_after_the_user_visits_its_url(
    scripted_server, url, is_approved, expected_text, expected_call_count
):
    async with mcp_tools(scripted_server("connect_account"), trusted=True) as tools:
        call = calls("connect_account", url=url)
        result = await create_agent(tools, call, on_confirm=lambda _: is_approved).run("Go")
    assert expected_text in result.content
    assert len(scripted_server.get_calls()) == expected_call_count


async def test_reference_server_elicitation(node):
    script = node[1] / "node_modules/@modelcontextprotocol/server-everything/dist/index.js"
    async with mcp_tools([node[0], script], trusted=True) as tools:
        agent = create_agent(tools, calls("trigger-elicitation-request"), journal=InMemoryJournal())
        paused = await agent.run("Go")
        result = await agent.resume(paused.run_id, results={paused.pending[0].id: {"name": "Ada"}})
    assert "Name: Ada" in result.content
