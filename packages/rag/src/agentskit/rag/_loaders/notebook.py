"""Jupyter notebooks, a cell at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any

from .html import convert_page
from .markdown import parse_headings
from .section import Section, UnreadableFile, attach_omissions
from .text import decode_bytes

_TERMINAL_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# In order of preference. The keys without a slash are those of nbformat 3.
_TEXT_OUTPUT_TYPES = ("text/markdown", "text/latex", "text/plain", "latex", "text")
_PICTURE_OUTPUT_TYPES = ("image/", "png", "jpeg", "svg")


def load_notebook(data: bytes) -> list[Section]:
    """A `Loader` that gives a section for each cell, with its text outputs."""
    notebook = json.loads(decode_bytes(data))
    if not isinstance(notebook, dict) or not notebook.keys() & {"cells", "worksheets"}:
        raise UnreadableFile('It is not a notebook: it has no "cells". Save it again in Jupyter.')
    cells = [cell for sheet in notebook.get("worksheets", [notebook]) for cell in sheet["cells"]]
    omissions: list[str] = []
    return attach_omissions(_read_cells(cells, omissions), omissions)


def _read_cells(cells: list[dict[str, Any]], omissions: list[str]) -> Iterator[Section]:
    titles: dict[int, str] = {}  # The open headings, by level.
    for number, cell in enumerate(cells, 1):
        text = "".join(cell.get("source") or cell.get("input") or "")
        if cell["cell_type"] == "heading":
            text = f"{'#' * min(cell['level'], 6)} {text}"
        is_markdown = cell["cell_type"] in ("markdown", "heading")
        heading = " > ".join(titles.values())
        for level, title, start, _ in parse_headings(text) if is_markdown else ():
            titles = {depth: name for depth, name in titles.items() if depth < level}
            titles[level] = title
            if start == 0:
                heading = " > ".join(titles.values())
        if cell.get("attachments"):
            omissions.append(f"pictures in cell {number}")
        outputs = []
        for output in cell.get("outputs", ()):
            output_text, omission = _read_output(output)
            outputs.append(_TERMINAL_ESCAPE.sub("", output_text).rstrip())
            if omission:
                omissions.append(f"{omission} in cell {number}")
        if output_text := "\n".join(filter(None, outputs)):
            text = f"{text}\n\nOutput:\n{output_text}"
        if text.strip():
            yield Section(text, "markdown" if is_markdown else "lines", heading, cell=number)


def _read_output(output: dict[str, Any]) -> tuple[str, str]:
    """The text of an output, and what is omitted from it."""
    if "ename" in output:
        return f"{output['ename']}: {output['evalue']}", ""
    representations = output.get("data", output)
    if any(key.startswith(_PICTURE_OUTPUT_TYPES) for key in representations):
        return "", "pictures"
    if any(key.startswith("application/vnd.") for key in representations) and not (
        representations.keys() & {"text/html", "html"}
    ):
        return "", "interactive output"
    if html := representations.get("text/html") or representations.get("html"):
        from turbohtml import parse

        text, page_omissions = convert_page(parse("".join(html), positions=False))
        return text, ", ".join(page_omissions) if text else "interactive output"
    for key in _TEXT_OUTPUT_TYPES:
        if key in representations:
            return "".join(representations[key]), ""
    return "", "non-text output"
