"""CPU time of each dialect beside the others and its official SDK, and of three HTTP clients.

    uv run python benchmarks/dialects.py

A server in another process sends prepared replies, and every answer is checked. Contenders take
turns, and each figure is the median of the rounds. Exits 1 if a ratio misses its target.
"""

import asyncio
import multiprocessing
import re
import socket
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path

import aiohttp
import anthropic
import httpx
import httpx2
import openai
from google import genai

from agentskit.adapters import adapter_for
from agentskit.core import Message, Request, Text, TextDelta, Tool, ToolResult

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support.wire import DIALECTS, frames

ROUNDS = 7
PIECES = [" café", " word", ",", ' "quoted"'] * 500
STEPS = 200
STREAMS = 500
MOST_OVER_CHAT, LEAST_UNDER_SDK = 1.5, 3.0

SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}}
TOOLS = [Tool(f"add_{index}", "Add two integers.", SCHEMA) for index in range(10)]
GO = [{"role": "user", "content": "Go."}]


def serve(listener):
    """Answer /PROVIDER/text/... with a long reply, and /PROVIDER/call/... with one call."""

    def response(groups):
        head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked"
        body = b"".join(b"%x\r\n%b\r\n" % (len(group), group) for group in groups)
        return b"%b\r\n\r\n%b0\r\n\r\n" % (head, body)

    replies = {}
    for name in DIALECTS:
        call = ("call_########", "add_0", '{"a": 1, "b": 2}')
        replies[name, "text"] = response(frames(name, PIECES))
        replies[name, "call"] = response(frames(name, [], [call]))

    async def answer(reader, writer):
        try:
            for number in range(10**8):
                head = await reader.readuntil(b"\r\n\r\n")
                await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
                reply = replies[tuple(head.decode().split("/")[1:3])]
                writer.write(reply.replace(b"########", b"%08d" % number))
        except asyncio.IncompleteReadError, ConnectionError:
            writer.close()

    async def run():
        await (await asyncio.start_server(answer, sock=listener, backlog=2048)).serve_forever()

    asyncio.run(run())


def our_text(adapter):
    async def run():
        async with adapter.stream(Request([Message.user("Go.")])) as chunks:
            assert [chunk.text async for chunk in chunks if type(chunk) is TextDelta] == PIECES

    return run


def our_steps(adapter):
    async def run():
        messages = [Message.user("Go.")]
        for _ in range(STEPS):
            async with adapter.stream(Request(messages, "Be brief.", TOOLS)) as chunks:
                *_, call, done = [chunk async for chunk in chunks]
            assert call.arguments == {"a": 1, "b": 2}
            result = ToolResult(call.id, call.name, (Text("3"),))
            messages += [done.message, Message("tool", (result,))]

    return run


def sdk_texts(origin):
    """For each provider, a function that reads the long reply as its SDK's typed events."""
    chat = openai.AsyncOpenAI(base_url=f"{origin}/openai-chat/text/v1", api_key="unused")
    responses = openai.AsyncOpenAI(base_url=f"{origin}/openai/text/v1", api_key="unused")
    claude = anthropic.AsyncAnthropic(base_url=f"{origin}/anthropic/text", api_key="unused")
    google = genai.Client(api_key="unused", http_options={"base_url": f"{origin}/gemini/text"})

    def reader(start, text_of):
        async def run():
            assert [text async for event in await start() if (text := text_of(event))] == PIECES

        return run

    readers = {
        "openai-chat": reader(
            lambda: chat.chat.completions.create(model="test", messages=GO, stream=True),
            lambda event: event.choices and event.choices[0].delta.content,
        ),
        "openai": reader(
            lambda: responses.responses.create(model="test", input=GO, stream=True),
            lambda event: event.type == "response.output_text.delta" and event.delta,
        ),
        "anthropic": reader(
            lambda: claude.messages.create(model="test", messages=GO, max_tokens=9, stream=True),
            lambda event: event.type == "content_block_delta" and event.delta.text,
        ),
        "gemini": reader(
            lambda: google.aio.models.generate_content_stream(model="test", contents="Go."),
            lambda event: event.candidates[0].content.parts[0].text,
        ),
    }
    return readers, [chat.close, responses.close, claude.close, google.aio.aclose]


async def medians(jobs, rounds=ROUNDS):
    """CPU seconds for each job. The first round only warms up."""
    samples = defaultdict(list)
    for _ in range(rounds + 1):
        for name, job in jobs.items():
            start = time.process_time()
            await job()
            samples[name].append(time.process_time() - start)
    return {name: statistics.median(values[1:]) for name, values in samples.items()}


async def compare_dialects(origin):
    readers, closers = sdk_texts(origin)
    jobs = {}
    for name in DIALECTS:
        jobs[name, "chunk"] = our_text(
            adapter_for(f"{name}:m", base_url=f"{origin}/{name}/text/v1")
        )
        jobs[name, "step"] = our_steps(
            adapter_for(f"{name}:m", base_url=f"{origin}/{name}/call/v1")
        )
        jobs[name, "sdk"] = readers[name]
    seconds = await medians(jobs)
    for close in closers:
        await close()

    met = True
    print("dialect      µs/chunk  over chat   µs/step  over chat   SDK µs/chunk  over ours")
    for name in DIALECTS:
        chunk, step, sdk = (seconds[name, kind] for kind in ("chunk", "step", "sdk"))
        over = chunk / seconds["openai-chat", "chunk"], step / seconds["openai-chat", "step"]
        met &= max(over) <= MOST_OVER_CHAT and sdk / chunk >= LEAST_UNDER_SDK
        print(
            f"{name:12} {chunk / len(PIECES) * 1e6:8.2f} {over[0]:9.2f}x {step / STEPS * 1e6:9.0f} "
            f"{over[1]:9.2f}x {sdk / len(PIECES) * 1e6:14.1f} {sdk / chunk:9.1f}x"
        )
    return met


async def compare_clients(origin):
    """The chat dialect over each HTTP client, none of which has a cap on connections."""

    def wave(adapter):
        async def one():
            async with adapter.stream(Request([Message.user("Go.")])) as chunks:
                *_, call, _ = [chunk async for chunk in chunks]
            assert call.name == "add_0"

        return lambda: asyncio.gather(*[one() for _ in range(STREAMS)])

    clients = {aiohttp: None}
    for library in (httpx, httpx2):
        limits = library.Limits(max_connections=None, max_keepalive_connections=None)
        clients[library] = library.AsyncClient(limits=limits, timeout=120)
    single, waves = {}, {}
    for library, client in clients.items():
        text, call = (
            adapter_for("openai-chat:m", base_url=f"{origin}/openai-chat/{kind}/v1", client=client)
            for kind in ("text", "call")
        )
        single |= {(library, "chunk"): our_text(text), (library, "step"): our_steps(call)}
        waves[library] = wave(call)
    seconds = await medians(single) | await medians(waves, rounds=1)

    print(f"\nclient          µs/chunk   µs/step   s for a second wave of {STREAMS}")
    for library, client in clients.items():
        print(
            f"{library.__name__:7} {library.__version__:7} "
            f"{seconds[library, 'chunk'] / len(PIECES) * 1e6:8.2f} "
            f"{seconds[library, 'step'] / STEPS * 1e6:9.0f} {seconds[library]:9.2f}"
        )
        if client:
            await client.aclose()


def main():
    listener = socket.create_server(("127.0.0.1", 0))
    server = multiprocessing.Process(target=serve, args=[listener], daemon=True)
    server.start()
    origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        met = asyncio.run(compare_dialects(origin))
        asyncio.run(compare_clients(origin))
    finally:
        server.terminate()
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
