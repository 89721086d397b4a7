"""The tools, resources and prompts that the conformance suite's server scenarios request."""

import asyncio
from typing import Literal

from agentskit.core import File, Image, Tool, ToolContext, ToolError
from agentskit.tools import MCPServer, elicit, tool

PNG = Image(b"\x89PNG\r\n\x1a\n")
CHOICES = ["option1", "option2", "option3"]
TITLED_CHOICES = [{"const": f"value{n}", "title": f"Option {n}"} for n in (1, 2, 3)]


def create_form(**fields):
    properties = {name: {"type": type_name} for name, type_name in fields.items()}
    return {"type": "object", "properties": properties, "required": list(fields)}


def create_constant_tool(name, value):
    return tool(lambda: value, name=name, description="Returns a constant.")


def create_form_tool(name, *forms):
    """A tool that asks for each `(key, schema)` in turn."""

    async def ask_forms(context: ToolContext, message: str = "Fill in the form."):
        answers = [await elicit(context, message, schema, key=key) for key, schema in forms]
        return f"Hello, {answers}: state-ok"

    return tool(ask_forms, name=name, description="Asks for input.", retry_safe=True)


@tool(name="test_error_handling")
def raise_error():
    """Always fails."""
    raise ToolError("This tool always fails.")


@tool(name="test_tool_with_progress")
async def report_progress():
    """Reports three steps."""
    for step in range(4):
        yield f"Step {step}"
        await asyncio.sleep(0.02)


async def echo_arguments(arguments, context):
    return arguments


RICH_SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"$anchor": "addressDef", **create_form(street="string", city="string")}},
    "properties": {
        "name": {"type": "string"},
        "address": {"$ref": "#/$defs/address"},
        "contactMethod": {"type": "string", "enum": ["phone", "email"]},
    },
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}
HEADER_SCHEMA = {
    "type": "object",
    "properties": {"region": {"type": "string", "x-mcp-header": "Region"}},
}
DEFAULT_FIELDS = {
    "name": {"type": "string", "default": "John Doe"},
    "age": {"type": "integer", "default": 30},
    "score": {"type": "number", "default": 95.5},
    "status": {"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
    "verified": {"type": "boolean", "default": True},
}
ENUM_FIELDS = {
    "untitledSingle": {"type": "string", "enum": CHOICES},
    "titledSingle": {"type": "string", "oneOf": TITLED_CHOICES},
    "legacyEnum": {"type": "string", "enum": ["opt1", "opt2", "opt3"], "enumNames": [*"ABC"]},
    "untitledMulti": {"type": "array", "items": {"type": "string", "enum": CHOICES}},
    "titledMulti": {"type": "array", "items": {"anyOf": TITLED_CHOICES}},
}
TEXT_FILE = File(b"Embedded text.", "text/plain", name="test://embedded-resource")
NAME_FORM, CONFIRM_FORM = create_form(name="string"), create_form(ok="boolean")

TOOLS = [
    create_constant_tool("test_simple_text", "A text response."),
    create_constant_tool("test_image_content", PNG),
    create_constant_tool("test_audio_content", File(b"RIFF", "audio/wav")),
    create_constant_tool("test_embedded_resource", TEXT_FILE),
    create_constant_tool("test_multiple_content_types", ["Three parts:", PNG, TEXT_FILE]),
    create_constant_tool("test_logging_tool", "Logged nothing."),
    raise_error,
    report_progress,
    Tool("json_schema_2020_12_tool", "Has a rich schema.", RICH_SCHEMA, echo_arguments),
    Tool("test_custom_headers", "Has a header parameter.", HEADER_SCHEMA, echo_arguments),
    create_form_tool("test_elicitation", (None, create_form(username="string", email="string"))),
    create_form_tool("test_elicitation_sep1034_defaults", (None, {"properties": DEFAULT_FIELDS})),
    create_form_tool("test_elicitation_sep1330_enums", (None, {"properties": ENUM_FIELDS})),
    create_form_tool("test_streaming_elicitation", (None, NAME_FORM)),
    create_form_tool("test_input_required_result_elicitation", ("user_name", NAME_FORM)),
    create_form_tool("test_input_required_result_request_state", ("confirm", CONFIRM_FORM)),
    create_form_tool("test_input_required_result_tampered_state", ("confirm", CONFIRM_FORM)),
    create_form_tool(
        "test_input_required_result_multi_round",
        ("step1", NAME_FORM),
        ("step2", create_form(color="string")),
    ),
]


def read_text():
    """A text resource."""
    return "Static text."


def read_image():
    """A binary resource."""
    return PNG


def read_record(id: str):
    """A resource template."""
    return {"id": id}


def test_simple_prompt():
    """A prompt without arguments."""
    return "A simple prompt."


def test_prompt_with_arguments(arg1: str | Literal["paris", "park"], arg2: str):
    """A prompt with arguments."""
    return f"Prompt with arguments: arg1='{arg1}', arg2='{arg2}'"


def test_prompt_with_embedded_resource(resourceUri: str):
    """A prompt with a resource."""
    return [File(b"Embedded text.", "text/plain", name=resourceUri), "Process the resource."]


def test_prompt_with_image():
    """A prompt with an image."""
    return [PNG, "Describe the image."]


async def test_input_required_result_prompt(caller: ToolContext):
    """A prompt that asks for input."""
    return str(await elicit(caller, "Which?", create_form(context="string"), key="user_context"))


server = MCPServer(
    TOOLS,
    resources={
        "test://static-text": read_text,
        "test://watched-resource": read_text,
        "test://static-binary": read_image,
        "test://template/{id}/data": read_record,
    },
    prompts=[
        test_simple_prompt,
        test_prompt_with_arguments,
        test_prompt_with_embedded_resource,
        test_prompt_with_image,
        test_input_required_result_prompt,
    ],
)
