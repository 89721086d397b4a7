"""Our server's resources, prompts, schemas, elicitation and callers, under both revisions."""

import asyncio
import json
from typing import Literal

import pytest
from mcp import Client, MCPError, types
from mcp.client.oauth import BearerAuth
from pydantic import BaseModel

from agentskit.core import ConfigError, Image, Message, Text, Tool, ToolContext
from agentskit.memory import InMemoryJournal, InMemoryMemory
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import MCPCaller, MCPServer, elicit, mcp_tools, tool
from support.mcp_servers import create_agent, serve_mcp
from support.programs import free_port

both_revisions = pytest.mark.parametrize("mode", ["legacy", "auto"])


def read_policy():
    """The refund policy."""
    return "Refunds take 14 days."


async def read_order(number: int, caller: ToolContext):
    return {"number": number, "owner": caller.context}


def review(text: str, tone: Literal["kind", "strict"] = "kind"):
    """Review a text.

    Args:
        text: What to review.
    """
    return [Message.user(f"Be {tone}: {text}", Image(b"xx")), Message.assistant("Ready.")]


def create_shop(**options):
    resources = {"shop://policy": read_policy, "shop://orders/{number}": read_order}
    return MCPServer(resources=resources, prompts=[review], name="shop", **options)


async def test_resources_prompts_and_instructions_reach_the_agent():
    script = [
        calls("shop_list_resources"),
        calls("shop_read_resource", uri="shop://orders/7"),
        calls("shop_list_prompts"),
        calls("shop_get_prompt", name="review", arguments={"text": "Hi"}),
    ]
    model = ScriptedAdapter([script, "Ok"])
    async with serve_mcp(create_shop(instructions="Quote order numbers.", context="ada")) as url:
        async with mcp_tools(url, trusted=True) as tools:
            result = await Agent(model, tools=tools).run("Go")
            assert await tools.read_resource("shop://policy") == [
                Text("shop://policy:\nRefunds take 14 days.")
            ]
            assert await tools.get_prompt("review", {"text": "Hi"}) == review("Hi")
            with pytest.raises(ConfigError, match="Resource not found"):
                await tools.read_resource("shop://missing")
        async with mcp_tools(url, prefix="a_", include=["read_resource"]) as tools:
            assert [(t.name, t.requires_confirmation) for t in tools] == [("a_read_resource", True)]
    resources, order, prompts, prompt = (part.text for part in result.messages[2].parts)
    assert [entry["name"] for entry in json.loads(resources)] == ["read_policy", "read_order"]
    assert order == 'shop://orders/7:\n{"number": 7, "owner": "ada"}'
    assert json.loads(prompts)[0]["arguments"][0]["description"] == "What to review."
    assert prompt == "[user]\nBe kind: Hi\n[assistant]\nReady.\n"
    assert sum("Quote order numbers." in t.description for t in model.requests[0].tools) == 1


async def test_completion_and_template_arguments():
    server = MCPServer(resources={"docs://{+path}": lambda path: path}, prompts=[review])
    async with serve_mcp(server) as url, Client(url) as client:
        reference = types.PromptReference(name="review")
        result = await client.complete(reference, {"name": "tone", "value": "S"})
        assert result.completion.values == ["strict"]
        assert (await client.read_resource("docs://a/b.md")).contents[0].text == "a/b.md"
        with pytest.raises(MCPError, match="not found"):
            await client.read_resource("docs://a/%2E%2E/%2E%2E/secret")
        with pytest.raises(MCPError, match="text"):
            await client.get_prompt("review")
    with pytest.raises(ConfigError, match="must match"):
        MCPServer(resources={"shop://orders/{id}": read_order})


@pytest.mark.filterwarnings("ignore:resources/subscribe is removed")
async def test_subscribers_of_both_revisions_are_notified():
    server, notifications = create_shop(), asyncio.Queue()
    async with (
        serve_mcp(server) as url,
        Client(url, mode="legacy", message_handler=notifications.put) as legacy,
        Client(url) as modern,
        modern.listen(resource_subscriptions=["shop://policy"]) as events,
    ):
        await legacy.subscribe_resource("shop://policy")
        await server.notify_resource_updated("shop://policy")
        assert (await anext(events)).uri == "shop://policy"
        assert (await notifications.get()).params.uri == "shop://policy"


class Order(BaseModel):
    number: int


@both_revisions
async def test_annotations_and_output_schemas(mode):
    @tool(retry_safe=True)
    def get_order() -> Order:
        return Order(number=7)

    @tool(retry_safe=True)
    def list_orders(caller: ToolContext) -> list[Order]:
        return [Order(number=7)]

    @tool(requires_confirmation=True)
    def delete_order() -> Order:
        return "Deleted."

    server = MCPServer(
        [get_order, list_orders, delete_order],
        annotations={"get_order": {"readOnlyHint": True}},
        on_confirm=lambda _: True,
    )
    async with serve_mcp(server) as url, Client(url, mode=mode) as client:
        entries = (await client.list_tools()).tools
        results = [await client.call_tool(entry.name) for entry in entries]
    assert [e.annotations and e.annotations.model_dump(exclude_none=True) for e in entries] == [
        {"read_only_hint": True, "idempotent_hint": True},
        None,  # It may rely on its idempotency key, which a client's retry would not repeat.
        {"destructive_hint": True},
    ]
    assert entries[0].output_schema["required"] == ["number"]
    assert [result.structured_content for result in results] == [
        {"number": 7},
        {"result": [{"number": 7}]},
        None,
    ]
    assert [block.text[:13] for block in results[2].content] == ["The tool ran,", "Deleted."]


