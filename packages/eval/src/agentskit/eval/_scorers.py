"""Scorers that need no model."""

import json
import re
import unicodedata
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from agentskit.core import ConfigError, RunResult, ToolCall

from ._cases import Case
from ._numbers import as_number, numbers_in
from ._text import FloatLiteral, as_json, as_text, brief
from ._trials import Score

Verdict = bool | float | Score
ScoreFunction = Callable[[Case, RunResult[Any]], Verdict | Awaitable[Verdict]]

_PASSED = Score(True)
_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
# Scripts written without spaces, in which a word's neighbours are letters too.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_UNSPACED += "\u3005-\u3007\U00020000-\U000323af"
_LETTER = re.compile(f"[^\\W_{_UNSPACED}]")
_WIDTH_VARIANTS = re.compile("[\uff00-\uffef]+")  # Full-width ASCII and half-width katakana.
_GROUP_SEPARATOR = re.compile(r"(?<=\d)[\xa0\u2009\u202f](?=\d{3}(?!\d))")  # Of thousands.
_NON_ASCII_DIGIT = re.compile(r"(?![0-9])\d")


@dataclass(frozen=True, slots=True)
class Scorer:
    """A named way to score. A bare function will do too, and takes its name from `__name__`.

    Attributes:
        function: Given the case and the agent's result; plain or async. It returns a `bool`, a
            `Score`, or a grade from 0 to 1 that passes at `minimum`. A plain one runs in a
            thread. If it raises, the trial is an error.
        check: Given each case before any is run. It raises `ValueError` if it cannot score it.
        criteria: Its settings, as text. A checkpoint that was scored by others is refused.
    """

    name: str
    function: ScoreFunction
    check: Callable[[Case], object] | None = None
    minimum: float = 1.0
    criteria: str = ""


def exact(*, ignore_case: bool = False) -> Scorer:
    """The answer is `expected`, apart from white space at its ends."""

    def tidy(value: Any) -> str:
        text = unicodedata.normalize("NFC", as_text(value)).strip()
        return text.casefold() if ignore_case else text

    async def score(case: Case, result: RunResult[Any]) -> Score:
        same = tidy(result.output) == tidy(case.expected)
        return _PASSED if same else Score(False, f"the answer is not {_quoted(case.expected)}")

    return Scorer("exact", score, expected_of, criteria=repr(ignore_case))


def contains(*texts: str) -> Scorer:
    """The answer has each of `texts`, or else `expected`, which may be a list.

    Letter case and spacing are ignored. Only whole words count, and a number is compared by
    value: "4" is in "4.0", but not in "14" or "-4". The trailing zeros of a fraction must
    be present: "3.10" is not in "3.1".
    """

    def wanted(case: Case) -> list[str]:
        given = texts or _unpacked(expected_of(case))
        items = [as_text(item) for item in (given if isinstance(given, list | tuple) else [given])]
        if not items or not all(map(str.strip, items)):
            raise ValueError("an empty text is in every answer")
        return items

    async def score(case: Case, result: RunResult[Any]) -> Score:
        answer = _folded(as_text(result.output))
        for text in wanted(case):
            if not _holds(answer, _folded(text)):
                return Score(False, f"the answer lacks {_quoted(text)}")
        return _PASSED

    return Scorer("contains", score, wanted, criteria=repr(texts))


def pattern(regex: str | re.Pattern[str] | None = None) -> Scorer:
    """The regular expression `regex`, or else `expected`, is found in the answer."""

    def compiled(case: Case) -> re.Pattern[str]:
        try:
            return re.compile(regex or as_text(expected_of(case)))
        except re.error as error:
            raise ValueError(f"the pattern is not valid: {error}") from None

    async def score(case: Case, result: RunResult[Any]) -> Score:
        wanted = compiled(case)
        found = wanted.search(as_text(result.output))
        return _PASSED if found else Score(False, f"nothing matches {_quoted(wanted.pattern)}")

    return Scorer("pattern", score, compiled, criteria=repr(regex))


