"""Tools that drive a browser."""

import os
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial
from typing import Any

from agentskit.core import Tool

from ._blocks import Home, block
from ._extras import require
from ._guard import AddressGuard


@block
async def browser(
    *,
    guard: AddressGuard | None = None,
    executable: str | os.PathLike[str] | None = None,
    timeout: float = 30,
    chromium_sandbox: bool | None = None,
) -> AsyncIterator[list[Tool]]:
    """Tools to open, read, click, type and take screenshots, for as long as the block lasts.

    Headless Chromium starts at the first call. Each session, or each run without one, has pages
    and cookies of its own. Use `async with`, or a plain `with` around `run_sync`.

    Args:
        guard: Asked before every connection that a page makes.
        executable: By default AGENTSKIT_BROWSER, then Chromium or Chrome on PATH, then the
            Chromium that Playwright installed.
        timeout: Seconds for one call.
        chromium_sandbox: Chromium's own protection. It is on except for root, whom it refuses.
    """
    require("browser")
    from ._chromium import Chromium
    from ._page_tools import PageTools
    from ._proxy import GuardedProxy

    async with GuardedProxy(guard or AddressGuard()) as proxy:
        chromium = Chromium(executable, proxy.url, chromium_sandbox)
        try:
            home = Home()
            tools: list[Any] = PageTools(chromium, proxy.refusals, timeout).tools()
            yield [replace(one, function=partial(home.run, one.function)) for one in tools]
        finally:
            await chromium.aclose()
