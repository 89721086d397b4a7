"""Finding the real programs that tests start."""

import os
import shutil
import socket
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[2] / ".tools/bin"  # where .ci/run installs them


def program(name, how_to_get_it):
    """The path of a program, or a skip that says how to get it."""
    path = shutil.which(name, path=os.pathsep.join([str(TOOLS), os.environ.get("PATH", "")]))
    return path or pytest.skip(f"{name} is not installed. Get it with: {how_to_get_it}")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
