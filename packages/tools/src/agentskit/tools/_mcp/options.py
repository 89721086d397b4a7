"""The client's options for one server."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from .oauth import MCPOAuth

type GetHeaders = Callable[[Any], Mapping[str, str] | Awaitable[Mapping[str, str]]]
type OnElicit = Callable[[Mapping[str, Any], Any], Any]


@dataclass(frozen=True, kw_only=True)
class ClientOptions:
    """`mcp_tools` describes the fields."""

    trusted: bool | Collection[str]
    timeout: float
    connect_timeout: float
    prefix: str
    auth: MCPOAuth | None
    on_elicit: OnElicit | None
    include: Collection[str] | None = None
    get_headers: GetHeaders | None = None

    def is_trusted(self, tool_name: str) -> bool:
        """Whether the tool with this server-side name runs without approval."""
        return self.trusted is True or tool_name in (self.trusted or ())
