import asyncio
import codecs
import os
import re
import subprocess
import sys
from contextlib import suppress
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from agentskit.core import ToolError
from agentskit.tools import filesystem
from agentskit.tools._root import Root
from support.programs import program

KEY = "-----BEGIN " + "PRIVATE KEY-----\n" + "A" * 64 + "\nneedle\n"


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def files(root, use):
    tools = filesystem(root, write=True)
    return lambda name, **arguments: use(tools, name, **arguments)


@pytest.fixture(params=["with ripgrep", "without"])
def either_grep(request, monkeypatch):
    if request.param == "without":
        monkeypatch.setattr(
            "agentskit.tools._ripgrep.shutil", SimpleNamespace(which=lambda _: None)
        )
    else:
        program("rg", "apt-get install ripgrep")


def put(root, contents):
    for name, content in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def test_nothing_can_be_written_unless_asked_for():
    assert [one.name for one in filesystem("anywhere")] == ["read_file", "list_files", "grep"]


async def test_a_range_of_lines_is_read(root, files):
    put(root, {"a.txt": "one\ntwo\nthree", "empty": ""})
    assert await files("read_file", path="a.txt", start_line=2, end_line=2) == "two\n"
    assert await files("read_file", path=str(root / "a.txt"), start_line=3, end_line=9) == "three"
    assert "empty" in await files("read_file", path="empty")
    with pytest.raises(ToolError, match="lines 1 to 3"):
        await files("read_file", path="a.txt", start_line=4)


async def test_following_the_notes_reads_all_of_a_long_file(root, files):
    put(root, {"long": (text := "".join(f"line {n}\n" for n in range(6000)))})
    read, line = "", 1
    while "start_line=" in (page := await files("read_file", path="long", start_line=line)):
        body, _, note = page.rpartition("[")
        read, line = read + body, int(note.split("=")[1].rstrip(".]"))
    assert line > 1
    assert read + page == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "utf-16-le"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
async def test_files_as_people_save_them_read_alike(root, files, either_grep, encoding, newline):
    put(root, {"a": f"café{newline}tea{newline}".encode(encoding)})
    assert await files("read_file", path="a") == "café\ntea\n"
    assert await files("grep", pattern="^café$") == "a:1:café"


async def test_what_cannot_be_read_gets_a_clear_answer(root, files):
    put(root, {"pic": b"\x89PNG\0\0", "huge": "text\n" * 2000, "wide": "x" * 50_000})
    os.truncate(root / "huge", 10**10)
    os.mkfifo(root / "pipe")
    (root / "loop").symlink_to("loop")
    causes = {"pic": "binary", "huge": "limit", "pipe": "regular", ".": "folder", "no": "not exist"}
    for path, cause in {**causes, "a\0": "valid path", "loop": "symbolic"}.items():
        with pytest.raises(ToolError, match=cause):
            await files("read_file", path=path)
    assert "is cut here" in await files("read_file", path="wide")


@pytest.mark.parametrize("path", ["../out/a", "link/a", "file", "dangling", "{parent}/out/a"])
async def test_no_tool_leaves_the_root(root, files, either_grep, path):
    put(root.parent, {"out/a": "needle"})
    for name, target in {"link": "out", "file": "out/a", "dangling": "out/new"}.items():
        (root / name).symlink_to(root.parent / target)
    await refused_by_all(files, path.format(parent=root.parent), "outside")
    assert await files("grep", pattern="needle") == "[No matches.]"
    assert "link/a" not in await files("list_files", recursive=True)
    assert [(p.name, p.read_text()) for p in (root.parent / "out").iterdir()] == [("a", "needle")]


@pytest.mark.parametrize("swapped", ["in", "in/a"])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("read_file", {"path": "in/a"}),
        ("list_files", {"path": "in"}),
        ("grep", {"path": "in", "pattern": "."}),
        ("grep", {"path": "in/a", "pattern": "."}),
        ("write_file", {"path": "in/new/b", "content": "x"}),
        ("edit_file", {"path": "in/a", "old": "text", "new": "x"}),
    ],
)
async def test_a_link_planted_during_a_call_leads_nowhere(
    root, files, monkeypatch, swapped, name, arguments
):
    # Sandboxed code that works on the same folder runs beside the file tools, and can do this.
    put(root.parent, {"root/in/a": "text", "in/a": "hush text", "in/hush": ""})
    resolve = Root.resolve

    def resolve_then_swap(self, path):
        real = resolve(self, path)
        (root / swapped).rename(root / "moved")
        (root / swapped).symlink_to(root.parent / swapped)
        return real

    monkeypatch.setattr(Root, "resolve", resolve_then_swap)
    with suppress(ToolError):
        assert "hush" not in await files(name, **arguments)
    outside = {file.name: file.read_text() for file in (root.parent / "in").iterdir()}
    assert outside == {"a": "hush text", "hush": ""}


