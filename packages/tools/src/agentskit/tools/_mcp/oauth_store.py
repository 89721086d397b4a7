"""The default store for OAuth tokens."""

from mcp.client.oauth import FileOAuthStore, StoreKey
from platformdirs import user_data_path


class UserTokenStore(FileOAuthStore):
    """A file in the user's data directory, which is created by the first sign-in.

    A server without OAuth therefore works with a read-only home directory.
    """

    def __init__(self) -> None:
        self._directory = user_data_path("agentskit", appauthor=False) / "mcp"
        super().__init__(self._directory, encryption_key=None)

    async def get(self, key: StoreKey) -> str | None:
        """See `OAuthStore.get`."""
        return await super().get(key) if self._directory.is_dir() else None
