import asyncio
import sqlite3
from contextlib import closing

import pytest

from agentskit.core import (
    AuthenticationError,
    ConfigError,
    Done,
    Message,
    StorageError,
)
from agentskit.testing import calls
from support.builder import graph

APPROVAL = {"id": "ok", "kind": "approval"}
PAYER = {"id": "payer", "systemPrompt": "payer", "tools": ["pay"]}


def statuses(execution):
    return {agent["agentId"]: agent["status"] for agent in execution["agents"]}


def finished(node):
    return lambda event: event["type"] == "agent_done" and event["agentId"] == node


async def test_an_execution_streams_its_events_and_adds_up_its_nodes(api):
    id = await api.start(graph("a b", "a>b"))
    events = await api.events(id)
    node = ["agent_start", *["agent_token"] * 3, "agent_done"]
    assert [e["type"] for e in events] == ["execution_start", *node, *node, "execution_done"]
    assert "".join(e.get("token", "") for e in events) == "a says hib says hi"
    execution = await api.call("GET", f"/executions/{id}")
    assert execution == events[-1]["result"]
    assert (execution["status"], execution["output"]) == ("completed", "b says hi")
    assert (execution["totalInputTokens"], execution["totalOutputTokens"]) == (20, 10)
    assert [execution["totalCostUsd"], *(a["costUsd"] for a in execution["agents"])] == [
        0.5,
        0.25,
        0.25,
    ]


async def test_tokens_are_reset_when_the_model_is_asked_again(api, world):
    world.replies["a"] = [["Let me see", calls("look")], "Whole"]
    events = await api.events(await api.start(graph("a")))
    text = [e.get("token", "|") for e in events if e["type"] in ("agent_token", "agent_reset")]
    assert "".join(text) == "Let me see|Whole"


async def test_a_late_reader_that_drops_and_reconnects_misses_and_repeats_nothing(api, world):
    id = await api.start(graph("a held", "a>held"))
    await api.events(id, finished("a"))
    first = await api.events(id, lambda event: event["n"] == 5)
    second = asyncio.create_task(api.events(id, after=5))
    world.release.set()
    both = first + await second
    assert [event["n"] for event in both] == [*range(1, 13)]
    assert world.asked == ["a", "held"]
    for after in range(13):
        assert await api.events(id, after=after) == both[after:]
    assert (await api.get(f"/executions/{id}/stream?after=12")).status_code == 204


async def test_a_reader_that_never_reads_holds_up_no_one(api, world):
    world.replies["held"] = ["x" * 8_000_000]  # more than the sockets between them hold
    id = await api.start(graph("held"))
    async with api.stream("GET", f"/executions/{id}/stream"):
        world.release.set()
        assert (await api.ended(id))["status"] == "completed"


async def test_a_hundred_executions_stream_at_once_with_no_event_lost(api, world):
    ids = await asyncio.gather(*(api.start(graph("held b", "held>b")) for _ in range(100)))
    await asyncio.gather(*(api.events(id, "agent_start") for id in ids))
    readers = asyncio.gather(*map(api.events, ids))
    world.release.set()
    for id, events in zip(ids, await readers, strict=True):
        assert [event["n"] for event in events] == [*range(1, 13)]
        assert events[-1]["result"]["id"] == id


async def test_a_branch_that_is_not_taken_is_reported_as_skipped(api):
    pipeline = graph("a b c", "a>b a>c")
    pipeline["edges"][0]["condition"] = {"op": "contains", "value": "bye"}
    events = await api.events(await api.start(pipeline))
    assert [e["agentId"] for e in events if e["type"] == "agent_skipped"] == ["b"]
    assert events[-1]["result"]["output"] == "c says hi"


async def test_a_rerun_does_only_what_failed_or_changed_and_the_first_keeps_its_pipeline(
    api, world
):
    world.replies["bad"] = [AuthenticationError("Wrong key")]
    failed = await api.ended(await api.start(graph("a bad after edited", "a>bad bad>after")))
    assert [*statuses(failed).values()] == ["completed", "failed", "blocked", "completed"]
    assert failed["error"] == "bad: Wrong key"
    draft = await api.call("GET", f"/pipelines/{failed['pipelineId']}")
    draft["nodes"][3]["systemPrompt"] = "new"
    await api.call("PUT", f"/pipelines/{draft['id']}", draft)
    world.asked.clear()
    again = await api.ended((await api.call("POST", f"/executions/{failed['id']}/rerun"))["id"])
    assert sorted(world.asked) == ["after", "bad", "new"]
    assert (again["status"], again["totalInputTokens"]) == ("completed", 30)
    assert [agent["reused"] for agent in again["agents"]] == [True, False, False, False]
    await api.delete(f"/pipelines/{draft['id']}")
    assert await api.call("GET", f"/executions/{failed['id']}") == failed


