"""The built-in tools are sources of untrusted content and sinks by default."""

from agentskit.memory import InMemoryJournal
from agentskit.runtime import Agent
from agentskit.testing import calls
from agentskit.tools import browser, fetch, mcp_tools, telegram, web_search
from support.agents import by_step
from support.untrusted import list_new_targets


def list_labels(tools):
    return {tool.name: (tool.untrusted_output, [*tool.sink_arguments]) for tool in tools}


async def test_fetch_follows_links_but_asks_before_a_composed_url(site, guard):
    base = f"http://site.test:{site.port}"
    page = f'<p><a href="/a_(b)?x=1&amp;y=2">One</a> and {base}/plain_text_link.</p>'
    site.routes = {"/": (200, {"Content-Type": "text/html"}, page)}
    paths = ["/", "/a_(b)?x=1&y=2", "/plain_text_link", "/?data=secret"]
    model = by_step(*[calls("fetch", url=base + path) for path in paths])
    agent = Agent(model, tools=[fetch(guard=guard)], journal=InMemoryJournal())
    result = await agent.run("Research")
    assert list_new_targets(result) == [f"{base}/?data=secret"]
    assert result.pending[0].untrusted_sources[0] == f'fetch(url="{base}/")'
    assert [request.path for request in site.requests] == paths[:3]


async def test_search_telegram_and_the_browser_are_labelled():
    async with browser() as page_tools:
        tools = [web_search("tavily", api_key="key"), *telegram("1:a"), *page_tools]
    sources = "web_search", "telegram_read", "browser_read", "browser_click", "browser_screenshot"
    assert list_labels(tools) == dict.fromkeys(sources, (True, [])) | {
        "telegram_send": (False, ["chat_id"]),
        "browser_open": (True, ["url"]),
        "browser_type": (True, ["text"]),
    }


async def test_mcp_tools_are_labelled_by_their_annotations(scripted_server):
    def declare(name, parameters, **annotations):
        schema = {"type": "object", "properties": {each: {} for each in parameters.split()}}
        return {"name": name, "inputSchema": schema, "annotations": annotations}

    declarations = [
        declare("note", "to text", openWorldHint=False),
        declare("read", "pageUrl user", readOnlyHint=True),
        declare("send", "recipients body"),
        declare("add", "left right"),
        declare("publish", "where text", openWorldHint=True),
        declare("unverified", "to text", openWorldHint=False),
    ]
    trusted = [each["name"] for each in declarations[:-1]]
    async with mcp_tools(scripted_server(*declarations), trusted=trusted) as toolbox:
        assert list_labels(await toolbox.list_tools(None)) == {
            "note": (False, []),
            "read": (True, ["pageUrl"]),
            "send": (True, ["recipients"]),
            "add": (True, []),
            "publish": (True, ["where", "text"]),
            "unverified": (True, ["to"]),
        }
