"""OAuth for MCP servers. The SDK runs the protocol; this binds it to a run's user."""

from collections import OrderedDict
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from agentskit.core import ConfigError

from .._extras import require
from .._guard import AddressGuard
from .deadline import UserWait
from .hooks import call_hook

if TYPE_CHECKING:
    from mcp.client.oauth import (
        Challenge,
        OAuthApp,
        OAuthStore,
        ServerSettings,
        ServerSettingsLookup,
        UserAuth,
    )

LOCAL_USER_ID = "local"
MAX_STORED_CHALLENGES = 10_000


@dataclass(frozen=True)
class OAuthSession:
    """One user's authorization for one server."""

    auth: UserAuth
    sign_in_wait: UserWait


class MCPOAuth:
    """Gets, stores and refreshes OAuth tokens. Pass it to `mcp_tools` or `mcp_servers` as `auth=`.

    By default it serves the person at this machine: a server's first 401 opens the browser. With
    `get_user_id` it serves each user of a server application, which handles the redirects.

    Args:
        client_name: The name that the authorization server shows to the user.
        get_user_id: A sync or async function of the run's `context=`. Requires `store`.
        redirect_uri: The callback URL. Its path must contain `{issuer_hash}`.
        store: An `OAuthStore` of `mcp.client.oauth`. By default, a file in the user's data
            directory that only this OS user can read.
        server_settings: The SDK's `ServerSettings` by server URL, for a pre-registered client,
            fixed scopes or the client credentials grant.
        client_metadata_url: The URL of your Client ID Metadata Document.
        guard: Checks each address that a server supplies. By default it must be public.
        open_url: An async function that opens a URL, in place of the system's browser.
        interactive: `False` uses stored tokens, and never opens a browser.
    """

    def __init__(
        self,
        client_name: str = "AgentsKit",
        *,
        get_user_id: Callable[[Any], str | Awaitable[str]] | None = None,
        redirect_uri: str | None = None,
        store: OAuthStore | None = None,
        server_settings: Mapping[str, ServerSettings] | ServerSettingsLookup | None = None,
        client_metadata_url: str | None = None,
        guard: AddressGuard | None = None,
        open_url: Callable[[str], Awaitable[object]] | None = None,
        interactive: bool = True,
    ) -> None:
        require("mcp")
        if get_user_id and store is None:
            raise ConfigError(
                "get_user_id= requires store=, which all of the application's processes share, "
                "such as mcp.client.oauth.FileOAuthStore(directory, encryption_key=key)."
            )
        self.is_per_user = get_user_id is not None
        self._client_name, self._get_user_id, self._custom_store = client_name, get_user_id, store
        self._guard, self._open_url = guard or AddressGuard(), open_url
        self._opens_browser = interactive and not self.is_per_user
        self._app_options: dict[str, Any] = {
            "redirect_uri": redirect_uri,
            "server_settings": server_settings,
            "client_metadata_url": client_metadata_url,
        }
        self._apps: dict[str, OAuthApp] = {}
        self._sign_in_wait = UserWait()
        self._challenges: OrderedDict[tuple[str, str], Challenge] = OrderedDict()

    async def start_authorization(self, server_url: str, context: Any, *, session_id: str) -> str:
        """The URL to redirect the user to. Only the browser session `session_id` can finish.

        Raises:
            ConfigError: Discovery or client registration failed.
        """
        auth = (await self._create_session(server_url, context)).auth
        challenge = self._challenges.pop((auth.user_id, server_url), None)
        request = await _convert_errors(auth.start_authorization(challenge, session_id=session_id))
        return request.url

    async def finish_authorization(
        self, callback_url: str, context: Any, *, session_id: str
    ) -> None:
        """Exchange the code in `callback_url`, the URL that the browser requested, for tokens.

        Raises:
            ConfigError: The user declined, or another user or session started the flow.
        """
        app, user_id = self._create_app(list(self._apps)), await self._resolve_user_id(context)
        await _convert_errors(
            app.finish_authorization(callback_url, user_id=user_id, session_id=session_id)
        )

    async def delete_tokens(self, server_url: str, context: Any = None) -> None:
        """Revoke and delete a user's tokens for one server."""
        session = await self._create_session(server_url, context)
        await _convert_errors(session.auth.delete_tokens())

    async def _create_session(self, server_url: str, context: Any) -> OAuthSession:
        user_id = await self._resolve_user_id(context)
        auth = self._get_app(server_url).auth(server_url, user_id=user_id)
        return OAuthSession(auth, self._sign_in_wait)

    def _store_challenge(self, auth: UserAuth, challenge: Challenge) -> None:
        """Keep a rejection's scopes and metadata URL for `start_authorization`."""
        self._challenges[auth.user_id, auth.server_url] = challenge
        if len(self._challenges) > MAX_STORED_CHALLENGES:
            self._challenges.popitem(last=False)

    async def _resolve_user_id(self, context: Any) -> str:
        if self._get_user_id is None:
            return LOCAL_USER_ID
        user_id = await call_hook(self._get_user_id, context)
        if not isinstance(user_id, str) or not user_id:
            raise ConfigError(f"get_user_id must return a non-empty str, not {user_id!r}.")
        return user_id

    @cached_property
    def _store(self) -> OAuthStore:
        from .oauth_store import UserTokenStore

        return UserTokenStore() if self._custom_store is None else self._custom_store

    def _get_app(self, server_url: str) -> OAuthApp:
        """Each server has its own app, so that it is exempt from the guard only for itself."""
        if server_url not in self._apps:
            self._apps[server_url] = self._create_app([server_url])
        return self._apps[server_url]

    def _create_app(self, server_urls: Collection[str]) -> OAuthApp:
        from mcp.client.oauth import OAuthApp

        from .oauth_transport import create_oauth_client

        try:
            return OAuthApp(
                self._client_name,
                store=self._store,
                authorization_handler=self._authorize_in_browser if self._opens_browser else None,
                http_client_factory=partial(create_oauth_client, self._guard, server_urls),
                **self._app_options,
            )
        except ValueError as error:
            raise ConfigError(f"MCPOAuth: {error}.") from None

    async def _authorize_in_browser(self, auth: UserAuth, challenge: Challenge | None) -> None:
        from mcp.client.oauth import authorize_in_browser

        with self._sign_in_wait.track():
            await authorize_in_browser(auth, challenge, open_url=self._open_url)


async def _convert_errors[T](operation: Awaitable[T]) -> T:
    from mcp.client.oauth import OAuthError

    try:
        return await operation
    except (OAuthError, ValueError) as error:
        raise ConfigError(f"The MCP authorization failed: {error}.") from None
