"""Runs the Python examples of every Markdown page, in order, in an empty folder.

`adapter_for` gives a scripted model. Three kinds of HTML comment steer a page:

    <!-- model: [calls("refund", order=7), "Done."] -->    the replies, from here on
    <!-- setup: CODE -->                                   code that the reader need not see
    <!-- not run: REASON -->                               the next example is only compiled
"""

import ast
import asyncio
import inspect
import re
import sys
import textwrap
import types
from pathlib import Path

import pytest

import agentskit.adapters
from agentskit.testing import ScriptedAdapter, calls

ROOT = Path(__file__).parent.parent
PIECE = re.compile(r"<!-- (model|setup|not run):(.*?)-->|^```python\n(.*?)^```", re.S | re.M)
PATTERNS = ["*.md", "docs/**/*.md", "packages/*/README.md"]
PAGES = sorted(
    page
    for pattern in PATTERNS
    for page in ROOT.glob(pattern)
    if "```python" in page.read_text("utf-8") and page.name != "tutorial.md"  # test_tutorial.py
)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_examples_run(page, tmp_path, monkeypatch, request):
    replies = []
    model = ScriptedAdapter(lambda _: replies.pop(0) if replies else "Hello!")
    monkeypatch.setattr(agentskit.adapters, "adapter_for", lambda *_, **__: model)
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("example")
    module.fixture = request.getfixturevalue  # lets a setup comment start a real server
    monkeypatch.setitem(sys.modules, "example", module)

    skip_next = False
    with asyncio.Runner() as runner:
        for kind, comment, example in PIECE.findall(page.read_text("utf-8")):
            if kind == "model":
                replies[:] = eval(comment.strip(), {"calls": calls})
            elif kind == "not run":
                skip_next = True
            else:
                source = example or textwrap.dedent(comment).strip()
                code = compile(source, str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
                if not skip_next and inspect.iscoroutine(ran := eval(code, vars(module))):
                    runner.run(ran)
                skip_next = False
    assert not replies, "the page scripts replies that no example asks for"