def number(*, tolerance: float = 0.0, relative: float = 0.0) -> Scorer:
    """The last number in the answer is `expected`, within `tolerance` or a `relative` share."""

    def wanted(case: Case) -> Decimal:
        if (value := as_number(_normalize(as_text(expected_of(case))))) is None:
            raise ValueError(f"{_quoted(case.expected)} is not a plain number, such as 1234.5")
        return value

    async def score(case: Case, result: RunResult[Any]) -> Score:
        target, found = wanted(case), numbers_in(_normalize(as_text(result.output)))
        if not found:
            return Score(False, "the answer has no number")
        allowed = max(Decimal(str(tolerance)), Decimal(str(relative)) * abs(target))
        close = target - allowed <= found[-1] <= target + allowed
        return _PASSED if close else Score(False, f"{brief(str(found[-1]))} is not {target}")

    return Scorer("number", score, wanted, criteria=repr((tolerance, relative)))


def structured(*, extra_keys: bool = True) -> Scorer:
    """The typed output, or the JSON in the answer, equals `expected`.

    Mappings may have further keys unless `extra_keys` is false. Lists must match in order.
    """

    def wanted(case: Case) -> Any:
        expected = expected_of(case)
        try:
            return json.loads(expected) if isinstance(expected, str) else as_json(expected)
        except ValueError, RecursionError:
            raise ValueError(f"{_quoted(expected)} is not JSON") from None

    async def score(case: Case, result: RunResult[Any]) -> Score:
        try:
            output = result.output
            actual = extract_json(output) if isinstance(output, str) else as_json(output)
        except ValueError:
            return Score(False, "the answer is not JSON")
        difference = _difference(wanted(case), actual, "answer", extra_keys)
        return Score(False, difference) if difference else _PASSED

    return Scorer("structured", score, wanted, criteria=repr(extra_keys))


def tool_calls(*calls: str | Mapping[str, Any], extra_calls: bool = False) -> Scorer:
    """The agent made `calls`, or else the case's `tools`, in that order.

    A call is a name, or a mapping with "name" and the "arguments" that matter. With
    `extra_calls`, others may come before, between and after.
    """

    def wanted(case: Case) -> list[dict[str, Any]]:
        given = calls or case.tools
        if given is None or isinstance(given, str | Mapping):
            raise ValueError("it has no list of tools")
        steps = [{"name": call} if isinstance(call, str) else as_json(call) for call in given]
        for step in steps:
            if not isinstance(step, dict) or step.keys() - {"arguments"} != {"name"}:
                raise ValueError(f'{brief(step)} should be a name, or have "name" and "arguments"')
        return steps

    async def score(case: Case, result: RunResult[Any]) -> Score:
        steps, made = wanted(case), result.tool_calls
        if extra_calls:
            rest = iter(made)
            if all(any(not _mismatch(step, call) for call in rest) for step in steps):
                return _PASSED
        elif [step["name"] for step in steps] == [call.name for call in made]:
            difference = next(filter(None, map(_mismatch, steps, made, strict=False)), "")
            return Score(False, difference) if difference else _PASSED
        names, asked = [call.name for call in made], list(calls or case.tools or ())
        return Score(False, f"it called {brief(names)}, not {brief(asked)}")

    return Scorer("tool_calls", score, wanted, criteria=repr((calls, extra_calls)))


def default_scorers(case: Case) -> Sequence[Scorer]:
    """What suits the case: `contains` or `structured` for `expected`, `tool_calls` for `tools`."""
    if case.expected is None and case.tools is not None:
        return [_TOOL_CALLS]
    expected = _unpacked(case.expected)
    items = expected if isinstance(expected, list) else [expected]
    nested = not items or any(isinstance(item, dict | list) for item in items)
    answer = _STRUCTURED if nested else _CONTAINS
    return [answer] if case.tools is None else [answer, _TOOL_CALLS]


def as_scorer(scorer: Scorer | ScoreFunction) -> Scorer:
    """A scorer, from itself or from a bare function."""
    if isinstance(scorer, Scorer):
        return scorer
    name = getattr(scorer, "__name__", type(scorer).__name__)
    if not callable(scorer):
        raise ConfigError(f"A scorer is a Scorer or a function of (case, result), not a {name}.")
    makers: list[object] = [exact, contains, pattern, number, structured, tool_calls]
    if scorer in makers:
        raise ConfigError(f"Call {name} to make the scorer: {name}().")
    return Scorer(name.strip("<>"), scorer)


