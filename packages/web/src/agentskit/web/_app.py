"""The routes, and who may use them."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from os import PathLike
from typing import Any
from urllib.parse import urlencode

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from agentskit.core import (
    AgentsKitError,
    ChatMemory,
    ConfigError,
    ConflictError,
    Runtime,
    StorageError,
)
from agentskit.core.steps import logger

from . import _ag_ui, _ai_sdk
from ._answers import AnswerPolicy
from ._chat import Chat
from ._chats import PAGE_SIZE, Chats, session_of
from ._ids import turns
from ._input import Action, ActionOptions, chat_id, parse_cursor, read_json
from ._json import to_json
from ._page import create_page_routes
from ._protection import MAX_BODY, Protection
from ._reply import Reply, public_message
from ._stream import ReplyStream
from ._ui_messages import create_ui_messages
from ._users import Auth, CanApprove, CreateMetadata, User, authenticate_user, call_hook


class ChatApp:
    """An ASGI app that serves a `Runtime` to `useChat`, to AG-UI clients and to its own page.

    The server holds history and approvals. Of a request it takes only the user's new message, or
    their answer to a pending call.

    Args:
        auth: Names the user behind a request; plain or async. A string is both the user's id and
            the runs' context, and `None` gives 401. Without it, all callers are one user.
        can_approve: Says whether a user may approve a call, or resolve its unknown outcome; plain
            or async. Anything but `True` gives 403. By default a chat's user may.
        client_tools: The names of the function-less tools whose results a client supplies.
        metadata: Gives the `metadata=` of a user's runs; plain or async.
        memory: Where to keep chats, if the runtime has no memory of its own.
        page: Whether to serve the chat page.
        title: The page's title.
        stylesheet: A CSS file that the page loads after its own.
        abandon_after: How many seconds a reply goes on with no one reading it, unless its request
            asked for "background". `None` lets every reply run to its end.
        max_chats: How many chats the process holds at once.
        token, hosts, origins, max_body: See `Protection`.
    """

    def __init__(
        self,
        runtime: Runtime[Any],
        *,
        auth: Auth | None = None,
        can_approve: CanApprove | None = None,
        client_tools: Sequence[str] = (),
        metadata: CreateMetadata | None = None,
        memory: ChatMemory | None = None,
        page: bool = True,
        title: str = "Chat",
        stylesheet: str | PathLike[str] | None = None,
        abandon_after: float | None = 5,
        max_chats: int = 2000,
        token: str | None = None,
        hosts: Sequence[str] = (),
        origins: Sequence[str] = (),
        max_body: int = MAX_BODY,
    ) -> None:
        if hosts and not (token or auth):
            raise ConfigError("A server with hosts= is open to others. Give it token= or auth=.")
        if isinstance(client_tools, str) or not all(isinstance(n, str) for n in client_tools):
            raise ConfigError("client_tools= takes a list of names. Give the tools to the agent.")
        self._policy = AnswerPolicy(frozenset(client_tools), can_approve)
        self._chats = Chats(runtime, memory, max_chats, self._policy)
        self._auth, self._abandon_after, self._create_metadata = auth, abandon_after, metadata
        routes = [
            Route("/api/chat", self._post_ai_sdk, methods=["POST"]),
            Route("/api/ag-ui", self._post_ag_ui, methods=["POST"]),
            Route("/api/chat", self._list),
            Route("/api/chat/{id}", self._show),
            Route("/api/chat/{id}", self._delete, methods=["DELETE"]),
            Route("/api/chat/{id}/summary", self._get_summary),
            Route("/api/chat/{id}/stream", self._catch_up),
            Route("/api/chat/{id}/steer", self._steer, methods=["POST"]),
            Route("/api/chat/{id}/stop", self._stop, methods=["POST"]),
            *(create_page_routes(title, stylesheet, max_body, self._get_user_id) if page else ()),
        ]
        self._app = Protection(
            Starlette(
                routes=routes, exception_handlers={AgentsKitError: _refuse}, lifespan=self._lifespan
            ),
            token=token,
            hosts=hosts,
            origins=origins,
            max_body=max_body,
            has_auth=auth is not None,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serve one request."""
        await self._app(scope, receive, send)

    async def aclose(self) -> None:
        """Stop the replies that are running. The runtime and its stores are the caller's to close.

        It is called at shutdown, except in a mounted app, which is not told of that.
        """
        await self._chats.aclose()

    @asynccontextmanager
    async def _lifespan(self, _: object) -> AsyncIterator[None]:
        yield
        await self.aclose()

    async def _post_ai_sdk(self, request: Request) -> Response:
        user = await self._user(request)
        id, action = _ai_sdk.parse(body := read_json(await request.body()))
        chat, reply = await self._act(user, id, action, body)
        return ReplyStream(chat, _ai_sdk.AISDKEncoder(reply, self._policy))

    async def _post_ag_ui(self, request: Request) -> Response:
        user = await self._user(request)
        id, action = _ag_ui.parse(body := read_json(await request.body()))
        if action:
            chat, reply = await self._act(
                user, id, action, body.get("forwardedProps"), body.get("state")
            )
            replay = reply.retried
        else:
            chat = self._chats.find(session_of(user.id, id))
            await chat.refresh()
            if not (last := chat.last_reply()):
                raise HTTPException(404, "That thread has no messages.")
            reply, replay = last, True
        return ReplyStream(chat, _ag_ui.AGUIEncoder(reply, self._policy, body, replay=replay))

    async def _act(
        self, user: User, id: str, action: Action, extra: object, state: object = None
    ) -> tuple[Chat, Reply]:
        is_background = isinstance(extra, dict) and extra.get("background") is True
        options = ActionOptions(
            user,
            await call_hook(self._create_metadata, user) if self._create_metadata else {},
            None if is_background else self._abandon_after,
            state if isinstance(state, dict) else None,
        )
        chat = self._chats.hold(session_of(user.id, id))
        return chat, await chat.act(action, options)

    async def _list(self, request: Request) -> Response:
        user, query = await self._user(request), request.query_params.get("q", "")
        after = parse_cursor(request.query_params.get("after"))
        prefix = session_of(user.id, "")
        entries = await self._chats.list_chats(
            user.id, query, after and (after[0], prefix + after[1])
        )
        page = [
            {"id": e.session.removeprefix(prefix), "title": e.title} for e in entries[:PAGE_SIZE]
        ]
        response = _json(page)
        if len(entries) > PAGE_SIZE:
            cursor = f"{entries[PAGE_SIZE - 1].updated_at}:{page[-1]['id']}"
            response.headers["link"] = f'<?{urlencode({"q": query, "after": cursor})}>; rel="next"'
        return response

    async def _show(self, request: Request) -> Response:
        chat = self._chats.find(await self._session(request))
        await chat.refresh()
        state = chat.state
        if chat.running and chat.reply:  # The rest comes from the stream.
            state = state._replace(messages=chat.reply.history, pending=())
        return _json(
            {
                "status": chat.status,
                "error": state.error and public_message(state.error),
                "messages": create_ui_messages(state, self._policy),
                "queued": [message.text for message in state.queued],
            }
        )

    async def _get_summary(self, request: Request) -> Response:
        chat = self._chats.find(await self._session(request))
        await chat.refresh()
        messages = chat.state.messages
        starts = turns(messages)
        last_reply = messages[max(starts.values(), default=0) + 1 :]
        return _json(
            {
                "status": chat.status,
                "turnIds": list(starts),
                "pendingCount": len(chat.state.pending),
                "queued": [message.text for message in chat.state.queued],
                "lastText": "".join(message.text for message in last_reply),
            }
        )

    async def _catch_up(self, request: Request) -> Response:
        chat = self._chats.find(await self._session(request))
        if not chat.reply or chat.reply.delivered:
            return Response(status_code=204)
        return ReplyStream(chat, _ai_sdk.AISDKEncoder(chat.reply, self._policy, replay=True))

    async def _steer(self, request: Request) -> Response:
        user = await self._user(request)
        message = _ai_sdk.parse_user_message(read_json(await request.body()))
        chat = self._chats.find(session_of(user.id, chat_id(request.path_params["id"])))
        try:
            await chat.steer(message, user)
        except ConfigError, ConflictError, StorageError:
            raise
        except AgentsKitError as refusal:  # An input guard has blocked it.
            raise HTTPException(422, str(refusal)) from None
        return Response(status_code=204)

    async def _stop(self, request: Request) -> Response:
        await self._chats.hold(await self._session(request)).stop()
        return Response(status_code=204)

    async def _delete(self, request: Request) -> Response:
        await self._chats.find(await self._session(request)).delete()
        return Response(status_code=204)

    async def _session(self, request: Request) -> str:
        return session_of((await self._user(request)).id, chat_id(request.path_params["id"]))

    async def _get_user_id(self, request: Request) -> str:
        return (await self._user(request)).id

    async def _user(self, request: Request) -> User:
        return await authenticate_user(self._auth, request)


def _json(value: object) -> Response:
    return Response(to_json(value), 200, {"cache-control": "no-store"}, "application/json")


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, ConflictError):
        return PlainTextResponse(str(error), 409)
    logger.error("A request failed.", exc_info=error)
    return PlainTextResponse(public_message(error), 500)
