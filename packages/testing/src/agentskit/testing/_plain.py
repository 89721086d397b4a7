"""Core's values as the short, plain data of a cassette, and back."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from agentskit.core import Message, Opaque, Part, Text, codec
from agentskit.core.redaction import compile_secret_pattern

Plain = dict[str, Any]

# A false match changes the replay, so an environment value such as "postgres" is not a secret here.
_MIN_SECRET_LENGTH = 12


def without_secrets(value: Any) -> Any:
    """A copy of plain data, with "[secret]" for this environment's keys and for text like one."""
    pattern = compile_secret_pattern(min_length=_MIN_SECRET_LENGTH)

    def clean(item: Any) -> Any:
        if isinstance(item, dict):
            return {clean(key): clean(inner) for key, inner in item.items()}
        if isinstance(item, list):
            return [clean(inner) for inner in item]
        return pattern.sub("[secret]", item) if isinstance(item, str) else item

    return clean(value)


def as_json(value: Any) -> Any:
    """A copy that holds JSON's types only, as a journal would give it back."""
    return json.loads(json.dumps(value, default=dict))


def tagged(value: object) -> Plain:
    """One of core's values, with its class under "type"."""
    return {key: item for key, item in as_json(codec.encode(value)).items() if key != "v"}


def untagged(value: object) -> Plain:
    """The fields of one of core's values that are not at their defaults."""
    return {key: item for key, item in tagged(value).items() if key != "type"}


def restore(record: Mapping[str, Any], kind: str | None = None) -> Any:
    """The reverse of `tagged`, and with `kind` of `untagged`."""
    return codec.decode({"type": kind, **record, "v": codec.VERSION})


def plain_parts(parts: Sequence[Part]) -> str | list[Any]:
    """Text as a string, and anything more as a list. Providers' opaque data is left out."""
    shown: list[Any] = []
    for part in parts:
        if isinstance(part, Text) and not part.citations:
            shown.append(part.text)
        elif not isinstance(part, Opaque):
            bare: Any = part
            shown.append(tagged(replace(bare, opaque=None) if hasattr(bare, "opaque") else bare))
    return shown[0] if len(shown) == 1 and isinstance(shown[0], str) else shown


def parts_of(plain: str | list[Any]) -> list[Any]:
    """The reverse of `plain_parts`."""
    items = [plain] if isinstance(plain, str) else plain
    return [Text(item) if isinstance(item, str) else restore(item) for item in items]


def plain_messages(messages: Sequence[Message]) -> list[Plain]:
    """Each message as its parts under its role."""
    return [{message.role: plain_parts(message.parts)} for message in messages]


def messages_of(plain: Sequence[Mapping[Any, Any]]) -> list[Message]:
    """The reverse of `plain_messages`."""
    return [Message(role, tuple(parts_of(each[role]))) for each in plain for role in each]
