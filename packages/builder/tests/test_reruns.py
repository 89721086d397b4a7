"""What re-runs repeat, reuse and count, and how the tables follow the journal."""

import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from agentskit.core import AuthenticationError, Done, Message, StorageError, Tool
from agentskit.flow import Catalog
from agentskit.memory import SQLiteJournal
from support.builder import graph

APPROVAL = {"id": "ok", "kind": "approval"}
PAYER = {"id": "payer", "systemPrompt": "payer", "tools": ["pay"]}
PAYER_EFFECT = {"agentId": "payer", "agentName": "payer", "tools": ["pay"]}


async def edit_prompt(api, execution, index, prompt):
    path = f"/pipelines/{execution['pipelineId']}"
    draft = await api.call("GET", path)
    draft["nodes"][index]["systemPrompt"] = prompt
    return await api.call("PUT", path, draft)


async def rerun_execution(api, execution):
    return await api.ended((await api.call("POST", f"/executions/{execution['id']}/rerun"))["id"])


async def run_with_decision(api, pipeline, answer=None):
    id = await api.start(pipeline)
    await api.events(id, "execution_paused")
    await api.call("POST", f"/executions/{id}/approve", answer)
    return await api.ended(id)


async def test_execution_is_a_pipeline_run_with_its_nodes_as_children(api, world):
    id = await api.start(graph([PAYER]))
    await api.events(id, "execution_paused")
    async with SQLiteJournal(world.db) as journal:
        [state] = await journal.runs(top_level=True)
        assert (state.run_id, state.kind, state.status) == (id, "pipeline", "paused")
        assert [child.session for child in await journal.runs(parent_id=id)] == [None]


async def test_stale_revision_starts_nothing(api):
    first = await api.ended(await api.start(graph("a")))
    await edit_prompt(api, first, 0, "changed")
    start = {"pipelineId": first["pipelineId"], "input": "go"}
    for path, body in [("/executions", start), (f"/executions/{first['id']}/rerun", {})]:
        response = await api.post(path, json=body | {"revision": 1})
        assert (response.status_code, response.json()["revision"]) == (409, 2)
    assert (await api.call("GET", "/executions"))["total"] == 1
    started = await api.call("POST", "/executions", start | {"revision": 2})
    assert started["pipelineRevision"] == 2


@pytest.mark.parametrize(("edited_index", "is_repeated"), [(0, True), (1, True), (2, False)])
async def test_preview_names_the_effects_of_changed_nodes(api, world, edited_index, is_repeated):
    first = await run_with_decision(api, graph(["a", PAYER, "c"], "a>payer payer>c"))
    second = await rerun_execution(api, first)
    await api.delete(f"/executions/{first['id']}")
    await edit_prompt(api, second, edited_index, "changed")
    preview = await api.call("GET", f"/executions/{second['id']}/rerun")
    assert preview == {"revision": 2, "input": "go", "effects": [PAYER_EFFECT] * is_repeated}
    assert len(world.paid) == 1


async def test_tool_that_is_cancelled_is_reported_and_not_repeated(world):
    started = asyncio.Event()

    async def pay(arguments, context):
        world.paid.append(arguments)
        started.set()
        await asyncio.Event().wait()

    world.catalog = Catalog(world.catalog.models, [Tool("pay", function=pay)])
    async with world.serve() as api:
        id = await api.start(graph([PAYER]))
        await started.wait()
        cancelled = await api.call("POST", f"/executions/{id}/cancel")
        assert cancelled["agents"][0]["interruptedTools"] == ["pay"]
        second = await api.call("POST", f"/executions/{id}/rerun")
        [item] = (await api.events(second["id"], "execution_paused"))[-1]["pending"]
    assert (item["reason"], len(world.paid)) == ("outcome unknown", 1)


