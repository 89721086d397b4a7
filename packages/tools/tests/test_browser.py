import asyncio
import re
import uuid

import psutil
import pytest
import pytest_asyncio
from hypothesis import given
from hypothesis import strategies as st

from agentskit.core import ConfigError, ToolContext, ToolError
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import browser
from agentskit.tools._proxy import GuardedProxy
from support.processes import gone
from support.programs import program

on_the_browsers_loop = pytest.mark.asyncio(loop_scope="module")

FORM = """<title>Shop</title><form action="/found"><input name=q aria-label=Query>
<select name=size aria-label=Size><option value=s>Small<option value=l>Large</select></form>
<button onclick="this.textContent = 'Added ' + 2 * 3">Add</button>
<a href=/found target=_blank>More</a>"""


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def tools(guard):
    program("chromium", "apt-get install chromium")
    async with browser(guard=guard) as tools:
        yield tools


@pytest.fixture
def act(tools, use, site):
    own = uuid.uuid4().hex

    def call(name, session=own, **arguments):
        if arguments.get("url", "").startswith("/"):
            arguments["url"] = f"http://site.test:{site.port}{arguments['url']}"
        return use(tools, f"browser_{name}", ToolContext(session=session), **arguments)

    return call


def ref(page, label):
    return re.search(rf'"{label}".*?\[ref=(\w+)\]', page)[1]


@on_the_browsers_loop
async def test_a_page_is_opened_clicked_filled_in_and_pictured(site, act):
    site.routes = {"/": FORM, "/found": lambda request: f"<h1>Asked {request.path}</h1>"}
    page = await act("open", url="/")
    assert page.startswith("Shop (http://site.test")
    assert "Added 6" in await act("click", ref=ref(page, "Add"))
    assert (await act("screenshot")).data.startswith(b"\x89PNG")
    await act("type", ref=ref(page, "Size"), text="Large")
    found = await act("type", ref=ref(page, "Query"), text="tea", submit=True)
    assert "Asked /found?q=tea&size=l" in found
    assert await act("read") == found
    with pytest.raises(ToolError, match="current refs"):
        await act("click", ref="e999")


@on_the_browsers_loop
async def test_a_link_to_a_new_tab_is_followed(site, act):
    site.routes = {"/": FORM, "/found": "<h1>Second tab</h1>"}
    assert "Second tab" in await act("click", ref=ref(await act("open", url="/"), "More"))


@on_the_browsers_loop
async def test_nothing_that_a_page_does_reaches_a_private_address(site, act):
    inner, literal = f"//inner.test:{site.port}/private", f"//127.0.0.1:{site.port}/private"
    site.routes = {
        "/away": (302, {"Location": inner}, ""),
        "/": f"""<img src={inner}><iframe src={literal}></iframe><a href={inner}>In</a><script>
            const socket = new Promise(end => new WebSocket("ws:{inner}").onclose = end);
            Promise.allSettled([socket, fetch("{literal}"), fetch("/away")])
                .then(() => document.title = "tried")</script>""",
    }
    page = await act("open", url="/")
    while not page.startswith("tried"):
        page = await act("read")
    with pytest.raises(ToolError, match="not a public address"):
        await act("click", ref=ref(page, "In"))
    for url, cause in {"/away": "public", f"http:{literal}": "public", "file:///a": "Only"}.items():
        with pytest.raises(ToolError, match=cause):
            await act("open", url=url)
    assert "/private" not in [request.path for request in site.requests]


@on_the_browsers_loop
async def test_sessions_share_neither_pages_nor_cookies(site, act):
    site.routes["/in"] = (200, {"Set-Cookie": "user=first"}, "Welcome")
    site.routes["/me"] = lambda request: f"<p>Cookie {request.headers['Cookie']}"
    await act("open", url="/in")
    with pytest.raises(ToolError, match="No page is open"):
        await act("read", session="other")
    assert "Cookie None" in await act("open", session="other", url="/me")
    assert "Cookie user=first" in await act("open", url="/me")


async def test_leaving_the_block_ends_the_browser(site, guard, use):
    program("chromium", "apt-get install chromium")
    before = set(psutil.Process().children())  # The other tests' browser starts processes too.
    async with browser(guard=guard) as tools:
        page = await use(tools, "browser_open", url=f"http://site.test:{site.port}/")
        (driver,) = set(psutil.Process().children()) - before
        started = driver.children(recursive=True)
    assert page.startswith("[HTTP 404]")
    assert started
    for process in [driver, *started]:
        await gone(process.pid)


async def test_a_missing_browser_is_named(guard, use, tmp_path):
    async with browser(guard=guard, executable=tmp_path / "none") as tools:
        with pytest.raises(ConfigError, match="AGENTSKIT_BROWSER"):
            await use(tools, "browser_read")


@given(
    st.sampled_from([b"", b"\5\1\0", b"\5\1\0\5\1\0", b"\5\1\0\5\1\0\3"]), st.binary(max_size=24)
)
def test_the_proxy_grants_no_garbled_request(start, rest):
    class RefusesAll:
        async def resolve(self, host):
            raise ToolError("No.")

    async def send():
        async with GuardedProxy(RefusesAll()) as proxy:
            reader, writer = await asyncio.open_connection("127.0.0.1", proxy.url.split(":")[2])
            writer.write(start + rest)
            writer.write_eof()
            reply = await reader.read()
            writer.close()
            return reply

    assert asyncio.run(send())[:4] in (b"", b"\5\0", b"\5\0\5\2")


def test_a_blocking_program_browses_inside_a_plain_with(guard, site):
    program("chromium", "apt-get install chromium")
    site.routes["/"] = FORM
    model = ScriptedAdapter([calls("browser_open", url=f"http://site.test:{site.port}/"), "Ok"])
    with browser(guard=guard) as tools:
        result = Agent(model, tools=tools).run_sync("Go")
    assert result.messages[2].parts[0].text.startswith("Shop")
