"""One Chromium process, with a separate profile for each caller."""

import asyncio
import os
import shutil
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from playwright.async_api import Browser, BrowserContext, Error, Playwright, async_playwright

from agentskit.core import ConfigError

from ._environment import harmless_environment

_NAMES = ["chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome"]
_FLAGS = [
    # Nothing may go round the proxy: not UDP, and not the browser's own name look-ups.
    "--disable-quic",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_MOST_PROFILES = 32


@dataclass
class _Profile:
    context: BrowserContext
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Chromium:
    """Starts when first needed, and again if it has crashed."""

    def __init__(
        self, executable: str | os.PathLike[str] | None, proxy: str, sandbox: bool | None
    ) -> None:
        self._executable = executable or os.environ.get("AGENTSKIT_BROWSER")
        self._proxy = proxy
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0
        self._sandbox = not is_root if sandbox is None else sandbox
        self._driver: asyncio.Task[Playwright] | None = None
        self._browser: Browser | None = None
        self._profiles: OrderedDict[str, _Profile] = OrderedDict()
        self._lock = asyncio.Lock()
        self._closed = False

    @asynccontextmanager
    async def profile(self, owner: str) -> AsyncIterator[BrowserContext]:
        """The owner's pages and cookies. One owner's calls take turns, in the order made."""
        async with self._lock:
            browser = await self._running()
            if owner not in self._profiles:
                await self._make_room()
                context = await browser.new_context(
                    accept_downloads=False, proxy={"server": self._proxy, "bypass": "<-loopback>"}
                )
                self._profiles[owner] = _Profile(context)
            self._profiles.move_to_end(owner)
            profile = self._profiles[owner]
        async with profile.lock:
            yield profile.context

    async def aclose(self) -> None:
        """End the browser and its driver."""
        self._closed = True
        if self._driver:
            await (await self._driver).stop()

    async def _running(self) -> Browser:
        if self._closed:
            raise ConfigError("Use the browser tools inside their `async with` block.")
        if self._browser is None or not self._browser.is_connected():
            self._profiles.clear()
            # A task of its own, so that a cancelled call cannot leave a driver that no one owns.
            self._driver = self._driver or asyncio.create_task(async_playwright().start())
            driver = await asyncio.shield(self._driver)
            on_path = next(filter(None, map(shutil.which, _NAMES)), None)
            try:
                self._browser = await driver.chromium.launch(
                    executable_path=os.fspath(self._executable) if self._executable else on_path,
                    args=_FLAGS,
                    env=dict(harmless_environment()),
                    chromium_sandbox=self._sandbox,
                    # The browser's own traffic, such as update checks, belongs to no profile.
                    proxy={"server": "socks5://nowhere.invalid:1"},
                )
            except Error as error:
                raise ConfigError(
                    "Chromium did not start. Install it, or give its path in AGENTSKIT_BROWSER. "
                    f"{error.message}"
                ) from None
        return self._browser

    async def _make_room(self) -> None:
        idle = [owner for owner, profile in self._profiles.items() if not profile.lock.locked()]
        for owner in idle[: max(len(self._profiles) + 1 - _MOST_PROFILES, 0)]:
            with suppress(Error):
                await self._profiles.pop(owner).context.close()
