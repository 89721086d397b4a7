"""Two agents that hand a conversation to each other. Each has a tool and a delegate of one name."""

import os
import signal
from dataclasses import dataclass

from agentskit.memory import SQLiteJournal, SQLiteMemory
from agentskit.runtime import Agent, Guard
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool

TASK = "Refund card 4242"
BILLING_REPLIES = {
    "transfer_to_billing": calls("pay", cents=5),
    "pay": calls("delegate_clerk", task="File it"),
    "delegate_clerk": '{"cents": 5}',
    "Again": '{"cents": 0}',
    "Bye": calls("transfer_to_triage"),
}


@dataclass
class Receipt:
    cents: int


class Toolbox:
    def __init__(self, *tools):
        self.tools = tools

    async def list_tools(self, context):
        return self.tools


def get_last_input(request):
    """The name of the tool that has just returned, or else the user's text."""
    last = request.messages[-1]
    return last.parts[0].name if last.role == "tool" else last.text


def create_options(name, effects):
    @tool(requires_confirmation=True, undo=lambda cents: effects.remove((name, cents)))
    def pay(cents: int) -> str:
        """Pay the customer."""
        effects.append((name, cents))
        return f"{name} paid."

    return {
        "name": name,
        "system_prompt": lambda user: f"You are {name}, serving {user}.",
        "tools": [Toolbox(pay)],
        "delegates": [Agent(ScriptedAdapter(lambda _: f"{name} filed."), name="clerk")],
    }


def create_triage(effects, is_killed=False, **options):
    """With `is_killed`, the process dies at the first request to the billing agent."""

    def reply_as_billing(request):
        if is_killed:
            os.kill(os.getpid(), signal.SIGKILL)
        assert request.system == "You are billing, serving Ada."
        assert "4242" not in request.messages[0].text
        return BILLING_REPLIES[get_last_input(request)]

    def reply_as_triage(request):
        assert request.system == "You are triage, serving Ada."
        is_handed_back = get_last_input(request) == "transfer_to_triage"
        return "Goodbye." if is_handed_back else calls("transfer_to_billing")

    billing = Agent(
        ScriptedAdapter(reply_as_billing),
        handoffs=["triage"],
        guards=[Guard(input=lambda text, _: text.replace("4242", "****"))],
        output_type=Receipt,
        **create_options("billing", effects),
    )
    adapter = ScriptedAdapter(reply_as_triage)
    return Agent(adapter, handoffs=[billing], **create_options("triage", effects), **options)


async def run_until_killed(path):
    from agentskit.runtime.durable import _writer

    _writer.LEASE_SECONDS = 0.5
    async with SQLiteJournal(path) as journal, SQLiteMemory(path) as memory:
        triage = create_triage([], is_killed=True, journal=journal, memory=memory)
        await triage.run(TASK, run_id="run", session="s", context="Ada")


async def assert_conversation_continues(runtime, paused, effects):
    """Approve the billing agent's call, and take the session through two more turns."""
    assert (paused.status, paused.agent_name, effects) == ("paused", "billing", [])
    result = await runtime.resume(paused.run_id, approve=[paused.pending[0].id], context="Ada")
    assert (result.agent_name, result.output, effects) == ("billing", Receipt(5), [("billing", 5)])
    assert result.messages[-2].parts[0].text == "billing filed."
    assert (await runtime.resume(paused.run_id, context="Ada")).output == Receipt(5)
    later = [await runtime.run(text, session="s", context="Ada") for text in ("Again", "Bye")]
    answers = [(each.agent_name, each.output) for each in later]
    assert answers == [("billing", Receipt(0)), ("triage", "Goodbye.")]
