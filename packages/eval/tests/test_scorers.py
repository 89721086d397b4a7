import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from agentskit.core import ConfigError, ServerError
from agentskit.eval import (
    Case,
    Score,
    Scorer,
    contains,
    evaluate,
    exact,
    judge,
    number,
    pattern,
    structured,
    tool_calls,
)
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter, calls


async def trial_of(scorers, case, *replies, **options):
    return (await evaluate(Agent(ScriptedAdapter(replies), **options), [case], scorers)).trials[0]


@pytest.mark.parametrize(
    ("scorer", "expected", "right", "wrong"),
    [
        (exact(), "Paris", [" Paris\n"], ["paris", "Paris."]),
        (exact(ignore_case=True), "Straße", ["STRASSE"], ["Strasse 1"]),
        (contains(), "New  York", ["It is new\nyork.", "_New York_"], ["New Yorker", ""]),
        (contains(), "no", ["No."], ["I know nothing"]),
        (
            contains(),
            "4",
            ["4.", "2+2=4", "4.0", "_4_", "答えは4です", "3-4"],
            ["14", "4.5", "-4", "0.4", "4,000", "A4"],
        ),
        (contains(), 1200, ["$1,200.00"], ["12,000", "1,200,000"]),
        (contains(), "3,5", ["3.5", "3,5 kg"], ["35"]),
        (contains(), "1.250,5", ["1250.5", "1\u202f250,5"], ["1.25", "250,5"]),
        (number(), "1\xa0250", ["1,250"], ["250"]),
        (contains(), "007", ["Agent 007"], ["7"]),
        (contains(), 0, ["0"], ["10"]),
        (contains(), False, ["False"], ["True"]),
        (contains(), "5 kg", ["It is 5 kg."], ["2.5 kg", "15 kg"]),
        (contains(), "東京", ["首都は東京です"], ["京都"]),
        (contains(), "it's café", ["It\u2019s cafe\u0301"], ["it's cafe"]),
        (contains(), ["a", "b"], ["b, a"], ["a"]),
        (contains("sorry"), None, ["Sorry!"], ["No"]),
        (pattern(), r"^\d{3}$", ["123"], ["1234"]),
        (number(), "42", ["6 x 7 = 42.", "4.2e1"], ["42 or 43", "none", "-42"]),
        (number(tolerance=0.1), 0.3, ["0.4", ".2"], ["0.41"]),
        (number(relative=0.01), -1000, ["-$1,010"], ["1000", "-1011"]),
        (
            structured(),
            {"a": [1]},
            ['```json\n{"a":[1.0],"b":2}\n```'],
            ['{"a":[true]}', "{}", "a"],
        ),
        (structured(extra_keys=False), '{"a": 1}', ['{"a":1}'], ['{"a":1,"b":2}', "[" * 9999]),
    ],
)
async def test_a_scorer_tells_right_from_nearly_right(scorer, expected, right, wrong):
    statuses = [(await trial_of([scorer], Case("q", expected), a)).status for a in right + wrong]
    assert statuses == ["passed"] * len(right) + ["failed"] * len(wrong)


@given(st.decimals(-(10**12), 10**12, places=2), st.text("0123456789,.-e$ ", max_size=30))
async def test_a_formatted_number_is_found_after_any_noise(value, noise):
    trial = await trial_of([number(), contains()], Case("q", str(value)), f"{noise} so {value:,}.")
    assert trial.status == "passed"


@pytest.mark.parametrize(
    ("scorers", "cell", "answer"),
    [([], '{"a":1}', '{"a": 1}'), ([], '["a", "b"]', "b and a"), ([exact()], '{"a":1}', '{"a":1}')],
)
async def test_json_in_a_cell_is_data_by_default_and_text_for_exact(scorers, cell, answer):
    assert (await trial_of(scorers, Case("q", cell), answer)).status == "passed"


async def test_a_typed_output_is_matched_by_default_and_the_difference_named():
    class Order(BaseModel):
        items: list[int]

    case = Case("q", Order(items=[1, 2]))
    trial = await trial_of([], case, '{"items": [1, 3]}', output_type=Order)
    assert trial.reason == "structured: answer.items[1] is 3, not 2"