async def refused_by_all(files, path, cause):
    for name, arguments in {
        "read_file": {},
        "grep": {"pattern": "."},
        "write_file": {"content": "x"},
        "edit_file": {"old": "needle", "new": "x"},
    }.items():
        with pytest.raises(ToolError, match=cause):
            await files(name, path=path, **arguments)


async def test_secrets_are_withheld_by_every_tool(root, files, either_grep):
    names = [
        ".env",
        "app/.ENV.local",
        "prod.env",
        ".ssh/config",
        ".git/config",
        "tls.key",
        "id_rsa",
    ]
    put(root, dict.fromkeys([*names, ".env.example"], "needle"))
    put(root, {"notes.txt": KEY, "account.json": KEY.replace("\n", "\\n")})
    (root / "harmless").symlink_to(".env")
    for path in [*names, "notes.txt", "account.json", "harmless", "app/../.env"]:
        await refused_by_all(files, path, "withheld")
    assert await files("grep", pattern="needle") == ".env.example:1:needle"
    assert not set(names) & set((await files("list_files", recursive=True)).split())


async def test_listing_and_grep_ignore_what_git_ignores(root, files, either_grep):
    git = program("git", "apt-get install git")
    paths = "a.py a.log keep.log build/a build/keep.log src/build src/top top src/a.log src/b.tmp"
    put(root, dict.fromkeys([*paths.split(), "doc/x/y.md", "doc/x/z.md", ".hidden"], "needle"))
    rules = "\ufeff*.log\r\n!keep.log\r\nbuild/\r\n/top\r\n!\r\ndoc/**\r\n!doc/x/\r\n!y.md\r\n"
    put(root, {".gitignore": rules, "src/.gitignore": "!a.log\n*.tmp\n"})
    subprocess.run([git, "init", "-q", root], check=True)
    listing = [git, "ls-files", "--others", "--exclude-per-directory=.gitignore"]
    expected = subprocess.check_output(listing, cwd=root, text=True).split()
    assert (await files("list_files", recursive=True)).split() == expected
    hits = [f"{path}:1:needle" for path in expected if "gitignore" not in path]
    assert (await files("grep", pattern="needle")).split() == hits
    in_src = [hit for hit in hits if hit.startswith("src/")]
    assert (await files("grep", pattern="needle", path="src")).split() == in_src
    assert await files("list_files", path="build") == "build/a\nbuild/keep.log"


PIECES = st.sampled_from([*"ab/*?! #", "**", "/**/", "[ab]", "[^a]", "\\*", "\\ ", "\n", "\n!"])


@given(st.lists(PIECES, max_size=10).map("".join))
def test_any_gitignore_hides_what_git_hides(tmp_path, use, rules):
    git = program("git", "apt-get install git")
    if not (tmp_path / ".git").exists():
        subprocess.run([git, "init", "-q", tmp_path], check=True)
        put(tmp_path, dict.fromkeys(["a/a/b", "a/b", "a/ab", "b", "ab/a", "ba", "*", "a "], ""))
    put(tmp_path, {".gitignore": rules})
    listing = [git, "ls-files", "--others", "--exclude-per-directory=.gitignore"]
    expected = subprocess.check_output(listing, cwd=tmp_path, text=True).removesuffix("\n")
    listed = asyncio.run(use(filesystem(tmp_path), "list_files", recursive=True))
    assert listed == (expected or "[No files.]")


async def test_grep_takes_patterns_as_patterns(root, files, either_grep):
    put(root, {"a": "Room 12\n--version\n", "wide": "x" * 9000 + "pin" + "x" * 9000, "b": b"pin\0"})
    assert await files("grep", pattern=r"room\s\d") == "a:1:Room 12"
    assert await files("grep", pattern="ROOM", path="a") == "[No matches.]"
    assert await files("grep", pattern="--version") == "a:2:--version"
    assert await files("grep", pattern="(?<=Room )12") == "a:1:Room 12"
    assert "pin" in (wide := await files("grep", pattern="pin"))
    assert len(wide) < 400
    with pytest.raises(ToolError, match="backslash"):
        await files("grep", pattern="f(")


