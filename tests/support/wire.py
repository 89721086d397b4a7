"""One reply as each provider streams it, with the fields that real events carry.

Each function takes pieces of text, calls as (id, name, arguments text), a finish reason, and the
input and output token counts. It returns groups of events: one for each piece, then the rest.
"""

import json

from agentskit.adapters import adapter_for

from .adapters import collect_chunks
from .provider import DONE, Provider, Response, as_bytes


def chat(pieces, calls, finish, tokens):
    head = {"id": "chatcmpl-" + "a" * 29, "object": "chat.completion.chunk", "created": 1}
    head |= {"model": "test", "service_tier": "default", "system_fingerprint": "fp_0123456789"}

    def event(reason=None, **delta):
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": reason}
        return {**head, "choices": [choice], "usage": None}

    rest = []
    for index, (id, name, arguments) in enumerate(calls):
        call = {"index": index, "id": id, "type": "function"}
        rest.append(event(tool_calls=[{**call, "function": {"name": name, "arguments": ""}}]))
        for half in halves(arguments):
            rest.append(event(tool_calls=[{"index": index, "function": {"arguments": half}}]))
    usage = {
        "prompt_tokens": tokens[0],
        "completion_tokens": tokens[1],
        "total_tokens": sum(tokens),
    }
    rest += [event(finish), {**head, "choices": [], "usage": usage}, DONE]
    return grouped([event(role="assistant")], [event(content=piece) for piece in pieces], rest)


def responses(pieces, calls, finish, tokens):
    def event(kind, **fields):
        return {"type": f"response.{kind}", "sequence_number": 1, **fields}

    response = {"id": "resp_" + "a" * 50, "object": "response", "model": "test", "output": []}
    opening, rest, output = (
        [event("created", response={**response, "status": "in_progress"})],
        [],
        [],
    )
    place = {"item_id": "msg_" + "a" * 50, "output_index": 0, "content_index": 0}
    if pieces:
        item = {"id": place["item_id"], "type": "message", "role": "assistant"}
        opening.append(event("output_item.added", output_index=0, item={**item, "content": []}))
        text = {"type": "output_text", "text": "".join(pieces), "annotations": []}
        output.append({**item, "status": "completed", "content": [text]})
        rest.append(event("output_item.done", output_index=0, item=output[-1]))
    for index, (id, name, arguments) in enumerate(calls, len(output)):
        item = {"id": f"fc_{id}", "type": "function_call", "call_id": id, "name": name}
        rest.append(event("output_item.added", output_index=index, item={**item, "arguments": ""}))
        for half in halves(arguments):
            rest.append(event("function_call_arguments.delta", output_index=index, delta=half))
        output.append({**item, "arguments": arguments})
        rest.append(event("output_item.done", output_index=index, item=output[-1]))
    status = "incomplete" if finish == "length" else "completed"
    usage = {"input_tokens": tokens[0], "output_tokens": tokens[1], "total_tokens": sum(tokens)}
    rest.append(
        event(status, response={**response, "status": status, "output": output, "usage": usage})
    )
    deltas = [event("output_text.delta", **place, delta=piece, logprobs=[]) for piece in pieces]
    return grouped(opening, deltas, rest)


def anthropic(pieces, calls, finish, tokens):
    def block(kind, index, **fields):
        return {"type": f"content_block_{kind}", "index": index, **fields}

    message = {"id": "msg_" + "a" * 24, "type": "message", "role": "assistant", "model": "test"}
    usage = {"input_tokens": tokens[0], "output_tokens": 1}
    opening = [{"type": "message_start", "message": {**message, "content": [], "usage": usage}}]
    rest = []
    if pieces:
        opening.append(block("start", 0, content_block={"type": "text", "text": ""}))
        rest.append(block("stop", 0))
    for index, (id, name, arguments) in enumerate(calls, 1 if pieces else 0):
        use = {"type": "tool_use", "id": id, "name": name, "input": {}}
        rest.append(block("start", index, content_block=use))
        for half in halves(arguments):
            rest.append(
                block("delta", index, delta={"type": "input_json_delta", "partial_json": half})
            )
        rest.append(block("stop", index))
    reason = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}.get(
        finish, finish
    )
    end = {"delta": {"stop_reason": reason}, "usage": {"output_tokens": tokens[1]}}
    rest += [{"type": "message_delta", **end}, {"type": "message_stop"}]
    deltas = [block("delta", 0, delta={"type": "text_delta", "text": piece}) for piece in pieces]
    return grouped(opening, deltas, rest)


def gemini(pieces, calls, finish, tokens):
    usage = {"promptTokenCount": tokens[0], "candidatesTokenCount": tokens[1]}
    usage["totalTokenCount"] = sum(tokens)
    usage["promptTokensDetails"] = [{"modality": "TEXT", "tokenCount": tokens[0]}]

    def event(parts, **fields):
        candidate = {"content": {"parts": parts, "role": "model"}, "index": 0, **fields}
        tail = {"modelVersion": "test", "responseId": "a" * 22}
        return {"candidates": [candidate], "usageMetadata": usage, **tail}

    parts = [
        {"functionCall": {"id": id, "name": name, "args": json.loads(arguments)}}
        for id, name, arguments in calls
    ]
    end = event(
        parts or [{"text": ""}], finishReason="MAX_TOKENS" if finish == "length" else "STOP"
    )
    return grouped([], [event([{"text": piece}]) for piece in pieces], [end])


DIALECTS = {"openai-chat": chat, "openai": responses, "anthropic": anthropic, "gemini": gemini}


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def grouped(opening, deltas, rest):
    groups = [*([delta] for delta in deltas), rest]
    return [opening + groups[0], *groups[1:]]


def frames(provider, pieces=("Hel", "lo"), calls=(), finish=None, tokens=(20, 10)):
    """The bytes of each group of events."""
    finish = finish or ("tool_calls" if calls else "stop")
    groups = DIALECTS[provider](pieces, calls, finish, tokens)
    return [b"".join(map(as_bytes, group)) for group in groups]


def reply(provider, *arguments, **options):
    """`frames`, for a `Provider` to send."""
    return Response(frames(provider, *arguments, **options))


async def exchange(provider, replies, request=None, *, model="test", **options):
    """The chunks of one reply from a server with these `replies`, and the requests that it saw."""
    with Provider(replies) as server:
        adapter = adapter_for(f"{provider}:{model}", base_url=server.url, **options)
        return await collect_chunks(adapter, request), server.requests


async def body_for(provider, request, **options):
    """The body that `request` becomes."""
    groups = reply(provider if provider in DIALECTS else "openai-chat")
    chunks, [seen] = await exchange(provider, [groups], request, **options)
    assert chunks[-1].message.text == "Hello"
    return seen.json
