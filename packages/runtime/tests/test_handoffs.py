"""Handoffs in one process. tests/test_handoffs_durably.py has restarts, Temporal and replay."""

import io
import json
from dataclasses import dataclass, replace
from random import Random

import pytest

from agentskit.adapters import RateLimitedAdapter, SpendingCap
from agentskit.core import (
    AgentActivated,
    ChatController,
    ConfigError,
    Document,
    LimitExceeded,
    ModelSettings,
    ProviderError,
)
from agentskit.memory import InMemoryJournal, InMemoryMemory
from agentskit.observability import JSONLinesObserver
from agentskit.runtime import Agent, Blocked, ContextWindow, Guard, Limits, check_runs
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool
from support.agents import results

TO_BILLING, TO_TRIAGE = calls("transfer_to_billing"), calls("transfer_to_triage")


@dataclass
class Receipt:
    cents: int


@dataclass
class Ticket:
    title: str


def create_agent(name, script=(), **options):
    return Agent(ScriptedAdapter(script), name=name, **{"system_prompt": f"Be {name}."} | options)


def create_triage(script, billing_script, billing_options=(), **options):
    billing = create_agent("billing", billing_script, handoffs=["triage"], **dict(billing_options))
    return create_agent("triage", script, handoffs=[billing], **options), billing


def create_refund_tool(effects, **options):
    def refund(cents: int) -> str:
        effects.append(cents)
        return "Refunded."

    return tool(refund, **options)


def block_text(word):
    def check(text, context):
        if word in text:
            raise Blocked(f"No {word}.")

    return check


async def test_the_other_agent_answers_with_its_own_configuration():
    effects = []
    options = {
        "tools": [create_refund_tool(effects)],
        "description": "Handles payments.",
        "output_type": Receipt,
        "settings": ModelSettings(tool_choice="refund"),
    }
    triage, billing = create_triage(
        [TO_BILLING], [calls("refund", cents=5), '{"cents": 5}'], options, journal=InMemoryJournal()
    )
    result = await triage.run("Refund me")
    assert (result.agent_name, result.output, result.steps) == ("billing", Receipt(5), 3)
    assert (effects, result.usage.total_tokens) == ([5], 45)
    assert "Handles payments." in triage.adapter.requests[0].tools[0].description
    first, second = billing.adapter.requests
    assert (first.system, first.messages[0].text) == ("Be billing.", "Refund me")
    assert [each.name for each in first.tools] == ["refund", "transfer_to_triage"]
    assert (first.settings.tool_choice, second.settings.tool_choice) == ("refund", None)
    authors = [message.agent_name for message in result.messages if message.role == "assistant"]
    assert authors == ["triage", "billing", "billing"]
    restored = await triage.resume(result.run_id)
    assert (restored.agent_name, restored.output) == ("billing", Receipt(5))


async def test_an_agent_without_handoffs_names_itself():
    assert (await create_agent("solo", ["Hi"]).run("Hi")).agent_name == "solo"


async def test_a_session_stays_with_the_agent_until_it_hands_back():
    triage, _ = create_triage(
        [TO_BILLING, "3", "4", "5"], ["1", "2", TO_TRIAGE], memory=InMemoryMemory()
    )
    answers = [await triage.run("Hi", session=session) for session in "aaaab"]
    assert [(each.content, each.agent_name) for each in answers] == [
        *[("1", "billing"), ("2", "billing")],
        *[("3", "triage"), ("4", "triage"), ("5", "triage")],
    ]


async def test_a_list_that_is_filled_in_later_forms_a_cycle():
    billing = create_agent("billing", [TO_TRIAGE], handoffs=[])
    triage = create_agent("triage", [TO_BILLING, "Back."], handoffs=[billing])
    billing.handoffs.append(triage)
    assert (await triage.run("Hi", system_prompt="Override.")).content == "Back."
    assert triage.adapter.requests[1].system == "Override."
    assert billing.adapter.requests[0].system == "Be billing."


async def test_history_and_compaction_keep_the_agent():
    window = {"context_window": ContextWindow(messages=2)}
    triage, billing = create_triage([TO_BILLING], lambda _: "Ok", window)
    history = []
    for _ in range(4):
        result = await triage.run("Hi", history=history)
        history += result.messages
    assert result.agent_name == "billing"
    assert not any(message.tool_calls for message in billing.adapter.requests[-1].messages)


