"""A pipeline as a Python program. Its text enters the program only through `repr`."""

import sys
from string import Template
from typing import Any

from pydantic import BaseModel

from agentskit.core import Skill
from agentskit.flow import Catalog, Pipeline

_PROGRAM = Template('''"""An AgentsKit pipeline. Run it with: python THIS_FILE "your input"."""

import asyncio
import os
import sys

from agentskit.adapters import adapter_for
from agentskit.flow import $names
from agentskit.memory import InMemoryJournal
from agentskit.runtime import Agent
$imports
pipeline = $pipeline

# The first is for the nodes that name no model.
MODELS = [os.environ.get("AGENTSKIT_MODEL") or $models]
BASE_URLS = $base_urls
TOOLS = []$tools
SKILLS = [$built_in]$skills


def create_adapter(name):
    # A provider's own key is never sent to another server, which gets AGENTSKIT_API_KEY.
    base_url = BASE_URLS.get(name)
    api_key = os.environ.get("AGENTSKIT_API_KEY") if base_url else None
    return adapter_for(name, base_url=base_url, api_key=api_key)


async def main(text):
    catalog = Catalog({name: create_adapter(name) for name in MODELS}, TOOLS, SKILLS)
    flow = Flow(pipeline, catalog.agents(pipeline, Agent, journal=InMemoryJournal()))
    result = await flow.run(text)
    while result.pending:
        item = result.pending[0]
        subject = (item.tool, item.arguments) if item.tool else item.text
        print(f"{item.id} ({item.reason}): {subject!r}\\nApprove? [y/N]", file=sys.stderr)
        if item.reason == "approval" and sys.stdin.readline().strip().lower() in ("y", "yes"):
            result = await flow.resume(result, approve=[item.id])
        else:
            sys.exit(f"{item.id} was not approved.")
    if result.error:
        sys.exit(result.error)
    print(result.output)


if __name__ == "__main__":
    asyncio.run(main(" ".join(sys.argv[1:]) or sys.stdin.read()))
''')


def as_python(pipeline: Pipeline, catalog: Catalog) -> str:
    """A program that builds `pipeline` and runs it. It holds model servers' URLs, but no key."""
    used = {"Catalog", "Flow"}
    fields = {name: getattr(pipeline, name) for name in ("id", "name", "description")}
    source = _source(Pipeline(**fields, nodes=pipeline.nodes, edges=pipeline.edges), "", used)
    named = dict.fromkeys(node.model for node in pipeline.nodes if node.model)
    models = [catalog.default_model, *named]
    base_urls = {
        name: base_url
        for name in models
        if (base_url := getattr(catalog.models.get(name), "base_url", None))
    }
    skills = {name for node in pipeline.nodes for name in node.skills}
    built_in = sorted(name for name in skills if _is_built_in(catalog.skills.get(name)))
    return _PROGRAM.substitute(
        imports=f"from agentskit.skills import {', '.join(built_in)}\n" if built_in else "",
        built_in=", ".join(built_in),
        names=", ".join(sorted(used)),
        pipeline=source,
        models=", ".join(map(repr, models)),
        base_urls=repr(base_urls),
        tools=_reminder({name for node in pipeline.nodes for name in node.tools}),
        skills=_reminder(skills.difference(built_in)),
    )


def _is_built_in(skill: Skill | None) -> bool:
    # That package is optional, and is already imported if the catalog has one of its skills.
    package = sys.modules.get("agentskit.skills")
    return skill is not None and getattr(package, skill.name, None) is skill


def _reminder(names: set[str]) -> str:
    return f"  # Add these: {', '.join(map(repr, sorted(names)))}." if names else ""


def _source(value: Any, indent: str, used: set[str]) -> str:
    inner = f"{indent}    "
    if isinstance(value, BaseModel):
        used.add(name := type(value).__name__)
        given = [(k, v) for k, v in value if v != type(value).model_fields[k].default]
        opening, items, closing = (
            f"{name}(",
            [f"{k}={_source(v, inner, used)}" for k, v in given],
            ")",
        )
    elif isinstance(value, list):
        opening, items, closing = "[", [_source(item, inner, used) for item in value], "]"
    elif isinstance(value, str) and len(lines := value.splitlines(keepends=True)) > 1:
        return "(\n" + "".join(f"{inner}{line!r}\n" for line in lines) + f"{indent})"
    else:
        return repr(value)
    line = f"{opening}{', '.join(items)}{closing}"
    if "\n" not in line and len(indent + line) <= 88:
        return line
    return f"{opening}\n" + "".join(f"{inner}{item},\n" for item in items) + indent + closing