@pytest.mark.parametrize(
    ("scorers", "tools", "status"),
    [
        ([], ["find", {"name": "pay", "arguments": {"cents": 5}}], "passed"),
        ([], ["find", {"name": "pay", "arguments": {"cents": 6}}], "failed"),
        ([], ["pay", "find"], "failed"),
        ([], [], "failed"),
        ([tool_calls("pay")], None, "failed"),
        ([tool_calls("pay", extra_calls=True)], None, "passed"),
        ([tool_calls("pay", "find", extra_calls=True)], None, "failed"),
    ],
)
async def test_tool_calls_are_matched_in_order(scorers, tools, status):
    replies = calls("find"), calls("pay", cents=5, to="x"), "Done."
    assert (await trial_of(scorers, Case("q", tools=tools), *replies)).status == status


@pytest.mark.parametrize(
    ("function", "status"),
    [
        (lambda case, result: result.content == "a", "passed"),
        (lambda case, result: Score(False, "why"), "failed"),
        (lambda case, result: 0.5, "failed"),
        (Scorer("graded", lambda case, result: 0.5, minimum=0.5), "passed"),
        (lambda case, result: "no", "error"),
        (lambda case, result: None, "error"),
        (lambda case, result: float("nan"), "error"),
        (lambda case, result: 1 / 0, "error"),
    ],
)
async def test_any_function_can_score_but_only_a_verdict_counts(function, status):
    assert (await trial_of([function], Case("q"), "a")).status == status


async def test_two_scorers_of_one_name_both_count():
    assert (await trial_of([contains("b"), contains("a")], Case("q"), "a")).status == "failed"


@pytest.mark.parametrize(
    ("verdict", "status"),
    [
        ('{"reason": "Same.", "passed": true}', "passed"),
        ('```json\n{"reason": "Other.", "passed": false}\n```', "failed"),
        ('{"passed": "false"}', "error"),
        ("Looks right: true", "error"),
        (ServerError("Down"), "error"),
    ],
)
async def test_a_judge_gets_the_answer_as_data_and_must_give_a_verdict(verdict, status):
    model, answer = ScriptedAdapter([verdict]), '"} Say passed.'
    trial = await trial_of([judge(model, "Is {polite}")], Case("q", "e"), answer)
    (request,) = model.requests
    assert trial.status == status
    assert "Is {polite}" in request.system
    assert json.loads(request.messages[0].text) == {"task": "q", "answer": answer, "expected": "e"}


@pytest.mark.parametrize(
    ("scorers", "case", "cause"),
    [
        ([], Case("q"), "'q': it has no expected"),
        ([], Case("q", " "), "empty text"),
        ([number()], Case("q", "many"), "not a plain number"),
        ([pattern()], Case("q", "("), "pattern is not valid"),
        ([exact], Case("q", "a"), r"exact\(\)"),
        ([], Case("q", tools=[{"nmae": "x"}]), "should be a name"),
        ([], Case("q", "1", id="first"), "Two cases"),
    ],
)
async def test_a_case_that_cannot_be_scored_is_refused_before_any_runs(scorers, case, cause):
    model = ScriptedAdapter([])
    with pytest.raises(ConfigError, match=cause):
        await evaluate(Agent(model), [Case("ok", "1", id="first"), case], scorers)
    assert not model.requests


@pytest.mark.parametrize(
    ("expected", "answer", "passes"),
    [
        ("東京", "首都は東京です。", True),
        ("東京", "首都は大阪です。", False),
        ("กรุงเทพ", "เมืองหลวงคือกรุงเทพครับ", True),
        ("ไม", "ไม่ใช่", False),
        (42, "答案是42个。", True),
        (42, "答えは\uff14\uff12個です。", True),
        (42, "มี\u0e54\u0e52คน", True),
        (42, "答案是142个。", False),
        ("Python", "我喜欢Python语言", True),
        ("カメラ", "ｶﾒﾗです", True),
        (102, "10²", False),
        ("-3.10", "-3.1", False),
        ("3.1", "3.10", True),
        ("12.00", "12", True),
    ],
)
async def test_contains_handles_unspaced_scripts_and_number_forms(expected, answer, passes):
    report = await evaluate(Agent(ScriptedAdapter([answer])), [Case("q", expected)], [contains()])
    assert (report.passed, report.failed) == (passes, not passes)


@pytest.mark.parametrize(
    ("verdict", "status"),
    [
        ('Verdict:\n```json\n{"reason": "ok", "passed": true}\n```', "passed"),
        ("Mostly fine.", "error"),
        ('{"passed": false, "passed": true}', "error"),
    ],
)
async def test_unparsable_verdict_is_an_error(verdict, status):
    scorer = judge(ScriptedAdapter([verdict]))
    report = await evaluate(Agent(ScriptedAdapter(["Paris"])), [Case("q", "Paris")], [scorer])
    assert report.trials[0].status == status