async def test_grep_finds_the_same_in_legacy_files_either_way(root, files, either_grep):
    put(root, {"latin": b"name = 'Jos\xe9'\n", "mac": b"one\rtwo\rthree\r"})
    assert (await files("grep", pattern="name = '.*'")).startswith("latin:1:name = 'Jos\ufffd'\n")
    assert (await files("grep", pattern="^two$")).startswith("mac:2:two\n")


@pytest.mark.parametrize("body", ["", "a", "b|a", "a.b", r"a\Wb", "[^a]+", "[$^]+", r"\$.", "é.*"])
@pytest.mark.parametrize("form", ["{}", "^{}", "{}$", "^(?:{})$"])
async def test_ripgrep_changes_no_result(root, files, body, form):
    program("rg", "apt-get install ripgrep")
    texts = [b"a\r\n\r\nb\r\n", b"b\ra\r", b"a\xe9b", b"$^\n", b"ab\n\n", b"\xc3\xa9\xe9\n"]
    put(root, {str(number): text for number, text in enumerate(texts)})
    with patch("shutil.which", return_value=None):
        expected = await files("grep", pattern=form.format(body))
    assert await files("grep", pattern=form.format(body)) == expected


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        (r"[\s\S]b", b"\xe9b"),
        (r"\P{ASCII}", b"\xe9"),
        ("[[:upper:]]X", "ÉX"),
        ("[+--]1", ",1"),
        ("[a&&b]", "a"),
        (r"\<\/p\>", "</p>"),
        ("a = { 2 }", "a = { 2 }"),
        (r"(?<!\s)import", "import"),
        (r"import(?!\s)", "import"),
        (r"\Aimport\Z", "import"),
        (r"\Aimport", "import"),
    ],
)
async def test_grep_finds_every_line_that_matches(root, files, either_grep, pattern, text):
    line = text if isinstance(text, bytes) else text.encode()
    put(root, {"a": b"0\n" + line + b"\n0\n"})
    assert (await files("grep", pattern=pattern)).startswith("a:2:")


async def test_an_empty_file_has_no_line_to_match(root, files, either_grep):
    put(root, {"empty": "", "blank": "\n"})
    assert await files("grep", pattern="^$") == "blank:1:"


async def test_ripgrep_passes_over_what_the_root_ignores_in_a_folder_below(root, files):
    program("rg", "apt-get install ripgrep")
    put(root, {".gitignore": "vendor/\n/app/old\n*.log\n", "lib/.gitignore": "!*.log\n"})
    put(root, dict.fromkeys(["app/a", "app/old", "app/vendor/x/a", "lib/x/a.log"], "pin"))
    run, opened = subprocess.run, []

    def recorded(*arguments, **options):
        opened.append((done := run(*arguments, **options)).stdout)
        return done

    with patch("subprocess.run", recorded):
        assert await files("grep", pattern="pin", path="app") == "app/a:1:pin"
    assert b"".join(opened) == b"./app/a\0"
    assert await files("grep", pattern="pin", path="app/vendor") == "app/vendor/x/a:1:pin"
    assert await files("grep", pattern="pin", path="lib/x") == "lib/x/a.log:1:pin"


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere a folder must be readable to open.")
def test_a_folder_that_cannot_be_listed_can_be_passed_through(root):
    put(root, {"home/ada/a": "pin"})
    (root / "home").chmod(0o111)
    code = f"""
from agentskit.tools import filesystem
read_file, list_files, grep = filesystem({str(root)!r})
print(read_file("home/ada/a"), list_files("home/ada"), grep("pin", "home/ada"))
"""
    # Root may read anything, unless it gives that up.
    humble = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.getuid() == 0 else []
    try:
        said = subprocess.check_output([*humble, sys.executable, "-c", code], text=True)
    finally:
        (root / "home").chmod(0o755)
    assert said.split() == ["pin", "home/ada/a", "home/ada/a:1:pin"]


async def test_files_work_where_folders_cannot_be_held_open(root, files, monkeypatch):
    monkeypatch.setattr(os, "supports_dir_fd", set())  # As on Windows.
    await files("write_file", path="new/a", content="one")
    await files("edit_file", path="new/a", old="one", new="two")
    assert await files("list_files", recursive=True) == "new/a"
    assert await files("grep", pattern="two") == "new/a:1:two"


