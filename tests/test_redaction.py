"""Secret redaction in every output that may contain a key."""

import base64
import io
import logging
import random

import pytest

from agentskit.core import ToolError
from agentskit.core.redaction import redact_secrets
from agentskit.eval import Case, evaluate, number
from agentskit.flow import Flow, Node, Pipeline
from agentskit.memory import InMemoryJournal
from agentskit.observability import JSONLinesObserver
from agentskit.runtime import Agent
from agentskit.testing import Cassette, ScriptedAdapter, calls
from agentskit.tools import tool

FAKE = "NotReal0" * 5
PREFIXES = "sk- sk-ant- xai- csk- xoxb- tvly- sk_live_ rk_live_ gsk_ fw_ lsv2_ ghp_ github_pat_"
TEXTS = [
    *(prefix + FAKE for prefix in PREFIXES.split()),
    f"AIza{FAKE[:35]}",
    f"https://maps.example/keys/AIza{FAKE[:35]}",
    "Authorization: Basic NotReal0",
    "sk-notrealnotrealnotrealnotreal",
    "https://api.telegram.example/bot1:NotReal/getMe",
    f"AKIA{FAKE[:16].upper()}",
    f"hf_{FAKE.replace('0', 'x')[:34]}",
    f"Authorization: Bearer {FAKE}",
    f"Authorization: Basic {FAKE}",
    f"https://api.telegram.example/bot12345:{FAKE}/getMe",
    "https://shop.example/orders?id=7&api_key=NotReal0&page=2",
    "postgresql://shop:NotReal0@db.example/orders",
    "the value NotReal-from-the-environment",
]


def create_failing_tool(text):
    @tool
    def fail() -> None:
        """Fail."""
        raise RuntimeError(text)

    return fail


async def write_traceback(text, caplog, **_):
    await Agent(ScriptedAdapter([calls("fail"), "Done"]), tools=[create_failing_tool(text)]).run(
        "Go"
    )
    return caplog.text


async def write_trace(text, **_):
    lines = io.StringIO()
    observer = JSONLinesObserver(lines, content=True, pricing=None)
    await Agent(ScriptedAdapter([text]), observers=[observer]).run("Go")
    return lines.getvalue()


async def write_eval_report(text, **_):
    class Broken:
        def stream(self, request):
            raise RuntimeError(text)

    report = await evaluate(Agent(Broken()), [Case("Go", "1")], [number()])
    return report.trials[0].error


async def write_cassette(text, tmp_path, **_):
    with Cassette(tmp_path / "run.yaml", record=True) as cassette:
        await cassette.use(Agent(ScriptedAdapter([text]))).run("Go")
    return (tmp_path / "run.yaml").read_text()


async def write_node_error(text, **_):
    def fail(task):
        raise ToolError(text)

    pipeline = Pipeline(name="Shop", nodes=[Node(id="pay", kind="function", function="fail")])
    journal = InMemoryJournal()
    flow = Flow(pipeline, functions={"fail": fail}, journal=journal)
    await flow.run("Go", run_id="order")
    return repr(await journal.load("order"))


async def write_log_message(text, caplog, **_):
    logging.getLogger("agentskit").warning("Failed: %s", text)
    return caplog.text


@pytest.mark.parametrize(
    "write",
    [
        write_traceback,
        write_log_message,
        write_node_error,
        write_trace,
        write_eval_report,
        write_cassette,
    ],
)
async def test_every_known_kind_of_key_is_hidden(write, caplog, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "NotReal-from-the-environment\n")
    written = await write(" , ".join(["Before", *TEXTS, "After"]), caplog=caplog, tmp_path=tmp_path)
    assert [word for word in written.split() if "notreal" in word.lower()] == []
    assert "Before" in written
    assert "After" in written


@pytest.mark.parametrize(
    "text",
    [
        "Call hf_hub_download_with_retry or fw_update_scheduler_task.",
        "Use sk-learn-compatible-estimators for this task-2024-assignment-list.",
        "Basic internationalization and Basic Responsibilities",
        "https://shop.example:8443/users/@ada?page=2&keyboard=us",
        "bot1:hello",
        base64.b64encode(random.Random(0).randbytes(3000)).decode() + f"+AIza{FAKE}/AKIA{FAKE}==",
    ],
    ids=range(6),
)
def test_ordinary_text_is_unchanged(text, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "for")
    assert redact_secrets(text) == text


def test_explicit_secrets_are_literal_and_short_ones_match_whole_words():
    text = f"x in a box, a+b(c)*d!, a+b(c)*d!-2, sk-{FAKE}."
    redacted = redact_secrets(text, ["", "x", "a+b(c)*d!", "a+b(c)*d!-2"])
    assert redacted == "[hidden] in a box, [hidden], [hidden], [hidden]."


@pytest.mark.parametrize("unit", ["sk-", "://a:", ":", "?a", "bot1", "-AIza+", "Basic "])
def test_repeated_prefixes_do_not_cause_quadratic_backtracking(unit):
    text = "://" + unit * (100_000 // len(unit))  # Quadratic matching would take minutes.
    assert redact_secrets(text) == text
