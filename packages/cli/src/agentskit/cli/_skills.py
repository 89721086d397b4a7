"""The skills that `--skill` names."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from agentskit.core import Skill


def built_in_skills() -> dict[str, Skill]:
    """The skills that ship with AgentsKit, by name."""
    from agentskit import skills
    from agentskit.core import Skill

    return {n: s for n in skills.__all__ if isinstance(s := getattr(skills, n), Skill)}


def choose_skills(names: tuple[str, ...]) -> list[Skill]:
    """The built-in skills among `names`, and one that offers those in the folders among them."""
    if not names:  # The skills package need not be installed.
        return []
    from agentskit.skills import skill_folder

    built_in = built_in_skills()
    folders = [name for name in names if name not in built_in]
    for name in folders:
        if not Path(name).is_dir():
            choices = ", ".join(built_in)
            raise click.UsageError(f"--skill {name}: name a folder, or one of {choices}.")
    chosen = [built_in[name] for name in dict.fromkeys(names) if name in built_in]
    return [*chosen, skill_folder(*folders)] if folders else chosen
