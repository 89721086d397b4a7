import asyncio
import os
from dataclasses import replace

import pytest

from agentskit.core import Tool, ToolError
from agentskit.testing import ToolContractSuite
from agentskit.tools import tool


def sound():
    @tool(requires_confirmation=True, tags=("billing",))
    async def refund(order: int, items: list[str]):
        if order < 0:
            raise ToolError("There is no such order.")
        yield "checking"
        items.clear()
        yield {"order": order}

    return refund


class Refund(ToolContractSuite):
    arguments = {"order": 7, "items": ["tea"]}  # noqa: RUF012
    failing_arguments = {"order": -1, "items": []}  # noqa: RUF012
    teardown_seconds = 0.05

    def make_tool(self):
        return sound()


class TestASoundTool(Refund):
    pass


class TestAToolWithNoFunction(ToolContractSuite):
    def make_tool(self):
        return Tool("ask_the_user")


async def opaque(arguments, context):
    return {"connection": object()}


async def silent(arguments, context):
    return
    yield


async def careless(arguments, context):
    raise KeyError(arguments["order"])


def unexplained(arguments):
    if arguments != Refund.arguments:
        raise ToolError("No.")


def single_use():
    locks = [1]

    async def setup():
        locks.pop()

    return {"setup": setup}


def touching(value):
    with open(os.devnull, "w"):  # noqa: PTH123
        return value


FAULTS = [
    ("T1", lambda: {"name": f"refund_{os.urandom(4).hex()}"}),
    ("T2", lambda: {"schema": {"type": "object", "properties": {"order": {"type": "int"}}}}),
    ("T2", lambda: {"schema": Tool("none").schema}),
    ("T3", lambda: {"validate": dict}),
    ("T3", lambda: {"validate": unexplained}),
    ("T4", lambda: {"function": lambda arguments, context: "blocks"}),
    ("T5", lambda: {"function": opaque}),
    ("T6", lambda: {"function": silent}),
    ("T7", single_use),
    ("T8", lambda: {"teardown": lambda: asyncio.Event().wait()}),
    ("T9", lambda: {"validate": dict}),
    ("T9", lambda: {"validate": lambda given: touching(sound().validate(given))}),
    ("T10", lambda: touching({})),
    ("T11", lambda: {"function": careless}),
    ("T12", lambda: {"tags": "billing"}),
]


@pytest.mark.parametrize(("rule", "fault"), FAULTS, ids=[rule for rule, _ in FAULTS])
def test_a_broken_tool_fails_the_rule_that_it_breaks(rule, fault):
    suite = Refund()
    suite.make_tool = lambda: replace(sound(), **fault())
    (name,) = [name for name in dir(suite) if name.startswith(f"test_{rule.lower()}_")]
    with pytest.raises(AssertionError, match=f"{rule} is broken"):
        getattr(suite, name)()
