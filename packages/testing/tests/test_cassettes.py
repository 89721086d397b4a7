"""The fixture that records once, and the file that it keeps."""

import asyncio
import contextlib
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentskit.adapters import adapter_for
from agentskit.core import ConfigError, Skill, StorageError, TextDelta, Tool
from agentskit.memory import InMemoryJournal, InMemoryMemory
from agentskit.runtime import Agent
from agentskit.testing import Cassette, ReplayMismatch, ScriptedAdapter, calls, replay_sync
from support.agents import by_step, events_of
from support.provider import Provider


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cassette.yaml"


def echo():
    return ScriptedAdapter(lambda request: f"You said {request.messages[-1].text}")


def record(path, agent, task="Go"):
    with Cassette(path, record=True) as cassette:
        return cassette.use(agent).run_sync(task)


async def test_a_conversation_with_a_pause_plays_back_as_it_was_recorded(path):
    paid = []

    async def pay(arguments, context):
        paid.append(1)

    agent = Agent(
        ScriptedAdapter(["Hello there.", calls("pay"), "Paid."]),
        tools=[Tool("pay", function=pay, requires_confirmation=True)],
        memory=InMemoryMemory(),
        journal=InMemoryJournal(),
    )
    for recording in (True, False):
        with Cassette(path, record=recording) as cassette:
            used = cassette.use(agent)
            events = await events_of(used.stream("Hi", session="s"))
            assert "".join(e.text for e in events if isinstance(e, TextDelta)) == "Hello there."
            await used.run("Pay", session="s")
            [paused] = await used.paused("s")
            result = await used.resume(paused.run_id, approve=[paused.pending[0].id])
            assert result.content == "Paid."
            assert len(await used.memory.load("s")) == 6
    assert paid == [1]
    assert not await agent.memory.sessions()
    assert not await agent.journal.runs()


def test_on_confirm_is_answered_from_the_recording(path):
    answers = ["Not today."]
    tools = [Tool("pay", requires_confirmation=True)]
    agent = Agent(by_step(calls("pay"), "No."), tools=tools, on_confirm=lambda _: answers.pop())
    original = record(path, agent)
    with Cassette(path) as cassette:
        assert cassette.use(agent).run_sync("Go").messages == original.messages


async def test_concurrent_runs_find_their_recordings_in_any_order(path):
    for recording, tasks in [(True, "abc"), (False, "cab")]:
        with Cassette(path, record=recording) as cassette:
            results = await asyncio.gather(*map(cassette.use(Agent(echo())).run, tasks))
        assert [result.content for result in results] == [f"You said {task}" for task in tasks]


def test_an_agent_inside_a_tool_is_part_of_that_tools_result(path):
    for recording in (True, False):
        with Cassette(path, record=recording) as cassette:

            async def consult(arguments, context, cassette=cassette):
                return (await cassette.use(Agent(echo())).run("psst")).content

            agent = Agent(
                by_step(calls("consult"), "Ok."), tools=[Tool("consult", function=consult)]
            )
            result = cassette.use(agent).run_sync("Go")
        assert result.messages[2].parts[0].text == "You said psst"


@pytest.mark.parametrize(
    ("tasks", "place"),
    [([], "not started"), (["Stop"], "in the task"), (["Go", "Go"], "a run that was not recorded")],
)
def test_other_runs_than_the_recorded_fail_even_if_the_error_is_swallowed(path, tasks, place):
    record(path, Agent(echo()))
    with pytest.raises(ReplayMismatch, match=place), Cassette(path) as cassette:  # noqa: PT012
        for task in tasks:
            with contextlib.suppress(Exception):
                cassette.use(Agent(echo())).run_sync(task)


def test_a_changed_example_fails(path):
    def agent(answer):
        return Agent(echo(), skills=[Skill("s", "A skill", examples=[("2+2", answer)])])

    record(path, agent("4"))
    with pytest.raises(ReplayMismatch, match="examples and history"):
        replay_sync(agent("5"), path)


def test_a_live_model_is_blocked_during_a_replay_and_only_then(path):
    with Cassette(path, record=True):
        pass
    with Provider(["Live."]) as provider:
        live = Agent(adapter_for("openai-chat:x", base_url=provider.url))
        with pytest.raises(ReplayMismatch, match="a call of the model"), Cassette(path):
            live.run_sync("Go")
        assert live.run_sync("Go").content == "Live."


