import asyncio
import runpy
from collections import defaultdict
from contextlib import AsyncExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright

from agentskit.builder import _page
from agentskit.core import Tool
from agentskit.flow import Catalog
from agentskit.testing import ScriptedAdapter, calls
from support.browser import Tab
from support.builder import builder
from support.programs import program

PACKAGE = Path(__file__).parents[1]


@pytest.fixture
def world(tmp_path):
    """A model that answers by a node's prompt: from `replies`, or else "<prompt> says hi".

    "held" waits for `release`, and "payer" calls the gated tool `pay` first.
    """
    world = SimpleNamespace(asked=[], paid=[], replies=defaultdict(list), release=asyncio.Event())

    async def reply(request):
        world.asked.append(request.system)
        if request.system == "held":
            await world.release.wait()
        if request.system == "payer" and len(request.messages) == 1:
            return calls("pay", cents=5)
        scripted = world.replies[request.system]
        return scripted.pop(0) if scripted else f"{request.system} says hi"

    async def pay(arguments, context):
        world.paid.append(arguments)

    tool = Tool("pay", "Pays.", function=pay, requires_confirmation=lambda call, context: True)
    world.db = tmp_path / "builder.db"
    world.catalog = Catalog([ScriptedAdapter(reply)], [tool])
    world.serve = lambda **options: builder(
        world.catalog, world.db, **{"pricing": lambda _, usage: usage.total_tokens / 60, **options}
    )
    return world


@pytest.fixture
async def api(world):
    async with world.serve() as client:
        yield client


@pytest.fixture(scope="module")
def npm():
    """npm's path, once the page is built from today's sources."""
    path = program("npm", "apt install npm")
    build_bundle = runpy.run_path(str(PACKAGE.parent / "web/hatch_build.py"))["build_bundle"]
    build_bundle(PACKAGE.parent / "web/markdown", _page.RENDERER_DIRECTORY)
    build_bundle(PACKAGE / "page", _page.STATIC)
    return path


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser(npm):
    path = program("chromium", "apt install chromium")
    async with async_playwright() as driver:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield await driver.chromium.launch(executable_path=path, args=[only_loopback])


@pytest_asyncio.fixture(loop_scope="module")
async def visit(browser):
    """Opens a tab, and at the end checks that it raised nothing and broke no content policy."""
    faults = []
    async with AsyncExitStack() as stack:

        async def visit(url, **options):
            page = await browser.new_page(viewport={"width": 1440, "height": 900}, **options)
            await stack.enter_async_context(page)
            page.on("pageerror", faults.append)
            page.on("console", lambda line: "Security Policy" in line.text and faults.append(line))
            page.on("dialog", lambda dialog: dialog.accept())
            await page.goto(url)
            return Tab(page)

        yield visit
    assert not faults
