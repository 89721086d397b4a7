"""AG-UI 1.0, in which an approval is an interrupt that the next run resumes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import takewhile
from typing import Any

from agentskit.core import Citation, File, Image, Message, PendingCall, Text, ToolCall, ToolResult

from . import _input
from ._answers import AnswerPolicy, is_question
from ._encoder import Encoder, Kind, reasoning_of
from ._ids import turn_id
from ._input import Action, Answer, Decide, Retry, Say, bad_request, objects
from ._json import to_json
from ._reply import Reply, public_message
from ._ui_messages import create_descriptor

_ANSWER_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}
_OUTCOME_SCHEMA = {
    "type": "object",
    "properties": {"tookEffect": {"type": "boolean"}},
    "required": ["tookEffect"],
}


def parse(body: Any) -> tuple[str, Action | None]:
    """The chat and the action that a `RunAgentInput` names; none if it only wants to catch up.

    Its tools, context and earlier messages are ignored.
    """
    if not isinstance(body, dict) or not isinstance(body.get("runId"), str):
        raise bad_request('Send a RunAgentInput, with "threadId", "runId" and "messages".')
    chat = _input.chat_id(body.get("threadId"))
    match body:
        case {"forwardedProps": {"catchUp": True}}:
            return chat, None
    messages = objects(body.get("messages"), "messages")
    outputs = _parse_outputs(messages)
    if (resume := objects(body.get("resume") or [], "resume")) or outputs:
        # Until a run finishes without an error, the client must repeat its answers in each one.
        answers = {str(entry.get("interruptId")): _parse_answer(entry) for entry in resume}
        return chat, Decide(answers, _last_word(messages) if messages else None, outputs)
    return chat, _last_word(messages)


def _parse_outputs(messages: list[dict[str, Any]]) -> dict[str, Answer]:
    """The results after the last reply, by call id."""
    return {
        str(message.get("toolCallId")): _input.parse_output(
            message.get("error") or message.get("content", ""), is_error=bool(message.get("error"))
        )
        for message in takewhile(lambda m: m.get("role") == "tool", reversed(messages))
    }


def _last_word(messages: list[dict[str, Any]]) -> Say | Retry:
    match messages:
        case [*_, {"role": "user", "content": content}]:
            given = [{"type": "text", "text": content}] if isinstance(content, str) else content
            parts = [_part(part) for part in objects(given, "content")]
            return Say(_input.user_message(parts), "repeat")
        case [*_, {"role": "assistant" | "tool" | "reasoning"}]:
            return Retry()
    raise bad_request("The last message must be the user's.")


def _parse_answer(entry: Mapping[str, Any]) -> Answer:
    match entry:
        case {"status": "resolved", "payload": {"tookEffect": bool(took_effect)}}:
            return Answer("output" if took_effect else "error")
        case {"status": "resolved", "payload": {"answer": answer}}:
            return _input.parse_output(answer)
        case {"status": "resolved"}:
            return _input.parse_answer(entry.get("payload"))
    return Answer("deny")


def _part(part: Mapping[str, Any]) -> Text | Image | File:
    match part:
        case {"type": "text", "text": str(text)}:
            return _input.text(text)
        case {"source": {"type": "data", "value": str(data), "mimeType": str(kind)}}:
            return _input.attachment(data, kind)
    raise bad_request('A user\'s message holds text, and files whose source is "data".')


class AGUIEncoder(Encoder):
    """Sends a reply as one run. A replay first resets the client's messages to the server's."""

    _parent = _state_json = ""

    def __init__(
        self,
        reply: Reply,
        policy: AnswerPolicy,
        request: Mapping[str, Any],
        *,
        replay: bool = False,
    ) -> None:
        self._run = {"threadId": request["threadId"], "runId": request["runId"]}
        held = request.get("messages")
        self._client_has_reasoning = isinstance(held, list) and any(
            isinstance(message, dict) and message.get("role") == "reasoning" for message in held
        )
        super().__init__(reply, policy, replay=replay)

    def read(self) -> bytes:
        if self.reply.state_json != self._state_json:
            self._state_json = self.reply.state_json
            self.emit_raw(f'{{"type":"STATE_SNAPSHOT","snapshot":{self._state_json}}}')
        return super().read()

    def start(self) -> None:
        self.emit("RUN_STARTED", **self._run, protocolVersion="1.0")
        if self.replay:
            self.restart(self.reply.history)

    def restart(self, kept: tuple[Message, ...]) -> None:
        messages = list(_snapshot(kept))
        # The client keeps its own reasoning, above all else, unless a snapshot has some.
        if self._client_has_reasoning and not any(map(reasoning_of, kept)):
            id = f"{self.turn}.void{len(kept)}"
            messages.append({"id": id, "role": "reasoning", "content": ""})
        self.emit("MESSAGES_SNAPSHOT", messages=messages)

    def discard_calls(self, kept: tuple[Message, ...]) -> None:
        self.restart(kept)

    def step(self) -> None:
        self._parent = f"{self.turn}.{self.position}"

    def open(self, kind: Kind, id: str) -> dict[str, str]:
        if kind == "text":
            self._parent = id
            self.emit("TEXT_MESSAGE_START", messageId=id, role="assistant")
            return {"type": "TEXT_MESSAGE_CONTENT", "messageId": id}
        self._client_has_reasoning = True
        self.emit("REASONING_START", messageId=id)
        self.emit("REASONING_MESSAGE_START", messageId=id, role="reasoning")
        return {"type": "REASONING_MESSAGE_CONTENT", "messageId": id}

    def close(self, kind: Kind, id: str, citations: Sequence[Citation]) -> None:
        if kind == "text":
            self.emit("TEXT_MESSAGE_END", messageId=id)
        else:
            self.emit("REASONING_MESSAGE_END", messageId=id)
            self.emit("REASONING_END", messageId=id)

    def send_citations(self, citations: Sequence[Citation]) -> None:
        value = {"messageId": self._parent, "citations": [*map(asdict, citations)]}
        self.emit("CUSTOM", name="citations", value=value)

    def start_call(self, call_id: str, name: str) -> None:
        self.emit(
            "TOOL_CALL_START", toolCallId=call_id, toolCallName=name, parentMessageId=self._parent
        )

    def send_arguments(self, call_id: str, fragment: str) -> None:
        self.emit("TOOL_CALL_ARGS", toolCallId=call_id, delta=fragment)

    def abort_call(self, call_id: str, name: str) -> None:
        self.emit("TOOL_CALL_END", toolCallId=call_id)

    def call(self, call: ToolCall, *, is_streamed: bool = False) -> None:
        if not is_streamed:
            self.start_call(call.id, call.name)
            self.send_arguments(call.id, to_json(dict(call.arguments)))
        self.emit("TOOL_CALL_END", toolCallId=call.id)

    def request_answer(self, id: str, call: PendingCall, *, is_inner: bool) -> None:
        if is_inner:  # The request itself is in the run's outcome.
            self.call(ToolCall(call.id, call.name, call.arguments))

    def progress(self, call_id: str, report: str) -> None:
        self.emit("CUSTOM", name="progress", value={"toolCallId": call_id, "report": report})

    def result(self, call_id: str, result: ToolResult) -> None:
        is_from_client = any(
            call.id == call_id and self._is_tool_request(call)
            for call in self.reply.known_pending.values()
        )
        if is_from_client and not self.replay:
            return  # The client has added that message itself.
        id = f"{self._parent}.{call_id}"
        self.emit(
            "TOOL_CALL_RESULT", messageId=id, toolCallId=call_id, content=result.text, role="tool"
        )

    def send_user_message(self, turn: str, message: Message) -> None:
        id = f"{turn}.m{len(self.reply.history) + self.position}"
        self.emit("TEXT_MESSAGE_START", messageId=id, role="user")
        if message.text:
            self.emit("TEXT_MESSAGE_CONTENT", messageId=id, delta=message.text)
        self.emit("TEXT_MESSAGE_END", messageId=id)

    def send_queue(self, texts: list[str]) -> None:
        self.emit("CUSTOM", name="queued", value=texts)

    def plan(self, steps: list[dict[str, object]]) -> None:
        self.emit("CUSTOM", name="plan", value=steps)

    def sources(self, sources: list[dict[str, str]]) -> None:
        self.emit("CUSTOM", name="sources", value=sources)

    def finish(self) -> None:
        reply = self.reply
        if reply.error:
            self.emit("RUN_ERROR", message=public_message(reply.error))
            return
        outcome: dict[str, Any] = {"type": "cancelled" if reply.stopped else "success"}
        requests = [call for call in reply.pending.values() if self._is_tool_request(call)]
        if interrupts := [
            _create_interrupt(id, call)
            for id, call in reply.pending.items()
            if call not in requests
        ]:
            outcome = {"type": "interrupt", "interrupts": interrupts}
        elif requests:
            self._send_reviewed_arguments(requests)
            outcome["pendingToolCallIds"] = [call.id for call in requests]
        self.emit("RUN_FINISHED", **self._run, outcome=outcome)

    def _is_tool_request(self, call: PendingCall) -> bool:
        return self.policy.is_client_call(call) and not is_question(call)

    def _send_reviewed_arguments(self, requests: Sequence[PendingCall]) -> None:
        """If a guard has changed the arguments of a client-side call, replace the model's."""
        arguments, messages = {call.id: call.arguments for call in requests}, [*self.reply.messages]
        index = max((i for i, m in enumerate(messages) if m.role == "assistant"), default=None)
        if index is not None:
            parts = tuple(
                replace(part, arguments=arguments[part.id])
                if isinstance(part, ToolCall) and part.id in arguments
                else part
                for part in messages[index].parts
            )
            if parts != messages[index].parts:
                messages[index] = Message("assistant", parts)
                self.restart((*self.reply.history, *messages))


