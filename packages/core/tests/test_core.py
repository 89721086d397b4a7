import asyncio
import os
import pickle
import subprocess
import sys

import pytest

from agentskit import core
from agentskit.core import (
    ConfigError,
    Done,
    LimitExceeded,
    Message,
    RunResult,
    RunStream,
    TextDelta,
)
from agentskit.core.loop import Turn, run_loop
from agentskit.core.steps import result_of


def test_core_imports_only_the_standard_library():
    script = """
import sys, traceback  # which may load the distributor's own notes on the standard library
before = set(sys.modules)
import agentskit.core.codec
print({name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    found = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert found.stdout.strip() == "{'agentskit'}"


@pytest.mark.parametrize("name", ["", "1st", "-x", "a b", "café", "x" * 65, "x\n"])
def test_a_tool_or_skill_refuses_a_bad_name(name):
    with pytest.raises(ConfigError, match="1 to 64"):
        core.Tool(name)
    with pytest.raises(ConfigError, match="1 to 64"):
        core.Skill(name, "Described.")


def test_errors_survive_pickling_with_their_facts():
    limited = pickle.loads(pickle.dumps(LimitExceeded("Over", RunResult("r", steps=3))))
    slow = pickle.loads(pickle.dumps(core.RateLimitError("Slow", 429, 2.0)))
    assert (limited.result.steps, slow.status, slow.retry_after, slow.retryable) == (
        3,
        429,
        2,
        True,
    )


async def test_the_loop_needs_only_its_callables_and_continues_a_turn_rebuilt_from_events():
    asked = Message.assistant(core.ToolCall("a", "free", {}), core.ToolCall("b", "gated", {}))
    replies, events, ran, allowed = [Done(asked), Done(Message.assistant("Done"))], [], [], {"free"}

    async def call_model():
        return replies.pop(0)

    async def call_tool(call):
        if call.name not in allowed:
            return [core.PendingCall(call.id, call.name, {})]
        ran.append(call.name)
        return result_of(call, "ok")

    async def emit(event):
        events.append(event)

    [pending] = await run_loop(Turn("r", [Message.user("Go")]), call_model, call_tool, emit, 5)
    rebuilt = Turn("r", [Message.user("Go")])
    for event in events:
        rebuilt.apply(event)
    allowed.add(pending.name)
    assert not await run_loop(rebuilt, call_model, call_tool, emit, 5)
    assert (ran, rebuilt.result().content) == (["free", "gated"], "Done")


async def test_a_stream_holds_back_a_run_that_outpaces_its_reader():
    emitted = 0

    async def run(emit):
        nonlocal emitted
        for emitted in range(100_000):
            await emit(TextDelta(str(emitted)))

    async with RunStream(run) as events:
        await anext(events)
        await asyncio.sleep(0.01)
        assert emitted < 1000


async def test_a_stream_raises_its_runs_error_after_the_events_that_came_first():
    async def run(emit):
        await emit(TextDelta("Hel"))
        raise core.NetworkError("Gone")

    async with RunStream(run) as events:
        assert await anext(events) == TextDelta("Hel")
        with pytest.raises(core.NetworkError):
            await events.result()


async def test_a_reader_that_times_out_waiting_loses_no_event():
    release = asyncio.Event()

    async def run(emit):
        await release.wait()
        await emit(TextDelta("Late"))
        return RunResult("r")

    async with RunStream(run) as events:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(events), 0.01)
        release.set()
        assert [event async for event in events] == [TextDelta("Late")]
    assert (await events.result()).run_id == "r"


def test_core_alone_redacts_the_traceback_of_a_failed_tool():
    script = """
import asyncio, os
from agentskit.core import ChatController, Tool
from agentskit.testing import ScriptedAdapter, calls

async def pay(arguments, context):
    raise KeyError(os.environ["SHOP_TOKEN"])

tools = [Tool("pay", function=pay)]
asyncio.run(ChatController(ScriptedAdapter([calls("pay"), "Sorry"]), tools=tools).send("Go"))
"""
    environment = {**os.environ, "SHOP_TOKEN": "not-a-real-token"}
    command = [sys.executable, "-c", script]
    log = subprocess.run(command, capture_output=True, text=True, env=environment).stderr
    assert "in pay" in log
    assert "KeyError: '[hidden]'" in log
    assert "not-a-real-token" not in log
