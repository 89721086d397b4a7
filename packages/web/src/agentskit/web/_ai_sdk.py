"""The Vercel AI SDK's requests and UI message stream, which `useChat` speaks."""

from collections.abc import Mapping, Sequence
from typing import Any

from agentskit.core import Citation, File, Image, Message, PendingCall, Text, ToolCall, ToolResult

from . import _input
from ._encoder import Encoder, Kind
from ._ids import turn_of
from ._input import Action, Answer, Decide, Retry, Say, bad_request, objects
from ._reply import public_message
from ._ui_messages import (
    create_agent_metadata,
    create_call_fields,
    create_citations,
    create_descriptor,
    create_pending_fields,
    create_source_parts,
    create_user_parts,
    describe_result,
    parse_structured,
)

_FINISH_REASONS = {"stop": "stop", "length": "length", "refusal": "content-filter"}


def parse(body: Any) -> tuple[str, Action]:
    """The chat and the action that a request names. Earlier messages lend only their ids."""
    if isinstance(body, dict) and body.get("trigger") == "retry":
        return _input.chat_id(body.get("id")), Retry()
    if not isinstance(body, dict) or not body.get("messages"):
        raise bad_request('Send an object with "id" and "messages", as useChat does.')
    chat, messages = _input.chat_id(body.get("id")), objects(body["messages"], "messages")
    named_id, is_regeneration = body.get("messageId"), body.get("trigger") == "regenerate-message"
    named_indices = (i for i, m in enumerate(messages) if named_id and m.get("id") == named_id)
    index = next(named_indices, len(messages) - 1)
    target = messages[index]
    if target.get("role") == "assistant" and not is_regeneration:
        return chat, _parse_answers(target)
    if target.get("role") != "user":
        raise bad_request("The last message must be the user's.")
    is_edit = named_id and target.get("id") == named_id
    return chat, Say(
        parse_user_message(target),
        "regenerate" if is_regeneration else "edit" if is_edit else "new",
        _parse_message_id(target.get("id")),
        [_parse_message_id(message.get("id")) for message in messages[:index]],
        turn_of(_parse_message_id(named_id)),
        _parse_message_id(body.get("lastMessageId")),
    )


def parse_user_message(message: Any) -> Message:
    """The user's message in an object with `parts`."""
    parts = message.get("parts") if isinstance(message, dict) else None
    return _input.user_message([_part(part) for part in objects(parts, "parts")])


def _parse_message_id(value: object) -> str:
    return value[:128] if isinstance(value, str) else ""


def _parse_answers(message: Mapping[str, Any]) -> Decide:
    answers: dict[str, Answer] = {}
    outputs: dict[str, Answer] = {}
    for part in objects(message.get("parts"), "parts"):
        call_id = str(part.get("toolCallId"))
        outputs.pop(call_id, None)  # Some models reuse an id in each step.
        match part:
            case {"state": "approval-responded", "approval": {"id": str(id)} as approval}:
                answers[id] = _input.parse_answer(approval)
            case {"state": "output-available" | "output-error" as state}:
                is_error = state == "output-error"
                value = part.get("errorText" if is_error else "output", "")
                answer = _input.parse_output(value, is_error=is_error)
                match part:
                    case {"toolMetadata": {"requestId": str(id)}} | {"approval": {"id": str(id)}}:
                        answers[id] = answer
                    case _:
                        outputs[call_id] = answer
    if not (answers or outputs):
        raise bad_request("Send a user's message, or an answer to a pending call.")
    return Decide(answers, outputs=outputs)


def _part(part: Mapping[str, Any]) -> Text | Image | File:
    match part:
        case {"type": "text", "text": str(text)}:
            return _input.text(text)
        case {"type": "file", "url": str(url), "mediaType": str(kind)} if url.startswith("data:"):
            return _input.attachment(url.partition(",")[2], kind, part.get("filename"))
    raise bad_request("A user's message holds text, and files as base64 data: URLs.")