async def test_a_chat_keeps_the_agent_through_a_failure_and_forgets_it_on_an_edit():
    triage, _ = create_triage([TO_BILLING, "Edited."], [ProviderError("Down."), "1", "2"])
    chat = ChatController(triage)
    await chat.send("Hi")
    assert chat.state.status == "error"
    await chat.retry()
    await chat.send("More")
    assert (chat.state.messages[-1].text, chat.state.result.agent_name) == ("2", "billing")
    await chat.edit(0, "Other")
    assert chat.state.result.agent_name == "triage"


async def test_calls_beside_a_transfer_finish_with_the_agent_that_made_them():
    effects = []
    refund = create_refund_tool(effects, requires_confirmation=True)
    triage, billing = create_triage(
        [[TO_BILLING, calls("refund", cents=1)]], ["Ok"], tools=[refund], journal=InMemoryJournal()
    )
    paused = await triage.run("Hi")
    assert (paused.agent_name, billing.adapter.requests) == ("triage", [])
    result = await triage.resume(paused.run_id, approve=[paused.pending[0].id])
    assert (result.agent_name, effects) == ("billing", [1])


async def test_only_the_first_transfer_of_a_reply_is_made():
    targets = [create_agent("billing"), create_agent("sales", ["Ok"])]
    triage = create_agent("triage", [[calls("transfer_to_sales"), TO_BILLING]], handoffs=targets)
    result = await triage.run("Hi")
    assert result.agent_name == "sales"
    assert [each.is_error for each in results(result.messages)] == [False, True]


async def test_a_tool_with_the_same_prefix_is_not_a_transfer():
    savings = tool(lambda: "Moved.", name="transfer_to_savings")
    triage, _ = create_triage([calls("transfer_to_savings"), "Ok"], [], tools=[savings])
    assert (await triage.run("Hi")).agent_name == "triage"


async def test_the_first_agents_guards_apply_after_a_handoff():
    def check_call(call, context):
        if call.arguments.get("cents", 0) > 100:
            raise Blocked("Too much.")

    effects = []
    guard = Guard(
        input=block_text("password"),
        tool=check_call,
        result=lambda text, _: text.upper(),
        output=lambda text, _: text.replace("4242", "****"),
    )
    triage, _ = create_triage(
        [TO_BILLING],
        [[calls("refund", cents=500), calls("refund", cents=5)], "Card 4242"],
        {"tools": [create_refund_tool(effects)]},
        guards=[guard],
        memory=InMemoryMemory(),
    )
    result = await triage.run("Hi", session="s")
    assert (result.content, effects) == ("Card ****", [5])
    assert results(result.messages)[-1].text == "REFUNDED."
    with pytest.raises(Blocked):
        await triage.run("My password", session="s")


async def test_a_tool_guard_refuses_a_transfer():
    guard = Guard(tool=lambda call, context: block_text("billing")(call.name, context))
    triage, _ = create_triage([TO_BILLING, "No."], [], guards=[guard])
    assert (await triage.run("Hi")).agent_name == "triage"


async def test_the_other_agents_input_guards_see_every_task_that_it_gets():
    guards = [Guard(input=block_text("rude")), Guard(input=lambda text, _: text.replace("42", "*"))]
    memory, journal = InMemoryMemory(), InMemoryJournal()
    triage, billing = create_triage(
        [TO_BILLING, "Refused.", TO_BILLING],
        ["1", "2"],
        {"guards": guards},
        memory=memory,
        journal=journal,
    )
    assert (await triage.run("rude", session="other")).agent_name == "triage"
    first = await triage.run("Card 42", session="s")
    second = await triage.run("Again 42", session="s")
    for messages in billing.adapter.requests[1].messages, await memory.load("s"):
        assert [each.text for each in messages if each.role == "user"] == ["Card *", "Again *"]
    assert (await triage.resume(first.run_id)).messages[0].text == "Card *"
    assert (await journal.load(second.run_id))[1][0].messages[0].text == "Again *"
    with pytest.raises(Blocked):
        await triage.run("rude", session="s")


async def test_a_queued_task_is_guarded_for_the_agent_that_has_the_session_when_it_starts():
    guards = [Guard(input=lambda text, _: text.replace("42", "*"))]
    stores = {"memory": InMemoryMemory(), "journal": InMemoryJournal()}
    triage, billing = create_triage([TO_BILLING], ["1", "2"], {"guards": guards}, **stores)
    run_id = await triage.submit_task("Card 42", session="s")
    await triage.run("Hi", session="s")
    assert (await triage.resume(run_id)).agent_name == "billing"
    assert billing.adapter.requests[-1].messages[-1].text == "Card *"