async def test_a_rerun_asks_again_for_an_answer_that_was_refused(api, world):
    world.replies["a"] = [Done(Message.assistant("No"), "refusal")]
    failed = await api.ended(await api.start(graph("a")))
    again = await api.ended((await api.call("POST", f"/executions/{failed['id']}/rerun"))["id"])
    assert (failed["status"], again["output"]) == ("failed", "a says hi")


async def test_deleting_leaves_nothing_of_an_execution_and_spares_the_others(world):
    async with world.serve() as api:
        kept = await api.ended(await api.start(graph("a")))
        world.replies["payer"] = [AuthenticationError("Wrong key")]
        id = await api.start(graph([PAYER]) | {"name": "confidential"}, "confidential")
        await api.events(id, "execution_paused")
        assert (await api.delete(f"/executions/{id}")).status_code == 409
        await api.call("POST", f"/executions/{id}/approve")
        failed = await api.ended(id)
        await api.delete(f"/pipelines/{failed['pipelineId']}")
        world.replies["payer"] = [AuthenticationError("Wrong key")]
        second = await api.ended((await api.call("POST", f"/executions/{id}/rerun"))["id"])

        assert (await api.delete(f"/executions/{id}")).status_code == 204
        assert (await api.get(f"/executions/{id}/stream")).status_code == 404
        third = await api.ended((await api.call("POST", f"/executions/{second['id']}/rerun"))["id"])
        assert (third["status"], len(world.paid)) == ("completed", 1)
        for each in (second, third):
            await api.delete(f"/executions/{each['id']}")
        assert (await api.call("GET", "/executions/metrics"))["executions"] == 1
        assert await api.ended(kept["id"]) == kept
    assert b"confidential" not in world.db.read_bytes()


async def test_cancelling_keeps_finished_nodes_and_a_rerun_goes_on_from_them(api, world):
    id = await api.start(graph("a held c", "a>held held>c"))
    await api.events(id, finished("a"))
    assert (await api.post(f"/executions/{id}/rerun")).status_code == 409
    cancelled = await api.call("POST", f"/executions/{id}/cancel")
    assert statuses(cancelled) == {"a": "completed", "held": "cancelled", "c": "cancelled"}
    assert (await api.events(id))[-1]["status"] == "cancelled"
    world.release.set()
    again = await api.ended((await api.call("POST", f"/executions/{id}/rerun"))["id"])
    assert (again["output"], world.asked.count("a")) == ("c says hi", 1)
    assert (await api.post(f"/executions/{again['id']}/cancel")).status_code == 409


async def test_an_approval_can_be_given_while_another_branch_runs(api, world):
    id = await api.start(graph(["held", APPROVAL, "send"], "ok>send"))
    await api.events(id, "approval_requested")
    await api.call("POST", f"/executions/{id}/approve")
    await api.events(id, finished("send"))
    world.release.set()
    assert (await api.ended(id))["status"] == "completed"


@pytest.mark.parametrize(("decision", "paid"), [("approve", [{"cents": 5}]), ("deny", [])])
async def test_a_gated_tool_waits_across_a_restart_and_is_decided_once(world, decision, paid):
    async with world.serve() as api:
        id = await api.start(graph(["a", PAYER], "a>payer"))
        [item] = (await api.events(id, "execution_paused"))[-1]["pending"]
    assert (item["tool"], item["arguments"], world.paid) == ("pay", {"cents": 5}, [])
    async with world.serve() as api:
        assert (await api.call("GET", f"/executions/{id}"))["status"] == "paused"
        clicks = [
            api.post(f"/executions/{id}/approve", json={decision: [item["id"]]}) for _ in "12"
        ]
        assert sorted(click.status_code for click in await asyncio.gather(*clicks)) == [200, 409]
        events = await api.events(id)
    assert [e["agentId"] for e in events if e["type"] == "agent_done"] == ["a", "payer"]
    assert (world.paid, events[-1]["result"]["totalInputTokens"]) == (paid, 30)


