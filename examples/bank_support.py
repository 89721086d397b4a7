"""A bank's support agent: typed context, a dynamic prompt, structured output and approval.

    python examples/bank_support.py ask "I lost my card, and payment 7 is not mine."
    python examples/bank_support.py pending
    python examples/bank_support.py approve RUN_ID      # or: deny RUN_ID "the reason"
    python examples/bank_support.py resume RUN_ID       # after a failure or a crash

A small refund is paid at once. A large one waits for an operator, who approves it from another
process. AGENTSKIT_MODEL chooses the model. Runs and history are in bank.db.
"""

import asyncio
import os
import sys
from dataclasses import dataclass

from pydantic import BaseModel, Field

from agentskit.adapters import adapter_for, default_model
from agentskit.core import AgentsKitError, RunResult, ToolCall, ToolContext, ToolError
from agentskit.memory import SQLiteJournal, SQLiteMemory
from agentskit.runtime import Agent
from agentskit.tools import tool

MAX_UNAPPROVED_CENTS = 1000


@dataclass
class Customer:
    """The logged-in customer. Tools get it, so the model cannot name another account."""

    id: str
    name: str
    balance_cents: int
    payment_cents: dict[int, int]


class Advice(BaseModel):
    """How the request ended."""

    reply: str = Field(description="What to tell the customer.")
    risk: int = Field(description="The risk of fraud.", ge=0, le=10)


def create_prompt(customer: Customer) -> str:
    return (
        f"You are a bank's support agent, talking to {customer.name}. "
        "Block a card that is lost, and refund a payment that the customer did not make."
    )


@tool(retry_safe=True)
def get_account(caller: ToolContext[Customer]) -> dict[str, object]:
    """Get the balance and the recent payments by id, in cents."""
    return {"balance": caller.context.balance_cents, "payments": caller.context.payment_cents}


@tool(retry_safe=True)
def block_card(caller: ToolContext[Customer]) -> str:
    """Block the customer's card."""
    print(f"Blocking the card of {caller.context.id}")
    return "The card is blocked."


def is_large_refund(call: ToolCall, customer: Customer) -> bool:
    return customer.payment_cents.get(call.arguments["payment_id"], 0) > MAX_UNAPPROVED_CENTS


@tool(requires_confirmation=is_large_refund)
def refund_payment(payment_id: int, caller: ToolContext[Customer]) -> str:
    """Refund a payment in full."""
    if (cents := caller.context.payment_cents.get(payment_id)) is None:
        raise ToolError(f"This customer has no payment {payment_id}.")
    print(f"Refunding {cents} cents, with idempotency key {caller.idempotency_key}")
    return f"Refunded {cents} cents."


agent = Agent(
    adapter_for(os.environ.get("AGENTSKIT_MODEL") or default_model() or "local"),
    name="bank",
    context_type=Customer,
    system_prompt=create_prompt,
    tools=[get_account, block_card, refund_payment],
    output_type=Advice,
    memory=SQLiteMemory("bank.db"),
    journal=SQLiteJournal("bank.db"),
)


def print_result(result: RunResult[Advice]) -> None:
    for call in result.pending:
        print(f"{result.run_id} waits for {call.reason}: {call.name} {call.arguments}")
    if result.status == "completed":
        print(repr(result.output))


async def main(arguments: list[str]) -> None:
    customer = Customer("customer-12", "Ada", 12_345, {6: 450, 7: 2500})
    paused = {run.run_id: run for run in await agent.paused()}
    match arguments:
        case ["ask", question]:
            print_result(await agent.run(question, session=customer.id, context=customer))
        case ["pending"]:
            for run in paused.values():
                print_result(run)
        case ["approve", run_id] if run_id in paused:
            call_ids = [call.id for call in paused[run_id].pending]
            print_result(await agent.resume(run_id, approve=call_ids, context=customer))
        case ["deny", run_id, reason] if run_id in paused:
            reasons = {call.id: reason for call in paused[run_id].pending}
            print_result(await agent.resume(run_id, deny=reasons, context=customer))
        case ["resume", run_id]:
            print_result(await agent.resume(run_id, context=customer))
        case ["approve" | "deny", run_id, *_] if run_id not in paused:
            sys.exit(f"The run {run_id} is not waiting for a decision.")
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    try:
        asyncio.run(main(sys.argv[1:]))
    except AgentsKitError as error:
        sys.exit(f"{error}\nTo go on: resume {error.run_id}" if error.run_id else str(error))
