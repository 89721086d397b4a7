"""The ZIP package of a DOCX, PPTX or XLSX file: its parts, size limits and conversion.

Parts are found through relationships, so the limits hold wherever a file puts them.
anydoc receives a rebuilt archive that holds only the parts that were counted.
"""

import posixpath
from collections import Counter
from io import BytesIO
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from urllib.parse import unquote

from .section import UnreadableFile, create_size_error, format_count

if TYPE_CHECKING:
    from anydoc import Document

type XmlElement = Any  # lxml ships no type information.

MAX_XML_BYTES = 50 * 2**20
# A paragraph takes nearly 3 kB once converted. A 900-page handbook has 100,000 elements.
MAX_XML_ELEMENTS = {"docx": 500_000, "pptx": 500_000, "xlsx": 1_500_000}
MAX_PARTS = 20_000

_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"
_DEFAULT_MAIN_PARTS = {
    "docx": "word/document.xml",
    "pptx": "ppt/presentation.xml",
    "xlsx": "xl/workbook.xml",
}
_TEXT_PART_TYPES = {
    *("officeDocument", "styles", "settings", "numbering", "footnotes", "endnotes", "header"),
    *("footer", "chart", "diagramData", "slide", "slideLayout", "slideMaster", "notesSlide"),
    *("worksheet", "sharedStrings", "drawing", "vmlDrawing"),
}
# These are converted again at each reference, so each reference counts toward the limits.
_REPEATABLE_PART_TYPES = {"slide", "worksheet", "chart", "diagramData", "notesSlide"}
_TEMPLATE_PART_TYPES = {"slideLayout", "slideMaster", "numbering", "chart", "vmlDrawing"}
_OMITTED_PART_NOUNS = {
    "image": "picture",
    "oleObject": "embedded object",
    "package": "embedded object",
    "aFChunk": "embedded document",
    "video": "media clip",
    "audio": "media clip",
    "chartEx": "chart",
    "chartsheet": "chart sheet",
    "control": "ActiveX control",
}


class Relationship(NamedTuple):
    """A link to another part. `type` is the last segment of its URI."""

    id: str
    type: str
    target: str


