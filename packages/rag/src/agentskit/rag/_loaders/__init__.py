"""From a file to its sections. A library is imported when its format is first met."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from .delimited import load_csv
from .docx import load_docx
from .eml import load_eml
from .html import load_html
from .markdown import load_markdown
from .notebook import load_notebook
from .pdf import load_pdf
from .pptx import load_pptx
from .section import Loader, Section, UnreadableFile, check_text_length
from .text import BASE64_DATA, load_code, load_text
from .xlsx import load_xlsx

__all__ = [
    "BASE64_DATA",
    "LOADERS",
    "Loader",
    "Section",
    "UnreadableFile",
    "describe_omissions",
    "get_loader_id",
    "load",
    "load_csv",
    "load_text",
    "parse",
    "read",
    "suffix_of",
]

MAX_FILE_BYTES = 100 * 2**20

# JSON, YAML and other settings files are left out, since they so often hold passwords.
_SUFFIXES: Mapping[Loader, str] = {
    load_markdown: ".md .markdown .mdx",
    load_text: ".txt .text .rst .adoc .tex .org",
    load_html: ".html .htm .xhtml",
    load_pdf: ".pdf",
    load_docx: ".docx .docm",
    load_pptx: ".pptx .pptm",
    load_xlsx: ".xlsx .xlsm",
    load_csv: ".csv .tsv",
    load_eml: ".eml",
    load_notebook: ".ipynb",
    load_code: """
        .bash .c .cc .cjs .clj .cpp .cs .css .dart .erl .ex .exs .go .graphql .h .hpp .hs .java
        .jl .js .jsx .kt .lua .m .mjs .php .pl .proto .ps1 .py .pyi .r .rb .rs .scala .scss .sh
        .sql .svelte .swift .ts .tsx .vue .zig
    """,
}
LOADERS = {suffix: loader for loader, names in _SUFFIXES.items() for suffix in names.split()}

# Increment a loader's version when its output changes: a sync then extracts its files again.
_LOADER_VERSIONS: Mapping[Loader, int] = {
    load_csv: 3,
    load_docx: 3,
    load_eml: 2,
    load_html: 2,
    load_pdf: 3,
    load_pptx: 2,
    load_xlsx: 3,
}


def get_loader_id(loader: Loader) -> str:
    """The name and version of `loader`, which an index stores a hash of."""
    name: str = getattr(loader, "__name__", type(loader).__name__)
    versions = (version for builtin, version in _LOADER_VERSIONS.items() if builtin is loader)
    return f"{name}@{version}" if (version := next(versions, None)) else name


def describe_omissions(sections: Sequence[Section]) -> str:
    """The report's entry for a file of which all or part is not indexed, or else ""."""
    omissions = [omission for section in sections for omission in section.omissions]
    if any(BASE64_DATA.search(section.text) for section in sections):
        omissions.append("files embedded as base64")
    if any("\ufffd" in section.text for section in sections):
        omissions.append("characters that could not be decoded")
    sentences = []
    if not (has_text := any(section.text.strip() for section in sections)):
        sentences.append("It has no text.")
    elif pages := [str(section.page) for section in sections if section.page and not section.text]:
        sentences.append(f"These pages have no text, and may be scanned: {', '.join(pages)}.")
    if omissions:
        sentences.append(
            f"{'Indexed without' if has_text else 'Left out'}: {'; '.join(omissions)}."
        )
    return " ".join(sentences)


def load(path: str | os.PathLike[str]) -> list[Section]:
    """The sections of one file, or `UnreadableFile`. Its suffix says what it is."""
    try:
        if loader := LOADERS.get(suffix_of(os.fspath(path))):
            return parse(read(path), loader)
        raise UnreadableFile("Files of this kind are not read.")
    except UnreadableFile as error:
        raise UnreadableFile(f"{os.fspath(path)}: {error}") from error


def suffix_of(name: str) -> str:
    """A file name's suffix, in lower case."""
    return name[name.rfind(".") :].lower() if "." in name else ""


def read(path: str | os.PathLike[str]) -> bytes:
    """A file's bytes, or `UnreadableFile`."""
    try:
        if (size := Path(path).stat().st_size) > MAX_FILE_BYTES:
            raise UnreadableFile(
                f"It is too large: {size >> 20:,} MiB, and the limit is {MAX_FILE_BYTES >> 20}. "
                "Split it into smaller files."
            )
        return Path(path).read_bytes()
    except OSError as error:
        raise UnreadableFile(f"It cannot be opened: {error.strerror}.") from error


def parse(data: bytes, loader: Loader) -> list[Section]:
    """Run a loader to its end. Whatever goes wrong with the file is an `UnreadableFile`."""
    sections, size = [], 0
    try:
        for section in loader(data):
            sections.append(section)
            check_text_length(size := size + len(section.text))
    except UnreadableFile, ImportError:
        raise
    except Exception as error:  # Parsers raise all sorts of things for a damaged file.
        raise UnreadableFile(
            f"It is corrupt, or is not what its name says ({type(error).__name__}: {error!s:.200})."
        ) from error
    return sections
