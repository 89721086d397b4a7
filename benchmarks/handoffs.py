"""Time a run with one handoff, beside the OpenAI Agents SDK.

    uv run python benchmarks/handoffs.py [--rounds 5]

Each side runs in its own process against in-process models. A triage agent hands off to a billing
agent, which could hand back and answers instead, after 0 or 200 messages of history. Figures are
medians of CPU time. Exits 1 if a ratio is under its target.
"""

import argparse
import asyncio
import json
import statistics
import subprocess
import sys
import time
from contextlib import asynccontextmanager

from peers import QUIET, python_for

TARGET_RATIO = 2.0
HISTORY_LENGTHS = (0, 200)
RUN_COUNT = 100


def create_ours(history):
    from agentskit.core import Done, Message, Text, ToolCall, Usage
    from agentskit.runtime import Agent

    class Model:
        @asynccontextmanager
        async def stream(self, request):
            async def generate_chunks():
                is_triage = request.system == "Route."
                assert len(request.messages) == len(history) + (1 if is_triage else 3)
                part = ToolCall("call", "transfer_to_billing", {}) if is_triage else "Done."
                yield Done(Message.assistant(part), usage=Usage(1, 1))

            chunks = generate_chunks()
            yield chunks
            await chunks.aclose()

    billing = Agent(Model(), name="billing", system_prompt="Answer.", handoffs=["triage"])
    triage = Agent(Model(), name="triage", system_prompt="Route.", handoffs=[billing])
    messages = [Message(each["role"], (Text(each["content"]),)) for each in history]

    async def run_agent():
        result = await triage.run("Refund me", history=messages)
        return result.agent_name, result.output

    return run_agent


def create_openai_agents(history):
    from agents import Agent, Model, ModelResponse, Runner, Usage
    from openai.types.responses import (
        ResponseFunctionToolCall,
        ResponseOutputMessage,
        ResponseOutputText,
    )

    call = ResponseFunctionToolCall(
        type="function_call", call_id="call", name="transfer_to_billing", arguments="{}"
    )
    text = ResponseOutputText(type="output_text", text="Done.", annotations=[])
    answer = ResponseOutputMessage(
        id="answer", type="message", role="assistant", status="completed", content=[text]
    )

    class ScriptedModel(Model):
        async def get_response(self, system_instructions, input, *_, **__):
            is_triage = system_instructions == "Route."
            assert len(input) == len(history) + (1 if is_triage else 3)
            usage = Usage(requests=1, input_tokens=1, output_tokens=1, total_tokens=2)
            return ModelResponse([call if is_triage else answer], usage, None)

        def stream_response(self, *_, **__):
            raise NotImplementedError

    billing = Agent("billing", instructions="Answer.", model=ScriptedModel())
    triage = Agent("triage", instructions="Route.", model=ScriptedModel(), handoffs=[billing])
    billing.handoffs.append(triage)

    async def run_agent():
        result = await Runner.run(triage, [*history, {"role": "user", "content": "Refund me"}])
        return result.last_agent.name, result.final_output

    return run_agent


SIDES = {"ours": create_ours, "openai_agents": create_openai_agents}


async def measure_run_microseconds(create_side, history_length):
    roles = ["user", "assistant"] * (history_length // 2)
    run_agent = create_side([{"role": role, "content": "Some text. " * 20} for role in roles])
    await run_agent()
    started = time.process_time()
    for _ in range(RUN_COUNT):
        assert await run_agent() == ("billing", "Done.")
    return (time.process_time() - started) / RUN_COUNT * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--side", choices=SIDES, help="measure this side in this process")
    options = parser.parse_args()
    if side := SIDES.get(options.side):
        print([asyncio.run(measure_run_microseconds(side, each)) for each in HISTORY_LENGTHS])
        return 0
    pythons = [sys.executable, python_for("openai_agents", ["openai-agents", "openai"])]
    samples = {side: [] for side in SIDES}
    for _ in range(options.rounds):
        for side, python in zip(SIDES, pythons, strict=True):
            output = subprocess.check_output([python, __file__, "--side", side], env=QUIET)
            samples[side].append(json.loads(output))
    ratios = []
    for index, length in enumerate(HISTORY_LENGTHS):
        ours, theirs = (statistics.median(row[index] for row in rows) for rows in samples.values())
        ratios.append(theirs / ours)
        print(
            f"a handoff after {length} messages: ours {ours:.0f} µs, "
            f"OpenAI Agents {theirs:.0f} µs: {ratios[-1]:.1f}x of {TARGET_RATIO}x"
        )
    return int(min(ratios) < TARGET_RATIO)


if __name__ == "__main__":
    sys.exit(main())
