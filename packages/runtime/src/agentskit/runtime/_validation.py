"""Validating a tool call's arguments."""

import copy
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import reduce
from importlib import import_module
from operator import getitem
from typing import Any

from agentskit.core import Tool, ToolCall, ToolError
from agentskit.core.threads import run_in_thread

MAX_REPORTED_ERRORS = 10
MAX_ERROR_CHARS = 300


def validate_arguments(tool: Tool, arguments: Mapping[str, Any]) -> Any:
    """The arguments for the tool's function, or a `ToolError` that explains what is wrong."""
    return _decode_and_validate(tool, arguments)[1]


def normalize_arguments(tool: Tool, arguments: Mapping[str, Any]) -> Any:
    """Valid arguments as JSON, in the form that guards and approvers see; or a `ToolError`."""
    return coerce_arguments(*_decode_and_validate(tool, arguments))


async def preload_validators(tools: Mapping[str, Tool], calls: Iterable[ToolCall]) -> None:
    """Import what validates `calls` in a thread, as it would stall the event loop for 100 ms."""
    for call in calls:
        if (tool := tools.get(call.name)) is None:
            continue
        if not tool.validate:
            if "validator" not in tool.memo:
                await run_in_thread(import_module, "jsonschema")
        elif (signature := getattr(tool, "signature", None)) and signature.needs_model(call):
            await run_in_thread(signature.build_model)


def _decode_and_validate(tool: Tool, arguments: Mapping[str, Any]) -> tuple[Any, Any]:
    while True:
        try:
            return arguments, _validate(tool, arguments)
        except ToolError:
            arguments = copy.deepcopy(dict(arguments))
            if not _has_json_string(arguments) or not _decode_json_strings(
                arguments, [*_get_validator(tool).iter_errors(arguments)]
            ):
                raise


def _validate(tool: Tool, arguments: Mapping[str, Any]) -> Any:
    if tool.validate:
        return tool.validate(arguments)
    arguments = copy.deepcopy(dict(arguments))  # The function must not alter the history.
    errors = [
        f"{'.'.join(map(str, error.path)) or 'arguments'}: {error.message[-MAX_ERROR_CHARS:]}"
        for error in _get_validator(tool).iter_errors(arguments)
    ]
    if errors:
        raise ToolError(f"Invalid arguments. {'; '.join(errors[:MAX_REPORTED_ERRORS])}")
    return arguments


def _get_validator(tool: Tool) -> Any:
    if "validator" not in tool.memo:
        from jsonschema import Draft202012Validator, validators
        from referencing import Registry

        dialect = validators.validator_for(tool.schema, default=Draft202012Validator)
        # An empty registry, so that a `$ref` in someone else's schema fetches nothing.
        tool.memo["validator"] = dialect(tool.schema, registry=Registry())
    return tool.memo["validator"]


def _has_json_string(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_json_string, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and value.lstrip().startswith(("{", "["))


def _decode_json_strings(arguments: Any, errors: Iterable[Any]) -> bool:
    """Decode, in place, each object or array that is a JSON string where `errors` allow none."""
    has_changed = False
    for error in errors:
        has_changed |= _decode_json_strings(arguments, error.context)
        if (
            error.validator == "type"
            and isinstance(error.instance, str)
            and _has_json_string(error.instance)
            and ("object" in error.validator_value or "array" in error.validator_value)
        ):
            *path, key = error.absolute_path
            with suppress(ValueError, RecursionError):
                reduce(getitem, path, arguments)[key] = json.loads(error.instance)
                has_changed = True
    return has_changed


def coerce_arguments(value: Any, validated: Any) -> Any:
    """A copy of `value`, with numbers and booleans in place of text that was validated as one.

    A guard or an approver must see the 7 that the function will get, not the model's "7".
    """
    if isinstance(value, Mapping):
        fields = validated if isinstance(validated, Mapping) else getattr(validated, "__dict__", {})
        return {key: coerce_arguments(item, fields.get(key)) for key, item in value.items()}
    if isinstance(value, list):
        is_aligned = isinstance(validated, list | tuple) and len(validated) == len(value)
        return list(map(coerce_arguments, value, validated if is_aligned else value, strict=False))
    if isinstance(value, str) and type(validated) in (bool, int, float):
        with suppress(ValueError):
            # Any other number comes from the tool's own validator, which must not be applied twice.
            if type(validated) is bool or float(value) == float(validated):
                return validated
    return value
