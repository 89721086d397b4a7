"""Asks ripgrep which files may match. It may name too many, but must miss none."""

import os
import shutil
import subprocess
import time

import regex

from ._tree import Tree

_OPTIONS = [
    *["--files-with-matches", "--null", "--hidden", "--no-messages", "--no-config"],
    *["--no-require-git", "--no-ignore-dot", "--no-ignore-exclude", "--no-ignore-global"],
    *["--no-ignore-parent", "--no-ignore-messages", "--glob=!.git", "--path-separator=/"],
]
_TOKEN = regex.compile(r"\\[pP](?:\{.*?\}|.)|\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*+\]|[$^.]|\{ ")
# Selects the files that have a NUL or invalid UTF-8, which ripgrep does not decode as we do.
_NOT_UTF8 = ["--text", "--invert-match", "--regexp", r"^[^\x00]*$"]


def candidates(tree: Tree, pattern: str, any_case: bool, seconds: float) -> list[str] | None:
    """Paths from the root, in order; `None` if ripgrep is missing or cannot read the pattern."""
    if (program := shutil.which("rg")) is None or "\0" in pattern:
        return None
    line = [program, *_OPTIONS, "--ignore-case" if any_case else "--case-sensitive"]
    if tree.outer_rules() == [""]:  # Or it would read all of a subfolder's node_modules.
        line.append("--ignore-file=.gitignore")
    deadline, output = time.monotonic() + seconds, b""
    for query in (["--regexp", _TOKEN.sub(_widened, pattern)], _NOT_UTF8):
        try:
            process = subprocess.run(
                [*line, *query, f"./{tree.start}"],
                cwd=tree.root,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=deadline - time.monotonic(),
            )
        except subprocess.TimeoutExpired:
            raise TimeoutError from None
        if process.stderr or process.returncode < 0:  # It has no look-around or backreferences.
            return None
        output += process.stdout
    return sorted({path.removeprefix("./") for path in os.fsdecode(output).split("\0")[:-1]})


def _widened(found: regex.Match[str]) -> str:
    """A token of a pattern, changed where ripgrep would match less with it than we do."""
    token = found[0]
    if token in ("^", "$", r"\A", r"\Z", r"\z"):  # Its lines end only at LF.
        return r"(?:^|\r)" if token in ("^", r"\A") else r"(?:$|\r)"
    if token in (r"\<", r"\>", "{ "):  # To it these are the edges of a word, and a count.
        return regex.escape(token.lstrip("\\"), literal_spaces=True)
    if token[0] == "[" and regex.search(r"\[|--|&&|~~", token[1:]):  # It reads these otherwise.
        return "."
    return token
