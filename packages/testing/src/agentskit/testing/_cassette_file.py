"""A cassette on disk: versioned YAML that holds a list of transcripts."""

import re
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from agentskit.core import ConfigError, ProviderError, StorageError

from ._plain import Plain, as_json, messages_of, parts_of, restore, without_secrets
from ._transcript import Transcript, restore_reply

VERSION = 1
MAX_BYTES = 32 * 2**20


def _object(*required: str, **properties: Any) -> Plain:
    closed = {"required": list(required), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def _list(items: Any) -> Plain:
    return {"type": "array", "items": items}


_TEXT, _MAPPING, _FLAG = {"type": "string"}, {"type": "object"}, {"type": "boolean"}
_COUNT = {"type": "integer", "minimum": 0}
_PARTS = {"type": ["string", "array"], "items": {"type": ["string", "object"]}}
_MESSAGES = _list(_object(user=_PARTS, assistant=_PARTS, tool=_PARTS))
_ERROR = _object("type", "message", type=_TEXT, message=_TEXT)
_TOOL = _object(
    "description", "schema", description=_TEXT, schema=_MAPPING, requires_confirmation=_FLAG
)
_CALL = _object(
    *("id", "name", "arguments"),
    id=_TEXT,
    name=_TEXT,
    arguments=_MAPPING,
    malformed=_TEXT,
    rewritten=_MAPPING,
    edited=_MAPPING,
    approval={"enum": ["asked", "approved", "denied"]},
    ran=_FLAG,
    inner=_list({"$ref": "#/$defs/call"}),
    delegate={"$ref": "#/$defs/run"},
    result=_PARTS,
    error=_PARTS,
)
_REPLY = _object(
    "finish",
    reply=_PARTS,
    calls=_list({"$ref": "#/$defs/call"}),
    finish={"enum": ["stop", "tool_calls", "length", "refusal", "pause"]},
    model=_TEXT,
    usage=_object(
        input_tokens=_COUNT,
        output_tokens=_COUNT,
        cached_tokens=_COUNT,
        cache_write_tokens=_COUNT,
        reasoning_tokens=_COUNT,
    ),
    corrected=_TEXT,
)
_OPERATION = {
    "type": "object",
    "required": ["id"],
    "properties": {"id": {"type": "string"}, "delegate": {"$ref": "#/$defs/run"}},
}
_AGENT = _object(
    instructions=_TEXT,
    tools={"type": "object", "additionalProperties": _TOOL},
    settings=_MAPPING,
    output_schema=_MAPPING,
)
_RUN = _object(
    *("task", "ending"),
    task=_MESSAGES | {"minItems": 1},
    sources=_list(_MAPPING),
    agent=_AGENT,
    starts_with=_TEXT,
    handoffs={"type": "object", "additionalProperties": _AGENT},
    earlier=_MESSAGES,
    messages=_list(_object("after_step", "user", after_step=_COUNT, user=_PARTS)),
    summaries=_list(_REPLY),
    operations={"type": "object", "additionalProperties": _OPERATION},
    output={"type": "string"},
    steps=_list({"if": {"required": ["failure"]}, "then": _object(failure=_ERROR), "else": _REPLY}),
    ending={"enum": ["completed", "paused", "failed"]},
    error=_ERROR,
)
_SCHEMA = _object("runs", cassette=_COUNT, runs=_list({"$ref": "#/$defs/run"})) | {
    "$defs": {"run": _RUN, "call": _CALL}
}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        # Outside double quotes YAML would alter these line breaks, and an editor hide the rest.
        if re.search("[\x85\u2028-\u202e\u2066-\u2069]", text):
            return self.represent_scalar("tag:yaml.org,2002:str", text, '"')
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.represent_text)


class _Loader(yaml.composer.Composer, yaml.constructor.SafeConstructor, yaml.resolver.Resolver):
    """Builds values from a parser's events. libyaml's own composer has no limit on depth."""

    def __init__(self, content: bytes) -> None:
        yaml.composer.Composer.__init__(self)
        yaml.constructor.SafeConstructor.__init__(self)
        yaml.resolver.Resolver.__init__(self)
        # libyaml is optional in PyYAML, and refuses the escape of a lone surrogate.
        can_use_libyaml = yaml.__with_libyaml__ and not re.search(rb"\\uD[89A-F]", content)
        parser: Any = (yaml.CBaseLoader if can_use_libyaml else yaml.BaseLoader)(content)
        self.check_event, self.peek_event = parser.check_event, parser.peek_event
        self.get_event = parser.get_event

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.YAMLError("it has a YAML alias, which can expand without limit")
        return super().compose_node(parent, index)


@cache
def _create_validator() -> Any:
    import jsonschema_rs

    return jsonschema_rs.Draft202012Validator(_SCHEMA)


def as_yaml(value: Any) -> str:
    """Plain data in a cassette's layout. Lines are never folded, so that diffs stay small."""
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=sys.maxsize)


def write_cassette(path: Path, runs: Sequence[Transcript]) -> None:
    """Store the runs, without secrets. An interrupted write leaves the old file."""
    document = {"cassette": VERSION, "runs": without_secrets([run.data for run in runs])}
    content = as_yaml(document).encode()
    _check_size(path, len(content))
    draft = path.with_name(f"{path.name}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        draft.replace(path)
    except OSError as error:
        raise StorageError(f"Cannot write the cassette {path}: {error.strerror}.") from None


def read_cassette(path: Path) -> list[Transcript]:
    """The runs in a cassette. A damaged or newer one raises `StorageError`."""
    try:
        _check_size(path, path.stat().st_size)
        content = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"Cannot read the cassette {path}: {error.strerror}.") from None
    try:
        document = _only_json(_Loader(content).get_single_data())
        if not isinstance(document, dict) or "cassette" not in document:
            raise ValueError(f"it does not start with `cassette: {VERSION}`")
        if document["cassette"] != VERSION:
            raise ValueError(
                f"its format is {document['cassette']!r}, not {VERSION}, so it may need a newer "
                "agentskit-testing"
            )
        if violation := next(_create_validator().iter_errors(document), None):
            path_text = "".join(
                f"[{key}]" if isinstance(key, int) else f".{key}" for key in violation.instance_path
            )
            raise ValueError(f"at ${path_text}, {violation.message[-200:]}")
        runs = [Transcript(data) for data in document["runs"]]
        for run in runs:
            _check_values(run)
    except (yaml.YAMLError, ValueError, RecursionError, StorageError) as error:
        raise StorageError(f"Mend the cassette {path}, or record it again: {error}") from None
    return runs


def _only_json(value: Any) -> Any:
    try:
        return as_json(value)
    except TypeError, ValueError:
        raise ValueError("it has a value that JSON lacks, such as a date without quotes") from None


def _check_values(run: Transcript) -> None:
    """Build each value once, so that a damaged one is not mistaken for a change in the agent."""
    messages_of(run.data["task"])
    run.list_messages()
    for source in run.data.get("sources", ()):
        restore(source, "Document")
    for step in [*run.steps, *run.data.get("summaries", ())]:
        if not isinstance(restore_reply(step), ProviderError) and "failure" in step:
            raise ValueError(f"{step['failure']['type']} is not a provider's error")
    for call in run.calls.values():
        parts_of(call.get("result", ""))
    for delegate in run.delegates.values():
        _check_values(delegate)


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise ConfigError(f"The cassette {path} is over {MAX_BYTES >> 20} MiB. Use a smaller run.")
