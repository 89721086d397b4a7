import csv
import zipfile
from contextlib import suppress
from io import StringIO

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentskit.memory import InMemoryVectors
from agentskit.rag import Index, Section, UnreadableFile, chunk, citation, load, load_text
from support.documents import WordEmbedder, docx, pdf


@pytest.fixture(scope="module")
def chunks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")

    def chunks(name, content, **options):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return chunk(load(folder / name), source=name, **options)

    return chunks


MARKDOWN = """---
title: Rules
---
# Leave

## Holiday

Thirty días.

```sh
# not a heading
```

Sickness
--------
Call in.
"""


def test_markdown_is_cut_at_its_headings_and_keeps_its_place(chunks):
    found = chunks("a.md", MARKDOWN)
    assert [citation(piece) for piece in found] == [
        "a.md, line 1",
        "a.md, Leave > Holiday, line 4",
        "a.md, Leave > Sickness, line 14",
    ]
    for piece in found:
        assert MARKDOWN[piece.metadata["start"] : piece.metadata["end"]] == piece.content


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_byte_order_marks_and_line_ends_change_nothing(chunks, encoding, line_end):
    saved = MARKDOWN.replace("\n", line_end).encode(encoding)
    assert chunks("A.MD", saved) == chunks("A.MD", MARKDOWN)


@pytest.mark.parametrize("encoding", ["cp1251", "utf-8-sig", "utf-16"])
def test_a_named_encoding_applies_unless_there_is_a_byte_order_mark(encoding):
    (section,) = load_text("Привет".encode(encoding), "cp1251")
    assert section.text == "Привет"


def test_html_gives_its_text_in_its_declared_encoding(chunks):
    page = """<meta charset="iso-8859-1"><title>Menu</title><nav>Home</nav><script>x()</script>
    <div role="navigation">Next</div><h2>Drinks<a href="#drinks">¶</a></h2>
    <p>A <a href="/x">café</a> is 3 € &amp; a_b.</p>"""
    (piece,) = chunks("a.html", page.encode("cp1252"))
    assert piece.content == "# Menu\n\n## Drinks\n\nA café is 3 € & a_b."
    assert piece.metadata["heading"] == "Menu > Drinks"


def test_html_whose_tags_are_never_closed_is_read_whole(chunks):
    found = chunks("a.htm", "<?xml version='1.0'?><head><body>" + "<p>Some words." * 600)
    assert sum(piece.content.count("Some words.") for piece in found) == 600


def test_old_html_keeps_its_words_its_powers_and_the_headings_in_a_layout_table(chunks):
    page = "<table><tr><td><h1>Left</h1>10<sup>3</sup> on the 1<sup>st</sup><td><h1>Right</h1>"
    left, right = chunks("a.html", page + "<font>a " * 400)
    assert left.content.endswith("10^3 on the 1st")
    assert (right.metadata["heading"], right.content.count("a")) == ("Right", 400)


def test_each_chunk_of_a_long_html_table_has_the_column_names(chunks):
    rows = "".join(f"<tr><td>item {n}<td>{n}.50" for n in range(300))
    found = chunks("a.html", f"<table><tr><th>Item<th>Price{rows}</table>")
    assert len(found) > 3
    assert all(piece.content.startswith("| Item | Price |") for piece in found)
    assert sum(piece.content.count(".50 |") for piece in found) == 300


def test_a_word_file_keeps_its_headings_and_tables(chunks):
    def fill(document):
        document.add_heading("Prices", 1)
        for cell, text in zip(document.add_table(1, 2).rows[0].cells, ["Tea", "2"], strict=True):
            cell.text = text
        document.add_heading("Terms", 2)
        document.add_paragraph("Pay within a month.")

    prices, terms = chunks("a.docx", docx(fill))
    assert "| Tea | 2 |" in prices.content
    assert (terms.metadata["heading"], terms.content[-6:]) == ("Prices > Terms", "month.")


def test_a_word_file_that_unpacks_to_too_much_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.docx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
        file.writestr("word/document.xml", b" " * 60 * 2**20)
    with pytest.raises(UnreadableFile, match=r"a\.docx: It is too large"):
        load(tmp_path / "a.docx")


def test_a_pdf_is_cut_within_pages_and_between_sentences(chunks):
    long = "A wrapped line of a page ends in the middle of what it says. " * 30
    first, *rest = chunks("a.pdf", pdf("One.", "", long, bookmarks={3: "Terms"}))
    assert (first.content, first.metadata["page"]) == ("One.", 1)
    assert len(rest) > 1
    places = {(p.metadata["page"], p.metadata["heading"], p.content[-5:]) for p in rest}
    assert places == {(3, "Terms", "says.")}


