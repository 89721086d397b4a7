"""One round of a call: from a request or an answer, to the result or the next request for input."""

import asyncio
import json
import uuid
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from mcp import Client, types

from agentskit.core import File, OutcomeUnknown, Text, ToolContext, ToolError

from .connection import Connection
from .convert import Part
from .errors import MCPAuthorizationRequired, UrlElicitationError
from .exchange import Elicitation, Exchange
from .remote import UNKNOWN_OUTCOME, Credentials, Remote

MAX_SUSPENDED_SECONDS = 3600
MAX_REQUESTS_PER_ROUND = 20
# A server's result never converts to a file of this type, so a server cannot forge one.
INPUT_REQUIRED_MEDIA_TYPE = "application/vnd.agentskit.mcp-input-required.v1+json"

type Answers = Mapping[str, dict[str, Any] | None]  # `None` where the user declined.


@dataclass(frozen=True)
class InputRequired:
    """How a round ended, if not with a result. It is stored in the journal.

    Attributes:
        kind: How the call continues. "retry" repeats the request with the answers and `state`,
            the server's `requestState`. "open" answers the suspended exchange whose id is
            `state`. After "rejected" and "unauthorized" the same request is sent again.
        requests: The questions for the user, by key.
    """

    kind: Literal["retry", "open", "rejected", "unauthorized"]
    requests: dict[str, dict[str, Any]]
    state: str | None = None

    def encode(self) -> list[Part]:
        """This as the result of an inner call."""
        return [File(json.dumps(asdict(self)).encode(), INPUT_REQUIRED_MEDIA_TYPE)]


def decode_outcome(parts: list[Part]) -> InputRequired | list[Part]:
    """Reverse `InputRequired.encode`. Any other parts are the call's result."""
    match parts:
        case [File(data, media_type)] if media_type == INPUT_REQUIRED_MEDIA_TYPE:
            return InputRequired(**json.loads(data))
    return parts


@dataclass(frozen=True)
class Operation:
    """A method that may ask for input.

    Attributes:
        send: Called with the client, the arguments, the exchange and the SDK's retry options.
        convert: Turns the SDK's result into parts.
    """

    send: Callable[[Client, Mapping[str, Any], Exchange, dict[str, Any]], Awaitable[Any]]
    convert: Callable[[Any], list[Part]]


@dataclass
class _SuspendedExchange:
    exchange: Exchange
    elicitation: Elicitation
    cleanup: ExitStack = field(default_factory=ExitStack)


