import csv
import io
import json
import zipfile
from datetime import date, time

import openpyxl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from agentskit.core import ConfigError, File, Image
from agentskit.eval import Case, Report, evaluate, load_cases
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter

CLEAN = 'input,expected\n"Où, donc?",Zürich\n"Two\nlines",007\n'
CASES = [Case("Où, donc?", "Zürich"), Case("Two\nlines", "007")]
LINES = [json.dumps({"input": case.input, "expected": case.expected}) for case in CASES]


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("datasets")

    def load(name, data, **options):
        (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        return load_cases(folder / name, **options)

    return load


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("clean.csv", CLEAN),
        ("excel.CSV", CLEAN.replace("\n", "\r\n").encode("utf-8-sig")),
        ("unicode.tsv", 'input\texpected\nOù, donc?\tZürich\n"Two\nlines"\t007'.encode("utf-16")),
        ("fenced.csv", f"```csv\n{CLEAN}\n```\n"),
        ("mac.csv", CLEAN.replace("\n", "\r")),
        (
            "semicolons.csv",
            'sep=;\nInput ; EXPECTED;;\nOù, donc?;Zürich;;\n;;;\n"Two\nlines";007\n\n',
        ),
        ("title.csv", f"Cases for input, March\n,\n{CLEAN},\n"),
        ("reordered.csv", 'expected, input\nZürich, "Où, donc?"\n007, "Two\nlines"'),
        ("lines.jsonl", "\ufeff" + "\r\n\r\n".join(LINES)),
        ("list.jsonl", f"[\n{','.join(LINES)}\n]"),
        ("list.json", f'{{"cases": [{",".join(LINES)}]}}'),
        (
            "list.yaml",
            '- Input: Où, donc?\n  expected: Zürich\n- input: "Two\\nlines"\n  expected: 007',
        ),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, name, data):
    assert load(name, data) == CASES


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.csv", "Title\nquestion,expected\nq,a", r"'input' is missing. It has \[\"question\", "),
        ("a.csv", "input,answer\nq,a", r"'expected' is missing. It has \[\"input\", \"answer\"\]"),
        ("a.jsonl", '{"prompt": "q", "expected": 1}', "'input' is missing"),
        ("a.csv", "input,expected\nq,a\nHello, you,hi", "line 3 has more cells"),
        ("a.csv", 'input,expected\nq,a\n"Open,hi\nq,b', "quotes that start at line 3"),
        ("a.csv", "input,expected\n,a", "line 2 has no input"),
        ("a.csv", "input,expected,Expected\nq,a,b", "'expected' twice"),
        ("a.csv", "input;expected\nq;1,234", "1,234 at line 2 can be read in two ways"),
        ("a.csv", "input,expected\n", "no cases"),
        ("a.csv", "", "no cases"),
        ("a.csv", "input,expected\nq,1\nTotal,1", "line 3 looks like a row of totals"),
        ("a.jsonl", f'{LINES[0]}\n{{"input": ', "line 2 is not valid JSON"),
        ("a.jsonl", "[" * 100_000, "nested too deeply"),
        ("a.yaml", "- input: a\n  expected: b\n  input: c", "'input' twice"),
        ("a.yaml", "- input:\xa0a\n  expected: b", "no-break space"),
        ("a.yaml", "- input: a: b", "line 1"),
        ("a.yaml", "- input: !!python/object/apply:os.getcwd []", "YAML tag"),
        (
            "a.yaml",
            "".join(f"k{n}: &a{n} [{f'*a{n - 1},' * 9 * bool(n)}1]\n" for n in range(12)),
            "aliases",
        ),
        ("a.yaml", f"- expected: &a {'x' * 100_000}\n  input: [{'*a,' * 1100}]", "aliases"),
        (
            "a.yaml",
            f"- {{&a {'x' * 1000}: 1}}\n- &b [{'{*a : 1},' * 400}]\n- [{'*b,' * 400}]",
            "aliases",
        ),
        ("a.yaml", "&a [*a]", "nested too deeply"),
        ("a.xls", "", r"one of \.csv"),
        ("a.xlsx", CLEAN, "not an XLSX workbook"),
        ("a.csv", b"\x89PNG\0\0", "not utf-8 text"),
        ("a.csv", "input,expected,attachments\nq,a,none.png", "line 2.*none.png does not exist"),
        ("a.csv", "input,expected,attachments\nq,a,../a.png", "outside"),
        ("a.csv", "input,expected,attachments\nq,a,.env", "hidden"),
        ("a.yaml", "- {input: q, expected: a, attachments: 4}", "must be a path"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(load, name, data, cause):
    with pytest.raises(ConfigError, match=f"{name}.*{cause}"):
        load(name, data)


@pytest.mark.parametrize(("encoding", "city"), [("cp1250", "Łódź"), ("shift_jis", "東京")])
def test_another_encoding_can_be_named(load, encoding, city):
    data = f"input,expected\nq,a\nWhere?,{city}\n".encode(encoding)
    assert load("a.csv", data, encoding=encoding)[1].expected == city


def test_an_unknown_encoding_is_named(load):
    with pytest.raises(ConfigError, match="no text encoding called 'ansi-x'"):
        load("a.csv", CLEAN, encoding="ansi-x")


def test_yaml_keeps_text_that_looks_like_something_else(load):
    written = ["no", "12:30", "2024-03-15", "0x10", "'4'", "4", "true", "{ok: no, n: 1.5}"]
    cases = load("a.yaml", "".join(f"- input: q\n  expected: {text}\n" for text in written))
    read = ["no", "12:30", "2024-03-15", "0x10", "4", 4, True, {"ok": "no", "n": 1.5}]
    assert [case.expected for case in cases] == read


def test_ids_tools_and_other_columns_are_read_from_cells(load):
    text = 'ID,input,expected,tools,Topic\n7,q,"{""a"": 1}","find, refund",money\n8,r,,[],none'
    assert load("a.csv", text) == [
        Case("q", '{"a": 1}', "7", ["find", "refund"], {"Topic": "money"}),
        Case("r", None, "8", [], {"Topic": "none"}),
    ]


def test_a_very_long_cell_is_read(load):
    assert len(load("a.csv", f"input,expected\n{'x' * 300_000},y")[0].input) == 300_000


CELL = st.text(st.characters(codec="utf-8", exclude_characters="\r")).map(lambda text: f"<{text}>")


@example([("<>", "<\x91>")], ",")
@given(st.lists(st.tuples(CELL, CELL), min_size=1), st.sampled_from(",;\t"))
def test_whatever_a_csv_writer_saves_comes_back(load, rows, delimiter):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows([("input", "expected"), *rows])
    assert load("a.csv", file.getvalue()) == [Case(*row) for row in rows]


PIECES = ["input", "expected", "tools", "cases", "<<", "&a ", "*a", "- ", ": ", "? ", "1", "é"]


@given(
    st.sampled_from(["a.csv", "a.jsonl", "a.json", "a.yaml"]),
    st.binary() | st.lists(st.sampled_from([*PIECES, *'",;\n []{}!\0'])).map("".join),
)
def test_any_file_gives_cases_or_a_config_error(load, name, data):
    try:
        cases = load(name, data)
    except ConfigError:
        return
    assert all(case.input.strip() for case in cases)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", "- {input: q, expected: 3.10}"),
        ("a.yaml", "- {input: q, expected: [3.10, Python]}"),
        ("a.jsonl", '{"input": "q", "expected": 3.10}'),
        ("a.csv", "input,expected\nq,3.10"),
    ],
)
async def test_expected_number_keeps_trailing_zero(load, name, text):
    agent = Agent(ScriptedAdapter(["Python 3.1", "Python 3.10"]))
    report = await evaluate(agent, load(name, text), repeats=2, concurrency=1)
    assert [trial.status for trial in report.trials] == ["failed", "passed"]


