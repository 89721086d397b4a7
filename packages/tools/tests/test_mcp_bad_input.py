"""Servers with unusual schemas, and servers that misbehave."""

import gzip
import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentskit.core import ConfigError, OutcomeUnknown, ToolError
from agentskit.memory import InMemoryJournal
from agentskit.testing import calls
from agentskit.tools import mcp_servers, mcp_tools, tool
from agentskit.tools._mcp.schema import SchemaValidator
from support.mcp_servers import create_agent


def declare_tool(name, properties, **fields):
    return {"name": name, "inputSchema": {"type": "object", "properties": properties}, **fields}


async def test_patterns_are_ecmascript(scripted_server, use):
    cases = [
        (r"^[\p{L}\p{N} ]+$", "Café 7", "Café!"),
        (r"^(?<label>.+)$", "Café 7", ""),
        (r"^\d+$", "7", "\N{ARABIC-INDIC DIGIT THREE}"),
        (r"^a$", "a", "a\n"),
        (r"^[\w-.]+$", "a-b.c", 7),  # Valid only in Annex B, so the server enforces it.
    ]
    declarations = [
        declare_tool(f"tool{index}", {"title": {"type": "string", "pattern": pattern}})
        for index, (pattern, *_) in enumerate(cases)
    ]
    async with mcp_tools(scripted_server(*declarations)) as tools:
        for remote_tool, (_, valid, invalid) in zip(tools, cases, strict=True):
            assert json.loads((await use(remote_tool, title=valid))[0].text) == {"title": valid}
            with pytest.raises(ToolError, match=r"invalid at \$\.title"):
                await use(remote_tool, title=invalid)


@tool
def reserve(count: int = 1, ratio: float | None = None, flags: list[bool] = (), note: str = ""):
    """Has a parameter of each type that is coerced."""


SCALARS = st.one_of(
    st.sampled_from(["7", " 7 ", "7.0", "0.5", "1e3", "nan", "true", "no", "", "x", 7.0, 0.5]),
    st.booleans(),
    st.integers(-2, 2),
    st.none(),
)


@given(
    st.fixed_dictionaries(
        {},
        optional={"count": SCALARS, "ratio": SCALARS, "flags": st.lists(SCALARS), "note": SCALARS},
    )
)
def test_arguments_are_coerced_as_for_a_function_tool(arguments):
    outcomes = []
    for validate in (reserve.validate, SchemaValidator(reserve.schema).validate):
        try:
            values = validate(arguments)
            outcomes.append(({key: values[key] for key in arguments}, type(values.get("count", 1))))
        except ToolError:
            outcomes.append("invalid")
    assert outcomes[0] == outcomes[1]


JSON_VALUES = st.recursive(
    SCALARS | st.sampled_from(["integer", "array", "#", "#/$defs/a", "[", "^a"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(
                ["a", "type", "properties", "items", "anyOf", "$ref", "pattern", "$defs"]
            ),
            inner,
            max_size=3,
        )
    ),
    max_leaves=8,
)


@given(JSON_VALUES, JSON_VALUES)
def test_any_schema_is_refused_or_yields_valid_arguments(field_schema, value):
    try:
        validator = SchemaValidator({"type": "object", "properties": {"a": field_schema}})
    except ValueError:
        return
    with suppress(ToolError):
        assert validator.is_valid(validator.validate({"a": value}))


async def test_approval_shows_the_coerced_arguments_and_omitted_ones_are_not_sent(scripted_server):
    properties = {"limit": {"type": "integer"}, "query": {"type": "string"}}
    async with mcp_tools(scripted_server(declare_tool("find", properties))) as tools:
        agent = create_agent(tools, calls("find", limit="7"), journal=InMemoryJournal())
        paused = await agent.run("Go")
        result = await agent.resume(paused.run_id, approve=[paused.pending[0].id])
    assert paused.pending[0].arguments == json.loads(result.content) == {"limit": 7}


