"""`RemoteAgent`, against the SDK's server and ours."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from agentskit.a2a import A2AApp, RemoteAgent
from agentskit.core import (
    AuthenticationError,
    ChatController,
    ConfigError,
    Done,
    File,
    Message,
    NetworkError,
    ProviderError,
    ServerError,
    TextDelta,
    Tool,
)
from agentskit.flow import Flow, Node, Pipeline
from agentskit.memory import InMemoryJournal, InMemoryMemory, SQLiteJournal
from agentskit.runtime import Agent, workflow
from agentskit.testing import ScriptedAdapter, calls
from support.a2a import ORDER_ID, ApprovalExecutor, create_refund_agent, serve_sdk_agent, wait_until
from support.web import Held, serving


@asynccontextmanager
async def serve_remote(runtime, app_options=None, **options):
    app = A2AApp(runtime, **app_options or {})
    async with serving(app) as http, RemoteAgent(http.url, **options) as remote:
        yield remote


class CrashingJournal(InMemoryJournal):
    """Loses the first write that holds the result of the step `key`, and every later one."""

    key, has_crashed = None, False

    async def append(self, state, records, *, expected):
        self.has_crashed |= any(r.key == self.key and hasattr(r, "value") for r in records)
        if self.has_crashed:
            raise SystemError("The process was lost.")
        return await super().append(state, records, expected=expected)

    async def crash_at(self, key, run):
        self.key = key
        with pytest.raises(Exception, match="The process was lost"):
            await run
        self.key, self.has_crashed = None, False


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
@pytest.mark.parametrize("streaming", [True, False])
async def test_a_task_with_an_approval_completes_on_the_sdk_server(tmp_path, binding, streaming):
    executor = ApprovalExecutor()
    async with (
        serve_sdk_agent(executor, binding, streaming) as url,
        SQLiteJournal(tmp_path / "runs.db") as journal,
    ):
        async with RemoteAgent(url, journal=journal) as remote:
            paused = await remote.run("Order 7.")
        [call] = paused.pending
        assert (call.reason, call.arguments) == ("external", {"message": "Refund?"})
        async with (
            RemoteAgent(url, journal=journal) as remote,
            remote.resume_stream(paused.run_id, results={call.id: "yes"}) as events,
        ):
            chunks = [event.text async for event in events if isinstance(event, TextDelta)]
            assert (await events.result()).output == "You said yes"
    assert chunks == (["You said ", "yes"] if streaming else ["You said yes"])
    assert executor.inputs == ["Order 7.", "yes"]


async def test_a_question_that_no_one_can_answer_cancels_the_remote_task():
    executor = ApprovalExecutor()
    async with serve_sdk_agent(executor) as url, RemoteAgent(url) as remote:
        with pytest.raises(ProviderError, match=r"'input-required'. Refund\?"):
            await remote.run("Order 7.")
    assert len(executor.cancelled_ids) == 1


async def test_the_approval_of_a_remote_delegate_pauses_its_parent():
    refunds = []
    async with serve_remote(create_refund_agent(refunds, journal=InMemoryJournal())) as remote:
        adapter = ScriptedAdapter([calls("delegate_remote", task="Refund."), "Done."])
        parent = Agent(adapter, delegates=[remote], journal=InMemoryJournal())
        paused = await parent.run("Help.")
        [call] = paused.pending
        assert (call.name, call.arguments, refunds) == ("refund", {"order": ORDER_ID}, [])
        with pytest.raises(ConfigError, match="cannot be edited"):
            await parent.resume(paused.run_id, approve=[call.id], arguments={call.id: {"order": 1}})
        assert refunds == []
        result = await parent.resume(paused.run_id, approve=[call.id])
    assert result.messages[-2].parts[0].text == "Refunded in full."
    assert len(refunds) == 1


@pytest.mark.parametrize(("on_confirm", "refund_count"), [(lambda call: True, 1), (None, 0)])
async def test_a_parent_without_a_journal_decides_through_on_confirm(on_confirm, refund_count):
    refunds = []
    async with serve_remote(create_refund_agent(refunds, journal=InMemoryJournal())) as remote:
        adapter = ScriptedAdapter([calls("delegate_remote", task="Refund."), "Done."])
        result = await Agent(adapter, delegates=[remote], on_confirm=on_confirm).run("Help.")
    assert (result.output, len(refunds)) == ("Done.", refund_count)


async def test_a_remote_agent_is_a_workflow_child_and_a_pipeline_node():
    adapter = ScriptedAdapter(lambda request: request.messages[-1].text.upper())
    async with serve_remote(Agent(adapter)) as remote:

        @workflow(journal=InMemoryJournal())
        async def shout(run, text: str) -> str:
            return (await run.run_agent("shout", remote, text)).output

        assert (await shout.run("one")).output == "ONE"
        flow = Flow(Pipeline(nodes=[Node(id="shout")]), lambda node: remote)
        assert "TWO" in (await flow.run("two")).output


@pytest.mark.parametrize("key", ["prepare", "send/0", "wait/0", "send/1", "wait/1", "answer"])
async def test_a_crash_at_any_step_repeats_nothing_on_our_server(key):
    refunds, journal = [], CrashingJournal()
    agent = create_refund_agent(refunds, journal=InMemoryJournal())
    async with serve_remote(agent, journal=journal) as remote:

        async def complete(result):
            result = await result
            approve = [call.id for call in result.pending]
            return await remote.resume("run", approve=approve) if approve else result

        await journal.crash_at(key, complete(remote.run("Refund.", run_id="run")))
        result = await complete(remote.resume("run", takeover=True))
    assert result.output == "Refunded in full."
    assert (len(refunds), len(await agent.journal.runs())) == (1, 1)


@pytest.mark.parametrize(("key", "reason"), [("send/0", "outcome unknown"), ("wait/0", "external")])
async def test_a_crash_does_not_send_the_task_twice_to_the_sdk_server(key, reason):
    executor, journal = ApprovalExecutor(), CrashingJournal()
    executor.release.clear()
    asyncio.get_running_loop().call_later(0.3, executor.release.set)
    async with serve_sdk_agent(executor) as url, RemoteAgent(url, journal=journal) as remote:
        await journal.crash_at(key, remote.run("Order 7.", run_id="run"))
        [call] = (await remote.resume("run", takeover=True)).pending
        assert (call.reason, executor.inputs) == (reason, ["Order 7."])
        result = await remote.resume("run", results={call.id: "yes"})
    assert result.output.endswith("yes")


async def test_a_chat_decides_on_a_remote_approval():
    refunds = []
    agent = create_refund_agent(refunds, journal=InMemoryJournal())
    async with serve_remote(agent, journal=InMemoryJournal()) as remote:
        chat = ChatController(remote)
        await chat.send("Refund.")
        await chat.approve(chat.state.pending[0].id)
    assert (chat.state.messages[-1].text, len(refunds)) == ("Refunded in full.", 1)


async def test_cancelling_a_parent_cancels_the_remote_task():
    adapter = Held()
    async with serve_remote(Agent(adapter)) as remote:
        script = ScriptedAdapter([calls("delegate_remote", task="Wait.")])
        parent = Agent(script, delegates=[remote], journal=InMemoryJournal())

        async def cancel_at_first_token():
            async with parent.stream("Help.", run_id="run") as events:
                async for event in events:
                    if isinstance(getattr(event, "event", None), TextDelta):
                        await parent.cancel("run")

        with pytest.raises(Exception, match="cancelled"):
            await cancel_at_first_token()
        await wait_until(adapter.closed.is_set)


async def test_cancelling_a_paused_run_cancels_the_remote_task():
    agent = create_refund_agent([], journal=InMemoryJournal())
    async with serve_remote(agent, journal=InMemoryJournal()) as remote:
        await remote.cancel((await remote.run("Refund.")).run_id)
    assert [state.status for state in await agent.journal.runs()] == ["cancelled"]


@pytest.mark.parametrize("parent_kind", ["agent", "workflow", "pipeline"])
async def test_cancelling_a_paused_ancestor_cancels_the_remote_task(parent_kind):
    agent, journal = create_refund_agent([], journal=InMemoryJournal()), InMemoryJournal()
    options = {"headers": lambda token: {"authorization": f"Bearer {token}"}}
    async with serve_remote(agent, {"token": "secret"}, **options) as remote:
        script = ScriptedAdapter([calls("delegate_remote", task="Refund.")])
        lead = Agent(script, delegates=[remote], journal=journal)

        @workflow(journal=journal)
        async def run_lead(run, task: str):
            await run.run_agent("lead", lead, task)

        flow = Flow(Pipeline(nodes=[Node(id="refund")]), lambda _: remote, journal=journal)
        parent = {"agent": lead, "workflow": run_lead, "pipeline": flow}[parent_kind]
        assert (await parent.run("Help.", run_id="run", context="secret")).status == "paused"
        await parent.cancel("run", context="secret")
    assert [state.status for state in await agent.journal.runs()] == ["cancelled"]


async def test_a_parent_is_cancelled_while_its_remote_agent_is_down(caplog):
    async with serve_remote(create_refund_agent([], journal=InMemoryJournal())) as remote:
        script = ScriptedAdapter([calls("delegate_remote", task="Refund.")])
        parent = Agent(script, delegates=[remote], journal=InMemoryJournal())
        await parent.run("Help.", run_id="run")
    async with remote:
        await parent.cancel("run")
    assert await parent.paused() == []
    assert "was not cancelled" in caplog.text


@pytest.mark.parametrize("journal", [None, InMemoryJournal()])
async def test_a_truncated_answer_fails_the_remote_task(journal):
    adapter = ScriptedAdapter([Done(Message.assistant("The total is 12"), "length")])
    async with serve_remote(Agent(adapter, journal=journal)) as remote:
        with pytest.raises(ProviderError, match="truncated"):
            await remote.run("Add it up.")


async def test_a_run_that_timed_out_resumes_the_same_remote_task():
    adapter = Held()
    async with serve_remote(Agent(adapter), journal=InMemoryJournal()) as remote:
        async with replace(remote, timeout=0.5) as short_timeout_remote:
            with pytest.raises(NetworkError, match=r"within 0\.5 s"):
                await short_timeout_remote.run("Hi", run_id="run")
        adapter.release.set()
        assert (await remote.resume("run")).output == "Hello"


async def test_sessions_files_and_credentials_reach_the_remote_agent():
    agent = Agent(ScriptedAdapter(["1", "2", "3", ServerError("Busy.")]), memory=InMemoryMemory())
    auth = {"auth": lambda request: request.headers.get("user")}
    request = Message.user("Read this.", File(b"%PDF", name="a.pdf"))
    async with serve_remote(agent, auth, headers=lambda user: {"user": user}) as remote:
        for user in ["ann", "ann", "bob"]:
            await remote.run(request, session="s", context=user)
        with pytest.raises(ProviderError, match=r"'failed'. Busy"):
            await remote.run("Hi", context="ann")
        with pytest.raises(AuthenticationError, match="401"):
            await remote.run("Hi", context="")
    assert [len(each.messages) for each in agent.adapter.requests] == [1, 3, 1, 1]
    assert agent.adapter.requests[0].messages[0].parts == request.parts


async def test_a_trace_continues_in_the_remote_run():
    trace_ids = []

    async def record_trace(arguments, context):
        trace_ids.append(trace.get_current_span().get_span_context().trace_id)

    tools = [Tool("record", function=record_trace)]
    async with serve_remote(Agent(ScriptedAdapter([calls("record"), "Ok"]), tools=tools)) as remote:
        with TracerProvider().get_tracer("test").start_as_current_span("caller") as span:
            await remote.run("Hi")
    assert trace_ids == [span.get_span_context().trace_id]
