"""What every store on a server needs: pools for each event loop, and writes that can be retried."""

import asyncio
import contextlib
import importlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from types import ModuleType
from typing import Protocol

from agentskit.core import ConfigError, StorageError

from ._backend import UnavailableError, Write

CONNECTIONS = 10
"""The most that one event loop opens to one URL."""

TRAIL_LENGTH = 32
"""A log on a server keeps a trail: the versions of this many guarded writes, newest first."""

_OUTCOME_UNKNOWN = "The write may or may not have been stored; load to find out."


def require(module: str, extra: str) -> ModuleType:
    """Import a library that comes with an extra."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ConfigError(
            f"This store needs the {extra} extra. In your clone of AgentsKit, run: "
            f'pip install ./packages/core "./packages/memory[{extra}]"'
        ) from error


class _Closable(Protocol):
    async def aclose(self) -> None: ...


class PerLoop[Pool: _Closable]:
    """One pool for each event loop and URL, closed when its loop shuts down.

    Stores share it, so making a store for each request opens no more connections. A pool must
    stay usable after `aclose`, and leave alone the connections that are in use.
    """

    def __init__(self, create: Callable[[str], Pool]) -> None:
        self._create = create
        self._open: dict[
            tuple[asyncio.AbstractEventLoop, str], tuple[Pool, AsyncGenerator[None]]
        ] = {}

    async def get(self, url: str) -> Pool:
        key = (asyncio.get_running_loop(), url)
        if key not in self._open:
            for other in list(self._open):
                if other[0].is_closed():  # by hand, without shutting down its generators
                    self._open.pop(other, None)
            pool = self._create(url)
            closer = self._close_with_loop(key, pool)
            self._open[key] = (pool, closer)
            await anext(closer)
        return self._open[key][0]

    async def aclose(self, url: str) -> None:
        if entry := self._open.get((asyncio.get_running_loop(), url)):
            await entry[0].aclose()

    async def _close_with_loop(
        self, key: tuple[asyncio.AbstractEventLoop, str], pool: Pool
    ) -> AsyncGenerator[None]:
        # A loop closes its suspended generators as it shuts down. It has no other such hook.
        try:
            yield
        finally:
            if self._open.pop(key, None):
                await pool.aclose()


class Disconnected(UnavailableError):
    """The server was out of reach or hung up, so a request may or may not have taken effect."""


@contextlib.contextmanager
def reporting(
    place: str, lost: tuple[type[Exception], ...], other: type[Exception]
) -> Iterator[None]:
    """Turn a driver's errors into ours: `lost` into `Disconnected`, `other` into `StorageError`."""
    try:
        yield
    except TimeoutError as error:
        raise Disconnected(f"Cannot use {place}: it did not answer in time.") from error
    except lost as error:
        raise Disconnected(f"Cannot use {place}: {error}") from error
    except other as error:
        raise StorageError(f"Cannot use {place}: {error}") from error


_RETRY_DELAYS = (0.0, 0.1, 0.4, 1.5)


async def reconnecting[T](attempt: Callable[[], Awaitable[T]]) -> T:
    """Repeat a request that is safe to repeat, for long enough to bridge a quick restart."""
    deadline = asyncio.get_running_loop().time() + sum(_RETRY_DELAYS) + 1
    for delay in _RETRY_DELAYS:
        try:
            return await attempt()
        except Disconnected:
            if asyncio.get_running_loop().time() > deadline:
                raise
        await asyncio.sleep(delay)
    return await attempt()


async def retry_write[T](send_write: Callable[[], Awaitable[T]]) -> T:
    """`reconnecting` for an idempotent write, whose outcome is unknown if every attempt fails."""
    try:
        return await reconnecting(send_write)
    except Disconnected as error:
        raise Disconnected(f"{error} {_OUTCOME_UNKNOWN}") from error


async def retry_guarded_writes(
    writes: Sequence[Write],
    send_writes: Callable[[], Awaitable[Sequence[Sequence[str] | StorageError]]],
    location: str,
) -> list[bool | StorageError]:
    """Whether each write was applied, even if an acknowledgement is lost.

    `send_writes` applies each write whose expected version is current, and returns each log's
    trail. The guard keeps a retry from being applied twice, and a write's own version in the
    trail shows that it was applied.
    """
    attempt_count = 0

    def count_attempt() -> Awaitable[Sequence[Sequence[str] | StorageError]]:
        nonlocal attempt_count
        attempt_count += 1
        return send_writes()

    results: list[bool | StorageError] = []
    for write, trail in zip(writes, await retry_write(count_attempt), strict=True):
        if isinstance(trail, StorageError):
            results.append(trail)
        elif attempt_count > 1 and len(trail) >= TRAIL_LENGTH and int(trail[-1]) > write.version:
            message = f"The connection to {location} broke while others wrote. {_OUTCOME_UNKNOWN}"
            results.append(StorageError(message))
        else:
            results.append(str(write.version) in trail)
    return results
