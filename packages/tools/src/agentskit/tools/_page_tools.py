"""What a model can do with a page."""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

from playwright.async_api import Error, Locator, Page, Request
from playwright.async_api import TimeoutError as SlowPage

from agentskit.core import Image, Tool, ToolContext, ToolError

from ._chromium import Chromium
from ._function import ToolOptions, tool
from ._pages import page_of

_LAUNCH_SECONDS = 60
_SETTLE_MILLISECONDS = 3000
# Long enough for a click's script to have opened a tab or sent its request.
_REACTION_SECONDS = 0.2


class PageTools:
    """Each action answers with the page's accessibility tree, whose refs name its elements."""

    def __init__(self, chromium: Chromium, refusals: Mapping[str, str], timeout: float) -> None:
        self._chromium, self._refusals, self._timeout = chromium, refusals, timeout

    def tools(self) -> list[Tool]:
        """The five tools."""
        options = ToolOptions(timeout=self._timeout + _LAUNCH_SECONDS, untrusted_output=True)
        return [
            tool(self.browser_open, **options | {"retry_safe": True, "sink_arguments": ["url"]}),
            tool(self.browser_read, **options | {"retry_safe": True}),
            tool(self.browser_click, **options),
            # Any page can read what is typed into it.
            tool(self.browser_type, **options | {"sink_arguments": ["text"]}),
            tool(self.browser_screenshot, **options | {"retry_safe": True}),
        ]

    async def browser_open(self, url: str, caller: ToolContext) -> str:
        """Open a URL in the browser and read the page."""
        url = url.strip() if "://" in url else f"https://{url.strip()}"
        if not url.lower().startswith(("http://", "https://")):
            raise ToolError("Only http:// and https:// URLs can be opened.")
        async with self._page(caller, fresh=True) as page:
            response = await page.goto(url, wait_until="domcontentloaded")
            status = f"[HTTP {response.status}]\n" if response and not response.ok else ""
            return status + await self._after_action(page)

    async def browser_read(self, caller: ToolContext, start: int = 0) -> str:
        """Read the open page again, or further on."""
        async with self._page(caller) as page:
            return await _describe(page, start)

    async def browser_click(self, ref: str, caller: ToolContext) -> str:
        """Click an element, given by its ref on the page, such as e12."""
        async with self._page(caller) as page:
            await (await _element(page, ref)).click()
            return await self._after_action(page)

    async def browser_type(
        self, ref: str, text: str, caller: ToolContext, submit: bool = False
    ) -> str:
        """Fill a field or choose an option, given by its ref. `submit` then presses Enter."""
        async with self._page(caller) as page:
            element = await _element(page, ref)
            if await element.evaluate("element => element.tagName") == "SELECT":
                await element.select_option(text)
            else:
                await element.fill(text)
            if submit:
                await element.press("Enter")
            return await self._after_action(page)

    async def browser_screenshot(self, caller: ToolContext) -> Image:
        """Take a picture of the open page."""
        async with self._page(caller) as page:
            return Image(await page.screenshot(), "image/png")

    @asynccontextmanager
    async def _page(self, caller: ToolContext, fresh: bool = False) -> AsyncIterator[Page]:
        """The caller's newest tab, in a block whose failures are put in the model's terms."""
        owner = f"run {caller.run_id}" if caller.session is None else f"session {caller.session}"
        refusals: list[str] = []

        def note_refusal(request: Request) -> None:
            if request.is_navigation_request() and "SOCKS" in (request.failure or ""):
                host = urlsplit(request.url).hostname or ""
                refusals.append(self._refusals.get(host, f"{host} could not be reached."))

        async with self._chromium.profile(owner) as profile:
            # Playwright gives up a little before the deadline does, and can say what it waited for.
            profile.set_default_timeout(self._timeout * 900)
            profile.on("requestfailed", note_refusal)
            try:
                async with asyncio.timeout(self._timeout):
                    if fresh:  # A new tab is also the way out of one that hangs or has crashed.
                        await asyncio.gather(*[page.close() for page in profile.pages])
                        await profile.new_page()
                    if not profile.pages:
                        raise ToolError("No page is open. Use browser_open first.")
                    yield profile.pages[-1]
                    if refusals and profile.pages[-1].url.startswith("chrome-error:"):
                        raise ToolError(refusals[-1])
            except TimeoutError:
                raise ToolError(f"The page did not answer within {self._timeout:g} s.") from None
            except Error as error:
                raise ToolError(refusals[-1] if refusals else error.message[:600]) from None
            finally:
                profile.remove_listener("requestfailed", note_refusal)

    async def _after_action(self, page: Page) -> str:
        await asyncio.sleep(_REACTION_SECONDS)
        if not page.context.pages:
            return "[The page closed itself.]"
        page = page.context.pages[-1]
        with suppress(SlowPage):  # What has loaded so far is still worth reading.
            await page.wait_for_load_state("load", timeout=_SETTLE_MILLISECONDS)
        return await _describe(page, 0)


async def _describe(page: Page, start: int) -> str:
    tree = await page.aria_snapshot(mode="ai")
    return f"{await page.title()} ({page.url[:500]})\n{page_of(tree, start, 'browser_read')}"


async def _element(page: Page, ref: str) -> Locator:
    if re.fullmatch(r"(f\d+)?e\d+", ref):
        element = page.locator(f"aria-ref={ref}")
        with suppress(Error):  # The ref's frame has gone.
            if await element.count():
                return element
    raise ToolError(f"The page has no element {ref!r}. Use browser_read for its current refs.")
