"""How the cost of each operation on a run grows with ten times the input.

    uv run python benchmarks/run_scaling.py [BENCHMARK ...]

Each function prepares an input of `size`, and returns the operation to time. The journal is SQLite.
The exit status is 1 if ten times the size costs over twenty times the CPU.
"""

import asyncio
from functools import partial

from scaling import LINEAR_BOUND, Comparison, measure_cpu, run_command

from agentskit.core import ChatController, ToolCall
from agentskit.memory import SQLiteJournal
from agentskit.runtime import Agent, Worker, check_runs, step, workflow
from agentskit.testing import ScriptedAdapter
from agentskit.tools import filesystem, tool

BENCHMARKS = {}


def register_benchmark(size):
    def register(prepare):
        async def compare_sizes(directory):
            costs = {}
            for current_size in (1, size, size * 10):  # The first warms the imports.
                journal = SQLiteJournal(directory / f"{current_size}.db")
                operation = await prepare(current_size, journal, directory)
                costs[current_size] = await measure_cpu(operation, 1)
            label = f"{name}: {size * 10:,} / {size:,}"
            return [Comparison(label, costs[size], costs[size * 10], LINEAR_BOUND)]

        BENCHMARKS[name := prepare.__name__.removeprefix("prepare_")] = compare_sizes

    return register


async def add(a: int) -> int:
    """Add one."""
    return a + 1


async def ignore_call() -> None:
    pass


def create_calls(count):
    return [ToolCall(f"call_{index}", "add", {"a": index}) for index in range(count)]


def create_agent(replies, journal=None, **tool_options):
    tools = [tool(add, **tool_options)]
    return Agent(ScriptedAdapter([*replies, "Done."]), tools=tools, journal=journal, max_steps=9999)


async def create_paused_runs(run_count, journal):
    adapter = ScriptedAdapter(lambda _: create_calls(1))
    agent = Agent(adapter, tools=[tool(add, requires_confirmation=True)], journal=journal)
    await asyncio.gather(*(agent.run("Go.", metadata={"tenant": "a"}) for _ in range(run_count)))
    return agent


@register_benchmark(200)
async def prepare_parallel_calls(size, journal, _):
    return partial(create_agent([create_calls(size)], journal).run, "Go.")


@register_benchmark(100)
async def prepare_parallel_calls_in_chat(size, *_):
    return partial(ChatController(create_agent([create_calls(size)])).send, "Go.")


@register_benchmark(200)
async def prepare_parallel_approvals(size, journal, _):
    agent = create_agent([create_calls(size)], journal, requires_confirmation=True)
    result = await agent.run("Go.")
    return partial(agent.resume, result.run_id, approve=[call.id for call in result.pending])


@register_benchmark(200)
async def prepare_steps(size, journal, _):
    return partial(create_agent(create_calls(size), journal).run, "Go.")


@register_benchmark(200)
async def prepare_paused(size, journal, _):
    return (await create_paused_runs(size, journal)).paused


@register_benchmark(200)
async def prepare_check_runs(size, journal, _):
    return partial(check_runs, await create_paused_runs(size, journal))


@register_benchmark(200)
async def prepare_erase_data(size, journal, _):
    return partial((await create_paused_runs(size, journal)).erase_data, metadata={"tenant": "a"})


@register_benchmark(200)
async def prepare_undo_steps(size, journal, _):
    agent = create_agent(create_calls(size), journal, undo=ignore_call)
    return partial(agent.undo_run, (await agent.run("Go.")).run_id)


@register_benchmark(200)
async def prepare_fork_steps(size, journal, _):
    agent = create_agent(create_calls(size), journal)
    return partial(agent.fork_run, (await agent.run("Go.")).run_id, step=size)


@register_benchmark(100)
async def prepare_handoffs(size, journal, _):
    names = ["first", "second"]
    transfers = [ToolCall(f"call_{i}", f"transfer_to_{names[1 - i % 2]}", {}) for i in range(size)]
    adapter = ScriptedAdapter([*transfers, "Done."])
    second = Agent(adapter, name="second", handoffs=["first"])
    first = Agent(adapter, name="first", handoffs=[second], journal=journal, max_steps=9999)
    return partial(first.run, "Go.")


@register_benchmark(100)
async def prepare_delegations(size, journal, _):
    helper = Agent(ScriptedAdapter(lambda _: "Done."), name="helper")
    requests = [ToolCall(f"call_{i}", "delegate_helper", {"task": "Go."}) for i in range(size)]
    agent = Agent(ScriptedAdapter([requests, "Done."]), delegates=[helper], journal=journal)
    return partial(agent.run, "Go.")


@register_benchmark(200)
async def prepare_batch(size, journal, _):
    agent = Agent(ScriptedAdapter(lambda _: "Done."), journal=journal)
    return partial(agent.run_batch, [f"Task {index}" for index in range(size)])


@register_benchmark(200)
async def prepare_submitted_runs(size, journal, _):
    agent = Agent(ScriptedAdapter(lambda _: "Done."), journal=journal)
    run_ids = await asyncio.gather(*(agent.submit_task("Go.") for _ in range(size)))

    async def finish_runs():
        async with Worker([agent]):
            for run_id in run_ids:
                await agent.wait_for_result(run_id)

    return finish_runs


@register_benchmark(300)
async def prepare_workflow_fan_out_replay(size, journal, _):
    @workflow(journal=journal)
    async def fan_out(run) -> bool:
        add_step = step(retry_safe=True)(add)
        await asyncio.gather(*(run.run_step(f"add/{i}", add_step, i) for i in range(size)))
        return await run.request_approval("end", "End?")

    async def run_and_resume():
        await fan_out.resume((await fan_out.run()).run_id, approve=["end"])

    return run_and_resume


@register_benchmark(5_000)
async def prepare_edit_file_matches(size, _, directory):
    (directory / "code.txt").write_text("old = 1\n" * size)
    arguments = {"path": "code.txt", "old": "old", "new": "new", "replace_all": True}
    adapter = ScriptedAdapter([ToolCall("call", "edit_file", arguments), "Done."])

    async def edit_file():
        await Agent(adapter, tools=filesystem(directory, write=True)).run("Go.")
        assert (directory / "code.txt").read_text() == "new = 1\n" * size

    return edit_file


if __name__ == "__main__":
    run_command(BENCHMARKS)
