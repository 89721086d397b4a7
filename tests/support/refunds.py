"""A support agent with parallel tools, a delegate and an approval, as a process to kill or race.

python -m support.refunds crash|race KIND ADDRESS LEDGER RUN_ID [BOUNDARY]
"""

import asyncio
import os
import signal
import sys
from pathlib import Path

import agentskit.memory
from agentskit.core import ConflictError, Tool
from agentskit.runtime import Agent
from agentskit.testing import calls
from support.agents import by_step

TASK = "Refund order 7"


class Shop:
    """Each effect is a line in the ledger, a file that outlives any process."""

    def __init__(self, kind, address, ledger):
        self.ledger = Path(ledger)
        self.memory = getattr(agentskit.memory, f"{kind}Memory")(address)
        self.journal = getattr(agentskit.memory, f"{kind}Journal")(address)
        first = [calls("email"), calls("ticket"), calls("delegate_billing", task="Pay back")]
        self.models = [by_step(first, calls("close"), "Done."), by_step(calls("refund"), "Paid.")]
        billing = Agent(self.models[1], tools=[self.tool("refund", requires_confirmation=True)])
        self.agent = Agent(
            self.models[0],
            tools=[self.tool("email"), self.tool("ticket"), self.tool("close")],
            delegates={"billing": billing},
            memory=self.memory,
            journal=self.journal,
        )

    def tool(self, name, **flags):
        async def function(arguments, context):
            return self.carry_out(name)

        return Tool(name, function=function, **flags)

    def carry_out(self, name):
        with self.ledger.open("a") as ledger:
            ledger.write(f"{name}\n")
        return f"{name} done"

    def effects(self):
        return sorted(self.ledger.read_text().split()) if self.ledger.exists() else []

    async def see_through(self, run_id):
        """Bring a run to its end from wherever it is, as an operator would."""
        state, _ = await self.journal.load(run_id)
        if state:
            result = await self.agent.resume(run_id, takeover=True)
        else:
            result = await self.agent.run(TASK, session=run_id, run_id=run_id)
        while result.pending:
            approve = [call.id for call in result.pending if call.reason == "approval"]
            # The operator looks in the ledger, and does by hand what is not there.
            results = {
                call.id: f"{call.name} done"
                if call.name in self.effects()
                else self.carry_out(call.name)
                for call in result.pending
                if call.reason == "outcome unknown"
            }
            result = await self.agent.resume(run_id, approve=approve, results=results)
        return result

    def die_at(self, boundary):
        """There is a boundary just before each append to the journal, and one just after."""
        append, passed = self.journal.append, iter(range(boundary))

        def pass_or_die():
            if next(passed, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)

        async def mortal_append(*arguments, **options):
            pass_or_die()
            version = await append(*arguments, **options)
            pass_or_die()
            return version

        self.journal.append = mortal_append


async def main(mode, kind, address, ledger, run_id, boundary=None):
    shop = Shop(kind, address, ledger)
    if mode == "crash":
        shop.die_at(int(boundary))
        await shop.see_through(run_id)
        return
    [paused] = await shop.agent.paused(run_id)
    print("ready", flush=True)
    sys.stdin.readline()
    try:
        print((await shop.agent.resume(run_id, approve=[paused.pending[0].id])).status)
    except ConflictError:
        print("conflict")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
