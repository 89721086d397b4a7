"""New skills from old ones."""

import re
from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Any

from agentskit.core import ConfigError, ModelSettings, Skill, Tool

# `${NAME}` belongs to a shell, and `{{name}}` to some other template language.
_VARIABLE = re.compile(r"(?<![${])\{(\w+)\}")
_FILLED = "agentskit.filled"


def compose(*skills: Skill, name: str | None = None, description: str | None = None) -> Skill:
    """One skill that does the work of several.

    Prompts, examples and needs are joined in order, each once. Where two give the same setting
    or metadata key, the later one wins.
    """
    if not skills:
        raise ConfigError("Give compose at least one skill.")
    builders = _once(skill.on_activate for skill in skills if skill.on_activate)

    def on_activate() -> list[Tool]:
        return _once(tool for build in builders for tool in build())

    settings: dict[str, Any] = {
        field.name: value
        for skill in skills
        for field in fields(ModelSettings)
        if (value := getattr(skill.settings, field.name, None)) is not None
    }
    return Skill(
        name or "-".join(_once(skill.name for skill in skills))[:64],
        description or " ".join(_once(skill.description for skill in skills)),
        "\n\n".join(_once(skill.prompt for skill in skills if skill.prompt)),
        examples=tuple(_once(example for skill in skills for example in skill.examples)),
        tools=tuple(_once(tool for skill in skills for tool in skill.tools)),
        delegates=tuple(_once(delegate for skill in skills for delegate in skill.delegates)),
        settings=ModelSettings(**settings) if settings else None,
        on_activate=on_activate if builders else None,
        metadata={key: value for skill in skills for key, value in skill.metadata.items()},
    )


def fill(skill: Skill, /, **values: object) -> Skill:
    """A copy of `skill` with each `{name}` given here replaced, in its prompt and examples.

    All other braces stay as written, as does whatever the values contain. A skill is filled once:
    a second pass could not tell a variable from a value's own text.
    """
    if skill.metadata.get(_FILLED):
        raise ConfigError(
            f"The skill {skill.name!r} is already filled. Give all its values in one call."
        )
    unused = set(values)

    def value_of(found: re.Match[str]) -> str:
        unused.discard(found[1])
        return str(values.get(found[1], found[0]))

    prompt = _VARIABLE.sub(value_of, skill.prompt)
    examples = tuple(
        (_VARIABLE.sub(value_of, asked), _VARIABLE.sub(value_of, answer))
        for asked, answer in skill.examples
    )
    if unused:
        raise ConfigError(
            f"The skill {skill.name!r} has no {{{min(unused)}}}. Check the spelling, or drop it."
        )
    metadata = {**skill.metadata, _FILLED: True}
    return replace(skill, prompt=prompt, examples=examples, metadata=metadata)


def _once[T](items: Iterable[T]) -> list[T]:
    kept: list[T] = []  # Not a set, since tools cannot be hashed.
    for item in items:
        if item not in kept:
            kept.append(item)
    return kept