@pytest.mark.parametrize("seed", range(5))
async def test_random_transfers_pauses_and_failures_keep_the_right_agent(seed):
    random, names, expected = Random(seed), {"a", "b", "c"}, ["a"]

    def generate_reply(request):
        assert request.system == f"Be {expected[-1]}."
        targets = random.choices(sorted(names - {expected[-1]}), k=random.randrange(3))
        if random.random() < 0.2:
            return ProviderError("Down.")
        if random.random() < 0.4:
            return "Ok"
        expected.extend(targets[:1])
        return [calls("refund", cents=1), *(calls(f"transfer_to_{name}") for name in targets)]

    def create_root():
        options = {"tools": [create_refund_tool([], requires_confirmation=True)], "max_steps": 99}
        c = create_agent("c", generate_reply, handoffs=["a", "b"], **options)
        b = create_agent("b", generate_reply, handoffs=["a", c], **options)
        return create_agent("a", generate_reply, handoffs=[b, "c"], **options, **stores)

    stores = {"memory": InMemoryMemory(), "journal": InMemoryJournal()}
    for run_id in map(str, range(8)):
        attempt = create_root().run("Hi", session="s", run_id=run_id)
        while True:
            try:
                result = await attempt
            except ProviderError:
                attempt = create_root().resume(run_id)
                continue
            if not result.pending:
                break
            attempt = create_root().resume(run_id, approve=[result.pending[0].id])
        assert result.agent_name == expected[-1]


async def test_each_agent_has_its_own_dynamic_prompt_retriever_and_delegates():
    class Retriever:
        def __init__(self, text):
            self.text = text

        async def retrieve(self, query, context=None):
            return [Document("manual", self.text)]

    def create_options(name):
        return {
            "system_prompt": lambda user: f"{name} for {user}",
            "retriever": Retriever(f"{name} manual"),
            "delegates": [create_agent("clerk", [f"{name} clerk"])],
        }

    billing_script = [calls("delegate_clerk", task="Go"), TO_TRIAGE]
    triage, billing = create_triage(
        [TO_BILLING, "Ok"], billing_script, create_options("billing"), **create_options("triage")
    )
    result = await triage.run("Hi", context="Ada")
    assert results(result.messages)[1].text == "billing clerk"
    for agent in triage, billing:
        request = agent.adapter.requests[-1]
        assert request.system == f"{agent.name} for Ada"
        assert f"{agent.name} manual" in request.messages[0].text


@pytest.mark.parametrize("owner", ["triage", "billing", "spending cap"])
async def test_a_limit_counts_the_whole_run(owner):
    limits = {"limits": Limits(tokens=30)}
    triage, billing = create_triage(
        [TO_BILLING],
        lambda _: calls("unknown"),
        limits if owner == "billing" else {},
        **limits if owner == "triage" else {},
    )
    if owner == "spending cap":
        capped = SpendingCap(InMemoryJournal(), tokens=30).wrap_adapter(triage.adapter)
        triage = replace(triage, adapter=RateLimitedAdapter(capped))
    with pytest.raises(LimitExceeded) as raised:
        await triage.run("Hi")
    assert (len(billing.adapter.requests), raised.value.result.agent_name) == (1, "billing")


async def test_an_endless_cycle_fails_and_names_the_fix():
    triage, _ = create_triage(lambda _: TO_BILLING, lambda _: TO_TRIAGE)
    with pytest.raises(LimitExceeded, match=r"cycle: billing -> triage.*system_prompt") as raised:
        await triage.run("Hi")
    assert (raised.value.limit, raised.value.result.steps) == ("steps", 25)


async def test_an_agent_without_an_output_type_has_that_of_the_first():
    triage, _ = create_triage(
        [TO_BILLING],
        ["Text", '{"cents": 1}'],
        output_type=Receipt,
        output_validator=lambda receipt, _: Receipt(receipt.cents + 1),
    )
    assert (await triage.run("Hi")).output == Receipt(2)


async def test_a_stream_names_the_agent_and_parses_its_output():
    triage, _ = create_triage(
        lambda _: TO_BILLING, lambda _: '{"title": "Two words"}', {"output_type": Ticket}
    )
    async with triage.stream("Hi") as events:
        activated = [event async for event in events if isinstance(event, AgentActivated)]
    assert activated == [AgentActivated("billing", "scripted:model")]
    async with triage.stream("Hi") as events:
        outputs = [output async for output in events.iter_partial_outputs()]
    assert outputs[-2:] == [Ticket("Two"), Ticket("Two words")]