async def test_a_search_names_a_text_file_that_is_too_large_for_it(root, files, either_grep):
    put(root, {"a": "pin", "big.log": "pin\n" * 50_000, "film": b"pin\0"})
    for name in ("big.log", "film"):
        os.truncate(root / name, 50_000_001)
    assert (await files("grep", pattern="pin")).splitlines() == [
        "a:1:pin",
        "[Not searched: big.log has 50,000,001 bytes; the limit is 50,000,000.]",
    ]


async def test_a_search_that_is_cut_short_says_so(root, files, monkeypatch):
    put(root, {"many": "match\n" * 9000, "slow": "a" * 90 + "!"})
    assert (await files("grep", pattern="match")).endswith("Narrow the pattern or the path.]")
    monkeypatch.setattr("agentskit.tools._grep.SECONDS", 0.1)
    assert "out of time" in await files("grep", pattern="^(a|aa)+$", path="slow")


async def test_an_edit_quoted_with_lf_matches_a_crlf_file_and_keeps_every_other_byte(root, files):
    before = codecs.BOM_UTF8 + b"\r\n" * 9 + b"one\r\ntwo\r\ncaf\xc3\xa9\nlast"
    put(root, {"a": before})
    (root / "a").chmod(0o751)
    diff = await files("edit_file", path="a", old="one\ntwo", new="1\n2\n3")
    assert (root / "a").read_bytes() == before.replace(b"one\r\ntwo", b"1\r\n2\r\n3")
    assert (root / "a").stat().st_mode & 0o777 == 0o751
    assert "@@ -7,7 +7,8 @@\n \n \n \n-one\n-two\n+1\n+2\n+3\n" in diff


LINES = st.text("ab \t\\é\u2028\n", max_size=12)


@given(LINES, LINES, LINES, st.sampled_from(["\n", "\r\n"]), st.sampled_from(["utf-8", "utf-16"]))
def test_an_edit_changes_only_what_it_quotes(tmp_path, use, head, tail, new, newline, encoding):
    def stored(middle):
        return f"\n{head}{middle}{tail}".replace("\n", newline).encode(encoding)

    put(tmp_path, {"a": stored("X\nY")})
    asyncio.run(use(filesystem(tmp_path, write=True), "edit_file", path="a", old="X\nY", new=new))
    assert (tmp_path / "a").read_bytes() == stored(new)


async def test_an_edit_that_is_unclear_changes_nothing(root, files):
    put(root, {"a": "aaa\nb\nb\n"})
    for old, cause in {
        "b": "lines 2 and 3",
        "aa": "more than once",
        "z": "not in",
        "": "empty",
    }.items():
        with pytest.raises(ToolError, match=cause):
            await files("edit_file", path="a", old=old, new="x")
    await files("edit_file", path="a", old="b", new="x", replace_all=True)
    assert (root / "a").read_text() == "aaa\nx\nx\n"


async def test_edits_made_at_once_all_survive(root, files):
    put(root, {"a": "".join(f"<{n}>" for n in range(20))})
    await asyncio.gather(*[files("edit_file", path="a", old=f"<{n}>", new=".") for n in range(20)])
    assert (root / "a").read_text() == "." * 20


async def test_writing_makes_folders_and_keeps_links_and_line_endings(root, files):
    assert await files("write_file", path="x/y/a", content="one\r\n") == "Created x/y/a."
    (root / "link").symlink_to("x/y/a")
    await files("write_file", path="link", content="two\n")
    assert (root / "x/y/a").read_bytes() == b"two\r\n"


async def test_a_failed_write_leaves_the_old_file_and_no_litter(root, files, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    put(root, {"a": "old", "locked": "old"})
    (root / "locked").chmod(0o444)
    with pytest.raises(ToolError, match="read-only"):
        await files("write_file", path="locked", content="new")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ToolError, match="No space"):
        await files("write_file", path="a", content="new")
    assert {file.name: file.read_text() for file in root.iterdir()} == {"a": "old", "locked": "old"}


