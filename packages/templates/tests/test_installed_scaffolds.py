"""Each scaffold, installed in an environment of its own and tested as its author would."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from agentskit.templates import KINDS, scaffold
from support.programs import program
from support.provider import Provider, calls

ROOT = Path(__file__).parents[3]

pytestmark = pytest.mark.timeout(600)  # A cold cache has to download.


@pytest.fixture(scope="module")
def uv():
    return os.environ.get("UV") or program("uv", "pip install uv")


def run(*command, cwd, stdin="", **env):
    ours = {"VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT", "PYTHONPATH", "PYTEST_ADDOPTS"}
    env = {name: value for name, value in os.environ.items() if name not in ours} | env
    ran = subprocess.run(
        list(map(str, command)), cwd=cwd, env=env, input=stdin, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def origins(folder):
    """How each AgentsKit package in the folder's environment got there. An index leaves none."""
    found = folder.glob(".venv/lib/*/site-packages/agentskit_*.dist-info")
    records = [json.loads((info / "direct_url.json").read_text()) for info in found]
    assert records
    return records


def assert_tests_pass(folder):
    assert re.search(r"^\d+ passed in", run(".venv/bin/pytest", "-q", cwd=folder), re.M)


@pytest.fixture(scope="module")
def installed(uv, tmp_path_factory):
    home = tmp_path_factory.mktemp("projects")

    def install(kind):
        folder = home / f"acme-{kind}"
        if not folder.exists():
            scaffold(kind, folder)
            run(uv, "sync", "-q", "--python", sys.executable, cwd=folder)
        return folder

    return install


@pytest.mark.parametrize("kind", KINDS)
def test_uv_installs_it_from_the_clone_and_its_tests_and_readme_pass(kind, installed):
    folder = installed(kind)
    assert all(record["url"].startswith(ROOT.as_uri()) for record in origins(folder))
    assert_tests_pass(folder)
    for example in re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.S):
        run(".venv/bin/python", "-c", example, cwd=folder)


def test_the_app_asks_before_it_cancels_an_order(installed):
    replies = [calls("cancel_order", number=1002), "\x1b[2JIt is cancelled."]
    with Provider(replies) as provider:
        model = {"AGENTSKIT_MODEL": "openai-chat:test", "OPENAI_BASE_URL": provider.url}
        said = run(".venv/bin/acme-app", "Cancel 1002", cwd=installed("app"), stdin="y\n", **model)
    assert said == "Run cancel_order with {'number': 1002}? [y/N] [2JIt is cancelled.\n"
    assert "cancelled" in provider.requests[1].json["messages"][-1]["content"]


def test_the_apps_eval_runs_as_its_readme_says(installed):
    folder = installed("app")
    [command] = re.findall(r"uv run (agentskit eval .*)", (folder / "README.md").read_text())
    replies = [calls("find_order", number=1001), "Shipped."]
    replies += [calls("find_order", number=1002), "A teapot."]
    with Provider(replies) as provider:
        model = {"AGENTSKIT_MODEL": "openai-chat:test", "OPENAI_BASE_URL": provider.url}
        run(*f".venv/bin/{command} -j 1".split(), cwd=folder, **model)
    assert len(provider.requests) == 4


def test_the_adapter_carries_an_agents_tool_call_there_and_back(installed):
    script = """
import sys
from acme_adapter import chat_model
from agentskit.core import Tool
from agentskit.runtime import Agent

async def now(arguments, context):
    return "noon"

agent = Agent(chat_model("test", base_url=sys.argv[1]), tools=[Tool("now", function=now)])
print(agent.run_sync("What time is it?").content)
"""
    with Provider([calls("now"), "It is noon."]) as provider:
        said = run(".venv/bin/python", "-c", script, provider.url, cwd=installed("adapter"))
    assert said == "It is noon.\n"
    _, call, result = provider.requests[1].json["messages"]
    assert result == {
        "role": "tool",
        "tool_call_id": call["tool_calls"][0]["id"],
        "content": "noon",
    }


def test_the_wheel_names_no_path_and_no_version_that_a_stranger_could_publish(uv, installed):
    folder = installed("tool")
    run(uv, "build", "-q", "--python", sys.executable, cwd=folder)
    with zipfile.ZipFile(next(folder.glob("dist/*.whl"))) as wheel:
        assert "acme_tool/py.typed" in wheel.namelist()
        fields = wheel.read("acme_tool-0.1.0.dist-info/METADATA").decode()
    assert re.search(r"Requires-Dist: agentskit-core==[\d.]+\+source\n", fields)
    assert "file:" not in fields


def test_pip_installs_it_from_the_clone(tmp_path):
    folder = scaffold("memory", tmp_path / "acme").folder
    run(sys.executable, "-m", "venv", ".venv", cwd=folder)
    run(".venv/bin/pip", "install", "-q", "--no-compile", "-r", "requirements-dev.txt", cwd=folder)
    assert all(record["url"].startswith(ROOT.as_uri()) for record in origins(folder))
    assert_tests_pass(folder)


def test_an_installation_from_git_makes_projects_that_install_from_that_commit(uv, tmp_path):
    git, repository = program("git", "apt install git"), tmp_path / "repository"
    litter = shutil.ignore_patterns("__pycache__")
    for package in ("core", "runtime", "templates", "testing"):
        place = Path("packages", package)
        shutil.copytree(ROOT / place, repository / place, ignore=litter)
    shutil.copy(ROOT / "pyproject.toml", repository)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "."], [*author, "commit", "-m", "Add packages"]):
        run(git, *step, cwd=repository, GIT_CONFIG_GLOBAL=os.devnull)
    commit = run(git, "rev-parse", "HEAD", cwd=repository).strip()

    url = f"git+{repository.as_uri()}#subdirectory=packages"
    run(uv, "venv", "-q", "--python", sys.executable, cwd=tmp_path)
    run(uv, "pip", "install", "-q", f"{url}/core", f"{url}/templates", cwd=tmp_path)
    script = "from agentskit.templates import scaffold; scaffold('retriever', 'acme')"
    run(".venv/bin/python", "-c", script, cwd=tmp_path)

    folder = tmp_path / "acme"
    run(uv, "sync", "-q", "--python", sys.executable, cwd=folder)
    assert {record["vcs_info"]["commit_id"] for record in origins(folder)} == {commit}
    assert (folder / ".gitignore").is_file()
    assert_tests_pass(folder)
