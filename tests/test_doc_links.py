"""Every relative link in the Markdown pages names a file, and a heading of it, that exists."""

import re
from functools import cache

from support.packages import ROOT

PATTERNS = ["*.md", "docs/**/*.md", "examples/*/README.md", "packages/*/README.md"]


@cache
def read_prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.S | re.M)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def list_links(page):
    prose = re.sub(r"`[^`\n]*`", "", read_prose(page))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        yield (page.parent / path).resolve() if path else page, anchor


def test_no_link_is_broken():
    broken_links = [
        f"{page.relative_to(ROOT)}: {target.name}#{anchor}"
        for pattern in PATTERNS
        for page in ROOT.glob(pattern)
        for target, anchor in list_links(page)
        if not target.exists() or (anchor and anchor not in list_anchors(target))
    ]
    assert broken_links == []