@pytest.mark.parametrize(
    "table",
    [
        'item,price\nTea,"2,50"\n"Green\ntea",3\n',
        "\ufeffitem;price\r\nTea;2,50\r\n;\r\n\r\nGreen tea;3",
        'Menu,\nitem,price\nTea,"2,50"\nGreen tea,3',
        "Goods;Sale;\nitem;price;note\nTea;2,50\nGreen tea;3",
        "sep=|\nitem|price\nTea|2,50\nGreen tea|3",
        "Prices, 2026\n\nitem\tprice\t\nTea\t2,50\t\nGreen tea\t3\t\n",
    ],
)
def test_each_row_of_a_table_carries_its_column_names(chunks, table):
    (piece,) = chunks("a.csv", table)
    assert piece.content.endswith("item: Tea; price: 2,50\nitem: Green tea; price: 3")


def test_a_quote_that_would_swallow_the_rows_below_it_is_refused(chunks):
    with pytest.raises(UnreadableFile, match="line 2 opens a quote"):
        chunks("a.csv", 'item,price\n"Tea,2\nCoffee,3\n')
    assert 'item: 5" disk' in chunks("a.csv", 'item,price\n5" disk,2\n')[0].content


def test_a_chunk_of_a_table_cites_the_line_of_its_first_row(chunks):
    for piece in chunks("a.csv", "line,x\n" + "".join(f"{n},y\n" for n in range(2, 400))):
        assert piece.content.startswith(f"line: {piece.metadata['line']};")


def test_a_very_long_paragraph_loses_no_word(chunks):
    text = " ".join(map(str, range(60_000)))
    found = chunks("a.md", text)
    assert " ".join(piece.content for piece in found) == text
    assert all(text[p.metadata["start"] : p.metadata["end"]] == p.content for p in found)


def test_a_picture_embedded_in_markdown_is_left_out_and_places_stay_true(chunks):
    text = f"Before.\n\n![Chart](data:image/png;base64,{'iVBOR+w0/' * 9000}==)\n\nAfter."
    before, after = chunks("a.md", text)
    assert (before.content[:7], after.content[-6:]) == ("Before.", "After.")
    assert (text[after.metadata["start"] :], after.metadata["line"]) == (after.content, 3)


def test_code_is_cut_between_functions(chunks):
    code = "\n\n\n".join(f"def f{n}():\n    x = {n}\n\n    return x" for n in range(90))
    for piece in chunks("a.py", code):
        assert piece.content.startswith(f"def f{(piece.metadata['line'] - 1) // 6}(")


async def test_nothing_embedded_is_longer_than_the_embedder_reads(tmp_path):
    class Short(WordEmbedder):
        async def token_limit(self):
            return 20, lambda text: len(text.split())

    (tmp_path / "a.md").write_text(f"# {'long title ' * 9}\n{'elephants ' * 50}{'a ' * 300}")
    index = Index(InMemoryVectors(), Short())
    await index.sync(tmp_path)
    assert 15 < max(len(text.split()) for text in index.embedder.embedded) <= 20


@given(
    text=st.text("ab .\n#`-|é語\U0001f600\t", max_size=400),
    layout=st.sampled_from(["prose", "markdown", "lines"]),
    overlap=st.sampled_from([0, 4]),
)
def test_chunks_are_slices_that_fit_and_lose_no_text(text, layout, overlap):
    covered = set()
    for piece in chunk([Section(text, layout)], tokens=12, overlap=overlap, count=len):
        start, end = piece.metadata["start"], piece.metadata["end"]
        assert (text[start:end], len(piece.content) <= 12) == (piece.content, True)
        assert overlap or start not in covered
        covered.update(range(start, end))
    assert all(at in covered for at, character in enumerate(text) if not character.isspace())


@given(
    rows=st.lists(st.lists(st.sampled_from(["", "a", "b c", "x;y", '"']), max_size=4), max_size=6)
)
def test_any_table_is_read_without_losing_its_last_row(chunks, rows):
    text = StringIO()
    csv.writer(text).writerows([*rows, ["last"]])
    assert "last" in "".join(piece.content for piece in chunks("a.csv", text.getvalue()))


@settings(max_examples=200)
@given(
    suffix=st.sampled_from([".md", ".html", ".csv", ".txt", ".pdf", ".docx", ".eml", ".ipynb"]),
    data=st.binary(max_size=60) | st.text('#-=\n\r ,;"<>/ah1\x0c\u2028', max_size=60),
)
def test_any_bytes_give_chunks_or_a_named_cause(chunks, suffix, data):
    with suppress(UnreadableFile):
        assert all(piece.content.strip() for piece in chunks(f"a{suffix}", data))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("The price is 9 €.", "cp1252"),
        ("Привет, как дела?", "cp1251"),
        ("Zażółć gęślą jaźń, proszę pana", "cp1250"),
        ("今日は良い天気です。", "cp932"),
    ],
)
def test_a_code_page_is_refused_and_not_misread(text, encoding):
    with pytest.raises(UnreadableFile, match="line 1 is not valid utf-8"):
        list(load_text(text.encode(encoding)))
    assert next(load_text(text.encode(encoding), encoding)).text == text
