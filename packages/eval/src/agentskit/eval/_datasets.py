"""Cases from CSV, XLSX, JSON Lines, JSON and YAML files."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from agentskit.core import ConfigError, File, Image

from ._attachments import AttachmentLoader
from ._cases import Case
from ._formats import MAX_FILE_BYTES, Row, csv_rows, json_lines_rows, json_rows, yaml_rows
from ._text import FloatLiteral, as_text, brief

_READERS: dict[str, Callable[[str], Iterable[Row]]] = {
    ".csv": csv_rows,
    ".tsv": csv_rows,
    ".jsonl": json_lines_rows,
    ".ndjson": json_lines_rows,
    ".json": json_rows,
    ".yaml": yaml_rows,
    ".yml": yaml_rows,
}
# Around a file that was copied from a chat. Its content keeps its line numbers.
_CODE_FENCE = re.compile(r"```\w*(\n.*\n)```\s*", re.DOTALL)
_TOTAL_LABEL = re.compile(r"(grand |sub-?)?totals?:?|sum:?", re.IGNORECASE)
_OWN_COLUMNS = frozenset(["input", "expected", "id", "tools", "attachments"])


def load_cases(
    path: str | os.PathLike[str], *, encoding: str | None = None, need_expected: bool = True
) -> list[Case]:
    """Read a file of cases, whose format is told by its suffix.

    Its columns are `input`, `expected`, and optionally `id`, `tools` and `attachments`, in any
    letter case. Others become `Case.metadata`. An invalid file raises `ConfigError`.

    Args:
        encoding: For a text file that is not UTF-8, UTF-16 or UTF-32, such as "cp1252".
        need_expected: Pass `False` if your scorers need no `expected` column.
    """
    path = Path(path)
    if (suffix := path.suffix.lower()) not in (suffixes := [*_READERS, ".xlsx"]):
        raise ConfigError(
            f"{path} is not a file of cases. Save it as one of {', '.join(suffixes)}."
        )
    try:
        rows = [(place, _tidy(place, row)) for place, row in _read_rows(path, suffix, encoding)]
        if not rows:
            raise ValueError("there are no cases in it")
        columns = list(dict.fromkeys(name for _, row in rows for name in row))
        needed = ["input", "expected"] if need_expected and "tools" not in columns else ["input"]
        for name in needed:
            if name not in columns:
                raise ValueError(f"the column {name!r} is missing. It has {brief(columns, 200)}")
        if suffix in (".csv", ".tsv", ".xlsx"):
            _reject_total_row(*rows[-1])
        directory, loader = path.parent.resolve(), AttachmentLoader()
        return [_create_case(place, row, directory, loader) for place, row in rows]
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
    except RecursionError:
        raise ConfigError(f"{path}: a value is nested too deeply.") from None
    except ValueError as error:
        raise ConfigError(f"{path}: {error}.") from None


def _read_rows(path: Path, suffix: str, encoding: str | None) -> Iterable[Row]:
    with path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ValueError("it is over 100 MB. Split it")
    if suffix in _READERS:
        return _READERS[suffix](_decode_text(data, encoding))
    from ._xlsx import read_xlsx_rows

    return read_xlsx_rows(data)


def _decode_text(data: bytes, encoding: str | None) -> str:
    encoding = encoding or json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except LookupError:
        raise ValueError(f"there is no text encoding called {encoding!r}") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
        raise ValueError(
            f'line {line} is not {encoding} text. Save it as UTF-8 ("CSV UTF-8" in Excel), or '
            "give its encoding, such as --encoding cp1252"
        ) from None
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return fence[1] if (fence := _CODE_FENCE.fullmatch(text)) else text


def _reject_total_row(location: str, row: Mapping[str, str]) -> None:
    if _TOTAL_LABEL.fullmatch(row.get("input", "")):
        raise ValueError(
            f"{location} looks like a row of totals, as its input is {row['input']!r}. Delete it "
            "or, if it is a case, move it up"
        )


def _tidy(place: str, row: Any) -> dict[str, Any]:
    """The row with our own columns in lower case."""
    if not isinstance(row, Mapping):
        raise ValueError(f"{place} should have the keys input and expected, but is {brief(row)}")
    tidy: dict[str, Any] = {}
    for key, value in row.items():
        name = key.strip().lower() if key.strip().lower() in _OWN_COLUMNS else key.strip()
        if name in tidy:
            raise ValueError(f"{place} has {name!r} twice")
        tidy[name] = value
    return tidy


def _create_case(
    place: str, row: Mapping[str, Any], directory: Path, loader: AttachmentLoader
) -> Case:
    given = {name: row.get(name) for name in _OWN_COLUMNS}
    own = {name: None if isinstance(v, str) and not v.strip() else v for name, v in given.items()}
    if own["input"] is None:
        raise ValueError(f"{place} has no input. Fill it in, or delete the case")
    try:
        attachments = _load_attachments(own["attachments"], directory, loader)
    except ValueError as error:
        raise ValueError(f"at {place}, {error}") from None
    return Case(
        as_text(own["input"]),
        own["expected"].text if isinstance(own["expected"], FloatLiteral) else own["expected"],
        "" if own["id"] is None else as_text(own["id"]),
        _tools_in(place, own["tools"]),
        {name: value for name, value in row.items() if name not in _OWN_COLUMNS},
        attachments,
    )


def _load_attachments(
    cell: Any, directory: Path, loader: AttachmentLoader
) -> tuple[Image | File, ...]:
    """Load the files that `cell` names. A dataset cannot send files from outside `directory`."""
    names = [] if cell is None else cell
    if isinstance(cell, str):
        if cell.lstrip().startswith('["'):
            names = json.loads(cell)
        else:  # A file's own name may contain a separator.
            names = [cell] if os.path.isfile(directory / cell) else re.split(r"[,;\n]", cell)  # noqa: PTH113
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError(f"attachments must be a path or a list of paths, not {brief(cell)}")
    parts = []
    for name in filter(None, map(str.strip, names)):
        path = (directory / name.replace("\\", "/")).resolve()
        is_inside = path.is_relative_to(directory)
        if not is_inside or any(part[0] == "." for part in path.relative_to(directory).parts):
            raise ValueError(
                f"the attachment {name!r} is hidden or outside {directory}. Put it beside the "
                "dataset, or in a subdirectory"
            )
        parts.append(loader.load(path))
    return tuple(parts)


def _tools_in(place: str, cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    if not cell.lstrip().startswith("["):
        return cell.replace(",", " ").replace(";", " ").split()
    try:
        return json.loads(cell)
    except ValueError:
        raise ValueError(f"the tools at {place} are neither names nor JSON") from None
