import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.builder import Client, builder_process, graph
from support.cli import COMMAND, agentskit, model_flags
from support.provider import HANG, Provider, calls, error

EXAMPLE = Path(__file__).parents[3] / "examples/support-triage.yaml"


def echo(seen):
    system, task = (message["content"] for message in seen.json["messages"])
    return f"{system}({task})"


async def test_an_exported_pipeline_gives_one_result_everywhere(tmp_path):
    with Provider(echo) as provider:
        with builder_process(*model_flags(provider), cwd=tmp_path) as (_, url):
            async with Client(url) as api:
                served = await api.ended(await api.start(graph("a b c d", "a>b a>c c>d b>d"), "é"))
                for name, format in (("file.yaml", "yaml"), ("program.py", "python")):
                    file = await api.get(
                        f"/pipelines/{served['pipelineId']}/export?format={format}"
                    )
                    (tmp_path / name).write_bytes(file.content)
        command = agentskit("flow", "run", "file.yaml", "é", *model_flags(provider), cwd=tmp_path)
        program = subprocess.check_output(
            [sys.executable, tmp_path / "program.py", "é"],
            env=os.environ | {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "test"},
        )
    expected = "d(é|b(é|a(é))|c(é|a(é)))\n".replace("|", "\n\n---\n\n")
    assert served["output"] + "\n" == command.stdout == program.decode() == expected
    assert "completed  d" in command.stderr


async def test_a_killed_server_resumes_without_repeating_a_node_or_a_tool(tmp_path):
    replies = ["A", calls("shell", command="echo once >> effects"), ["Hal", HANG], "Whole"]
    pipeline = graph(["a", {"id": "b", "tools": ["shell"]}], "a>b")
    with Provider(replies) as provider:
        flags = [*model_flags(provider), "--tool", "shell"]
        with builder_process(*flags, cwd=tmp_path) as (_, url):
            async with Client(url) as api:
                id = await api.start(pipeline)
                await api.events(id, "execution_paused")
                await api.call("POST", f"/executions/{id}/approve")
                before = await api.events(id, lambda event: event.get("token") == "Hal")
        with builder_process(*flags, cwd=tmp_path) as (process, url):
            async with Client(url) as api:
                events = await api.events(id)
            process.terminate()
            await asyncio.to_thread(process.wait, 20)
    assert events[: len(before)] == before
    assert [event["n"] for event in events] == [*range(1, len(events) + 1)]
    assert events[-1]["result"]["output"] == "Whole"
    assert ((tmp_path / "effects").read_text(), len(provider.requests)) == ("once\n", 4)


def test_a_run_pauses_fails_and_is_finished_by_later_commands(tmp_path):
    with Provider(["Yes.", "Refund it.", error(400, "Not now"), "Sent \x1b[2J"]) as provider:
        flags = ["flow", "run", EXAMPLE, *model_flags(provider), "--db", "runs.db", "--run-id", "r"]
        paused = agentskit(*flags, "Charged twice", "--json", cwd=tmp_path)
        failed = agentskit(*flags, "--approve", "sign-off", cwd=tmp_path)
        done = agentskit(*flags, cwd=tmp_path)
    assert [run.returncode for run in (paused, failed, done)] == [3, 1, 0]
    assert json.loads(paused.stdout)["pending"][0]["text"] == "Refund it."
    assert "Not now" in failed.stderr
    assert done.stdout == "Sent \N{REPLACEMENT CHARACTER}[2J\n"


def test_function_nodes_need_no_model(tmp_path):
    (tmp_path / "steps.py").write_text("ALL = {'shout': lambda task: task.text.upper()}")
    (tmp_path / "p.yaml").write_text("nodes: [{id: a, function: shout}]")
    done = agentskit("flow", "run", "p.yaml", "--functions", "steps:ALL", cwd=tmp_path, stdin=b"hi")
    assert done.stdout == "HI\n"


@pytest.mark.parametrize("at_a_terminal", [False, True])
def test_a_function_that_was_killed_is_given_its_result(tmp_path, at_a_terminal):
    (tmp_path / "steps.py").write_text("import os\nALL = {'pay': lambda task: os._exit(9)}")
    (tmp_path / "p.yaml").write_text("nodes: [{id: a, function: pay}]")
    flags = ["flow", "run", "p.yaml", "--functions", "steps:ALL", "--db", "db", "--run-id", "r"]
    assert agentskit(*flags, "go", "--context", "steps:ALL", cwd=tmp_path).returncode == 9
    flags += ["--takeover", "--context", "steps:ALL"]
    if at_a_terminal:
        keyboard, terminal = os.openpty()
        with os.fdopen(keyboard, "wb", 0) as keys, os.fdopen(terminal) as stdin:
            keys.write(b"y\nPaid\n")
            output = subprocess.check_output(
                [*COMMAND, *flags], cwd=tmp_path, stdin=stdin, text=True
            )
    else:
        assert "--result ID TEXT or --deny ID" in agentskit(*flags, cwd=tmp_path).stderr
        output = agentskit(*flags, "--result", "a", "Paid", cwd=tmp_path).stdout
    assert output.split()[-1] == "Paid"


def test_a_named_run_starts_on_piped_text_and_is_then_continued_without_it(tmp_path):
    (tmp_path / "p.yaml").write_text("nodes: [{id: ok, kind: approval}]")
    flags = ["flow", "run", "p.yaml", "--db", "runs.db", "--run-id", "r"]
    assert "no run 'r'" in agentskit(*flags, cwd=tmp_path).stderr
    assert agentskit(*flags, cwd=tmp_path, stdin=b"piped").returncode == 3
    assert agentskit(*flags, "--approve", "ok", cwd=tmp_path).stdout == "piped\n"


@pytest.mark.parametrize(
    ("file", "named"),
    [
        ("nodes: [{id: a}]\nedges: [{source: a, target: a}]", "cycle: a -> a"),
        ("nodes: [{id: a}, {id: b, model: 'ollama:other'}]", "'ollama:other', which is not"),
    ],
)
def test_a_bad_file_is_refused_before_any_request(tmp_path, file, named):
    (tmp_path / "p.yaml").write_text(file)
    with Provider() as provider:
        done = agentskit("flow", "run", "p.yaml", "go", *model_flags(provider), cwd=tmp_path)
    assert (done.returncode, provider.requests) == (1, [])
    assert named in done.stderr
