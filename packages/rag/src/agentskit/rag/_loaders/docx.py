"""Word documents. The XML is first reduced to constructs that anydoc converts faithfully."""

import re
from collections.abc import Iterable

from .blocks import BlockWriter, mark_superscript
from .grid import CellBudget
from .markdown import split_converted_text
from .number_formats import format_chart_values
from .ooxml import (
    Package,
    XmlElement,
    append_element,
    get_attribute,
    is_true,
    qualify_name,
    remove_element,
)
from .section import Section, UnreadableFile, attach_omissions

_MAX_STYLE_DEPTH = 20
_RUN_CONTENT_TAGS = ("{*}t", "{*}sym", "{*}drawing", "{*}pict", "{*}object", "{*}footnoteReference")
# Characters of symbol fonts, by the low byte of their code.
_SYMBOLS = {
    "Wingdings": dict(zip(b"\x6f\x71\x72\xa8\x78\xfd\xfe\xfb\xfc\xe0", "☐☐☐☐☒☒☑✗✓→", strict=True)),
    "Wingdings 2": dict(zip(b"\xa3\x2a\x51\x53\x54\x52\x4f\x50", "☐☐☒☒☒☑✗✓", strict=True)),
    "Symbol": dict(
        zip(
            b"abcdefghiklmnopqrstuwxyzDFGLPQSWXY\x2d\xa3\xa5\xae\xb0\xb1\xb3\xb4\xb7\xb8\xb9\xbb",
            "αβχδεφγηικλμνοπθρστυωξψζΔΦΓΛΠΘΣΩΞΨ−≤∞→°±≥×•÷≠≈",  # noqa: RUF001
            strict=True,
        )
    ),
}
_SYMBOL_ASCII = {0xF000 + code: code for code in b" !#%&()+,./0123456789:;<=>?[]"}
_PRIVATE_USE_SYMBOL = re.compile("[\uf020-\uf0ff]")


def load_docx(data: bytes) -> list[Section]:
    """A `Loader` for a Word document's page headers and footers, body and notes."""
    package = Package(data, "docx")
    omissions = _simplify_parts(package)
    format_chart_values(package)
    converted, writer = package.convert(), BlockWriter()
    text = writer.format_blocks(converted.blocks)
    text = f"{text}\n\n{writer.format_notes(converted.notes)}".strip()
    if not text and any("picture" in omission for omission in omissions):
        raise UnreadableFile("It has only pictures, so it is probably scanned. Run OCR on it.")
    return attach_omissions(split_converted_text(text), omissions)


def _simplify_parts(package: Package) -> list[str]:
    """Edit the parts for conversion, and return their omissions."""
    document = package.parse_part(package.main_part)
    _move_page_headers_into_body(package, document)
    hidden_styles = _find_hidden_styles(package)
    omissions, budget = package.list_omissions(), CellBudget()
    for part in [
        package.main_part,
        *package.find_parts(package.main_part, "footnotes", "endnotes"),
    ]:
        root = package.parse_part(part)
        for span in root.iter("{*}gridSpan", "{*}gridBefore", "{*}gridAfter"):
            budget.reserve_cells(abs(int(get_attribute(span, "val", "1"))))
        _unwrap_content_controls(root)
        omissions += _remove_deleted_content(root)
        omissions += _remove_hidden_text(root, hidden_styles)
        omissions += _decode_symbol_runs(root)
        omissions += _replace_special_runs(root)
    return omissions


def _is_enabled(toggle: XmlElement | None) -> bool:
    return toggle is not None and is_true(get_attribute(toggle, "val", "1"))


def _get_value(parent: XmlElement, path: str) -> str:
    element = parent.find(path)
    return "" if element is None else get_attribute(element, "val")


def _move_page_headers_into_body(package: Package, document: XmlElement) -> None:
    """Put each distinct header and footer that is displayed before the first paragraph."""
    targets = package.get_targets(package.main_part)
    has_even_pages = any(
        _is_enabled(package.parse_part(part).find("{*}evenAndOddHeaders"))
        for part in package.find_parts(package.main_part, "settings")
    )
    has_title_page = any(map(_is_enabled, document.iter("{*}titlePg")))
    is_displayed = {"first": has_title_page, "even": has_even_pages}
    parts = dict.fromkeys(
        targets.get(get_attribute(reference, "id"))
        for tag in ("{*}headerReference", "{*}footerReference")
        for reference in document.iter(tag)
        if is_displayed.get(get_attribute(reference, "type"), True)
    )
    roots: dict[str, XmlElement] = {}
    for part in filter(None, parts):
        root = package.parse_part(part)
        text = "".join(root.itertext("{*}t")).strip()
        is_page_number = text.isdigit() and "PAGE" in "".join(root.itertext("{*}instrText"))
        if text and not is_page_number:
            roots.setdefault(text, root)
    if (body := document.find("{*}body")) is not None:
        body[:0] = [block for root in roots.values() for block in root]


def _unwrap_content_controls(root: XmlElement) -> None:
    """Table rows inside a content control would otherwise be dropped."""
    from lxml import etree

    etree.strip_elements(root, "{*}sdtPr", "{*}sdtEndPr", "{*}customXmlPr")
    etree.strip_tags(root, "{*}sdt", "{*}sdtContent", "{*}customXml")


