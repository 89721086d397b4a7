"""The agents, pipeline and workflows under test, and the operator who decides for them."""

import asyncio
import random

from agentskit.core import ToolContext, ToolResult
from agentskit.flow import Edge, Flow, Node, Pipeline
from agentskit.runtime import Agent, EffectNotApplied, step, workflow
from agentskit.sandbox import code_mode
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool

from .ledger import AGENT_SCENARIOS, RECONCILED_EFFECTS, SIGNAL_COUNT, TIMER_SECONDS, get_scenario

SCRIPT = """\
results = [await write_effect(job='{job}', effect='s0')]
results.append(await write_reconciled(job='{job}', effect='s1'))
results.append(await write_gated(job='{job}', effect='gated'))
results.append(await write_keyed(job='{job}', effect='keyed'))
results.append(await write_effect(job='{job}', effect='s2'))
print(results)"""


async def generate_reply(request):
    await asyncio.sleep(random.uniform(0, 0.02))
    scenario, job = request.messages[0].text.split()[:2]

    def build_call(effect):
        name = {"gated": "write_gated", "keyed": "write_keyed"}.get(effect, "write_effect")
        name = "write_reconciled" if effect in RECONCILED_EFFECTS else name
        return calls(name, job=job, effect=effect)

    replies = {
        "plain": [[*map(build_call, ["a", "b", "keyed"])], build_call("c")],
        "delegate": [
            [build_call("a"), calls("delegate_child", task=f"child {job}")],
            build_call("b"),
        ],
        "child": [*map(build_call, ["child_a", "gated", "child_b"])],
        "script": [calls("run_script", code=SCRIPT.format(job=job))],
    }.get(scenario, [*map(build_call, ["a", "gated", "b"])])
    reply_count = sum(message.role == "assistant" for message in request.messages)
    if reply_count < len(replies):
        return replies[reply_count]
    parts = (part for message in request.messages for part in message.parts)
    return " ".join(part.text for part in parts if isinstance(part, ToolResult))


def build_runtimes(ledger, memory, journal):
    """The runtime of each scenario."""

    async def apply_effect(job: str, effect: str, idempotency_key=None) -> str:
        await asyncio.sleep(random.uniform(0, 0.03))
        ledger.append_entry(job, "effect", effect, idempotency_key)
        await asyncio.sleep(random.uniform(0, 0.03))
        return f"ok:{effect}"

    async def write_effect(job: str, effect: str) -> str:
        """Apply an effect that is not idempotent."""
        return await apply_effect(job, effect)

    async def write_keyed(job: str, effect: str, call: ToolContext) -> str:
        """Apply an effect that the ledger deduplicates by its idempotency key."""
        return await apply_effect(job, effect, call.idempotency_key)

    async def find_effect(job: str, effect: str) -> str:
        is_applied = bool(ledger.read_entries(job, "effect", effect))
        ledger.append_entry(job, "reconciled", effect, is_applied)
        if not is_applied:
            raise EffectNotApplied
        return f"ok:{effect}"

    async def write_reconciled(job: str, effect: str) -> str:
        """Apply an effect that is not idempotent, and can be looked up."""
        return await apply_effect(job, effect)

    steps = (
        step(write_effect),
        step(retry_safe=True)(write_keyed),
        step(reconcile=find_effect)(write_reconciled),
    )
    tools = [
        tool(write_reconciled, reconcile=find_effect),
        tool(write_effect),
        tool(name="write_gated", requires_confirmation=True)(write_effect),
        tool(retry_safe=True)(write_keyed),
    ]
    adapter = ScriptedAdapter(generate_reply)
    child = Agent(adapter, name="child", tools=tools)
    agent = Agent(
        adapter, tools=[*tools, code_mode(tools)], delegates=[child], memory=memory, journal=journal
    )
    return {
        **dict.fromkeys(AGENT_SCENARIOS, agent),
        "pipeline": build_flow(apply_effect, child, journal),
        **build_workflows(*steps, child, journal),
    }


def build_flow(apply_effect, agent, journal):
    async def run_node(task):
        key = task.run_id if task.node.retries else None
        return await apply_effect(task.input.split()[1], task.node.id, key)

    edges = ["first agent", "first keyed", "agent review", "keyed review", "review last"]
    pipeline = Pipeline(
        nodes=[
            Node(id="first", function="run_node"),
            Node(id="agent"),
            Node(id="keyed", function="run_node", retries=3),
            Node(id="review", kind="approval"),
            Node(id="last", function="run_node"),
        ],
        edges=[Edge(source=source, target=target) for source, target in map(str.split, edges)],
    )
    return Flow(pipeline, lambda node: agent, functions={"run_node": run_node}, journal=journal)


def build_workflows(write_effect, write_keyed, write_reconciled, agent, journal):
    def write(run, task, effect, function=write_effect):
        function = write_reconciled if effect in RECONCILED_EFFECTS else function
        return run.run_step(effect, function, task.split()[1], effect)

    @workflow
    async def nested(run, task: str) -> str:
        await run.sleep_for("delay", TIMER_SECONDS["long"])
        return await write(run, task, "nested")

    @workflow(journal=journal, children=[agent, nested])
    async def fan_out(run, task: str) -> str:
        async def run_child(key, child, child_task):
            return (await run.run_agent(key, child, child_task)).content

        results = await asyncio.gather(
            *(write(run, task, f"w{index}") for index in range(2)),
            write(run, task, "keyed", write_keyed),
            run_child("agent", agent, f"child {task.split()[1]}"),
            run_child("workflow", nested, task),
        )
        if await run.request_approval("publish", "Publish?"):
            results.append(await write(run, task, "published"))
        return " ".join(results)

    @workflow(journal=journal)
    async def timers(run, task: str) -> str:
        async def write_later(name):
            await run.sleep_for(f"sleep/{name}", TIMER_SECONDS[name])
            return await write(run, task, name)

        first = await write(run, task, "start")
        return " ".join([first, *await asyncio.gather(*map(write_later, TIMER_SECONDS))])

    @workflow(journal=journal)
    async def signals(run, task: str) -> str:
        results = [
            await write(run, task, f"signal{index}_{await run.wait_for_signal('next')}")
            for index in range(SIGNAL_COUNT)
        ]
        try:
            await run.wait_for_signal("next", timeout=TIMER_SECONDS["long"])
        except TimeoutError:
            results.append(await write(run, task, "timeout"))
        return " ".join(results)

    return {"fan_out": fan_out, "timers": timers, "signals": signals}


def build_task(job):
    """The task and options that start the job's run."""
    scenario = get_scenario(job)
    session = {"session": job} if scenario in AGENT_SCENARIOS else {}
    return f"{scenario} {job}", {"run_id": job, **session}


async def resolve_result(runtime, ledger, job, result):
    """Decide on each pending call and resume. Return whether the run has completed.

    An unknown outcome is resolved from the ledger, and its effect is never applied here.
    """
    while result.status == "paused" and result.pending:
        approve, results = [], {}
        for call in result.pending:
            name = call.arguments.get("effect", call.id)
            if call.reason == "approval":
                ledger.append_entry(job, "approval", name)
                approve.append(call.id)
            else:
                is_applied = bool(ledger.read_entries(job, "effect", name))
                ledger.append_entry(job, "unknown", name, is_applied)
                results[call.id] = f"ok:{name}"
        result = await runtime.resume(job, approve=approve, results=results)
    if result.status == "completed":
        nodes = getattr(result, "nodes", {}).values()
        answer = " ".join(sorted(node.output for node in nodes)) if nodes else result.content
        ledger.append_entry(job, "answer", answer)
    return result.status == "completed"
