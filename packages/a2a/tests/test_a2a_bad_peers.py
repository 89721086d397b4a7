"""A faulty peer gives one clear error, within a deadline."""

import asyncio
import gzip
import json
import random
from contextlib import asynccontextmanager

import pytest
from a2a.server.routes import create_agent_card_routes
from starlette.applications import Starlette
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from agentskit.a2a import A2AApp, RemoteAgent
from agentskit.core import BadRequestError, NetworkError, ProviderError, ServerError
from agentskit.memory import InMemoryJournal
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter
from agentskit.tools import AddressGuard
from support.a2a import create_sdk_card
from support.web import serving

WORKING_TASK = {"id": "t", "contextId": "c", "status": {"state": "TASK_STATE_WORKING"}}


def encode_response(result):
    return json.dumps({"jsonrpc": "2.0", "id": 1, "result": result})


def create_stream(result=None, *, interval):
    async def iter_chunks():
        while True:
            yield f"data: {encode_response(result)}\n\n" if result else ""
            await asyncio.sleep(interval)

    return StreamingResponse(iter_chunks(), media_type="text/event-stream")


@asynccontextmanager
async def serve_peer(create_response, endpoint=None, **options):
    async def handle_request(request):
        return create_response(await request.json())

    app = Starlette(routes=[Route("/", handle_request, methods=["POST"])])
    async with serving(app) as http, RemoteAgent(http.url, **options) as remote:
        app.routes.extend(create_agent_card_routes(create_sdk_card(endpoint or http.url)))
        yield remote


@pytest.mark.parametrize(
    ("response", "options", "error_type", "message"),
    [
        (create_stream(interval=60), {"idle_timeout": 0.5}, NetworkError, "sent nothing for 0.5 s"),
        (
            create_stream({"task": WORKING_TASK}, interval=0.01),
            {"timeout": 0.5},
            NetworkError,
            "did not finish within 0.5 s",
        ),
        (
            create_stream({"task": WORKING_TASK}, interval=0.001),
            {"max_bytes": 2000},
            ServerError,
            "over 2,000 bytes",
        ),
        (Response(b" " * 3000), {"max_bytes": 2000}, ServerError, "over 2,000 bytes"),
        (
            Response(gzip.compress(b" " * 10**6), headers={"content-encoding": "gzip"}),
            {},
            ServerError,
            "compressed response",
        ),
        (Response("<html>"), {}, ServerError, "invalid response"),
        (Response(b"\xff"), {}, ServerError, "invalid response"),
        (Response("[" * 10**5), {}, ServerError, "invalid response"),
        (Response(encode_response({})), {}, ServerError, "neither a task nor a message"),
        (Response(status_code=307, headers={"location": "/"}), {}, ServerError, "307"),
    ],
)
async def test_a_fault_names_its_cause(response, options, error_type, message):
    def create_response(body):
        return Response(status_code=404) if body["method"] == "CancelTask" else response

    async with serve_peer(create_response, **options) as remote, asyncio.timeout(20):
        with pytest.raises(error_type, match=f"The remote agent 'remote' .*{message}"):
            await remote.run("Hi")


async def test_a_stream_that_ends_early_is_followed_by_a_query():
    completed = {**WORKING_TASK, "status": {"state": "TASK_STATE_COMPLETED"}}
    completed["artifacts"] = [{"artifactId": "a", "parts": [{"data": {"total": 3}}]}]

    def create_response(body):
        is_query = body["method"] == "GetTask"
        return Response(encode_response(completed if is_query else {"task": WORKING_TASK}))

    async with serve_peer(create_response) as remote:
        assert (await remote.run("Hi")).output == '{"total": 3}'


def mutate_value(value, generator):
    if not isinstance(value, dict | list) or not value or generator.random() < 0.2:
        return generator.choice([None, True, -1, 1e308, "", "\ud800", "x" * 300, [], [[]], {}])
    copy = value.copy()
    key = generator.choice([*value] if isinstance(value, dict) else range(len(value)))
    copy[key] = mutate_value(value[key], generator)
    return copy


async def test_mutated_responses_raise_only_provider_errors():
    generator = random.Random(1)
    call = {"id": "1", "name": "a", "arguments": "{}", "reason": "approval"}
    message = {
        "parts": [{"data": {"pending": [call]}}],
        "extensions": ["urn:agentskit:a2a:pending-calls:1"],
    }
    task = {"id": "t", "status": {"state": "TASK_STATE_INPUT_REQUIRED", "message": message}}

    def create_response(body):
        return Response(encode_response(mutate_value({"task": task}, generator)))

    async with serve_peer(create_response, timeout=0.2, journal=InMemoryJournal()) as remote:
        results = await asyncio.gather(
            *(remote.run("Hi") for _ in range(60)), return_exceptions=True
        )
    exceptions = [result for result in results if isinstance(result, BaseException)]
    assert exceptions
    assert [error for error in exceptions if not isinstance(error, ProviderError)] == []


async def test_mutated_requests_cause_no_internal_error():
    generator = random.Random(1)
    parts = [{"text": "Hi"}, {"data": {"a": 1}}, {"raw": "AA==", "mediaType": "image/png"}]
    message = {"messageId": "m", "contextId": "c", "role": "ROLE_USER", "parts": parts}
    params = {"message": message, "configuration": {"historyLength": 1}}
    agent = Agent(ScriptedAdapter(lambda _: "Ok"), journal=InMemoryJournal())
    codes = set()
    async with serving(A2AApp(agent)) as http:
        for _ in range(100):
            body = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage"}
            content = json.dumps(body | {"params": mutate_value(params, generator)})
            response = await http.post("/a2a", content=content, headers={"A2A-Version": "1.0"})
            codes.add(response.json().get("error", {}).get("code"))
    assert {None, -32602} <= codes <= {None, -32600, -32602, -32005}


async def test_an_endpoint_on_another_origin_passes_the_address_guard():
    async def resolve(host):
        return ["127.0.0.1"]

    agent = Agent(ScriptedAdapter(["Reached."]))
    async with serving(A2AApp(agent, token="secret")) as http:
        endpoint = f"{http.url.replace('127.0.0.1', 'internal.test')}/a2a"
        guard = AddressGuard(resolver=resolve)
        async with serve_peer(None, endpoint, guard=guard, token="secret") as remote:
            with pytest.raises(BadRequestError, match=r"internal\.test is not a public address"):
                await remote.run("Hi")
        assert not agent.adapter.requests
        guard = AddressGuard(["internal.test"], resolver=resolve)
        async with serve_peer(None, endpoint, guard=guard, token="secret") as remote:
            assert (await remote.run("Hi")).output == "Reached."
