"""The geometry of a PDF page's text: where each glyph is, and which are visible."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from ctypes import byref, c_float, c_uint
from typing import Any, NamedTuple

_MAX_BACKGROUND_COMPARISONS = 1_000_000


class Box(NamedTuple):
    """A rectangle in page coordinates, whose y axis points up."""

    left: float
    bottom: float
    right: float
    top: float

    def overlaps(self, other: Box) -> bool:
        """Whether the rectangles share a point."""
        return (
            self.left <= other.right
            and other.left <= self.right
            and self.bottom <= other.top
            and other.bottom <= self.top
        )


class Glyph(NamedTuple):
    """The text of one glyph, which has several characters if it is a ligature."""

    text: str
    box: Box


def create_box_reader(text_page: Any) -> Callable[[int], Box]:
    """A function from a character's index to its box."""
    from pypdfium2 import raw

    handle, rectangle = text_page.raw, raw.FS_RECTF()
    pointer = byref(rectangle)

    def get_box(index: int) -> Box:
        raw.FPDFText_GetLooseCharBox(handle, index, pointer)
        return Box(rectangle.left, rectangle.bottom, rectangle.right, rectangle.top)

    return get_box


def read_glyphs(text_page: Any) -> list[Glyph]:
    """The glyphs of a page, in PDFium's order. The characters of a ligature share one box."""
    from pypdfium2 import raw

    glyphs: list[Glyph] = []
    handle, get_box, previous = text_page.raw, create_box_reader(text_page), None
    for index in range(text_page.count_chars()):
        box = get_box(index)
        character = chr(min(raw.FPDFText_GetUnicode(handle, index), 0x10FFFF))
        if previous and previous.box == box and character.strip() and previous.text.strip():
            glyphs[-1] = previous = Glyph(previous.text + character, box)
        else:
            glyphs.append(previous := Glyph(character, box))
    return [
        glyph._replace(text=_join_surrogates(glyph.text)) if max(glyph.text) >= "\ud800" else glyph
        for glyph in glyphs
    ]


def _join_surrogates(text: str) -> str:
    """PDFium reports a character outside the Basic Multilingual Plane as two surrogates."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def list_objects(page: Any) -> dict[int, list[Any]]:
    """The top-level objects of `page`, by their PDFium type."""
    from pypdfium2 import raw

    objects, handle = defaultdict(list), page.raw
    for index in range(raw.FPDFPage_CountObjects(handle)):
        page_object = raw.FPDFPage_GetObject(handle, index)
        objects[raw.FPDFPageObj_GetType(page_object)].append(page_object)
    return objects


def read_boxes(page_objects: Iterable[Any]) -> Iterator[Box]:
    """The bounds of each object."""
    from pypdfium2 import raw

    left, bottom, right, top = coordinates = [c_float() for _ in range(4)]
    pointers = list(map(byref, coordinates))
    for page_object in page_objects:
        raw.FPDFPageObj_GetBounds(page_object, *pointers)
        yield Box(left.value, bottom.value, right.value, top.value)


def remove_hidden_text(page: Any, objects: dict[int, list[Any]]) -> bool:
    """Deactivate text that is off the page, or invisible or white with nothing behind it.

    Invisible text over a picture is a scan's OCR layer, and stays. Returns whether any was hidden.
    """
    from pypdfium2 import raw

    red, green, blue, alpha = channels = [c_uint() for _ in range(4)]
    pointers = list(map(byref, channels))

    def has_no_ink(page_object: Any) -> bool:
        has_color = raw.FPDFPageObj_GetFillColor(page_object, *pointers)
        return bool(has_color) and (red.value & green.value & blue.value == 255 or not alpha.value)

    page_box, text_objects = Box(*page.get_bbox()), objects[raw.FPDF_PAGEOBJ_TEXT]
    hidden, colorless = [], []
    for page_object, box in zip(text_objects, read_boxes(text_objects), strict=True):
        mode = raw.FPDFTextObj_GetTextRenderMode(page_object)
        if not box.overlaps(page_box):
            hidden.append(page_object)
        elif mode == raw.FPDF_TEXTRENDERMODE_INVISIBLE or (
            mode == raw.FPDF_TEXTRENDERMODE_FILL and has_no_ink(page_object)
        ):
            colorless.append((page_object, box))
    graphic_count = sum(map(len, objects.values())) - len(text_objects)
    if colorless and len(colorless) * graphic_count <= _MAX_BACKGROUND_COMPARISONS:
        graphics = [
            page_object
            for object_type, group in objects.items()
            if object_type != raw.FPDF_PAGEOBJ_TEXT
            for page_object in group
            if object_type != raw.FPDF_PAGEOBJ_PATH or not has_no_ink(page_object)
        ]
        backgrounds = list(read_boxes(graphics))
        hidden += [item for item, box in colorless if not any(map(box.overlaps, backgrounds))]
    for page_object in hidden:
        raw.FPDFPageObj_SetIsActive(page_object, False)
    return bool(hidden)
