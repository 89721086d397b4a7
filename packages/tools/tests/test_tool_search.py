import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentskit.core import ConfigError, ModelSettings, Tool, ToolError
from agentskit.memory import InMemoryJournal, InMemoryMemory
from agentskit.runtime import Agent, Guard
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import MCPServer, ToolSearch, mcp_tools, tool
from support.mcp_servers import serve_mcp


@tool(requires_confirmation=True)
def refund_order(order: int) -> str:
    """Return a customer's payment."""
    return f"Refunded {order}."


@tool
def get_forecast(city: str) -> str:
    """Look up the weather. 天气预报"""
    return f"Rain in {city}."


TOOLS = [
    [Tool(f"readSensor{index}", f"Read sensor {index}.") for index in range(148)],
    refund_order,
    get_forecast,
]
TOOL_SEARCH = ToolSearch(TOOLS)


def call_deferred(name, arguments):
    return calls("call_tool", name=name, arguments=arguments)


async def get_tool_result(call, tools=TOOL_SEARCH, **options):
    result = await Agent(ScriptedAdapter([call, "Ok"]), tools=tools, **options).run("Go")
    return result.messages[2].parts[0]


async def test_each_request_extends_the_previous_one_and_has_two_tools():
    replies = [
        calls("search_tools", query="weather"),
        call_deferred("get_forecast", {"city": "Rome"}),
    ]
    model = ScriptedAdapter([*replies, "Rain.", "Bye."])
    agent = Agent(model, tools=TOOL_SEARCH, memory=InMemoryMemory())
    result = await agent.run("Weather?", session="s")
    await agent.run("Thanks", session="s")
    assert result.messages[3].tool_calls[0].name == "get_forecast"
    assert result.messages[4].parts[0].text == "Rain in Rome."
    for previous, request in zip(model.requests, model.requests[1:], strict=False):
        assert [each.name for each in request.tools] == ["search_tools", "call_tool"]
        assert request.tools == previous.tools
        prefix = request.messages[: len(previous.messages)]
        assert [each.parts for each in prefix] == [each.parts for each in previous.messages]
    [call], [tool_result] = (message.parts for message in model.requests[-1].messages[3:5])
    assert (call.name, tool_result.name) == ("call_tool", "call_tool")
    assert call.arguments == {"name": "get_forecast", "arguments": {"city": "Rome"}}


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("refunding orders", "refund_order"),
        ("payments", "refund_order"),
        ("CITY", "get_forecast"),
        ("天气", "get_forecast"),
        ("readSensor71", "readSensor71"),
    ],
)
async def test_a_search_ranks_the_matching_definition_first(query, expected):
    matches = json.loads((await get_tool_result(calls("search_tools", query=query))).text)
    assert (matches[0]["name"], matches[0]["parameters"]["type"]) == (expected, "object")
    assert len(matches) <= 5


async def test_a_search_without_matches_lists_the_names():
    assert "get_forecast" in (await get_tool_result(calls("search_tools", query="xyz"))).text


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.text() | st.sampled_from(['"', "a AND", "NEAR(", "name:*"]))
async def test_no_query_is_a_syntax_error(query):
    assert not (await get_tool_result(calls("search_tools", query=query))).is_error


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (call_deferred("get_forecast", '{"city": "Oslo"}'), "Rain in Oslo."),
        (calls("get_forecast", city="Oslo"), "Rain in Oslo."),
        (call_deferred("get_forecast", {"town": "Oslo"}), "city"),
        (call_deferred("get_forecast", [1]), "Invalid arguments"),
        (call_deferred(["get_forecast"], {}), "Invalid arguments"),
        (call_deferred("missing", {}), "has no tool 'missing'"),
    ],
)
async def test_a_call_is_validated_against_the_real_tool(call, expected):
    assert expected in (await get_tool_result(call)).text


async def test_guards_and_approval_see_the_real_call():
    def check_call(call, _):
        if call.name == "refund_order" and call.arguments["order"] == 13:
            raise ToolError("Not that order.")

    model = ScriptedAdapter(
        [*(call_deferred("refund_order", {"order": n}) for n in (13, "7")), "Ok"]
    )
    guards = [Guard(tool=check_call)]
    agent = Agent(model, tools=TOOL_SEARCH, guards=guards, journal=InMemoryJournal())
    paused = await agent.run("Refund")
    [call] = paused.pending
    assert (call.name, call.arguments) == ("refund_order", {"order": 7})
    result = await agent.resume(paused.run_id, approve=[call.id])
    assert [result.messages[i].parts[0].text for i in (2, 4)] == ["Not that order.", "Refunded 7."]


async def test_a_caller_finds_and_calls_only_the_tools_of_its_context():
    class RoleTools:
        async def list_tools(self, role):
            return [get_forecast] if role == "admin" else []

    tools = ToolSearch(RoleTools())
    for role in "admin", "guest":
        script = [
            calls("search_tools", query="weather"),
            call_deferred("get_forecast", {"city": "A"}),
        ]
        result = await Agent(ScriptedAdapter([script, "Ok"]), tools=tools).run("Go", context=role)
        search_result, call_result = result.messages[2].parts
        assert ("get_forecast" in search_result.text) == (role == "admin") != call_result.is_error


async def test_a_forced_tool_is_sent_to_the_model():
    model = ScriptedAdapter(["Ok"])
    await Agent(model, tools=TOOL_SEARCH, settings=ModelSettings(tool_choice="get_forecast")).run(
        "Go"
    )
    assert model.requests[0].tools[-1].name == "get_forecast"


async def test_the_instructions_of_an_mcp_server_are_in_the_first_request():
    model = ScriptedAdapter([call_deferred("get_forecast", {"city": "Rome"}), "Ok"])
    server = MCPServer([get_forecast], instructions="Use Celsius.")
    async with serve_mcp(server) as url, mcp_tools(url, trusted=True) as tools:
        result = await Agent(model, tools=ToolSearch(tools)).run("Go")
    assert model.requests[0].tools[0].description.endswith("its tools:\nUse Celsius.")
    assert "Rain in Rome." in result.messages[2].parts[0].text


@pytest.mark.parametrize(
    ("tools", "expected"),
    [([print], "Add @tool"), ([get_forecast] * 2, "two tools"), ([Tool("call_tool")], "two tools")],
)
def test_invalid_tools_are_rejected_at_construction(tools, expected):
    with pytest.raises(ConfigError, match=expected):
        ToolSearch(tools)
