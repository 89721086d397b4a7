"""Which runs a user may see and change, as the application's hooks say."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from starlette.requests import Request

from agentskit.core import ConfigError, RunState
from agentskit.web import User, authenticate_user, call_hook

from ._reader import LoadedRun, RunReader, create_not_found_error

Auth = Callable[[Request], str | User | Awaitable[str | User | None] | None]
GetMetadata = Callable[[User], Mapping[str, str] | Awaitable[Mapping[str, str]]]
CanAct = Callable[[User, RunState], bool | Awaitable[bool]]


@dataclass(frozen=True, slots=True)
class Access:
    """One request's user, who sees only the runs whose metadata includes `metadata`."""

    user: User
    metadata: Mapping[str, str]
    can_act_hook: CanAct | None

    def restrict_metadata(self, metadata: Mapping[str, str]) -> dict[str, str] | None:
        """The filter `metadata` with the user's own items, or `None` if they contradict."""
        merged = {**metadata, **self.metadata}
        return merged if metadata.items() <= merged.items() else None

    async def load_run(self, reader: RunReader, run_id: str) -> LoadedRun:
        """The run. One that the user may not see is reported as if it did not exist."""
        run = await reader.load_run(run_id)
        if not self.metadata.items() <= run.state.metadata.items():
            raise create_not_found_error(run_id)
        return run

    async def can_act(self, state: RunState) -> bool:
        """Whether the user may change the run."""
        hook = self.can_act_hook
        return hook is None or await call_hook(hook, self.user, state) is True


@dataclass(frozen=True, slots=True)
class AccessPolicy:
    """The hooks of `InspectorApp`."""

    auth: Auth | None
    get_metadata: GetMetadata | None
    can_act: CanAct | None

    async def authenticate_request(self, request: Request) -> Access:
        """Raises 401 if `auth` names no one."""
        user = await authenticate_user(self.auth, request)
        metadata = await call_hook(self.get_metadata, user) if self.get_metadata else {}
        if not isinstance(metadata, Mapping):
            raise ConfigError("metadata= must return a mapping. An empty one shows every run.")
        return Access(user, metadata, self.can_act)
