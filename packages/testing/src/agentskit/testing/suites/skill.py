"""The skill contract, as far as it binds a skill's author. The runtime keeps the rest."""

import builtins
import io
import json
import socket
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import replace

import pytest

from agentskit.core import ModelSettings, Skill, Tool

from ._rule import rule

_DOORS = ((builtins, "open"), (io, "open"), (socket, "socket"), (subprocess, "Popen"))


class SkillContractSuite:
    """Subclass it as `Test...` and define `make_skill`."""

    tools: Sequence[str] = ()
    """Names of the tools that your agent has."""
    delegates: Sequence[str] = ()
    """Names of the delegates that your agent has."""

    def make_skill(self) -> Skill:
        """Define the skill. Load one that comes from files beforehand, and return it here."""
        raise NotImplementedError("Define make_skill() in your subclass.")

    def _activate(self, skill: Skill) -> Sequence[Tool]:
        return skill.on_activate() if skill.on_activate else ()

    @rule("S1 or S2", "return a Skill with a valid name and a description.")
    def test_s1_s2_it_has_a_name_and_a_description(self) -> None:
        assert isinstance(self.make_skill(), Skill)  # Skill itself checks both.

    @rule("S3", "give a prompt that is text, and the same each time, so that it can be cached.")
    def test_s3_its_prompt_is_steady_text(self) -> None:
        prompt = self.make_skill().prompt
        assert isinstance(prompt, str)
        assert prompt == self.make_skill().prompt

    @rule("S4", "give a list of (user text, answer) pairs, with neither side empty.")
    def test_s4_its_examples_are_pairs_of_text(self) -> None:
        examples = self.make_skill().examples
        assert isinstance(examples, Sequence)
        for example in examples:
            assert isinstance(example, tuple | list)
            assert [isinstance(side, str) and bool(side.strip()) for side in example] == [True] * 2

    @rule("S5", "name only tools that it brings, or that the suite's `tools` lists.")
    def test_s5_the_tools_that_it_names_exist(self) -> None:
        skill = self.make_skill()
        assert set(skill.tools) <= {*self.tools, *(tool.name for tool in self._activate(skill))}

    @rule("S6", "name only delegates that the suite's `delegates` lists.")
    def test_s6_the_delegates_that_it_names_exist(self) -> None:
        assert set(self.make_skill().delegates) <= set(self.delegates)

    @rule("S8", "give settings as ModelSettings, or leave them out.")
    def test_s8_its_settings_are_model_settings(self) -> None:
        assert isinstance(self.make_skill().settings, ModelSettings | None)

    @rule("S9", "have on_activate return the same list of tools each time, and do nothing else.")
    def test_s9_activating_only_builds_tools(self) -> None:
        skill = self.make_skill()
        first = self._activate(skill)
        assert isinstance(first, Sequence)
        offered = [(tool.name, tool.schema) for tool in first]
        assert len(dict(offered)) == len(offered), "two tools share a name"
        again = _without_io(lambda: self._activate(skill))
        assert [(tool.name, tool.schema) for tool in again] == offered

    @rule("S10", "move file, network and process work into the skill's tools.")
    def test_s10_defining_it_does_no_io(self) -> None:
        _without_io(self.make_skill)

    @rule("S11", "leave the skill as it is when it is activated.")
    def test_s11_it_keeps_no_state(self) -> None:
        skill = self.make_skill()
        before = repr(replace(skill, on_activate=None))
        self._activate(skill)
        assert repr(replace(skill, on_activate=None)) == before

    @rule("S12", "keep only JSON values in metadata.")
    def test_s12_its_metadata_is_json(self) -> None:
        metadata = dict(self.make_skill().metadata)
        assert json.loads(json.dumps(metadata, allow_nan=False)) == metadata


def _without_io[T](action: Callable[[], T]) -> T:
    def refuse(*arguments: object, **_: object) -> None:
        pytest.fail(f"it does I/O: {arguments}")

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in _DOORS:
            patch.setattr(owner, name, refuse)
        return action()
