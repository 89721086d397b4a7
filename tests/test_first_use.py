"""A slow library is imported in a thread at first use, so that the event loop does not stall."""

import subprocess
import sys

PROGRAM = """
import asyncio, sys, threading

from agentskit.adapters import adapter_for
from agentskit.runtime import Agent
from agentskit.sandbox import code_mode
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import AddressGuard, fetch, tool

LIBRARIES = {"aiohttp", "httpx2", "jsonschema", "pydantic", "pydantic_monty"}
threads = {}


class ImportRecorder:
    def find_spec(self, name, *_):
        threads[name] = threading.current_thread()


async def add(a: int) -> int:
    return a + 1


async def answer_request(reader, writer):
    await reader.readuntil(b"\\r\\n\\r\\n")
    writer.write(b"HTTP/1.1 400 Bad Request\\r\\ncontent-length: 0\\r\\n\\r\\n")
    writer.close()


async def main():
    server = await asyncio.start_server(answer_request, "127.0.0.1", 0)
    url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    tools = [tool(add), fetch(guard=AddressGuard(allow=["127.0.0.1"])), code := code_mode([])]
    script = [calls("add", a="1"), calls(code.name, code="1"), calls("fetch", url=url), "Done."]
    remote = Agent(adapter_for("openai-chat:model", base_url=url, api_key="unused"))
    sys.meta_path.insert(0, ImportRecorder())
    await Agent(ScriptedAdapter(script), tools=tools).run(url)
    await asyncio.gather(remote.run("Go."), return_exceptions=True)


asyncio.run(main())
print(sorted(name for name in LIBRARIES if threads[name] is threading.main_thread()))
"""


def test_no_slow_library_is_imported_on_the_event_loop():
    process = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert process.stdout == "[]\n", process.stderr
