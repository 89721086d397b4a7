import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.cli import COMMAND, agentskit, model_flags
from support.programs import free_port
from support.provider import DONE, HANG, Provider, Response, calls, delta, error


def test_the_answer_goes_to_stdout_and_tool_activity_to_stderr(tmp_path):
    (tmp_path / "notes.txt").write_text("Room 412")
    with Provider([calls("read_file", path="notes.txt"), ["Room", " 412."]]) as provider:
        done = agentskit("run", "Which room?", *model_flags(provider), cwd=tmp_path)
    first, second = (request.json for request in provider.requests)
    assert (done.returncode, done.stdout) == (0, "Room 412.\n")
    assert 'read_file {"path": "notes.txt"}' in done.stderr
    assert "Room 412" in second["messages"][-1]["content"]
    assert {tool["function"]["name"] for tool in first["tools"]} == {
        "read_file",
        "list_files",
        "grep",
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_piped_input_is_added_to_the_task(tmp_path, encoding):
    with Provider(["Fine."]) as provider:
        piped = "café\r\nmenu".encode(encoding)
        agentskit("run", "Summarise", *model_flags(provider), cwd=tmp_path, stdin=piped)
    assert provider.requests[0].json["messages"][-1]["content"] == "Summarise\n\ncafé\nmenu"


@pytest.mark.parametrize(
    ("piped", "cause"),
    [(b"caf\xe9 au lait", "not UTF-8"), (b"x" * 11_000_000, "over 10 MB"), (b" \n", "Give a task")],
    ids=["undecodable", "oversized", "empty"],
)
def test_unusable_input_is_refused_by_name(tmp_path, piped, cause):
    done = agentskit("run", cwd=tmp_path, stdin=piped)
    assert done.returncode
    assert cause in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="/dev/full is Linux's")
@pytest.mark.parametrize("last", ["Go", "--help"])
def test_a_full_disk_is_reported_in_one_line(tmp_path, last):
    with Provider(["Hi"]) as provider, Path("/dev/full").open("w") as full:
        command = [*COMMAND, "run", *model_flags(provider), last]
        done = subprocess.run(command, cwd=tmp_path, input=b"", stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1
    assert done.stderr == b"Error: Cannot write the output: No space left on device.\n"


def test_json_output_is_one_object_for_success_and_for_failure(tmp_path):
    with Provider([calls("list_files"), "Empty.", error(400, "No")]) as provider:
        good, bad = (
            agentskit("run", "Go", "--json", *model_flags(provider), cwd=tmp_path) for _ in "ab"
        )
    result = json.loads(good.stdout)
    assert (result["content"], result["steps"], result["usage"]["input_tokens"]) == (
        "Empty.",
        2,
        40,
    )
    assert (bad.returncode, json.loads(bad.stdout)["error"]["type"]) == (1, "BadRequestError")


def test_an_empty_answer_is_named(tmp_path):
    with Provider([""]) as provider:
        done = agentskit("run", "Go", *model_flags(provider), cwd=tmp_path)
    assert (done.stdout, done.stderr) == ("", "The model's answer was empty.\n")


def test_escape_codes_from_the_model_do_not_reach_the_terminal(tmp_path):
    replies = [calls("read_file", path="\x1b]0;title\x07"), "\x1b[2JHi\x9b"]
    with Provider(replies) as provider:
        done = agentskit("run", "Go", *model_flags(provider), cwd=tmp_path)
    assert "Hi" in done.stdout
    assert not set("\x1b\x07\x9b") & set(done.stdout + done.stderr)


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (error(401, "Incorrect API key provided: sk-wrong-1234567890"), "AGENTSKIT_API_KEY"),
        (error(404, "The model `test` does not exist"), "does not exist"),
    ],
)
def test_a_wrong_key_or_model_gives_one_clear_line(tmp_path, reply, words):
    with Provider([reply]) as provider:
        key = {"AGENTSKIT_API_KEY": "sk-wrong-1234567890"}
        done = agentskit("run", "Go", *model_flags(provider), cwd=tmp_path, **key)
    [line] = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (1, "")
    assert provider.requests[0].headers["authorization"] == "Bearer sk-wrong-1234567890"
    assert words in line
    assert "sk-wrong-1234567890" not in line


