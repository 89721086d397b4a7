"""Schemas reach each provider in a form that it accepts, and mean what they meant."""

import copy
import json
from typing import Literal

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field

from agentskit.core import ConfigError, Message, Request, Tool
from support.wire import DIALECTS, body_for

HI = [Message.user("Hi")]
PLACE = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
NODE = {
    "type": "object",
    "properties": {"n": {"type": "integer"}, "next": {"$ref": "#/definitions/Node"}},
}


def holding(field, **rest):
    return {"type": "object", "properties": {"at": field}, **rest}


# Each is a schema, arguments that it allows, and arguments that it refuses.
GOOD, BAD = {"at": {"city": "Oslo"}}, {"at": {"city": 1}}
CASES = {
    "$defs": (holding({"$ref": "#/$defs/Place"}, **{"$defs": {"Place": PLACE}}), GOOD, BAD),
    "definitions": (
        holding({"allOf": [{"$ref": "#/definitions/a~1b"}]}, definitions={"a/b": PLACE}),
        GOOD,
        BAD,
    ),
    "nullable": (holding({**PLACE, "type": ["object", "null"]}), {"at": None}, BAD),
    "nullable root": (holding(PLACE) | {"type": ["object", "null"]}, GOOD, BAD),
    "union root": ({"oneOf": [holding(PLACE), PLACE, {"type": "null"}]}, GOOD, BAD),
    "recursion": (
        {"$ref": "#/definitions/Node", "definitions": {"Node": NODE}},
        {"next": {"next": {"n": 1}}},
        {"next": {"next": {"n": "one"}}},
    ),
    "recursive root": (holding({"$ref": "#"}), {"at": {"at": {}}}, {"at": {"at": 1}}),
    "fields named like keywords": (
        {"properties": {"definitions": PLACE, "$ref": {"const": {"$ref": "x"}}}},
        {"definitions": {"city": "Oslo"}, "$ref": {"$ref": "x"}},
        {"definitions": {}},
    ),
}


async def sent(provider, schema):
    [tool] = (await body_for(provider, Request(HI, tools=[Tool("visit", "", schema)])))["tools"]
    tool = tool.get("function") or tool.get("functionDeclarations", [tool])[0]
    return tool.get("parameters") or tool.get("input_schema") or tool["parametersJsonSchema"]


@pytest.mark.parametrize("provider", DIALECTS)
@pytest.mark.parametrize("case", CASES)
async def test_a_tools_schema_keeps_its_meaning_and_its_original(provider, case):
    schema, good, bad = CASES[case]
    original = copy.deepcopy(schema)
    wire = await sent(provider, schema)
    assert schema == original
    assert wire["type"] == "object"
    assert not wire.keys() & {"$ref", "definitions", "anyOf", "oneOf", "allOf"}
    assert ("$defs" in wire) == case.startswith("recurs")
    assert Draft202012Validator(wire).is_valid(good)
    assert not Draft202012Validator(wire).is_valid(bad)


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "string"},
        holding({"$ref": "#/$defs/Missing"}),
        holding({"$ref": "other.json"}),
        {"properties": ["at"]},
    ],
)
async def test_a_schema_that_cannot_be_sent_names_its_tool(schema):
    with pytest.raises(ConfigError, match="the tool 'visit'"):
        await sent("gemini", schema)


async def test_shared_definitions_do_not_multiply():
    levels = {f"L{n}": {"anyOf": [{"$ref": f"#/$defs/L{n + 1}"}] * 2} for n in range(40)}
    schema = holding({"$ref": "#/$defs/L0"}, **{"$defs": {**levels, "L40": PLACE}})
    assert len(json.dumps(await sent("openai", schema))) < 20_000


async def test_gemini_gets_no_recursion_through_a_required_field():
    schema = holding({"type": "array", "items": {"$ref": "#"}}, required=["at"])
    assert (await sent("gemini", schema))["required"] == []


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]
    name: str = Field("Rex", max_length=9)


class Owner(BaseModel):
    pet: Cat | Dog = Field(discriminator="kind")
    age: int | None = Field(None, ge=0)


async def output_format(schema):
    body = await body_for("openai", Request(HI, output_schema=schema), model="gpt-5.5")
    return body["text"]["format"], body.get("instructions")


async def test_a_strict_output_schema_closes_every_object():
    form, instructions = await output_format(Owner.model_json_schema())
    dog = form["schema"]["properties"]["pet"]["anyOf"][1]
    assert (form["strict"], instructions) == (True, None)
    assert (dog["required"], dog["additionalProperties"]) == (["kind", "name"], False)
    assert "maxLength" in dog["properties"]["name"]["description"]


@pytest.mark.parametrize(
    "schema",
    [
        holding({"type": "object", "additionalProperties": {"type": "integer"}}, required=["at"]),
        holding({}, required=["at"]),
        holding({"type": "string"}),
    ],
    ids=["a mapping", "any value", "a field to leave out"],
)
async def test_a_schema_that_strictness_would_change_is_stated_instead(schema):
    form, instructions = await output_format(schema)
    assert (form["strict"], form["schema"]) == (False, schema)
    assert json.dumps(schema, separators=(",", ":")) in instructions