async def test_nested_number_with_trailing_zero_is_still_a_number(load):
    (case,) = load(
        "a.yaml", "- {input: q, id: 1.10, expected: {price: 4.50, version: 3.10}, w: 0.50}"
    )
    assert (case.id, case.metadata) == ("1.10", {"w": 0.5})
    report = await evaluate(Agent(ScriptedAdapter(['{"price": 4.5, "version": "3.10"}'])), [case])
    assert report.passed == 1


def save_workbook(workbook):
    workbook.save(file := io.BytesIO())
    return file.getvalue()


def test_xlsx_skips_titles_empty_rows_and_other_sheets_and_fills_merged_cells(load):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on the cases"])
    sheet, hidden_sheet = workbook.create_sheet("Cases"), workbook.create_sheet("Old")
    rows = [["March"], [], [None, "Input", "Expected "], [None, "a", "yes"], [None, "b"], []]
    for row in [*rows, [None, "c", 4]]:
        sheet.append(row)
        hidden_sheet.append(row)
    sheet.merge_cells("C4:C5")
    hidden_sheet.sheet_state = "hidden"
    expected = [Case("a", "yes"), Case("b", "yes"), Case("c", "4")]
    assert load("a.XLSX", save_workbook(workbook)) == expected
    sheet["B5"] = None
    sheet["D5"] = "note"
    with pytest.raises(ConfigError, match="row 5 of the sheet 'Cases' has no input"):
        load("a.xlsx", save_workbook(workbook))


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (3.1, "0.00", "3.10"),
        (3.14159, "0.00", "3.14159"),
        (0.1 + 0.2, "General", "0.3"),
        (7, "000", "007"),
        (1200, '#,##0.00 "€"', "1200.00"),
        (0.15, "0%", "15%"),
        (True, "General", "true"),
        ("a_x000D_\nb", "General", "a\nb"),
        (date(2026, 3, 15), "d/m/yy", "2026-03-15"),
        (time(12, 30), "h:mm", "12:30"),
    ],
)
def test_xlsx_cell_is_read_as_text(load, value, number_format, expected):
    workbook = openpyxl.Workbook()
    workbook.active.append(["input", "expected"])
    workbook.active.append(["q", value])
    workbook.active["B2"].number_format = number_format
    assert load("a.xlsx", save_workbook(workbook)) == [Case("q", expected)]