class RoundSender:
    """Sends rounds to one server, and holds the exchanges that wait for a user."""

    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._suspended: dict[str | None, _SuspendedExchange] = {}

    async def stream_round(
        self,
        operation: Operation,
        arguments: Mapping[str, Any],
        caller: ToolContext,
        previous: InputRequired | None = None,
        answers: Answers | None = None,
    ) -> AsyncGenerator[str | InputRequired | list[Part]]:
        """Yield the server's progress messages, and then the round's outcome."""
        home = self._remote.home
        if previous and previous.kind == "open":
            exchange = await home.run(self._resume_exchange, previous, answers)
        else:
            credentials = await self._remote.get_credentials(caller.context)
            options = _create_retry_options(previous, answers or {}) if previous else {}
            exchange = await home.run(
                self._start_exchange, credentials, operation, arguments, options, caller.run_id
            )
        outcome = None
        try:
            while isinstance(event := await home.run(exchange.get_event), str):
                yield exchange.redact(event)
            if event:
                outcome = await home.run(self._suspend_exchange, exchange, event)
        finally:
            if not (outcome or exchange.task.done()):
                await home.run(exchange.cancel)
        yield outcome or self._get_outcome(operation, exchange)

    async def aclose(self) -> None:
        """Cancel the suspended exchanges."""
        while self._suspended:
            _, suspended = self._suspended.popitem()
            suspended.cleanup.close()
            await suspended.exchange.cancel()

    async def _start_exchange(
        self,
        credentials: Credentials,
        operation: Operation,
        arguments: Mapping[str, Any],
        options: dict[str, Any],
        run_id: str,
    ) -> Exchange:
        exchange = Exchange(run_id)

        def send(client: Client, connection: Connection) -> Awaitable[Any]:
            if credentials.oauth or connection.transport.tokens:
                exchange.redact = connection.transport.redact_tokens
            return operation.send(client, arguments, exchange, options)

        exchange.start(self._remote.send(credentials, send, exchange))
        return exchange

    async def _suspend_exchange(self, exchange: Exchange, event: Elicitation) -> InputRequired:
        request = self._convert_request(event.params, exchange)
        exchange_id = uuid.uuid4().hex
        self._suspended[exchange_id] = suspended = _SuspendedExchange(exchange, event)
        suspended.cleanup.enter_context(exchange.user_wait.track())
        loop = asyncio.get_running_loop()
        timer = loop.call_later(MAX_SUSPENDED_SECONDS, self._expire_exchange, exchange_id)
        suspended.cleanup.callback(timer.cancel)
        return InputRequired("open", {"request": request}, exchange_id)

    def _expire_exchange(self, exchange_id: str) -> None:
        task = self._suspended.pop(exchange_id).exchange.task
        if not (task.cancel() or task.cancelled()):
            task.exception()  # Otherwise asyncio logs it as never retrieved.

    async def _resume_exchange(self, previous: InputRequired, answers: Answers) -> Exchange:
        if (suspended := self._suspended.pop(previous.state, None)) is None:
            raise OutcomeUnknown(
                f"The call to the MCP server {self._remote.name} ended while it waited for the "
                f"user's input, which the server did not receive. {UNKNOWN_OUTCOME}"
            )
        suspended.cleanup.close()
        if not (answer := suspended.elicitation.answer).done():  # The server may have withdrawn it.
            answer.set_result(_create_response(previous.requests["request"], answers["request"]))
        return suspended.exchange

    def _get_outcome(self, operation: Operation, exchange: Exchange) -> InputRequired | list[Part]:
        try:
            result = exchange.task.result()
        except UrlElicitationError as error:
            requests = {
                str(index): self._convert_request(params, exchange)
                for index, params in enumerate(error.requests[:MAX_REQUESTS_PER_ROUND])
            }
            return InputRequired("rejected", requests)
        except MCPAuthorizationRequired:
            message = f"Authorize access to {self._remote.name}, then approve this call."
            request = {"server": self._remote.name, "message": message}
            return InputRequired("unauthorized", {"request": request})
        if isinstance(result, types.InputRequiredResult):
            return self._convert_input_required(result, exchange)
        try:
            parts = operation.convert(result)
        except ToolError as error:
            raise ToolError(exchange.redact(str(error))) from None
        if exchange.redact is str:
            return parts
        return [Text(exchange.redact(part.text)) if type(part) is Text else part for part in parts]

    def _convert_input_required(
        self, result: types.InputRequiredResult, exchange: Exchange
    ) -> InputRequired:
        server, requests = f"The MCP server {self._remote.name}", {}
        for key, request in (result.input_requests or {}).items():
            if not isinstance(request, types.ElicitRequest):
                raise ToolError(f"{server} requires {request.method}, which is not supported.")
            requests[key] = self._convert_request(request.params, exchange)
        if len(requests) > MAX_REQUESTS_PER_ROUND:
            raise ToolError(f"{server} asks more than {MAX_REQUESTS_PER_ROUND} questions at once.")
        return InputRequired("retry", requests, result.request_state)

    def _convert_request(
        self, params: types.ElicitRequestParams, exchange: Exchange
    ) -> dict[str, Any]:
        request = {"server": self._remote.name, "message": exchange.redact(params.message)}
        if isinstance(params, types.ElicitRequestFormParams):
            return request | {"schema": params.requested_schema}
        if not params.url.lower().startswith(("https://", "http://")):
            raise ToolError(f"The MCP server {self._remote.name} asks to open a non-HTTP URL.")
        return request | {"url": exchange.redact(params.url)}


def _create_retry_options(previous: InputRequired, answers: Answers) -> dict[str, Any]:
    responses = {key: _create_response(previous.requests[key], answers[key]) for key in answers}
    return {"input_responses": responses or None, "request_state": previous.state}


def _create_response(
    request: Mapping[str, Any], answer: dict[str, Any] | None
) -> types.ElicitResult:
    if answer is None:
        return types.ElicitResult(action="decline")
    return types.ElicitResult(action="accept", content=None if "url" in request else answer)
