"""PowerPoint presentations, a slide at a time."""

from typing import TYPE_CHECKING

from .blocks import BlockWriter, mark_superscript
from .number_formats import format_chart_values
from .ooxml import Package, XmlElement, get_attribute, is_true, remove_element
from .section import Section, attach_omissions, format_heading

if TYPE_CHECKING:
    from anydoc import Block

_SLIDE_RELATIONSHIP = "http://schemas.openxmlformats.org/officeDocument/2006/relationships/slide"


def load_pptx(data: bytes) -> list[Section]:
    """A `Loader` that gives a section for each visible slide, with its speaker notes."""
    package = Package(data, "pptx")
    targets = package.get_targets(package.main_part)
    references = package.parse_part(package.main_part).findall("{*}sldIdLst/{*}sldId")
    omissions = package.list_omissions()
    slide_numbers = []
    for number, reference in enumerate(references, 1):
        part = targets.get(get_attribute(reference, "id"))
        slide = package.parse_part(part) if part else None
        if not part or slide is None or slide.find("{*}cSld/{*}spTree") is None:
            omissions.append(f"corrupt slide {number}")
            remove_element(reference)
        elif not is_true(slide.get("show", "1")):
            omissions.append(f"hidden slide {number}")
            remove_element(reference)
        else:
            slide_numbers.append(number)
            omissions += _normalize_slide(slide)
            # anydoc concatenates slides, and starts each one that is a link target with an anchor.
            package.add_relationship(part, "slideAnchor", _SLIDE_RELATIONSHIP, part)
    format_chart_values(package)
    slides: list[list[Block]] = []
    for block in package.convert().blocks if slide_numbers else ():
        if block.kind == "paragraph" and [item.kind for item in block.content or ()] == ["anchor"]:
            slides.append([])
        else:
            slides[-1].append(block)
    writer = BlockWriter()
    sections = [
        _format_slide(writer, blocks, number)
        for number, blocks in zip(slide_numbers, slides, strict=True)
    ]
    return attach_omissions(sections, omissions)


def _normalize_slide(slide: XmlElement) -> list[str]:
    """Remove hidden shapes, and keep footers, dates and superscripts. Returns the omissions."""
    omissions = []
    for properties in list(slide.iter("{*}cNvPr")):
        shape = properties.getparent().getparent()
        if is_true(properties.get("hidden")) and not shape.tag.endswith("}spTree"):
            omissions.append("hidden shapes")
            remove_element(shape)
    for placeholder in list(slide.iter("{*}ph")):
        if placeholder.get("type") in ("ftr", "dt"):
            remove_element(placeholder)
    for properties in slide.iter("{*}rPr"):
        is_raised = float(properties.get("baseline", "0").rstrip("%")) > 0
        if is_raised and (text := properties.getparent().find("{*}t")) is not None:
            text.text = mark_superscript(text.text or "")
    return omissions


def _format_slide(writer: BlockWriter, blocks: list[Block], number: int) -> Section:
    titles = [block for block in blocks if block.kind == "heading"][:1]
    notes = [block for block in blocks if block.kind == "block_quote"]
    body = [block for block in blocks if block.kind != "block_quote" and block not in titles]
    text = writer.format_blocks([*titles, *body])
    if notes_text := writer.format_blocks(notes):
        text = f"{text}\n\nSpeaker notes: {notes_text}".lstrip()
    heading = format_heading(writer.format_blocks(titles, inline=True))
    return Section(text, "markdown", heading, slide=number)
