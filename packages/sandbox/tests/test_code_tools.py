import asyncio
import json

import pytest

from agentskit.core import ConfigError, Tool
from agentskit.memory import SQLiteJournal
from agentskit.runtime import Agent
from agentskit.sandbox import Limits, Monty, SessionSandboxes, code_mode, run_code
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import filesystem, tool


def agent_with(code_tool, **options):
    """Its model runs the task as code, then answers with the result."""

    def reply(request):
        last = request.messages[-1]
        return calls(code_tool.name, code=last.text) if last.role == "user" else last.parts[0].text

    return Agent(ScriptedAdapter(reply), tools=[code_tool], **options)


WRITE, READ = "open('note', 'w').write('mine')", "print(open('note').read())"


async def test_files_last_for_a_session_and_never_cross_to_another():
    agent = agent_with(run_code())
    await agent.run(WRITE, session="a")
    await agent.run(WRITE)
    assert (await agent.run(READ, session="a")).content == "mine\n"
    for session in ("b", None):
        assert "FileNotFoundError" in (await agent.run(READ, session=session)).content
    with pytest.raises(ConfigError, match="share its files"):
        run_code(Monty())


async def test_the_app_reaches_a_session_s_files_until_they_are_evicted():
    sandboxes = SessionSandboxes(max_sessions=2)
    agent = agent_with(run_code(sandboxes))
    for session in ("a", None, None):
        await agent.run(WRITE, session=session)
    async with sandboxes.use("a") as sandbox:
        for session in "bcd":
            await agent.run(WRITE, session=session)
        assert await sandbox.read_file("note") == b"mine"
    assert "files are gone" in (await agent.run(READ, session="b")).content
    assert "FileNotFoundError" in (await agent.run(READ, session="b")).content


async def test_a_session_is_not_told_that_files_are_gone_which_others_still_hold():
    sandbox = Monty()
    agent = agent_with(run_code(SessionSandboxes(lambda: sandbox, max_sessions=1)))
    for session in "ab":
        await agent.run(WRITE, session=session)
    assert (await agent.run(READ, session="a")).content == "mine\n"


@pytest.fixture
def effects():
    return []


@pytest.fixture
def shop(effects):
    @tool
    async def email(text: str) -> str:
        """Send an email."""
        effects.append(text)
        return "42"

    @tool(requires_confirmation=True)
    async def refund(order: int) -> dict:
        """Refund an order."""
        effects.append(order)
        return {"cents": order * 100}

    return [email, refund]


SCRIPT = """
import asyncio, datetime, random, time
await email(text=f"{random.random()} {datetime.datetime.now()} {time.time()} {set('abcdefg')}")
try:
    paid, sent = await asyncio.gather(refund(order=7), email(text="twice"))
except BaseException as error:
    paid = str(error)
[paid, await email(text="twice")]
"""


@pytest.mark.parametrize("decision", ["approve", "deny"])
async def test_a_script_pauses_for_approval_and_repeats_nothing(tmp_path, shop, effects, decision):
    def fresh():
        return agent_with(code_mode(shop), journal=SQLiteJournal(tmp_path / "runs.db"))

    paused = await fresh().run(SCRIPT)
    [pending] = paused.pending
    assert (pending.name, pending.arguments, effects[1:]) == ("refund", {"order": 7}, ["twice"])

    done = await fresh().resume(paused.run_id, **{decision: [pending.id]})
    if decision == "approve":
        assert json.loads(done.content) == [{"cents": 700}, "42"]
        assert effects[1:] == ["twice", 7, "twice"]
    else:
        assert json.loads(done.content) == ["refund: The call was denied.", "42"]
        assert effects[1:] == ["twice", "twice"]


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("await email(text=[1])", "arguments are invalid"),
        ("await email('hi')", "keyword arguments"),
        ("email(text='hi')", "never awaited"),
        ("await refund(order=1)", "no one to ask"),
        ("await email(text={1})", "cannot be sent as JSON"),
        ("await unknown()", "NameError"),
        ("a = ['x' * 999]\nfor _ in range(40): a = [a, a]\na", "4,000,000 characters"),
    ],
)
async def test_a_bad_call_is_explained_and_has_no_effect(shop, effects, code, told):
    answer = (await agent_with(code_mode(shop)).run(code)).content
    assert answer.startswith("The script exited")
    assert told in answer
    assert not effects


async def test_a_failed_script_tells_the_model_what_it_had_already_done(shop, effects):
    agent = agent_with(code_mode(shop, max_calls=2, limits=Limits(timeout=1)))
    answer = (await agent.run("while True: await email(text='x')")).content
    assert "at most 2 calls" in answer
    assert answer.endswith('{"email": 2}')
    assert "timed out" in (await agent.run("await email(text='x')\nwhile True: pass")).content


async def test_time_in_tools_is_not_the_script_s_and_calls_run_together():
    both = asyncio.Barrier(2)

    @tool
    async def slow(number: int) -> int:
        """Outlast the script's limit."""
        await both.wait()
        await asyncio.sleep(1.1)
        return number

    agent = agent_with(code_mode([slow], limits=Limits(timeout=1)))
    code = "import asyncio\nsum(await asyncio.gather(slow(number=1), slow(number=2)))"
    assert (await agent.run(code)).content == "3"


def test_tools_that_would_share_a_python_name_are_refused():
    with pytest.raises(ConfigError, match="'a_b'"):
        code_mode([Tool("a-b"), Tool("a_b")])


async def test_code_mode_takes_lists_of_tools_as_an_agent_does(tmp_path):
    (tmp_path / "a").write_text("Room 12")
    agent = agent_with(code_mode([filesystem(tmp_path)]))
    assert (await agent.run("await read_file(path='a')")).content == "Room 12"
