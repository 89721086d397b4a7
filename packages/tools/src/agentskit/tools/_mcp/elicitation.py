"""Asking the user for input from inside a tool."""

import json
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from agentskit.core import ConfigError, Tool, ToolContext, ToolError

from .._extras import require

ELICITATION_TOOL_NAME = "elicitation"
MAX_INVALID_ANSWERS = 10

# Takes a request, and returns the user's answer, or `None` if the user declined.
type Ask = Callable[[Mapping[str, Any]], Awaitable[Any]]


async def elicit(
    context: ToolContext, message: str, schema: Mapping[str, Any], *, key: str | None = None
) -> dict[str, Any] | None:
    """Ask the user to fill in a form. Returns the valid values, or `None` if the user declined.

    Under `MCPServer` this is an elicitation request to the client. Under an `Agent` the run
    pauses with a pending call named "elicitation". Both start the tool again once the answer has
    arrived, so it must be `retry_safe`.

    Args:
        schema: The JSON Schema of an object whose properties are scalars or lists of choices.
        key: The request's name in an MCP `InputRequiredResult`. By default, a digest.
    """
    require("mcp")
    request = {"message": message, "schema": dict(schema)} | ({"key": key} if key else {})
    return await collect_answer(request, partial(ask_through_runtime, context))


async def ask_through_runtime(
    context: ToolContext, request: Mapping[str, Any], name: str = ELICITATION_TOOL_NAME
) -> Any:
    """Make `request` a pending call: external if it has fields, otherwise an approval."""
    if context.call is None:
        raise ConfigError("This runtime cannot ask for input: its ToolContext.call is None.")
    if has_fields(request):
        tool = Tool(name, validate=dict)
    else:
        tool = Tool(name, "", {}, _accept, dict, requires_confirmation=True, retry_safe=True)
    result = await context.call(tool, request)
    if result.is_error:
        return None
    with suppress(ValueError, RecursionError):
        if isinstance(values := json.loads(result.text), dict):
            return values
    return result.text


async def collect_answer(request: Mapping[str, Any], ask: Ask) -> dict[str, Any] | None:
    """Ask until the answer is valid. A repeated request has the validation errors in "error"."""
    from .schema import SchemaValidator

    if not has_fields(request):
        answer = await ask(request)
        return {} if answer is True or isinstance(answer, Mapping) else None
    fields = request["schema"]["properties"]
    try:
        validator = SchemaValidator(request["schema"])
    except ValueError as error:
        raise ToolError(f"The schema of the requested input is invalid: {error}") from None
    defaults = {
        name: field["default"]
        for name, field in fields.items()
        if isinstance(field, Mapping) and field.get("default") is not None
    }
    for _ in range(MAX_INVALID_ANSWERS):
        if (answer := await ask(request)) is None:
            return None
        if not isinstance(answer, Mapping) and len(fields) == 1:
            answer = dict.fromkeys(fields, answer)
        try:
            if not isinstance(answer, Mapping):
                raise ToolError(f"The answer must be an object with the keys {list(fields)}.")
            values = {name: answer[name] for name in fields if answer.get(name) is not None}
            return validator.validate(defaults | values)
        except ToolError as error:
            request = {**request, "error": str(error)}
    raise ToolError(f"The user's input was invalid {MAX_INVALID_ANSWERS} times.")


def has_fields(request: Mapping[str, Any]) -> bool:
    """Whether `request` is a form, rather than a question that takes a yes or a no."""
    fields = request.get("schema", {}).get("properties")
    return isinstance(fields, Mapping) and bool(fields)


async def _accept(*_: object) -> dict[str, Any]:
    return {}
