"""Random runs, interrupted at random, end as if nothing had happened."""

import asyncio
import itertools
from collections import Counter
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from agentskit.core import (
    ConflictError,
    LimitExceeded,
    Message,
    StorageError,
    Tool,
    ToolCall,
)
from agentskit.memory import InMemoryJournal, InMemoryMemory
from agentskit.runtime import Agent, Limits
from agentskit.testing import ScriptedAdapter
from support.agents import assert_every_call_has_its_result

# A plan is a list of replies, and a reply a list of calls. A call is one of `KINDS`, a tuple of
# them for a script to make together, or a delegate's plan.
KINDS = st.sampled_from(["plain", "gated", "denied", "external"])


def plans_of(call):
    return st.lists(st.lists(call, min_size=1, max_size=3), min_size=1, max_size=2)


CALLS = KINDS | st.lists(KINDS, min_size=1, max_size=3).map(tuple)
PLANS = plans_of(CALLS | plans_of(CALLS | plans_of(CALLS)))
TROUBLES = ["cancel", "takeover", "limit", "blip", "outage", "lost answer", "memory"]
INTERRUPTIONS = st.lists(st.tuples(st.sampled_from(TROUBLES), st.integers(0, 60)), max_size=8)
ANY = {"type": "object"}


class Faulty:
    """A store whose appends fail as `trouble` says, from the `at`-th on."""

    def __init__(self, store, trouble, at):
        self.store, self.trouble, self.at = store, trouble, at
        self.load = store.load
        self.appends = itertools.count()

    async def append(self, *arguments, expected):
        number = next(self.appends)
        await asyncio.sleep(0)
        if (number, self.trouble) == (self.at, "blip"):
            raise StorageError("Unreachable.")
        if number >= self.at and self.trouble == "outage":
            raise StorageError("Unreachable.")
        version = await self.store.append(*arguments, expected=expected)
        if (number, self.trouble) == (self.at, "lost answer"):
            raise StorageError("Unreachable.")
        return version


class World:
    def __init__(self, plan):
        self.plans = {"top": plan}
        self.effects = Counter()
        self.approved = set()
        self.excused = set()
        self.journal, self.memory = InMemoryJournal(), InMemoryMemory()
        self.tools = {
            "plain": Tool("plain", "", ANY, self.act),
            "gated": Tool("gated", "", ANY, self.act_if_approved, requires_confirmation=True),
            "denied": Tool("denied", "", ANY, self.act_if_approved, requires_confirmation=True),
            "external": Tool("external", "", ANY),
            "script": Tool("script", "", ANY, self.script, retry_safe=True),
        }

    async def act(self, arguments, context):
        self.effects[arguments["name"]] += 1
        for _ in range(len(self.effects) % 4 * 3):
            await asyncio.sleep(0)
        return "done"

    async def act_if_approved(self, arguments, context):
        if arguments["name"] not in self.approved:
            self.effects["unapproved"] += 1
        return await self.act(arguments, context)

    async def script(self, arguments, context):
        inner = [
            context.call(self.tools[kind], {"name": f"{arguments['name']}.{n}"})
            for n, kind in enumerate(arguments["kinds"])
        ]
        return [result.text for result in await asyncio.gather(*inner)]

    def reply(self, request):
        task, step = request.messages[0].text, len(request.messages) // 2
        if step == len(self.plans[task]):
            return f"Finished {task}"
        return [self.call(f"{task}.{step}.{n}", c) for n, c in enumerate(self.plans[task][step])]

    def call(self, name, kind):
        if isinstance(kind, list):
            self.plans[name] = kind
            return ToolCall("", "delegate_helper", {"task": name})
        if isinstance(kind, tuple):
            return ToolCall("", "script", {"name": name, "kinds": list(kind)})
        return ToolCall("", kind, {"name": name})

    def agent(self, trouble=None, at=0):
        delegates = {}
        tools = list(self.tools.values())
        delegates["helper"] = Agent(ScriptedAdapter(self.reply), tools=tools, delegates=delegates)
        return replace(
            delegates["helper"],
            journal=Faulty(self.journal, trouble, at % 8),
            memory=Faulty(self.memory, "lost answer" if trouble == "memory" else None, 0),
            limits=Limits(tokens=1 + at * 3 if trouble == "limit" else None),
        )

    def decide(self, pending):
        decisions = {"approve": [], "deny": [], "results": {}}
        for call in pending:
            name = call.arguments["name"]
            if call.reason == "outcome unknown" and name not in self.effects:
                self.excused.add(name)
            if call.reason != "approval":
                decisions["results"][call.id] = "done"
            elif call.name == "gated":
                self.approved.add(name)
                decisions["approve"].append(call.id)
            else:
                decisions["deny"].append(call.id)
        return decisions

    async def see_through(self, interruptions):
        """Each attempt stands for a new process, which decides on some of what is pending."""
        pending, displaced = (), []
        for trouble, at in [*interruptions, *[(None, 99)] * 40]:
            agent = self.agent(trouble, at)
            if (await self.journal.load("r"))[0]:
                work = agent.resume("r", takeover=True, **self.decide(pending[: at + 1]))
            else:
                work = agent.run("top", session="s", run_id="r")
            attempt, pending = asyncio.create_task(work), ()
            if trouble in {"cancel", "takeover"}:
                for _ in range(at):
                    await asyncio.sleep(0)
                if trouble == "cancel":
                    attempt.cancel()
                displaced.append(attempt)
                continue
            try:
                result = await attempt
            except StorageError, ConflictError, LimitExceeded:
                await asyncio.gather(*displaced, return_exceptions=True)
                continue
            if result.status == "completed":
                for end in await asyncio.gather(*displaced, return_exceptions=True):
                    assert not isinstance(end, Exception) or isinstance(end, ConflictError)
                return result
            pending = result.pending
        raise AssertionError("The run never completed.")

    async def history(self):
        return [Message(message.role, message.parts) for message in await self.memory.load("s")]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(PLANS, INTERRUPTIONS)
async def test_no_interruption_loses_or_repeats_work_or_leaves_anything_running(
    monkeypatch, plan, interruptions
):
    monkeypatch.setattr("agentskit.runtime.durable._writer.MAX_OUTAGE_SECONDS", 0)
    loop, tasks = asyncio.get_running_loop(), asyncio.all_tasks()
    calm, troubled = World(plan), World(plan)
    expected = await calm.see_through([])
    result = await troubled.see_through(interruptions)

    assert set(troubled.effects.values()) <= {1}
    assert "unapproved" not in troubled.effects
    assert troubled.effects.keys() | troubled.excused == calm.effects.keys()
    assert await troubled.history() == await calm.history()
    assert_every_call_has_its_result(await troubled.history())
    assert (result.usage, result.steps) == (expected.usage, expected.steps)
    assert asyncio.all_tasks() == tasks
    assert all(timer.cancelled() for timer in loop._scheduled)
