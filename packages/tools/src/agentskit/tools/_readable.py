"""Converts a download to text for a model."""

import io
import json
from contextlib import suppress
from urllib.parse import urljoin

from turbohtml import Document, Markdown, parse

from agentskit.core import ToolError

from ._http import Download

_NON_CONTENT_TAGS = "script, style, template, svg, iframe, nav, title, select"
_TEXT_TYPE_SUFFIXES = ("json", "xml", "yaml", "javascript", "toml")
_TABLE_ATTRIBUTES = {"alt", "colspan", "href", "rowspan", "src"}
_MARKDOWN_OPTIONS = Markdown(
    lists=Markdown.Lists(bullets="*+-"),
    escaping=Markdown.Escaping(mode="none", underscores=False),
    tables=Markdown.Tables(cell_blocks="text"),
)


def extract_text(download: Download) -> str:
    """Markdown for a page, the text of a PDF, and any other text as it is."""
    media_type = download.media_type or "text/html"
    if media_type == "application/pdf":
        return _extract_pdf_text(download.body)
    if media_type in ("text/html", "application/xhtml+xml"):
        return _convert_page(_parse_page(download), download.url)
    is_text = media_type.startswith("text/") or media_type.endswith(_TEXT_TYPE_SUFFIXES)
    if is_text:
        with suppress(LookupError):  # An unknown charset counts as undeclared, as in a browser.
            if download.charset:
                return download.body.decode(download.charset, "replace").removeprefix("\ufeff")
        text = download.body.decode(json.detect_encoding(download.body), "replace")
        if "\0" not in text:
            return text
    raise ToolError(
        f"The URL holds {len(download.body):,} bytes of {media_type}, which is not text."
    )


def _parse_page(download: Download) -> Document:
    try:
        return parse(download.body, encoding=download.charset, positions=False)
    except LookupError:  # An unknown charset.
        return parse(download.body, positions=False)


def _convert_page(page: Document, url: str) -> str:
    title_element = page.select_one("title")
    title = " ".join(title_element.text.split()) if title_element else ""
    with suppress(ValueError):
        url = page.base_url(url)
    page.remove(_NON_CONTENT_TAGS)
    for name in ("href", "src"):
        for element in page.select(f"[{name}]"):
            target = element.attr(name) or ""
            with suppress(ValueError):  # A link that is not a URL stays as it was written.
                element.attrs[name] = "" if target.startswith("data:") else urljoin(url, target)
    # A table that Markdown cannot express, such as one with merged cells, is kept as HTML.
    for element in page.select("table, table *"):
        for name in set(element.attrs) - _TABLE_ATTRIBUTES:
            del element.attrs[name]
    for element in page.select("center, legend, fieldset"):
        element.tag = "div"  # The converter treats these blocks as inline elements.
    mains = page.select("main")
    text = (mains[0] if len(mains) == 1 else page).to_markdown(_MARKDOWN_OPTIONS)
    return f"# {title}\n\n{text}" if title and not text.startswith("# ") else text


def _extract_pdf_text(data: bytes) -> str:
    from pypdf import PdfReader
    from pypdf.errors import PyPdfError

    try:
        return "\n\n".join(page.extract_text() for page in PdfReader(io.BytesIO(data)).pages)
    except PyPdfError as error:
        raise ToolError(f"The PDF cannot be read: {error}") from None
