"""The errors of the MCP client."""

from typing import Any

from agentskit.core import ConfigError, OutcomeUnknown, ToolError


class MCPAuthorizationRequired(ConfigError):
    """The run's user has not authorized access to an MCP server.

    Pass `server_url` to `MCPOAuth.start_authorization`, and redirect the user to the result.
    """

    def __init__(self, message: str, server_url: str = "") -> None:
        super().__init__(message)
        self.server_url = server_url


class ConnectionLostError(OutcomeUnknown):
    """The connection or session ended while a request was in flight."""


class ConnectError(ToolError):
    """No connection could be opened. `stderr_lines` is for the developer, not the model."""

    def __init__(self, message: str, stderr_lines: list[str]) -> None:
        super().__init__(message)
        self.stderr_lines = stderr_lines


class UrlElicitationError(ToolError):
    """The server rejected a request until the user has visited the URLs in `requests`."""

    def __init__(self, message: str, requests: list[Any]) -> None:
        super().__init__(message)
        self.requests = requests
