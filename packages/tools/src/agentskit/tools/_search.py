"""A tool that searches the web."""

import html
import os
import re
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from agentskit.core import ConfigError, Tool, ToolError

from ._extras import preload_modules, require
from ._function import tool

_SNIPPET = 900
_MOST_RESULTS = 20


class _Engine(NamedTuple):
    title: str
    variable: str
    base_url: str
    method: str
    path: str
    request: Callable[[str, int, str], dict[str, Any]]
    hits: Callable[[Any], list[tuple[str, str, str]]]


def _results(answer: Any) -> list[tuple[str, str, str]]:
    # SearXNG answers 200 even when every engine behind it has failed.
    if not answer["results"] and (failures := answer.get("unresponsive_engines")):
        raise ToolError(f"The search engines did not answer: {failures}")
    return [(h.get("title") or "", h["url"], h.get("content") or "") for h in answer["results"]]


def _brave_results(answer: Any) -> list[tuple[str, str, str]]:
    def plain(markup: str | None) -> str:
        return html.unescape(re.sub(r"</?strong>", "", markup or ""))

    hits = (answer.get("web") or {}).get("results", [])  # With no match there is no "web".
    return [(plain(hit["title"]), hit["url"], plain(hit.get("description"))) for hit in hits]


_ENGINES = {
    "tavily": _Engine(
        "Tavily",
        "TAVILY_API_KEY",
        "https://api.tavily.com",
        "POST",
        "/search",
        lambda query, count, key: {
            "json": {"query": query, "max_results": count},
            "headers": {"Authorization": f"Bearer {key}"},
        },
        _results,
    ),
    "brave": _Engine(
        "Brave Search",
        "BRAVE_API_KEY",
        "https://api.search.brave.com",
        "GET",
        "/res/v1/web/search",
        lambda query, count, key: {
            "params": {"q": query, "count": count},
            "headers": {"X-Subscription-Token": key, "Accept": "application/json"},
        },
        _brave_results,
    ),
    "searxng": _Engine(
        "SearXNG (whose search.formats must include json)",
        "SEARXNG_BASE_URL",
        "",
        "GET",
        "/search",
        lambda query, count, key: {"params": {"q": query, "format": "json"}},
        _results,
    ),
}


def web_search(
    provider: Literal["tavily", "brave", "searxng"] | None = None,
    *,
    api_key: str | None = None,
    base_url: str | None = None,
    max_results: int = 5,
    timeout: float = 30,
) -> Tool:
    """The tool `web_search`, which gives each hit's title, URL and snippet.

    What is not given is read now from TAVILY_API_KEY, BRAVE_API_KEY or SEARXNG_BASE_URL. With no
    provider named, the first of those that is set chooses it.
    """
    require("web")
    if provider is None and (api_key or base_url):  # A key must not go to the wrong company.
        raise ConfigError('Name the provider too, as in web_search("tavily", api_key=...).')
    configured = (name for name, engine in _ENGINES.items() if os.environ.get(engine.variable))
    first_configured = next(configured, "")
    engine = _ENGINES.get(provider or first_configured)
    if engine is None:
        choices = ", ".join(f"{name!r} ({engine.variable})" for name, engine in _ENGINES.items())
        raise ConfigError(f"Name a search provider or set its variable: {choices}.")
    setting, hosted = os.environ.get(engine.variable, ""), bool(engine.base_url)
    key = (api_key or setting).strip() if hosted else ""
    address = base_url or engine.base_url or setting
    if not (key if hosted else address):
        raise ConfigError(f"Set {engine.variable}, or pass {'api_key' if hosted else 'base_url'}=.")
    if not 1 <= max_results <= _MOST_RESULTS:
        raise ConfigError(f"max_results must be between 1 and {_MOST_RESULTS}.")
    url = address.rstrip("/").removesuffix(engine.path) + engine.path

    @tool(name="web_search", retry_safe=True, untrusted_output=True)
    async def search(query: str) -> list[dict[str, str]] | str:
        """Search the web."""
        await preload_modules("._http")
        from ._http import call_api

        if not query.strip() or len(query) > 400 or len(query.split()) > 50:
            raise ToolError("Give a query of 1 to 50 words, and at most 400 characters.")
        request = engine.request(query, max_results, key)
        answer = await call_api(
            engine.title, engine.method, url, secret=key, timeout=timeout, **request
        )
        try:
            hits = engine.hits(answer)[:max_results]
        except LookupError, TypeError, AttributeError:
            raise ToolError(f"{engine.title} did not answer with search results.") from None
        found = [
            {"title": title, "url": at, "snippet": text[:_SNIPPET]} for title, at, text in hits
        ]
        return found or "[No results.]"

    return search