class AISDKEncoder(Encoder):
    """Sends a turn as one assistant message."""

    headers: Mapping[str, str] = {"x-vercel-ai-ui-message-stream": "v1"}
    _stepping = False

    def start(self) -> None:
        self._stepping = False
        self.emit("start", messageId=f"{self.turn}.reply")

    def step(self) -> None:
        if self._stepping:
            self.emit("finish-step")
        self._stepping = True
        self.emit("start-step")

    def restart(self, kept: tuple[Message, ...]) -> None:
        self.emit("reset-step")

    def discard_calls(self, kept: tuple[Message, ...]) -> None:
        pass  # They stay in view as failed: `reset-step` would drop the step's text too.

    def open(self, kind: Kind, id: str) -> dict[str, str]:
        short = id.partition(".")[2]  # It is repeated with every token.
        self.emit(f"{kind}-start", id=short)
        return {"type": f"{kind}-delta", "id": short}

    def close(self, kind: Kind, id: str, citations: Sequence[Citation]) -> None:
        fields = {"citations": create_citations(citations)} if citations else {}
        self.emit(f"{kind}-end", id=id.partition(".")[2], **fields)

    def send_citations(self, citations: Sequence[Citation]) -> None:
        for part in create_source_parts(citations):
            self.emit(**part)

    def start_call(self, call_id: str, name: str) -> None:
        self.emit("tool-input-start", toolCallId=call_id, toolName=name, providerExecuted=True)

    def send_arguments(self, call_id: str, fragment: str) -> None:
        self.emit("tool-input-delta", toolCallId=call_id, inputTextDelta=fragment)

    def abort_call(self, call_id: str, name: str) -> None:
        fields = create_call_fields(ToolCall(call_id, name, {}))
        error = {"errorText": "The call was not completed.", "toolMetadata": {"reason": "not run"}}
        self.emit("tool-input-error", toolName=name, **fields, **error)

    def call(self, call: ToolCall, *, is_streamed: bool = False) -> None:
        self.emit("tool-input-available", toolName=call.name, **create_call_fields(call))

    def request_answer(self, id: str, call: PendingCall, *, is_inner: bool) -> None:
        # A guard may have changed the arguments, and the user must see those that will run.
        fields = create_pending_fields(id, call, self.policy)
        self.emit("tool-input-available", toolName=call.name, **fields)
        if not self.policy.is_client_call(call):
            fields = {"approvalId": id, "approvalDescriptor": create_descriptor(call)}
            self.emit("tool-approval-request", toolCallId=call.id, **fields)

    def progress(self, call_id: str, report: str) -> None:
        output = parse_structured(report)
        self.emit("tool-output-available", toolCallId=call_id, output=output, preliminary=True)

    def result(self, call_id: str, result: ToolResult) -> None:
        state, fields = describe_result(result)
        if state != "output-denied":
            fields["providerExecuted"] = True  # Or else useChat would send a client's result again.
        self.emit(f"tool-{state}", toolCallId=call_id, **fields)

    def send_user_message(self, turn: str, message: Message) -> None:
        data = {"id": f"{turn}.user", "role": "user", "parts": list(create_user_parts(message))}
        self.emit("data-user-message", data=data)

    def send_queue(self, texts: list[str]) -> None:
        self.emit("data-queued", data=texts, transient=True)

    def plan(self, steps: list[dict[str, object]]) -> None:
        self.emit("data-plan", id="plan", data=steps)

    def sources(self, sources: list[dict[str, str]]) -> None:
        for source in sources:
            fields = {"sourceId": source["id"], "title": source["title"]}
            self.emit("source-document", mediaType="text/plain", **fields)

    def finish(self) -> None:
        reply = self.reply
        if self._stepping:
            self.emit("finish-step")
        if reply.error:
            self.emit("error", errorText=public_message(reply.error))
        elif reply.pending:
            self.emit("finish", finishReason="tool-calls")
        elif result := reply.result:
            usage = result.usage
            tokens = {"inputTokens": usage.input_tokens, "outputTokens": usage.output_tokens}
            reason = _FINISH_REASONS.get(result.finish or "", "other")
            metadata = {"usage": tokens, **create_agent_metadata(result.messages)}
            self.emit("finish", finishReason=reason, messageMetadata=metadata)
        else:
            self.emit("abort")
        self.emit_raw("[DONE]")
