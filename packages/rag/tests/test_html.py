import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentskit.rag import UnreadableFile


def test_merged_and_empty_cells_keep_their_columns(extract):
    page = """<table><tr><th>Plan<th>Term<th>Price<th>Fee
    <tr><td rowspan=2>Team<td>Monthly<td><td>5<tr><td>Yearly<td colspan=2>free
    <tr><td>A|B<td><table><tr><td>x<td>y</table><td>10<sup>3</sup></table>"""
    assert extract("a.html", page).lines[2:] == [
        "| Team | Monthly |  | 5 |",
        "| Team | Yearly | free | free |",
        r"| A\|B | x, y | 10^3 |  |",
    ]


def test_each_chunk_repeats_both_header_rows_and_no_data_row(extract):
    header = "<tr><td><td colspan=2>Sales<tr><td>Item<td colspan=1>2025<td>2026"
    rows = "".join(f"<tr><td>item {n}<td>{n}.5<td>{n}.7" for n in range(200))
    extracted = extract("a.html", f"<table>{header}{rows}</table>")
    assert len(extracted.chunks) > 3
    assert all("| Item | 2025 | 2026 |" in piece.content for piece in extracted.chunks)
    assert extracted.text.count("| item 0 |") == 1


@settings(derandomize=True)
@given(st.lists(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), max_size=4), max_size=5))
def test_any_spans_give_a_rectangular_table_with_every_cell(extract, rows):
    page = "<table><tr><th>a<th>b" + "".join(
        "<tr>"
        + "".join(
            f"<td rowspan={height} colspan={width}>r{row}c{column}"
            for column, (height, width) in enumerate(cells)
        )
        for row, cells in enumerate(rows)
    )
    extracted = extract("a.html", page)
    assert len({line.count("|") for line in extracted.lines}) == 1
    for row, cells in enumerate(rows):
        assert all(f"r{row}c{column}" in extracted.text for column in range(len(cells)))


def test_spans_past_the_cell_limit_are_refused(extract):
    with pytest.raises(UnreadableFile, match="2,000,000 table cells"):
        extract("a.html", "<table><tr>" + "<td rowspan=0 colspan=1000>x" * 9 + "<tr>" * 1000)


@pytest.mark.parametrize(
    "hidden",
    [
        '<div style="display:none">secret</div>',
        "<p style='color:red; VISIBILITY: hidden'>secret</p>",
        "<span style='font-size:0px'>secret</span>",
        "<p hidden>secret</p>",
        "<style>.a, .b { display: none !important }</style><div class=b><p>secret</div>",
    ],
)
def test_hidden_text_is_omitted_and_named(extract, hidden):
    extracted = extract("a.html", f"{hidden}<p>Annual report</p>")
    assert (extracted.text, extracted.omissions) == ("Annual report", ["hidden text"])


@pytest.mark.parametrize(
    "css",
    [
        "@media print { .a { display: none } }",
        ".a { display: none } @media (min-width: 600px) { .a { display: block } }",
        ".a { display: none } .a.active { display: flex }",
        "body { display: none }",
    ],
)
def test_text_that_a_style_sheet_can_show_is_kept(extract, css):
    assert extract("a.html", f"<style>{css}</style><p class='a active'>Shown").text == "Shown"


def test_form_values_equations_and_list_markers_are_kept(extract):
    page = """<p>Name <input value=Ann><input type=password value=secret>
    <p><input type=checkbox checked>Yes <input type=radio>No
    <p><select><option>Red<option selected>Blue</select>
    <p><math><mfrac><mi>a</mi><msup><mi>b</mi><mn>2</mn></msup></mfrac></math>
    <ol start=4><li>Four</ol><ol type=I start=9><li>Nine</ol>"""
    assert extract("a.html", page).lines == [
        "Name Ann",
        "[x] Yes [ ] No",
        "Blue",
        r"$\frac{a}{b^{2}}$",
        "4. Four",
        "- IX. Nine",
    ]
