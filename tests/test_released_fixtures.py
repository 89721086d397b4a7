"""Runs stored by 6fac278 open and resume, and repeat no effect.

Every id and idempotency key below was recorded from that commit. Services deduplicate by these
strings, so a changed one would repeat an effect after an upgrade.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from agentskit import memory
from agentskit.core import ConflictError
from agentskit.temporal import Temporal
from support.builder import builder
from support.released_app import Application
from support.temporal import TemporalServer

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures/released"

# An effect is (tool, run_id, call_id, idempotency_key), or for a function node (node id, run_id).
CALL_1 = ("run", "call_1", "d1fa0b8e2dc8a3d16d12770da519b49c")
CALL_2 = ("run", "call_2", "4f1ca71054927522b42f86a96c71744d")
CALL_3 = ("run", "call_3", "908d7afdf548ecb02d3f1588a25ff4fd")
DELEGATED_EFFECTS = [
    ("reserve", *CALL_1),
    ("reserve", "run/call_2/call_1", "call_1", "a168c887a08aef236452bb970d66bf09"),
    ("refund", "run/call_2/call_1", "call_2", "ae33221616cdde3306604a313aa190b8"),
    ("notify", "run/call_2/call_1", "call_3", "c753e3ccba2ac20fa24b590fa102e378"),
    ("notify", *CALL_3),
]
CODE_MODE_EFFECTS = [
    ("reserve", "run", "call_1/426b85b4a3ca2df7-1", "e5257d3c3785d491277f6dc01e1a09c5"),
    ("reserve", "run", "call_1/426b85b4a3ca2df7-2", "49efd8114143093c8db337553bfd1e28"),
    ("refund", "run", "call_1/cc38df8dc9117b34-1", "d8cdf1c2b782accf9714b8c4db4dbf74"),
    ("notify", "run", "call_1/3d8f4cf4e0c73abe-1", "ba41b26c17d9406ca882f6322ceda820"),
]
AGENT_NODE_RUN_ID = "run/agent/3f4ea812a1b77056aab1903f"
AGENT_NODE_EFFECTS = [
    ("reserve", AGENT_NODE_RUN_ID, "call_1", "b7b4c94276af95115e7db8d032b57e4c"),
    ("refund", AGENT_NODE_RUN_ID, "call_2", "7c0208352fa54b05c125530ea5acf1e9"),
    ("notify", AGENT_NODE_RUN_ID, "call_3", "cacf5a069e4e96bff923124f7a42999c"),
]
SHIP_EFFECT = ("ship", "run/ship/72079a5c59d87c319d74e586")
ARCHIVE_EFFECT = ("archive", "run/archive/b396013338afd309982b6f68")


@pytest.fixture
def restore_database(tmp_path):
    def restore(name):
        with closing(sqlite3.connect(tmp_path / "app.db")) as database:
            database.execute("PRAGMA synchronous = OFF")
            database.executescript((FIXTURE_DIRECTORY / f"{name}.sql").read_text())
        return tmp_path / "app.db"

    return restore


@pytest.fixture
def load_app(restore_database):
    def load(name):
        path = restore_database(name)
        return Application(memory.SQLiteJournal(path), memory.SQLiteMemory(path))

    return load


def get_pending(result):
    return [(call.id, call.reason) for call in result.pending]


def get_questions(messages):
    return [message.text for message in messages if message.role == "user"]


async def assert_completed(app, result, agent_name, *, step_count, total_tokens):
    """The result covers the whole run, and the session has its turn exactly once."""
    assert (result.status, result.content) == ("completed", f"{agent_name} finished: notify ok")
    assert (result.steps, result.usage.total_tokens) == (step_count, total_tokens)
    history = await app.memory.load("customer")
    turn = history[-2 * step_count :]
    assert (turn[0].text, turn[-1].text) == ("Order 7", result.content)
    assert get_questions(history).count("Order 7") == 1


async def assert_approval_completes_run(app):
    agent = app.create_agent("approval")
    [paused] = await agent.paused()
    assert (paused.run_id, get_pending(paused)) == ("run", [("call_2", "approval")])
    result = await agent.resume("run", approve=["call_2"])
    await assert_completed(app, result, "approval", step_count=4, total_tokens=60)
    assert app.effects == [("refund", *CALL_2), ("notify", *CALL_3)]
    assert app.model_calls == ["approval 3", "approval 4"]
    assert not await agent.paused()


async def test_run_paused_for_approval(load_app):
    await assert_approval_completes_run(load_app("approval"))


async def test_run_paused_for_approval_can_be_forked(load_app):
    app = load_app("approval")
    agent, history = app.create_agent("approval"), await app.memory.load("customer")
    fork_id = await agent.fork_run("run", step=1)
    assert get_pending(await agent.resume(fork_id)) == [("call_2", "approval")]
    assert (await agent.resume(fork_id, approve=["call_2"])).steps == 4
    assert [effect[:2] for effect in app.effects] == [("refund", fork_id), ("notify", fork_id)]
    assert await app.memory.load("customer") == history


async def test_run_paused_for_approval_can_be_denied(load_app):
    app = load_app("approval")
    result = await app.create_agent("approval").resume("run", deny={"call_2": "Too late."})
    await assert_completed(app, result, "approval", step_count=4, total_tokens=60)
    assert app.effects == [("notify", *CALL_3)]
    assert "Too late." in app.model.requests[0].messages[-1].parts[0].text


@pytest.mark.parametrize(
    ("fixture_name", "agent_name", "reason"),
    [
        ("external", "external", "external"),
        ("crashed_unsafe", "unsafe", "outcome unknown"),
        ("interrupted_in_tool", "unsafe", "outcome unknown"),
    ],
)
async def test_run_that_needs_a_result(load_app, fixture_name, agent_name, reason):
    app = load_app(fixture_name)
    agent = app.create_agent(agent_name)
    assert get_pending(await agent.resume("run", takeover=True)) == [("call_2", reason)]
    assert (app.effects, app.model_calls) == ([], [])
    result = await agent.resume("run", results={"call_2": "Confirmed."})
    await assert_completed(app, result, agent_name, step_count=4, total_tokens=60)
    assert app.effects == [("notify", *CALL_3)]
    assert app.model_calls == [f"{agent_name} 3", f"{agent_name} 4"]
    assert app.model.requests[0].messages[-1].parts[0].text == "Confirmed."


async def test_run_crashed_in_a_retry_safe_tool(load_app):
    app = load_app("crashed_retry_safe")
    result = await app.create_agent("retry_safe").resume("run", takeover=True)
    await assert_completed(app, result, "retry_safe", step_count=4, total_tokens=60)
    assert app.effects == [("charge_idempotently", *CALL_2), ("notify", *CALL_3)]
    assert app.model_calls == ["retry_safe 3", "retry_safe 4"]


@pytest.mark.parametrize("fixture_name", ["failed", "interrupted_in_model"])
async def test_run_that_ended_in_a_model_call(load_app, fixture_name):
    app = load_app(fixture_name)
    result = await app.create_agent("ungated").resume("run", takeover=True)
    await assert_completed(app, result, "ungated", step_count=3, total_tokens=45)
    assert app.effects == [("notify", *CALL_2)]
    assert app.model_calls == ["ungated 2", "ungated 3"]


async def test_completed_run(load_app):
    app = load_app("completed")
    result = await app.create_agent("ungated").resume("run")
    await assert_completed(app, result, "ungated", step_count=3, total_tokens=45)
    assert (app.effects, app.model_calls) == ([], [])


async def test_withdrawn_run_cannot_be_approved(load_app):
    app = load_app("withdrawn")
    agent = app.create_agent("approval")
    assert [(state.run_id, state.status) for state in await app.journal.runs()] == [
        ("run", "cancelled")
    ]
    assert not await agent.paused()
    with pytest.raises(ConflictError):
        await agent.resume("run", approve=["call_2"])
    assert (app.effects, app.model_calls) == ([], [])


async def test_run_paused_in_a_nested_delegate(load_app):
    app = load_app("delegated")
    agent = app.create_agent("supervisor")
    [paused] = await agent.paused()
    assert (paused.run_id, get_pending(paused)) == ("run", [("call_2/call_1/call_2", "approval")])
    result = await agent.resume("run", approve=["call_2/call_1/call_2"])
    await assert_completed(app, result, "supervisor", step_count=4, total_tokens=150)
    assert app.effects == DELEGATED_EFFECTS[2:]
    assert app.model_calls == [
        "approval 3",
        "approval 4",
        "manager 2",
        "supervisor 3",
        "supervisor 4",
    ]


async def test_compacted_run_reuses_its_summary(load_app):
    app = load_app("compacted")
    result = await app.create_agent("compacted").resume("run", approve=["call_4"])
    await assert_completed(app, result, "compacted", step_count=6, total_tokens=105)
    assert app.effects == [
        ("refund", "run", "call_4", "ff2c38a7d914ea941d867833bc71a66c"),
        ("notify", "run", "call_5", "1f45123ae79a45a207cc8e1ccc156bb4"),
    ]
    assert (app.model_calls, app.summariser.requests) == (["compacted 5", "compacted 6"], [])
    request_text = repr(app.model.requests[0].messages)
    assert "Reports were read." in request_text
    assert "item item" not in request_text


async def test_run_paused_at_an_inner_call_in_code_mode(load_app):
    app = load_app("code_mode")
    agent = app.create_agent("code_mode")
    result = await agent.resume("run", approve=["call_1/cc38df8dc9117b34-1"])
    assert result.content == (
        'code_mode finished: ["reserve ok", "reserve ok", "refund ok", "notify ok"]'
    )
    assert (app.effects, app.model_calls) == (CODE_MODE_EFFECTS[2:], ["code_mode 2"])


async def test_paused_chat_edit_replaces_the_later_turns(load_app):
    app = load_app("chat_edit")
    assert get_questions(await app.memory.load("customer")) == ["First", "Second", "Third"]
    chat = app.create_chat("approval")
    await chat.load()
    assert (chat.state.status, get_pending(chat.state)) == ("paused", [("call_2", "approval")])
    assert get_questions(chat.state.messages) == ["First", "Edited"]
    await chat.approve("call_2")
    history = await app.memory.load("customer")
    assert (chat.state.status, get_questions(history)) == ("idle", ["First", "Edited"])
    assert (len(history), history[-1].text) == (14, "approval finished: notify ok")
    run_id = "3b383564b01cda82e9bbff6fd785a490-edit-2273593795-6"
    assert app.effects == [
        ("refund", run_id, "call_2", "3637f430a3f51ff830f80f0b5637ed82"),
        ("notify", run_id, "call_3", "87831acd82a7a597b9d6101059e401e2"),
    ]
    assert app.model_calls == ["approval 3", "approval 4"]


async def resume_crashed_pipeline(app):
    flow = app.create_flow()
    result = await flow.resume("run", takeover=True)
    assert (result.status, sorted(get_pending(result))) == (
        "paused",
        [("agent/call_2", "approval"), ("review", "approval"), ("ship", "outcome unknown")],
    )
    assert (app.effects, app.model_calls) == ([], [])
    return flow


async def test_crashed_pipeline_accepts_the_result_of_its_interrupted_function(load_app):
    app = load_app("pipeline")
    flow = await resume_crashed_pipeline(app)
    result = await flow.resume(
        "run", approve=["agent/call_2", "review"], results={"ship": "shipped"}
    )
    assert result.output == (
        "archive(approval finished: notify ok\n\n---\n\nprepare(Order 7)\n\n---\n\nshipped)"
    )
    archive_effect = ("archive", "run/archive/ad47cbcf79321b42dbb572c9")
    assert app.effects == [*AGENT_NODE_EFFECTS[1:], archive_effect]
    assert app.model_calls == ["approval 3", "approval 4"]


async def test_crashed_pipeline_repeats_a_denied_function_with_the_same_run_id(load_app):
    app = load_app("pipeline")
    flow = await resume_crashed_pipeline(app)
    await flow.resume("run", approve=["agent/call_2", "review"], deny={"ship": "It did not ship."})
    assert (await flow.resume("run")).status == "completed"
    assert app.effects == [*AGENT_NODE_EFFECTS[1:], SHIP_EFFECT, ARCHIVE_EFFECT]


async def test_builder_database_with_a_completed_and_a_paused_execution(restore_database):
    app = Application()
    paused_id = "82fcd8f7-5a8b-4358-bc89-8649f8b67b4b"
    completed_id = "c269c94c-e0c4-462c-bea3-9e5c5f81263f"
    async with builder(app.create_catalog(), restore_database("builder")) as api:
        executions = (await api.call("GET", "/executions"))["items"]
        assert [(item["id"], item["status"], item["totalInputTokens"]) for item in executions] == [
            (paused_id, "paused", 50),
            (completed_id, "completed", 30),
        ]
        completed = await api.ended(completed_id)
        assert (completed["input"], completed["output"]) == (
            "Order 6",
            "ungated finished: notify ok",
        )
        assert (await api.events(completed_id))[-1]["type"] == "execution_done"
        stored_events = await api.events(paused_id, until="execution_paused")
        await api.call("POST", f"/executions/{paused_id}/approve", {"approve": ["approval/call_2"]})
        events = await api.events(paused_id)
        resumed = await api.ended(paused_id)
    assert (len(stored_events), events[:16]) == (16, stored_events)
    assert [event["n"] for event in events] == [*range(1, len(events) + 1)]
    assert (resumed["status"], resumed["totalInputTokens"]) == ("completed", 70)
    assert [node["output"] for node in resumed["agents"]] == [
        "ungated finished: notify ok",
        "approval finished: notify ok",
    ]
    run_id = f"{paused_id}/approval/37470f76041604f6d3735c86"
    assert app.effects == [
        ("refund", run_id, "call_2", "9adf544dc207cb8cc87d42911824930d"),
        ("notify", run_id, "call_3", "84878d8d28635a2679ef89b9675c165c"),
    ]
    assert app.model_calls == ["approval 3", "approval 4"]


async def assert_session_and_paused_run_resume(journal, chat_memory):
    app = Application(journal, chat_memory)
    try:
        assert get_questions(await chat_memory.load("customer")) == ["Order 6"]
        states = await journal.runs(session="customer")
        assert [(state.run_id, state.status) for state in states] == [
            ("run", "paused"),
            ("earlier", "completed"),
        ]
        await assert_approval_completes_run(app)
        assert get_questions(app.model.requests[0].messages) == ["Order 6", "Order 7"]
    finally:
        await journal.aclose()
        await chat_memory.aclose()


async def test_redis_session_and_paused_run(redis_server, redis_url):
    for line in (FIXTURE_DIRECTORY / "redis.jsonl").read_text().splitlines():
        redis_server.execute(*json.loads(line))
    await assert_session_and_paused_run_resume(
        memory.RedisJournal(redis_url), memory.RedisMemory(redis_url)
    )


async def test_postgres_session_and_paused_run(postgres_server, postgres_url):
    postgres_server.execute((FIXTURE_DIRECTORY / "postgres.sql").read_text(), postgres_url)
    await assert_session_and_paused_run_resume(
        memory.PostgresJournal(postgres_url), memory.PostgresMemory(postgres_url)
    )


@pytest.fixture(scope="module")
def temporal_server():
    with TemporalServer(**{"history.workflowIdReuseMinimalInterval": '"0s"'}) as server:
        yield server


async def restore_workflow(server, name):
    """Start the workflow execution in which the run waited, with its recorded input."""
    lines = (FIXTURE_DIRECTORY / "temporal.jsonl").read_text().splitlines()
    workflows = {arguments.pop("name"): arguments for arguments in map(json.loads, lines)}
    temporal = Temporal(server.address)
    await (await temporal.client()).start_workflow(**workflows[name])
    return temporal


@pytest.mark.parametrize(
    ("agent_name", "call_ids", "expected_effects", "model_call_count"),
    [
        ("approval", ["call_2"], [("refund", *CALL_2), ("notify", *CALL_3)], 2),
        ("supervisor", ["call_2/call_1/call_2"], DELEGATED_EFFECTS[2:], 5),
        ("ungated", [], [("notify", *CALL_2)], 2),
    ],
    ids=["paused", "paused_in_a_delegate", "failed"],
)
async def test_temporal_run(
    temporal_server, agent_name, call_ids, expected_effects, model_call_count
):
    app, temporal = Application(), await restore_workflow(temporal_server, agent_name)
    agent = app.create_agent(agent_name)
    async with temporal.worker(agent):
        result = await temporal.runtime(agent).resume("run", approve=call_ids)
    assert (result.status, result.content) == ("completed", f"{agent_name} finished: notify ok")
    assert (app.effects, len(app.model_calls)) == (expected_effects, model_call_count)


async def test_paused_temporal_pipeline(temporal_server):
    app, temporal = Application(), await restore_workflow(temporal_server, "pipeline")
    flow = app.create_flow()
    async with temporal.worker(flow):
        result = await temporal.flow(flow).resume("run", approve=["agent/call_2", "review"])
    assert result.status == "completed"
    assert app.effects == [*AGENT_NODE_EFFECTS[1:], ARCHIVE_EFFECT]
    assert app.model_calls == ["approval 3", "approval 4"]


@pytest.mark.parametrize(
    ("agent_name", "expected_effects"),
    [("supervisor", DELEGATED_EFFECTS), ("code_mode", CODE_MODE_EFFECTS)],
)
async def test_new_run_has_the_released_ids_and_keys(agent_name, expected_effects):
    app = Application(memory.InMemoryJournal())
    agent = app.create_agent(agent_name)
    [call] = (await agent.run("Order 7", run_id="run")).pending
    await agent.resume("run", approve=[call.id])
    assert app.effects == expected_effects


async def test_new_pipeline_run_has_the_released_ids_and_keys():
    app = Application(memory.InMemoryJournal())
    flow = app.create_flow()
    await flow.run("Order 7", run_id="run")
    await flow.resume("run", approve=["agent/call_2", "review"])
    prepare_effect = ("prepare", "run/prepare/7664ccacd23889139a142c4d")
    assert sorted(app.effects) == sorted(
        [prepare_effect, SHIP_EFFECT, *AGENT_NODE_EFFECTS, ARCHIVE_EFFECT]
    )