def expected_of(case: Case) -> Any:
    """The case's `expected`, or a `ValueError` if it has none."""
    if case.expected is None:
        raise ValueError("it has no expected value")
    return case.expected


def extract_json(text: str, **options: Any) -> Any:
    """The JSON that `text` is, or has in a code fence. Raises `ValueError` if there is none."""
    if not text.lstrip().startswith(("{", "[")) and text.count("```") >= 2:
        text = re.sub(r"(?i)^json", "", text[text.index("```") + 3 : text.rindex("```")])
    try:
        return json.loads(text, **options)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


def _unpacked(expected: Any) -> Any:
    """`expected` as JSON. A spreadsheet's cell can hold an object or a list only as text."""
    if isinstance(expected, str) and re.match(r'\s*[\[{]\s*["{]', expected):
        with suppress(ValueError):
            return extract_json(expected)
    return as_json(expected)


def _quoted(value: Any) -> str:
    return f'"{brief(value)}"'


def _normalize(text: str) -> str:
    """Unify width variants and digits. NFKC of the whole text would turn "10²" into "102"."""
    text = _WIDTH_VARIANTS.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
    text = _GROUP_SEPARATOR.sub("", text)
    return unicodedata.normalize("NFC", _NON_ASCII_DIGIT.sub(lambda m: str(int(m[0])), text))


def _folded(text: str) -> str:
    return " ".join(_normalize(text).translate(_QUOTES).casefold().split())


def _holds(answer: str, text: str) -> bool:
    if (value := as_number(text)) is not None:
        matches = [number for number in numbers_in(answer) if number == value]
        if value == value.to_integral_value():
            return bool(matches)
        # Of two equal numbers, the one with more trailing zeros is lower in this total order.
        return any(abs(number).compare_total(abs(value)) <= 0 for number in matches)
    start = answer.find(text)
    while start >= 0:
        end = start + len(text)
        before, after = answer[max(start - 2, 0) : start], answer[end : end + 2]
        # A combining mark, such as a Thai tone mark, makes the last letter a different one.
        has_mark = bool(after) and text[-1].isalpha() and unicodedata.category(after[0])[0] == "M"
        if not (has_mark or _joins(text[0], before[::-1]) or _joins(text[-1], after)):
            return True
        start = answer.find(text, start + 1)
    return False


def _joins(edge: str, beyond: str) -> bool:
    """Whether the characters `beyond` one `edge` of a match carry on its word or number."""
    if edge.isdigit() and re.fullmatch(r"[.,]\d", beyond):
        return True
    return bool(_LETTER.match(edge) and _LETTER.match(beyond))


def _mismatch(step: Mapping[str, Any], call: ToolCall) -> str:
    if step["name"] != call.name:
        return f"it called {call.name}"
    return _difference(step.get("arguments") or {}, as_json(call.arguments), call.name, True)


def _difference(wanted: Any, actual: Any, path: str, extra_keys: bool) -> str:
    """The first place where two JSON values differ, in words, or nothing."""
    if isinstance(wanted, dict) and isinstance(actual, dict):
        if missing := wanted.keys() - actual.keys():
            return f"{path}.{min(missing)} is missing"
        if not extra_keys and (surplus := actual.keys() - wanted.keys()):
            return f"{path}.{min(surplus)} is not expected"
        pairs = [(item, actual[key], f"{path}.{key}") for key, item in wanted.items()]
    elif isinstance(wanted, list) and isinstance(actual, list) and len(wanted) == len(actual):
        pairs = [(item, actual[index], f"{path}[{index}]") for index, item in enumerate(wanted)]
    elif (wanted == actual and isinstance(wanted, bool) == isinstance(actual, bool)) or (
        isinstance(wanted, FloatLiteral) and wanted.text == actual
    ):
        return ""
    else:
        got, want = (brief(json.dumps(value, ensure_ascii=False)) for value in (actual, wanted))
        return f"{path} is {got}, not {want}"
    return next(filter(None, (_difference(*pair, extra_keys) for pair in pairs)), "")


_CONTAINS, _STRUCTURED, _TOOL_CALLS = contains(), structured(), tool_calls()
