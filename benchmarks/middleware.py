"""Time a step with typed context, a dynamic prompt and three middlewares, beside Pydantic AI.

    uv run python benchmarks/middleware.py [--rounds 5]

Each side runs in its own process against an in-process model that calls one tool 20 times. Figures
are medians of CPU time; every hook's calls are counted. Exits 1 if the ratio is under its target.
"""

import argparse
import asyncio
import statistics
import subprocess
import sys
import time
from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import dataclass

from peers import QUIET, python_for

TARGET_RATIO = 5.0
TOOL_CALL_COUNT = 20
STEP_COUNT = TOOL_CALL_COUNT + 1
RUN_COUNT = 10


@dataclass
class User:
    name: str
    counts: Counter


def create_ours():
    from agentskit.core import Done, Message, ToolCall, ToolContext, Usage
    from agentskit.runtime import Agent
    from agentskit.tools import tool

    class Model:
        @asynccontextmanager
        async def stream(self, request):
            async def generate_chunks():
                assert request.system == "Serve Ada."
                index = len(request.messages) // 2
                call = ToolCall(f"call_{index}", "add", {"a": index, "b": 1})
                reply = Message.assistant(call if index < TOOL_CALL_COUNT else "Done.")
                yield Done(reply, usage=Usage(1, 1))

            chunks = generate_chunks()
            yield chunks
            await chunks.aclose()

    class Count:
        async def wrap_model_call(self, request, context, call_next):
            context.counts["model hook"] += 1
            return await call_next(request)

        async def wrap_tool_call(self, call, context, call_next):
            context.counts["tool hook"] += 1
            return await call_next(call)

    @tool
    async def add(caller: ToolContext[User], a: int, b: int) -> int:
        """Add two numbers."""
        caller.context.counts["tool"] += 1
        return a + b

    async def create_prompt(user):
        return f"Serve {user.name}."

    agent = Agent(
        Model(),
        context_type=User,
        system_prompt=create_prompt,
        tools=[add],
        middleware=[Count(), Count(), Count()],
    )
    return lambda user: agent.run("Add", context=user)


def create_pydantic_ai():
    from pydantic_ai import Agent, ModelResponse, RunContext, TextPart, ToolCallPart
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_ai.models.function import FunctionModel
    from pydantic_ai.usage import RequestUsage

    async def generate_reply(messages, info):
        assert info.instructions == "Serve Ada."
        index = len(messages) // 2
        call = ToolCallPart("add", {"a": index, "b": 1}, f"call_{index}")
        part = call if index < TOOL_CALL_COUNT else TextPart("Done.")
        return ModelResponse([part], usage=RequestUsage(input_tokens=1, output_tokens=1))

    class Count(AbstractCapability):
        async def wrap_model_request(self, ctx, *, request_context, handler):
            ctx.deps.counts["model hook"] += 1
            return await handler(request_context)

        async def wrap_tool_execute(self, ctx, *, call, tool_def, args, handler):
            ctx.deps.counts["tool hook"] += 1
            return await handler(args)

    async def add(ctx: RunContext[User], a: int, b: int) -> int:
        """Add two numbers."""
        ctx.deps.counts["tool"] += 1
        return a + b

    async def create_prompt(ctx: RunContext[User]):
        return f"Serve {ctx.deps.name}."

    agent = Agent(
        FunctionModel(generate_reply),
        deps_type=User,
        instructions=create_prompt,
        tools=[add],
        capabilities=[Count(), Count(), Count()],
    )
    return lambda user: agent.run("Add", deps=user)


SIDES = {"ours": create_ours, "pydantic_ai": create_pydantic_ai}


async def measure_step_microseconds(run_agent):
    await run_agent(User("Ada", Counter()))
    expected = {
        "model hook": 3 * STEP_COUNT,
        "tool hook": 3 * TOOL_CALL_COUNT,
        "tool": TOOL_CALL_COUNT,
    }
    started = time.process_time()
    for _ in range(RUN_COUNT):
        result = await run_agent(user := User("Ada", Counter()))
        assert (result.output, user.counts) == ("Done.", expected)
    return (time.process_time() - started) / RUN_COUNT / STEP_COUNT * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--side", choices=SIDES, help="measure this side in this process")
    options = parser.parse_args()
    if options.side:
        print(asyncio.run(measure_step_microseconds(SIDES[options.side]())))
        return 0
    peer = python_for("pydantic_ai", ["pydantic-ai-slim[openai]", "openai"])
    samples = {side: [] for side in SIDES}
    for _ in range(options.rounds):
        for side, python in zip(SIDES, [sys.executable, peer], strict=True):
            output = subprocess.check_output([python, __file__, "--side", side], env=QUIET)
            samples[side].append(float(output))
    ours, theirs = map(statistics.median, samples.values())
    ratio = theirs / ours
    print(
        f"a step: ours {ours:.0f} µs, Pydantic AI {theirs:.0f} µs: {ratio:.1f}x of {TARGET_RATIO}x"
    )
    return int(ratio < TARGET_RATIO)


if __name__ == "__main__":
    sys.exit(main())
