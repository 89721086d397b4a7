"""The context's type, dynamic prompts, conditional approval, and guards on results and files."""

import asyncio
from typing import Any, Protocol

import pytest

from agentskit.adapters._dialects import content
from agentskit.core import (
    ApprovalRequested,
    ChatController,
    ConfigError,
    File,
    Message,
    Skill,
    Tool,
    ToolProgress,
)
from agentskit.memory import InMemoryJournal
from agentskit.runtime import Agent, Blocked, Guard, _guards, workflow
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool
from support.agents import by_step, events_of, results


def create_agent(payments, gate=True, cents=500, **options):
    @tool(requires_confirmation=gate)
    async def refund(cents: int) -> str:
        """Refund an order."""
        payments.append(cents)
        return "Paid."

    model = by_step(calls("refund", cents=cents), "Done.")
    return Agent(model, tools=[refund], **{"journal": InMemoryJournal()} | options)


def redact_secret(text, context):
    return text.replace("secret", "***")


class Named(Protocol):
    name: str


@pytest.mark.parametrize(
    ("context_type", "valid", "invalid"),
    [(int, 1, "1"), (int, 1, None), (int | None, None, ""), (list[int], [], 1), (Named, 1, None)],
)
async def test_context_must_fit_the_context_type(context_type, valid, invalid):
    agent = Agent(by_step("Hi"), context_type=context_type)
    assert (await agent.run("Hi", context=valid)).status == "completed"
    with pytest.raises(ConfigError, match="as context="):
        await agent.run("Hi", context=invalid)
    assert (await Agent(by_step("Hi"), context_type=Any).run("Hi")).status == "completed"


async def test_prompt_function_of_one_run_is_not_needed_to_resume():
    agent = create_agent([], system_prompt="Default.", skills=[Skill("s", "S.", "Skill.")])
    for options in {}, {"system_prompt": "Replaced."}:
        paused = await agent.run("Go", context="Ada", system_prompt=lambda name: f"Serve {name}.")
        await agent.resume(paused.run_id, approve=["call_1_1"], context="Ada", **options)
    systems = [request.system for request in agent.adapter.requests]
    assert systems == [*["Serve Ada.\n\nSkill."] * 3, "Replaced.\n\nSkill."]


async def test_prompt_function_must_return_text():
    with pytest.raises(ConfigError, match="returned a NoneType"):
        await Agent(by_step("Hi"), system_prompt=lambda context: None).run("Hi")


@pytest.mark.parametrize(("verdict", "expected"), [(False, [500]), (True, []), (None, [])])
async def test_only_a_false_verdict_skips_the_approval(verdict, expected):
    async def decide(call, context):
        call.arguments.clear()
        return verdict

    payments = []
    result = await create_agent(payments, decide).run("Go")
    assert (payments, result.status) == (expected, "completed" if expected else "paused")


async def test_predicate_sees_the_arguments_that_the_tool_would_get():
    guard = Guard(tool=lambda call, context: {"cents": str(call.arguments["cents"] * 100)})
    agent = create_agent([], lambda call, _: call.arguments["cents"] > 100, "5", guards=[guard])
    assert (await agent.run("Go")).pending[0].arguments == {"cents": 500}


async def test_failing_predicate_ends_the_run_before_the_effect():
    payments = []
    with pytest.raises(KeyError):
        await create_agent(payments, lambda call, _: call.arguments["typo"]).run("Go")
    assert payments == []


async def test_bare_adapter_chat_asks_whatever_the_predicate_says():
    payments = []
    agent = create_agent(payments, lambda call, context: False)
    chat = ChatController(agent.adapter, tools=agent.tools)
    sending = asyncio.create_task(chat.send("Go"))
    while not chat.state.pending:
        assert not sending.done()
        await asyncio.sleep(0)
    await chat.stop()
    await sending
    assert payments == []


async def test_changing_a_pending_call_in_place_does_not_edit_it():
    payments = []
    agent = create_agent(payments)
    events = await events_of(agent.stream("Go", run_id="run"))
    requested = next(event.call for event in events if isinstance(event, ApprovalRequested))
    for call in requested, *events[-1].result.pending, *(await agent.paused())[0].pending:
        call.arguments["cents"] = 1
    await agent.resume("run", approve=["call_1_1"])
    assert payments == [500]


