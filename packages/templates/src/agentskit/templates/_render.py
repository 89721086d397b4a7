"""A project's files as text, from the templates in `files/`."""

import json
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path
from string import Template

from ._kinds import SCAFFOLDS
from ._names import Names
from ._sources import Source, source_of

_FILES = Path(__file__).parent / "files"
_DEV_TOOLS = ("pytest>=9.2,<10", "ruff>=0.17.8,<0.18")


def render(kind: str, names: Names, origin: str | None) -> dict[Path, str]:
    """Each file's text, by its path in the project."""
    values = _values(kind, names, origin)
    files: dict[Path, str] = {}
    # A kind's own file goes first, and the common one of the same name continues it.
    for folder in (_FILES / kind, _FILES / "common"):
        for template in folder.rglob("*.tmpl"):
            parts = template.relative_to(folder).with_suffix("").parts
            path = Path(*[names.module if part == "module" else part for part in parts])
            text = Template(template.read_text("utf-8")).substitute(values)
            files[path] = files.get(path, "") + text
    return dict(sorted(files.items()))


def _values(kind: str, names: Names, origin: str | None) -> dict[str, str]:
    scaffold = SCAFFOLDS[kind]
    sources = {
        need: source_of(need.partition("[")[0], origin)
        for need in sorted([*scaffold.needs, *scaffold.dev_needs])
    }
    pinned = [f"agentskit-{need} @ {source.url}" for need, source in sources.items()]
    script = f'\n[project.scripts]\n{names.distribution} = "{names.module}.main:main"\n'
    return {
        "name": names.distribution,
        "module": names.module,
        "Class": names.pascal.removesuffix(kind.title()) + kind.title(),
        "description": scaffold.description,
        "dependencies": _requirements(scaffold.needs, scaffold.libraries),
        "dev_dependencies": _requirements(scaffold.dev_needs, _DEV_TOOLS),
        "scripts": script if kind == "app" else "",
        "uv_sources": _uv_sources(sources),
        "pip_requirements": "\n".join([*pinned, *_DEV_TOOLS]),
    }


def _requirements(ours: Iterable[str], others: Iterable[str]) -> str:
    # Its "+source" is on no index, where a range would let a stranger's package in.
    version = metadata.version("agentskit-templates")
    requirements = [*(f"agentskit-{need}=={version}" for need in ours), *others]
    return "\n".join(f'    "{requirement}",' for requirement in requirements)


def _uv_sources(sources: Mapping[str, Source]) -> str:
    lines = []
    for need, source in sources.items():
        # A JSON string is a TOML string, so long as it has no escaped surrogate pairs.
        pairs = [f"{k} = {json.dumps(v, ensure_ascii=False)}" for k, v in source.table.items()]
        lines.append(f"agentskit-{need.partition('[')[0]} = {{ {', '.join(pairs)} }}")
    return "\n".join(lines)
