"""Cutting a reply into pieces loses nothing, and keeps each frame's work bounded."""

import re
from collections import defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.style import Style

from agentskit.tui._canvas import Canvas
from agentskit.tui._pieces import Cutter

FRAGMENTS = [
    *["\n", "\n\n", "\r\n", " ", "    ", "\t", "```", "```py\n", "~~~", "- ", "1. ", "> ", "# "],
    *["|a|b|\n", "|-|-|\n", "**", "`", "[", "](x)", "![", "<b>", "&#27;", "&#x202e;", "---"],
    *["\x1b[2J", "\x9b", "\ud800", "日本", "word " * 200, "x" * 2500],
]
markdown = st.lists(st.sampled_from(FRAGMENTS), max_size=25).map("".join)


def cut(*chunks):
    cutter = Cutter()
    return [*(piece for chunk in chunks for piece in cutter.feed(chunk)), cutter.tail]


def draw(text, width=80):
    canvas = Canvas(width, defaultdict(Style))
    return [row for piece in cut(text) for row in canvas.markdown(piece.text)]


@given(markdown, st.integers(1, 3000))
def test_the_pieces_do_not_depend_on_how_the_text_arrived(text, size):
    assert cut(*(text[at : at + size] for at in range(0, len(text), size))) == cut(text)


@settings(max_examples=60)
@given(markdown, st.integers(8, 120))
def test_any_text_draws_within_the_width_and_without_control_characters(text, width):
    for row in draw(text, width):
        assert row.cell_length <= width
        assert not re.search("[\0-\x1f\x7f-\x9f\u202e\ud800]", row.text)


@pytest.mark.parametrize(
    ("opening", "item"),
    [
        ("", "w{} "),
        ("", "w{}\n\n"),
        ("", "- w{}\n"),
        ("", "> w{}\n"),
        ("```python\n", "# w{} **\n"),
        ("|a|b|\n|-|-|\n", "|w{}|cell|\n"),
    ],
    ids=["paragraph", "paragraphs", "list", "quote", "code", "table"],
)
def test_one_huge_block_is_cut_small_and_keeps_its_words_and_its_form(opening, item):
    text = opening + "".join(map(item.format, range(1200)))
    assert max(len(piece.text) for piece in cut(text)) < 2500
    drawn = "\n".join(row.text for row in draw(text))
    assert re.findall(r"w\d+", drawn) == re.findall(r"w\d+", text)
    assert drawn.count("# w") == text.count("# w")
    assert not set(drawn) & set("`|>")


@given(st.sampled_from(["> ", "- ", "1. "]), st.integers(1, 120), st.integers(8, 600))
def test_deep_nesting_hides_no_text(marker, depth, width):
    assert "§" in "".join(row.text for row in draw(marker * depth + "§", width))


def test_a_table_too_wide_for_the_screen_hides_no_cell():
    table = "|a" * 30 + "\n" + "|-" * 30 + "\n" + "|§" * 30
    assert "".join(row.text for row in draw(table, 60)).count("§") == 30


@pytest.mark.parametrize("margin", ["", "> "])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_row_with_more_bars_than_the_header_hides_no_cell(margin, end):
    lines = ["| Type | Note |", "|-|-|", "| `int | None` | optional |", "| a | b | c | d |"]
    rows = [row.text.strip("▌ ") for row in draw(end.join(margin + line for line in lines))]
    cells = [re.split(" {2,}", row) for row in rows if row]
    assert cells[2:] == [["int | None", "optional"], ["a", "b | c | d"]]
