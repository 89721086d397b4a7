"""The SDK's `RequestHandler`: validates each request, and passes it to the task service."""

import hashlib
import json
import uuid
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn
from urllib.parse import urlsplit

from a2a import types
from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers import RequestHandler, validate_request_params
from a2a.utils import errors
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE, TERMINAL_TASK_STATES
from a2a.utils.input_mode_validator import validate_input_modes
from a2a.utils.task import (
    ListTasksCursor,
    apply_history_length,
    decode_list_tasks_cursor,
    encode_list_tasks_cursor,
    validate_history_length,
    validate_page_size,
)

from agentskit.core import ConflictError, Message, ToolError
from agentskit.core.steps import logger
from agentskit.runtime import Blocked
from agentskit.tools import AddressGuard
from agentskit.web import public_message

from ._extensions import DEDUPLICATION_URI, decode_decisions
from ._parts import decode_parts
from ._service import Caller, TaskService
from ._store import TaskEntry
from ._tasks import TaskView

MAX_ID_LENGTH = 200
MAX_URL_PARTS = 20


class RuntimeRequestHandler(RequestHandler):
    """Serves the tasks of `service`. The SDK's default handler would need a second store."""

    def __init__(self, service: TaskService, card: types.AgentCard, guard: AddressGuard) -> None:
        self._service, self._card, self._guard = service, card, guard

    @validate_request_params
    async def on_message_send(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> types.Task:
        """See `RequestHandler`."""
        with _translate_errors(context) as caller:
            view = await self._accept_message(caller, params)
            if not params.configuration.return_immediately:
                view = await self._service.wait_until_settled(caller, view)
            return apply_history_length(view.create_task(), params.configuration)

    @validate_request_params
    async def on_message_send_stream(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        """See `RequestHandler`."""
        with _translate_errors(context) as caller:
            view = await self._accept_message(caller, params)
            async for event in self._service.iter_events(caller, view):
                if isinstance(event, types.Task):
                    event = apply_history_length(event, params.configuration)
                yield event

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: types.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        """See `RequestHandler`."""
        with _translate_errors(context) as caller:
            view = await self._service.get_task(caller, _check_id(params.id))
            _check_not_terminal(view)
            async for event in self._service.iter_events(caller, view, follows_input=True):
                yield event

    @validate_request_params
    async def on_get_task(
        self, params: types.GetTaskRequest, context: ServerCallContext
    ) -> types.Task:
        """See `RequestHandler`."""
        validate_history_length(params)
        with _translate_errors(context) as caller:
            view = await self._service.get_task(caller, _check_id(params.id))
            return apply_history_length(view.create_task(), params)

    @validate_request_params
    async def on_cancel_task(
        self, params: types.CancelTaskRequest, context: ServerCallContext
    ) -> types.Task:
        """See `RequestHandler`."""
        with _translate_errors(context) as caller:
            return (await self._service.cancel_task(caller, _check_id(params.id))).create_task()

    @validate_request_params
    async def on_list_tasks(
        self, params: types.ListTasksRequest, context: ServerCallContext
    ) -> types.ListTasksResponse:
        """See `RequestHandler`."""
        validate_history_length(params)
        size = params.page_size if params.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE
        validate_page_size(size)
        cursor = decode_list_tasks_cursor(params.page_token) if params.page_token else None
        if params.page_token and not cursor:
            raise errors.InvalidParamsError("pageToken is not from a previous response.")
        with _translate_errors(context) as caller:
            cursors = await self._list_cursors(caller, params)
            remaining = [c for c in cursors if not cursor or c.sort_key() < cursor.sort_key()]
            response = types.ListTasksResponse(page_size=size, total_size=len(cursors))
            if len(remaining) > size:
                response.next_page_token = encode_list_tasks_cursor(remaining[size - 1])
            for each in remaining[:size]:
                if view := await self._service.store.load_task(caller.key, each.task_id):
                    response.tasks.append(apply_history_length(view.create_task(), params))
            return response

    async def on_get_extended_agent_card(self, params: Any, context: Any) -> NoReturn:
        """See `RequestHandler`."""
        raise errors.UnsupportedOperationError("This agent has no extended card.")

    async def _reject_push_request(self, params: Any, context: Any) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = _reject_push_request
    on_get_task_push_notification_config = _reject_push_request
    on_list_task_push_notification_configs = _reject_push_request
    on_delete_task_push_notification_config = _reject_push_request

    async def _list_cursors(
        self, caller: Caller, params: types.ListTasksRequest
    ) -> list[ListTasksCursor]:
        """The tasks that match the filters in `params`, most recently updated first."""
        store, since = self._service.store, params.status_timestamp_after.ToNanoseconds()
        entries = await store.list_tasks(caller.key, _check_id(params.context_id))
        cursors = []
        for cursor in map(_create_cursor, entries):
            if (cursor.timestamp_ns or 0) < since:
                continue
            view = await store.load_task(caller.key, cursor.task_id) if params.status else None
            if not params.status or (view and view.state == params.status):
                cursors.append(cursor)
        return sorted(cursors, key=ListTasksCursor.sort_key, reverse=True)

    async def _accept_message(self, caller: Caller, params: types.SendMessageRequest) -> TaskView:
        message = params.message
        validate_history_length(params.configuration)
        validate_input_modes(message, self._card)
        if params.configuration.HasField("task_push_notification_config"):
            raise errors.PushNotificationNotSupportedError
        if message.role != types.Role.ROLE_USER:
            raise errors.InvalidParamsError("message.role must be ROLE_USER.")
        for value in (message.message_id, message.context_id, message.task_id):
            _check_id(value)
        accept = self._continue_task if message.task_id else self._create_task
        return await accept(caller, message, DEDUPLICATION_URI in message.extensions)

    async def _create_task(
        self, caller: Caller, message: types.Message, deduplicates: bool
    ) -> TaskView:
        request = Message.user(*decode_parts(message.parts))
        if not request.parts:
            raise errors.InvalidParamsError("message.parts has no text, data or file.")
        await self._check_urls([part.url for part in message.parts if part.HasField("url")])
        task_id = uuid.uuid4().hex
        if deduplicates:
            identity = json.dumps([self._card.name, caller.key, message.message_id])
            task_id = hashlib.sha256(identity.encode()).hexdigest()[:32]
        context_id = message.context_id or task_id
        view = TaskView(task_id, caller.key, context_id, message.message_id)
        if deduplicates and (existing := await self._service.find_task(caller, task_id)):
            return existing
        try:
            return await self._service.start_task(caller, view, request)
        except ConflictError:  # A concurrent duplicate has started it.
            return view

    async def _continue_task(
        self, caller: Caller, message: types.Message, deduplicates: bool
    ) -> TaskView:
        view = await self._service.get_task(caller, message.task_id)
        if message.context_id not in {"", view.context_id}:
            raise errors.InvalidParamsError("message.contextId is not the context of that task.")
        if not view.pending:
            if deduplicates:
                return view
            _check_not_terminal(view)
            raise errors.UnsupportedOperationError("The task is working, and requires no input.")
        decisions = decode_decisions(message, view.pending)
        pending = {call.id: call for call in view.pending}
        try:
            for call_id in decisions.get_call_ids():
                if call_id not in pending:
                    raise ConflictError(f"The call {call_id!r} is not pending.")
                if not await caller.can_decide(call := pending[call_id]):
                    raise errors.InvalidRequestError(f"Only an operator can decide on {call.name}.")
            return await self._service.resume_task(caller, view, decisions.create_options())
        except ConflictError:
            if not deduplicates:
                raise
            return await self._service.get_task(caller, view.id)

    async def _check_urls(self, urls: list[str]) -> None:
        """A model server on the private network would fetch these on the caller's behalf."""
        if len(urls) > MAX_URL_PARTS:
            raise errors.InvalidParamsError(f"A message may have {MAX_URL_PARTS} URL parts.")
        for url in urls:
            try:
                address = urlsplit(url)
                if address.scheme not in {"http", "https"} or "\\" in url or not address.hostname:
                    raise ValueError("It must be an absolute http:// or https:// URL.")
                await self._guard.resolve(address.hostname)
            except (ToolError, ValueError) as error:
                raise errors.InvalidParamsError(f"A part's url was refused: {error}") from None


@contextmanager
def _translate_errors(context: ServerCallContext) -> Iterator[Caller]:
    """Give the request's caller. The SDK would send the text of any exception to the client."""
    try:
        yield context.state["caller"]
    except errors.A2AError:
        raise
    except (Blocked, ConflictError) as error:
        raise errors.InvalidParamsError(str(error)) from None
    except Exception as error:
        logger.error("An A2A request failed.", exc_info=error)
        raise errors.InternalError(public_message(error)) from None


def _create_cursor(entry: TaskEntry) -> ListTasksCursor:
    return ListTasksCursor(int(entry.updated_at * 1e6) * 1000, entry.id)


def _check_id(value: str) -> str:
    if len(value) > MAX_ID_LENGTH or not value.isprintable():
        raise errors.InvalidParamsError(f"An id has at most {MAX_ID_LENGTH} printable characters.")
    return value


def _check_not_terminal(view: TaskView) -> None:
    if view.state in TERMINAL_TASK_STATES:
        raise errors.UnsupportedOperationError("The task has ended. Start a new one.")