async def test_rejected_edit_leaves_a_delegates_call_pending():
    payments = []
    clerk = create_agent(payments, name="clerk")
    model = by_step(calls("delegate_clerk", task="Go"), "Done.")
    agent = Agent(model, delegates=[clerk], journal=InMemoryJournal())
    call_id = (await agent.run("Go", run_id="run")).pending[0].id
    with pytest.raises(ConfigError, match="still pending"):
        await agent.resume("run", approve=[call_id], arguments={call_id: {}})
    assert (await agent.paused())[0].pending[0].arguments == {"cents": 500}
    await agent.resume("run", approve=[call_id], arguments={call_id: {"cents": 3}})
    assert payments == [3]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"arguments": {"call_1_1": {}}}, "not a call id in approve="),
        ({"approve": ["call_1_1"], "arguments": {"cents": 1}}, "not a call id in approve="),
        ({"approve": ["call_1_1"], "arguments": {"call_1_1": "{}"}}, "must be a JSON object"),
        ({"approve": ["call_1_1"], "arguments": [{}]}, "must map each call id"),
    ],
)
async def test_malformed_edit_is_refused(options, expected):
    agent = create_agent([])
    await agent.run("Go", run_id="run")
    with pytest.raises(ConfigError, match=expected):
        await agent.resume("run", **options)
    assert len(await agent.paused()) == 1


async def test_workflows_question_cannot_be_edited():
    @workflow(journal=InMemoryJournal())
    async def publish(run, topic: str) -> bool:
        return await run.request_approval("ok", "Publish?")

    await publish.run("tides", run_id="run")
    with pytest.raises(ConfigError, match="cannot be edited"):
        await publish.resume("run", approve=["ok"], arguments={"ok": {"question": "Other?"}})


async def test_result_guard_covers_files_progress_and_supplied_results():
    @tool
    async def read():
        """Read."""
        yield "secret progress"
        yield ["secret", File(b"secret", "text/plain")]

    model, journal = by_step([calls("read"), calls("ask")], "Done."), InMemoryJournal()
    guard = Guard(result=redact_secret)
    agent = Agent(model, tools=[read, Tool("ask")], guards=[guard], journal=journal)
    events = await events_of(agent.stream("Go", run_id="run"))
    result = await agent.resume("run", results={"call_1_2": "secret"})
    assert [each.text for each in results(result.messages)] == ["***", "***"]
    assert not any(isinstance(event, ToolProgress) for event in events)
    assert "secret" not in repr([*(await journal.load("run"))[1]])


@pytest.mark.parametrize(
    ("error", "expected"), [(Blocked("Private."), "Private."), (KeyError("Paid."), "KeyError.")]
)
async def test_result_guards_exception_withholds_the_result(error, expected):
    def raise_error(text, context):
        raise error

    result = await create_agent([], False, guards=[Guard(result=raise_error)]).run("Go")
    text = results(result.messages)[0].text
    assert text.startswith("The tool ran, but its result was withheld.")
    assert text.endswith(expected)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("media_type", ["Text/CSV; charset=x", "application/ld+json"])
async def test_input_guard_reads_an_attachment_as_the_adapters_do(encoding, media_type):
    files = [File("é secret".encode(encoding), media_type), File(b"secret", "application/pdf")]
    agent = Agent(ScriptedAdapter(["Hi"]), guards=[Guard(input=redact_secret)])
    message = (await agent.run(Message.user(*files))).messages[0]
    assert [part.data for part in message.parts] == ["é ***".encode(), b"secret"]


def test_guards_and_adapters_agree_on_text_media_types():
    assert _guards._TEXT_MEDIA_TYPES == content._TEXT_MEDIA_TYPES


def test_observer_that_would_never_run_is_refused():
    class AsyncObserver:
        async def on_event(self, event, run):
            pass

    agent = Agent(by_step("Hi"))
    for observer, expected in (AsyncObserver(), "with `def`"), (print, "method on_event"):
        with pytest.raises(ConfigError, match=expected):
            Agent(agent.adapter, observers=[observer])
        with pytest.raises(ConfigError, match=expected):
            agent.stream("Hi", observers=[observer])


@pytest.mark.parametrize(
    ("method", "listed", "unlisted"),
    [
        ("run", "session", "approve"),
        ("resume", "arguments", "session"),
        ("submit_task", "metadata", "tools"),
    ],
)
async def test_unknown_option_error_lists_only_that_methods_options(method, listed, unlisted):
    with pytest.raises(ConfigError, match=f"`{method}`.*'{listed}'") as error:
        await getattr(create_agent([]), method)("Go", typo=1)
    assert repr(unlisted) not in str(error.value)
