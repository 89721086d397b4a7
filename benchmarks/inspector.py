"""How long the run inspector's views take to open in Chromium, on a SQLite journal.

    python benchmarks/inspector.py [--runs 1000000] [--steps 2000] [--journal KEEP.db]

Each sample is a new `agentskit inspect` process and a new browser context, so no cache of either
is warm. It lasts from the start of navigation to the first frame after the view's rows are in the
page. The long run is a real agent's: each step is a model call and a tool call. The CPU times
vary less on a busy machine. Exits with 1 if a median is over a second.
"""

import argparse
import asyncio
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from playwright.sync_api import sync_playwright

from agentskit.core import (
    Done,
    Message,
    PendingCall,
    RunFinished,
    RunResult,
    RunStarted,
    RunState,
    ToolCall,
    Usage,
)
from agentskit.memory import SQLiteJournal
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter
from agentskit.tools import tool

SAMPLE_COUNT = 5
BATCH_SIZE = 1000
MODEL = "anthropic:claude-sonnet-4-5"
# Each view's query, and a selector that matches once it is shown.
VIEWS = {
    "run list": ("", "tbody tr:nth-child(50)"),
    "filtered list": (
        "name=agent-3&metadata=tenant%3D13&status=completed",
        "tbody tr:nth-child(50)",
    ),
    "inbox": ("view=inbox", "article:nth-of-type(20)"),
    "long run": ("run=long", "[role=treeitem]:nth-child(15)"),
    "its last step": ("run=long&step={last_key}", "details.section"),
}
RECORD_OPEN_TIME = """window.openTime = new Promise((resolve) => {
    new MutationObserver((_, observer) => {
        if (!document.querySelector(%r)) return;
        observer.disconnect();
        requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
    }).observe(document, { childList: true, subtree: true });
});"""


def create_run(index, timestamp):
    run_id, is_paused = f"run-{index}", index % 1000 == 0
    pending = (PendingCall("call_1", "refund", {"order": index}),) if is_paused else ()
    status = "paused" if is_paused else "completed"
    records = [
        RunStarted(run_id, (Message.user(f"Resolve ticket {index}."),), time=timestamp),
        RunFinished(RunResult(run_id, status=status, pending=pending), time=timestamp),
    ]
    metadata = {"tenant": str(index % 100)}
    fields = {"name": f"agent-{index % 10}", "kind": "agent", "metadata": metadata}
    return RunState(run_id, status, updated_at=timestamp, **fields), records


@tool(retry_safe=True)
async def read_page(page: int) -> str:
    """Read a page."""
    return f"The text of page {page}. " * 20


def create_reply(step, step_count):
    call = ToolCall(f"call_{step}", "read_page", {"page": step})
    message = Message.assistant(f"I will read page {step}.", *([call] * (step < step_count)))
    return Done(message, usage=Usage(100 * step, 30), model=MODEL)


async def fill_journal(path, run_count, step_count):
    start_time = time.time() - run_count
    async with SQLiteJournal(path) as journal:
        for start in range(0, run_count, BATCH_SIZE):
            runs = [create_run(i, start_time + i) for i in range(start, start + BATCH_SIZE)]
            await asyncio.gather(*(journal.append(*run, expected=0) for run in runs))
        replies = [create_reply(step, step_count) for step in range(1, step_count + 1)]
        adapter = ScriptedAdapter(replies)
        agent = Agent(adapter, tools=[read_page], max_steps=step_count, journal=journal)
        await agent.run("Read the book.", run_id="long")


def get_cpu_seconds(pid):
    return sum(psutil.Process(pid).cpu_times()[:2])


def measure_open_time(browser, path, query, selector):
    """Milliseconds of wall time, of the server's CPU, and of the page's main thread."""
    command = [sys.executable, "-m", "agentskit.cli", "inspect", str(path), "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen(command, **pipes) as server, browser.new_page() as page:
        try:
            url, session = server.stdout.readline().split()[-1], page.context.new_cdp_session(page)
            session.send("Performance.enable", {"timeDomain": "threadTicks"})
            page.add_init_script(RECORD_OPEN_TIME % selector)
            start_seconds = get_cpu_seconds(server.pid)
            page.goto(f"{url}/?{query}", wait_until="commit")
            open_time = page.evaluate("window.openTime")
            server_seconds = get_cpu_seconds(server.pid) - start_seconds
            metrics = session.send("Performance.getMetrics")["metrics"]
            page_seconds = next(each["value"] for each in metrics if each["name"] == "TaskDuration")
            return open_time, 1000 * server_seconds, 1000 * page_seconds
        finally:
            server.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--journal", type=Path, help="Keep the journal here, or reuse it.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        path, medians = arguments.journal or Path(directory, "runs.db"), []
        if not path.exists():
            asyncio.run(fill_journal(path, arguments.runs, arguments.steps))
        print(f"{'ms':16}{'median':>8}{'min':>8}{'max':>8}{'server CPU':>12}{'page CPU':>10}")
        with sync_playwright() as driver:
            browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
            for name, (template, selector) in VIEWS.items():
                query = template.format(last_key=2 * arguments.steps - 1)
                samples = [
                    measure_open_time(browser, path, query, selector) for _ in range(SAMPLE_COUNT)
                ]
                times = [sample[0] for sample in samples]
                median, server_time, page_time = map(statistics.median, zip(*samples, strict=True))
                medians.append(median)
                row = f"{name:16}{median:8.0f}{min(times):8.0f}{max(times):8.0f}"
                print(f"{row}{server_time:12.0f}{page_time:10.0f}", flush=True)
    return int(max(medians) > 1000)


if __name__ == "__main__":
    sys.exit(main())
