"""An exported run replays without touching anything, and fails where the agent has changed."""

import asyncio
import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from agentskit.adapters import adapter_for, providers
from agentskit.core import (
    ConfigError,
    Document,
    Image,
    LimitExceeded,
    Message,
    ModelSettings,
    Opaque,
    Reasoning,
    ServerError,
    Skill,
    Tool,
    ToolError,
)
from agentskit.memory import InMemoryJournal, InMemoryMemory, SQLiteJournal
from agentskit.runtime import Agent, Blocked, ContextWindow, Guard, Limits
from agentskit.sandbox import code_mode
from agentskit.testing import (
    ReplayMismatch,
    ScriptedAdapter,
    calls,
    export_run,
    import_agent,
    replay,
)
from agentskit.tools import tool
from support.agents import Recorder, by_step
from support.provider import Provider

touched = []


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    touched.clear()


def noting(name, value="ok", **flags):
    async def function(arguments, context):
        touched.append(name)
        if isinstance(value, Exception):
            raise value
        return value

    return Tool(name, function=function, **flags)


@tool
async def look_up(order: int) -> dict:
    """Find an order."""
    touched.append("look_up")
    await asyncio.sleep(0.01)  # ends after the calls beside it, which it does not in a replay
    return {"order": order, "cents": 500}


class Library:
    async def retrieve(self, query, **_):
        touched.append("retriever")
        return [Document("1", "Refunds take a week.", "policy.md", 0.5, {"page": 2})]

    async def list_tools(self, context):
        touched.append("toolbox")
        return [noting("boxed"), look_up, Tool("ask_user")]


@dataclass
class Answer:
    refunded: int


def make(*replies, **config):
    return Agent(by_step(*replies), **{"journal": InMemoryJournal()} | config)


async def export(agent, run_id="r", **options):
    _, cassette = await export_run(agent.journal, run_id, agent="app:agent", **options)
    touched.clear()
    return cassette


async def recorded(agent, task="Go", **options):
    await agent.run(task, run_id="r", **options)
    return await export(agent)


async def mismatch(agent, cassette, **options):
    with pytest.raises(ReplayMismatch) as caught:
        await replay(agent, cassette, **options)
    assert not touched
    return str(caught.value)


async def test_a_run_with_everything_in_it_replays_and_touches_nothing():
    async def set_up():
        touched.append("setup")

    billing = Agent(
        by_step([calls("refund"), calls("gift")], "Paid."),
        tools=[noting(name, requires_confirmation=True) for name in ("refund", "gift")],
    )
    first = [
        Reasoning("Hm.", Opaque("x", "signature")),
        calls("look_up", order=7),
        calls("look_up", order="seven"),
        calls("photo"),
        calls("broken"),
        calls("missing"),
        calls("ask_user"),
        calls("update_plan", steps=[{"text": "Pay", "done": False}]),
        calls("delegate_billing", task="Pay back"),
    ]
    photo = noting("photo", Image(b"\x89PNG"), setup=set_up)
    agent = Agent(
        ScriptedAdapter(['{"refunded": 0}', first, "Done!", '{"refunded": 500}']),
        tools=[[look_up], noting("broken", ToolError("No stock.")), Tool("ask_user")],
        skills=[Skill("camera", "Takes photos", "Look closely.", on_activate=lambda: [photo])],
        delegates={"billing": billing},
        retriever=Library(),
        memory=InMemoryMemory(),
        journal=SQLiteJournal("app.db"),
        observers=[Recorder()],
        output_type=Answer,
        planning=True,
    )
    await agent.run("Hello", session="s")
    paused = await agent.run(Message.user("Refund this", Image(b"1")), session="s", run_id="r")
    question, refund, gift = paused.pending
    await agent.resume("r", approve=[refund.id])
    original = await agent.resume("r", deny={gift.id: "Too much."}, results={question.id: "Yes"})
    cassette = await export(agent)

    async def traces():
        stored = await agent.memory.load("s"), await agent.journal.runs()
        asked = len(agent.adapter.requests), len(billing.adapter.requests)
        return stored, asked, len(agent.observers[0].seen)

    before = await traces()
    result = await replay(agent, cassette)

    assert result.output == Answer(500)
    assert result.messages[2:] == original.messages[2:]
    assert (result.usage, result.sources) == (original.usage, original.sources)
    assert not touched
    assert await traces() == before
    assert "signature" not in cassette.read_text()


@tool(name="look_up")
def look_up_by_text(order: str) -> dict:
    """Find an order."""


def no_sevens(call, context):
    raise Blocked("Not that order.")


def refuse(text, context):
    raise Blocked("No.")


