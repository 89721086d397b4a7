"""Ruled PDF tables. In plain text, an empty or merged cell would shift values to other columns."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator
from ctypes import c_float, c_int
from itertools import pairwise
from typing import Any, NamedTuple

from .grid import Cell, format_grid
from .pdf_glyphs import Box, Glyph, read_boxes
from .values import is_typed

_TOLERANCE = 2.5  # In points: the widest rule, and the widest gap within one.
_MIN_CELL_SIZE = 8
_MAX_PATHS = 5000  # A page with more paths, segments or rules is a drawing.
_MAX_SEGMENTS = 20_000
_MAX_RULES = 400


class Rule(NamedTuple):
    """A horizontal or vertical line: its constant coordinate, and its extent along the other."""

    position: float
    start: float
    end: float

    def covers(self, coordinate: float) -> bool:
        """Whether the rule extends to `coordinate`."""
        return self.start - _TOLERANCE <= coordinate <= self.end + _TOLERANCE


class Ruling(NamedTuple):
    """The connected rules of one table."""

    horizontal: list[Rule]
    vertical: list[Rule]


def find_rulings(paths: list[Any]) -> list[Ruling]:
    """The groups of connected rules among `paths` that enclose two rows and columns or more."""
    if len(paths) > _MAX_PATHS:
        return []
    horizontal, vertical = [], []
    for count, (left, bottom, right, top) in enumerate(_read_line_boxes(paths)):
        if count > _MAX_SEGMENTS:
            return []
        if top - bottom <= _TOLERANCE < right - left:
            horizontal.append(Rule((bottom + top) / 2, left, right))
        elif right - left <= _TOLERANCE < top - bottom:
            vertical.append(Rule((left + right) / 2, bottom, top))
    horizontal, vertical = _join_rules(horizontal), _join_rules(vertical)
    if len(horizontal) + len(vertical) > _MAX_RULES:
        return []
    rulings: list[Ruling] = []
    for rule in vertical:
        crossed = {h for h in horizontal if h.covers(rule.position) and rule.covers(h.position)}
        connected = [ruling for ruling in rulings if not crossed.isdisjoint(ruling.horizontal)]
        rulings = [ruling for ruling in rulings if ruling not in connected]
        crossed.update(*(ruling.horizontal for ruling in connected))
        columns = [rule, *(other for ruling in connected for other in ruling.vertical)]
        rulings.append(Ruling(list(crossed), columns))
    return [ruling for ruling in rulings if min(map(len, ruling)) >= 3]


def _read_line_boxes(paths: list[Any]) -> Iterator[Box]:
    """The bounds of each filled subpath, and of each straight stroked segment."""
    from pypdfium2 import raw

    x, y, fill_mode, is_stroked, matrix = c_float(), c_float(), c_int(), c_int(), raw.FS_MATRIX()
    for path, box in zip(paths, read_boxes(paths), strict=True):
        width, height = box.right - box.left, box.top - box.bottom
        if min(width, height) <= _TOLERANCE:
            yield box  # The whole path is one line, so its segments need not be read.
            continue
        if max(width, height) < _MIN_CELL_SIZE:
            continue
        segment_count = raw.FPDFPath_CountSegments(path)
        if segment_count > _MAX_SEGMENTS:
            continue
        raw.FPDFPath_GetDrawMode(path, fill_mode, is_stroked)
        raw.FPDFPageObj_GetMatrix(path, matrix)
        subpaths: list[list[tuple[float, float]]] = []
        for index in range(segment_count):
            segment = raw.FPDFPath_GetPathSegment(path, index)
            segment_type = raw.FPDFPathSegment_GetType(segment)
            if segment_type == raw.FPDF_SEGMENT_BEZIERTO:
                break
            raw.FPDFPathSegment_GetPoint(segment, x, y)
            if segment_type == raw.FPDF_SEGMENT_MOVETO or not subpaths:
                subpaths.append([])
            subpaths[-1].append(
                (
                    matrix.a * x.value + matrix.c * y.value + matrix.e,
                    matrix.b * x.value + matrix.d * y.value + matrix.f,
                )
            )
        for subpath in subpaths:
            for points in pairwise(subpath) if is_stroked.value else [subpath]:
                xs, ys = zip(*points, strict=True)
                yield Box(min(xs), min(ys), max(xs), max(ys))


def _join_rules(segments: list[Rule]) -> list[Rule]:
    """Align segments that are nearly collinear, and join those that touch."""
    aligned, position = [], float("-inf")
    for segment in sorted(segments):
        position = segment.position if segment.position - position > _TOLERANCE else position
        aligned.append(segment._replace(position=position))
    rules: list[Rule] = []
    for segment in sorted(aligned):
        if rules and rules[-1].position == segment.position and rules[-1].covers(segment.start):
            rules[-1] = rules[-1]._replace(end=max(rules[-1].end, segment.end))
        else:
            rules.append(segment)
    return rules


def replace_table(glyphs: list[Glyph], ruling: Ruling) -> list[Glyph]:
    """Replace the glyphs inside `ruling` with a Markdown table, if it has an empty or merged cell.

    Returns `glyphs` itself if the rules are not those of such a table.
    """
    xs = sorted({rule.position for rule in ruling.vertical})
    ys = sorted({-rule.position for rule in ruling.horizontal})  # Negated, so rows run downward.
    origins = _find_cell_origins(ruling, xs, ys)
    texts: dict[tuple[int, int], str] = defaultdict(str)
    outside: list[Glyph] = []
    origin: tuple[int, int] | None = None
    table_index, separator = None, ""
    for glyph in glyphs:
        left, bottom, right, top = glyph.box
        if glyph.text.isspace():
            separator += glyph.text
        else:
            position = (bisect(ys, -(bottom + top) / 2) - 1, bisect(xs, (left + right) / 2) - 1)
            previous_origin, origin = origin, origins.get(position)
            if origin and previous_origin == origin:
                texts[origin] += separator + glyph.text
            elif origin:
                texts[origin] += f"\n{glyph.text}"
                table_index = len(outside) if table_index is None else table_index
            elif previous_origin:
                outside.append(Glyph("\n", glyph.box))
            separator = ""
        if not origin:
            outside.append(glyph)
    if table_index is None or not _needs_columns(texts, origins):
        return glyphs
    cells = {origin: Cell(" ".join(text.split()), *origin) for origin, text in texts.items()}
    grid = [
        [cells.get(origins[row, column]) for column in range(len(xs) - 1)]
        for row in range(len(ys) - 1)
    ]
    # The table takes no space, so that it is outside any later ruling.
    table = Glyph(f"\n{format_grid(grid, 0)}\n\n", Box(*[float("-inf")] * 4))
    return [*outside[:table_index], table, *outside[table_index:]]


def _find_cell_origins(
    ruling: Ruling, xs: list[float], ys: list[float]
) -> dict[tuple[int, int], tuple[int, int]]:
    """For each (row, column), the first position of its cell. A missing rule merges two."""
    vertical, horizontal = defaultdict(list), defaultdict(list)
    for rule in ruling.vertical:
        vertical[rule.position].append(rule)
    for rule in ruling.horizontal:
        horizontal[-rule.position].append(rule)
    origins: dict[tuple[int, int], tuple[int, int]] = {}
    for row, (top, bottom) in enumerate(pairwise(ys)):
        for column, (left, right) in enumerate(pairwise(xs)):
            if column and not any(rule.covers(-(top + bottom) / 2) for rule in vertical[left]):
                origins[row, column] = origins[row, column - 1]
            elif row and not any(rule.covers((left + right) / 2) for rule in horizontal[top]):
                origins[row, column] = origins[row - 1, column]
            else:
                origins[row, column] = (row, column)
    return origins


def _needs_columns(
    texts: dict[tuple[int, int], str], origins: dict[tuple[int, int], tuple[int, int]]
) -> bool:
    """Whether the cells form a table, with an empty or merged cell, in which each row is ruled."""
    rows, columns = map(set, zip(*texts, strict=True))
    # The grid of a chart is mostly empty.
    if len(rows) < 2 or len(columns) < 2 or len(texts) * 3 < len(set(origins.values())):
        return False
    line_counts = defaultdict(list)
    for (row, _), text in texts.items():
        lines = [line.strip() for line in text.strip().splitlines()]
        if sum(map(is_typed, lines)) > 1:  # Several rows between two rules would be fused.
            return False
        line_counts[row].append(len(lines))
    if any(len(counts) > 1 and min(counts) == max(counts) > 3 for counts in line_counts.values()):
        return False
    return len(texts) < len(rows) * len(columns)