def test_xlsx_east_asian_date_is_not_a_serial_number(load):
    workbook = openpyxl.Workbook()
    workbook.active.append(["input", "expected"])
    workbook.active.append(["q", 46000])
    workbook.active["B2"].number_format = "0"
    workbook.active["B2"]._style.numFmtId = 31
    assert load("a.xlsx", save_workbook(workbook)) == [Case("q", "2025-12-09")]


@pytest.mark.parametrize("row", [["q", "=1+1"], ["=A3", "=B3"]])
def test_xlsx_formula_without_a_saved_result_is_refused(load, row):
    workbook = openpyxl.Workbook()
    for cells in (["input", "expected"], row, ["r", "s"]):
        workbook.active.append(cells)
    with pytest.raises(ConfigError, match=r"row 2 .* formula with no saved result"):
        load("a.xlsx", save_workbook(workbook))


def test_xlsx_limits_apply_to_uncompressed_size_and_cell_count(load, monkeypatch):
    workbook = openpyxl.Workbook()
    for row in range(1, 400):
        workbook.active.cell(row, 16_384, "x")
    monkeypatch.setattr("agentskit.eval._xlsx._MAX_CELL_COUNT", 50_000)
    with pytest.raises(ConfigError, match="spans over 50,000 cells"):
        load("a.xlsx", save_workbook(workbook))
    with zipfile.ZipFile(
        file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1
    ) as archive:
        archive.writestr("any/part.xml", bytes(101 << 20))
    with pytest.raises(ConfigError, match="over 100 MB when uncompressed"):
        load("a.xlsx", file.getvalue())


async def test_attachments_reach_the_model_and_reports_store_only_digests(tmp_path):
    (tmp_path / "scans").mkdir()
    (tmp_path / "scans/a.PNG").write_bytes(b"picture")
    (tmp_path / "b, final.pdf").write_bytes(b"document")
    rows = ["input;expected;Attachments", "Total?;4;scans\\a.PNG", "Total?;4;b, final.pdf"]
    (tmp_path / "cases.csv").write_text("\n".join(rows))
    cases = [
        *load_cases(tmp_path / "cases.csv"),
        Case("q", 4, attachments=[tmp_path / "scans/a.PNG"]),
    ]
    adapter = ScriptedAdapter(lambda _: "4")
    report = await evaluate(Agent(adapter), cases, concurrency=1)
    image, document = Image(b"picture"), File(b"document", name="b, final.pdf")
    assert [request.messages[0].parts[1] for request in adapter.requests] == [
        image,
        document,
        image,
    ]

    report.save(tmp_path / "report.json")
    baseline = Report.load(tmp_path / "report.json")
    assert baseline.trials[1].case.attachments[0].startswith("b, final.pdf ")
    reordered = await evaluate(Agent(adapter), cases[::-1])
    assert [trial.case.id for trial in reordered.trials][::-1] == [
        trial.case.id for trial in baseline.trials
    ]


@settings(max_examples=40)
@given(st.integers(0, 2000), st.binary(max_size=4))
def test_damaged_worksheet_gives_cases_or_a_config_error(load, offset, replacement):
    workbook = openpyxl.Workbook()
    for row in [["input", "expected"], ["a", 1.5], ["b"]]:
        workbook.active.append(row)
    workbook.active.merge_cells("B2:B3")
    source = zipfile.ZipFile(io.BytesIO(save_workbook(workbook)))
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name in source.namelist():
            data = bytearray(source.read(name))
            if name.endswith("sheet1.xml"):
                data[offset % len(data) : offset % len(data) + 1] = replacement
            archive.writestr(name, data)
    try:
        cases = load("a.xlsx", file.getvalue())
    except ConfigError:
        return
    assert all(case.input.strip() for case in cases)


def test_a_code_page_is_refused_and_not_misread(tmp_path):
    (path := tmp_path / "cases.csv").write_bytes(
        ("input,expected\n" + "Привет как дела,Хорошо").encode("cp1251")
    )
    with pytest.raises(ConfigError, match="line 2 is not utf-8 text"):
        load_cases(path)
