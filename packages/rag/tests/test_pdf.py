import random

import pytest
from fpdf import FPDF

from support.documents import build_pdf, build_pdf_stream


def build_mapped_pdf(visual_words):
    """A line of glyphs from left to right. Each maps to one item's text in the font's CMap."""
    glyphs = {text: chr(65 + index) for index, text in enumerate(dict.fromkeys(visual_words))}
    entries = [
        f"<{ord(code):x}> <{text.encode('utf-16-be').hex()}>" for text, code in glyphs.items()
    ]
    character_map = (
        "/CIDInit /ProcSet findresource begin 12 dict begin begincmap /CMapName /Test def\n"
        "1 begincodespacerange\n<00> <FF>\nendcodespacerange\n"
        f"{len(entries)} beginbfchar\n{'\n'.join(entries)}\nendbfchar\n"
        "endcmap CMapName currentdict /CMap defineresource pop end end"
    )
    content = f"BT /F1 10 Tf 20 300 Td ({''.join(map(glyphs.get, visual_words))}) Tj ET"
    return build_pdf(content, font="/ToUnicode 6 0 R", objects=[build_pdf_stream(character_map)])


@pytest.mark.parametrize(
    ("visual_glyphs", "expected_text"),
    [
        (["م", "لا", "س"], "سلام"),
        (["م", "\ufefc", "س"], "سلام"),
        (
            [*".2024 ", *"בשנת"[::-1], *" Office 365 ", *"קנינו"[::-1]],
            "קנינו Office 365 בשנת 2024.",
        ),
        ([*"(", *"כולל"[::-1], *") 1,250.50 ", *"מחיר"[::-1]], "מחיר 1,250.50 (כולל)"),
        ([*"say ", *"שלום עולם"[::-1], *" now"], "say שלום עולם now"),
    ],
)
def test_right_to_left_text_is_in_logical_order(extract, visual_glyphs, expected_text):
    assert extract("a.pdf", build_mapped_pdf(visual_glyphs)).text == expected_text


@pytest.mark.parametrize("has_acroform", [True, False])
def test_form_values_are_beside_their_labels(extract, has_acroform):
    appearance = "/AP << /N << /Yes 4 0 R >> >>"
    fields = [
        "/FT /Tx /T (f1) /V (Northwind) /Rect [150 295 300 315]",
        f"/FT /Btn /T (f2) /V /Yes /AS /Yes {appearance} /Rect [35 268 47 280]",
        f"/FT /Btn /T (f3) /V /Off /AS /Off {appearance} /Rect [135 268 147 280]",
        "/FT /Tx /T (f4) /V (Porto) /Rect [50 210 200 235]",
        "/FT /Tx /T (f5) /V (secret) /F 2 /Rect [50 100 200 120]",
    ]
    references = " ".join(f"{number} 0 R" for number in range(6, 11))
    document = build_pdf(
        "BT /F1 12 Tf 50 300 Td (Supplier:) Tj 0 -30 Td (Paid) Tj 100 0 Td (Late) Tj "
        "-100 -30 Td (City) Tj ET",
        page=f"/Annots [{references}]",
        catalog=f"/AcroForm << /Fields [{references}] >>" * has_acroform,
        objects=[f"<< /Type /Annot /Subtype /Widget /P 3 0 R {field} >>" for field in fields],
    )
    extracted = extract("a.pdf", document)
    assert extracted.lines == ["Supplier: Northwind", "[x] Paid [ ] Late", "City", "City: Porto"]
    assert extracted.omissions == ["hidden form fields on page 1"]


@pytest.mark.parametrize("state", ["3 Tr 0 -30 Td", "1 g 0 -30 Td", "900 0 Td"])
def test_hidden_text_is_omitted_and_named(extract, state):
    extracted = extract("a.pdf", build_pdf(f"BT /F1 12 Tf 50 300 Td (Shown) Tj {state} (No) Tj ET"))
    assert (extracted.text, extracted.omissions) == ("Shown", ["hidden text on page 1"])


@pytest.mark.parametrize(
    "content",
    [
        "0 g 0 0 400 400 re f BT 1 g",
        "q 400 0 0 400 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID a EI Q BT 3 Tr",
    ],
    ids=["white on black", "OCR layer"],
)
def test_colorless_text_over_a_background_is_kept(extract, content):
    document = build_pdf(f"{content} /F1 12 Tf 50 300 Td (Shown) Tj ET")
    assert extract("a.pdf", document).text == "Shown"


