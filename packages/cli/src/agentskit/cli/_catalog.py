"""The models, tools and skills that the flags of `flow run` and `builder` offer to pipelines."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from ._flags import gathered, refuse_other_flags
from ._options import choose_adapter, load_object, model_options
from ._skills import built_in_skills
from ._tools import mcp_option, open_tools, tool_option

if TYPE_CHECKING:
    from agentskit.core import Adapter, Tool
    from agentskit.flow import Catalog


class CatalogFlags(NamedTuple):
    """The values of `catalog_options`."""

    catalog: str | None
    model: str | None
    base_url: str | None
    also_model: tuple[str, ...]
    files: bool
    tool: tuple[str, ...]
    skill: tuple[str, ...]
    mcp: tuple[str, ...]


_OPTIONS: list[Callable[[Any], Any]] = [
    model_options,
    click.option(
        "--also-model",
        multiple=True,
        metavar="PROVIDER:MODEL",
        help="Offer another model. It shares --base-url if it has the provider of --model.",
    ),
    click.option("--files", is_flag=True, help="Offer tools that read the current folder."),
    tool_option,
    click.option(
        "--skill",
        multiple=True,
        metavar="FOLDER",
        type=click.Path(exists=True),
        help="Offer the SKILL.md skill in this folder, beside the built-in ones.",
    ),
    mcp_option,
    click.option(
        "--catalog", metavar="MODULE:NAME", help="Your own Catalog, in place of the flags above."
    ),
]


catalog_options = gathered(CatalogFlags, _OPTIONS)


@asynccontextmanager
async def open_catalog(flags: CatalogFlags, named: Iterable[str] = ()) -> AsyncIterator[Catalog]:
    """The catalog, with its servers connected. `named` are the models that a file asks for."""
    from agentskit import skills
    from agentskit.flow import Catalog

    if flags.catalog:
        refuse_other_flags(flags._fields, beside="catalog")
        if not isinstance(catalog := load_object(flags.catalog), Catalog):
            raise click.UsageError(f"{flags.catalog} is a {type(catalog).__name__}, not a Catalog.")
        yield catalog
        return
    offered = [*built_in_skills().values(), *map(skills.load_skill, flags.skill)]
    async with AsyncExitStack() as stack:
        yield Catalog(_models(flags, named), await _offered_tools(flags, stack), offered)


def _models(flags: CatalogFlags, named: Iterable[str]) -> dict[str, Adapter]:
    default = choose_adapter(flags.model, flags.base_url)
    first: str = flags.model or default.model  # type: ignore[attr-defined]
    models = {first: default}
    # With --base-url, a file alone must not be able to send the input anywhere else.
    for name in [*flags.also_model, *(() if flags.base_url else named)]:
        if name not in models:
            same_provider = name.partition(":")[0] == first.partition(":")[0]
            models[name] = choose_adapter(name, flags.base_url if same_provider else None)
    return models


async def _offered_tools(flags: CatalogFlags, stack: AsyncExitStack) -> list[Tool]:
    from agentskit.core import Tool

    found: list[Tool] = []
    for item in await open_tools(stack, files=flags.files, names=flags.tool, mcp=flags.mcp):
        if isinstance(item, Tool):
            found.append(item)
        else:
            found += await item.list_tools(None) if hasattr(item, "list_tools") else item
    for tool in found:
        if tool.teardown:
            stack.push_async_callback(tool.teardown)
    return found
