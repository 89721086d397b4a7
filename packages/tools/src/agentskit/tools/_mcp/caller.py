"""The identity of a server's caller."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from agentskit.core import ConfigError


@dataclass(frozen=True)
class MCPCaller:
    """The owner of a bearer token, as `verify_token` returns it.

    Attributes:
        user_id: Stable across the user's tokens. It separates the users' agent sessions.
        context: What tools, resources, prompts and agents get as `context=`.
    """

    user_id: str
    context: Any = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.user_id, str) or not self.user_id:
            raise ConfigError(f"MCPCaller.user_id must be a non-empty str, not {self.user_id!r}.")


current_caller = ContextVar[MCPCaller | None]("mcp_caller", default=None)