@pytest.mark.parametrize(
    ("flag", "advice"),
    [("--model=openai:x", "Set OPENAI_API_KEY."), ("--agent=app:agent", "or pass api_key=.")],
)
def test_the_advice_for_a_missing_key_is_what_would_work(tmp_path, flag, advice):
    (tmp_path / "app.py").write_text("import agentskit.adapters as a; a.adapter_for('openai:x')")
    assert agentskit("run", "Go", flag, cwd=tmp_path).stderr.strip().endswith(advice)


def test_a_missing_package_gives_the_whole_install_command(tmp_path):
    script = "import sys; sys.modules['agentskit.eval'] = None; import agentskit.cli as c; c.main()"
    command = [sys.executable, "-c", script, "eval", __file__]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "`pip install ./packages/eval ./packages/observability`" in done.stderr


def test_a_wrong_address_or_provider_gives_one_clear_line(tmp_path):
    nowhere = ["--model", "openai-chat:test", "--base-url", f"http://127.0.0.1:{free_port()}"]
    for flags, words in [(nowhere, "could not be reached"), (["-m", "opnai:x"], "opnai")]:
        [line] = agentskit("run", "Go", *flags, cwd=tmp_path).stderr.splitlines()
        assert words in line


def test_the_model_comes_from_the_flag_then_the_variable_then_a_key(tmp_path):
    with Provider(lambda _: error(400, "Seen")) as provider:
        env = {"OPENAI_API_KEY": "sk-test", "OPENAI_BASE_URL": provider.url}
        chosen = {"AGENTSKIT_MODEL": "openai-chat:variable"}
        agentskit("run", "Go", "-m", "openai-chat:flag", cwd=tmp_path, **env, **chosen)
        agentskit("run", "Go", cwd=tmp_path, **env, **chosen)
        guessed = agentskit("run", "Go", cwd=tmp_path, **env)
    flag, variable, key = (request.json["model"] for request in provider.requests)
    assert (flag, variable) == ("flag", "variable")
    assert f"Using openai:{key}" in guessed.stderr


def test_with_no_model_at_all_the_choices_are_listed(tmp_path):
    script = "import sys; sys.modules['transformers'] = None; import agentskit.cli as c; c.main()"
    command = [sys.executable, "-c", script, "run", "Go"]
    done = subprocess.run(command, cwd=tmp_path, input="", capture_output=True, text=True)
    assert done.returncode == 1
    assert all(word in done.stderr for word in ["--model", "OPENAI_API_KEY", "--extra local"])


def test_ctrl_c_stops_cleanly(tmp_path):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with Provider([["Hel", HANG]]) as provider:
        command = [*COMMAND, "run", "Go", *model_flags(provider)]
        with subprocess.Popen(command, cwd=tmp_path, **pipes, preexec_fn=hear_ctrl_c) as process:
            assert process.stdout.read(3) == b"Hel"
            process.send_signal(signal.SIGINT)
            _, stderr = process.communicate()
    assert (process.returncode, stderr.strip()) == (130, b"Stopped.")


def hear_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A background job inherits "ignore".


def test_help_imports_nothing_of_ours_but_the_command(tmp_path):
    done = agentskit("--help", cwd=tmp_path, PYTHONPROFILEIMPORTTIME="1")
    assert "run" in done.stdout
    assert not any(name in done.stderr for name in ["agentskit.core", "asyncio", "rich"])


def test_a_truncated_answer_sets_the_exit_code(tmp_path):
    with Provider([Response([delta("length", content="The total is 12"), DONE])]) as provider:
        done = agentskit("run", "Add it up", *model_flags(provider), cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "The total is 12\n")
    assert "output limit" in done.stderr
