"""The builder's canvas in Chromium: what a frame costs while a large pipeline is used.

python benchmarks/canvas.py [NODES ...]

"CPU" is the page's main thread, as a mean per mouse move, key or wheel step, or per frame of a run.
At 60 frames a second there are 16.7 ms. The gaps between frames also include drawing, which
headless Chromium does without a GPU, and so they depend on what else the machine is doing.
"""

import asyncio
import shutil
import statistics
import sys
import tempfile
from contextlib import asynccontextmanager
from itertools import pairwise
from pathlib import Path

from playwright.async_api import async_playwright

from agentskit.builder import create_app, serve
from agentskit.core import Done, Message, TextDelta, Usage
from agentskit.flow import Catalog

ROWS, STEPS, TOKENS, PACE = 10, 120, 40, 0.02

RECORD_FRAMES = """() => {
    const times = (window.frameTimes = []);
    function note(time) {
        times.push(time);
        if (times === window.frameTimes) requestAnimationFrame(note);
    }
    requestAnimationFrame(note);
}"""


class PacedModel:
    model = "paced"

    @asynccontextmanager
    async def stream(self, request):
        async def chunks():
            for _ in range(TOKENS):
                await asyncio.sleep(PACE)
                yield TextDelta("word ")
            yield Done(Message.assistant("word " * TOKENS), "stop", Usage(), self.model)

        yield chunks()


def lattice(size):
    """Columns of `ROWS` nodes, each of which feeds two in the next column."""
    nodes = [{"id": f"n{i}", "systemPrompt": "Improve the text. " * 10} for i in range(size)]
    edges = [
        {"source": f"n{i}", "target": f"n{(i // ROWS + 1) * ROWS + (i + down) % ROWS}"}
        for i in range(size - ROWS)
        for down in (0, 1)
    ]
    return {"name": "Lattice", "nodes": nodes, "edges": edges}


async def measure(name, page, action, steps=STEPS):
    devtools = await page.context.new_cdp_session(page)
    await devtools.send("Performance.enable", {"timeDomain": "threadTicks"})

    async def busy_ms():
        metrics = (await devtools.send("Performance.getMetrics"))["metrics"]
        return 1000 * next(each["value"] for each in metrics if each["name"] == "TaskDuration")

    before = await busy_ms()
    await page.evaluate(RECORD_FRAMES)
    await action()
    times = await page.evaluate("frameTimes")
    spent = await busy_ms() - before
    await devtools.detach()
    gaps = [later - earlier for earlier, later in pairwise(times)]
    median, p95 = statistics.median(gaps), statistics.quantiles(gaps, n=20)[-1]
    print(
        f"  {name:8} CPU {spent / (steps or len(times)):5.1f} ms;"
        f" gaps: median {median:5.1f} ms, 95th percentile {p95:5.1f} ms"
    )


async def use(page, size):
    node = page.get_by_role("group", name=f"n{size // 2}", exact=True)

    async def drag_from(x, y):
        await page.mouse.move(x, y)
        await page.mouse.down()
        await page.mouse.move(x + 120, y + 60, steps=STEPS)
        await page.mouse.up()

    async def drag():
        box = await node.bounding_box()
        await drag_from(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)

    async def zoom():
        for step in range(STEPS):
            await page.mouse.wheel(0, -20 if step < STEPS / 2 else 20)

    async def type_text():
        await page.get_by_label("Instructions").press_sequentially("x" * STEPS, delay=16)

    async def run():
        await page.get_by_role("button", name="Save and start").click()
        await page.wait_for_selector(".output", timeout=0)

    await node.wait_for()
    await measure("drag", page, drag)
    await measure("type", page, type_text)
    await measure("pan", page, lambda: drag_from(600, 120))
    await measure("zoom", page, zoom)
    await page.get_by_role("button", name="Run…").click()
    await measure("run", page, run, steps=None)


async def main(sizes, folder):
    ready = asyncio.get_running_loop().create_future()
    app = create_app(Catalog([PacedModel()]), Path(folder, "builder.db"))
    server = asyncio.create_task(serve(app, port=0, on_ready=ready.set_result))
    url = await ready
    async with async_playwright() as driver:
        browser = await driver.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )
        for size in sizes:
            page = await browser.new_page(viewport={"width": 1440, "height": 900})
            saved = await (
                await page.request.post(f"{url}/api/pipelines", data=lattice(size))
            ).json()
            print(f"{size} nodes and {len(saved['edges'])} edges, all in view")
            await page.goto(f"{url}/pipelines/{saved['id']}")
            await use(page, size)
            await page.close()
    server.cancel()
    await asyncio.wait([server])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main([*map(int, sys.argv[1:])] or [200], folder))
