import pytest

from agentskit.rag import load_csv


def test_a_first_row_of_data_labels_nothing(extract):
    extracted = extract("a.csv", "Ann,Porto,manager\nBob,,clerk\nCy,Braga,driver\n")
    assert [line for line in extracted.lines if "---" not in line] == [
        "| Ann | Porto | manager |",
        "| Bob |  | clerk |",
        "| Cy | Braga | driver |",
    ]


def test_a_first_row_with_numbers_is_not_repeated(extract):
    extracted = extract("a.csv", "".join(f"item {n},{n}.50\n" for n in range(300)))
    assert extracted.lines == [f"| item {n} | {n}.50 |" for n in range(300)]


def test_a_possible_header_is_in_every_chunk(extract):
    extracted = extract("a.csv", "Vogel,Farbe\n" + "Amsel,Schwarz\n" * 300)
    assert len(extracted.chunks) > 3
    assert all(piece.content.startswith("| Vogel | Farbe |") for piece in extracted.chunks)


@pytest.mark.parametrize(
    ("table", "expected_line"),
    [
        ("Name,City\nAnn,Porto\n", "Name: Ann; City: Porto"),
        ("vogel,farbe\nAmsel,Schwarz\n", "vogel: Amsel; farbe: Schwarz"),
        ("Land,2025,2026\nPeru,4,5\n", "Land: Peru; 2025: 4; 2026: 5"),
        (",Sales,,Cost\n,Q1,Q2,\nPeru,4,5,6\n", "Peru; Sales Q1: 4; Sales Q2: 5; Cost: 6"),
        ("Who,Who,Pay\nname,city,sum\nAnn,Faro,4\n", "Who name: Ann; Who city: Faro; Pay sum: 4"),
        ("item,price\nTea,2\nJam,3\n\nStaff\nname,age\nAnn,41\n", "name: Ann; age: 41"),
        ("item,price\nTea,2\nJam,3\n\nRye,n/a\nOat,4\n", "item: Oat; price: 4"),
    ],
)
def test_values_are_labelled_by_their_own_header(extract, table, expected_line):
    assert extract("a.csv", table).lines[-1] == expected_line


@pytest.mark.parametrize(
    "lines", [["apple", "pear"], ["name", "Smith, Ann", "Doe, Jo"], ["amount", "2,50", "3,10"]]
)
def test_a_single_column_is_not_split(extract, lines):
    assert extract("a.csv", "\n".join(lines)).lines == lines


def test_a_very_long_cell_is_read_whole(extract):
    text = extract("a.csv", "id,text\n1," + "word " * 30_000 + "\n").text
    assert (text[:17], text.count("word")) == ("id: 1; text: word", 30_000)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_common_encodings_give_the_same_text(extract, encoding):
    table = "name;price\r\nJosé;9 €\r\n".encode(encoding)
    assert extract("a.csv", table).text == "name: José; price: 9 €"


def test_a_code_page_is_read_when_it_is_named():
    (section,) = load_csv("name;price\r\nJosé;9 €\r\n".encode("cp1252"), "cp1252")
    assert section.text == "name: José; price: 9 €"


@pytest.mark.parametrize("table", ["```csv\nname,price\nTea,2\n```\n", "name,price\nTea\0\0,2"])
def test_a_code_fence_and_nul_padding_are_not_values(extract, table):
    assert extract("a.csv", table).text == "name: Tea; price: 2"