@pytest.mark.parametrize(
    ("bom", "encoding"),
    [("", "utf-16-be"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-be"), ("\ufeff", "utf-32-le")],
)
async def test_read_write_and_edit_preserve_the_encoding(root, files, bom, encoding):
    put(root, {"a.csv": f"{bom}José;Zürich\r\n".encode(encoding)})
    content = await files("read_file", path="a.csv")
    await files("write_file", path="a.csv", content=f"{content}Ann;Bern\n")
    await files("edit_file", path="a.csv", old="Zürich", new="Genève, 9 €")
    expected = f"{bom}José;Genève, 9 €\r\nAnn;Bern\r\n"
    assert (root / "a.csv").read_bytes() == expected.encode(encoding)


@pytest.mark.parametrize(
    ("word", "encoding"), [("José", "cp1252"), ("Łódź", "cp1250"), ("東京", "shift_jis")]
)
async def test_bytes_of_a_code_page_are_marked_and_never_lost(root, files, word, encoding):
    put(root, {"a": f"{word};old\n".encode(encoding)})
    assert re.search(r"\ufffd.*;old\n\n\[The file is not UTF-8", await files("read_file", path="a"))
    with pytest.raises(ToolError, match="would lose the characters"):
        await files("write_file", path="a", content="new")
    with pytest.raises(ToolError, match="only ASCII"):
        await files("edit_file", path="a", old="old", new="é")
    assert "\ufffd" in await files("edit_file", path="a", old="old", new="new")
    assert (root / "a").read_bytes() == f"{word};new\n".encode(encoding)


@pytest.mark.parametrize(("word", "encoding"), [("表", "shift_jis"), ("功", "big5"), ("乗", "gbk")])
async def test_edit_never_replaces_a_trail_byte(root, files, word, encoding):
    content = f"{word} C:\\data\r\n".encode(encoding)
    put(root, {"a": content})
    with pytest.raises(ToolError, match="inside a two-byte character"):
        await files("edit_file", path="a", old="\\", new="/", replace_all=True)
    assert (root / "a").read_bytes() == content
    await files("edit_file", path="a", old=":\\", new=":/")
    assert (root / "a").read_bytes() == f"{word} C:/data\r\n".encode(encoding)


async def test_ascii_file_with_escape_codes_is_written_as_utf8(root, files):
    put(root, {"log": "\x1b[31mthe build has failed\x1b[0m\n"})
    await files("edit_file", path="log", old="failed", new="✓")
    assert "✓" in (root / "log").read_text("utf-8")


async def test_grep_names_files_that_it_cannot_decode(root, files, either_grep):
    put(root, {"western": "José pin".encode("cp1252"), "picture": b"\x89PNG\0\0"})
    note = "Not fully searched, as binary or not UTF-8: western"
    assert await files("grep", pattern="pin") == f"western:1:Jos\ufffd pin\n[{note}.]"
    assert (await files("grep", pattern="José")).endswith(f"{note}, picture.]")
    assert await files("grep", pattern="José", path="western") == f"[{note}.]"


def apply_diff(diff, lines):
    result, position = [], 0
    for line in diff.split("\n")[2:]:
        if header := re.match(r"@@ -(\d+)(,0)?", line):
            start = int(header[1]) - (not header[2])
            result, position = result + lines[position:start], start
            continue
        if line[0] != "+":
            assert lines[position] == line[1:]
            position += 1
        result += [line[1:]] * (line[0] != "-")
    return result + lines[position:]


FRAGMENTS = st.text("ab\n", max_size=4)


@given(st.lists(st.text("abc\n", max_size=20), min_size=2), FRAGMENTS.filter(bool), FRAGMENTS)
def test_replace_all_equals_str_replace_and_its_diff_applies(tmp_path, use, segments, old, new):
    assume(old != new)
    before = f"\n{old.join(segments)}c\n"
    put(tmp_path, {"a": before.replace("\n", "\r\n")})
    arguments = {"path": "a", "old": old, "new": new, "replace_all": True}
    diff = asyncio.run(use(filesystem(tmp_path, write=True), "edit_file", **arguments))
    after = before.replace(old, new)
    assert (tmp_path / "a").read_bytes() == after.replace("\n", "\r\n").encode()
    assert apply_diff(diff, before.splitlines()) == after.splitlines()


async def test_replace_all_limits_the_file_and_the_diff(root, files):
    put(root, {"a": "x\n" * 50_000})
    with pytest.raises(ToolError, match="larger than 50,000,000 bytes"):
        await files("edit_file", path="a", old="x", new="y" * 2000, replace_all=True)
    summary = await files("edit_file", path="a", old="x", new="y", replace_all=True)
    assert summary == "Edited a between lines 1 and 50000."
