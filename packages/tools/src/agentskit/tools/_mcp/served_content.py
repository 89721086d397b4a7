"""Resources and prompts, each made from a function as a tool is."""

import json
from collections.abc import Callable, Mapping
from mimetypes import guess_type
from typing import Any

from mcp import types
from mcp.server.mcpserver.resources.templates import DEFAULT_RESOURCE_SECURITY
from mcp.shared.uri_template import InvalidUriTemplate, UriTemplate
from pydantic_core import to_jsonable_python

from agentskit.core import ConfigError, File, Image, Message, Text, Tool, ToolContext

from .._signature import Signature
from .convert import create_content_block, create_resource_contents
from .hooks import call_hook

MAX_COMPLETIONS = 100  # The protocol's limit.


class ServedResource:
    """A function behind a URI, or behind a URI template whose variables are its parameters."""

    def __init__(self, uri: str, function: Callable[..., Any]) -> None:
        self.uri, self.tool = uri, create_content_tool(function)
        try:
            self.template = UriTemplate.parse(uri) if UriTemplate.is_template(uri) else None
        except InvalidUriTemplate as error:
            raise ConfigError(f"The resource {uri!r} is not a URI template: {error}.") from None
        variables = set(self.template.variable_names if self.template else ())
        schema = self.tool.schema
        if not set(schema.get("required", ())) <= variables <= schema["properties"].keys():
            raise ConfigError(
                f"The variables of the resource {uri!r} must match its function's parameters "
                f"{list(schema['properties'])}."
            )

    def match_uri(self, uri: str) -> Mapping[str, Any] | None:
        """The function's arguments for `uri`. A path that leaves its directory matches nothing."""
        if self.template is None:
            return {} if uri == self.uri else None
        arguments = self.template.match(uri)
        return None if DEFAULT_RESOURCE_SECURITY.validate(arguments or {}) else arguments


def create_content_tool(function: Callable[..., Any]) -> Tool:
    """A tool that returns the function's value unconverted. It only reads, so it is retry-safe."""
    signature = Signature(function)

    async def call_function(arguments: Any, caller: ToolContext) -> Any:
        return await call_hook(signature.call, function, arguments, caller)

    name = "resource" if signature.name == "<lambda>" else signature.name
    description, schema = signature.description, signature.schema
    return Tool(name, description, schema, call_function, signature.validate, retry_safe=True)


def create_resource_result(uri: str, value: Any) -> types.ReadResourceResult:
    """Text, bytes, a `File` or an `Image` as they are, and any other value as JSON."""
    if isinstance(value, str):
        media_type = guess_type(uri)[0] or "text/plain"
        contents = types.TextResourceContents(uri=uri, text=value, mime_type=media_type)
        return types.ReadResourceResult(contents=[contents])
    if isinstance(value, bytes):
        value = File(value, guess_type(uri)[0] or "application/octet-stream")
    elif not isinstance(value, File | Image):
        text = json.dumps(to_jsonable_python(value, fallback=str), ensure_ascii=False)
        value = File(text.encode(errors="replace"), "application/json")
    return types.ReadResourceResult(contents=[create_resource_contents(uri, value)])


def create_prompt_entry(tool: Tool) -> types.Prompt:
    """A prompt's entry in `prompts/list`."""
    required = tool.schema.get("required", ())
    arguments = [
        types.PromptArgument(
            name=name, description=schema.get("description"), required=name in required
        )
        for name, schema in tool.schema["properties"].items()
    ]
    return types.Prompt(name=tool.name, description=tool.description, arguments=arguments)


def create_prompt_result(value: Any) -> types.GetPromptResult:
    """Messages as they are, and text or parts as the user's."""
    items = value if isinstance(value, list | tuple) else [value]
    messages = [item if isinstance(item, Message) else Message.user(item) for item in items]
    return types.GetPromptResult(
        messages=[
            types.PromptMessage(
                role="assistant" if message.role == "assistant" else "user",
                content=create_content_block(part),
            )
            for message in messages
            for part in message.parts
            if isinstance(part, Text | Image | File)
        ]
    )


def complete_argument(tool: Tool, argument: types.CompletionArgument) -> types.Completion:
    """The values of a `Literal` or enum parameter that start with the typed text."""
    schema = tool.schema["properties"].get(argument.name, {})
    values: list[str] = []
    for branch in [schema, *schema.get("anyOf", ())]:
        if reference := branch.get("$ref"):
            branch = tool.schema["$defs"][reference.rpartition("/")[2]]
        values += map(str, branch.get("enum", ()))
    matches = [value for value in values if value.lower().startswith(argument.value.lower())]
    return types.Completion(
        values=matches[:MAX_COMPLETIONS],
        total=len(matches),
        has_more=len(matches) > MAX_COMPLETIONS,
    )
