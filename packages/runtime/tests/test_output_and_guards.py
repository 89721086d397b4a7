import os
import subprocess
import sys
from dataclasses import dataclass
from typing import Literal, NotRequired, TypedDict, TypeVar

import pytest
from pydantic import BaseModel

from agentskit.core import ConfigError, Done, Message, Reasoning, Text, TextDelta, ToolCall, codec
from agentskit.memory import InMemoryJournal, InMemoryMemory
from agentskit.runtime import Agent, Blocked, Guard, OutputError
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool
from support.agents import Recorder, by_step, events_of, results, texts


class Refund(BaseModel):
    cents: int


@dataclass
class Escalation:
    team: str


class Tally(TypedDict):
    count: int
    note: NotRequired[str]


class Remarked(Tally, total=False):
    remark: str


class Thread(TypedDict):
    replies: list[Thread]


Item = TypeVar("Item")


class Page[Item](TypedDict):
    items: list[Item]


class Tree(BaseModel):
    children: list[Tree]


@pytest.mark.parametrize(
    ("output_type", "reply", "output"),
    [
        (Refund, '{"cents": 5}', Refund(cents=5)),
        (Refund, 'Here it is:\n```json\n{"cents": 5}\n```', Refund(cents=5)),
        (Escalation, '{"team": "tax"}', Escalation("tax")),
        (Tally, '{"count": 1}', {"count": 1}),
        (list[Tally], '{"value": [{"count": 1}]}', [{"count": 1}]),
        (Remarked, '{"count": 1}', {"count": 1}),
        (Thread, '{"value": {"replies": [{"replies": []}]}}', {"replies": [{"replies": []}]}),
        (Page[Tally], '{"items": [{"count": "1"}]}', {"items": [{"count": 1}]}),
        (list[int], "[1, 2]", [1, 2]),
        (Refund | Escalation, '{"value": {"team": "tax"}}', Escalation("tax")),
        (Literal["yes", "no"], '{"value": "no"}', "no"),
        (dict[str, int], '{"value": {"a": 1}}', {"a": 1}),
        (Tree, '{"value": {"children": []}}', Tree(children=[])),
    ],
)
async def test_an_answer_is_validated_as_its_type(output_type, reply, output):
    model = ScriptedAdapter([reply])
    assert (await Agent(model, output_type=output_type).run("Go")).output == output
    assert model.requests[0].output_schema["type"] == "object"


async def test_the_model_is_shown_its_mistake_a_bounded_number_of_times():
    model = ScriptedAdapter(['{"cents": "five"}', '{"cents": 5}'])
    assert (await Agent(model, output_type=Refund).run("Go")).output == Refund(cents=5)
    assert "cents: Input should be a valid integer" in model.requests[1].messages[-1].text

    stubborn, memory = ScriptedAdapter(lambda _: "Five."), InMemoryMemory()
    with pytest.raises(OutputError) as raised:
        await Agent(stubborn, output_type=Refund, memory=memory).run("Go", session="s")
    assert (len(stubborn.requests), raised.value.result.content) == (3, "Five.")
    assert not await memory.load("s")


async def test_a_key_that_a_typed_dict_inherits_stays_required():
    model = ScriptedAdapter(['{"remark": "hm"}', '{"count": 1}'])
    assert (await Agent(model, output_type=Remarked).run("Go")).output == {"count": 1}


async def test_a_refusal_is_not_argued_with():
    model = ScriptedAdapter([Done(Message.assistant("I can't."), "refusal")])
    with pytest.raises(OutputError, match="refused: I can't"):
        await Agent(model, output_type=Refund).run("Go")


def test_the_output_is_statically_typed(tmp_path):
    (tmp_path / "app.py").write_text("""
from typing import assert_type
from agentskit.core import Adapter, Runtime
from agentskit.runtime import Agent

def check(model: Adapter) -> Runtime[str]:
    assert_type(Agent(model).run_sync("").output, str)
    assert_type(Agent(model, output_type=list[int]).run_sync("").output, list[int])
    assert_type(Agent(model, output_type=int | bytes).run_sync("").output, int | bytes)
    return Agent(model)
""")
    command = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", os.devnull, "app.py"]
    checked = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


def block(value, context):
    raise Blocked("Not allowed.")


def redact(text, context):
    return text.replace("4111", "****")


