"""An adapter for a route that answers with the Vercel AI SDK's UI message stream."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from agentskit.core import (
    File,
    Image,
    Message,
    Opaque,
    Part,
    Reasoning,
    Request,
    Text,
    ToolCall,
    ToolResult,
)

from ._adapter import HTTPAdapter
from ._ai_sdk_reply import UIMessageReply
from ._attachments import adapt_attachments
from ._dialects.base import Dialect
from ._dialects.content import (
    drop_none,
    get_content,
    get_stop_sequences,
    get_tool_results,
    get_url,
    split_result,
)
from ._dialects.schema import build_tool_schema
from ._dialects.state import ConversationState
from ._hosts import Host
from ._http.address import parse_url
from ._http.endpoint import Endpoint
from ._json import JSON
from ._profiles import ModelProfile, create_bridge_profile
from ._providers import ModelAdapter

_HOST = Host("ai-sdk", "", ())


def ai_sdk_route(
    url: str,
    /,
    *,
    api_key: str | None = None,
    headers: Mapping[str, str] | None = None,
    body: Mapping[str, Any] | None = None,
    client: Any = None,
    retries: int = 0,
    connect_timeout: float = 10.0,
    idle_timeout: float = 300.0,
    context_window: int | None = None,
) -> ModelAdapter:
    """The adapter for a route that was written for the AI SDK's `useChat`.

    The route gets what `useChat` sends, and also `system`, `tools` and `settings`, which it
    is free to ignore. A call that the route has run itself is kept as `Opaque`, and never run
    again here. The other arguments are as for `adapter_for`.

    Args:
        url: The route's whole address, such as "http://localhost:3000/api/chat".
        api_key: Sent as a bearer token.
        body: More fields for every request.
        retries: None by default, since a route that failed may have run tools already.
        context_window: The window of the route's model in tokens, for context compaction.
    """
    endpoint = Endpoint(
        _HOST,
        base_url=url,
        api_key=api_key or "",
        headers=headers,
        client=client,
        retries=retries,
        connect_timeout=connect_timeout,
        idle_timeout=idle_timeout,
    )
    # An endpoint drops a closing slash, but many servers tell the two addresses apart.
    path = "/" if parse_url(url).path.endswith("/") else ""
    profile = create_bridge_profile(context_window)
    dialect = _UIMessageDialect(endpoint.address.place, path, body or {}, profile)
    return HTTPAdapter(dialect, endpoint)


class _UIMessageDialect(Dialect):
    reply_type = UIMessageReply
    can_resend = False  # The route may have run tools before it failed.

    def __init__(
        self, place: str, path: str, fields: Mapping[str, Any], profile: ModelProfile
    ) -> None:
        super().__init__(_HOST, place, profile, _HOST.name, cache=False, streamed=True)
        self.issuer = self.label
        self.path = path
        self._fields = dict(fields)

    def build_body(self, request: Request, state: ConversationState) -> JSON:
        # Routes store chats and messages by id, so a fixed one would mix different users' turns.
        chat_id = os.urandom(12).hex()
        history = [adapt_attachments(m, self.profile, self.label) for m in request.messages]
        results = [*map(get_tool_results, history[1:]), []]
        messages = [
            {"id": f"{chat_id}-{index}", **item}
            for index, message in enumerate(history)
            if (item := self._message(message, results[index]))["parts"]
        ]
        tools = {
            tool.name: {"description": tool.description, "parameters": build_tool_schema(tool)}
            for tool in request.tools
        }
        return {
            "id": chat_id,
            "trigger": "submit-message",
            "system": self.build_system_text(request, enforced=False) or None,
            "tools": tools or None,
            "settings": _settings(request) or None,
            **self._fields,
            "messages": messages,
        }

    def _message(self, message: Message, results: Sequence[ToolResult]) -> JSON:
        if message.role == "assistant":
            by_id = {result.call_id: result for result in results}
            parts = [self._assistant_part(part, by_id) for part in message.parts]
            return {"role": "assistant", "parts": list(filter(None, parts))}
        # A result's text rides on its call. Its media cannot, so they follow as the user's.
        media = [part for result in get_tool_results(message) for part in split_result(result)[1]]
        return {"role": "user", "parts": list(map(_content, [*media, *get_content(message.parts)]))}

    def _assistant_part(self, part: Part, results: Mapping[str, ToolResult]) -> JSON | None:
        if isinstance(part, Opaque):
            payload: JSON | None = self.get_own_payload(part)
            return payload
        if isinstance(part, Text) and part.text:
            return drop_none(
                {**_content(part), "providerMetadata": self.get_own_payload(part.opaque)}
            )
        if isinstance(part, Reasoning) and (own := self.get_own_payload(part.opaque)):
            return {**own, "text": part.text}
        if isinstance(part, Image | File):
            return _content(part)
        if isinstance(part, ToolCall):
            kind = self.get_own_payload(part.opaque) or {
                "type": "dynamic-tool",
                "toolName": part.name,
            }
            call = {**kind, "toolCallId": part.id, "input": part.arguments}
            if (result := results.get(part.id)) is None:
                return {**call, "state": "input-available"}
            text, _ = split_result(result)
            if result.is_error:
                return {**call, "state": "output-error", "errorText": text}
            return {**call, "state": "output-available", "output": text}
        return None


def _content(part: Text | Image | File) -> JSON:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    name = part.name if isinstance(part, File) and part.name else None
    file = {"type": "file", "mediaType": part.media_type, "url": get_url(part), "filename": name}
    return drop_none(file)


def _settings(request: Request) -> JSON:
    """The model settings, under the names that `streamText` takes."""
    settings = request.settings
    choice: Any = settings.tool_choice
    if choice not in {None, "auto", "none", "required"}:
        choice = {"type": "tool", "toolName": choice}
    return drop_none(
        {
            "temperature": settings.temperature,
            "topP": settings.top_p,
            "maxOutputTokens": settings.max_tokens,
            "stopSequences": get_stop_sequences(request),
            "seed": settings.seed,
            "reasoning": settings.reasoning,
            "toolChoice": choice,
        }
    )
