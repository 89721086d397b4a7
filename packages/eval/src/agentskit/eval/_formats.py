"""The rows of each kind of dataset file. A fault raises `ValueError`, which names its line."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, zip_longest
from typing import TYPE_CHECKING, Any

from ._text import brief, parse_float

if TYPE_CHECKING:
    from yaml import Node

Row = tuple[str, Any]
"""Where a case is, in words, and its fields."""

MAX_FILE_BYTES = 100 * 2**20
TITLE_ROW_COUNT = 50
"""How many rows may precede the header."""

_DELIMITERS = ",;\t|"
_JSON_LITERAL = re.compile(r"true|false|null|-?(0|[1-9]\d{0,99})(\.\d+)?([eE][-+]?\d{1,2})?", re.A)
_YAML_LITERALS = {"": None, "~": None, "True": True, "False": False}


def csv_rows(text: str) -> Iterator[Row]:
    """The rows under the header, which is the first line that names `input`."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    file = io.StringIO(text)
    skipped, delimiter, header = _find_header(file)
    reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            if any(cells[len(header) :]):
                raise ValueError(
                    f"line {line} has more cells than the header. Put text that holds "
                    f"{delimiter!r} in double quotes"
                )
            if row := create_row(header, cells):
                if delimiter == ";":
                    _refuse_ambiguous_number(line, row)
                yield f"line {line}", row
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"the quotes that start at line {line} do not pair up ({error}). "
            'Inside quotes, write a quote as ""'
        ) from None


def create_row(header: list[str], cells: list[str]) -> dict[str, str]:
    """Map column names to `cells`. An empty row or a repeated header gives an empty mapping."""
    if not any(cells) or cells == header:
        return {}
    row = {name: cell for name, cell in zip_longest(header, cells, fillvalue="") if name}
    names = [name for name in header if name]
    if len(row) < len(names):
        raise ValueError(f"the column {Counter(names).most_common(1)[0][0]!r} appears twice")
    return row


def create_header_error(rows: Iterable[list[str]]) -> ValueError:
    """Return the error for a table with no `input` column, naming its likeliest header."""
    names: list[str] = []
    for cells in rows:
        if len(names) < 2:
            names = max(names, list(filter(None, cells)), key=len)
    if not names:
        return ValueError("there are no cases in it")
    return ValueError(
        f"the column 'input' is missing. It has {brief(names, 200)}. Name the columns "
        "input and expected"
    )


def json_lines_rows(text: str) -> Iterator[Row]:
    """One object on each line, or a JSON list that was saved under this suffix."""
    if text.lstrip().startswith("["):
        yield from json_rows(text)
        return
    for number, line in enumerate(text.split("\n"), 1):  # JSON strings may hold U+2028.
        if line.strip():
            yield f"line {number}", _parse_json(line, number)


def json_rows(text: str) -> Iterator[Row]:
    """A list of objects, alone or under "cases"."""
    return _listed(_parse_json(text, 1))


def yaml_rows(text: str) -> Iterator[Row]:
    """A list of mappings, alone or under `cases`."""
    import yaml

    try:
        documents = list(yaml.compose_all(text, yaml.SafeLoader))
    except yaml.YAMLError as error:
        hint = ". Replace any no-break space after `:` or `-`" * bool(re.search("[:-]\xa0", text))
        raise ValueError(f"it is not valid YAML: {brief(str(error), 300)}{hint}") from None
    sizes: dict[Node, tuple[int, int]] = {}
    totals = [_measure_expansion(document, sizes) for document in documents]
    node_count, character_count = map(sum, zip((0, 0), *totals, strict=True))
    max_node_count = 100_000 + 10 * len(text)
    if node_count > max_node_count or character_count > MAX_FILE_BYTES:
        raise ValueError(
            f"its aliases expand to {node_count:,} values and {character_count:,} characters. "
            f"The limits are {max_node_count:,} values and {MAX_FILE_BYTES:,} characters"
        )
    for document in documents:
        yield from _listed(_yaml_value(document) or [])


def _measure_expansion(node: Node, sizes: dict[Node, tuple[int, int]]) -> tuple[int, int]:
    """Count the values and characters under `node` with aliases expanded, without expanding."""
    if isinstance(node.value, str):
        return 1, len(node.value)
    if node not in sizes:
        node_count, character_count = 1, 0
        for item in node.value:
            for child in item if isinstance(item, tuple) else [item]:
                child_nodes, child_characters = _measure_expansion(child, sizes)
                node_count += child_nodes
                character_count += child_characters
        sizes[node] = node_count, character_count
    return sizes[node]


def _find_header(file: io.StringIO) -> tuple[int, str, list[str]]:
    rows = []
    for number, line in enumerate(islice(file, TITLE_ROW_COUNT), 1):
        for delimiter in _DELIMITERS:
            (raw,) = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
            cells = [cell.strip() for cell in raw]
            if "input" in map(str.lower, cells):
                return number, delimiter, cells
            rows.append(cells)
    raise create_header_error(rows)


def _refuse_ambiguous_number(line: int, row: dict[str, str]) -> None:
    """Spreadsheets separate with semicolons where the comma is the decimal point."""
    for name, cell in row.items():
        if name.lower() == "expected" and re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell):
            raise ValueError(
                f"the number {cell} at line {line} can be read in two ways. Write "
                f"{cell.replace(',', '')} or {cell.replace(',', '.')}"
            )


def _parse_json(text: str, first_line: int) -> Any:
    try:
        return json.loads(text, object_pairs_hook=reject_duplicate_keys, parse_float=parse_float)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise ValueError(
            f"line {line} is not valid JSON: {error.msg}, column {error.colno}"
        ) from None


def reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return `pairs` as a mapping, or raise `ValueError` if a key is repeated."""
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"one case has {brief(key)!r} twice, the second as {brief(value)!r}")
        mapping[key] = value
    return mapping


def _listed(document: Any) -> Iterator[Row]:
    if isinstance(document, dict):
        keys = {key.lower(): key for key in document}
        document = document[keys["cases"]] if "cases" in keys else [document]
    if not isinstance(document, list):
        raise ValueError("it should hold a list of cases, each with input and expected")
    for number, row in enumerate(document, 1):
        yield f"case {number}", row


def _yaml_value(node: Node) -> Any:
    """A node as JSON. YAML's own guesses would turn `no`, `007` and `12:30` into other values."""
    if node.tag.endswith(":seq") and isinstance(node.value, list):
        return [_yaml_value(item) for item in node.value]
    if node.tag.endswith(":map") and isinstance(node.value, list):
        merged: dict[str, Any] = {}
        pairs = []
        for key, item in node.value:
            value = _yaml_value(item)
            if key.value == "<<":
                for base in reversed(value if isinstance(value, list) else [value]):
                    merged |= base if isinstance(base, dict) else {"<<": base}
            elif isinstance(key.value, str):
                pairs.append((key.value, value))
            else:
                raise ValueError(f"the text at line {key.start_mark.line + 1} needs quotes")
        return merged | reject_duplicate_keys(pairs)
    if not isinstance(node.value, str) or not node.tag.startswith("tag:yaml.org,2002:"):
        raise ValueError(f"line {node.start_mark.line + 1} has a YAML tag. Put it in quotes")
    if getattr(node, "style", None) is None and not node.tag.endswith(":str"):
        if node.value in _YAML_LITERALS:
            return _YAML_LITERALS[node.value]
        if _JSON_LITERAL.fullmatch(node.value):
            return json.loads(node.value, parse_float=parse_float)
    return node.value
