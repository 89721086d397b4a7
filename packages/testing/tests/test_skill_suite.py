import itertools
from pathlib import Path

import pytest

from agentskit.core import Skill, Tool
from agentskit.testing import SkillContractSuite

COUNT = itertools.count()


def counting():
    metadata = {}
    return {"metadata": metadata, "on_activate": lambda: metadata.update(used=True) or []}


BROKEN = {
    "s1": lambda: {"description": " "},
    "s3": lambda: {"prompt": f"Request {next(COUNT)}"},
    "s4": lambda: {"examples": ("hi", "yo")},
    "s5": lambda: {"tools": ["search"]},
    "s6": lambda: {"delegates": ["editor"]},
    "s8": lambda: {"settings": {"temperature": 0}},
    "s9": lambda: {"on_activate": lambda: [Tool(f"tool{next(COUNT)}")]},
    "s10": lambda: {"prompt": Path(__file__).read_text()},
    "s11": counting,
    "s12": lambda: {"metadata": {"tags": {"a"}}},
}


@pytest.mark.parametrize("rule", BROKEN)
def test_a_skill_that_breaks_a_rule_fails_that_rule(rule):
    suite = SkillContractSuite()
    suite.make_skill = lambda: Skill(**{"name": "a", "description": "b", **BROKEN[rule]()})
    [name] = [name for name in dir(suite) if name.startswith(f"test_{rule}_")]
    with pytest.raises(AssertionError, match=rf"{rule.upper()}\b.* is broken"):
        getattr(suite, name)()
