"""Form fields and text annotations, which PDFium leaves out of a page's text."""

import math
from collections import defaultdict
from collections.abc import Callable
from ctypes import c_ushort
from typing import Any, NamedTuple

from .pdf_glyphs import Box, Glyph

_MAX_LABEL_DISTANCE = 150  # In points, between a text field and the label to its left.
_MAX_CAPTION_DISTANCE = 20  # Between a check box and its caption, or a field and a label above.


class Field(NamedTuple):
    """A value that is drawn over the page."""

    name: str
    value: str
    box: Box
    is_check_box: bool = False


def read_annotations(page: Any) -> tuple[list[Field], list[str]]:
    """The visible values of `page`, and the kinds of annotation that are omitted."""
    from pypdfium2 import raw

    fields, omissions = [], {}
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        try:
            subtype = raw.FPDFAnnot_GetSubtype(annotation)
            if subtype in (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP):
                continue
            rectangle = raw.FS_RECTF()
            raw.FPDFAnnot_GetRect(annotation, rectangle)
            left, right = sorted([rectangle.left, rectangle.right])
            bottom, top = sorted([rectangle.bottom, rectangle.top])
            box = Box(left, bottom, right, top)
            contents = _read_string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents")
            field = None
            if subtype == raw.FPDF_ANNOT_WIDGET:
                field = _read_widget(page.formenv, annotation, box)
            elif subtype == raw.FPDF_ANNOT_FREETEXT and contents:
                field = Field("", contents, box)
            elif subtype == raw.FPDF_ANNOT_FILEATTACHMENT:
                omissions["attachments"] = True
            elif contents:
                omissions["comments"] = True
            hidden_flags = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW
            if field and raw.FPDFAnnot_GetFlags(annotation) & hidden_flags:
                omissions["hidden form fields"] = True
            elif field:
                fields.append(field)
        finally:
            raw.FPDFPage_CloseAnnot(annotation)
    return fields, list(omissions)


def _read_widget(form: Any, annotation: Any, box: Box) -> Field | None:
    from pypdfium2 import raw

    if not form:  # Tools that merge or split files drop the AcroForm, and keep its widgets.
        name = _read_string(raw.FPDFAnnot_GetStringValue, annotation, b"T")
        if state := _read_string(raw.FPDFAnnot_GetStringValue, annotation, b"AS"):
            return Field(name, "[ ]" if state == "Off" else "[x]", box, True)
        value = _read_string(raw.FPDFAnnot_GetStringValue, annotation, b"V")
        return Field(name, value, box) if value else None
    field_type = raw.FPDFAnnot_GetFormFieldType(form, annotation)
    name = _read_string(raw.FPDFAnnot_GetFormFieldAlternateName, form, annotation)
    name = name or _read_string(raw.FPDFAnnot_GetFormFieldName, form, annotation)
    if field_type in (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON):
        return Field(name, "[x]" if raw.FPDFAnnot_IsChecked(form, annotation) else "[ ]", box, True)
    value = _read_string(raw.FPDFAnnot_GetFormFieldValue, form, annotation)
    if field_type in (raw.FPDF_FORMFIELD_COMBOBOX, raw.FPDF_FORMFIELD_LISTBOX):
        labels = [
            _read_string(raw.FPDFAnnot_GetOptionLabel, form, annotation, option)
            for option in range(raw.FPDFAnnot_GetOptionCount(form, annotation))
            if raw.FPDFAnnot_IsOptionSelected(form, annotation, option)
        ]
        value = ", ".join(labels) or value
    elif raw.FPDFAnnot_GetFormFieldFlags(form, annotation) & raw.FPDF_FORMFLAG_TEXT_PASSWORD:
        return None
    return Field(name, value, box) if value else None


def _read_string(function: Callable[..., int], *arguments: Any) -> str:
    """Call a PDFium function that writes UTF-16 to a buffer, whose size it first returns."""
    byte_count = function(*arguments, None, 0)
    buffer = (c_ushort * (byte_count // 2))()
    function(*arguments, buffer, byte_count)
    return " ".join(bytes(buffer)[:-2].decode("utf-16-le", "replace").split())


def insert_fields(glyphs: list[Glyph], fields: list[Field]) -> str:
    """The page's text, with each value beside its label, or else after the text with its name."""
    texts = [glyph.text for glyph in glyphs]
    if not fields:
        return "".join(texts)
    rows: dict[int, list[int]] = defaultdict(list)  # Glyph indexes, by the height of their center.
    for index, (text, box) in enumerate(glyphs):
        if not text.isspace() and text not in "_." and math.isfinite(box.bottom + box.top):
            rows[round((box.bottom + box.top) / 2)].append(index)
    labelled: set[int] = set()
    trailing_lines = []
    for field in sorted(fields, key=lambda field: (-round(field.box.top), field.box.left)):
        box = field.box
        heights = range(math.ceil(box.top), math.ceil(max(box.bottom, box.top - 30)) - 1, -1)
        neighbors = [index for height in heights for index in rows.get(height, ())]
        left_gap, left = min(
            (
                (box.left - glyphs[i].box.right, i)
                for i in neighbors
                if glyphs[i].box.left < box.left
            ),
            default=(math.inf, 0),
        )
        right_gap, right = min(
            (
                (glyphs[i].box.left - box.right, i)
                for i in neighbors
                if glyphs[i].box.right > box.right
            ),
            default=(math.inf, 0),
        )
        if field.is_check_box and right_gap <= min(left_gap, _MAX_CAPTION_DISTANCE):
            texts[right] = f"{field.value} {texts[right]}"
        elif left_gap <= _MAX_LABEL_DISTANCE and left not in labelled:
            labelled.add(left)
            texts[left] += f" {field.value}"
        else:
            name = _find_label_above(glyphs, rows, box) or field.name
            trailing_lines.append(f"{name.rstrip(':')}: {field.value}" if name else field.value)
    return "\n".join(["".join(texts), *trailing_lines])


def _find_label_above(glyphs: list[Glyph], rows: dict[int, list[int]], box: Box) -> str:
    """The line of text that starts directly above the left edge of `box`."""
    for height in range(math.ceil(box.top), math.ceil(box.top) + _MAX_CAPTION_DISTANCE):
        indexes = [i for i in rows.get(height, ()) if box.left - 5 < glyphs[i].box.left < box.right]
        if indexes and glyphs[indexes[0]].box.left < box.left + 5:
            text = "".join(glyph.text for glyph in glyphs[indexes[0] : indexes[-1] + 1])
            is_word_start = not indexes[0] or glyphs[indexes[0] - 1].text.isspace()
            return text if is_word_start and "\n" not in text else ""
    return ""
