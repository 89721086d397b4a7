"""A tool that reads a URL."""

import asyncio

from agentskit.core import Tool, ToolError
from agentskit.core.threads import run_in_thread

from ._extras import preload_modules, require
from ._function import tool
from ._guard import AddressGuard
from ._pages import PAGE, TextCache, page_of


def fetch(
    *, guard: AddressGuard | None = None, timeout: float = 30, max_bytes: int = 10_000_000
) -> Tool:
    """The tool `fetch`, which gives a page as Markdown, and a PDF or text file as text.

    `guard` is asked before every connection, redirects included. Proxy variables are ignored,
    since a proxy would look names up where the guard cannot see. `timeout` covers the whole
    call, and `max_bytes` counts the body after decompression. No cookie outlives a call.
    A long text is downloaded and converted at `start=0`, and its later parts come from a cache.
    """
    require("web")
    addresses = guard or AddressGuard()
    cache = TextCache()

    @tool(
        name="fetch",
        retry_safe=True,
        timeout=timeout + 5,
        untrusted_output=True,
        sink_arguments=["url"],
    )
    async def read(url: str, start: int = 0) -> str:
        """Read a web page or PDF as text."""
        await preload_modules("._http", "._readable")
        from ._http import download
        from ._readable import extract_text

        url = url.strip() if "://" in url else f"https://{url.strip()}"
        if start and (text := cache.get_text(url)) is not None:
            return page_of(text, start, "fetch")
        cache.remove_text(url)
        try:
            async with asyncio.timeout(timeout):
                response = await download(url, addresses, max_bytes)
                text = await run_in_thread(extract_text, response)
        except TimeoutError:
            raise ToolError(f"{url} could not be read within {timeout:g} s.") from None
        if len(text) > PAGE:
            cache.store_text(url, text)
        if not text.strip():
            return "[There is no text. It may be a scan, or a page that needs JavaScript.]"
        return page_of(text, start, "fetch")

    return read
