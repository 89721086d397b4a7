"""Processes that hold runs by a short lease, so that a test need not wait 30 s for recovery."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager

LAUNCHER = """
import runpy, sys
from agentskit.runtime.durable import _writer
_writer.LEASE_SECONDS = float(sys.argv[1])
del sys.argv[:2]
runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
"""


@contextmanager
def start_module(module, *arguments, cwd, lease_seconds=1.0, **env):
    """`python -m module`, which appends to `cwd/output.log`. It is killed at the end."""
    command = [sys.executable, "-u", "-c", LAUNCHER, str(lease_seconds), module, *arguments]
    with (
        (cwd / "output.log").open("ab") as log,
        subprocess.Popen(command, cwd=cwd, env=os.environ | env, stdout=log, stderr=log) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def wait_until(get_value, timeout=50):
    """The first true value of `get_value()`."""
    deadline = time.monotonic() + timeout
    while not (value := get_value()):
        assert time.monotonic() < deadline, "The condition was not met in time."
        time.sleep(0.02)
    return value
