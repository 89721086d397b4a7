import io
import json

from agentskit.memory import InMemoryMemory
from agentskit.observability import JSONLinesObserver
from support.handoff_app import TASK, assert_conversation_continues, create_triage


async def test_a_handoff_survives_a_pause_and_holds_for_the_session(serve, connect):
    effects, file = [], io.StringIO()
    observers = [JSONLinesObserver(file, pricing=None)]
    triage = create_triage(effects, memory=InMemoryMemory(), observers=observers)
    async with serve(triage, connect(identify=lambda user: user)) as runtime:
        paused = await runtime.run(TASK, session="s", context="Ada")
        await assert_conversation_continues(runtime, paused, effects)
    lines = [json.loads(line) for line in file.getvalue().splitlines()]
    names = {line["id"]: line["name"] for line in lines if line["kind"] == "agent"}
    assert [names[line["parent_id"]] for line in lines if line["name"] == "pay"] == ["billing"]
