import asyncio
import io
import json
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from agentskit.core import ConfigError, ServerError, StorageError, Tool
from agentskit.eval import Case, Change, Report, Score, Trial, evaluate, judge
from agentskit.memory import InMemoryJournal
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter, calls
from support.programs import program

HOSTILE = "</dd><script>document.title='x'</script> [/red] \x1b[2J\0\ud800 ]]> {{ 1 }}"


def echo():
    return ScriptedAdapter(lambda request: request.messages[0].text)


def report_of(**outcomes):
    trials = [
        Trial(Case(name, id=name), repeat, scores={"s": Score(mark == "+")}, seconds=repeat)
        for name, marks in outcomes.items()
        for repeat, mark in enumerate(marks, 1)
    ]
    return Report("eval", tuple(trials), len(trials))


@pytest.fixture
async def mixed():
    def reply(request):
        task = request.messages[0].text
        return ServerError(HOSTILE) if task == "crash" else task

    cases = [Case("right", "right"), Case(HOSTILE, "other"), Case("crash", "x")]
    return await evaluate(Agent(ScriptedAdapter(reply)), cases, name="<b>[/x]")


async def test_cases_run_so_many_at_a_time_and_keep_their_order():
    together, running, most = asyncio.Barrier(3), [], []

    async def reply(request):
        running.append(request)
        most.append(len(running))
        await together.wait()
        running.pop()
        return request.messages[0].text

    cases = [Case(name, name) for name in "aab"]
    report = await evaluate(Agent(ScriptedAdapter(reply)), cases, concurrency=3, repeats=3)
    assert (max(most), report.passed) == (3, 9)
    assert [trial.case.id for trial in report.trials] == ["a"] * 3 + ["a #2"] * 3 + ["b"] * 3


async def test_a_timeout_is_an_error_that_still_counts_its_cost():
    async def reply(request):
        return await asyncio.Future() if len(request.messages) > 1 else calls("missing")

    agent = Agent(ScriptedAdapter(reply))
    report = await evaluate(agent, [Case("q", "a")], timeout=0.3, pricing=lambda *_: 2.0)
    assert report.trials[0].error == "Timed out after 0.3 s."
    assert (report.cost, report.usage.input_tokens) == (2.0, 10)


async def test_a_paused_run_is_an_error_and_waits_for_no_approval():
    refund = Tool("refund", requires_confirmation=True)
    agent = Agent(ScriptedAdapter([calls("refund")]), tools=[refund], journal=InMemoryJournal())
    report = await evaluate(agent, [Case("q", tools=["refund"])])
    assert "paused for refund (approval)" in report.trials[0].error
    assert await agent.paused() == []


async def test_cost_covers_delegates_and_keeps_the_judge_apart():
    helper = Agent(echo(), name="helper")
    agent = Agent(ScriptedAdapter([calls("delegate_helper", task="t"), "a"]), delegates=[helper])
    scorers = [judge(ScriptedAdapter(["unreadable"]))]
    report = await evaluate(agent, [Case("q", "a")], scorers, pricing=lambda *_: 1.0)
    assert (report.cost, report.scoring_cost) == (3.0, 1.0)
    assert (await evaluate(Agent(echo()), [Case("q", "q")])).cost is None


@pytest.mark.parametrize("prefix", ["sk-", "AIza", "gsk_"])
async def test_a_key_in_an_error_stays_out_of_the_report(monkeypatch, prefix):
    monkeypatch.setenv("SHOP_TOKEN", "fake-token-123")

    def reply(request):
        raise RuntimeError(f"Bad fake-token-123 or {prefix}fake0123456789abcdefgh")

    report = await evaluate(Agent(ScriptedAdapter(reply)), [Case("q", "a")])
    assert report.trials[0].error == "RuntimeError: Bad [hidden] or [hidden]"


async def test_an_interrupted_eval_repeats_only_what_is_missing_changed_or_broken(tmp_path):
    path = tmp_path / "checkpoint"

    async def reply(request):
        if (task := request.messages[0].text) == "d":
            running.cancel()
            await asyncio.Future()
        return ServerError("Down") if task == "b" else task

    cases = [Case(name, name) for name in "abcd"]
    agent = Agent(ScriptedAdapter(reply))
    running = asyncio.create_task(evaluate(agent, cases, concurrency=1, checkpoint=path))
    await asyncio.wait([running])
    with path.open("a") as file:
        file.write('{"case": {"inp')
    partial = Report.load(path)
    assert [trial.status for trial in partial.trials] == ["passed", "error", "passed"]
    assert "Only 3 of 4 trials finished." in partial.problems(0)
    assert ElementTree.fromstring(partial.render("xml")).get("errors") == "2"

    model, cases[2] = echo(), Case("c", "changed")
    report = await evaluate(Agent(model), cases, checkpoint=path)
    assert [request.messages[0].text for request in model.requests] == ["b", "c", "d"]
    assert (report.passed, report.failed, path.exists()) == (3, 1, False)


