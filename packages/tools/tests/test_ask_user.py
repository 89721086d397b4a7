import pytest

from agentskit.core import ChatController
from agentskit.memory import InMemoryJournal
from agentskit.runtime import Agent, Blocked, Guard
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import create_ask_user_tool


def create_agent(*replies):
    tools = [create_ask_user_tool()]
    return Agent(ScriptedAdapter(list(replies)), tools=tools, journal=InMemoryJournal())


@pytest.mark.parametrize("options", [{}, {"choices": ["Aisle", "Window"]}])
async def test_a_question_pauses_the_run_until_it_is_answered(options):
    agent = create_agent(calls("ask_user", question="Which seat?", **options), "Booked.")
    paused = await agent.run("Book a seat")
    [call] = paused.pending
    assert (call.name, call.reason) == ("ask_user", "external")
    assert call.arguments == {"question": "Which seat?", **options}
    result = await agent.resume(paused.run_id, results={call.id: "Middle"})
    assert (result.messages[-2].parts[0].text, result.content) == ("Middle", "Booked.")


@pytest.mark.parametrize("arguments", [{}, {"question": ""}, {"question": "A?", "choices": "a"}])
async def test_an_invalid_question_goes_back_to_the_model(arguments):
    result = await create_agent(calls("ask_user", **arguments), "Sorry.").run("Book a seat")
    assert result.status == "completed"
    assert "Invalid arguments" in result.messages[-2].parts[0].text


def redact_card(text, context):
    if text == "attack":
        raise Blocked("Not allowed.")
    return text.replace("4242", "*")


@pytest.mark.parametrize("has_journal", [True, False])
@pytest.mark.parametrize("asker", ["agent", "delegate", "handoff"])
@pytest.mark.parametrize(
    ("answer", "expected"),
    [("Card 4242", "Card *"), ("attack", "The user's answer was blocked. Not allowed.")],
)
async def test_input_guards_see_the_answer(answer, expected, asker, has_journal):
    model = ScriptedAdapter([calls("ask_user", question="Which card?"), "Paid."])
    tools, journal = [create_ask_user_tool()], InMemoryJournal() if has_journal else None
    cashier = Agent(model, name="cashier", tools=tools)
    first_model, options = {
        "agent": (model, {"tools": tools}),
        "delegate": (
            ScriptedAdapter([calls("delegate_cashier", task="Pay"), "Paid."]),
            {"delegates": [cashier]},
        ),
        "handoff": (ScriptedAdapter([calls("transfer_to_cashier")]), {"handoffs": [cashier]}),
    }[asker]
    agent = Agent(first_model, guards=[Guard(input=redact_card)], journal=journal, **options)
    await (chat := ChatController(agent)).send("Pay")
    await chat.resolve(chat.state.pending[0].id, answer)
    assert model.requests[-1].messages[-1].parts[0].text == expected
    assert chat.state.result.content == "Paid."
    for run in await journal.runs() if journal else ():
        assert answer not in repr(await journal.load(run.run_id))


@pytest.mark.parametrize(
    ("answer", "expected"), [("Visa", "cashier"), ("4242", "agent"), ("attack", "agent")]
)
async def test_a_handoff_does_not_carry_an_answer_past_the_next_agents_guards(answer, expected):
    model = ScriptedAdapter(
        [calls("ask_user", question="Which card?"), calls("transfer_to_cashier"), "Done."]
    )
    cashier = Agent(model, name="cashier", guards=[Guard(input=redact_card)])
    tools = [create_ask_user_tool()]
    agent = Agent(model, tools=tools, handoffs=[cashier], journal=InMemoryJournal())
    paused = await agent.run("Pay")
    result = await agent.resume(paused.run_id, results={paused.pending[0].id: answer})
    assert result.agent_name == expected