def create_payment_tool(payments):
    @tool(requires_confirmation=True)
    def pay(cents: int, note: str = ""):
        payments.append(cents)
        return "Paid."

    return pay


@both_revisions
@pytest.mark.parametrize("action", ["accept", "decline", "cancel", None])
async def test_gated_tool_runs_only_if_the_clients_user_accepts(mode, action):
    payments, messages = [], []

    async def answer(_, params):
        messages.append(params.message)
        return types.ElicitResult(action=action)

    async with (
        serve_mcp(MCPServer([create_payment_tool(payments)])) as url,
        Client(url, mode=mode, elicitation_callback=answer if action else None) as client,
    ):
        result = await client.call_tool("pay", {"cents": "7", "note": "é\u202e"})
    assert (payments, result.is_error) == (([7], False) if action == "accept" else ([], True))
    expected = 'Allow pay with the arguments {"cents": 7, "note": "é\\u202e"}?'
    assert messages == ([expected] if action else [])


async def test_approval_applies_only_to_the_arguments_that_were_shown():
    payments = []

    async def answer(*_):
        raise AssertionError("The test drives the rounds itself.")

    async with (
        serve_mcp(MCPServer([create_payment_tool(payments)])) as url,
        Client(url, elicitation_callback=answer) as client,
    ):
        first = await client.session.call_tool("pay", {"cents": 1}, allow_input_required=True)
        responses = dict.fromkeys(first.input_requests, types.ElicitResult(action="accept"))
        second = await client.session.call_tool(
            "pay", {"cents": 900}, input_responses=responses, allow_input_required=True
        )
    assert (second.result_type, payments) == ("input_required", [])


async def test_elicitation_survives_a_restart_of_both_sides_without_repeating_an_effect():
    payments, idempotency_keys, journal, port = [], set(), InMemoryJournal(), free_port()

    @tool(retry_safe=True, requires_confirmation=True)
    async def check_out(caller: ToolContext):
        idempotency_keys.add(caller.idempotency_key)
        receipt = await caller.call(create_payment_tool(payments), {"cents": 7})
        form = {"type": "object", "properties": {"email": {"type": "string"}}}
        return f"{receipt.text} {await elicit(caller, 'Where to?', form)}"

    async def restart_and_run(paused=None, **decisions):
        async with (
            serve_mcp(MCPServer([check_out], state_key="k" * 32), port) as url,
            mcp_tools(url, trusted=True) as tools,
        ):
            agent = create_agent(tools, calls("check_out"), journal=journal)
            return await (agent.resume(paused.run_id, **decisions) if paused else agent.run("Go"))

    result = await restart_and_run()
    for name in ("check_out", "pay"):
        assert result.pending[0].arguments["message"].startswith(f"Allow {name}")
        result = await restart_and_run(result, approve=[result.pending[0].id])
    result = await restart_and_run(result, results={result.pending[0].id: "a@b.test"})
    assert result.content == "Paid. {'email': 'a@b.test'}"
    assert (payments, len(idempotency_keys)) == ([7], 1)


async def test_tool_that_is_not_retry_safe_cannot_elicit(caplog):
    async def ask(_, caller):
        return await elicit(caller, "Sure?", {})

    async with serve_mcp(MCPServer([Tool("ask", function=ask)])) as url, Client(url) as client:
        assert (await client.call_tool("ask")).is_error
    assert "retry_safe=True" in caplog.text


@both_revisions
async def test_each_caller_has_its_own_context_and_sessions(mode):
    callers = {"token-1": MCPCaller("a", "Ada"), "token-2": MCPCaller("a:b", "Bo")}
    model = ScriptedAdapter(lambda request: " ".join(m.text for m in request.messages[::2]))
    server = create_shop(agents={"desk": Agent(model, memory=InMemoryMemory())})
    outcomes = []
    async with serve_mcp(server, verify_token=callers.get) as url:
        for token, session in [("token-1", "b:s"), ("token-2", "s"), ("token-1", "b:s")]:
            async with Client(url, mode=mode, auth=BearerAuth(token)) as client:
                order = await client.read_resource("shop://orders/1")
                reply = await client.call_tool("desk", {"task": token, "session": session})
            outcomes.append((json.loads(order.contents[0].text)["owner"], reply.content[0].text))
        with pytest.raises(ConfigError, match="HTTP 401"):
            await mcp_tools(url, headers={"Authorization": "Bearer token-3"}).__aenter__()
    assert outcomes == [("Ada", "token-1"), ("Bo", "token-2"), ("Ada", "token-1 token-1")]