async def test_a_rerun_does_not_repeat_the_tool_of_the_node_that_failed(api, world):
    world.replies["payer"] = [AuthenticationError("Wrong key")]
    id = await api.start(graph([PAYER]))
    await api.events(id, "execution_paused")
    await api.call("POST", f"/executions/{id}/approve")
    assert (await api.ended(id))["status"] == "failed"
    again = await api.ended((await api.call("POST", f"/executions/{id}/rerun"))["id"])
    assert (again["status"], len(world.paid)) == ("completed", 1)


async def test_a_cancelled_execution_can_no_longer_be_approved(api, world):
    id = await api.start(graph([PAYER]))
    [item] = (await api.events(id, "execution_paused"))[-1]["pending"]
    await api.call("POST", f"/executions/{id}/cancel")
    late = await api.post(f"/executions/{id}/approve", json={"approve": [item["id"]]})
    assert (late.status_code, world.paid) == (409, [])


async def test_a_stopped_server_goes_on_when_it_starts_again(world):
    async with world.serve() as api:
        id = await api.start(graph("a held", "a>held"))
        await api.events(id, finished("a"))
    world.release.set()
    async with world.serve() as api:
        assert (await api.ended(id))["output"] == "held says hi"
    assert world.asked.count("a") == 1


async def test_a_write_that_fails_is_tried_again_and_loses_no_event(api, world, caplog):
    id = await api.start(graph("held"))
    await api.events(id, "agent_start")
    with closing(sqlite3.connect(world.db, isolation_level=None, check_same_thread=False)) as db:
        refuse = "CREATE TRIGGER f BEFORE INSERT ON events BEGIN SELECT RAISE(FAIL, 'no room'); END"
        await asyncio.to_thread(db.execute, refuse)
        world.release.set()
        while "no room" not in caplog.text:
            await api.get(f"/executions/{id}")
        db.execute("DROP TRIGGER f")
    assert [event["n"] for event in await api.events(id)] == [*range(1, 8)]


async def test_an_executor_that_breaks_fails_the_execution(world):
    class Broken:
        async def run(self, job, emit):
            raise RuntimeError("secret")

    async with world.serve(executor=Broken()) as api:
        failed = await api.ended(await api.start(graph("a")))
    assert (failed["status"], failed["error"]) == ("failed", "RuntimeError. See the server's log.")


async def test_a_models_odd_text_stays_text(api, world):
    world.replies["a"] = ["x\n\nid: 99\ndata: {}\n\n\ud800"]
    events = await api.events(await api.start(graph("a")))
    assert [event["n"] for event in events] == [*range(1, len(events) + 1)]
    assert events[-1]["result"]["output"] == "x\n\nid: 99\ndata: {}\n\n?"


async def test_lists_and_metrics_count_each_execution_once(api, world):
    world.replies["a"] = [AuthenticationError("Wrong key")]
    ran = [await api.ended(await api.start(graph("a"))) for _ in range(4)]
    first = await api.call("GET", "/executions?limit=3")
    last = await api.call("GET", f"/executions?limit=3&cursor={first['nextCursor']}")
    assert [e["id"] for e in first["items"] + last["items"]] == [e["id"] for e in ran[::-1]]
    assert (first["total"], last["nextCursor"]) == (4, None)
    assert first["items"][0]["startedAt"] == ran[3]["startedAt"]
    assert (await api.call("GET", "/executions?status=failed"))["total"] == 1
    metrics = await api.call("GET", "/executions/metrics?days=7&utcOffset=330")
    assert (metrics["successRate"], metrics["inputTokens"], metrics["costUsd"]) == (0.75, 30, 0.75)
    assert metrics["p50DurationMs"] == sorted(e["durationMs"] for e in ran[1:])[1]
    assert (len(metrics["series"]), sum(day["executions"] for day in metrics["series"])) == (7, 4)
    assert metrics["series"][0]["start"].endswith("T18:30:00Z")
    one = await api.call("GET", f"/executions/metrics?pipelineId={ran[0]['pipelineId']}")
    assert (one["executions"], one["successRate"]) == (1, 0)


async def test_an_unknown_price_is_not_shown_as_free(world):
    async with world.serve(pricing=lambda *_: None) as api:
        assert (await api.ended(await api.start(graph("a"))))["totalCostUsd"] is None
        assert (await api.call("GET", "/executions/metrics"))["unpriced"] == 1


async def test_a_second_server_on_one_file_is_refused(api, world):
    with pytest.raises(ConfigError, match="Another builder"):
        async with world.serve():
            pass


async def test_a_newer_database_is_refused(world):
    with closing(sqlite3.connect(world.db)) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(StorageError, match="Upgrade"):
        async with world.serve():
            pass
