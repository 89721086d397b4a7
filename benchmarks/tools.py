"""The tools beside what they are built on: an MCP call, and a grep of 50,000 files.

    python benchmarks/tools.py

The two sides of each row take turns, and the median is shown. CPU time is this process's, and
for grep its children's too.
"""

import asyncio
import os
import random
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from itertools import cycle
from pathlib import Path
from unittest.mock import patch

from mcp import Client, StdioServerParameters

from agentskit.core import ToolContext
from agentskit.tools import filesystem, mcp_tools

FILES = 50_000
SERVER = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("bench")
@server.tool(structured_output=False)
async def add(a: int, b: int) -> int:
    return a + b
server.run()
"""


def cpu_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


async def compare(label, ours, theirs, rounds, repeat=1):
    samples = {ours: [], theirs: []}
    for _ in range(rounds + 1):
        for side, taken in samples.items():
            cpu, wall = cpu_seconds(), time.perf_counter()
            for _ in range(repeat):
                await side()
            taken.append((cpu_seconds() - cpu, time.perf_counter() - wall))
    for index, clock in enumerate(["CPU", "wall"]):
        mine, other = (
            statistics.median(sample[index] for sample in taken[1:]) / repeat * 1e3
            for taken in samples.values()
        )
        print(f"{label:<44}{clock:<6}{mine:>9.3f} ms{other:>10.3f} ms{mine / other:>7.2f}x")


async def mcp_call():
    server = StdioServerParameters(command=sys.executable, args=["-c", SERVER])
    async with AsyncExitStack() as stack:
        # One connection can run a fifth slower than its twin, so each side has several.
        clients, tools = [], []
        for _ in range(5):
            clients.append(await stack.enter_async_context(Client(server)))
            tools += await stack.enter_async_context(mcp_tools([server.command, *server.args]))
        bares, adds = (cycle(one for one in side for _ in range(50)) for side in (clients, tools))

        async def ours():
            add = next(adds)
            arguments = add.validate({"a": 2, "b": 3})
            [parts] = [value async for value in add.function(arguments, ToolContext())]
            assert parts[0].text == "5"

        async def theirs():
            bare = next(bares)
            assert (await bare.call_tool("add", {"a": 2, "b": 3})).content[0].text == "5"

        await compare("MCP call over stdio / bare SDK", ours, theirs, rounds=40, repeat=50)


def make_project(root):
    choose = random.Random(0).choices
    words = ["def", "return", "value", "index", "self", "for", "in", "result", "=", "(", ")"]
    bodies = ["".join(" ".join(choose(words, k=9)) + "\n" for _ in range(80)) for _ in range(50)]
    (root / ".git").mkdir()
    (root / ".gitignore").write_text("".join(f"*.tmp{n}\nbuild{n}/\n" for n in range(25)))
    for number in range(FILES):
        file = root / f"package{number // 1000}/part{number // 50}/module{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(bodies[number % 50] + f"needle_{number}\n" * (number % 500 == 0))


async def grep(root):
    tool = filesystem(root)[2]

    async def measure(label, pattern, rounds):
        def ripgrep():
            return subprocess.check_output(["rg", "-n", pattern, "."], cwd=root, text=True)

        expected = {line.removeprefix("./") for line in ripgrep().splitlines()}

        async def ours():
            lines = (await tool.function({"pattern": pattern}, ToolContext())).splitlines()
            cut = lines[-1].startswith("[There is more")
            assert set(lines[:-1]) < expected if cut else set(lines) == expected

        async def theirs():
            assert ripgrep()

        await compare(f"{label} / ripgrep", ours, theirs, rounds)

    await measure("grep, 100 matches", r"needle_\d+", 9)
    await measure("grep, a match in most files", "^def return", 5)
    with patch.object(shutil, "which", return_value=None):
        await measure("grep without rg on PATH", r"needle_\d+", 3)


async def main():
    print(f"{os.cpu_count()} cores{'ours':>55}{'theirs':>13}{'ratio':>8}")
    await mcp_call()
    with tempfile.TemporaryDirectory() as folder:
        make_project(Path(folder))
        await grep(Path(folder))


if __name__ == "__main__":
    asyncio.run(main())
