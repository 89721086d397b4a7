"""YAML as pipeline files use it: every scalar is text until the schema says otherwise.

So `value: no` stays "no" and `id: 1.10` stays "1.10", and no tag can build an object.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

MAX_DEPTH = 20
_MIN_VALUE_LIMIT = 100_000  # A file may expand to this many values, plus one for each character.

_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)  # PyYAML may be built without libyaml.
_NULLS = ("", "~", "null", "Null", "NULL")
_HINTS = {  # The parser's own words do not name these causes.
    r"^ *\t": "Indent with spaces, not tabs",
    r"^```": "Remove the ``` lines",
    r"^ *\xa0|[:-]\xa0": "Replace the no-break space with a plain one",
    r"^\s*//": "Remove the // comment",
    r": .*: ": "Quote text that has a colon in it",
}


def read(text: str, max_size: int) -> Any:
    """The one document in `text`, or `ValueError`.

    Aliases count in full towards `max_size`, `MAX_DEPTH` and the limit on the number of values.
    """
    try:
        return _Reader(yaml.parse(text, _Parser), max_size, _MIN_VALUE_LIMIT + len(text)).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        near = "\n".join(text.split("\n", line)[max(line - 3, 0) : line])
        hints = [hint for sign, hint in _HINTS.items() if re.search(sign, near, re.M)]
        raise ValueError(". ".join([f"line {line}: {error.problem}", *hints[:1]])) from None
    except yaml.YAMLError as error:
        raise ValueError(str(error).splitlines()[0]) from None


def write(data: Any) -> str:
    """`data` as a person would write it: keys in order, and prompts as blocks of lines."""
    return yaml.dump(data, Dumper=_Writer, sort_keys=False, allow_unicode=True, width=100)


class _Anchor(NamedTuple):
    """An anchored value, and its dimensions with all aliases expanded."""

    value: Any
    size: int
    value_count: int
    height: int


class _Reader:
    """Builds values from the parser's events, so that limits apply before the cost is paid."""

    def __init__(self, events: Iterator[Any], max_size: int, max_value_count: int) -> None:
        self._events = events
        self._max_size, self._max_value_count = max_size, max_value_count
        self._size = self._value_count = self._deepest_level = 0
        self._anchors: dict[str, _Anchor] = {}

    def document(self) -> Any:
        found = None
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                value = self._value(next(self._events), 0)
                if found is not None and value is not None:
                    raise _mistake(event, "a second document starts. Keep one pipeline in a file")
                found = found if value is None else value
        return found

    def _value(self, event: Any, depth: int) -> Any:
        value: Any
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _mistake(event, f"*{event.anchor} is not defined. If it is text, quote it")
            anchor = self._anchors[event.anchor]
            self._check_limits(event, anchor.size, anchor.value_count, depth + anchor.height)
            return anchor.value
        size, value_count, outer_level = self._size, self._value_count, self._deepest_level
        self._deepest_level = depth
        self._check_limits(event, 1 + len(getattr(event, "value", "")), 1, depth)
        if event.tag:
            raise _mistake(event, f"tags such as {event.tag} are not read. If it is text, quote it")
        if isinstance(event, yaml.ScalarEvent):
            value = None if not event.style and event.value in _NULLS else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, depth + 1) for item in self._children()]
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = _Anchor(
                value,
                self._size - size,
                self._value_count - value_count,
                self._deepest_level - depth,
            )
        self._deepest_level = max(self._deepest_level, outer_level)
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for event in self._children():
            key = self._value(event, depth)
            if not isinstance(key, str):
                raise _mistake(event, "a key must be text. Quote a value that starts with {")
            if key in own:
                raise _mistake(event, f"{key!r} is given twice. Is a `- ` missing above it?")
            own[key] = self._value(next(self._events), depth)
        if isinstance(own.get("<<"), dict):
            own = own.pop("<<") | own
        return {key: value for key, value in own.items() if value is not None}

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _check_limits(self, event: Any, size: int, value_count: int, depth: int) -> None:
        """Add to the totals, and raise `ValueError` if one exceeds its limit."""
        self._size += size
        self._value_count += value_count
        self._deepest_level = max(self._deepest_level, depth)
        if depth > MAX_DEPTH:
            raise _mistake(event, f"it is nested more than {MAX_DEPTH} deep")
        if self._size > self._max_size or self._value_count > self._max_value_count:
            raise _mistake(event, "with its aliases written out, the file is too large")


def _mistake(event: Any, problem: str) -> ValueError:
    return ValueError(f"line {event.start_mark.line + 1}: {problem}")


class _Writer(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # YAML takes these for line breaks, and only an escape keeps them as they are.
        style = '"' if re.search("[\x85\u2028\u2029]", data) else "|" if "\n" in data else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)

    def represent_dict(self, data: Any) -> yaml.MappingNode:
        one_line = "x" in data or "op" in data  # a position or a condition
        return self.represent_mapping("tag:yaml.org,2002:map", data, one_line)


_Writer.add_representer(str, _Writer.represent_str)
_Writer.add_representer(dict, _Writer.represent_dict)
