"""One connection to an MCP server, which any task may use or close."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import anyio
from mcp import Client, types

from .deadline import Deadline
from .endpoint import Endpoint
from .exchange import ElicitationRouter
from .listing import ToolListFilter
from .oauth import OAuthSession
from .transports import Transport


class Connection:
    """Starts connecting at once.

    The SDK's context managers must be left by the task that entered them, and in reverse order.
    So a task of the connection's own holds them, and closing is only a request to that task.

    Attributes:
        task: Ends when the connection, and any process, has ended.
        request_count: How many requests are using it.
        error: Why it could not be opened.
        user_waits: The waits that do not count toward a timeout.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        headers: Mapping[str, str],
        oauth: OAuthSession | None,
        timeout: float,
    ) -> None:
        self.request_count = 0
        self.error: Exception = ConnectionError("it was closed")
        self.transport = Transport(endpoint, headers, oauth.auth if oauth else None)
        self.router = ElicitationRouter()
        self.user_waits = [oauth.sign_in_wait] if oauth else []
        self._name = endpoint.name
        self._client: Client | None = None
        self._connect_finished = asyncio.Event()
        self._scope = anyio.CancelScope()
        self._is_retired = False
        # It outlives the run that opens it, and must not carry that run's context to others.
        self.task = asyncio.create_task(self._run(timeout), context=contextvars.Context())

    @property
    def is_usable(self) -> bool:
        """Whether a new request should go here."""
        return not (self._is_retired or self.transport.has_exited())

    async def get_client(self) -> Client | None:
        """The SDK's client once connected, or `None` if that failed."""
        if not self._connect_finished.is_set():
            await self._connect_finished.wait()
        return self._client

    def release(self) -> None:
        """End a request that was counted in `request_count`."""
        self.request_count -= 1
        if self._is_retired:
            self.retire()

    def retire(self) -> None:
        """Take no new requests, and close when those in flight have ended."""
        self._is_retired = True
        if not self.request_count:
            self.close()

    def close(self) -> None:
        """Begin closing now."""
        self._is_retired = True
        self._scope.cancel()

    async def _run(self, timeout: float) -> None:
        deadline = Deadline(timeout, self._scope.cancel, self.user_waits)
        try:
            with self._scope:
                async with Client(
                    self._open_streams(),
                    elicitation_callback=self.router.handle_request,
                    validate_tool_results=False,  # The effect has happened by then.
                ) as self._client:
                    deadline.cancel()
                    self._connect_finished.set()
                    await anyio.sleep_forever()
            if deadline.is_expired:
                self.error = TimeoutError(f"it did not answer within {timeout:g} s")
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            self.error = error
        finally:
            deadline.cancel()
            self._client, self._is_retired = None, True
            self._connect_finished.set()

    @asynccontextmanager
    async def _open_streams(self) -> AsyncIterator[Any]:
        async with self.transport.open_streams() as (read_stream, write_stream):
            yield ToolListFilter(read_stream, self._name, self._get_version), write_stream

    def _get_version(self) -> str:
        return self._client.protocol_version if self._client else types.LATEST_PROTOCOL_VERSION
