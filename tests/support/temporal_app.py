"""What worker processes serve. Each effect and each finished model call is a line in a ledger."""

import asyncio
import os
from pathlib import Path

from agentskit.core import Tool, ToolContext
from agentskit.runtime import Agent, EffectNotApplied, step, workflow
from agentskit.temporal import Temporal
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool
from support.agents import by_step


def append_ledger_line(line):
    with Path("ledger").open("a") as ledger:
        ledger.write(f"{line} {os.getpid()}\n")


async def generate_reply(request):
    task, step = request.messages[0].text, len(request.messages) // 2
    append_ledger_line(f"model {task} {step}")
    name = "refund" if task.startswith("refund") else "pay"
    return calls(name) if step == 0 else "Done"


async def pay(_, context):
    append_ledger_line(f"pay {context.run_id} -")
    while Path(f"hold-{os.getpid()}").exists():
        await asyncio.sleep(0.05)
    return "Paid"


tools = [Tool("pay", function=pay), Tool("refund", function=pay, requires_confirmation=True)]
agent = Agent(ScriptedAdapter(generate_reply), name="cashier", tools=tools)


@step
async def charge(context: ToolContext) -> str:
    return await pay(None, context)


@workflow
async def checkout(run) -> list[str]:
    receipt = await run.run_agent("cashier", agent, "pay")
    await run.wait_for_signal("confirmed")
    return [receipt.output, await run.run_step("charge", charge)]


async def release_room(call: ToolContext):
    append_ledger_line(f"release {call.run_id} -")
    while Path(f"hold-{os.getpid()}").exists() and call.run_id.endswith("/b"):
        await asyncio.sleep(0.05)


def find_release(call: ToolContext):
    if f"release {call.run_id} " not in Path("ledger").read_text():
        raise EffectNotApplied


@tool(undo=tool(release_room, reconcile=find_release))
def book_room() -> str:
    return "Booked"


clerk = Agent(by_step(calls("book_room"), "Done"), name="clerk", tools=[book_room])


@workflow(undo_on_failure=True)
async def book_rooms(run, ending: str) -> None:
    for key in "abc":
        await run.run_agent(key, clerk, "Book")
    if ending == "fail":
        raise LookupError("No car is available.")


temporal = Temporal(
    os.environ.get("TEMPORAL_ADDRESS", ""),
    prefix=os.environ.get("PREFIX", ""),
    heartbeat=float(os.environ.get("HEARTBEAT", "30")),
)
rooms_runtime = temporal.runtime(book_rooms)
runtime, checkout_runtime = temporal.runtime(agent), temporal.runtime(checkout)
