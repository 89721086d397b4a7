"""A real Temporal server on loopback, which keeps its port and its data when it is killed."""

import asyncio
import os
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from .cli import COMMAND
from .programs import program
from .servers import Server

INSTALL_COMMAND = "micromamba create -p .tools -c conda-forge temporalio-cli"
# Every test has new task queues, and the server takes a while to find pollers among partitions.
ONE_PARTITION = {
    "matching.numTaskqueueReadPartitions": 1,
    "matching.numTaskqueueWritePartitions": 1,
}


class TemporalServer(Server):
    def __init__(self, *, on_disk=False, **settings):
        self.program = program("temporal", INSTALL_COMMAND)
        super().__init__()
        self.address = f"127.0.0.1:{self.port}"
        self.options = ["--db-filename", "temporal.db"] if on_disk else []
        self.options += ["--sqlite-pragma", "synchronous=off"] if on_disk else []
        for name, value in (ONE_PARTITION | settings).items():
            self.options += ["--dynamic-config-value", f"{name}={value}"]

    def command(self):
        flags = f"--ip 127.0.0.1 --port {self.port} --log-level error"
        return [self.program, "server", "start-dev", "--headless", *flags.split(), *self.options]

    def answers(self):
        with socket.socket() as probe:  # The CLI takes too much CPU to be run in a loop.
            if probe.connect_ex(("127.0.0.1", self.port)):
                return False
        arguments = [
            "operator",
            "namespace",
            "describe",
            "-n",
            "default",
            "--address",
            self.address,
        ]
        return not subprocess.run([self.program, *arguments], capture_output=True).returncode


@pytest.fixture
def temporal_address():
    """A server for the examples of one page."""
    with TemporalServer() as server:
        yield server.address


@contextmanager
def start_worker_process(*arguments, cwd, **env):
    """`agentskit worker`, ready for work. It is killed at the end if it is still there."""
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])} | env
    command = [*COMMAND, "worker", *arguments]
    # A file, since the SDK logs to standard output and would fill a pipe.
    with (
        tempfile.NamedTemporaryFile() as output,
        subprocess.Popen(command, cwd=cwd, env=env, stdout=output) as process,
    ):
        try:
            while b"ready" not in Path(output.name).read_bytes():
                assert process.poll() is None, "the worker did not start"
                time.sleep(0.02)
            yield process
        finally:
            process.kill()


async def fetch_histories(temporal, workflow_id):
    """The history of each execution of a workflow, first to last."""
    client = await temporal.client()
    histories, execution_id = [], None
    while execution_id != "":
        histories.insert(
            0, await client.get_workflow_handle(workflow_id, run_id=execution_id).fetch_history()
        )
        started = histories[0].events[0].workflow_execution_started_event_attributes
        execution_id = started.continued_execution_run_id
    return histories


def list_child_ids(history):
    """The workflow ids of the children that an execution started."""
    started = [e.child_workflow_execution_started_event_attributes for e in history.events]
    return [id for each in started if (id := each.workflow_execution.workflow_id)]


async def wait_until(condition):
    """Wait for something that another process does, and that sends no event."""
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)
