"""Our server, as the official client sees it."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from a2a import types
from a2a.client import ClientConfig, create_client
from a2a.helpers import get_artifact_text, get_data_parts, get_message_text, new_data_part
from a2a.server.tasks.task_manager import append_artifact_to_task
from a2a.types import TaskState
from a2a.utils import errors
from starlette.applications import Starlette
from starlette.routing import Mount

from agentskit.a2a import A2AApp
from agentskit.core import ServerError, StorageError, Tool
from agentskit.memory import InMemoryJournal, InMemoryMemory, SQLiteJournal
from agentskit.runtime import Agent, Blocked, Guard, workflow
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import AddressGuard
from support.a2a import ORDER_ID, create_refund_agent
from support.web import Held, serving


@asynccontextmanager
async def connect(app, binding="JSONRPC", **settings):
    async with serving(app) as http:
        config = ClientConfig(httpx_client=http, supported_protocol_bindings=[binding], **settings)
        client = await create_client(http.url, config)
        client.headers = http.headers
        yield client


def create_request(content, **fields):
    part = new_data_part(content) if isinstance(content, dict) else content
    part = types.Part(text=part) if isinstance(part, str) else part
    message = types.Message(**{"message_id": "m", "role": "ROLE_USER", "parts": [part], **fields})
    return types.SendMessageRequest(message=message)


async def fold_events(events):
    task = types.Task()
    async for event in events:
        if event.HasField("task"):
            task.CopyFrom(event.task)
        elif event.HasField("status_update"):
            task.status.CopyFrom(event.status_update.status)
        else:
            append_artifact_to_task(task, event.artifact_update)
    return task


async def send_message(client, content, **fields):
    return await fold_events(client.send_message(create_request(content, **fields)))


def get_pending_call(task):
    assert task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
    [call] = get_data_parts(task.status.message.parts)[0]["pending"]
    return call


def get_answer(task):
    assert task.status.state == TaskState.TASK_STATE_COMPLETED
    [artifact] = task.artifacts
    return get_artifact_text(artifact, "")


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
@pytest.mark.parametrize("streaming", [True, False])
async def test_a_task_with_an_approval_completes_across_a_restart(tmp_path, binding, streaming):
    refunds = []

    @asynccontextmanager
    async def start_server():
        async with SQLiteJournal(tmp_path / "runs.db") as journal:
            app = A2AApp(create_refund_agent(refunds, journal=journal))
            async with connect(app, binding, streaming=streaming) as client:
                yield client

    async with start_server() as client:
        task = await send_message(client, "Refund my order.")
    call = get_pending_call(task)
    assert (json.loads(call["arguments"]), refunds) == ({"order": ORDER_ID}, [])
    async with start_server() as client:
        completed = await send_message(client, {"approve": [call["id"]]}, task_id=task.id)
        with pytest.raises(errors.UnsupportedOperationError):
            await send_message(client, {"approve": [call["id"]]}, task_id=task.id)
        stored = await client.get_task(types.GetTaskRequest(id=task.id))
    assert get_answer(completed) == get_answer(stored) == "Refunded in full."
    assert get_message_text(stored.history[0]) == "Refund my order."
    assert refunds == [(ORDER_ID, None)]


async def test_only_an_explicit_decision_resolves_an_approval():
    refunds = []
    async with connect(A2AApp(create_refund_agent(refunds, journal=InMemoryJournal()))) as client:
        task = await send_message(client, "Refund.")
        call_id = get_pending_call(task)["id"]
        contradiction = {"approve": [call_id], "deny": [call_id]}
        for reply in ["yes", {}, {"approve": {call_id: False}}, {"approve": ["x"]}, contradiction]:
            with pytest.raises(errors.InvalidParamsError):
                await send_message(client, reply, task_id=task.id)
        denied = await send_message(client, {"deny": {call_id: "Too late."}}, task_id=task.id)
    assert (get_answer(denied), refunds) == ("The call was denied. Too late.", [])


async def test_can_approve_reserves_a_call_for_an_operator():
    refunds = []
    agent = create_refund_agent(refunds, journal=InMemoryJournal())
    async with connect(A2AApp(agent, can_approve=lambda _, call: call.name != "refund")) as client:
        task = await send_message(client, "Refund.")
        call_id = get_pending_call(task)["id"]
        for reply in [{"approve": [call_id]}, {"results": {call_id: "Refunded."}}]:
            with pytest.raises(errors.InvalidRequestError, match="Only an operator"):
                await send_message(client, reply, task_id=task.id)
        events = client.subscribe(types.SubscribeToTaskRequest(id=task.id))
        await anext(events)
        assert refunds == []
        await agent.resume(task.id, approve=[call_id])
        assert get_answer(await fold_events(events)) == "Refunded in full."


async def test_plain_text_is_the_result_of_a_sole_external_call():
    adapter = ScriptedAdapter([["Let me ask.", calls("ask_user")], "Noted."])
    agent = Agent(adapter, tools=[Tool("ask_user")], journal=InMemoryJournal())
    async with connect(A2AApp(agent)) as client:
        task = await send_message(client, "Book a table.")
        assert get_pending_call(task)["reason"] == "external"
        assert get_answer(await send_message(client, "At noon.", task_id=task.id)) == "Noted."
    assert adapter.requests[-1].messages[-1].parts[0].text == "At noon."


async def test_text_streams_and_the_run_outlives_its_first_subscriber():
    adapter = Held()
    async with connect(A2AApp(Agent(adapter))) as client:
        events = client.send_message(create_request("Hi"))
        task_id = (await anext(events)).task.id
        assert get_artifact_text((await anext(events)).artifact_update.artifact) == "Hel"
        await events.aclose()
        subscription = client.subscribe(types.SubscribeToTaskRequest(id=task_id))
        assert (await anext(subscription)).task.status.state == TaskState.TASK_STATE_WORKING
        adapter.release.set()
        assert get_answer(await fold_events(subscription)) == "Hello"


async def test_a_task_that_a_shutdown_interrupted_continues_when_it_is_next_requested():
    journal = InMemoryJournal()
    app = A2AApp(Agent(Held(), journal=journal))
    async with connect(app, streaming=False, polling=True) as client:
        task = await send_message(client, "Hi")
    async with connect(A2AApp(Agent(ScriptedAdapter(["Back."]), journal=journal))) as client:
        events = client.subscribe(types.SubscribeToTaskRequest(id=task.id))
        assert get_answer(await fold_events(events)) == "Back."


@pytest.mark.parametrize("journal", [None, InMemoryJournal()])
async def test_cancelling_stops_the_model_and_ends_the_stream(journal):
    adapter = Held()
    async with connect(A2AApp(Agent(adapter, journal=journal))) as client:
        events = client.send_message(create_request("Hi"))
        task_id = (await anext(events)).task.id
        await anext(events)
        cancelled = await client.cancel_task(types.CancelTaskRequest(id=task_id))
        streamed = await fold_events(events)
        stored = await client.get_task(types.GetTaskRequest(id=task_id))
    states = {task.status.state for task in (cancelled, streamed, stored)}
    assert states == {TaskState.TASK_STATE_CANCELED}
    assert adapter.closed.is_set()


async def test_a_caller_never_sees_the_tasks_or_contexts_of_another():
    refunds = []
    agent = create_refund_agent(refunds, journal=InMemoryJournal(), memory=InMemoryMemory())
    await agent.run("Not a task.", run_id="local")
    async with connect(A2AApp(agent, auth=lambda request: request.headers.get("user"))) as client:
        with pytest.raises(errors.A2AError, match="401"):
            await send_message(client, "Refund.")
        client.headers["user"] = "ann"
        task = await send_message(client, "A secret.", context_id="shared")
        approval = {"approve": [get_pending_call(task)["id"]]}
        client.headers["user"] = "bob"
        for request in [
            client.get_task(types.GetTaskRequest(id=task.id)),
            client.get_task(types.GetTaskRequest(id="local")),
            client.cancel_task(types.CancelTaskRequest(id=task.id)),
            fold_events(client.subscribe(types.SubscribeToTaskRequest(id=task.id))),
            send_message(client, approval, task_id=task.id),
        ]:
            with pytest.raises(errors.TaskNotFoundError):
                await request
        assert not (await client.list_tasks(types.ListTasksRequest())).tasks
        client.headers["user"] = "ann"
        await send_message(client, approval, task_id=task.id)
        history_lengths = {}
        for user in ["bob", "ann"]:
            client.headers["user"] = user
            await send_message(client, "Again.", context_id="shared")
            history_lengths[user] = len(agent.adapter.requests[-1].messages)
    assert (history_lengths, refunds) == ({"bob": 1, "ann": 5}, [(ORDER_ID, "ann")])


@pytest.mark.parametrize("journal", [None, InMemoryJournal()])
async def test_tasks_are_listed_in_pages_and_filtered(journal):
    adapter = ScriptedAdapter(["1", "2", ServerError("Overloaded.")])
    async with connect(A2AApp(Agent(adapter, journal=journal))) as client:
        ids = [(await send_message(client, "Hi", context_id=name)).id for name in "aab"]

        async def list_ids(**filters):
            page = await client.list_tasks(types.ListTasksRequest(**filters))
            return [task.id for task in page.tasks], page.next_page_token

        first_ids, token = await list_ids(page_size=2)
        assert first_ids == [ids[2], ids[1]]
        assert await list_ids(page_size=2, page_token=token) == ([ids[0]], "")
        assert await list_ids(context_id="a") == ([ids[1], ids[0]], "")
        assert await list_ids(status="TASK_STATE_FAILED") == ([ids[2]], "")
        failed = await client.get_task(types.GetTaskRequest(id=ids[2]))
        assert get_message_text(failed.status.message) == "Overloaded."


async def test_concurrent_duplicates_of_a_message_start_one_run():
    agent = Agent(ScriptedAdapter(["Once."]), journal=InMemoryJournal())
    extensions = ["urn:agentskit:a2a:deduplication:1"]
    async with connect(A2AApp(agent)) as client:
        sends = [send_message(client, "Hi", extensions=extensions) for _ in range(4)]
        tasks = await asyncio.gather(*sends)
    assert {(task.id, get_answer(task)) for task in tasks} == {(tasks[0].id, "Once.")}
    assert len(agent.adapter.requests) == 1


@pytest.mark.parametrize(("number", "part_type"), [(3, "data"), (ORDER_ID, "text")])
async def test_a_workflow_waits_for_its_signal_and_returns_exact_json(number, part_type):
    @workflow(journal=InMemoryJournal())
    async def add(run, numbers: dict[str, int]) -> dict[str, int]:
        return {"sum": numbers["first"] + await run.wait_for_signal("second")}

    async with connect(A2AApp(add)) as client:
        events = client.send_message(create_request({"first": 2}))
        await add.send_signal((await anext(events)).task.id, "second", number)
        [part] = (await fold_events(events)).artifacts[0].parts
    assert part.WhichOneof("content") == part_type
    assert (get_data_parts([part]) or [json.loads(part.text)]) == [{"sum": 2 + number}]


async def test_structured_output_is_the_validated_value():
    agent = Agent(ScriptedAdapter(['```json\n{"total": 3}\n```']), output_type=dict[str, int])
    async with connect(A2AApp(agent)) as client:
        task = await send_message(client, "Count.")
    assert get_data_parts(task.artifacts[0].parts) == [{"total": 3}]


async def test_errors_of_the_server_are_not_shown_but_a_guard_refusal_is():
    def check_input(text, context):
        if text == "blocked":
            raise Blocked("Not allowed.")
        raise StorageError("postgres://admin:secret@db")

    agent = Agent(ScriptedAdapter([]), guards=[Guard(input=check_input)])
    async with connect(A2AApp(agent)) as client:
        with pytest.raises(errors.InvalidParamsError, match="Not allowed"):
            await send_message(client, "blocked")
        with pytest.raises(errors.InternalError, match=r"^Something went wrong on the server"):
            await send_message(client, "Hi")


async def test_file_urls_pass_the_address_guard_and_push_targets_are_refused():
    async def resolve(host):
        return {"public.test": ["93.184.216.34"], "private.test": ["10.0.0.5"]}[host]

    agent = Agent(ScriptedAdapter(["A cat."]))
    async with connect(A2AApp(agent, guard=AddressGuard(resolver=resolve))) as client:
        for url in ["http://private.test/a.png", "file:///a.png", "http://["]:
            with pytest.raises(errors.InvalidParamsError, match="url was refused"):
                await send_message(client, types.Part(url=url, media_type="image/png"))
        part = types.Part(url="https://public.test/a.png", media_type="image/png")
        task = await send_message(client, part)
        config = types.TaskPushNotificationConfig(task_id=task.id, url="http://private.test")
        with pytest.raises(errors.PushNotificationNotSupportedError):
            await client.create_task_push_notification_config(config)
    assert [request.messages[0].parts[0].url for request in agent.adapter.requests] == [part.url]


async def test_host_origin_token_and_size_are_checked():
    app = A2AApp(Agent(ScriptedAdapter([])), token="secret", hosts=["a.test"], max_body=100)
    async with serving(app) as http:
        assert (await http.post("/a2a", json={})).status_code == 401
        http.headers["authorization"] = "Bearer secret"
        assert (await http.post("/a2a", headers={"host": "b.test"})).status_code == 403
        assert (await http.post("/a2a", headers={"origin": "http://b.test"})).status_code == 403
        assert (await http.post("/a2a", content=b" " * 101)).status_code == 413
        assert (await http.post("/a2a", content=b"{")).json()["error"]["code"] == -32700


async def test_the_card_of_a_mounted_app_names_its_prefix():
    app = A2AApp(Agent(ScriptedAdapter([]), name="billing"), card={"version": "2.1"})
    async with serving(Starlette(routes=[Mount("/agents/billing", app)])) as http:
        card = (await http.get("/agents/billing/.well-known/agent-card.json")).json()
    assert (card["name"], card["version"]) == ("billing", "2.1")
    assert card["supportedInterfaces"][0]["url"] == f"{http.url}/agents/billing/a2a"
