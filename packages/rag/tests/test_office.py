import datetime
import random
import re
from contextlib import suppress
from io import BytesIO
from zipfile import ZipFile

import openpyxl
import pptx
import pytest
from docx.enum.style import WD_STYLE_TYPE
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from PIL import Image
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE

from agentskit.rag import UnreadableFile, citation
from support.documents import docx, replace_parts, save_to_bytes

SCHEMAS = "http://schemas.openxmlformats.org"
RELATIONSHIPS = f"{SCHEMAS}/officeDocument/2006/relationships"


def build_relationships(link_type, target):
    return (
        f'<Relationships xmlns="{SCHEMAS}/package/2006/relationships">'
        f'<Relationship Id="r1" Type="{RELATIONSHIPS}/{link_type}" Target="{target}"/>'
        "</Relationships>"
    )


def build_docx(body, part="word/document.xml", padding=""):
    document = f"<w:document {nsdecls('w', 'm', 'r', 'c')}><w:body>{body}</w:body></w:document>"
    parts = {"_rels/.rels": build_relationships("officeDocument", part), part: document + padding}
    return replace_parts(None, parts)


def build_run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def build_form_field(field):
    return (
        f'<w:r><w:fldChar w:fldCharType="begin"><w:ffData>{field}</w:ffData></w:fldChar></w:r>'
        '<w:r><w:fldChar w:fldCharType="end"/></w:r>'
    )


@pytest.mark.parametrize(
    ("content", "expected_text"),
    [
        (
            "<m:oMath><m:f><m:num><m:r><m:t>15</m:t></m:r></m:num>"
            "<m:den><m:r><m:t>w</m:t></m:r></m:den></m:f></m:oMath>",
            r"$\frac{15}{w}$",
        ),
        (build_run("10") + build_run("3", '<w:vertAlign w:val="superscript"/>'), "10^3"),
        (build_run("9", "<w:strike/>") + build_run(" 5"), "~~9~~ 5"),
        (build_run("A") + "<w:r><w:noBreakHyphen/></w:r>" + build_run("7"), "A-7"),
        (build_run("5 ") + '<w:r><w:sym w:font="Symbol" w:char="F06D"/></w:r>', "5 μ"),
        (build_run("5 ") + build_run("m", '<w:rFonts w:ascii="Symbol"/>') + build_run("g"), "5 μg"),
        (build_run("\uf0b3\uf035", '<w:rFonts w:ascii="Symbol"/>'), "≥5"),
        (build_run("\uf0fe", '<w:rFonts w:ascii="Wingdings"/>') + build_run(" Paid"), "☑ Paid"),
        (build_form_field("<w:checkBox><w:checked/></w:checkBox>") + build_run("Yes"), "[x] Yes"),
        (build_form_field('<w:checkBox><w:default w:val="0"/></w:checkBox>'), "[ ]"),
        (
            build_form_field(
                '<w:ddList><w:result w:val="1"/><w:listEntry w:val="Red"/>'
                '<w:listEntry w:val="Blue"/></w:ddList>'
            ),
            "Blue",
        ),
        (build_run("Shown", '<w:vanish w:val="0"/>') + build_run("No", "<w:vanish/>"), "Shown"),
    ],
)
def test_docx_inline_content(extract, content, expected_text):
    assert extract("a.docx", build_docx(f"<w:p>{content}</w:p>")).text == expected_text


def test_docx_keeps_page_headers_list_numbers_and_merged_cells(extract):
    def fill(document):
        document.sections[0].header.paragraphs[0].text = "Contract 7"
        document.sections[0].first_page_header.paragraphs[0].text = "Not displayed"
        for text in ("Pay", "Ship", "Note", "Return"):
            document.add_paragraph(text, "Normal" if text == "Note" else "List Number")
        table = document.add_table(3, 2)
        table.cell(1, 0).merge(table.cell(2, 0))
        texts = {(0, 0): "Year", (0, 1): "Month", (1, 0): "2026", (1, 1): "May", (2, 1): "June"}
        for position, text in texts.items():
            table.cell(*position).text = text

    lines = extract("a.docx", docx(fill)).lines
    assert lines[:5] == ["Contract 7", "1. Pay", "2. Ship", "Note", "3. Return"]
    assert lines[-2:] == ["| 2026 | May |", "| 2026 | June |"]