@pytest.mark.parametrize(
    ("change", "place", "line"),
    [
        ({"system_prompt": "Be kind.\nBe long."}, "step 1, in the instructions", "+  Be long."),
        ({"tools": []}, "step 1, in the tool look_up", "-description: Find an order."),
        ({"tools": [look_up, noting("new")]}, "step 1, in the tool new", "+schema:"),
        ({"tools": [look_up_by_text]}, "step 1, in the tool look_up", "+      type: string"),
        ({"settings": ModelSettings(temperature=1)}, "in the settings", "+temperature: 1"),
        ({"output_type": Answer}, "in the output schema", "+  refunded:"),
        ({"retriever": Library()}, "in what was retrieved", "+[]"),
        ({"guards": [Guard(tool=no_sevens)]}, "in the call of look_up", "+error: Not that order."),
        ({"guards": [Guard(output=refuse)]}, "step 2, which was not reached", "+  message: No."),
        ({"max_steps": 1}, "step 2, which was not reached", "+  type: LimitExceeded"),
        ({"limits": Limits(result_chars=5)}, "in the call of look_up", "characters were cut"),
    ],
)
async def test_a_change_fails_with_a_diff_at_the_first_step_that_differs(change, place, line):
    agent = make(
        calls("look_up", order=7), "Found.", tools=[look_up], system_prompt="Be kind.\nBe brief."
    )
    cassette = await recorded(agent)
    message = await mismatch(replace(agent, **change), cassette)
    assert place in message
    assert line in message


async def test_a_tool_that_lost_its_gate_fails():
    agent = make(calls("pay"), "Paid.", tools=[noting("pay", requires_confirmation=True)])
    cassette = await recorded(agent, on_confirm=lambda call: True)
    message = await mismatch(replace(agent, tools=[noting("pay")]), cassette)
    assert "-requires_confirmation: true" in message


async def test_a_changed_sentence_is_found_in_a_long_line():
    prompt = "".join(f"Rule {number} is kept. " for number in range(200))
    agent = make("Hi.", system_prompt=prompt)
    cassette = await recorded(agent)
    changed = replace(agent, system_prompt=prompt.replace("Rule 150 is kept", "Rule 150 is gone"))
    message = await mismatch(changed, cassette)
    assert "\n+Rule 150 is gone." in message
    assert len(message) < 500


async def test_a_change_in_a_delegate_names_the_way_to_it():
    helper = Agent(by_step("Paid."), name="billing", system_prompt="Pay.")
    agent = make(calls("delegate_billing", task="Pay"), "Done.", delegates=[helper])
    cassette = await recorded(agent)
    changed = replace(agent, delegates=[replace(helper, system_prompt="Never pay.")])
    message = await mismatch(changed, cassette)
    assert "at step 1 > delegate_billing > step 1, in the instructions" in message


async def test_delegates_in_a_cycle_replay():
    def reply(request):
        asks = request.tools and request.messages[-1].role == "user"
        return calls("delegate_me", task="Again") if asks else "Done."

    delegates = {}
    agent = Agent(ScriptedAdapter(reply), delegates=delegates, journal=InMemoryJournal())
    delegates["me"] = agent
    cassette = await recorded(agent)
    assert (await replay(agent, cassette)).usage.input_tokens == 70
    assert len(agent.adapter.requests) == 7


async def test_a_toolbox_is_not_even_listed():
    first = [calls("boxed"), calls("look_up", order="x"), calls("ask_user"), calls("own")]
    agent = make(first, "Done.", tools=[noting("own"), Library()])
    paused = await agent.run("Go", run_id="r")
    original = await agent.resume("r", results={paused.pending[0].id: "Yes"})
    assert (await replay(agent, await export(agent))).messages == original.messages
    assert not touched


async def test_the_options_of_a_run_get_stand_ins_too():
    agent = make(calls("extra"), "Done.")
    options = {"tools": [noting("extra")], "retriever": Library(), "adapter": agent.adapter}
    cassette = await recorded(agent, **options)
    assert (await replay(agent, cassette, **options)).content == "Done."
    assert not touched
    assert len(agent.adapter.requests) == 2


async def test_a_script_with_an_inner_approval_replays_without_running():
    pay = noting("pay", requires_confirmation=True)
    script = calls("run_script", code="await read()\nawait pay()")
    agent = make(script, "Done.", tools=[code_mode([noting("read"), pay])])
    paused = await agent.run("Go", run_id="r")
    assert (await replay(agent, await export(agent, name="paused"))).pending == paused.pending
    original = await agent.resume("r", approve=[paused.pending[0].id])
    assert (await replay(agent, await export(agent))).messages == original.messages
    assert not touched


async def test_guards_that_rewrite_are_not_applied_twice():
    guard = Guard(
        input=lambda text, _: f"<{text}>",
        tool=lambda call, context: {"order": context},
        output=lambda text, _: f"{text} (not advice)",
    )
    agent = make(calls("look_up", order=7), "Found.", tools=[look_up], guards=[guard])
    cassette = await recorded(agent, context=8)
    assert (await replay(agent, cassette, context=8)).content == "Found. (not advice)"
    assert "+  order: 9" in await mismatch(agent, cassette, context=9)


