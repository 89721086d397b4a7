"""A pending call that asks the user: `ask_user`, or an MCP elicitation form."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from agentskit.core import PendingCall


def is_question(call: PendingCall) -> bool:
    """Whether the user's own input is the result of `call`."""
    return call.reason == "external" and call.name in {"ask_user", "elicitation"}


class Question:
    """Collects the answer to `call`, one field at a time."""

    def __init__(self, call: PendingCall) -> None:
        self._arguments = call.arguments
        self._schema = call.arguments.get("schema") or {}
        self._fields: Mapping[str, Any] = self._schema.get("properties") or {
            "": {"enum": call.arguments.get("choices") or []}
        }
        self._values: dict[str, Any] = {}

    @property
    def is_complete(self) -> bool:
        """Whether every field has been answered."""
        return len(self._values) == len(self._fields)

    @property
    def result(self) -> Any:
        """The call's result, once `is_complete`."""
        if not self._schema:
            return self._values[""]
        return {name: value for name, value in self._values.items() if value is not None}

    def format_prompt(self) -> list[str]:
        """The lines that ask for the current field."""
        name, field = self._get_current_field()
        arguments = self._arguments
        lines = [arguments.get("question") or arguments.get("message"), arguments.get("error")]
        if server := arguments.get("server"):
            lines.insert(0, f"{server} asks:")
        if self._schema:
            hints = [field.get("type"), self._is_optional(name) and "- skips it"]
            lines += [
                f"{field.get('title', name)} ({', '.join(map(str, filter(None, hints)))})",
                field.get("description"),
            ]
        lines += [f"{n}. {title}" for n, (_, title) in enumerate(_list_choices(field), 1)]
        return [str(line) for line in lines if line]

    def add_answer(self, text: str) -> None:
        """Take `text` as the current field's value."""
        name, field = self._get_current_field()
        if text == "-" and self._is_optional(name):
            self._values[name] = None
        elif field.get("type") == "array":
            self._values[name] = [_parse_value(field, item.strip()) for item in text.split(",")]
        else:
            self._values[name] = _parse_value(field, text)

    def _get_current_field(self) -> tuple[str, Mapping[str, Any]]:
        name, field = list(self._fields.items())[len(self._values)]
        return name, field if isinstance(field, Mapping) else {}

    def _is_optional(self, name: str) -> bool:
        return bool(self._schema) and name not in self._schema.get("required", ())


def _list_choices(field: Mapping[str, Any]) -> list[tuple[Any, Any]]:
    """Each choice's value and title."""
    field = field.get("items") or field
    options = field.get("oneOf") or field.get("anyOf") or ()
    return [(value, value) for value in field.get("enum", ())] + [
        (option["const"], option.get("title", option["const"]))
        for option in options
        if "const" in option
    ]


def _parse_value(field: Mapping[str, Any], text: str) -> Any:
    choices = _list_choices(field)
    # A choice that is itself a number wins over the position with that number.
    by_text = {str(n): value for n, (value, _) in enumerate(choices, 1)}
    by_text |= {str(title): value for value, title in choices}
    if text in by_text:
        return by_text[text]
    if field.get("type") == "boolean":
        return {"y": True, "yes": True, "n": False, "no": False}.get(text.lower(), text)
    if field.get("type") in ("integer", "number"):
        with suppress(ValueError):
            return json.loads(text)
    return text