def test_docx_omissions_are_named(extract):
    def fill(document):
        document.styles.add_style("Secret", WD_STYLE_TYPE.CHARACTER).font.hidden = True
        derived = document.styles.add_style("Derived", WD_STYLE_TYPE.CHARACTER)
        derived.base_style = document.styles["Secret"]
        paragraph = document.add_paragraph("Shown")
        document.add_comment(paragraph.runs[0], "Remark")
        paragraph.add_run("Answer", "Derived")
        deletion = f"<w:del {nsdecls('w')}><w:r><w:delText>Old</w:delText></w:r></w:del>"
        paragraph._p.append(parse_xml(deletion))
        Image.new("L", (2, 2)).save(picture := BytesIO(), "PNG")
        document.add_picture(picture)

    extracted = extract("a.docx", docx(fill))
    assert extracted.text == "Shown"
    assert extracted.omissions == ["1 picture", "comments", "tracked deletions", "hidden text"]


def test_size_limits_hold_wherever_the_body_is(extract):
    part = "word/media/image1.png"
    assert extract("a.docx", build_docx(f"<w:p>{build_run('a')}</w:p>", part)).text == "a"
    with pytest.raises(UnreadableFile, match=r"too large.*50 MiB"):
        extract("a.docx", build_docx("", part, " " * (51 << 20)))
    with pytest.raises(UnreadableFile, match=r"too large.*XML elements"):
        extract("a.docx", build_docx("<w:p/>" * 500_000, part))


def test_a_part_counts_toward_the_limit_at_each_reference(extract):
    paragraph = '<w:p><w:r><w:drawing><c:chart r:id="r1"/></w:drawing></w:r></w:p>'
    parts = {
        "word/_rels/document.xml.rels": build_relationships("chart", "chart.xml"),
        "word/chart.xml": f"<chart>{' ' * 1_000_000}</chart>",
    }
    with pytest.raises(UnreadableFile, match="too large"):
        extract("a.docx", replace_parts(build_docx(paragraph * 100), parts))


def build_presentation():
    presentation = pptx.Presentation()
    slides = [presentation.slides.add_slide(presentation.slide_layouts[5]) for _ in range(4)]
    slides[0].shapes.title.text = "Plan"
    slides[0].notes_slide.notes_text_frame.text = "Say hello."
    slides[1].shapes.title.text = "Draft"
    slides[1].element.set("show", "0")
    slides[3].shapes.title.text = "Costs"
    table = slides[3].shapes.add_table(3, 2, 0, 0, 900, 900).table
    table.cell(1, 0).merge(table.cell(2, 0))
    for cell, text in zip(table.iter_cells(), ["Team", "Cost", "Red", "4", "", "5"], strict=True):
        cell.text = text
    return save_to_bytes(presentation)


def test_pptx_is_cited_by_slide_number_past_hidden_and_empty_slides(extract):
    extracted = extract("a.pptx", build_presentation())
    assert extracted.get_citation("Speaker notes: Say hello.") == "a.pptx, slide 1"
    assert extracted.get_citation("| Red | 5 |") == "a.pptx, slide 4"
    assert ("Draft" in extracted.text, extracted.omissions) == (False, ["hidden slide 2"])