async def test_a_guard_that_asks_a_model_gives_its_recorded_verdict():
    with Provider(lambda _: "Fine.") as provider:
        moderator = Agent(adapter_for("openai-chat:m", base_url=provider.url))

        def moderate(text, _):
            try:
                moderator.run_sync(text)
            except Exception:
                raise Blocked("The moderator is down.") from None

        async def review(call, _):
            await moderator.run("Safe?")
            if call.arguments["order"] == 2:
                raise Blocked("Not that one.")
            return {"order": 7}

        guard = Guard(input=moderate, tool=review, output=moderate)
        both = [calls("look_up", order=1), calls("look_up", order=2)]
        agent = make(both, "Found.", tools=[look_up], guards=[guard])
        original = await agent.run("Go", run_id="r")
        asked = len(provider.requests)
        assert (await replay(agent, await export(agent))).messages == original.messages
        assert len(provider.requests) == asked > 0


async def test_a_plain_guard_may_start_a_loop_of_its_own():
    agent = make("Hi.", guards=[Guard(output=lambda text, _: asyncio.run(asyncio.sleep(0)))])
    assert (await replay(agent, await recorded(agent))).content == "Hi."


async def test_a_task_that_a_guard_now_blocks_raises():
    agent = make("Hi.")
    cassette = await recorded(agent)
    with pytest.raises(Blocked):
        await replay(replace(agent, guards=[Guard(input=refuse)]), cassette)


async def test_a_result_that_was_cut_replays_as_it_was():
    agent = make(
        calls("dump"), "Done.", tools=[noting("dump", "x" * 500)], limits=Limits(result_chars=50)
    )
    original = await agent.run("Go", run_id="r")
    assert (await replay(agent, await export(agent))).messages == original.messages


async def test_the_summariser_is_not_asked():
    summariser = ScriptedAdapter(lambda _: "Notes.")
    window = ContextWindow(tokens=400, summariser=summariser)
    replies = [*[["Thinking. " * 20, calls("dump")]] * 6, "Done."]
    agent = Agent(
        ScriptedAdapter(replies),
        tools=[noting("dump")],
        context_window=window,
        journal=InMemoryJournal(),
    )
    original = await agent.run("Go", run_id="r")
    asked = len(summariser.requests)
    assert (await replay(agent, await export(agent))).usage == original.usage
    assert len(summariser.requests) == asked > 0


async def test_a_failure_is_repeated_and_so_is_the_resume_after_it():
    model = ScriptedAdapter([calls("a"), ServerError("Overloaded."), "Done."])
    agent = Agent(model, tools=[noting("a")], journal=InMemoryJournal())
    with pytest.raises(ServerError):
        await agent.run("Go", run_id="r")
    with pytest.raises(ServerError, match="Overloaded"):
        await replay(agent, await export(agent, name="failed"))
    assert "pytest.raises(ServerError)" in Path("tests/test_failed.py").read_text()
    await agent.resume("r")
    assert (await replay(agent, await export(agent))).content == "Done."


async def test_a_limit_is_reached_again_unless_it_was_raised():
    agent = make(calls("a"), "Done.", tools=[noting("a")], max_steps=1)
    with pytest.raises(LimitExceeded):
        await agent.run("Go", run_id="r")
    cassette = await export(agent)
    with pytest.raises(LimitExceeded):
        await replay(agent, cassette)
    assert "step 2, which was not recorded" in await mismatch(agent, cassette, max_steps=2)


async def test_a_run_that_cannot_be_repeated_is_not_exported():
    agent = make(calls("pay"), tools=[noting("pay", requires_confirmation=True)])
    await agent.run("Go", run_id="r")
    await agent.cancel("r")
    with pytest.raises(ConfigError, match="cancelled"):
        await export(agent)
    assert not Path("tests").exists()


async def test_an_export_overwrites_nothing_unasked():
    agent = make("Hi.")
    await recorded(agent)
    Path("tests/test_go.py").write_text("mine")
    with pytest.raises(ConfigError, match="exists"):
        await export(agent)
    assert Path("tests/test_go.py").read_text() == "mine"
    await export(agent, overwrite=True)
    assert "replay" in Path("tests/test_go.py").read_text()


async def test_keys_stay_out_of_both_files_and_the_run_still_replays(monkeypatch):
    own, shaped = "correct-horse-battery", "sk-" + "a1" * 20
    monkeypatch.setenv("SHOP_TOKEN", own)
    agent = make(
        calls("env"),
        f"It is {own}.",
        tools=[noting("env", f"KEY={shaped}")],
        settings=ModelSettings(extra={"auth": own}),
    )
    cassette = await recorded(agent, f"Use {shaped}")
    written = "".join(f"{path}{path.read_text()}" for path in Path("tests").rglob("*.*"))
    assert own not in written
    assert "a1a1" not in written
    assert (await replay(agent, cassette)).content == "It is [secret]."


@pytest.mark.parametrize("provider", [each.name for each in providers()])
def test_a_module_that_needs_a_key_is_imported_without_one(provider, monkeypatch):
    monkeypatch.delenv("HF_TOKEN", raising=False)
    Path("keyless.py").write_text(
        f"from agentskit.adapters import adapter_for\nagent = adapter_for('{provider}:m')"
    )
    environment = dict(os.environ)
    try:
        assert import_agent("keyless:agent").model == f"{provider}:m"
    finally:
        sys.modules.pop("keyless", None)
    assert os.environ == environment
