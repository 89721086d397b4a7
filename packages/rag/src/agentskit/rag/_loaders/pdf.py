"""PDF, a page at a time."""

import re
import threading
from collections import defaultdict
from contextlib import closing
from typing import Any

from .pdf_annotations import Field, insert_fields, read_annotations
from .pdf_bidi import RIGHT_TO_LEFT, reorder_glyphs
from .pdf_columns import replace_aligned_tables
from .pdf_glyphs import create_box_reader, list_objects, read_glyphs, remove_hidden_text
from .pdf_tables import find_rulings, replace_table
from .pdf_words import attach_accents, has_joined_words, has_spacing_accents, insert_spaces
from .section import Section, UnreadableFile, attach_omissions, check_text_length, format_heading

_pdfium_lock = threading.Lock()  # PDFium is not thread-safe, even across documents.

# PDFium marks a hyphen at the end of a line with U+FFFE or U+0002.
_REMOVED_CHARACTERS = "\r\ufffe\x02\0"
_WORD_REPAIRS = ((has_spacing_accents, attach_accents), (has_joined_words, insert_spaces))
_UNMAPPED_GLYPH = re.compile("[\x01-\x08\x0b\x0e-\x1f\x80-\x9f\ue000-\uf8ff\ufffd]")


def load_pdf(data: bytes) -> list[Section]:
    """A `Loader` that gives a section for each page that is not blank."""
    import pypdfium2

    with _pdfium_lock:
        try:
            document = pypdfium2.PdfDocument(data)
        except pypdfium2.PdfiumError as error:
            if error.err_code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY):
                raise UnreadableFile("It is encrypted. Save a copy with no password.") from None
            raise UnreadableFile("It is corrupt, or is not a PDF. Export it again.") from error
        with closing(document):
            sections, omissions = _read_pages(document)
    if not any(section.text for section in sections):
        raise UnreadableFile("It has no readable text, so it is probably scanned. Run OCR on it.")
    return attach_omissions(sections, omissions)


def _read_pages(document: Any) -> tuple[list[Section], list[str]]:
    from pypdfium2 import raw

    omissions = [
        f'attachment "{format_heading(document.get_attachment(index).get_name())}"'
        for index in range(document.count_attachments())
    ]
    if document.get_formtype() == raw.FORMTYPE_XFA_FULL:
        omissions.append("an XFA form")
    elif document.get_formtype() != raw.FORMTYPE_NONE:
        _initialize_forms(document)
    sections, text_length, open_title = [], 0, ""
    outline = _read_outline(document)
    pages_by_omission: dict[str, list[str]] = defaultdict(list)
    for index in range(len(document)):
        with closing(document[index]) as page:
            text, page_omissions = _read_page(page)
        # With several bookmarks on a page, the one that a passage is under is unknown.
        titles = outline.get(index, [open_title])
        heading, open_title = titles[0] if len(titles) == 1 else "", titles[-1]
        is_scanned = not text and "pictures" in page_omissions
        if text or is_scanned:
            has_table = "\n| --- |" in text
            sections.append(Section(text, "markdown" if has_table else "prose", heading, index + 1))
        for omission in () if is_scanned else page_omissions:
            pages_by_omission[omission].append(str(index + 1))
        check_text_length(text_length := text_length + len(text))
    for omission, pages in pages_by_omission.items():
        omissions.append(f"{omission} on page{'s' * (len(pages) > 1)} {', '.join(pages)}")
    return sections, omissions


def _initialize_forms(document: Any) -> None:
    """Load the AcroForm fields, without the JavaScript and XFA engines."""
    from pypdfium2 import raw

    document.init_forms(raw.FPDF_FORMFILLINFO(version=2, xfa_disabled=True))


def _read_page(page: Any) -> tuple[str, list[str]]:
    """The visible text of `page` with its form values, and its omissions."""
    from pypdfium2 import raw

    objects = list_objects(page)
    has_pictures = bool(objects[raw.FPDF_PAGEOBJ_IMAGE]) or any(
        any(page.get_objects([raw.FPDF_PAGEOBJ_IMAGE], form=form))
        for form in objects[raw.FPDF_PAGEOBJ_FORM]
    )
    omissions = ["pictures"] * has_pictures + ["hidden text"] * remove_hidden_text(page, objects)
    fields, annotation_omissions = read_annotations(page)
    with closing(page.get_textpage()) as text_page:
        text = _read_text(text_page, objects[raw.FPDF_PAGEOBJ_PATH], fields)
    for character in _REMOVED_CHARACTERS:
        text = text.replace(character, "")
    text = text.strip()
    if len(_UNMAPPED_GLYPH.findall(text)) * 4 > len(text):
        return "", [*omissions, "text in fonts that have no Unicode mapping"]
    return text, omissions + annotation_omissions


def _read_text(text_page: Any, paths: list[Any], fields: list[Field]) -> str:
    """The text in reading order, with its tables and form values."""
    text: str = text_page.get_text_range()
    is_right_to_left = RIGHT_TO_LEFT.search(text)
    rulings = [] if fields or not text else find_rulings(paths)
    repairs = [repair for is_needed, repair in _WORD_REPAIRS if is_needed(text)]
    # PDFium indexes UTF-16 code units, and leaves some control characters out of `text`.
    is_indexed = len(text) == text_page.count_chars()
    if is_indexed and not (fields or rulings or repairs or is_right_to_left):
        return replace_aligned_tables(text, create_box_reader(text_page))
    glyphs = read_glyphs(text_page)
    for repair in repairs:
        glyphs = repair(glyphs)
    glyphs = reorder_glyphs(glyphs) if is_right_to_left else glyphs
    for ruling in rulings:
        glyphs = replace_table(glyphs, ruling)
    text = insert_fields(glyphs, fields)
    if fields or is_right_to_left:
        return text
    boxes = [box for characters, box in glyphs for _ in characters]
    return replace_aligned_tables(text, boxes.__getitem__)


def _read_outline(document: Any) -> dict[int, list[str]]:
    """The titles of the bookmarks that point to each page."""
    titles: dict[int, list[str]] = {}
    for bookmark in document.get_toc():
        if (target := bookmark.get_dest()) and (index := target.get_index()) is not None:
            titles.setdefault(index, []).append(format_heading(bookmark.get_title()))
    return titles
