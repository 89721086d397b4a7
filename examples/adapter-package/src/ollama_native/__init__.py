"""An AgentsKit adapter for Ollama's own chat API."""

import json
from collections.abc import AsyncIterator, Iterator
from typing import Any

import aiohttp

from agentskit.adapters import create_adapter
from agentskit.core import (
    Adapter,
    BadRequestError,
    Chunk,
    ConfigError,
    Done,
    File,
    Finish,
    Image,
    Message,
    NetworkError,
    ProviderError,
    RateLimitError,
    Request,
    ServerError,
    ToolCall,
    ToolResult,
    Usage,
)

__all__ = ["ollama_native"]

TIMEOUT = aiohttp.ClientTimeout(connect=10, sock_read=300)
BUFFER = 2**22  # Also bounds a line, and Ollama sends a whole tool call in one.


def ollama_native(model: str, *, base_url: str = "http://127.0.0.1:11434") -> Adapter:
    """An adapter for `model` on the Ollama server at `base_url`."""

    async def reply(request: Request) -> AsyncIterator[str | Chunk]:
        try:
            async with (
                aiohttp.ClientSession(timeout=TIMEOUT, read_bufsize=BUFFER) as session,
                session.post(f"{base_url}/api/chat", json=_body(model, request)) as response,
            ):
                if response.status != 200:
                    raise _refusal(response.status, await response.text())
                async for line in response.content:
                    for piece in _pieces(json.loads(line)):
                        yield piece
        except aiohttp.ClientError as error:
            raise NetworkError(f"The connection to Ollama failed: {error}") from error
        # A Done ends the reply, so this is reached only if none came.
        raise NetworkError("Ollama hung up before its reply was complete.")

    return create_adapter(reply, model=f"ollama-native:{model}")


def _refusal(status: int, message: str) -> ProviderError:
    if status == 429:
        return RateLimitError(message, status)
    return ServerError(message, status) if status >= 500 else BadRequestError(message, status)


def _pieces(event: dict[str, Any]) -> Iterator[str | Chunk]:
    if "error" in event:
        raise ServerError(event["error"])
    yield event["message"]["content"]
    for call in event["message"].get("tool_calls", ()):
        yield ToolCall(call.get("id", ""), call["function"]["name"], call["function"]["arguments"])
    if event["done"]:
        finish: Finish = "length" if event.get("done_reason") == "length" else "stop"
        usage = Usage(event.get("prompt_eval_count", 0), event.get("eval_count", 0))
        yield Done(Message.assistant(), finish, usage)


def _body(model: str, request: Request) -> dict[str, Any]:
    settings = request.settings
    options = {
        "temperature": settings.temperature,
        "top_p": settings.top_p,
        "num_predict": settings.max_tokens,
        "stop": settings.stop,
        "seed": settings.seed,
    }
    system = [{"role": "system", "content": request.system}] if request.system else []
    functions = [
        {"name": tool.name, "description": tool.description, "parameters": tool.schema}
        for tool in request.tools
    ]
    return {
        "model": model,
        "messages": [*system, *(turn for m in request.messages for turn in _turns(m))],
        "tools": [{"type": "function", "function": function} for function in functions],
        "format": request.output_schema,
        "options": {name: value for name, value in options.items() if value is not None},
        **(settings.extra or {}),
    }


def _turns(message: Message) -> list[dict[str, Any]]:
    results = [part for part in message.parts if isinstance(part, ToolResult)]
    parts = [*message.parts, *(part for result in results for part in result.parts)]
    if any(isinstance(part, Image | File) for part in parts):
        raise ConfigError('This adapter takes only text. Use adapter_for("ollama:MODEL").')
    if results:
        return [{"role": "tool", "tool_name": r.name, "content": r.text} for r in results]
    calls = [
        {"id": call.id, "function": {"name": call.name, "arguments": call.arguments}}
        for call in message.tool_calls
    ]
    return [{"role": message.role, "content": message.text, "tool_calls": calls}]
