import json
import random
from dataclasses import dataclass
from typing import Literal, TypedDict

import pytest
from pydantic import BaseModel, Field, RootModel

from agentskit.core import ConfigError, Done, Message, Tool, ToolCall
from agentskit.memory import InMemoryJournal
from agentskit.runtime import Agent, Guard, OutputError
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool
from support.agents import by_step, results


class Flight(BaseModel):
    price: int


class NoFlight(BaseModel):
    """No flight exists."""


class OpenFlight(BaseModel, extra="allow"):
    price: int


class Search(BaseModel):
    results: list[Flight | NoFlight]


@dataclass
class Approved:
    reason: str


@dataclass
class Rejected:
    reason: str


@dataclass
class Empty:
    pass


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


class Department(BaseModel):
    name: str
    children: list[Department] = []


class Section(TypedDict):
    heading: str
    notes: list[Approved]


class Report(BaseModel):
    title: str = Field(alias="Title")
    sections: list[Section]
    pages: int


@pytest.mark.parametrize(
    ("output_type", "replies", "expected"),
    [
        (Flight | NoFlight, [{"price": "$350"}, {"price": 350}], Flight(price=350)),
        (NoFlight | Flight, [{"cost": 350}, {"price": 350}], Flight(price=350)),
        (Flight | Empty, [{"price": None}, {}], Empty()),
        (Flight | NoFlight, [{}], NoFlight()),
        (Flight | None, [{"price": 1, "seat": 2}], Flight(price=1)),
        (OpenFlight | NoFlight, [{"price": 1, "seat": 2}], OpenFlight(price=1, seat=2)),
        (list[Flight | NoFlight], [[{"price": "x"}], [{"price": 1}]], [Flight(price=1)]),
        (Cat | Dog, [{"kind": "dog"}], Dog(kind="dog")),
        (RootModel[list[Flight]], [[{"price": 1}]], RootModel[list[Flight]]([Flight(price=1)])),
    ],
)
async def test_union_gives_the_intended_member_or_a_retry(output_type, replies, expected):
    model = ScriptedAdapter([json.dumps({"value": reply}) for reply in replies])
    result = await Agent(model, output_type=output_type).run("Find")
    assert (result.output, result.steps) == (expected, len(replies))


async def test_union_in_a_field_is_checked_too():
    model = ScriptedAdapter(['{"results": [{"price": "x"}]}', '{"results": [{"price": 1}, {}]}'])
    result = await Agent(model, output_type=Search).run("Find")
    assert result.output.results == [Flight(price=1), NoFlight()]


async def test_model_names_the_member_when_two_have_the_same_fields():
    value = {"value": {"reason": "Late"}}
    model = ScriptedAdapter([json.dumps(value), json.dumps({"type": "Rejected", **value})])
    agent = Agent(model, output_type=Approved | Rejected, journal=InMemoryJournal())
    result = await agent.run("Decide")
    assert model.requests[0].output_schema["properties"]["type"]["enum"] == ["Approved", "Rejected"]
    assert result.output == (await agent.resume(result.run_id)).output == Rejected("Late")


async def test_recursive_output_and_text_after_the_json():
    answer = '{"name": "Sales", "children": [{"name": "Retail"}]}'
    model = ScriptedAdapter([f"{answer}\n\nThat is all.", answer])
    result = await Agent(model, output_type=Department).run("List")
    assert result.output.children == [Department(name="Retail")]


async def test_output_validator_corrects_plain_text():
    async def require_name(output, context):
        if context not in output:
            raise ValueError(f"Address {context}.")

    agent = Agent(ScriptedAdapter(["Hi", "Hi Ada", *["Hi"] * 3]), output_validator=require_name)
    result = await agent.run("Greet", context="Ada")
    assert result.output == "Hi Ada"
    assert result.messages[2].text.endswith("Address Ada.\nReply with the corrected answer only.")
    with pytest.raises(OutputError, match="Address Bob"):
        await agent.run("Greet", context="Bob")


