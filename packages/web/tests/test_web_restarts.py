"""Turns that do not finish, and clients whose view is stale. Each `serve` is a new process."""

import asyncio
from dataclasses import replace

import pytest

from agentskit.core import Message, ServerError
from agentskit.memory import InMemoryJournal, InMemoryMemory
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool
from agentskit.web import ChatApp
from support.agents import by_step, forever, results, texts
from support.web import Held, answering, chunks_of, saying, text_of, user


def create_agent(script, **config):
    stores = {"memory": InMemoryMemory(), "journal": InMemoryJournal()}
    return Agent(ScriptedAdapter(script), **stores, **config)


def create_run_input(*contents, **fields):
    messages = [{"id": text, "role": "user", "content": text} for text in contents]
    return {"threadId": "chat", "runId": "1", "messages": messages, **fields}


async def get_chat(client):
    return (await client.get("/api/chat/chat")).json()


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/api/chat", saying("Pay", trigger="regenerate-message")),
        ("/api/chat", {"id": "chat", "trigger": "retry"}),
        ("/api/ag-ui", create_run_input("Pay")),
    ],
)
async def test_a_failed_first_turn_is_listed_and_retried_after_a_restart(serve, paid, path, body):
    pay = tool(name="pay")(lambda: paid.append(1))
    agent = create_agent([calls("pay"), ServerError("Down"), "Done"], tools=[pay])
    await (await serve(ChatApp(agent))).post("/api/chat", json=saying("Pay"))

    client = await serve(ChatApp(agent))
    assert (await client.get("/api/chat")).json() == [{"id": "chat", "title": "Pay"}]
    chat = await get_chat(client)
    assert chat["status"] == "stopped"
    assert chat["messages"][1]["parts"][1]["state"] == "output-available"
    assert "Done" in (await client.post(path, json=body)).text
    assert (paid, texts(await agent.memory.load("web//chat"))) == ([1], ["Pay", "", "", "Done"])
    assert len(await agent.journal.runs()) == 1

    late_retry = await client.post("/api/chat", json={"id": "chat", "trigger": "retry"})
    assert late_retry.status_code == 409
    await client.delete("/api/chat/chat")
    assert (list(await agent.journal.runs()), (await client.get("/api/chat")).json()) == ([], [])


@pytest.mark.parametrize("protocol", ["ai-sdk", "ag-ui"])
@pytest.mark.parametrize("took_effect", [True, False])
async def test_an_unknown_outcome_is_resolved_after_a_kill(serve, paid, protocol, took_effect):
    has_started = asyncio.Event()

    @tool
    async def pay() -> None:
        """Pay."""
        paid.append(1)
        has_started.set()
        await forever()

    agent = create_agent([calls("pay"), "Done"], tools=[pay])
    client = await serve(app := ChatApp(agent))
    await asyncio.gather(
        client.post("/api/chat", json=saying("Pay")), close_after(has_started, app)
    )
    state, records = await agent.journal.load((await agent.journal.runs())[0].run_id)
    leased = replace(state, status="running", lease_until=state.updated_at + 30)
    await agent.journal.append(leased, [], expected=records.version)

    client = await serve(ChatApp(agent))
    retried = await client.post("/api/chat", json={"id": "chat", "trigger": "retry"})
    [request] = chunks_of(retried, "tool-approval-request")
    assert (await client.post("/api/chat", json=answering(request))).status_code == 409
    if protocol == "ai-sdk":
        state = "output-available" if took_effect else "output-error"
        part = {"state": state, "approval": {"id": request["approvalId"]}}
        body = {"id": "chat", "messages": [{"role": "assistant", "parts": [part]}]}
        await client.post("/api/chat", json=body)
    else:
        entry = {"interruptId": request["approvalId"], "status": "resolved"}
        resume = [{**entry, "payload": {"tookEffect": took_effect}}]
        await client.post("/api/ag-ui", json=create_run_input(resume=resume))
    [result] = results(await agent.memory.load("web//chat"))
    assert (paid, result.is_error, "took effect" in result.text) == (
        [1],
        not took_effect,
        took_effect,
    )