async def test_a_trace_has_one_root_and_the_cost_of_each_agent():
    file = io.StringIO()
    observer = JSONLinesObserver(file, pricing=lambda model, usage: 1.0)
    triage, _ = create_triage([TO_BILLING, "Ok"], [calls("x"), TO_TRIAGE], observers=[observer])
    await triage.run("Hi")
    lines = [json.loads(line) for line in file.getvalue().splitlines()]
    billing, root = [line for line in lines if line["kind"] == "agent"]
    assert (billing["name"], billing["cost"], billing["parent_id"]) == ("billing", 2, root["id"])
    assert (root["name"], root["cost"]) == ("triage", 4)
    parents = [line["parent_id"] for line in lines if line["kind"] == "model"]
    assert parents == [root["id"], billing["id"], billing["id"], root["id"]]


async def test_undo_uses_the_tool_of_the_agent_that_made_each_call():
    undone = []

    def create_tools(name):
        return [create_refund_tool([], undo=lambda cents: undone.append((name, cents)))]

    clerk = create_agent("clerk", [calls("refund", cents=3), "Ok"], tools=create_tools("clerk"))
    triage, _ = create_triage(
        [[calls("refund", cents=1), TO_BILLING]],
        [calls("refund", cents=2), calls("delegate_clerk", task="Go"), "Ok"],
        {"tools": create_tools("billing"), "delegates": [clerk]},
        tools=create_tools("triage"),
        journal=InMemoryJournal(),
    )
    await triage.run("Hi", run_id="run")
    plan = await replace(triage, handoffs=()).undo_run("run", dry_run=True)
    assert [entry.name for entry in plan.failed] == ["clerk", "refund"]
    assert await triage.undo_run("run")
    assert undone == [("clerk", 3), ("billing", 2), ("triage", 1)]


async def test_a_paused_run_needs_its_agent_and_a_session_does_not(caplog):
    effects = []
    tools = [create_refund_tool(effects, requires_confirmation=True)]
    triage, billing = create_triage(
        [TO_BILLING, "Alone."],
        [calls("refund", cents=5), "Ok"],
        {"tools": tools},
        tools=tools,
        journal=InMemoryJournal(),
        memory=InMemoryMemory(),
    )
    paused = await triage.run("Hi", session="s")
    assert [paused.agent_name, (await triage.paused())[0].agent_name] == ["billing"] * 2
    assert await check_runs(triage)
    without_tool = replace(triage, handoffs=[replace(billing, tools=())])
    assert "broken" in str(await check_runs(without_tool))
    approve = [paused.pending[0].id]
    for handoffs in (), [create_agent("sales")]:
        changed = replace(triage, handoffs=handoffs)
        assert "'billing'" in str(await check_runs(changed))
        with pytest.raises(ConfigError, match=r"'billing'.*Add it again"):
            await changed.resume(paused.run_id, approve=approve)
    assert effects == []
    assert (await triage.resume(paused.run_id, approve=approve)).content == "Ok"
    assert (await changed.resume(paused.run_id)).content == "Ok"
    assert (await changed.run("Hi", session="s")).agent_name == "triage"
    assert "'billing' is gone" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"handoffs": [create_agent("agent")]}, "Give it a name="),
        ({"handoffs": [create_agent("a"), create_agent("a")]}, "its own name="),
        ({"handoffs": [create_agent("triage")]}, "its own name="),
        ({"handoffs": [create_agent("Billing Agent")]}, "Rename the agent"),
        ({"handoffs": create_agent("a")}, "must be a list"),
        ({"handoffs": [print]}, "delegates="),
        (
            {"handoffs": [create_agent("a", context_type=Ticket)], "context_type": Receipt},
            "give both the same type",
        ),
    ],
)
def test_a_mistake_in_handoffs_fails_at_construction(options, message):
    with pytest.raises(ConfigError, match=message):
        create_agent("triage", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"handoffs": ["biling"]}, "Correct the name"),
        (
            {"handoffs": [create_agent("a"), create_agent("b", handoffs=[create_agent("a")])]},
            "its own name=",
        ),
        ({"handoffs": [create_agent("a", context_type=Ticket)]}, "'a' has context_type=Ticket"),
        ({"handoffs": [create_agent("a", output_type=Ticket)], "output_type": Receipt}, "union"),
    ],
)
async def test_a_mistake_in_the_graph_fails_before_anything_is_stored(options, message):
    journal = InMemoryJournal()
    with pytest.raises(ConfigError, match=message):
        await create_agent("triage", journal=journal, **options).run("Hi")
    assert await journal.runs() == []
