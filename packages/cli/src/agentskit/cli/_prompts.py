"""Questions to the person at the terminal."""

import os
import sys
from collections.abc import Mapping
from typing import Any

import click

from ._terminal import one_line


def has_terminal() -> bool:
    """Whether standard input can answer a question."""
    return bool(sys.stdin and sys.stdin.isatty())


async def read_line(prompt: str) -> str | None:
    """The line typed after `prompt`, or `None` at the end of input."""
    from agentskit.core.threads import run_in_thread

    if sys.platform != "win32":
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # A "y" typed earlier answers nothing.
    click.echo(prompt, nl=False, err=True)
    # Unbuffered, so that Ctrl-C can end the process while this thread still waits.
    data = await run_in_thread(os.read, sys.stdin.fileno(), 4096)
    return data.decode(sys.stdin.encoding, "replace").strip() if data else None


async def confirm(question: str) -> bool:
    """Whether the answer to `question` is yes."""
    return (await read_line(f"{question} [y/N] ") or "").lower() in {"y", "yes"}


async def answer_elicitation(request: Mapping[str, Any], yes: bool) -> dict[str, Any] | None:
    """Answer an MCP server's request for input. `yes` accepts only a yes-or-no question."""
    fields = request.get("schema", {}).get("properties")
    if yes and "schema" in request and not fields:
        return {}
    if not has_terminal():
        return None
    details = [request["message"], request.get("url"), request.get("error")]
    question = one_line(f"{request['server']} asks: {' '.join(filter(None, details))}")
    if not fields:
        return {} if await confirm(question) else None
    click.echo(f"{question} (Ctrl-D declines)", err=True)
    values: dict[str, Any] = {}
    for name, field in fields.items():
        field = field if isinstance(field, Mapping) else {}
        if (text := await read_line(f"  {one_line(_format_field(name, field))}: ")) is None:
            return None
        if text:
            is_list = field.get("type") == "array"
            values[name] = [item.strip() for item in text.split(",")] if is_list else text
    return values


def _format_field(name: str, field: Mapping[str, Any]) -> str:
    item = field.get("items", field)
    titled = item.get("oneOf") or item.get("anyOf") or ()
    choices = item.get("enum") or [choice.get("const") for choice in titled]
    label = field.get("description") or field.get("title") or name
    hint = f" ({', '.join(map(str, choices))})" if choices else ""
    return f"{label}{hint}" + (f" [{field['default']}]" if "default" in field else "")
