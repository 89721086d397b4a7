"""The tool contract, T1 to T12, as far as it binds a tool's author."""

import asyncio
import copy
import inspect
import json
import os
import sys
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import is_dataclass
from functools import cache
from typing import Any

import pytest
from jsonschema import Draft202012Validator
from jsonschema.validators import validator_for
from referencing import Registry

from agentskit.core import Tool, ToolContext, ToolError

from ._rule import rule

_EFFECTS = {
    *["open", "os.mkdir", "os.remove", "os.rename", "os.listdir", "os.scandir", "os.chdir"],
    *["os.putenv", "os.unsetenv", "os.system", "subprocess.Popen", "sqlite3.connect"],
    *["socket.bind", "socket.connect", "socket.getaddrinfo", "socket.sendto"],
}
_watching: list[list[str]] = []


class ToolContractSuite:
    """Subclass it as `Test...`, define `make_tool`, and set `arguments`.

    The tool is really called, gated or not, so point it at something disposable. The runtime's
    half of each rule, such as waiting for approval, is not tested here.

    Attributes:
        arguments: For a call that succeeds, and can be made more than once.
        failing_arguments: For a call that fits the schema and fails in an expected way, if any.
        context: What the tool gets as `ToolContext.context`.
        teardown_seconds: How long a teardown may take.
    """

    arguments: Mapping[str, Any] = {}
    failing_arguments: Mapping[str, Any] | None = None
    context: Any = None
    teardown_seconds: float = 5

    def make_tool(self) -> Tool:
        """A new instance of the tool."""
        raise NotImplementedError("Define make_tool() in your subclass.")

    @rule("T1", "give the tool the same name each time; history and journals refer to it by name.")
    def test_t1_the_name_is_valid_and_stable(self) -> None:
        first, second = self.make_tool().name, self.make_tool().name
        assert first == second, f"it was named {first!r}, then {second!r}"

    @rule("T2", 'give a JSON Schema of type "object" that describes the arguments it takes.')
    def test_t2_a_schema_defines_the_arguments(self) -> None:
        tool = self.make_tool()
        schema = json.loads(json.dumps(dict(tool.schema), allow_nan=False))
        assert schema.get("type") == "object", 'the schema\'s type is not "object"'
        _validator(tool).check_schema(schema)
        _validator(tool).validate(dict(self.arguments))
        assert schema != {"type": "object", "properties": {}} or not self.arguments, (
            "the tool takes arguments, but its schema says that it has none"
        )

    @rule("T3", "make `validate` raise a ToolError that explains whatever the schema forbids.")
    def test_t3_invalid_arguments_are_explained(self) -> None:
        tool = self.make_tool()
        if tool.validate is None:  # The runtime checks against the schema.
            return
        tool.validate(copy.deepcopy(self.arguments))
        for name, wrong in _spoiled(self.arguments):
            if not _validator(tool).is_valid(wrong):
                with pytest.raises(ToolError) as raised:
                    tool.validate(wrong)
                assert name in str(raised.value), f"the error for {wrong} does not name {name!r}"

    @rule("T4", "make `function` an async function, an async generator, or None for the caller.")
    def test_t4_the_function_is_async_or_absent(self) -> None:
        function = self.make_tool().function
        is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
        assert function is None or is_async, "a plain function would block every other run"

    @rule("T5", "return JSON values, dataclasses, pydantic models or media parts.")
    async def test_t5_the_result_can_be_shown(self) -> None:
        async with self._ready() as tool:
            for value in (await self._values(tool, self.arguments))[-1:]:
                _check_showable(value)

    @rule("T6", "yield the result last, and before it only progress that can be stored as JSON.")
    async def test_t6_a_generator_ends_with_its_result(self) -> None:
        async with self._ready() as tool:
            if inspect.isasyncgenfunction(tool.function):
                values = await self._values(tool, self.arguments)
                assert values, "the generator yielded nothing"
                for value in values[:-1]:
                    _check_showable(value)

    @rule("T7", "make `setup` safe to repeat: two agents that share the tool each run it.")
    async def test_t7_setup_can_be_repeated(self) -> None:
        tool = self.make_tool()
        if tool.setup:
            await asyncio.gather(tool.setup(), tool.setup())
            async with self._ready(tool):
                await self._values(tool, self.arguments)

    @rule("T8", "make `teardown` finish promptly and without an error; the agent would only warn.")
    async def test_t8_teardown_is_quick_and_clean(self) -> None:
        tool = self.make_tool()
        if tool.setup:
            await tool.setup()
        if tool.teardown:
            await asyncio.wait_for(tool.teardown(), self.teardown_seconds)

    @rule("T9", "keep effects out of `validate`, which runs before approval, and copy arguments.")
    async def test_t9_what_was_approved_is_what_runs(self) -> None:
        async with self._ready() as tool:
            if tool.validate and tool.requires_confirmation:
                tool.validate(copy.deepcopy(self.arguments))  # Lazy imports are not effects.
                with _no_effects():
                    tool.validate(copy.deepcopy(self.arguments))
            given = copy.deepcopy(self.arguments)
            await self._values(tool, given, as_is=True)
            assert given == self.arguments, f"the recorded call was changed to {given}"

    @rule("T10", "move the work into `setup` or the function.")
    def test_t10_defining_it_touches_nothing(self) -> None:
        with _no_effects():
            self.make_tool()

    @rule("T11", "raise ToolError with words that the model can act on; it sees no other message.")
    async def test_t11_an_expected_failure_is_a_tool_error(self) -> None:
        if self.failing_arguments is not None:
            async with self._ready() as tool:
                with pytest.raises(ToolError, match=r"\S"):
                    await self._values(tool, self.failing_arguments)

    @rule("T12", "give tags as a tuple of strings, and use the Tool's own fields for behaviour.")
    def test_t12_tags_are_only_labels(self) -> None:
        tags: object = self.make_tool().tags
        assert isinstance(tags, tuple), f"the tags are {tags!r}"
        assert all(isinstance(tag, str) for tag in tags), f"the tags are {tags!r}"

    @asynccontextmanager
    async def _ready(self, tool: Tool | None = None) -> AsyncIterator[Tool]:
        tool = tool or self.make_tool()
        if tool.setup:
            await tool.setup()
        try:
            yield tool
        finally:
            if tool.teardown:  # Its faults are T8's to report.
                ending = asyncio.wait_for(tool.teardown(), self.teardown_seconds)
                await asyncio.gather(ending, return_exceptions=True)

    async def _values(self, tool: Tool, given: Mapping[str, Any], as_is: bool = False) -> list[Any]:
        """All that a call yields or returns."""
        if tool.function is None:
            return []
        arguments = given if as_is and tool.validate else copy.deepcopy(given)
        caller = ToolContext(self.context, "session", "run", os.urandom(8).hex())
        running = tool.function(tool.validate(arguments) if tool.validate else arguments, caller)
        if isinstance(running, AsyncIterator):
            return [value async for value in running]
        return [await running]


