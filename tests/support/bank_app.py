"""An agent with every kind of user hook, whose run pauses once. `main` resumes that run."""

import pickle
import sys
from dataclasses import dataclass, replace

import pandas as pd
from pydantic import BaseModel

from agentskit.core import ConfigError, File, Message, Text, ToolContext
from agentskit.memory import SQLiteJournal
from agentskit.runtime import Agent, Blocked, Guard
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool

TASK = Message.user("Refund me", File(b"ssn\n111-22-3333", "text/csv"))
REPLIES = [
    [calls("refund", cents=5), calls("refund", cents=500), calls("tip", cents=1)],
    [calls("list_orders", ids="[1, 2]"), calls("delegate_clerk", task="Look up")],
    '{"value": {"cents": "many"}}',
    '{"value": {"cents": 999}}',
    '{"value": {"cents": 305, "note": "Paid in two parts"}}',
]


@dataclass
class Customer:
    name: str
    limit_cents: int = 100


class Receipt(BaseModel):
    cents: int
    note: str = ""


class Declined(BaseModel):
    """Nothing was paid."""


class Stamp:
    async def wrap_model_call(self, request, context, call_next):
        return await call_next(replace(request, system=f"{request.system} [{context.name}]"))

    async def wrap_tool_call(self, call, context, call_next):
        result = await call_next(call)
        return replace(result, parts=(Text(f"{context.name}: "), *result.parts))


class Toolbox:
    def __init__(self, *tools):
        self.tools = tools

    async def list_tools(self, context):
        return self.tools


def redact_ssn(text, context):
    return text.replace("111-22-3333", "[ssn]")


def cap_refunds(call, context):
    if call.arguments.get("cents", 0) > 1000:
        raise Blocked("Over the cap.")


def exceeds_limit(call, context):
    return call.arguments["cents"] > context.limit_cents


def validate_receipt(output, context):
    if output.cents > 305:
        raise ValueError(f"{context.name} was paid less.")
    return Receipt(cents=output.cents, note=output.note.upper())


def create_agent(effects, journal=None):
    """`effects` gets each payment, and each call of the prompt function."""

    @tool(requires_confirmation=exceeds_limit)
    def refund(cents: int, caller: ToolContext[Customer]) -> str:
        """Refund an order."""
        effects.append(cents)
        return f"Paid {cents} to {caller.context.name}, 111-22-3333."

    @tool(requires_confirmation=exceeds_limit)
    def tip(cents: int) -> str:
        """Give a tip."""
        return "Tipped."

    @tool
    def list_orders(ids: list[int]):
        """List orders."""
        return pd.DataFrame({"id": ids})

    def create_prompt(context):
        effects.append("prompt")
        return f"You serve {context.name}."

    def generate_reply(request):
        assert request.system == "You serve Ada. [Ada]"
        return REPLIES[sum(message.role == "assistant" for message in request.messages)]

    return Agent(
        ScriptedAdapter(generate_reply),
        context_type=Customer,
        system_prompt=create_prompt,
        tools=[tip, list_orders, Toolbox(refund)],
        delegates=[Agent(ScriptedAdapter(lambda _: "It is 111-22-3333."), name="clerk")],
        middleware=[Stamp()],
        guards=[Guard(input=redact_ssn, tool=cap_refunds, result=redact_ssn)],
        output_type=Receipt | Declined,
        output_validator=validate_receipt,
        journal=journal,
    )


async def resume_with_edits(runtime):
    """Try two bad edits of the pending call, and then a good one."""
    options = {"context": Customer("Ada"), "approve": ["call_1_2"]}
    errors = []
    for cents in "many", 5000:
        try:
            await runtime.resume("run", **options, arguments={"call_1_2": {"cents": cents}})
        except ConfigError as error:
            errors.append(str(error))
    edits = {"call_1_2": {"cents": 300}}
    async with runtime.resume_stream("run", **options, arguments=edits) as events:
        partials = [output async for output in events.iter_partial_outputs()]
        result = await events.result()
    restored = await runtime.resume("run", context=Customer("Ada"))
    return {"errors": errors, "partials": partials, "result": result, "restored": restored}


async def main(path):
    effects = []
    async with SQLiteJournal(path) as journal:
        outcome = await resume_with_edits(create_agent(effects, journal))
    sys.stdout.buffer.write(pickle.dumps((outcome, effects)))
