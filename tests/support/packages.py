"""What the packages' pyproject.toml files say."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
PROJECTS = {
    path.parent.name: tomllib.loads(path.read_text("utf-8"))["project"]
    for path in sorted(ROOT.glob("packages/*/pyproject.toml"))
}


def requirements(name, extras=()):
    project = PROJECTS[name]
    optional = [line for extra in extras for line in project["optional-dependencies"][extra]]
    return [Requirement(line) for line in [*project["dependencies"], *optional]]


def with_siblings(name, extras=()):
    """The package, and all those of ours that it brings in."""
    ours = [need for need in requirements(name, extras) if need.name.startswith("agentskit-")]
    return {name}.union(
        *(with_siblings(need.name.removeprefix("agentskit-"), need.extras) for need in ours)
    )