async def test_rewritten_input_and_output_are_all_that_anyone_sees():
    model, recorder = ScriptedAdapter(["Card 4111 it is"]), Recorder()
    stores = {"memory": InMemoryMemory(), "journal": InMemoryJournal()}
    agent = Agent(
        model, guards=[Guard(input=redact, output=redact)], observers=[recorder], **stores
    )
    events = await events_of(agent.stream("Use 4111", session="s", run_id="r"))

    assert [event.text for event in events if isinstance(event, TextDelta)] == ["Card **** it is"]
    assert texts(await agent.memory.load("s")) == ["Use ****", "Card **** it is"]
    _, records = await agent.journal.load("r")
    assert "Use 4111" not in repr([model.requests, recorder.seen, events])
    assert "Card 4111" not in repr([recorder.seen, events, list(map(codec.dumps, records))])


@pytest.mark.parametrize("rest", [Text("Noted"), ToolCall("c", "look", {})])
async def test_reasoning_that_an_output_guard_would_change_or_block_is_left_out(rest):
    def check(text, context):
        return block(text, context) if "Secret" in text else redact(text, context)

    thoughts = [Reasoning("Card 4111"), Reasoning("Secret"), Reasoning("Harmless")]
    model = ScriptedAdapter([Done(Message("assistant", (*thoughts, rest)), "stop"), "Done"])
    events = await events_of(Agent(model, guards=[Guard(output=check)]).stream("Go"))
    done = next(event for event in events if isinstance(event, Done))
    assert done.message.parts == (thoughts[-1], rest)


async def test_blocked_input_reaches_neither_the_model_nor_the_journal():
    agent = Agent(by_step("Hi"), guards=[Guard(input=block)], journal=InMemoryJournal())
    with pytest.raises(Blocked):
        await agent.run("Go")
    assert not agent.adapter.requests
    assert not await agent.journal.runs()


async def test_blocked_output_is_never_streamed():
    recorder = Recorder()
    with pytest.raises(Blocked):
        await Agent(by_step("Secret"), guards=[Guard(output=block)], observers=[recorder]).run("Go")
    assert "Secret" not in repr(recorder.seen)


async def test_a_blocked_call_does_not_run_and_the_model_is_told():
    ran = []
    wipe = tool(name="wipe")(lambda: ran.append(1))
    agent = Agent(by_step(calls("wipe"), "Done"), tools=[wipe], guards=[Guard(tool=block)])
    assert results((await agent.run("Go")).messages)[0].text == "Not allowed."
    assert not ran


async def test_a_guard_that_returns_false_does_not_let_the_call_through():
    ran = []
    wipe = tool(name="wipe")(lambda: ran.append(1))
    guards = [Guard(tool=lambda call, context: False)]
    with pytest.raises(ConfigError, match="raise Blocked"):
        await Agent(by_step(calls("wipe")), tools=[wipe], guards=guards).run("Go")
    assert not ran


class Line(BaseModel):
    order: int


@pytest.mark.parametrize("seven", ["7", " 7 ", "7.0"])
async def test_a_number_in_quotes_does_not_slip_past_a_guard_or_an_approver(seven):
    seen = []

    @tool(requires_confirmation=True)
    def refund(lines: list[Line], rush: bool, note: str) -> None:
        """Refund."""

    model = by_step(calls("refund", lines=[{"order": seven}], rush="false", note="7"), "Done")
    agent = Agent(model, tools=[refund], on_confirm=lambda call: seen.append(call.arguments))
    await agent.run("Go")
    guard = Guard(tool=lambda call, _: seen.append(call.arguments))
    await Agent(model, tools=[refund], guards=[guard]).run("Go")
    assert seen == [{"lines": [{"order": 7}], "rush": False, "note": "7"}] * 2


@pytest.mark.parametrize("cents", ["lots", 500])
async def test_a_guard_neither_gets_nor_passes_on_invalid_arguments(cents):
    @tool
    def refund(cents: int) -> None:
        """Refund."""

    guard = Guard(tool=lambda call, _: {"cents": "less"} if call.arguments["cents"] > 9 else None)
    agent = Agent(by_step(calls("refund", cents=cents), "Done"), tools=[refund], guards=[guard])
    assert "valid integer" in results((await agent.run("Go")).messages)[0].text
