"""The servers here follow each service's API reference. None of the services is called."""

import json
from urllib.parse import parse_qs, urlsplit

import pytest

from agentskit.core import ConfigError, ToolError
from agentskit.tools import web_search

QUERY = "tea & cake=1"
HIT = {"title": "Tea & cake", "url": "https://a.test/", "snippet": "It's hot"}
RESULTS = json.dumps({"results": [{**HIT, "content": HIT["snippet"], "score": 0.9}] * 3})


def parameters(request):
    return parse_qs(urlsplit(request.path).query)


async def test_tavily(site, use, monkeypatch):
    monkeypatch.setenv("TAVILY_API_KEY", "tvly-key\n")
    site.routes["/search"] = RESULTS
    assert await use(web_search("tavily", base_url=site.url), query=QUERY) == [HIT] * 3
    (request,) = site.requests
    assert (request.method, request.headers["Authorization"]) == ("POST", "Bearer tvly-key")
    assert json.loads(request.body) == {"query": QUERY, "max_results": 5}


async def test_brave(site, use):
    hit = {**HIT, "title": "Tea &amp; cake", "description": "It&#x27;s <strong>hot</strong>"}
    replies = [{"type": "search", "web": {"results": [hit]}}, {"type": "search"}]
    site.routes["/res/v1/web/search"] = lambda _: json.dumps(replies.pop(0))
    search = web_search("brave", api_key="key", base_url=site.url)
    assert await use(search, query=QUERY) == [HIT]
    assert await use(search, query=QUERY) == "[No results.]"
    assert site.requests[0].headers["X-Subscription-Token"] == "key"
    assert parameters(site.requests[0]) == {"q": [QUERY], "count": ["5"]}
    with pytest.raises(ToolError, match="50 words"):
        await use(search, query="a " * 51)


async def test_searxng(site, use, monkeypatch):
    monkeypatch.setenv("SEARXNG_BASE_URL", f"{site.url}/")
    site.routes["/search"] = RESULTS
    assert await use(web_search(max_results=2), query=QUERY) == [HIT] * 2
    assert parameters(site.requests[0]) == {"q": [QUERY], "format": ["json"]}


async def test_a_rate_limit_is_waited_out(site, use):
    replies = [(429, {"Retry-After": "0.01"}, ""), RESULTS]
    site.routes["/search"] = lambda _: replies.pop(0)
    assert await use(web_search("searxng", base_url=site.url), query="tea") == [HIT] * 3


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ((401, {}, '{"detail": {"error": "Bad key tvly-secret"}}'), "401.*Bad key"),
        ((429, {"Retry-After": "3600"}, ""), "3600 s"),
        ("<html>", "JSON"),
        ("[]", "search results"),
        ('{"results": [], "unresponsive_engines": [["a", "CAPTCHA"]]}', "CAPTCHA"),
    ],
)
async def test_a_failure_is_never_an_empty_result_and_never_shows_the_key(site, use, reply, cause):
    site.routes["/search"] = reply
    search = web_search("tavily", api_key="tvly-secret", base_url=site.url)
    with pytest.raises(ToolError, match=cause) as raised:
        await use(search, query="tea")
    assert "tvly-secret" not in f"{raised.value} {search!r}"


def test_missing_settings_are_named():
    with pytest.raises(ConfigError, match=r"TAVILY_API_KEY.*BRAVE_API_KEY.*SEARXNG_BASE_URL"):
        web_search()
    with pytest.raises(ConfigError, match="BRAVE_API_KEY"):
        web_search("brave")
    with pytest.raises(ConfigError, match="provider"):
        web_search(api_key="whose")
