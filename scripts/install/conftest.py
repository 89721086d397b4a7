"""Clean environments outside the checkout, for the checks of `nox -s install`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.programs import program

ROOT = Path(__file__).parents[2]
INHERITED = {"VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT", "PYTHONPATH"}


class Machine:
    """An empty folder with a new virtual environment, which is the active one."""

    def __init__(self, folder, uv):
        self.folder = folder
        # The workspace's own programs must not stand in for ones that failed to install.
        paths = [p for p in os.get_exec_path() if not Path(p).is_relative_to(sys.prefix)]
        self.env = {name: value for name, value in os.environ.items() if name not in INHERITED}
        self.env |= {
            "PATH": os.pathsep.join([f"{folder}/.venv/bin", str(Path(uv).parent), *paths]),
            "VIRTUAL_ENV": f"{folder}/.venv",
            "UV_TOOL_DIR": f"{folder}/tools",
            "UV_TOOL_BIN_DIR": f"{folder}/.venv/bin",
            "PYTHONUNBUFFERED": "1",
        }
        self.run("uv", "venv", "--python", sys.executable, ".venv")

    def run(self, *command, cwd=None, fails=False):
        """All that the command prints."""
        ran = subprocess.run(
            list(map(str, command)),
            cwd=cwd or self.folder,
            env=self.env,
            input="",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert bool(ran.returncode) == fails, ran.stdout
        return ran.stdout


@pytest.fixture(scope="session")
def new_machine(tmp_path_factory):
    uv = os.environ.get("UV") or program("uv", "pip install uv")
    return lambda: Machine(tmp_path_factory.mktemp("machine"), uv)


@pytest.fixture
def machine(new_machine):
    return new_machine()


@pytest.fixture(scope="session")
def wheels(new_machine):
    """Each package's wheel, by the name of its folder."""
    builder = new_machine()
    builder.run("uv", "build", "--all-packages", "--wheel", "-o", builder.folder, cwd=ROOT)
    return {
        package.name: next(builder.folder.glob(f"agentskit_{package.name}-*.whl"))
        for package in (ROOT / "packages").iterdir()
    }
