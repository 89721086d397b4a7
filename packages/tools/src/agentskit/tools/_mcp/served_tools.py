"""Tools as a client sees them: their annotations, output schemas and results."""

import inspect
from annotationlib import Format
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, get_args, get_type_hints

from mcp import types
from pydantic import PydanticUserError, TypeAdapter

from agentskit.core import File, Image, Text, Tool, ToolCall, ToolError
from agentskit.core.steps import result_of

from .._function import FunctionTool
from .convert import create_content_block
from .schema import SchemaValidator


class ServedTool:
    """One tool, with its entry in `tools/list`."""

    def __init__(self, tool: Tool, annotations: Mapping[str, Any]) -> None:
        self.tool = tool
        schema = _create_output_schema(tool)
        # Before the 2026-07-28 revision, structured content must be an object.
        self._is_wrapped = bool(schema and schema.get("type") != "object")
        if schema and self._is_wrapped:
            definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
            wrapper = {"type": "object", "properties": {"result": schema}, "required": ["result"]}
            schema = wrapper | definitions
        self._output_validator = SchemaValidator(schema) if schema else None
        hints = _infer_annotations(tool) | dict(annotations)
        self.entry = types.Tool(
            name=tool.name,
            description=tool.description,
            input_schema={"type": "object", **tool.schema},
            output_schema=schema,
            annotations=types.ToolAnnotations.model_validate(hints) if hints else None,
        )

    def create_result(self, call: ToolCall, value: Any) -> types.CallToolResult:
        """The response for what the tool returned, or for its `ToolError`."""
        blocks = [create_content_block(part) for part in result_of(call, value).parts]
        if isinstance(value, ToolError) or self._output_validator is None:
            return types.CallToolResult(content=blocks, is_error=isinstance(value, ToolError))
        structured = {"result": value} if self._is_wrapped else value
        if self._output_validator.is_valid(structured):
            return types.CallToolResult(content=blocks, structured_content=structured)
        # A client would discard a successful result that violates the schema.
        notice = "The tool ran, but its result does not match its output schema:"
        return types.CallToolResult(
            content=[types.TextContent(text=notice), *blocks], is_error=True
        )


def _infer_annotations(tool: Tool) -> dict[str, Any]:
    hints = {"destructiveHint": True} if tool.requires_confirmation else {}
    if tool.untrusted_output or tool.sink_arguments:
        hints["openWorldHint"] = True
    if tool.retry_safe and isinstance(tool, FunctionTool):
        # A tool with a `ToolContext` may depend on its idempotency key, which a retry changes.
        signature = inspect.signature(tool.wrapped, annotation_format=Format.FORWARDREF)
        if signature.parameters.keys() <= tool.schema["properties"].keys():
            hints["idempotentHint"] = True
    return hints


def _create_output_schema(tool: Tool) -> dict[str, Any] | None:
    """The schema of a return type that has named fields, such as a model or a list of them."""
    if not isinstance(tool, FunctionTool):
        return None
    function = inspect.unwrap(tool.signature.target)
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        return None  # Its annotation also covers its progress values.
    try:
        hint = inspect.signature(
            tool.wrapped, annotation_format=Format.FORWARDREF
        ).return_annotation
        holder = SimpleNamespace(__annotations__={"return": hint})
        namespace = getattr(function, "__globals__", {})
        hint = get_type_hints(holder, namespace, include_extras=True)["return"]
        if _contains_media(hint):
            return None
        schema = TypeAdapter(hint).json_schema(mode="serialization")
    except NameError, PydanticUserError:  # No annotation, or one that has no JSON form.
        return None
    has_fields = any("properties" in item for item in [schema, *schema.get("$defs", {}).values()])
    return schema if has_fields else None


def _contains_media(hint: Any) -> bool:
    return hint in (Text, Image, File) or any(map(_contains_media, get_args(hint)))
