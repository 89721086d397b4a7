"""Using the tools of MCP servers."""

import asyncio
import os
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload
from urllib.parse import urlsplit

from agentskit.core import ConfigError, File, Image, Message, Text, Tool, ToolError
from agentskit.core.threads import run_in_thread

from .._blocks import block
from .._extras import require
from .endpoint import Endpoint, read_endpoints
from .oauth import MCPOAuth
from .options import ClientOptions, GetHeaders, OnElicit

if TYPE_CHECKING:
    from mcp import Client

    from .remote import Remote


class MCPTools(Sequence[Tool]):
    """The tools of one or more MCP servers.

    Given whole to an agent it is a `Toolbox`, which asks the servers at the start of each run.
    As a sequence, it holds the tools that they had when the block was entered.
    """

    def __init__(self, servers: Sequence[tuple[Endpoint, ClientOptions]]) -> None:
        from .catalog import Catalog
        from .remote import Remote

        self._catalogs = [Catalog(Remote(endpoint, options)) for endpoint, options in servers]
        self._initial_tools: Sequence[Tool] | None = None

    async def list_tools(self, context: Any = None, /) -> Sequence[Tool]:
        """The tools that the servers offer this caller now. Failure raises `ConfigError`."""
        tasks = [asyncio.create_task(catalog.list_tools(context)) for catalog in self._catalogs]
        try:
            with _raise_config_errors():
                return [tool for tools in await asyncio.gather(*tasks) for tool in tools]
        finally:
            for task in tasks:
                task.cancel()

    async def read_resource(
        self, uri: str, *, server: str | None = None, context: Any = None
    ) -> list[Text | Image | File]:
        """A resource's contents, as parts for a message. `server` names one of a file's servers."""
        from .convert import convert_resource_result

        with _raise_config_errors():
            remote = self._get_remote(server)
            result = await remote.read(context, lambda client, _: client.read_resource(uri))
            return convert_resource_result(result)

    async def get_prompt(
        self,
        name: str,
        arguments: Mapping[str, str] | None = None,
        *,
        server: str | None = None,
        context: Any = None,
    ) -> list[Message]:
        """A prompt's messages. `server` names one of a file's servers."""
        from .convert import convert_prompt_messages

        async def send(client: Client, _: object) -> list[Message]:
            return convert_prompt_messages(await client.get_prompt(name, dict(arguments or {})))

        with _raise_config_errors():
            return await self._get_remote(server).read(context, send)

    @overload
    def __getitem__(self, index: int) -> Tool: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Tool]: ...
    def __getitem__(self, index: int | slice) -> Tool | Sequence[Tool]:
        return self._get_initial_tools()[index]

    def __len__(self) -> int:
        return len(self._get_initial_tools())

    def __bool__(self) -> bool:
        return True

    def _get_initial_tools(self) -> Sequence[Tool]:
        if self._initial_tools is None:
            raise ConfigError(
                "These tools depend on the caller, so they cannot be unpacked. Pass them whole, "
                "as in Agent(tools=[tools, other]), or use `await tools.list_tools(context)`."
            )
        return self._initial_tools

    def _get_remote(self, name: str | None) -> Remote:
        remotes = {catalog.remote.name: catalog.remote for catalog in self._catalogs}
        if name is None and len(remotes) == 1:
            return self._catalogs[0].remote
        if name not in remotes:
            raise ConfigError(f"server= must be one of {list(remotes)}, not {name!r}.")
        return remotes[name]

    @asynccontextmanager
    async def _connect(self) -> AsyncIterator[MCPTools]:
        try:
            if not any(catalog.remote.is_per_caller for catalog in self._catalogs):
                self._initial_tools = await self.list_tools()
            yield self
        finally:
            # If these waits are cancelled, the connections still close themselves.
            tasks = [task for catalog in self._catalogs for task in catalog.remote.close()]
            for catalog in self._catalogs:
                await catalog.sender.aclose()
            if tasks:
                await asyncio.wait(tasks)