def _create_interrupt(id: str, call: PendingCall) -> dict[str, Any]:
    # The arguments are those that will run, after any guard has changed them.
    arguments = dict(call.arguments)
    schema: Mapping[str, Any] = _ANSWER_SCHEMA
    message = f"Allow {call.name} with {to_json(arguments)}?"
    if call.new_targets:
        message += f" New target: {to_json(call.new_targets)}."
        message += f" Untrusted content came from {to_json(call.untrusted_sources)}."
    if call.reason == "outcome unknown":
        message, schema = f"Did {call.name} with {to_json(arguments)} take effect?", _OUTCOME_SCHEMA
    elif is_question(call):
        message = str(arguments.get("question") or arguments.get("message", ""))
        answer = arguments.get("schema") or {
            "type": "string",
            "examples": arguments.get("choices") or [],
        }
        schema = {"type": "object", "properties": {"answer": answer}, "required": ["answer"]}
    return {
        "id": id,
        "reason": "input_required" if is_question(call) else "tool_call",
        "toolCallId": call.id,
        "message": message,
        "responseSchema": schema,
        "metadata": {"name": call.name, "arguments": arguments, **create_descriptor(call)},
    }


def _snapshot(messages: tuple[Message, ...]) -> Iterator[dict[str, Any]]:
    turn = ""
    for index, message in enumerate(messages):
        if message.role == "user":
            turn = turn_id(index, message)
        id = f"{turn}.m{index}"
        for part in message.parts:
            if isinstance(part, ToolResult):
                result = {"toolCallId": part.call_id, "content": part.text}
                yield {"id": f"{id}.{part.call_id}", "role": "tool", **result}
        if reasoning := reasoning_of(message):
            yield {"id": f"{id}.reasoning", "role": "reasoning", "content": reasoning}
        if message.role != "tool":
            shown: dict[str, Any] = {"id": id, "role": message.role, "content": message.text}
            for call in message.tool_calls:
                function = {"name": call.name, "arguments": to_json(dict(call.arguments))}
                entry = {"id": call.id, "type": "function", "function": function}
                shown.setdefault("toolCalls", []).append(entry)
            yield shown