async def test_bad_tools_are_reported_by_name_and_the_others_work(
    scripted_server, use, site, caplog
):
    usable = [
        {"name": "untyped", "inputSchema": {}},
        {"name": "union", "inputSchema": {"anyOf": [{"type": "object"}]}},
        {"name": "no_schema"},
        declare_tool("draft7_tuple", {"pair": {"type": "array", "items": [{"type": "string"}]}}),
        declare_tool("bad_output", {}, outputSchema="none"),
        declare_tool("output_mismatch", {}, outputSchema={"type": "object", "required": ["id"]}),
    ]
    broken = [
        {"name": "array_input", "inputSchema": {"type": "array"}},
        {"name": "text_schema", "inputSchema": "none"},
        declare_tool("unknown_type", {"id": {"type": "int"}}),
        declare_tool("remote_ref", {"id": {"$ref": f"{site.url}/id.json"}}),
    ]
    async with mcp_tools(scripted_server(*broken, *usable, 7)) as tools:
        assert [one.name for one in tools] == [entry["name"] for entry in usable]
        assert {(await use(one))[0].text for one in tools} == {"{}"}
        await tools.list_tools()
    assert [caplog.text.count(f"'{entry['name']}'") for entry in broken] == [1] * len(broken)
    assert site.requests == []
    assert "Traceback" not in caplog.text  # The server prints a banner on stdout.


async def test_endless_pagination_is_refused(scripted_server):
    with pytest.raises(ConfigError, match="limit of 1000 pages"):
        await mcp_tools(scripted_server("endless")).__aenter__()


@pytest.mark.parametrize(
    ("name", "timeout", "cause"),
    [("flood", 60, "larger than the limit of 32,000,000"), ("garble", 0.5, "not JSON-RPC")],
)
async def test_bad_stdio_response_is_one_error(scripted_server, use, name, timeout, cause):
    async with mcp_tools(scripted_server(name, "echo"), timeout=timeout) as tools:
        with pytest.raises(OutcomeUnknown, match=cause):
            await use(tools, name)
        assert (await use(tools, "echo"))[0].text == "{}"
    assert scripted_server.get_calls() == [name, "echo"]


@pytest.mark.parametrize(
    ("headers", "create_body", "cause"),
    [
        ({}, lambda: b" " * 33_000_000, "larger than the limit"),
        ({"Content-Encoding": "gzip"}, lambda: gzip.compress(b"{}"), "compressed"),
        ({}, lambda: b"{not json", "not JSON-RPC"),
        ({"Content-Type": "text/html"}, lambda: b"<p>Sign in</p>", "text/html"),
    ],
)
async def test_bad_http_response_is_one_error(site, headers, create_body, cause):
    site.routes["/mcp"] = (200, {"Content-Type": "application/json", **headers}, create_body())
    with pytest.raises(ConfigError, match=cause):
        await mcp_tools(f"{site.url}/mcp").__aenter__()


async def test_lost_call_pauses_a_journaled_run(scripted_server):
    async with mcp_tools(scripted_server("garble"), trusted=True, timeout=0.3) as tools:
        result = await create_agent(tools, calls("garble"), journal=InMemoryJournal()).run("Go")
    assert [call.reason for call in result.pending] == ["outcome unknown"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-8-sig"])
async def test_servers_file_may_have_comments_and_trailing_commas(
    scripted_server, tmp_path, encoding
):
    declaration = declare_tool("echo", {}, description="Café at https://a.test/*,]")
    program, *arguments = map(str, scripted_server(declaration))
    arguments[2] = json.dumps([declaration], ensure_ascii=False)
    text = f"""// Don't commit "keys".
    {{"servers": {{ /* One
    server. */ "a": {{"command": {json.dumps(program)}, // Python
    "args": {json.dumps(arguments, ensure_ascii=False)},}},}},}} // End"""
    (tmp_path / "mcp.jsonc").write_text(text, encoding, newline="\r\n")
    async with mcp_servers(tmp_path / "mcp.jsonc") as tools:
        assert [one.description for one in tools] == [declaration["description"]]