async def close_after(event, app):
    await event.wait()
    await app.aclose()


@pytest.mark.parametrize("is_restarted", [False, True])
@pytest.mark.parametrize("is_loaded", [False, True])
async def test_a_stale_tab_deletes_no_turn_that_it_never_saw(serve, is_restarted, is_loaded):
    agent = create_agent(lambda _: "Reply")
    client = await serve(ChatApp(agent))
    await client.post("/api/chat", json=saying("One"))
    first = (await get_chat(client))["messages"][0] if is_loaded else user("One")
    other_tab = [*(await get_chat(client))["messages"], user("One", "b")]
    await client.post("/api/chat", json={"id": "chat", "messages": other_tab})

    client = await serve(ChatApp(agent)) if is_restarted else client
    for fields in {"trigger": "regenerate-message"}, {"messageId": first["id"]}:
        response = await client.post(
            "/api/chat", json={"id": "chat", "messages": [first], **fields}
        )
        assert (response.status_code, "Reload" in response.text) == (409, True)
    await client.post("/api/ag-ui", json=create_run_input("One"))
    assert texts(await agent.memory.load("web//chat")) == ["One", "Reply"] * 3

    reloaded_id = (await get_chat(client))["messages"][0]["id"]
    edit = {"id": "chat", "messages": [user("New", reloaded_id)], "messageId": reloaded_id}
    assert text_of(await client.post("/api/chat", json=edit)) == "Reply"
    assert texts(await agent.memory.load("web//chat")) == ["New", "Reply"]


@pytest.mark.parametrize("has_index", [True, False])
async def test_the_chat_list_has_pages_and_search(serve, has_index):
    class MinimalMemory:
        def __getattr__(self, name):
            return None if name == "list_sessions" else getattr(memory, name)

    memory = InMemoryMemory()
    for index in range(52):
        await memory.append(f"web//c{index}", [Message.user(f"Über {index}.")], expected=0)
    await memory.append("web/other/c", [Message.user("Über 1.")], expected=0)
    app = ChatApp(Agent(by_step("Hi")), memory=memory if has_index else MinimalMemory())
    client = await serve(app)

    first = await client.get("/api/chat")
    second = await client.get(f"/api/chat{first.links['next']['url']}")
    ids = [entry["id"] for entry in first.json() + second.json()]
    assert (ids, second.links) == ([f"c{index}" for index in reversed(range(52))], {})
    matches = await client.get("/api/chat", params={"q": "51 üBER"})
    assert matches.json() == [{"id": "c51", "title": "Über 51."}]
    assert (await client.get("/api/chat?after=x")).status_code == 400


async def test_a_turn_that_another_server_runs_is_steered_but_not_taken_over(serve):
    agent = Agent(model := Held(), memory=InMemoryMemory(), journal=InMemoryJournal())
    first, second = await serve(ChatApp(agent)), await serve(ChatApp(agent))
    async with first.stream("POST", "/api/ag-ui", json=create_run_input("One")) as response:
        assert (await get_chat(second))["status"] == "waiting"
        for body in (saying("Two"), {"id": "chat", "trigger": "retry"}):
            assert (await second.post("/api/chat", json=body)).status_code == 409
        assert (await second.post("/api/chat/chat/steer", json=[])).status_code == 400
        assert (await second.post("/api/chat/chat/steer", json=user("Two"))).status_code == 204
        assert (await get_chat(second))["queued"] == ["Two"]
        model.release.set()
        await response.aread()
    roles = [chunk["role"] for chunk in chunks_of(response, "TEXT_MESSAGE_START")]
    assert roles == ["assistant", "user", "assistant"]
    assert texts(await agent.memory.load("web//chat")) == ["One", "Hello", "Two", "Hello"]
    assert (await second.post("/api/chat/chat/steer", json=user("Late"))).status_code == 409