@pytest.mark.parametrize(
    ("number_format", "value", "expected"),
    [
        ("0%", 0.07, "7%"),
        ("General", 0.07, "0.07"),
        ('0.0 "days"', 1.5, "1.5"),
        ("0.0E+00", 1.5, "1.5"),
        ("[h]:mm", 1.5, "36:00:00"),
    ],
)
def test_chart_dates_and_percentages_are_formatted(extract, number_format, value, expected):
    data = CategoryChartData(number_format=number_format)
    data.categories = [datetime.date(2026, 1, 1)]
    data.add_series("Share", [value])
    presentation = pptx.Presentation()
    shapes = presentation.slides.add_slide(presentation.slide_layouts[6]).shapes
    chart = shapes.add_chart(XL_CHART_TYPE.LINE, 0, 0, 900, 900, data).chart
    parts = {
        "word/_rels/document.xml.rels": build_relationships("chart", "chart.xml"),
        "word/chart.xml": chart.part.blob.decode(),
    }
    document = build_docx('<w:p><w:r><w:drawing><c:chart r:id="r1"/></w:drawing></w:r></w:p>')
    expected_line = f"| 2026-01-01 | {expected} |"
    assert expected_line in extract("a.pptx", save_to_bytes(presentation)).lines
    assert expected_line in extract("a.docx", replace_parts(document, parts)).lines


def build_workbook(*rows, edit=lambda _: None):
    workbook = openpyxl.Workbook()
    workbook.active.title = "Costs"
    for row in rows:
        workbook.active.append(row)
    edit(workbook.active)
    return save_to_bytes(workbook)


def test_xlsx_values_are_formatted_as_displayed(extract):
    def edit(sheet):
        for cell, code in zip(sheet[2], ["00000", "0.0%", '"$"#,##0.00'], strict=False):
            cell.number_format = code

    header = ["zip", "rate", "price", "date", "paid"]
    workbook = build_workbook(
        header, [42, 0.155, 1234.5, datetime.date(2026, 3, 1), True], edit=edit
    )
    expected_text = "zip: 00042; rate: 15.5%; price: $1,234.50; date: 2026-03-01; paid: TRUE"
    assert extract("a.xlsx", workbook).text == expected_text


@pytest.mark.parametrize(
    ("format_id", "code", "value", "expected"),
    [
        (31, "", 46000, "2025-12-09"),
        (57, "", 46000, "2025-12-09"),
        (32, "", 0.75, "18:00:00"),
        (164, '[$-411]ggge"年"m"月"d"日"', 46000, "2025-12-09"),
        (164, "[$-404]e/m/d", 46000, "2025-12-09"),
        (164, "General", 46000, "46000"),
        (164, "0.0E+00", 46000, "4.6E+04"),
    ],
)
def test_xlsx_east_asian_date_is_not_a_serial_number(extract, format_id, code, value, expected):
    formats = f"<numFmt numFmtId='{format_id}' formatCode='{code}'/>" if code else ""
    styles = (
        f'<styleSheet xmlns="{SCHEMAS}/spreadsheetml/2006/main"><numFmts>{formats}</numFmts>'
        f'<cellXfs><xf numFmtId="0"/><xf numFmtId="{format_id}"/></cellXfs></styleSheet>'
    )
    workbook = build_workbook(
        [value], edit=lambda sheet: setattr(sheet["A1"], "number_format", "0")
    )
    assert extract("a.xlsx", replace_parts(workbook, {"xl/styles.xml": styles})).text == expected


def test_xlsx_escaped_carriage_return_is_removed(extract):
    assert extract("a.xlsx", build_workbook(["Main St_x000D_\nBonn"])).text == "Main St Bonn"


@pytest.mark.parametrize("keys", [("Customer", "Amount", "Days"), ("To:", "Net:", "Tax:")])
def test_first_row_of_a_key_value_sheet_is_not_a_header(extract, keys):
    workbook = build_workbook(*zip(keys, ["Acme", 1200, 30], strict=True))
    assert f"| {keys[1]} | 1200 |" in extract("a.xlsx", workbook).lines


def test_xlsx_merged_cells_label_every_row_and_column_that_they_cover(extract):
    def edit(sheet):
        for cells in ("A1:D1", "A2:A3", "B2:B3", "C2:D2", "A4:A5"):
            sheet.merge_cells(cells)

    rows = [["Report"], ["Year", "Month", "Sales"], [None, None, "EU", "US"]]
    rows += [[2026, "May", 1, 2], [None, "June", None, 4]]
    assert extract("a.xlsx", build_workbook(*rows, edit=edit)).lines == [
        "Report",
        "Year: 2026; Month: May; Sales EU: 1; Sales US: 2",
        "Year: 2026; Month: June; Sales US: 4",
    ]