async def test_rerun_of_a_cancelled_pause_asks_again(api, world):
    id = await api.start(graph(["held", APPROVAL, "send"], "ok>send"))
    await api.events(id, "approval_requested")
    await api.call("POST", f"/executions/{id}/cancel")
    second = await api.call("POST", f"/executions/{id}/rerun")
    await api.events(second["id"], "approval_requested")
    world.release.set()
    await api.call("POST", f"/executions/{second['id']}/approve")
    assert (await api.ended(second["id"]))["status"] == "completed"


async def test_deleted_rerun_leaves_no_answer_and_repeats_no_effect(world):
    async with world.serve() as api:
        world.replies["b"] = [AuthenticationError("Wrong key"), "confidential", "fresh"]
        first = await run_with_decision(api, graph([PAYER, "b"], "payer>b"))
        second = await rerun_execution(api, first)
        assert second["output"] == "confidential"
        assert (await api.delete(f"/executions/{second['id']}")).status_code == 204
        third = await rerun_execution(api, first)
    assert (third["output"], third["totalInputTokens"], len(world.paid)) == ("fresh", 10, 1)
    assert b"confidential" not in world.db.read_bytes()


@pytest.mark.parametrize("is_interrupted", [False, True])
async def test_deleted_answer_of_a_node_that_began_with_a_tool_does_not_return(
    world, monkeypatch, is_interrupted
):
    delete = SQLiteJournal.delete

    async def delete_and_fail(journal, **filters):
        monkeypatch.undo()
        await delete(journal, **filters)
        raise StorageError("The disk is full.")

    async with world.serve() as api:
        world.replies["payer"] = [AuthenticationError("Wrong key"), "confidential", "fresh"]
        first = await run_with_decision(api, graph([PAYER]))
        second = await rerun_execution(api, first)
        assert second["output"] == "confidential"
        if is_interrupted:
            monkeypatch.setattr(SQLiteJournal, "delete", delete_and_fail)
            assert (await api.delete(f"/executions/{second['id']}")).is_server_error
        assert (await api.delete(f"/executions/{second['id']}")).status_code == 204
        third = await rerun_execution(api, first)
    assert (third["output"], len(world.paid)) == ("fresh", 1)
    assert b"confidential" not in world.db.read_bytes()


async def test_answer_is_not_deleted_until_the_rerun_that_inherits_it_ends(world):
    async with world.serve() as api:
        world.replies["b"] = [AuthenticationError("Wrong key"), "confidential", "fresh"]
        first = await api.ended(await api.start(graph("a b", "a>b")))
        second = await rerun_execution(api, first)
        await edit_prompt(api, first, 0, "held")
        third = await api.call("POST", f"/executions/{first['id']}/rerun")
        refusal = await api.delete(f"/executions/{second['id']}")
        assert (refusal.status_code, third["id"] in refusal.text) == (409, True)
        await api.call("POST", f"/executions/{third['id']}/cancel")
        assert (await api.delete(f"/executions/{second['id']}")).status_code == 204
        await edit_prompt(api, first, 0, "a")
        assert (await rerun_execution(api, first))["output"] == "fresh"
    assert b"confidential" not in world.db.read_bytes()


async def test_loop_and_map_survive_a_restart_and_a_rerun(world):
    pipeline = graph(["a", APPROVAL, PAYER | {"forEach": {}}], "a>ok ok>payer ok>a")
    pipeline["edges"][-1]["loop"] = {"maxIterations": 2}
    world.replies["a"] = ["[1]", "[1, 2]"]
    async with world.serve() as api:
        id = await api.start(pipeline)
    for pending_id in ("ok", "ok@2", "payer:1/", "payer:0/"):
        async with world.serve() as api:
            while (execution := await api.call("GET", f"/executions/{id}"))["status"] != "paused":
                await asyncio.sleep(0.02)
            [item] = [each for each in execution["pending"] if each["id"].startswith(pending_id)]
            await api.call("POST", f"/executions/{id}/approve", {"approve": [item["id"]]})
            while (await api.call("GET", f"/executions/{id}"))["status"] in ("pending", "running"):
                await asyncio.sleep(0.02)
    async with world.serve() as api:
        first = await api.ended(id)
        progress = [(each["iteration"], each["completedItems"]) for each in first["agents"]]
        assert progress == [(2, 0), (2, 0), (1, 2)]
        assert (await rerun_execution(api, first))["reused"]
        assert (await api.call("GET", f"/executions/{id}/rerun"))["effects"] == []
        await edit_prompt(api, first, 1, "changed")
        assert (await api.call("GET", f"/executions/{id}/rerun"))["effects"] == [PAYER_EFFECT]
    assert (first["output"], len(world.paid)) == ('["payer says hi", "payer says hi"]', 2)