def _validator(tool: Tool) -> Any:
    schema = dict(tool.schema)
    return validator_for(schema, Draft202012Validator)(schema, registry=Registry())


def _spoiled(arguments: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Variants with one argument missing, unknown, or of a type that cannot be converted."""
    yield "no_such_argument", {**arguments, "no_such_argument": 1}
    for name, value in arguments.items():
        yield name, {key: item for key, item in arguments.items() if key != name}
        yield name, {**arguments, name: "?" if isinstance(value, dict | list) else {"?": []}}


def _check_showable(value: Any) -> None:
    def known(item: Any) -> None:  # Media parts are dataclasses too.
        assert is_dataclass(item) or hasattr(item, "model_dump"), f"it gave a {type(item).__name__}"

    json.dumps(value, default=known, allow_nan=False)


@contextmanager
def _no_effects() -> Iterator[None]:
    _listen()
    effects: list[str] = []
    _watching.append(effects)
    try:
        yield
    finally:
        _watching.pop()
    assert not effects, f"it did this: {', '.join(effects)}"


@cache  # An audit hook cannot be removed, so there is only ever one.
def _listen() -> None:
    def note(event: str, details: tuple[Any, ...]) -> None:
        if _watching and event in _EFFECTS and not _is_loading_code():
            _watching[-1].append(f"{event}{details[:2]}")

    sys.addaudithook(note)


def _is_loading_code() -> bool:
    """Imports read files, and so does pydantic's search for its plugins."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "pytest_pyfunc_call":
        if frame.f_globals.get("__name__", "").startswith(("importlib.", "_frozen_importlib")):
            return True
        frame = frame.f_back
    return False
