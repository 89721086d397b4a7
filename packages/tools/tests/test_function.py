import asyncio
import contextvars
import dataclasses
import datetime
import enum
import functools
import inspect
import subprocess
import sys
import threading
import typing
from typing import Annotated, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

import agentskit.tools
from agentskit.core import ConfigError, Image, TextDelta, Tool, ToolContext, ToolError, ToolProgress
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool


class Colour(enum.Enum):
    RED = "red"


class Address(BaseModel):
    city: str


@tool
def add(a: int, b: int = 1) -> int:
    """Add two integers."""
    return a + b


def test_every_exported_name_exists():
    assert all(getattr(agentskit.tools, name) for name in agentskit.tools.__all__)


def test_a_tool_is_plain_data_and_still_the_function():
    renamed = dataclasses.replace(add, name="plus", requires_confirmation=True)
    assert isinstance(renamed, Tool)
    assert (renamed.name, renamed.description, renamed(2, b=3)) == ("plus", "Add two integers.", 5)
    assert tool(add, name="sum").name == "sum"
    assert inspect.iscoroutinefunction(add.function)
    assert add.schema == {
        "type": "object",
        "properties": {"a": {"type": "integer"}, "b": {"type": "integer", "default": 1}},
        "required": ["a"],
        "additionalProperties": False,
    }


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    city (str): Where:\n        a name.\n\n    days: How long.",
        "Parameters\n----------\ncity : str\n    Where:\n    a name.\ndays\n    How long.",
        ":param str city: Where:\n    a name.\n:type city: str\n:param days: How long.",
    ],
)
def test_arguments_are_described_by_the_docstring(section):
    def forecast(city: str, days: int): ...

    forecast.__doc__ = (
        f"Forecast.\n\ncity: is prose here.\n\n{section}\n\nReturns:\n    days: Rain."
    )
    made = tool(forecast)
    notes = {name: schema["description"] for name, schema in made.schema["properties"].items()}
    assert notes == {"city": "Where: a name.", "days": "How long."}
    assert (
        " ".join(made.description.split()) == "Forecast. city: is prose here. Returns: days: Rain."
    )


@given(st.lists(st.sampled_from(["Args:", "\n", "  ", "a", ":", "(", "---", ":param ", "*", "é"])))
def test_any_docstring_can_be_read(pieces):
    def function(a: int): ...

    function.__doc__ = "Summary.\n" + "".join(pieces)
    assert tool(function).description.startswith("Summary.")


HINTS = st.recursive(
    st.sampled_from([int, str, float, bool, Literal["a", "b"]]),
    lambda inner: inner.map(lambda hint: list[hint]) | inner.map(lambda hint: hint | None),
    max_leaves=3,
)
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 7, 1.5, "a", "7", "x"]),
    lambda inner: st.lists(inner, max_size=2),
)


@given(HINTS, VALUES)
def test_everyday_types_behave_exactly_as_under_pydantic(hint, value):
    def outcome(annotation):
        def function(x): ...

        function.__annotations__["x"] = annotation
        made = tool(function)
        try:
            return made.schema, repr(made.validate({"x": value}))
        except ToolError as error:
            return made.schema, str(error)

    assert outcome(hint) == outcome(Annotated[hint, Field()])