def test_other_clients_are_stopped_when_they_leave_the_machine(path):
    with Cassette(path, record=True):
        pass
    # Only the event that precedes a connection is raised: no socket is opened.
    with Cassette(path):
        sys.audit("socket.connect", None, ("127.0.0.1", 5432))
    with pytest.raises(ReplayMismatch, match=r"connection to 192\.0\.2\.1"), Cassette(path):
        sys.audit("socket.connect", None, ("192.0.2.1", 443))


SUITE = """
import os
import sys

from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter

def test_first_without_the_fixture():
    assert "agentskit.testing._offline" not in sys.modules

def test_greeting(cassette):
    model = ScriptedAdapter([os.environ["REPLY"]])
    agent = cassette.use(Agent(model, system_prompt=os.environ["PROMPT"]))
    assert agent.run_sync("Hi").content == "Hello."
"""


def test_the_fixture_records_only_when_told_to_and_only_what_passes(tmp_path, monkeypatch):
    def run(*flags, reply, prompt="Be kind."):
        monkeypatch.setenv("REPLY", reply)
        monkeypatch.setenv("PROMPT", prompt)
        command = [sys.executable, "-m", "pytest", "-p", "agentskit", *flags]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # Others' plugins are slow to load.
    (tmp_path / "test_app.py").write_text(SUITE)
    assert "live model calls are blocked" in run(reply="Hello.")
    assert "2 passed" in run("--cassettes=record", reply="Hello.")
    assert "1 failed, 1 passed" in run("--cassettes=rerecord", reply="Go away.")
    assert "2 passed" in run("--cassettes=record", reply="The model is not asked.")
    changed = run(reply="Hello.", prompt="Be rude.")
    assert "+Be rude." in changed
    assert "1 failed, 1 passed in" in changed
    assert "Hello." in (tmp_path / "cassettes/test_app/test_greeting.yaml").read_text()


TEXT = st.text(st.characters() | st.sampled_from(" \n\r\t\x85\u2028\ufeff\ud800:#-'\""), min_size=1)
TEXT |= st.sampled_from(["no", "1e3", "2027-01-02", "null", "<<", "=", "0o7", "a\n...\n---\n"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=5,
)


@settings(max_examples=60)
@given(TEXT, JSON)
def test_any_text_and_arguments_survive_the_file(tmp_path, text, value):
    agent = Agent(by_step(calls("unknown", value=value), text), system_prompt=text)
    original = record(tmp_path / "c.yaml", agent, text)
    assert replay_sync(agent, tmp_path / "c.yaml").messages == original.messages


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_cassette_saved_on_windows_reads_the_same(path, encoding):
    agent = Agent(echo(), system_prompt="Un\ndeux")
    record(path, agent, "Café\nau lait")
    path.write_text(path.read_text("utf-8"), encoding, newline="\r\n")
    assert replay_sync(agent, path).content == "You said Café\nau lait"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("cassette: 1", "cassette: 2", "newer agentskit-testing"),
        ("cassette: 1", "", "does not start with"),
        ("reply:", "replay:", r"runs\[0\].steps\[0\].*'replay'"),
        ("user: Go", "user: 7", r"task\[0\].user"),
        ("user: Go", "user: [{type: Nothing}]", "damaged"),
        ("user: Go", "user: [&a Go, *a]", "alias"),
        ("user: Go", "user: !!python/name:os.getcwd ''", "constructor"),
        ("runs:", "<<<<<<< HEAD\nruns:", "line"),
        ("user: Go", "user: " + "[" * 600, "recursion"),
    ],
    ids=lambda text: text[:20],
)
def test_a_damaged_cassette_names_the_cause(path, old, new, cause):
    record(path, Agent(echo()))
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(StorageError, match=cause):
        replay_sync(Agent(echo()), path)


@settings(max_examples=80)
@given(st.integers(0, 400), st.integers(0, 30), st.binary(max_size=3))
def test_no_damage_gives_an_unexplained_error(tmp_path, start, length, noise):
    path, agent = tmp_path / "c.yaml", Agent(by_step(calls("a", b=1), "Done."))
    record(path, agent)
    content = path.read_bytes()
    path.write_bytes(content[:start] + noise + content[start + length :])
    with contextlib.suppress(StorageError, ConfigError, ReplayMismatch):
        assert replay_sync(agent, path).status == "completed"
