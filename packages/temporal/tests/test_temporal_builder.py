import asyncio
from functools import partial
from types import SimpleNamespace

import pytest

from agentskit.core import AuthenticationError, Tool
from agentskit.flow import Catalog
from agentskit.testing import ScriptedAdapter, calls
from support.builder import Client, builder, builder_process, graph
from support.cli import model_flags
from support.provider import Provider
from support.temporal import start_worker_process

PAYER = {"id": "payer", "systemPrompt": "payer", "tools": ["pay"]}


@pytest.fixture
async def deployment(temporal, tmp_path):
    """A worker whose model answers by a node's prompt. "held" waits, and "payer" calls `pay`."""
    deployment = SimpleNamespace(model_prompts=[], payments=[], failures=[])
    deployment.holding, deployment.release = asyncio.Event(), asyncio.Event()

    async def reply(request):
        deployment.model_prompts.append(request.system)
        if request.system == "held":
            deployment.holding.set()
            await deployment.release.wait()
        if request.system == "payer" and len(request.messages) == 1:
            return calls("pay")
        return deployment.failures.pop() if deployment.failures else f"{request.system} says hi"

    async def pay(arguments, _):
        deployment.payments.append(arguments)

    tools = [Tool("pay", function=pay, requires_confirmation=True)]
    catalog = Catalog([ScriptedAdapter(reply)], tools)
    deployment.builder = lambda: builder(catalog, tmp_path / "b.db", executor=temporal.executor())
    deployment.worker = partial(temporal.worker, catalog)
    return deployment


def is_node_finished(node):
    return lambda event: event["type"] == "agent_done" and event["agentId"] == node


async def test_an_execution_outlives_the_builder_and_takes_approvals_while_it_runs(deployment):
    async with deployment.worker():
        async with deployment.builder() as api:
            id = await api.start(graph(["held", PAYER]))
            await api.events(id, "approval_requested")
            await api.call("POST", f"/executions/{id}/approve")
            await api.events(id, is_node_finished("payer"))
        async with deployment.builder() as api:
            deployment.release.set()
            execution = await api.ended(id)
    assert (execution["status"], execution["totalInputTokens"]) == ("completed", 30)
    assert (sorted(deployment.model_prompts), deployment.payments) == (
        ["held", "payer", "payer"],
        [{}],
    )


async def test_a_rerun_does_not_repeat_the_tool_of_the_node_that_failed(deployment):
    deployment.failures.append(AuthenticationError("Wrong key"))
    async with deployment.worker(), deployment.builder() as api:
        id = await api.start(graph([PAYER]))
        await api.events(id, "execution_paused")
        await api.call("POST", f"/executions/{id}/approve")
        assert (await api.ended(id))["error"] == "payer: Wrong key"
        rerun = await api.ended((await api.call("POST", f"/executions/{id}/rerun"))["id"])
    assert (rerun["status"], len(deployment.payments)) == ("completed", 1)


async def test_a_cancelled_execution_stops_and_a_rerun_goes_on_from_its_finished_nodes(deployment):
    async with deployment.worker(), deployment.builder() as api:
        id = await api.start(graph("a held c", "a>held held>c"))
        await deployment.holding.wait()
        await api.call("POST", f"/executions/{id}/cancel")
        deployment.release.set()
        rerun = await api.ended((await api.call("POST", f"/executions/{id}/rerun"))["id"])
    assert (rerun["output"], deployment.model_prompts) == ("c says hi", ["a", "held", "held", "c"])


async def test_the_builder_command_sends_executions_to_the_worker_command(server, tmp_path):
    with Provider([]) as builders, Provider(["From the worker"]) as workers:
        address = ["--temporal", server.address]
        with (
            start_worker_process(
                "--builder", *address, *model_flags(workers), cwd=tmp_path
            ) as worker,
            builder_process(*address, *model_flags(builders), cwd=tmp_path) as (_, url),
        ):
            async with Client(url) as api:
                execution = await api.ended(await api.start(graph("a")))
            worker.terminate()
            assert worker.wait() == 0
    assert (execution["output"], builders.requests) == ("From the worker", [])
