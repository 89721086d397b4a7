"""JSON Schemas in the forms that providers accept. The originals are never changed."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from agentskit.core import ConfigError, Tool

from .._json import JSON, dumps, loads
from .._profiles import ModelProfile

_NAMED = {"properties", "patternProperties", "dependentSchemas", "$defs"}
_NESTED = {
    *("items", "prefixItems", "contains", "additionalProperties", "propertyNames"),
    *("anyOf", "oneOf", "allOf", "not", "if", "then", "else"),
}
_DROPPED = {"$schema", "$id", "$comment", "$defs", "definitions", "discriminator"}
# Inlining can double a schema at each level, so past this many copies references stay.
_MAX_COPIES = 100


def build_tool_schema(tool: Tool, profile: ModelProfile | None = None) -> JSON:
    """A tool's `portable` schema, without the features that `profile` does not support."""
    schema = portable(tool.schema, f"the tool {tool.name!r}")
    return _remove_unsupported_features(schema, profile) if profile else schema


def portable(schema: Mapping[str, Any], owner: str) -> JSON:
    """The schema with a plain object at its root, and its references inlined.

    Many servers hide what is behind a reference from the model. Those that must stay, such as
    recursive ones, all point into `$defs`.
    """
    try:
        return _Inliner(schema).run()
    except RecursionError:
        problem = "it is nested too deeply"
    except (ValueError, TypeError, AttributeError) as error:
        problem = str(error)
    raise ConfigError(f"The schema of {owner} cannot be sent to a model: {problem}.")


def cache_per_schema[Result](
    derive: Callable[[JSON, ModelProfile], Result],
) -> Callable[[Mapping[str, Any], ModelProfile], Result]:
    """Make `derive` take an output schema, and cache its result for the later steps of a run."""

    @lru_cache(maxsize=64)
    def derive_from_json(text: bytes, profile: ModelProfile) -> Result:
        schema = _remove_unsupported_features(portable(loads(text), "the output"), profile)
        return derive(schema, profile)

    return lambda schema, profile: derive_from_json(dumps(schema), profile)


@cache_per_schema
def build_output_schema(schema: JSON, profile: ModelProfile) -> JSON:
    """An output schema for a provider that has no strict mode."""
    return schema


def move_to_description(node: JSON, keywords: Sequence[str]) -> JSON:
    """Replace `keywords` of `node` with a note for the model. The runtime still enforces them."""
    if moved := {keyword: node.pop(keyword) for keyword in keywords}:
        node["description"] = f"{node.get('description', '')} {dumps(moved).decode()}".strip()
    return node


def _remove_unsupported_features(node: JSON, profile: ModelProfile) -> JSON:
    if not (features := profile.unsupported_schema_features):
        return node
    node = map_children(node, lambda child: _remove_unsupported_features(child, profile))
    keywords = [keyword for keyword in node if keyword in features]
    if "lookaround" in features and re.search(r"\(\?<?[=!]", str(node.get("pattern", ""))):
        keywords.append("pattern")
    return move_to_description(node, list(dict.fromkeys(keywords)))


def map_children(node: Mapping[str, Any], change: Callable[[Any], Any]) -> JSON:
    """A copy of `node` with `change` applied to each schema directly inside it."""

    def visit(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [visit(item) for item in value]
        return change(value) if isinstance(value, Mapping) else value

    copy = dict(node)
    for key, value in node.items():
        if key in _NAMED:
            copy[key] = {name: visit(child) for name, child in value.items()}
        elif key in _NESTED:
            copy[key] = visit(value)
    return copy


class _Inliner:
    def __init__(self, root: Mapping[str, Any]) -> None:
        self._root = root
        self._kept: dict[str, str] = {}
        self._copies = 0

    def run(self) -> JSON:
        schema = _as_object(self._visit(self._root, ("#",)))
        definitions: JSON = {}
        while waiting := [ref for ref, name in self._kept.items() if name not in definitions]:
            for ref in waiting:
                definitions[self._kept[ref]] = self._visit(self._resolve(ref), (ref, *self._kept))
        return {**schema, "$defs": definitions} if definitions else schema

    def _visit(self, node: Mapping[str, Any], inside: tuple[str, ...]) -> JSON:
        kept = {key: value for key, value in node.items() if key not in _DROPPED}
        schema = map_children(kept, lambda child: self._visit(child, inside))
        if len(schema.get("allOf", ())) == 1:  # How older schemas describe a reference.
            schema = {**schema.pop("allOf")[0], **schema}
        if "array" in _types(schema):
            schema.setdefault("items", {})  # OpenAI and Gemini refuse an array without it.
        if ref := node.get("$ref"):
            if ref in inside or self._copies >= _MAX_COPIES:
                name = "".join(filter(str.isalnum, ref.rpartition("/")[2])) or "Root"
                if name in self._kept.values():
                    name += f"_{len(self._kept)}"
                schema["$ref"] = f"#/$defs/{self._kept.setdefault(ref, name)}"
            else:
                self._copies += 1
                del schema["$ref"]
                schema = _both(self._visit(self._resolve(ref), (*inside, ref)), schema)
        return schema

    def _resolve(self, ref: str) -> Mapping[str, Any]:
        node: Any = self._root
        start, *steps = unquote(ref).split("/")
        try:
            for step in steps:
                key = step.replace("~1", "/").replace("~0", "~")
                node = node[key] if isinstance(node, Mapping) else node[int(key)]
        except LookupError, ValueError, TypeError:
            start = ""
        if start != "#":
            raise ValueError(f"{ref!r} does not point inside it")
        return node if isinstance(node, Mapping) else {}


def _types(schema: Mapping[str, Any]) -> list[str]:
    types = schema.get("type", [])
    return [types] if isinstance(types, str) else list(types)


def _both(first: JSON, second: JSON) -> JSON:
    """A schema with the fields of two."""
    merged = {**first, **second}
    if "properties" in first and "properties" in second:
        merged["properties"] = {**first["properties"], **second["properties"]}
    if "required" in first and "required" in second:
        merged["required"] = list(dict.fromkeys([*first["required"], *second["required"]]))
    return merged


def _as_object(schema: JSON) -> JSON:
    """Providers refuse a union at the root, so it is widened. The runtime checks the original."""
    if "object" not in (_types(schema) or ["object"]):
        raise ValueError('its root must have "type": "object"')
    for branch in schema.pop("allOf", ()):
        schema = _both(_as_object(branch), schema)
    properties = dict(schema.get("properties", {}))
    for keyword in ("anyOf", "oneOf"):
        branches = [_as_object(b) for b in schema.pop(keyword, ()) if _types(b) != ["null"]]
        for name in dict.fromkeys(name for branch in branches for name in branch["properties"]):
            forms = [b["properties"][name] for b in branches if name in b["properties"]]
            same = all(form == forms[0] for form in forms)
            properties.setdefault(name, forms[0] if same else {"anyOf": forms})
        required = [branch.get("required", ()) for branch in branches]
        if always := [name for name in properties if required and all(name in r for r in required)]:
            schema = _both({"required": always}, schema)
    schema.pop("not", None)
    schema.pop("enum", None)
    return {**schema, "type": "object", "properties": properties}
