"""The support backend and the research workflow, each killed halfway and started again."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from agentskit.memory import PostgresMemory
from support.programs import free_port
from support.provider import HANG, Provider, calls
from support.workers import start_module, wait_until

EXAMPLES = Path(__file__).parent.parent / "examples"
ACME, GLOBEX = ({"Authorization": f"Bearer {name}-key"} for name in ("acme", "globex"))


def build_environment(provider):
    return {
        "PYTHONPATH": str(EXAMPLES),
        "AGENTSKIT_MODEL": "openai-chat:test",
        "OPENAI_BASE_URL": provider.url,
        "SEARXNG_BASE_URL": provider.url,
    }


@contextmanager
def start_backend(provider, database_url, directory):
    def is_ready():
        assert process.poll() is None, (directory / "output.log").read_text()
        with suppress(httpx.TransportError):
            return client.get("/inbox").status_code == 401

    port, keys = free_port(), json.dumps({"acme-key": "acme", "globex-key": "globex"})
    env = build_environment(provider) | {"DATABASE_URL": database_url, "TENANT_KEYS": keys}
    arguments = ["support_backend:app", "--host", "127.0.0.1", "--port", str(port)]
    with (
        start_module("uvicorn", *arguments, cwd=directory, **env) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=50, trust_env=False) as client,
    ):
        wait_until(is_ready)
        yield process, client


def test_the_backend_isolates_tenants_recovers_from_a_kill_and_erases_a_user(
    postgres_url, postgres_server, tmp_path
):
    replies = [calls("refund", order=7, cents=2500), HANG, "Refunded."]
    with Provider(replies) as provider:
        with start_backend(provider, postgres_url, tmp_path) as (process, client):
            created = client.post("/users/ann/tickets", json={"text": "Broken"}, headers=ACME)
            path = f"/tickets/{created.json()['id']}"
            [ticket] = wait_until(lambda: client.get("/inbox", headers=ACME).json())
            cursor = {"after_id": ticket["id"], "after_updated_at": ticket["updated_at"]}
            assert client.get("/inbox", params=cursor, headers=ACME).json() == []
            assert client.get("/inbox", headers=GLOBEX).json() == []
            call_path, decision = f"{path}/calls/{ticket['pending'][0]['id']}", {"approved": True}
            assert client.post(call_path, json=decision, headers=GLOBEX).status_code == 404
            with ThreadPoolExecutor() as pool:
                request = pool.submit(client.post, call_path, json=decision, headers=ACME)
                wait_until(lambda: len(provider.requests) == 2)
                process.kill()
                with pytest.raises(httpx.TransportError):
                    request.result()

        with start_backend(provider, postgres_url, tmp_path) as (process, client):
            answer = wait_until(lambda: client.get(path, headers=ACME).json().get("answer"))
            assert answer == "Refunded."
            assert client.post(call_path, json=decision, headers=ACME).status_code == 409
            client.delete("/users/ann", headers=GLOBEX)
            assert asyncio.run(PostgresMemory(postgres_url).sessions()) == ['["acme", "ann"]']
            assert client.delete("/users/ann", headers=ACME).status_code == 204
            assert client.get(path, headers=ACME).status_code == 404
            process.terminate()
            process.wait()
    output = (tmp_path / "output.log").read_text()
    assert output.count("Refunding 2500 cents of order 7 for acme") == 1
    assert "Application shutdown complete" in output
    assert postgres_server.execute("TABLE agentskit_batches", postgres_url) == []
    tables = postgres_server.execute(
        "SELECT tablename FROM pg_tables WHERE schemaname = 'public'", postgres_url
    )
    assert all(name.startswith("agentskit_") for [name] in tables)


def test_the_research_workflow_continues_after_a_kill_without_repeating_a_reply(tmp_path):
    before_kill = ['{"questions": ["Why?", "How?", "Where?"]}', *["A note."] * 3, "Draft one."]
    after_kill = ['{"objections": ["No source."]}', "Draft two.", '{"objections": []}']
    with Provider([*before_kill, HANG, *after_kill]) as provider:
        options = {"cwd": tmp_path, **build_environment(provider)}
        with start_module("research_workflow", "Tides", **options):
            wait_until(lambda: len(provider.requests) > len(before_kill))
        with start_module("research_workflow", "Tides", **options) as process:
            assert process.wait() == 0, (tmp_path / "output.log").read_text()
    assert (tmp_path / "report.md").read_text() == "Draft two."
    assert len(provider.requests) == len(before_kill) + 1 + len(after_kill)
