"""Each command of docs/install.md works, and takes nothing from a stranger who owns our names."""

import json
import os
import re
import shutil
import sys
import zipfile

import pytest

from support.packages import PROJECTS, ROOT
from support.provider import Provider, calls

GUIDE = (ROOT / "docs/install.md").read_text("utf-8")
COMMANDS = re.findall(r"^```sh\n(.*?)^```", GUIDE, re.S | re.M)
AGENT = """
import sys
from agentskit.adapters import adapter_for
from agentskit.runtime import Agent
from agentskit.tools import filesystem, mcp_tools

mcp_tools(["never-started"])  # It raises unless its extra is installed.
model = adapter_for("openai-chat:test", base_url=sys.argv[1])
print(Agent(model, tools=filesystem(".")).run_sync("Which room?").content)
"""


@pytest.fixture(scope="module")
def clone(new_machine):
    """A repository of the working tree as it is now, so that uncommitted changes count."""
    machine = new_machine()
    folder = machine.folder / "clone"
    listed = machine.run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=ROOT)
    for path in listed.split("\0"):
        if (ROOT / path).is_file():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / path, folder / path)
    machine.env["GIT_CONFIG_GLOBAL"] = os.devnull
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "."], [*author, "commit", "-m", "Add everything"]):
        machine.run("git", *step, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def strangers(tmp_path_factory):
    """Empty wheels with our names, at our own release and at later ones."""
    folder = tmp_path_factory.mktemp("strangers")
    for name, project in PROJECTS.items():
        release = project["version"].partition("+")[0]
        for version in (release, f"{release}.1", "99"):
            stem = f"agentskit_{name}-{version}"
            files = {
                "METADATA": f"Metadata-Version: 2.1\nName: agentskit-{name}\nVersion: {version}\n",
                "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
                "RECORD": "",
            }
            with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
                for file, text in files.items():
                    wheel.writestr(f"{stem}.dist-info/{file}", text)
    return folder


@pytest.fixture
def tempted(machine, strangers):
    """A machine on which both installers are offered the stranger's wheels."""
    machine.run(sys.executable, "-m", "venv", ".venv")  # This adds the pip that Python ships.
    machine.env["UV_FIND_LINKS"] = str(strangers)
    machine.env["PIP_FIND_LINKS"] = f"{strangers} {os.environ.get('PIP_FIND_LINKS', '')}"
    return machine


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.splitlines()[-1][:50])
def test_a_command_installs_only_our_packages_and_they_run_an_agent(command, tempted, clone):
    tempted.env["URL"] = f"file://{clone}"
    tempted.env["AGENTSKIT_SKIP_PAGE"] = "1"  # The builder's wheel shows that the page compiles.
    if "uv add" in command:
        tempted.run("uv", "init", "--bare", "--python", sys.executable)
    tempted.run("bash", "-euc", command, cwd=tempted.folder if "$URL" in command else clone)

    installed = list(tempted.folder.glob("**/site-packages/agentskit_*.dist-info"))
    assert installed
    for record in installed:
        assert json.loads((record / "direct_url.json").read_text())["url"].endswith(
            (str(clone), f"{clone}/packages/{re.split('[_-]', record.name)[1]}")
        )

    def reply(seen):
        last = seen.json["messages"][-1]
        return last["content"] if last["role"] == "tool" else calls("read_file", path="notes.txt")

    (tempted.folder / "notes.txt").write_text("Room 412")
    with Provider(reply) as provider:
        run = ["agentskit", "run", "Which room?", "--model", "openai-chat:test", "--base-url"]
        agent = run if "cli" in command else ["python", "-c", AGENT]
        assert "Room 412" in tempted.run(*agent, provider.url)


@pytest.mark.parametrize("installer", ["pip", "uv pip"])
def test_a_forgotten_package_is_an_error_though_a_stranger_offers_it(installer, tempted, wheels):
    install = [*installer.split(), "install", "--no-index"]
    said = tempted.run(*install, wheels["templates"], fails=True)
    assert f"agentskit-core=={PROJECTS['core']['version']}" in said

    tempted.run(*install, "agentskit-core")  # The offer is real: a bare name takes it.
    assert list(tempted.folder.glob("**/agentskit_core-99.dist-info"))


def test_the_tutorial_project_installs_and_passes_its_tests(tempted, clone):
    tutorial = (ROOT / "docs/tutorial.md").read_text("utf-8")
    for name, source in re.findall(r"^```python\n# (\S+)\n(.*?)^```", tutorial, re.S | re.M):
        (tempted.folder / name).write_text(source)
    install, variables = re.findall(r"^```sh\n(.*?)^```", tutorial, re.S | re.M)[:2]
    tempted.env |= {"URL": f"file://{clone}", "AGENTSKIT_SKIP_PAGE": "1", "ANTHROPIC_API_KEY": "x"}
    checks = "pytest -q && uvicorn --version && python -c 'import server'"
    assert "2 passed" in tempted.run("bash", "-ec", f"{install}{variables}{checks}")
