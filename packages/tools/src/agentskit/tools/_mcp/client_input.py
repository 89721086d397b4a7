"""How the server asks a client's user for an approval or a form.

Before the 2026-07-28 revision it sends a request and waits. Since then it returns an
`InputRequiredResult`, and the client repeats the call with the answer. The tool then starts
again, and its finished inner calls are replayed from `requestState`, which the SDK encrypts.
"""

import asyncio
import hashlib
import json
import uuid
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp.shared.message import ServerMessageMetadata
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from agentskit.core import ToolCall, ToolError, ToolResult
from agentskit.core.codec import decode, encode

ANSWER_TIMEOUT_SECONDS = 3600


class InputPending(BaseException):
    """Unwinds a tool until the client repeats the call. A tool's `except Exception` misses it."""


class ClientInput:
    """The input of one request.

    Attributes:
        call_id: The same in every round of a call that has state.
    """

    def __init__(
        self, request: ServerRequestContext[Any], params: types.InputResponseRequestParams
    ) -> None:
        state = json.loads(params.request_state or "{}")
        self.call_id: str = state.get("call_id") or uuid.uuid4().hex
        self._results: dict[str, Any] = state.get("results", {})
        self._approved_keys: list[str] = state.get("approved_keys", [])
        self._request, self._responses = request, dict(params.input_responses or {})
        self._pending: types.InputRequests = {}
        self._call_counts = Counter[str]()
        self._locks = defaultdict[str, asyncio.Lock](asyncio.Lock)

    def get_pending_result(self) -> types.InputRequiredResult | None:
        """The response that asks the client for input, if the call is waiting for any."""
        if not self._pending:
            return None
        state = None
        # An approval that precedes the tool needs no state, so it survives a server's restart.
        if self._call_counts:
            fields = {"results": self._results, "approved_keys": self._approved_keys}
            state = json.dumps({"call_id": self.call_id, **fields})
        return types.InputRequiredResult(input_requests=self._pending, request_state=state)

    def has_results(self, outer_id: str) -> bool:
        """Whether an earlier round recorded an inner call of the call `outer_id`."""
        return any(record["outer_id"] == outer_id for record in self._results.values())

    async def record_call(
        self,
        outer_id: str,
        name: str,
        arguments: Mapping[str, Any],
        execute: Callable[[ToolCall], Awaitable[ToolResult]],
    ) -> ToolResult:
        """Run an inner call, or return the result that an earlier round recorded for it."""
        arguments = json.loads(json.dumps(dict(arguments), default=str))
        digest = _compute_digest(outer_id, name, arguments)
        self._call_counts[digest] += 1
        call = ToolCall(f"{digest}-{self._call_counts[digest]}", name, arguments)
        # One at a time: unwinding must not interrupt a sibling whose result would be lost.
        async with self._locks[outer_id]:
            if record := self._results.get(call.id):
                return decode(record["result"])  # type: ignore[no-any-return]
            if self._pending:
                raise InputPending
            result = await execute(call)
            self._results[call.id] = {"outer_id": outer_id, "result": encode(result)}
            return result

    async def request_approval(self, call: ToolCall) -> bool:
        """Whether the user accepts `call`. A client without elicitation cannot approve."""
        scope = "" if call.id == self.call_id else call.id
        key = f"approve-{_compute_digest(scope, call.name, call.arguments)}"
        if key not in self._approved_keys:
            # ASCII escapes keep control and bidirectional characters out of the question.
            arguments = "".join(
                char if char.isprintable() else ascii(char)[1:-1]
                for char in json.dumps(call.arguments, ensure_ascii=False)
            )
            params = types.ElicitRequestFormParams(
                message=f"Allow {call.name} with the arguments {arguments}?",
                requested_schema={"type": "object", "properties": {}},
            )
            if not self._supports(params) or await self._elicit(key, params) is None:
                return False
            self._approved_keys.append(key)
        return True

    async def request_form(self, call: ToolCall) -> dict[str, Any]:
        """The user's answer to a call of the elicitation tool. A refusal raises `ToolError`."""
        request = call.arguments
        message = "\n".join(filter(None, [request["message"], request.get("error")]))
        params: types.ElicitRequestParams
        if "url" in request:
            params = types.ElicitRequestURLParams(
                message=message, url=request["url"], elicitation_id=call.id
            )
        else:
            schema = {"type": "object", "properties": {}, **request["schema"]}
            params = types.ElicitRequestFormParams(message=message, requested_schema=schema)
        key = request.get("key") or _compute_digest(call.name, request)
        if not self._supports(params) or (answer := await self._elicit(key, params)) is None:
            raise ToolError("The user did not provide the input.")
        return answer

    def _supports(self, params: types.ElicitRequestParams) -> bool:
        capabilities = self._request.session.client_capabilities
        if capabilities is None or (modes := capabilities.elicitation) is None:
            return False
        if params.mode == "url":
            return modes.url is not None
        return modes.form is not None or modes.url is None  # An empty capability means forms.

    async def _elicit(self, key: str, params: types.ElicitRequestParams) -> dict[str, Any] | None:
        request = self._request
        response: object
        if request.protocol_version in MODERN_PROTOCOL_VERSIONS:
            response = self._responses.pop(key, None)
            if not isinstance(response, types.ElicitResult):
                self._pending[key] = types.ElicitRequest(params=params)
                raise InputPending
        else:
            try:
                response = await request.session.send_request(
                    types.ElicitRequest(params=params),
                    types.ElicitResult,
                    ANSWER_TIMEOUT_SECONDS,
                    ServerMessageMetadata(related_request_id=request.request_id),
                )
            except MCPError:
                return None
        return dict(response.content or {}) if response.action == "accept" else None


def _compute_digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]
