import json
import signal
import subprocess
import threading

import pytest

from support.cli import COMMAND, agentskit, model_flags
from support.provider import HANG, Provider, error

APP = """
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter

agent = Agent(ScriptedAdapter(lambda request: request.messages[0].text))

def short(case, result):
    return len(result.content) < 3
"""


def asked(seen):
    return seen.json["messages"][-1]["content"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    (tmp_path / "cases.csv").write_text("input,expected\na,a\nb,b\nc,other\n")
    return tmp_path


def test_a_pass_a_crash_and_an_unreadable_verdict_are_all_reported(folder):
    def reply(seen):
        if "response_format" in seen.json:
            readable = json.loads(asked(seen))["task"] == "a"
            return '{"reason": "Same.", "passed": true}' if readable else "Hard to say."
        return error(400, "It broke") if asked(seen) == "b" else "An answer."

    flags = [
        "-s",
        "judge",
        "--threshold",
        "0",
        "--json",
        "-",
        "--junit",
        "r.xml",
        "--html",
        "r.html",
    ]
    with Provider(reply) as provider:
        done = agentskit("eval", "cases.csv", *model_flags(provider), *flags, cwd=folder)
    _, crashed, unjudged = (trial["error"] for trial in json.loads(done.stdout)["trials"])
    assert done.returncode == 1
    assert "1 of 3 (0 failed, 2 errored)" in done.stderr
    assert "It broke" in crashed
    assert "Hard to say." in unjudged
    for name in ("r.xml", "r.html"):
        assert "It broke" in (folder / name).read_text()
    assert not list(folder.glob("*.checkpoint"))


@pytest.mark.parametrize(
    ("flags", "code"), [([], 1), (["--threshold", "0.6"], 0), (["-s", "app:short"], 0)]
)
def test_by_default_every_case_must_pass(folder, flags, code):
    done = agentskit("eval", "cases.csv", "--agent", "app:agent", *flags, cwd=folder)
    assert done.returncode == code, done.stderr
    assert "Accuracy" in done.stdout


def test_a_regression_is_named_and_can_fail_the_command(folder):
    command = ["eval", "cases.csv", "--agent", "app:agent", "--threshold", "0"]
    agentskit(*command, "--json", "base.json", cwd=folder)
    (folder / "app.py").write_text(APP.replace("request.messages[0].text", "'a other'"))
    done = agentskit(*command, "--baseline", "base.json", "--fail-on-regression", cwd=folder)
    assert done.returncode == 1
    assert "Regressed  b  100% -> 0%" in done.stdout
    assert "Improved   c  0% -> 100%" in done.stdout
    (folder / "cases.csv").write_text("id,input,expected\n1,b,b\n")
    done = agentskit(*command, "--baseline", "base.json", "--fail-on-regression", cwd=folder)
    assert (done.returncode, "none of these cases" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    ("header", "flags", "cause"),
    [
        ("input,answer", [], "the column 'expected' is missing"),
        ("input,expected", ["--json", "cases.csv"], "used twice"),
        ("input,expected", ["--html", "app.py/r.html"], "not a writable folder"),
        ("input,expected", ["--baseline", "app.py"], "not the JSON report"),
        ("input,expected", ["--agent", "app:agent"], "its own model"),
    ],
)
def test_a_mistake_is_named_before_the_model_is_asked(folder, header, flags, cause):
    (folder / "cases.csv").write_text(f"{header}\na,a\n")
    with Provider([]) as provider:
        done = agentskit("eval", "cases.csv", *model_flags(provider), *flags, cwd=folder)
    assert done.returncode
    assert cause in done.stderr
    assert not provider.requests


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_eval_keeps_its_results_and_can_be_finished(folder, how):
    stuck = threading.Event()

    def reply(seen):
        if asked(seen) == "c" and not stuck.is_set():
            stuck.set()
            return [HANG]
        return f"{asked(seen)} other"

    with Provider(reply) as provider:
        command = ["eval", "cases.csv", *model_flags(provider), "-j", "1", "--json", "r.json"]
        with subprocess.Popen(
            [*COMMAND, *command],
            cwd=folder,
            stdout=subprocess.PIPE,
            text=True,
            # A test runner in the background hands down an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            assert stuck.wait(60)
            process.send_signal(how)
            printed = process.stdout.read()
        if how != signal.SIGKILL:
            assert (process.returncode, "2 of 2" in printed) == (130, True)
            assert len(json.loads((folder / "r.json").read_text())["trials"]) == 2
        (checkpoint,) = folder.glob("*.checkpoint")
        done = agentskit(*command, "--resume", checkpoint, cwd=folder)
    assert (done.returncode, "3 of 3" in done.stdout) == (0, True)
    assert list(map(asked, provider.requests)) == ["a", "b", "c", "c"]
