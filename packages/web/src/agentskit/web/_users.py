"""Who is calling, as the app's hooks say."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from inspect import isawaitable, iscoroutinefunction
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request

from agentskit.core import ConfigError, PendingCall
from agentskit.core.threads import run_in_thread


@dataclass(frozen=True, slots=True)
class User:
    """Who is calling. `id` scopes their chats, and `context` is the `context=` of their runs."""

    id: str
    context: Any = field(default=None, repr=False)


Auth = Callable[[Request], str | User | Awaitable[str | User | None] | None]
CanApprove = Callable[[User, PendingCall], bool | Awaitable[bool]]
CreateMetadata = Callable[[User], Mapping[str, str] | Awaitable[Mapping[str, str]]]


async def call_hook(hook: Callable[..., Any], *args: Any) -> Any:
    """Call a sync or async hook. A sync one may block, which must not delay every stream."""
    value = hook(*args) if iscoroutinefunction(hook) else await run_in_thread(hook, *args)
    return await value if isawaitable(value) else value


async def authenticate_user(auth: Auth | None, request: Request) -> User:
    """The user behind `request`. Raises 401 if `auth` names no one."""
    if not auth:
        return User("")
    identity = await call_hook(auth, request)
    user = User(identity, identity) if isinstance(identity, str) else identity
    if not user or (isinstance(user, User) and not user.id):
        raise HTTPException(401, "Sign in first.")
    if not isinstance(user, User) or not isinstance(user.id, str):
        raise ConfigError("auth= must return a string, a User with a string id, or None.")
    return user