def test_a_ruled_table_keeps_its_columns_through_merged_and_empty_cells(extract):
    document = FPDF()
    document.set_font("helvetica")
    document.add_page()
    document.cell(text="Before", new_x="LMARGIN", new_y="NEXT", h=20)
    with document.table() as table:
        table.row(["Year", "Month", "Revenue", "Cost"])
        table.row([{"text": "2026", "rowspan": 2}, "January", "", "162"])
        table.row(["February", {"text": "not yet known", "colspan": 2}])
    document.cell(text="After", h=20)
    assert extract("a.pdf", bytes(document.output())).lines == [
        "Before",
        "| Year | Month | Revenue | Cost |",
        "| --- | --- | --- | --- |",
        "| 2026 | January |  | 162 |",
        "| 2026 | February | not yet known | not yet known |",
        "After",
    ]


def build_unruled_table(rows, header_alignment, alignment):
    document = FPDF()
    document.set_font("helvetica")
    document.add_page()
    document.cell(text="Before", new_x="LMARGIN", new_y="NEXT", h=10)
    for index, row in enumerate(rows):
        for column, text in enumerate(row):
            align = "L" if not column else alignment if index else header_alignment
            document.cell(45, 8, text, align=align)
        document.ln()
    document.cell(text="After", h=10)
    return bytes(document.output())


@pytest.mark.parametrize("alignments", ["LL", "RR", "CC", "LR", "CR"])
@pytest.mark.parametrize("corner", ["Item", ""])
def test_an_unruled_table_keeps_its_columns_through_empty_cells(extract, alignments, corner):
    rows = [
        [corner, "Debit", "Credit", "Balance"],
        ["Office rent", "900", "", "100"],
        ["Transfers", "", "", ""],
        ["Sale", "", "250", "350"],
    ]
    header, *body = (f"| {' | '.join(row)} |" for row in rows)
    lines = extract("a.pdf", build_unruled_table(rows, *alignments)).lines
    assert lines == ["Before", header, "| --- | --- | --- | --- |", *body, "After"]


@pytest.mark.parametrize("seed", range(20))
def test_no_layout_loses_a_value_or_moves_it_to_another_column(extract, seed):
    rng = random.Random(seed)
    rows = [["Item", "Debit", "Credit", "Balance"]] + [
        [f"row{row}", *(f"{row}{column}0" * (rng.random() < 0.7) for column in range(1, 4))]
        for row in range(1, rng.randint(2, 9))
    ]
    extracted = extract("a.pdf", build_unruled_table(rows, *rng.choice(["LL", "RR", "LR", "CC"])))
    assert {value for row in rows for value in row if value} <= set(extracted.text.split())
    table_lines = {line for line in extracted.lines if "|" in line and "---" not in line}
    assert table_lines <= {f"| {' | '.join(row)} |" for row in rows}


def test_an_unruled_table_without_empty_cells_stays_plain(extract):
    rows = [["Item", "Debit", "Credit"], ["Rent", "900", "10"], ["Sale", "20", "250"]]
    lines = extract("a.pdf", build_unruled_table(rows, "R", "R")).lines
    assert lines == ["Before", *map(" ".join, rows), "After"]


def test_cells_of_one_character_stay_in_their_row(extract):
    rows = [["Item", "A", "B"], ["Rent", "9", "0"], ["Sale", "1", "2"]]
    lines = extract("a.pdf", build_unruled_table(rows, "R", "R")).lines
    assert lines[3:5] == ["| Rent | 9 | 0 |", "| Sale | 1 | 2 |"]


def test_an_accent_that_is_drawn_separately_joins_its_letter(extract):
    # In the standard encoding, 310 is the dieresis and 302 the acute accent, in octal.
    content = r"BT /F1 10 Tf 50 300 Td [(M) -110 (\310) 445 (uller, Jos) -110 (\302) 445 (e)] TJ ET"
    assert extract("a.pdf", build_pdf(content)).text == "Müller, José"


def test_words_with_narrow_gaps_are_separated(extract):
    words = ["the", "quarterly", "report", "lists", "revenue"]
    line = f"[{' -150 '.join(f'({word})' for word in words)}] TJ 0 -12 Td "
    document = build_pdf(f"BT /F1 10 Tf 50 300 Td {line * 5} ET")
    assert extract("a.pdf", document).lines == [" ".join(words)] * 5
