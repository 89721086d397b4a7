import asyncio
import os
import sys

import pytest

from agentskit.adapters import adapter_for
from agentskit.builder import _page, create_app, serve
from agentskit.core import ConfigError, Skill
from agentskit.flow import Catalog
from agentskit.skills import writer
from support.builder import graph
from support.provider import Provider


async def test_the_second_of_two_saves_conflicts_and_every_revision_stays(api):
    loaded = await api.call("POST", "/pipelines", graph("a"))
    path = f"/pipelines/{loaded['id']}"
    await api.call("PUT", path, loaded | {"name": "First tab"})
    draft = loaded | {"name": "Second tab"}
    second = await api.put(path, json=draft)
    assert (second.status_code, second.json()["revision"]) == (409, 2)
    assert (await api.call("GET", path))["name"] == "First tab"
    assert (await api.delete(f"{path}?revision=1")).status_code == 409
    await api.call("PUT", path, draft | {"revision": 2})
    revisions = (await api.call("GET", f"{path}/revisions"))["items"]
    assert [revision["name"] for revision in revisions] == ["Second tab", "First tab", "Test"]
    assert await api.call("GET", f"{path}/revisions/1") == loaded


async def test_a_retried_save_stores_nothing_twice(api):
    async def create(draft):
        return await api.post("/pipelines", json=draft, headers={"Idempotency-Key": "key"})

    first = (await create(graph("a"))).json()
    assert (await create(graph("a"))).json() == first
    second = (await create(graph("a b"))).json()
    assert (second["id"], second["revision"]) == (first["id"], 2)
    assert (await create(graph("a b c"))).status_code == 409
    path, draft = f"/pipelines/{first['id']}", second | {"name": "Renamed"}
    assert await api.call("PUT", path, draft) == await api.call("PUT", path, draft)
    assert [item["revision"] for item in (await api.call("GET", "/pipelines"))["items"]] == [3]


async def test_the_exported_program_calls_the_same_model_server_without_its_secrets(world):
    with Provider(["Exported"]) as provider:
        base_url = provider.url.replace("//", "//user:secret@") + "?key=secret"
        world.catalog = Catalog([adapter_for("openai-chat:m", base_url=base_url, api_key="secret")])
        async with world.serve() as api:
            source = (await api.post("/export?format=python", json=graph("a"))).text
        assert "secret" not in source
        exec(source, program := {"__name__": "exported"})
        await program["main"]("go")
        assert len(provider.requests) == 1


async def test_pipelines_are_listed_in_pages_and_deleted(api):
    ids = [(await api.call("POST", "/pipelines", graph("")))["id"] for _ in range(3)]
    assert (await api.delete(f"/pipelines/{ids[1]}")).status_code == 204
    assert (await api.get(f"/pipelines/{ids[1]}")).status_code == 404
    first = await api.call("GET", "/pipelines?limit=1")
    last = await api.call("GET", f"/pipelines?limit=1&cursor={first['nextCursor']}")
    assert [item["id"] for item in first["items"] + last["items"]] == [ids[2], ids[0]]
    blank = await api.post("/executions", json={"pipelineId": ids[0], "input": "go"})
    assert (blank.status_code, blank.json()["problems"][0]["code"]) == (422, "empty")


async def test_problems_name_their_nodes_and_edges(api):
    draft = graph("a b", "a>ghost a>b b>a")
    problems = (await api.call("POST", "/validate", draft))["problems"]
    assert [(p["code"], p["nodes"], p["edges"]) for p in problems] == [
        ("dangling_edge", [], [0]),
        ("cycle", ["a", "b"], [1, 2]),
    ]
    assert (await api.post("/pipelines", json=draft)).json()["problems"] == problems


@pytest.mark.parametrize(
    "field", [{"model": "openai:x"}, {"tools": ["shell"]}, {"function": "f"}, {"baseUrl": "x"}]
)
async def test_a_pipeline_can_name_only_what_the_server_offers(api, field):
    refused = await api.post("/pipelines", json=graph([{"id": "a", **field}]))
    assert (refused.status_code, refused.json()["problems"][0]["nodes"]) == (422, ["a"])


async def test_the_catalog_says_what_is_on_offer(api):
    offer = await api.call("GET", "/catalog")
    assert offer["models"] == [offer["defaultModel"]] == ["scripted:model"]
    assert offer["tools"] == [{"name": "pay", "description": "Pays.", "requiresConfirmation": True}]


