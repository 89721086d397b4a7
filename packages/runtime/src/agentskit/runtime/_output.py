"""Typed answers: the schema that the model is given, and the check of what it wrote."""

import json
import re
from functools import lru_cache
from typing import Any, Literal

from agentskit.core import ConfigError, LimitExceeded

from ._unions import find_ambiguous_members, has_dropped_keys, has_object_union

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
MAX_REPORTED_ERRORS = 10


class OutputError(LimitExceeded):
    """The model refused, or gave no valid answer within `output_retries`."""


class OutputType:
    """One `output_type`, ready for use.

    Attributes:
        is_wrapped: The schema has the output under the key "value".
        tagged_members: A union's members by name, if the model must name one under the key "type".
    """

    def __init__(self, annotation: Any) -> None:
        from pydantic import PydanticUserError, TypeAdapter, create_model

        self.annotation = annotation
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(annotation)
            self.schema: dict[str, Any] = self._adapter.json_schema()
            self.tagged_members = find_ambiguous_members(annotation)
            self._member_adapters = {
                name: TypeAdapter(member) for name, member in self.tagged_members.items()
            }
            # Providers want an object with named fields at the root.
            self.is_wrapped = "properties" not in self.schema
            if self.is_wrapped:
                self._wrapper_model = create_model("Answer", value=(annotation, ...))
                self.schema = self._wrapper_model.model_json_schema()
        except PydanticUserError as error:
            raise ConfigError(f"{annotation!r} cannot be an output_type: {error.message}") from None
        if self.tagged_members:
            tag = {"type": "string", "enum": list(self.tagged_members)}
            self.schema["properties"] = {"type": tag, **self.schema["properties"]}
            self.schema["required"] = ["type", "value"]
        self._has_object_union = has_object_union(self.schema)

    def parse(self, text: str) -> Any:
        """The answer in `text`. Raises `ValueError` with the errors, in words for the model."""
        from pydantic import ValidationError

        text = _remove_fence(text)
        try:
            if self.tagged_members:
                return self._parse_tagged(text)
            return self._parse_union(text) if self._has_object_union else self._validate(text)
        except ValidationError as error:
            errors = [
                f"{'.'.join(map(str, item['loc'])) or 'the answer'}: {item['msg']}"
                for item in error.errors()[:MAX_REPORTED_ERRORS]
            ]
            raise ValueError("; ".join(errors)) from None

    def restore(self, text: str) -> Any:
        """The output of a completed run, which a more lenient release may have accepted."""
        try:
            return self.parse(text)
        except ValueError:
            return self._validate(_remove_fence(text))

    def serialize(self, output: Any) -> str:
        """The text that `parse` turns into `output`. An invalid one raises `ValueError`."""
        value = self._adapter.dump_python(
            output, mode="json", by_alias=True, round_trip=True, warnings="error"
        )
        if self.is_wrapped:
            names = [name for name, cls in self.tagged_members.items() if type(output) is cls]
            value = {"type": names[0], "value": value} if names else {"value": value}
        self.parse(text := json.dumps(value, ensure_ascii=False))
        return text

    def _validate(self, text: str, extra: Literal["forbid"] | None = None) -> Any:
        if self._has_wrapper(text):
            wrapper = self._wrapper_model.model_validate_json(text, extra=extra)
            return wrapper.value  # type: ignore[attr-defined]
        return self._adapter.validate_json(text, extra=extra)

    def _has_wrapper(self, text: str) -> bool:
        """Models sometimes leave the wrapper out."""
        return self.is_wrapped and bool(re.match(r'\s*\{\s*"value"\s*:', text))

    def _parse_union(self, text: str) -> Any:
        """A member that ignores unknown keys would also accept another member's invalid value."""
        try:
            return self._validate(text, "forbid")
        except ValueError:
            output = self._validate(text)  # A member may declare `extra="allow"`.
            value = json.loads(text)["value"] if self._has_wrapper(text) else json.loads(text)
            if has_dropped_keys(value, self._adapter.dump_python(output, by_alias=True)):
                raise
            return output

    def _parse_tagged(self, text: str) -> Any:
        value = json.loads(text)
        is_wrapped = isinstance(value, dict) and value.keys() - {"type"} == {"value"}
        if is_wrapped and "type" in value:
            if adapter := self._member_adapters.get(str(value["type"])):
                return adapter.validate_json(json.dumps(value["value"]))
        else:
            output = self._parse_union(text)
            value_text = json.dumps(value["value"]) if is_wrapped else text
            if sum(_is_valid(each, value_text) for each in self._member_adapters.values()) < 2:
                return output
        names = list(self.tagged_members)
        raise ValueError(f'Write {{"type": ..., "value": ...}}, where "type" is one of {names}.')


def _is_valid(adapter: Any, text: str) -> bool:
    try:
        adapter.validate_json(text, extra="forbid")
    except ValueError:
        return False
    return True


def _remove_fence(text: str) -> str:
    if not text.lstrip().startswith(("{", "[")) and (fenced := _FENCED.search(text)):
        return fenced[1]
    return text


def get_output_type(annotation: Any) -> OutputType | None:
    """The shared `OutputType` for an annotation; plain text needs none."""
    if annotation is str or annotation is None:
        return None
    if isinstance(annotation, list | tuple | set | dict):
        raise ConfigError(
            f"output_type= must be a type, not a {type(annotation).__name__}. Write A | B for "
            "one of several types, or list[A] for several values."
        )
    return _build_output_type(annotation)


# An agent may be built for each request, and a schema takes a millisecond.
_build_output_type = lru_cache(maxsize=256)(OutputType)
