"""Output schemas in the subset that providers can enforce."""

from collections import Counter
from typing import Any

from .._json import JSON
from .._profiles import ModelProfile
from .schema import cache_per_schema, map_children, move_to_description

_STRUCTURE_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties", "items"),
    *("anyOf", "enum", "const", "$ref", "$defs", "title", "description"),
}
_UNENFORCEABLE_KEYWORDS = {"allOf", "not", "if", "patternProperties", "prefixItems"}
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}


class _UnenforceableError(Exception):
    pass


@cache_per_schema
def build_openai_format(schema: JSON, profile: ModelProfile) -> JSON:
    """The `json_schema` object of both OpenAI dialects."""
    strict_schema = _build_strict_schema(schema, profile)
    return {"name": "answer", "schema": strict_schema or schema, "strict": bool(strict_schema)}


@cache_per_schema
def build_anthropic_format(schema: JSON, profile: ModelProfile) -> JSON | None:
    """Anthropic's `format`, unless it could not enforce the schema."""
    strict_schema = _build_strict_schema(schema, profile)
    return strict_schema and {"type": "json_schema", "schema": strict_schema}


def _build_strict_schema(schema: JSON, profile: ModelProfile) -> JSON | None:
    """`schema` with every object closed and every field required, or `None` if that is impossible.

    Value constraints outside `profile.strict_keywords` move into descriptions.
    """
    counts: Counter[str] = Counter()

    def close_node(node: JSON, depth: int) -> JSON:
        if "$ref" in node:
            counts["references"] += 1
            return {"$ref": node["$ref"]}
        is_object = "object" in node.get("type", ())
        node = map_children(node, lambda child: close_node(child, depth + is_object))
        if "oneOf" in node:
            node["anyOf"] = node.pop("oneOf")
        has_type = {"type", "anyOf", "enum", "const"} & node.keys()
        if _UNENFORCEABLE_KEYWORDS & node.keys() or not has_type:
            raise _UnenforceableError
        counts["unions"] += "anyOf" in node or isinstance(node.get("type"), list)
        if is_object:
            # A mapping has no fixed fields, so closing it would leave it always empty.
            if "properties" not in node or node.get("additionalProperties"):
                raise _UnenforceableError
            node.update(additionalProperties=False, required=list(node["properties"]))
            counts["properties"] += len(node["properties"])
            counts["depth"] = max(counts["depth"], depth + 1)
        kept_keywords = {*_STRUCTURE_KEYWORDS, *profile.strict_keywords}
        if node.get("format") in _FORMATS:
            kept_keywords.add("format")
        return move_to_description(node, [key for key in node if key not in kept_keywords])

    if _has_omittable_field(schema):
        return None
    try:
        strict_schema = close_node(schema, 0)
    except _UnenforceableError:
        return None
    limits = {
        "unions": profile.max_schema_unions,
        "properties": profile.max_schema_properties,
        "depth": profile.max_schema_depth,
        "references": None if profile.recursive_schemas else 0,
    }
    exceeds_limit = any(
        limit is not None and counts[name] > limit for name, limit in limits.items()
    )
    return None if exceeds_limit else strict_schema


def _has_omittable_field(node: JSON) -> bool:
    """Whether requiring every field would make the model invent a value for one."""
    results = [
        name not in node.get("required", ()) and not _has_empty_value(field)
        for name, field in node.get("properties", {}).items()
    ]
    map_children(node, lambda child: results.append(_has_omittable_field(child)))
    return any(results)


def _has_empty_value(field: Any) -> bool:
    if not isinstance(field, dict):
        return False
    types = field.get("type", ())
    is_nullable = "default" in field or "null" in types or "array" in types
    return is_nullable or any(map(_has_empty_value, field.get("anyOf", ())))