@block
async def mcp_tools(
    server: str | Sequence[str | os.PathLike[str]],
    /,
    *,
    trusted: bool | Collection[str] = False,
    headers: Mapping[str, str] | GetHeaders | None = None,
    auth: MCPOAuth | None = None,
    on_elicit: OnElicit | None = None,
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    prefix: str = "",
    include: Collection[str] | None = None,
    timeout: float = 60,
    connect_timeout: float = 60,
) -> AsyncIterator[MCPTools]:
    """Connect to an MCP server, given as a command list or a URL, for as long as the block lasts.

    A lost connection fails the calls under way, which are never sent again; the next call
    reconnects. The block may be left from any task, and that ends the server's process. Use
    `async with`, or a plain `with` around `run_sync`.

    Args:
        trusted: `True`, or the server's names for the tools that may run without a yes.
        headers: For a URL. A sync or async function of the run's `context=` gives each caller
            its own; nothing is then sent until a run starts.
        auth: For a URL that requires OAuth. An `Authorization` header takes precedence.
        on_elicit: A sync or async function of a server's request for input and the run's
            `context=`. It returns the form's values, `True` for a request without fields, or
            `None` to decline. Without it the run pauses.
        env: For a command. Of our own variables it gets only PATH, HOME and the like.
        prefix: Put before each tool's name, to tell two servers' tools apart.
        include: The server's names for the only tools to offer.
        timeout: Seconds for one call or listing. Keep-alives and progress do not extend it.
        connect_timeout: Seconds for the server to start and answer.
    """
    require("mcp")
    fixed_headers, get_headers = ({}, headers) if callable(headers) else (headers or {}, None)
    if isinstance(server, str) and server.lower().startswith(("http://", "https://")):
        if env or cwd:
            raise ConfigError("env= and cwd= are for a command. A URL takes headers=.")
        name = urlsplit(server).netloc.rpartition("@")[2]
        endpoint = Endpoint(name, url=server, headers=fixed_headers)
    elif isinstance(server, str) or not server:
        raise ConfigError('Give an http(s) URL, or a command as a list: ["npx", "-y", "a-server"].')
    elif headers or auth:
        raise ConfigError("headers= and auth= are for a URL. A command takes env=.")
    else:
        command = [os.fspath(word) for word in server]
        endpoint = Endpoint(Path(command[0]).name, command, env or {}, cwd)
    options = ClientOptions(
        trusted=trusted if isinstance(trusted, bool) else _parse_names(trusted),
        timeout=timeout,
        connect_timeout=connect_timeout,
        prefix=prefix,
        auth=auth,
        on_elicit=on_elicit,
        include=None if include is None else _parse_names(include),
        get_headers=get_headers,
    )
    async with MCPTools([(endpoint, options)])._connect() as tools:
        yield tools


@block
async def mcp_servers(
    path: str | os.PathLike[str],
    /,
    *,
    trusted: bool | Collection[str] = False,
    auth: MCPOAuth | None = None,
    on_elicit: OnElicit | None = None,
    timeout: float = 60,
    connect_timeout: float = 60,
) -> AsyncIterator[MCPTools]:
    """`mcp_tools` for every server in an `mcpServers` JSON file. Its commands are run.

    Tools are named `<server>_<tool>`. `trusted` is `True` or the names of servers; nothing in the
    file can grant trust.
    """
    require("mcp")
    servers = []
    for endpoint in await run_in_thread(read_endpoints, path):
        is_trusted = trusted is True or endpoint.name in _parse_names(trusted or ())
        options = ClientOptions(
            trusted=is_trusted,
            timeout=timeout,
            connect_timeout=connect_timeout,
            prefix=f"{endpoint.name}_",
            auth=auth,
            on_elicit=on_elicit,
        )
        servers.append((endpoint, options))
    async with MCPTools(servers)._connect() as tools:
        yield tools


def _parse_names(names: Collection[str]) -> set[str]:
    """A lone string is one name: `in` would otherwise match every substring of it."""
    return {names} if isinstance(names, str) else set(names)


@contextmanager
def _raise_config_errors() -> Iterator[None]:
    """Outside a tool call an error is for the developer, who also needs the server's stderr."""
    try:
        yield
    except ToolError as error:
        raise ConfigError("\n".join([str(error), *getattr(error, "stderr_lines", ())])) from None
