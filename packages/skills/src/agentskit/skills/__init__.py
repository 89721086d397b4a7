"""Ready-made skills, ways to combine them, and skills read from `SKILL.md` folders."""

from ._builtin import coder, critic, planner, researcher, summariser, writer
from ._compose import compose, fill
from ._folder import load_skill, skill_folder

__all__ = [
    "coder",
    "compose",
    "critic",
    "fill",
    "load_skill",
    "planner",
    "researcher",
    "skill_folder",
    "summariser",
    "writer",
]