async def test_every_template_runs_and_survives_export_and_import(api):
    templates = await api.call("GET", "/templates")
    assert len(templates) >= 6
    for template in templates:
        file = await api.post("/export", json=template["pipeline"])
        imported = await api.call("POST", "/import", {"content": file.text})
        assert (imported["pipeline"], imported["valid"]) == (template["pipeline"], True)
        id = await api.start(template["pipeline"], template["exampleInput"])
        if (await api.events(id, "execution_paused"))[-1]["type"] == "execution_paused":
            await api.call("POST", f"/executions/{id}/approve")
        assert (await api.ended(id))["output"].endswith("says hi")


async def test_text_stays_text_in_the_exported_program(api):
    text = '"""\n\'; raise SystemExit  # $models \\ \u2028\r'
    draft = graph([{"id": "a", "systemPrompt": text, "tools": [text]}]) | {"name": text}
    program = {"__name__": "exported"}
    exec((await api.post("/export?format=python", json=draft)).text, program)
    assert program["pipeline"].name == program["pipeline"].nodes[0].system_prompt == text


async def test_the_exported_program_has_the_built_in_skills_and_names_the_others(world):
    world.catalog = Catalog(world.catalog.models, skills=[writer, Skill("coder", "My own.")])
    draft = graph([{"id": "a", "skills": ["writer", "coder"]}])
    async with world.serve() as api:
        source = (await api.post("/export?format=python", json=draft)).text
    exec(source, program := {"__name__": "exported"})
    assert program["SKILLS"] == [writer]
    assert "Add these: 'coder'." in source


@pytest.mark.parametrize(
    "body",
    [b"{", b"[" * 100_000, b"\xff", b'{"name": "\\ud800"}', b'{"\\ud800": 1}', b'{"nodes": [1]}'],
    ids=range(6),
)
async def test_a_bad_body_is_explained(api, body):
    refused = await api.post(
        "/pipelines", content=body, headers={"content-type": "application/json"}
    )
    assert refused.status_code in (400, 422)
    assert refused.json()["error"]


async def test_other_sites_and_large_bodies_are_refused(api):
    for header in ({"Host": "other.example"}, {"Origin": "http://other.example"}):
        assert (await api.get("/pipelines", headers=header)).status_code == 403
    assert (await api.post("/pipelines", content=b" " * 9_000_000)).status_code == 413


async def test_a_token_is_checked_and_any_other_bind_needs_one(world):
    with pytest.raises(ConfigError, match="token"):
        await serve(create_app(world.catalog, world.db), host="0.0.0.0")
    async with world.serve(token="t" * 16) as api:
        assert (await api.get("/pipelines")).status_code == 401
        await api.get(f"{api.origin}/?token={'t' * 16}")
        assert (await api.get("/pipelines")).status_code == 200


async def test_the_page_is_served_when_built_and_explained_when_not(world, tmp_path, monkeypatch):
    monkeypatch.setattr(_page, "STATIC", static := tmp_path / "static")
    async with world.serve() as api:
        assert "Node.js" in (await api.get(api.origin)).text
        static.mkdir()
        (static / "index.html").write_text("the page")
        for path in ("/", "/dashboard", "/..%2f..%2fbuilder"):
            assert (page := await api.get(api.origin + path)).text == "the page"
        assert "frame-ancestors 'none'" in page.headers["content-security-policy"]
        for path in ("/gone.js", "/api/gone", "/..%2fbuilder.db", "/%00.js"):
            assert (await api.get(api.origin + path)).status_code == 404


async def test_schemathesis_finds_no_server_error(api, tmp_path):
    ended = await api.ended(await api.start(graph("a")))
    waiting = await api.start(graph([{"id": "ok", "kind": "approval"}]))
    real_ids = {
        "stream": ended["id"],  # An unfinished one would stream for ever.
        "approve|cancel": waiting,
        "revisions|/export": (await api.call("POST", "/pipelines", graph("a")))["id"],
        "pipelines/.id.$": ended["pipelineId"],
    }
    (tmp_path / "schemathesis.toml").write_text(
        "".join(
            f'[[operations]]\ninclude-path-regex = "{path}"\nparameters = {{ id = "{id}" }}\n'
            for path, id in real_ids.items()
        )
    )
    examples = os.environ.get("SCHEMATHESIS_EXAMPLES")
    process = await asyncio.create_subprocess_exec(
        *[sys.executable, "-m", "schemathesis.cli", "run", f"{api.origin}/openapi.json"],
        *["--checks", "not_a_server_error,response_schema_conformance", "--seed", "1"],
        *(["-n", examples] if examples else ["-n", "8", "--phases", "fuzzing"]),
        cwd=tmp_path,
        stdout=asyncio.subprocess.PIPE,
    )
    report = (await process.communicate())[0].decode()
    print(report)
    assert process.returncode == 0
    assert "passed" in report