async def test_a_checkpoint_of_another_agent_or_judge_is_refused_and_kept(tmp_path):
    path, cases = tmp_path / "checkpoint", [Case("a"), Case("b")]

    async def reply(request):
        if request.messages[0].text == "b" and running.cancel():
            await asyncio.Future()
        return "Yes."

    def scorers(rubric):
        return [judge(ScriptedAdapter(lambda _: '{"passed": true}'), rubric)]

    team = {}
    agent = team["self"] = Agent(ScriptedAdapter(reply), delegates=team)
    running = asyncio.create_task(
        evaluate(agent, cases, scorers("Kind"), concurrency=1, checkpoint=path)
    )
    await asyncio.wait([running])
    other = echo()
    other.model = "scripted:other"
    for changed, rubric, part in [
        (replace(agent, adapter=other), "Kind", "the model"),
        (replace(agent, system_prompt="Be rude."), "Kind", "the instructions"),
        (replace(agent, tools=[[Tool("pay")]]), "Kind", "the tools"),
        (agent, "Short", "the scorer judge"),
    ]:
        team["self"] = changed
        with pytest.raises(ConfigError, match=f"a change in {part}\\. "):
            await evaluate(changed, cases, scorers(rubric), checkpoint=path)
    assert (await evaluate(agent, cases, scorers("Kind"), checkpoint=path)).passed == 2
    assert len(agent.adapter.requests) == 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("input,expected\n", "not the JSON report"),
        ('{"format": "agentskit-eval-report", "v": 2}', "version 2"),
        (report_of(a="+").render("json"), "not a checkpoint"),
    ],
    ids=["foreign", "newer", "finished"],
)
async def test_another_file_is_never_overwritten_as_a_checkpoint(tmp_path, text, cause):
    (path := tmp_path / "file").write_text(text)
    with pytest.raises(StorageError, match=cause):
        await evaluate(Agent(echo()), [Case("q", "q")], checkpoint=path)
    assert path.read_text() == text


def test_the_interval_is_wilsons_and_repeats_do_not_narrow_it():
    marks = dict(zip("abcdefghij", "++++++++--", strict=True))
    assert report_of(**marks).interval == pytest.approx((0.4902, 0.9433), abs=1e-4)
    repeated = report_of(**{name: mark * 5 for name, mark in marks.items()})
    assert repeated.interval == report_of(**marks).interval
    assert not repeated.problems(0.8)
    assert repeated.problems(0.81)


def test_percentiles_are_of_observed_times():
    report = report_of(a="+" * 100)
    assert [report.latency(rank) for rank in (0, 50, 95, 100)] == [1, 50, 95, 100]


def test_a_baseline_is_compared_case_by_case():
    now = report_of(new="+", worse="+-", same="+", better="+")
    changes = now.compare(report_of(same="++", better="-", worse="+", gone="-"))
    assert changes.regressed == (Change("worse", 1, 0.5),)
    assert changes.improved == (Change("better", 0, 1),)
    assert (changes.added, changes.removed, changes.unchanged) == (("new",), ("gone",), 1)
    assert now.flaky == ["worse"]
    all_worse = report_of(**dict.fromkeys("abcdef", "-"))
    assert all_worse.compare(report_of(**dict.fromkeys("abcdef", "+"))).p_value == 2 / 64


def test_a_saved_report_comes_back_whole(mixed, tmp_path):
    mixed.save(tmp_path / "out/report.json", baseline=mixed)
    assert Report.load(tmp_path / "out/report.json") == mixed
    summary = json.loads(mixed.render("json", baseline=mixed))["summary"]
    assert (summary["passed"], summary["comparison"]["unchanged"]) == (1, 3)


def test_junit_stays_well_formed(mixed):
    (suite,) = ElementTree.fromstring(mixed.render("xml").encode())
    assert [suite.get(name) for name in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert [[child.tag for child in test] for test in suite] == [[], ["failure"], ["error"]]


def test_the_terminal_shows_others_words_as_text(mixed):
    file = io.TextIOWrapper(io.BytesIO(), "ascii")
    mixed.print(file=file, baseline=mixed)
    text = file.buffer.getvalue().decode()
    assert "[/red]" in text
    assert "\x1b" not in text
    assert "1 of 3 (1 failed, 1 errored)" in text


async def test_the_page_works_in_a_browser_and_loads_nothing(mixed, tmp_path):
    from playwright.async_api import async_playwright

    chromium = program("chromium", "apt-get install chromium")
    mixed.save(path := tmp_path / "report.html", baseline=mixed)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium)
        page, loaded = await browser.new_page(viewport={"width": 380, "height": 700}), []
        page.on("request", lambda request: loaded.append(request.url))
        await page.goto(path.as_uri())
        await page.get_by_label("Failed (1)").check()
        await page.locator("details:visible summary").click()
        assert "</dd><script>document.title" in await page.locator("dd:visible").first.inner_text()
        assert await page.title() == "<b>[/x]: 1 of 3 passed"
        assert await page.locator("script").count() == 0
        assert await page.evaluate("document.documentElement.scrollWidth") == 380
        assert loaded == [path.as_uri()]
        await browser.close()