def test_everyday_tools_import_nothing_heavy():
    code = """
import asyncio, sys
from agentskit.tools import filesystem, tool
@tool
def find(query: str, tags: list[str] | None = None, limit: int = 3): return [query]
asyncio.run(find.function(find.validate({"query": "q", "tags": ["a"]}), None))
filesystem(".")
print({"pydantic", "pydantic_core", "anyio", "regex"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_every_mistake_is_explained():
    with pytest.raises(ToolError) as raised:
        add.validate({"b": "many", "c": 1})
    assert "a: This argument is required" in str(raised.value)
    assert "b: Input should be a valid integer" in str(raised.value)
    assert "c: There is no such argument. The tool takes: a, b" in str(raised.value)


def test_rich_types_arrive_as_themselves():
    @tool
    def ship(to: Address, schema: datetime.date, _c: Colour, n: int = Field(2, gt=0)): ...

    given = {"to": {"city": "Oslo"}, "schema": "2024-02-01", "_c": "red"}
    expected = {"to": Address(city="Oslo"), "schema": datetime.date(2024, 2, 1), "_c": Colour.RED}
    assert ship.validate(given) == {**expected, "n": 2}
    with pytest.raises(ToolError, match="greater than 0"):
        ship.validate({**given, "n": 0})


def test_the_function_cannot_alter_the_calls_own_arguments():
    @tool
    def everyday(rows: list[list[int]]): ...
    @tool
    def untyped(rows): ...

    given = {"rows": [[1]]}
    for made in (everyday, untyped):
        made.validate(given)["rows"][0].append(2)
    assert given == {"rows": [[1]]}


async def test_the_context_is_injected_and_cannot_be_forged(use):
    @tool
    async def whoami(caller: ToolContext, greeting: str = "Hi", /):
        return f"{greeting} {caller.context}"

    assert list(whoami.schema["properties"]) == ["greeting"]
    assert await use(whoami, None, ToolContext("ada")) == "Hi ada"
    with pytest.raises(ToolError, match="no such argument"):
        await use(whoami, caller="root")


async def test_what_a_partial_binds_is_out_of_the_models_reach(use):
    async def query(db, sql: str, tenant: str = "", **extra: str):
        """Query."""
        return [db, sql, tenant, extra]

    made = tool(functools.partial(query, "db", tenant="a"))
    assert (made.name, made.description) == ("query", "Query.")
    assert list(made.schema["properties"]) == ["sql"]
    assert await use(made, sql="s", tenant="b", x="y") == ["db", "s", "a", {"x": "y"}]


async def test_methods_and_callable_objects_keep_their_object(use):
    @dataclasses.dataclass
    class Counter:
        total: int

        @tool
        def plus(self, n: int):
            return self.total + n

        async def __call__(self, n: int):
            return self.total - n

    assert [await use(Counter(start).plus, n=1) for start in (1, 5)] == [2, 6]
    assert Counter(1).plus(2) == 3
    assert await use(tool(Counter(5)), n=1) == await use(tool(Counter(5).__call__), n=1) == 4


async def test_a_plain_decorator_around_an_async_function_is_awaited(use):
    async def double(n: int):
        return n * 2

    assert await use(tool(functools.wraps(double)(lambda **given: double(**given))), n=2) == 4


def test_quoted_hints_may_name_local_types_and_unknown_return_types():
    class Local(BaseModel):
        n: int

    @tool
    def take(value: Local) -> OnlyForTypeCheckers: ...  # noqa: F821

    assert take.validate({"value": {"n": 1}}) == {"value": Local(n=1)}


def test_a_function_that_no_model_could_call_is_refused_when_defined():
    def starred(*names: str): ...
    def opaque(lock: threading.Event): ...
    def unknown(x: Missing): ...  # noqa: F821

    for function, cause in [(starred, r"\*args"), (opaque, "partial"), (unknown, "Missing")]:
        with pytest.raises(ConfigError, match=cause):
            tool(function)
    with pytest.raises(ConfigError, match="name="):
        tool("a_name")


async def test_results_become_json_and_media_stays_media(use):
    value = [
        {"on": datetime.date(2024, 2, 1), "is": {Colour.RED}},
        Address(city="Oslo"),
        Image(b"x"),
    ]
    assert await use(tool(lambda: value, name="odd")) == [
        {"on": "2024-02-01", "is": ["red"]},
        {"city": "Oslo"},
        Image(b"x"),
    ]


async def test_a_generators_last_value_is_the_result():
    threads = set()

    def plain():
        for step in ("half", "most"):
            threads.add(threading.current_thread())
            yield step
        return "done"

    async def concurrent():
        for step in ("half", "most", "done"):
            yield step

    for function in (plain, concurrent):
        agent = Agent(ScriptedAdapter([calls("work"), "Ok"]), tools=[tool(function, name="work")])
        async with agent.stream("Go") as events:
            progress = [event.value async for event in events if isinstance(event, ToolProgress)]
            result = await events.result()
        assert (progress, result.messages[2].parts[0].text) == (["half", "most"], "done")
    assert len(threads) == 1
    assert threading.current_thread() not in threads


async def test_an_abandoned_generator_is_closed():
    closed = threading.Event()

    @tool
    def endless():
        try:
            while True:
                yield 1
        finally:
            closed.set()

    values = endless.function({}, ToolContext())
    await anext(values)
    await values.aclose()
    assert await asyncio.to_thread(closed.wait, 10)


async def test_stop_iteration_in_a_plain_function_fails_the_call_rather_than_hanging(use):
    with pytest.raises(RuntimeError):
        await use(tool(lambda: next(iter([])), name="empty"))


async def test_a_blocking_tool_holds_up_no_other_stream_and_sees_its_callers_variables():
    user, started, release = contextvars.ContextVar("user"), threading.Event(), threading.Event()

    @tool
    def slow():
        started.set()
        assert release.wait(30)
        return user.get()

    user.set("ada")
    blocked = asyncio.create_task(
        Agent(ScriptedAdapter([calls("slow"), "Ok"]), tools=[slow]).run("Go")
    )
    await asyncio.to_thread(started.wait, 30)
    async with Agent(ScriptedAdapter(["one two three"])).stream("Count") as events:
        assert len([event async for event in events if isinstance(event, TextDelta)]) == 3
    release.set()
    assert (await blocked).messages[2].parts[0].text == "ada"


async def test_a_hundred_blocking_calls_run_at_once(use):
    everyone = threading.Barrier(100)
    meet = tool(lambda: everyone.wait(30), name="meet")
    assert sorted(await asyncio.gather(*[use(meet) for _ in range(100)])) == list(range(100))


def test_true_is_not_a_number_and_nor_is_nan():
    @dataclasses.dataclass
    class Line:
        count: int

    @tool
    def order(lines: list[Line], flag: int | bool = 0): ...

    @tool
    def refund(order: int = 0, amount: float = 0.0): ...

    for chosen, arguments, place in [
        (refund, {"order": True}, "order"),
        (refund, {"amount": False}, "amount"),
        (refund, {"amount": float("nan")}, "amount"),
        (order, {"lines": [{"count": 1}, {"count": True}]}, "lines.1.count"),
    ]:
        with pytest.raises(ToolError, match=f"- {place}: "):
            chosen.validate(arguments)
    assert order.validate({"lines": [], "flag": True})["flag"] is True


def test_the_standard_typed_dict_is_a_parameter_like_any_other():
    class Line(typing.TypedDict):
        """One line of an order."""

        count: int
        parts: typing.NotRequired[list[Line]]

    @tool
    def order(first: Line, rest: list[Line] | None = None): ...

    assert order.schema["$defs"]["Line"]["required"] == ["count"]
    assert order.schema["$defs"]["Line"]["description"] == "One line of an order."
    given = {"first": {"count": "2", "parts": [{"count": "1"}]}, "rest": [{"count": 3}]}
    assert order.validate(given) == {**given, "first": {"count": 2, "parts": [{"count": 1}]}}
    with pytest.raises(ToolError, match=r"rest\.0\.count"):
        order.validate({**given, "rest": [{}]})


def test_a_standard_typed_dict_inside_a_dataclass_is_validated():
    class Line(typing.TypedDict):
        count: int

    @dataclasses.dataclass
    class Order:
        line: Line

    def place(order: Order): ...

    assert tool(place).validate({"order": {"line": {"count": "2"}}})["order"].line["count"] == 2


def test_a_generic_typed_dict_checks_the_type_that_it_is_given():
    Item = typing.TypeVar("Item")

    class Page(typing.TypedDict, typing.Generic[Item]):
        items: list[Item]

    class Numbers(Page[int]):
        total: int

    @tool
    def show(page: Page[int], numbers: Numbers): ...

    given = {"page": {"items": ["1"]}, "numbers": {"items": [2], "total": "2"}}
    assert show.validate(given) == {"page": {"items": [1]}, "numbers": {"items": [2], "total": 2}}
    with pytest.raises(ToolError, match=r"page\.items\.0"):
        show.validate({**given, "page": {"items": ["one"]}})


def test_a_typed_dict_with_an_unknown_type_is_refused_by_name():
    def order(line: typing.TypedDict("Line", {"part": Missing})): ...  # noqa: F821

    with pytest.raises(ConfigError, match="Missing"):
        tool(order)


def test_field_as_a_default_gives_its_default_and_description():
    @tool
    def list_trains(
        station: str = Field(default="Porto", description="Departure station"),
        stops: list[str] = Field(default_factory=list),  # noqa: B008
    ) -> None:
        """List trains."""

    assert list_trains.schema["properties"]["station"]["description"] == "Departure station"
    assert list_trains.validate({}) == {"station": "Porto", "stops": []}


@pytest.mark.parametrize("hint", ["ToolContext", "ToolContext[int]", "ToolContext[int] | None"])
def test_quoted_or_generic_context_is_hidden(hint):
    def get_balance(account: str, caller): ...

    get_balance.__annotations__["caller"] = hint
    assert list(tool(get_balance).schema["properties"]) == ["account"]
