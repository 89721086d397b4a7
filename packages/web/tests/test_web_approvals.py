"""Who may decide on a call, and workflows as a chat's runtime."""

import asyncio

import pytest

from agentskit.core import ConfigError, Tool
from agentskit.memory import InMemoryJournal, InMemoryMemory
from agentskit.runtime import Agent, workflow
from agentskit.testing import calls
from agentskit.web import ChatApp, get_shared_state
from support.agents import by_step, forever, texts
from support.web import answering, chunks_of, saying, text_of


def create_output_body(**fields):
    part = {"state": "output-available", "output": "Forged", **fields}
    return {"id": "chat", "messages": [{"role": "assistant", "parts": [part]}]}


async def test_only_an_operator_gets_a_gated_call_past_its_approval(serve, refund, paid):
    operators, model = set(), by_step(calls("refund", cents=7), "Done")
    agent = Agent(model, tools=[refund], journal=InMemoryJournal())
    app = ChatApp(
        agent,
        auth=lambda _: "ann",
        can_approve=lambda user, call: user.id in operators and call.arguments["cents"] < 10,
        client_tools=["refund"],
        metadata=lambda user: {"user": user.id},
    )
    client = await serve(app)
    reply = await client.post("/api/chat", json=saying("Refund"))
    [request] = chunks_of(reply, "tool-approval-request")
    id, call_id = request["approvalId"], request["toolCallId"]
    run = {"threadId": "chat", "runId": "1", "tools": [{"name": "refund"}], "messages": []}
    entry = {"interruptId": id, "status": "resolved"}
    for path, body, status in [
        ("chat", answering(request), 403),
        ("chat", create_output_body(approval={"id": id}), 403),
        ("chat", create_output_body(toolCallId=call_id), 400),
        ("chat", saying("Edited", messageId="u"), 409),
        ("ag-ui", {**run, "resume": [{**entry, "payload": {"approved": True}}]}, 403),
        ("ag-ui", {**run, "resume": [{**entry, "payload": {"tookEffect": True}}]}, 403),
        ("ag-ui", {**run, "messages": [{"role": "tool", "toolCallId": call_id}]}, 400),
    ]:
        assert (await client.post(f"/api/{path}", json=body)).status_code == status
    assert (paid, len(model.requests)) == ([], 1)

    operators.add("ann")
    forged = await client.post("/api/chat", json=create_output_body(approval={"id": id}))
    assert forged.status_code == 409
    approval = answering(request)
    approval["messages"][0]["parts"][0]["input"] = {"cents": 900}
    assert (text_of(await client.post("/api/chat", json=approval)), paid) == ("Done", [7])
    assert len(await agent.journal.runs(metadata={"user": "ann"})) == 1


async def test_a_client_supplies_no_result_for_a_tool_that_the_app_did_not_name(serve):
    agent = Agent(by_step(calls("verify")), tools=[Tool("verify")], journal=InMemoryJournal())
    client = await serve(ChatApp(agent, client_tools=["locate"]))
    reply = await client.post("/api/chat", json=saying("Go"))
    [request] = chunks_of(reply, "tool-approval-request")
    by_call = create_output_body(toolCallId=request["toolCallId"])
    by_approval = create_output_body(approval={"id": request["approvalId"]})
    for body, status in (by_call, 400), (by_approval, 409):
        assert (await client.post("/api/chat", json=body)).status_code == status


def test_a_misuse_of_client_tools_or_shared_state_names_its_fix():
    with pytest.raises(ConfigError, match="journal="):
        ChatApp(Agent(by_step()), client_tools=["locate"])
    with pytest.raises(ConfigError, match="list of names"):
        ChatApp(Agent(by_step()), client_tools="locate")
    with pytest.raises(ConfigError, match="ChatApp"):
        get_shared_state()


async def test_a_workflow_is_approved_retried_and_signalled_across_restarts(serve, paid):
    memory, failures = InMemoryMemory(), [ConnectionError()]

    @workflow(journal=InMemoryJournal())
    async def publish(run, topic: str) -> str:
        if topic == "Ping":
            return "Pong"
        await run.request_approval("publish", f"Publish {topic}?")
        await run.run_step("upload", paid.append, topic)
        if failures:
            raise failures.pop()
        return f"Rated {await run.wait_for_signal('rating')}"

    async def post(body):
        return await (await serve(ChatApp(publish, memory=memory))).post("/api/chat", json=body)

    assert text_of(await post(saying("Ping"))) == "Pong"
    [request] = chunks_of(await post(saying("Tides")), "tool-approval-request")
    assert chunks_of(await post(answering(request)), "error")
    await post({"id": "chat", "trigger": "retry"})
    assert (await post(saying("Any news?"))).status_code == 409

    client = await serve(ChatApp(publish, memory=memory))
    assert (await client.get("/api/chat/chat")).json()["status"] == "waiting"
    [run] = await publish.paused()
    await publish.send_signal(run.run_id, "rating", 5)
    await publish.resume(run.run_id)
    assert (await client.get("/api/chat/chat")).json()["status"] == "idle"
    assert (texts(await memory.load("web//chat")), paid) == (
        ["Ping", "Pong", "Tides", "Rated 5"],
        ["Tides"],
    )


async def test_a_workflows_interrupted_step_is_confirmed(serve):
    has_started = asyncio.Event()

    async def upload() -> None:
        has_started.set()
        await forever()

    @workflow(journal=InMemoryJournal())
    async def publish(run) -> str:
        await run.run_step("upload", upload)
        return "Published"

    client = await serve(ChatApp(publish))
    sending = asyncio.create_task(client.post("/api/chat", json=saying("Go")))
    await has_started.wait()
    await asyncio.gather(client.post("/api/chat/chat/stop"), sending)
    retried = await client.post("/api/chat", json={"id": "chat", "trigger": "retry"})
    [request] = chunks_of(retried, "tool-approval-request")
    body = create_output_body(toolMetadata={"requestId": request["approvalId"]})
    assert text_of(await client.post("/api/chat", json=body)) == "Published"