class Package:
    """The text-bearing parts of an Office file, which loaders edit before conversion."""

    def __init__(self, data: bytes, format: Literal["docx", "pptx", "xlsx"]) -> None:
        from zipfile import ZipFile

        if data.startswith(_OLE_SIGNATURE):
            raise UnreadableFile(
                f"It is encrypted, or is in the old .{format[:3]} format. "
                f"Save it as .{format} with no password."
            )
        self._format = format
        self._archive = ZipFile(BytesIO(data))
        self._entries = {entry.filename.lower(): entry for entry in self._archive.infolist()}
        self._parts: dict[str, bytes] = {}
        self._trees: dict[str, XmlElement] = {}
        self._relationships: dict[str, list[Relationship]] = {}
        self._omitted_parts: dict[str, str] = {}
        self._has_comments = False
        self._byte_count = self._element_count = 0
        self._read_related_parts()
        if not (main_parts := self.find_parts("", "officeDocument")):
            raise UnreadableFile(f"It is corrupt, or is not a .{format} file. Export it again.")
        self.main_part = main_parts[0]

    def get_relationships(self, part: str) -> list[Relationship]:
        """The relationships of `part`, or of the package if `part` is empty."""
        return self._relationships.get(part, [])

    def find_parts(self, source: str, *types: str) -> list[str]:
        """The existing parts that `source` links to with one of the relationship `types`."""
        links = self.get_relationships(source)
        targets = (link.target for link in links if link.type in types)
        return [target for target in dict.fromkeys(targets) if target in self._parts]

    def find_all_parts(self, type: str) -> set[str]:
        """The existing parts that any part links to with the relationship `type`."""
        return {part for source in self._relationships for part in self.find_parts(source, type)}

    def get_targets(self, source: str) -> dict[str, str]:
        """The existing parts that `source` links to, by relationship id."""
        links = self.get_relationships(source)
        return {link.id: link.target for link in links if link.target in self._parts}

    def parse_part(self, part: str) -> XmlElement:
        """The root element of `part`. Changes to it are seen by `convert`."""
        from lxml import etree

        if part not in self._trees:
            parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
            root = etree.fromstring(self._parts[part], parser)
            if root.getroottree().docinfo.doctype:
                raise UnreadableFile(f"It is corrupt: {part} has a DTD, which Office forbids.")
            self._trees[part] = root
        return self._trees[part]

    def add_relationship(self, source: str, id: str, type_uri: str, target: str) -> None:
        """Link `source` to the part `target`."""
        part = _get_relationships_part(source)
        self._parts.setdefault(
            part,
            b'<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships"/>',
        )
        append_element(
            self.parse_part(part), "Relationship", Id=id, Type=type_uri, Target=f"/{target}"
        )

    def list_omissions(self) -> list[str]:
        """The kinds of linked content that have no text or are not converted."""
        counts = Counter(self._omitted_parts.values())
        omissions = [format_count(count, noun) for noun, count in counts.items()]
        return [*omissions, "comments"] if self._has_comments else omissions

    def convert(self) -> Document:
        """Convert the parts, as edited, to anydoc's document model."""
        from zipfile import ZipFile

        import anydoc
        from lxml import etree

        buffer = BytesIO()
        with ZipFile(buffer, "w") as archive:
            for part, content in self._parts.items():
                root = self._trees.pop(part, None)
                archive.writestr(
                    part, content if root is None else etree.tostring(root, encoding="utf-8")
                )
        try:
            return anydoc.to_document(buffer.getvalue(), self._format)
        except anydoc.ResourceLimitError as error:
            raise UnreadableFile(
                f"It is too large ({error}). Split it into smaller files."
            ) from None

    def _read_related_parts(self) -> None:
        pending = [("", "")]
        while pending:
            source, source_type = pending.pop()
            links = self._read_relationships(source)
            if not source and not links:
                links = [Relationship("", "officeDocument", _DEFAULT_MAIN_PARTS[self._format])]
            self._relationships[source] = links
            reference_counts: Counter[str] = Counter()
            if source and any(link.type in _REPEATABLE_PART_TYPES for link in links):
                reference_counts.update(_find_relationship_ids(self.parse_part(source)))
            for link in links:
                if link.type in _TEXT_PART_TYPES:
                    if link.target not in self._parts and self._read_part(link.target):
                        pending.append((link.target, link.type))
                        reference_counts[link.id] -= 1
                    elif link.type == "notesSlide":  # A slide links to it without an id.
                        reference_counts[link.id] = 1
                    if link.type in _REPEATABLE_PART_TYPES:
                        self._count_references(link, source_type, reference_counts[link.id])
                elif source_type in _TEMPLATE_PART_TYPES:
                    continue
                elif noun := _OMITTED_PART_NOUNS.get(link.type):
                    self._omitted_parts[link.target] = noun
                elif link.type == "comments" and self._read_part(link.target):
                    self._has_comments |= len(self.parse_part(link.target)) > 0

    def _count_references(self, link: Relationship, source_type: str, count: int) -> None:
        is_hyperlink = link.type == "slide" and source_type != "officeDocument"
        if count > 0 and not is_hyperlink and (content := self._parts.get(link.target)):
            self._check_limits(count * len(content), count * _count_elements(content))

    def _read_relationships(self, source: str) -> list[Relationship]:
        if not self._read_part(part := _get_relationships_part(source)):
            return []
        links = []
        for element in self.parse_part(part):
            target = element.get("Target", "")
            if element.get("TargetMode") != "External":
                path = posixpath.join("/", posixpath.dirname(source), unquote(target))
                target = posixpath.normpath(path).lstrip("/")
            link_type = element.get("Type", "").rpartition("/")[2]
            links.append(Relationship(element.get("Id", ""), link_type, target))
        return links

    def _read_part(self, part: str) -> bool:
        """Decompress `part` if the archive has it."""
        from zipfile import ZIP_DEFLATED, ZIP_STORED

        if part in self._parts:
            return True
        if (entry := self._entries.get(part.lower())) is None:
            return False
        if entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise UnreadableFile(f"It is corrupt: {part} is not compressed with Deflate.")
        self._check_limits(entry.file_size, 0)
        with self._archive.open(entry) as file:
            self._parts[part] = file.read(entry.file_size)  # Bounded, even if the size is false.
        self._check_limits(0, _count_elements(self._parts[part]))
        return True

    def _check_limits(self, byte_count: int, element_count: int) -> None:
        self._byte_count += byte_count
        self._element_count += element_count
        if self._byte_count > MAX_XML_BYTES:
            raise create_size_error(f"{MAX_XML_BYTES >> 20} MiB of XML")
        if self._element_count > (max_count := MAX_XML_ELEMENTS[self._format]):
            raise create_size_error(f"{max_count:,} XML elements")
        if len(self._parts) > MAX_PARTS:
            raise create_size_error(f"{MAX_PARTS:,} parts")


def get_attribute(element: XmlElement, name: str, default: str = "") -> str:
    """A namespaced attribute by its local name. Strict and Transitional namespaces differ."""
    return next((value for key, value in element.items() if key.endswith(f"}}{name}")), default)


def is_true(value: str | None) -> bool:
    """Parse an XML boolean attribute."""
    return value in ("1", "true", "on")


def qualify_name(element: XmlElement, name: str) -> str:
    """`name` in the namespace of `element`."""
    return f"{element.tag[: element.tag.find('}') + 1]}{name}"


def append_element(parent: XmlElement, name: str, text: str = "", **attributes: str) -> XmlElement:
    """Append a child in the namespace of `parent`."""
    child = parent.makeelement(qualify_name(parent, name), attributes)
    child.text = text or None
    parent.append(child)
    return child


def remove_element(element: XmlElement) -> None:
    """Detach `element`, if it is still attached."""
    if (parent := element.getparent()) is not None:
        parent.remove(element)


def _find_relationship_ids(root: XmlElement) -> list[str]:
    ids: list[str] = root.xpath(
        "//@transitional:* | //@strict:*",
        namespaces={
            "transitional": "http://schemas.openxmlformats.org/officeDocument/2006/relationships",
            "strict": "http://purl.oclc.org/ooxml/officeDocument/relationships",
        },
        smart_strings=False,
    )
    return ids


def _get_relationships_part(source: str) -> str:
    directory, name = posixpath.split(source)
    return posixpath.join(directory, "_rels", f"{name}.rels")


def _count_elements(content: bytes) -> int:
    return content.count(b"<") - content.count(b"</")