@pytest.mark.parametrize("output_type", [str, Flight])
@pytest.mark.parametrize("verdict", [True, False])
async def test_output_validator_cannot_answer_with_a_boolean(output_type, verdict):
    model = ScriptedAdapter(['{"price": 1}'])
    agent = Agent(model, output_type=output_type, output_validator=lambda *_: verdict)
    with pytest.raises(ConfigError, match="raise ValueError"):
        await agent.run("Find")


async def list_partial_outputs(output_type, *replies):
    """Stream each reply one character at a time."""
    script = [Done(Message.assistant(*reply)) for reply in replies]
    agent = Agent(ScriptedAdapter(script), output_type=output_type)
    async with agent.stream("Write") as events:
        return [output async for output in events.iter_partial_outputs()]


REPORT = {
    "Title": "Tides",
    "sections": [{"heading": "Moon", "notes": [{"reason": "Gravity"}]}],
    "pages": 350,
}


async def test_partial_outputs_are_growing_values_of_the_output_type():
    partials = await list_partial_outputs(Report, json.dumps(REPORT))
    assert all(type(partial) is Report for partial in partials)
    assert ("Ti", None) in [(partial.title, partial.sections) for partial in partials]
    assert {partial.pages for partial in partials} == {None, 350}
    assert partials[-2].sections[0]["notes"] == [Approved("Gravity")]
    assert partials[-1] == Report.model_validate(REPORT)


@pytest.mark.parametrize(
    ("output_type", "replies", "expected"),
    [
        (str, ["Hi!"], ["H", "Hi", "Hi!"]),
        (list[int], ['{"value": [10, 20]}'], [[10], [10, 20]]),
        (int, ['{"value": 0}'], [0]),
        (Flight | NoFlight, ["No.", '{"value": {"price": 35}}'], [Flight(price=35)]),
    ],
)
async def test_partial_outputs_of_other_types(output_type, replies, expected):
    assert await list_partial_outputs(output_type, *replies) == expected


async def test_partial_outputs_survive_damaged_json():
    generator, valid = random.Random(0), json.dumps(REPORT)
    for _ in range(40):
        damaged = list(valid)
        for _ in range(3):
            start = generator.randrange(len(valid))
            damaged[start : start + 2] = generator.choice(["[", "{", "]}", '"', "null", "1", "[]"])
        partials = await list_partial_outputs(Report, "".join(damaged), valid)
        assert type(partials[-1].pages) is int


async def test_long_output_is_parsed_a_logarithmic_number_of_times():
    partials = await list_partial_outputs(Approved, json.dumps({"reason": "x" * 20_000}))
    assert 100 < len(partials) < 300


async def test_json_strings_are_decoded_for_the_guard_and_the_tool():
    seen = []

    @tool
    def book(search: Search | None, tags: list[str], note: str | list[str]) -> str:
        """Book."""
        return f"{search.results[0].price} {tags} {note!r}"

    search = json.dumps({"results": json.dumps([{"price": 3}])})
    model = by_step(calls("book", search=search, tags='["a"]', note='["b"]'), "Done.")
    guard = Guard(tool=lambda call, context: seen.append(call.arguments))
    for guards in [], [guard]:
        result = await Agent(model, tools=[book], guards=guards).run("Book")
        assert results(result.messages)[0].text == """3 ['a'] '["b"]'"""
    assert seen == [{"search": {"results": [{"price": 3}]}, "tags": ["a"], "note": '["b"]'}]


@pytest.mark.parametrize(
    ("text", "is_error"),
    [("[1]", False), ("[1", True), ('["a"]', True), ("[" * 100_000, True)],
    ids=["valid", "unfinished", "wrong item", "deep"],
)
async def test_json_string_for_a_plain_schema(text, is_error):
    async def add(arguments, context):
        return sum(arguments["ids"])

    schema = {"properties": {"ids": {"type": "array", "items": {"type": "integer"}}}}
    model = by_step(ToolCall("1", "add", {"ids": text}), "Done.")
    result = await Agent(model, tools=[Tool("add", "", schema, add)]).run("Add")
    assert results(result.messages)[0].is_error is is_error
