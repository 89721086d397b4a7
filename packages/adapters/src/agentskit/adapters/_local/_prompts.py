"""Turns a request into the conversation that the model sees.

A model whose template knows tools gets `native`. Any other gets two simple jobs in place of one
hard one: `choosing` asks only which tool comes next, and `answering` asks only for the answer,
with the results as plain context and no word of tools.
"""

from collections.abc import Sequence
from typing import Any

from agentskit.core import (
    File,
    Message,
    Part,
    Request,
    Text,
    Tool,
    ToolCall,
    ToolResult,
)

from .._dialects.content import get_content
from ._calls import PROMPTED, as_json
from ._template import Turn

RESULT_PREVIEW = 1500  # Characters of each result that `choosing` shows; `answering` shows all.
_FROM_RESULTS = "Using the information above, answer in a full sentence:"


def answer_tool(tools: Sequence[Tool]) -> Tool:
    """The stand-in that means "no tool". Small models pick a tool far better than they decline."""
    name = "answer"
    while any(tool.name == name for tool in tools):
        name += "_user"
    return Tool(
        name,
        "Answer a general knowledge question, explain, write, translate, calculate, "
        "summarise the given text, or chat.",
    )


def describe(tool: Tool) -> dict[str, Any]:
    """A tool as models are used to seeing it."""
    return {"name": tool.name, "description": tool.description, "parameters": tool.schema}


def native(request: Request) -> tuple[str, list[Turn]]:
    """The instructions and turns for a template that writes calls and results itself."""
    turns: list[Turn] = []
    for message in request.messages:
        if message.role == "tool":
            turns += [
                {
                    "role": "tool",
                    "tool_call_id": _short(r.call_id),
                    "name": r.name,
                    "content": _shown(r),
                }
                for r in _results(message)
            ]
            continue
        turns.append({"role": message.role, "content": _text(message.parts)})
        if message.tool_calls:
            turns[-1]["tool_calls"] = [
                {
                    "id": _short(call.id),
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments},
                }
                for call in message.tool_calls
            ]
    return _instructions(request), turns


def choosing(
    request: Request, tools: Sequence[Tool], answer: Tool | None
) -> tuple[str, list[Turn]]:
    """The instructions and turns that ask for the next calls, or else for `answer`."""
    offered = [describe(tool) for tool in (*tools, answer) if tool]
    example = PROMPTED.write([ToolCall("", "tool_name", {"argument": "value"})])
    system = (
        "You are an expert at calling functions. Decide which of these tools the user's request "
        f"needs.\n\nYou have access to the following tools:\n<tools>{as_json(offered)}</tools>\n\n"
        f"Reply in exactly this format, with no other text:\n{example}"
    )
    turns: list[Turn] = []
    for message in request.messages:
        if message.role == "tool":
            results = [f"{r.name} returned:\n{_preview(_shown(r))}" for r in _results(message)]
            if any(result.is_error for result in _results(message)):
                results.append("That failed. Correct the call, or use another tool.")
            elif answer:
                results.append(f"If that is enough for my request, call {answer.name}.")
            turns.append({"role": "user", "content": "\n\n".join(results)})
        elif message.tool_calls:
            turns.append({"role": "assistant", "content": PROMPTED.write(message.tool_calls)})
        else:
            turns.append({"role": message.role, "content": _text(message.parts)})
    return f"{request.system}\n\n{system}".lstrip(), turns


def answering(request: Request) -> tuple[str, list[Turn]]:
    """The instructions and turns that ask for the answer. Results go before their question."""
    turns: list[Turn] = []
    calls: dict[str, ToolCall] = {}
    found: list[str] = []
    question = ""
    for message in request.messages:
        if message.tool_calls:
            calls.update({call.id: call for call in message.tool_calls})
        elif message.role == "tool":
            found += [_found(calls.get(r.call_id), r) for r in _results(message)]
            if turns and turns[-1]["role"] == "user":
                turns.pop()
            content = "\n\n".join([*found, f"{_FROM_RESULTS} {question}"])
            turns.append({"role": "user", "content": content})
        else:
            question, found = _text(message.parts), []
            turns.append({"role": message.role, "content": question})
    return _instructions(request), turns


def calls_of_this_turn(messages: Sequence[Message]) -> list[ToolCall]:
    """The calls made since the user last spoke."""
    calls: list[ToolCall] = []
    for message in messages:
        calls = [] if message.role == "user" else [*calls, *message.tool_calls]
    return calls


def _instructions(request: Request) -> str:
    if request.output_schema is None:
        return request.system
    schema = as_json(request.output_schema)
    return f"{request.system}\n\nGive your answer as JSON that fits this schema: {schema}".lstrip()


def _found(call: ToolCall | None, result: ToolResult) -> str:
    arguments = ", ".join(f"{k}={as_json(v)}" for k, v in call.arguments.items()) if call else ""
    return f'Result of {result.name}({arguments}):\n"""\n{_shown(result).strip()}\n"""'


def _results(message: Message) -> list[ToolResult]:
    return [part for part in message.parts if isinstance(part, ToolResult)]


def _shown(result: ToolResult) -> str:
    return ("Error: " if result.is_error else "") + _text(result.parts)


def _preview(text: str) -> str:
    return text if len(text) <= RESULT_PREVIEW else f"{text[:RESULT_PREVIEW]}\n[and more]"


def _short(call_id: str) -> str:
    """Nine characters, which some templates insist on, whichever provider made the id."""
    return call_id[-9:].rjust(9, "0")


def _text(parts: Sequence[Part]) -> str:
    """The text of `parts`, whose other attachments have been replaced with notes."""
    return "".join(
        f"\n{item.text}\n" if isinstance(part, File) else item.text
        for part in parts
        for item in get_content([part])
        if isinstance(item, Text)
    )