async def test_metrics_count_real_work_and_denials_apart(api, world):
    world.replies["bad"] = [AuthenticationError("Wrong key")]
    await api.ended(await api.start(graph("bad")))
    completed = await api.ended(await api.start(graph("a")))
    assert [(await rerun_execution(api, completed))["reused"] for _ in range(2)] == [True, True]
    denied = await run_with_decision(api, graph([APPROVAL]), {"deny": ["ok"]})
    assert (denied["denied"], denied["agents"][0]["denied"]) == (True, True)
    metrics = await api.call("GET", "/executions/metrics")
    names = ["executions", "completed", "failed", "denied", "successRate"]
    assert [metrics[name] for name in names] == [3, 1, 1, 1, 0.5]


async def test_reply_without_usage_has_an_unknown_cost(api, world):
    world.replies["a"] = [Done(Message.assistant("Hi"), "stop")]
    assert (await api.ended(await api.start(graph("a"))))["totalCostUsd"] is None
    assert (await api.call("GET", "/executions/metrics"))["costUsd"] is None


async def test_rows_that_a_crash_lost_are_rebuilt_from_the_journal(world):
    async with world.serve() as api:
        expected = await api.ended(await api.start(graph("a b", "a>b")))
    with closing(sqlite3.connect(world.db)) as db:
        db.executescript(
            "DELETE FROM execution_nodes; DELETE FROM events; UPDATE executions SET status = "
            "'running', total_input_tokens = 0, total_output_tokens = 0, total_cost_usd = 0"
        )
    async with world.serve() as api:
        rebuilt = await api.ended(expected["id"])
    for name in ("status", "output", "totalInputTokens", "totalCostUsd", "reused"):
        assert rebuilt[name] == expected[name]
    assert world.asked == ["a", "b"]


async def test_migration_keeps_accepted_decisions(world):
    with closing(sqlite3.connect(world.db)) as db:
        db.executescript(Path(__file__).with_name("schema_v1.sql").read_text())
        db.executescript("""
            UPDATE executions SET status = 'pending';
            UPDATE execution_nodes SET state = json_set(state, '$.decisions', json_array(
                json_object('id', json_extract(state, '$.result.pending[0].id'),
                            'action', 'approve', 'text', '')
            )) WHERE node_id = 'payer'
        """)
        [(id,)] = db.execute("SELECT id FROM executions")
    async with world.serve() as api:
        assert ((await api.ended(id))["status"], len(world.paid)) == ("completed", 1)
        assert (await api.delete(f"/executions/{id}")).status_code == 204
    async with SQLiteJournal(world.db) as journal:
        assert not await journal.runs()


async def test_migration_marks_denials_and_effects(world):
    with closing(sqlite3.connect(world.db)) as db:
        db.executescript(Path(__file__).with_name("schema_v1.sql").read_text())
        db.executescript("""
            UPDATE executions SET status = 'failed';
            UPDATE execution_nodes SET state = json_set(
                state, '$.shown.status', 'failed', '$.shown.error', 'It was denied.'
            ) WHERE node_id = 'payer'
        """)
        [(id,)] = db.execute("SELECT id FROM executions")
    async with world.serve() as api:
        execution = await api.call("GET", f"/executions/{id}")
        await edit_prompt(api, execution, 1, "changed")
        preview = await api.call("GET", f"/executions/{id}/rerun")
    assert (execution["denied"], preview["effects"]) == (True, [PAYER_EFFECT])