def test_xlsx_is_cited_by_sheet_and_row_past_hidden_and_empty_rows(extract):
    def edit(sheet):
        sheet.row_dimensions[6].hidden = True
        sheet.column_dimensions.group("C", "XFD", hidden=True)
        sheet.parent.create_sheet("Empty", 0)
        sheet.parent.create_sheet("Private").append(["secret"])
        sheet.parent["Private"].sheet_state = "hidden"
        sheet.parent.create_sheet("Totals")["C9"] = "=SUM(Costs!A:A)"

    rows = [[n, "x", "secret"] if n % 50 else [] for n in range(4, 300)]
    extracted = extract("a.xlsx", build_workbook([], [], ["row", "name", "pay"], *rows, edit=edit))
    assert len(extracted.chunks) > 3
    for piece in extracted.chunks[:-1]:
        assert piece.content.startswith(f"row: {piece.metadata['row']};")
    assert extracted.get_citation("=SUM(Costs!A:A)") == "a.xlsx, sheet Totals, row 9"
    assert "secret" not in extracted.text
    assert "row: 6;" not in extracted.text
    assert extracted.omissions == [
        '1 hidden row in sheet "Costs"',
        '1 hidden column in sheet "Costs"',
        'hidden sheet "Private"',
        'results of 1 uncalculated formula in sheet "Totals"',
    ]


def test_a_shared_string_counts_toward_the_limit_in_each_cell(extract):
    namespace = f'xmlns="{SCHEMAS}/spreadsheetml/2006/main"'
    rows = '<row><c t="s"><v>0</v></c></row>' * 1000
    links = build_relationships("worksheet", "sheet.xml").replace(
        "</Relationships>",
        f'<Relationship Id="r2" Type="{RELATIONSHIPS}/sharedStrings" Target="s.xml"/>'
        "</Relationships>",
    )
    parts = {
        "xl/workbook.xml": f"<workbook {namespace} {nsdecls('r')}><sheets>"
        '<sheet name="A" r:id="r1"/></sheets></workbook>',
        "xl/_rels/workbook.xml.rels": links,
        "xl/sheet.xml": f"<worksheet {namespace}><sheetData>{rows}</sheetData></worksheet>",
        "xl/s.xml": f"<sst {namespace}><si><t>{'x' * 30_000}</t></si></sst>",
    }
    with pytest.raises(UnreadableFile, match="20,000,000 characters"):
        extract("a.xlsx", replace_parts(None, parts))


@pytest.mark.parametrize("suffix", ["docx", "pptx", "xlsx"])
def test_damaged_xml_gives_chunks_or_a_named_cause(extract, suffix):
    package, part = {
        "docx": lambda: (build_docx(f"<w:p>{build_run('a')}</w:p>" * 3), "word/document.xml"),
        "pptx": lambda: (build_presentation(), "ppt/slides/slide4.xml"),
        "xlsx": lambda: (build_workbook(["a", "b"], [1, 2]), "xl/worksheets/sheet1.xml"),
    }[suffix]()
    content, generator = ZipFile(BytesIO(package)).read(part), random.Random(0)
    for _ in range(25):
        damaged = bytearray(content)
        damaged[generator.randrange(len(damaged))] = generator.choice(b'09Az"<')
        with suppress(UnreadableFile):
            extracted = extract(f"a.{suffix}", replace_parts(package, {part: bytes(damaged)}))
            assert all(piece.content.strip() for piece in extracted.chunks)


def test_a_citation_gives_the_rows_that_its_chunk_covers(extract):
    rows = [[f"sku{number}", number] for number in range(2, 200)]
    extracted = extract("a.xlsx", build_workbook(["item", "price"], *rows))
    assert len(extracted.chunks) > 2
    for hit in extracted.chunks:
        first, *_, last = re.findall(r"sku(\d+)", hit.content)
        assert citation(hit) == f"a.xlsx, sheet Costs, rows {first}-{last}"
