"""Finding where a replay first departs from its recording, and showing how."""

import difflib
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from ._cassette_file import as_yaml
from ._plain import Plain, without_secrets

Piece = tuple[str, Any, Any]
"""A place in a run, what was recorded there, and what is there now."""

_MOST_LINES = 60
_LONG_LINE = 120


def whole_run(recorded: Plain, now: Plain) -> Iterator[Piece]:
    """Every piece of a run that has ended, in the order in which they happened."""
    then, since = recorded.get("steps", []), now.get("steps", [])
    if "agent" in now:
        yield from opening(recorded, now)
    for number in range(1, min(len(then), len(since)) + 1):
        yield from step(recorded, now, number)
    yield "the steering messages", recorded.get("messages"), now.get("messages")
    if "agent" not in recorded and "agent" not in now:
        yield from _compare_workflows(recorded, now)
    if len(then) > len(since):
        yield f"step {len(since) + 1}, which was not reached", then[len(since)], _ending(now)
    elif len(since) > len(then):
        yield extra_step(recorded)
    elif _kind_of_ending(recorded) != _kind_of_ending(now):
        yield "the ending", _ending(recorded), _ending(now)


def _compare_workflows(recorded: Plain, now: Plain) -> Iterator[Piece]:
    expected, actual = recorded.get("operations", {}), now.get("operations", {})
    for key in expected | actual:
        before, after = expected.get(key, {}), actual.get(key, {})
        if "delegate" in before and "delegate" in after:
            for location, *sides in whole_run(before["delegate"], after["delegate"]):
                yield f"{key} > {location}", sides[0], sides[1]
        else:
            yield f"the step {key}", before, after
    if _kind_of_ending(recorded) == _kind_of_ending(now):
        yield "the output", recorded.get("output"), now.get("output")


def opening(recorded: Plain, now: Plain) -> Iterator[Piece]:
    """What the first request is made of."""
    yield "step 1, in the task", recorded["task"], now["task"]
    yield from _compare_agents("step 1", recorded.get("agent", {}), now["agent"])
    yield "step 1, in what was retrieved", recorded.get("sources"), now.get("sources")
    if "earlier" in recorded:
        yield "step 1, in the examples and history", recorded["earlier"], now.get("earlier")


def compare_handoffs(recorded: Plain, now: Plain) -> Iterator[Piece]:
    """What each agent that the run was handed to brings to its requests."""
    for name, agent in now.get("handoffs", {}).items():
        expected = recorded.get("handoffs", {}).get(name, recorded.get("agent", {}))
        yield from _compare_agents(f"the agent {name}", expected, agent)


def _compare_agents(location: str, expected: Plain, actual: Plain) -> Iterator[Piece]:
    for key in ("instructions", "settings", "output_schema"):
        yield f"{location}, in the {key.replace('_', ' ')}", expected.get(key), actual.get(key)
    expected_tools, actual_tools = expected.get("tools", {}), actual.get("tools", {})
    for name in expected_tools | actual_tools:
        yield f"{location}, in the tool {name}", expected_tools.get(name), actual_tools.get(name)


def step(recorded: Plain, now: Plain, number: int) -> Iterator[Piece]:
    """What the agent made of one reply."""
    then, since = recorded["steps"][number - 1], now["steps"][number - 1]
    for was, call in zip(then.get("calls", ()), since.get("calls", ()), strict=False):
        name = was["name"]
        if "delegate" in was and "delegate" in call:
            for place, before, after in whole_run(was["delegate"], call["delegate"]):
                yield f"step {number} > {name} > {place}", before, after
        yield f"step {number}, in the call of {name}", _own(was), _own(call)
    yield f"step {number}, in the check of the answer", _verdict(then), _verdict(since)


def extra_step(recorded: Plain) -> Piece:
    """The piece for a model call that the recording does not have."""
    number = len(recorded.get("steps", [])) + 1
    return f"step {number}, which was not recorded", _ending(recorded), "The model is asked again."


def first_difference(pieces: Iterator[Piece]) -> tuple[str, str] | None:
    """The place of the first piece that differs, and a diff of it."""
    for place, *sides in pieces:
        if sides[0] == sides[1]:
            continue
        recorded, now = without_secrets(sides)
        lines = difflib.unified_diff(_lines(recorded), _lines(now), "recorded", "now", lineterm="")
        if recorded != now and (shown := list(islice(lines, _MOST_LINES + 1))):
            shown[_MOST_LINES:] = ["..."] if len(shown) > _MOST_LINES else []
            return place, "\n".join(shown)
    return None


def _lines(value: Any) -> list[str]:
    """YAML, with long lines cut after each sentence, so that a changed word is easy to find."""
    lines: list[str] = []
    for line in [] if value is None else as_yaml(value).removesuffix("...\n").splitlines():
        if len(line) > _LONG_LINE:
            lines += re.findall(rf".{{1,{_LONG_LINE}}}?(?:[.!?] |\\n|$)|.{{1,{_LONG_LINE}}}", line)
        else:
            lines.append(line)
    return lines


def _own(call: Plain) -> Plain:
    return {key: value for key, value in call.items() if key not in {"delegate", "inner"}}


def _verdict(step: Plain) -> Plain:
    return {"sent back": step["corrected"]} if "corrected" in step else {"accepted": True}


def _ending(run: Plain) -> Plain:
    return {"ending": run.get("ending", "none")} | (
        {"error": run["error"]} if "error" in run else {}
    )


def _kind_of_ending(run: Plain) -> tuple[Any, Any]:
    return run.get("ending"), run.get("error", {}).get("type")
