"""Bearer tokens for the HTTP server. The SDK parses them, and binds sessions to their owner."""

import hmac
from collections.abc import Callable
from typing import Any

from mcp.server import ServerRequestContext
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from pydantic import Field

from agentskit.core import ConfigError

from .caller import MCPCaller
from .hooks import call_hook


class _CallerToken(AccessToken):
    caller: Any = Field(default=None, repr=False, exclude=True)


class TokenVerifier:
    """The SDK's `TokenVerifier`, for a fixed token or the application's hook."""

    def __init__(self, token: str | None, verify_token: Callable[[str], Any] | None) -> None:
        self._token, self._verify_token = token, verify_token

    async def verify_token(self, token: str) -> AccessToken | None:
        """The token's owner, or `None` if it is not valid."""
        if self._token and hmac.compare_digest(token.encode(), self._token.encode()):
            return _CallerToken(token="", client_id="owner", scopes=[])
        if not self._verify_token or not (caller := await call_hook(self._verify_token, token)):
            return None
        if not isinstance(caller, MCPCaller):
            raise ConfigError(
                f"verify_token must return an MCPCaller or None, not {type(caller).__name__}."
            )
        return _CallerToken(
            token="", client_id="user", subject=caller.user_id, scopes=[], caller=caller
        )


def create_auth_settings(issuer_url: str | None, resource_url: str | None) -> AuthSettings:
    """With both URLs, the SDK publishes the metadata that lets an OAuth client sign in."""
    if (issuer_url is None) != (resource_url is None):
        raise ConfigError("Pass issuer_url= and resource_url= together.")
    return AuthSettings.model_validate(
        {
            "issuer_url": issuer_url or "http://localhost",  # Required, but then never published.
            "resource_server_url": resource_url,
            "validate_token_resource": False,  # The audience is for `verify_token` to check.
        }
    )


def get_caller(request: ServerRequestContext[Any]) -> MCPCaller | None:
    """What `verify_token` returned for this request."""
    user = getattr(request.request, "scope", {}).get("user")
    return getattr(getattr(user, "access_token", None), "caller", None)
