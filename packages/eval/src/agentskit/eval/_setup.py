"""What is being scored, and how, in a form that a checkpoint can keep and compare."""

import hashlib
import inspect
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from agentskit.core import Tool

from ._scorers import Scorer


def setup_of(runtime: Any, scorers: Mapping[str, Scorer]) -> dict[str, str]:
    """A digest of each part, by its name in a message. What a runtime does not show is left out."""
    parts: dict[str, list[Any]] = {}
    for agent in _team(runtime, []):
        for name, value in _parts(agent).items():
            parts.setdefault(name, []).append(value)
    parts |= {f"the scorer {name}": [scorer.criteria] for name, scorer in scorers.items()}
    return {name: _digest(values) for name, values in parts.items()}


def _team(agent: Any, seen: list[Any]) -> list[Any]:
    """The agent and all its delegates, or a workflow's `children`, each once."""
    if not any(agent is other for other in seen):
        seen.append(agent)
        delegates = getattr(agent, "delegates", None) or getattr(agent, "children", ())
        for delegate in delegates.values() if isinstance(delegates, Mapping) else delegates:
            _team(delegate, seen)
    return seen


def _parts(agent: Any) -> dict[str, Any]:
    prompts = [skill.prompt for skill in getattr(agent, "skills", ())]
    return {
        "the model": getattr(getattr(agent, "adapter", None), "model", None),
        "the model's settings": repr(getattr(agent, "settings", None)),
        "the instructions": [getattr(agent, "system_prompt", None), *prompts],
        "the tools": [(t.name, t.description) for t in _tools(getattr(agent, "tools", ()))],
    }


def _tools(given: Any) -> Iterator[Tool]:
    """The tools in nested lists. A toolbox is not asked for its own."""
    if isinstance(given, Tool):
        yield given
    elif isinstance(given, Iterable) and not hasattr(given, "list_tools"):
        for item in given:
            yield from _tools(item)


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=_describe_value).encode()).hexdigest()[:16]


def _describe_value(value: Any) -> str:
    """A prompt function's `str` holds its address, which differs in each process."""
    if not callable(value):
        return str(value)
    try:
        return inspect.getsource(value)
    except OSError, TypeError:
        return str(getattr(value, "__qualname__", type(value).__name__))