def _remove_deleted_content(root: XmlElement) -> list[str]:
    """Accept tracked deletions. A deleted paragraph would still take a list number."""
    has_deleted_text = next(root.iter("{*}delText"), None) is not None
    marks = []
    for deletion in list(root.iter("{*}del", "{*}moveFrom")):
        parent = deletion.getparent()
        if parent.tag.endswith("}trPr"):
            remove_element(parent.getparent())
        elif parent.tag.endswith("}rPr"):
            marks.append(parent.getparent())
        else:
            remove_element(deletion)
    _remove_empty_paragraphs(marks)
    return ["tracked deletions"] if has_deleted_text else []


def _remove_empty_paragraphs(marks: Iterable[XmlElement]) -> None:
    """Remove each paragraph whose `pPr` is in `marks`, if it has no content left."""
    for paragraph in {mark.getparent() for mark in marks if mark.tag.endswith("}pPr")} - {None}:
        if next(paragraph.iter(*_RUN_CONTENT_TAGS, "{*}oMath"), None) is None:
            remove_element(paragraph)


def _find_hidden_styles(package: Package) -> set[str]:
    """The ids of the styles that set or inherit `vanish`."""
    styles = {
        get_attribute(style, "styleId"): style
        for part in package.find_parts(package.main_part, "styles")
        if package.parse_part(part).find(".//{*}vanish") is not None
        for style in package.parse_part(part).iterfind("{*}style")
    }

    def is_hidden(style_id: str, depth: int = 0) -> bool:
        if (style := styles.get(style_id)) is None or depth > _MAX_STYLE_DEPTH:
            return False
        if (toggle := style.find("{*}rPr/{*}vanish")) is not None:
            return _is_enabled(toggle)
        return is_hidden(_get_value(style, "{*}basedOn"), depth + 1)

    return set(filter(is_hidden, styles))


def _remove_hidden_text(root: XmlElement, hidden_styles: set[str]) -> list[str]:
    runs = {
        toggle.getparent().getparent(): None
        for toggle in root.iter("{*}vanish")
        if _is_enabled(toggle)
    }
    styled_elements = {
        reference.getparent().getparent()
        for reference in (root.iter("{*}rStyle", "{*}pStyle") if hidden_styles else ())
        if get_attribute(reference, "val") in hidden_styles
    }
    for element in styled_elements:
        for run in [element.find("{*}pPr"), *element.iter("{*}r")]:
            if run is not None and run.find("{*}rPr/{*}vanish") is None:
                runs[run] = None
    had_text = False
    for run in runs:
        for content in list(run.iterchildren(*_RUN_CONTENT_TAGS)):
            had_text = True
            remove_element(content)
    _remove_empty_paragraphs(runs)  # A paragraph whose mark is hidden too takes no list number.
    return ["hidden text"] if had_text else []


def _decode_symbol_runs(root: XmlElement) -> list[str]:
    """Decode text that is typed in a symbol font: in Symbol, "m" is displayed as "μ"."""
    omissions = []
    for fonts in root.iter("{*}rFonts"):
        if not (symbols := _SYMBOLS.get(font := get_attribute(fonts, "ascii"))):
            continue
        table = {base + code: text for code, text in symbols.items() for base in (0, 0xF000)}
        for element in fonts.getparent().getparent().iterfind("{*}t"):
            element.text = (element.text or "").translate(table)
            if font == "Symbol":  # Its digits and punctuation are those of ASCII.
                element.text = element.text.translate(_SYMBOL_ASCII)
            element.text, count = _PRIVATE_USE_SYMBOL.subn("", element.text)
            if count:
                omissions.append("characters of symbol fonts")
    return omissions


def _replace_special_runs(root: XmlElement) -> list[str]:
    """Write superscripts, symbols, ruby text and legacy form fields as plain text."""
    omissions = []
    for alignment in root.iter("{*}vertAlign"):
        if get_attribute(alignment, "val") == "superscript":
            run = alignment.getparent().getparent()
            previous = run.getprevious()
            continues = previous is not None and (
                _get_value(previous, "{*}rPr/{*}vertAlign") == "superscript"
            )
            if not continues and (text := run.find("{*}t")) is not None:
                text.text = mark_superscript(text.text or "")
    for element in list(root.iter("{*}sym", "{*}noBreakHyphen", "{*}ruby")):
        if element.tag.endswith("}sym"):
            code = int(get_attribute(element, "char", "0"), 16) & 0xFF
            if not (text := _SYMBOLS.get(get_attribute(element, "font"), {}).get(code, "")):
                omissions.append("characters of symbol fonts")
        elif element.tag.endswith("}ruby"):
            text = "".join(node.text or "" for node in element.iterfind("{*}rubyBase//{*}t"))
        else:
            text = "-"
        element.clear()
        element.tag, element.text = qualify_name(element, "t"), text
    for field in list(root.iter("{*}ffData")):
        run = next(field.iterancestors("{*}r"), None)
        if run is not None and (value := _get_form_field_value(field)):
            text = append_element(run, "t", value)
            text.set("{http://www.w3.org/XML/1998/namespace}space", "preserve")
            field.getparent().addprevious(text)
    return omissions


def _get_form_field_value(field: XmlElement) -> str:
    """The state of a check box or drop-down list. A text field's value is already in a run."""
    if (box := field.find("{*}checkBox")) is not None:
        state = box.find("{*}checked")
        return "[x] " if _is_enabled(box.find("{*}default") if state is None else state) else "[ ] "
    if (choices := field.find("{*}ddList")) is not None:
        entries = [get_attribute(entry, "val") for entry in choices.iterfind("{*}listEntry")]
        index = int(_get_value(choices, "{*}result") or _get_value(choices, "{*}default") or 0)
        return "".join(entries[index : index + 1])
    return ""
