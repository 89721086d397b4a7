import asyncio
import hashlib
import io
import json
import re
import socket

import pytest

from agentskit.core import Done, LimitExceeded, Message, ToolError, Usage
from agentskit.observability import ConsoleObserver, JSONLinesObserver, price
from agentskit.runtime import Agent, Limits
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool

MILLION = 1_000_000


@tool
async def look(key: str) -> str:
    """Look something up."""
    raise ToolError("\x1b[2Jno\nsuch [/red] é")


def team(*observers):
    helper = Agent(ScriptedAdapter([calls("look", key="k"), "None."]), name="helper", tools=[look])
    model = ScriptedAdapter([calls("delegate_helper", task="Find k"), "Sorry."])
    return Agent(model, delegates=[helper], observers=observers)


def without_times(text):
    return re.sub(r"  [\d.]+ m?s", "", text).splitlines()


async def test_the_console_draws_a_tree_with_tokens_and_cost(capsys):
    await team(ConsoleObserver(pricing=lambda model, usage: 0.25)).run("Go")
    assert without_times(capsys.readouterr().err) == [
        "agent agent  40 in, 20 out  $1.0000",
        "├─ model scripted:model  10 in, 5 out  $0.2500",
        "├─ tool delegate_helper",
        "│  └─ agent helper  20 in, 10 out  $0.5000",
        "│     ├─ model scripted:model  10 in, 5 out  $0.2500",
        "│     ├─ tool look  failed: ToolError",
        "│     └─ model scripted:model  10 in, 5 out  $0.2500",
        "└─ model scripted:model  10 in, 5 out  $0.2500",
    ]


async def test_a_tools_words_stay_text_even_on_an_ascii_console():
    file = io.TextIOWrapper(io.BytesIO(), "ascii")
    await team(ConsoleObserver(file, content=True)).run("Go")
    lines = without_times(file.buffer.getvalue().decode())
    assert (
        lines[5] == '|     |- tool look  failed: ToolError  {"key": "k"}  ->  [2Jno such [/red] ?'
    )


async def test_a_total_is_left_out_when_one_reply_has_no_price():
    prices, file = iter([1.0, None, 1.0, 1.0]), io.StringIO()
    await team(ConsoleObserver(file, pricing=lambda *_: next(prices))).run("Go")
    assert without_times(file.getvalue())[0] == "agent agent  40 in, 20 out"


async def test_json_lines_rebuild_each_of_several_runs(tmp_path):
    path = tmp_path / "logs/runs.jsonl"
    observer = JSONLinesObserver(path)
    assert not path.parent.exists()
    await asyncio.gather(*(team(observer).run("Go", session=f"s{n}") for n in range(3)))

    lines = [json.loads(line) for line in path.read_text().splitlines()]
    by_id = {line["id"]: line for line in lines}
    assert (len(by_id), {line["v"] for line in lines}) == (24, {1})
    for line in [line for line in lines if line["name"] == "look"]:
        above = [line]
        while "parent_id" in above[-1]:
            above.append(by_id[above[-1]["parent_id"]])
        assert [each["name"] for each in above] == ["look", "helper", "delegate_helper", "agent"]
        assert len({each["session"] for each in above}) == 1
        assert (line["status"], above[-1]["usage"]["input_tokens"]) == ("error", 40)
    assert path.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("model", "usage", "dollars"),
    [
        ("openai:gpt-4o", Usage(MILLION, MILLION), 12.5),
        ("openai-chat:gpt-4o", Usage(MILLION, 0, MILLION), 1.25),
        ("anthropic:claude-sonnet-4-5", Usage(910, 0, 900), (10 * 3 + 900 * 0.3) / MILLION),
        ("anthropic:claude-sonnet-4-5", Usage(1000, 0, 0, 1000), 0.00375),
        ("vercel:openai/gpt-4o", Usage(MILLION), 2.5),
        ("ollama:llama3.2:3b", Usage(5, 5), 0),
        ("local:anything", Usage(5, 5), 0),
        ("ollama:gpt-oss:120b-cloud", Usage(5, 5), None),
        ("openai-chat:my-own-model", Usage(5, 5), None),
        ("nobody:gpt-4o", Usage(5, 5), None),
        ("", Usage(5, 5), None),
    ],
)
def test_prices_include_cache_rates_and_need_no_network(monkeypatch, model, usage, dollars):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("It used the network."))
    assert price(model, usage) == pytest.approx(dollars)


def test_a_provider_is_found_under_the_price_lists_own_name():
    usage = Usage(1000, 1000)
    assert price("gemini:models/gemini-2.5-pro", usage) == price("gemini:gemini-2.5-pro", usage) > 0
    assert price("xai:grok-4", usage) > 0


async def test_price_keeps_a_cost_limit():
    reply = Done(
        Message.assistant(calls("look", key="k")), usage=Usage(100_000), model="openai:gpt-4o"
    )
    agent = Agent(
        ScriptedAdapter([reply] * 9), tools=[look], limits=Limits(cost=0.6, pricing=price)
    )
    with pytest.raises(LimitExceeded) as caught:
        await agent.run("Go")
    assert caught.value.result.cost == pytest.approx(0.75)


@pytest.mark.parametrize(
    ("session", "expected"),
    [
        ("ann@example.com", "{digest}"),
        ("web/ann%40example.com/chat-1", "web/{digest}/chat-1"),
        ("mcp-user:ann%40example.com:s", "mcp-user:{digest}:s"),
        ("review@2", "review@2"),
    ],
)
async def test_an_email_address_in_a_session_id_is_recorded_as_a_digest(session, expected):
    file = io.StringIO()
    await Agent(ScriptedAdapter(["Hi"]), observers=[JSONLinesObserver(file)]).run(
        "Go", session=session
    )
    digest = f"sha256-{hashlib.sha256(b'ann@example.com').hexdigest()[:16]}"
    sessions = {json.loads(line)["session"] for line in file.getvalue().splitlines()}
    assert sessions == {expected.format(digest=digest)}
