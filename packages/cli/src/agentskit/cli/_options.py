"""The flags that choose a model or an agent, shared by the subcommands."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ._completion import complete_model, complete_object

if TYPE_CHECKING:
    from agentskit.core import Adapter, Runtime


OWN_AGENT = "agentskit.own_agent"
"""Set in the context's `meta` once the user's code, and not the flags, has made the agent."""

_NO_MODEL = """No model is chosen. Do one of these:
  - pass --model provider:model, such as --model ollama:llama3.2
  - set AGENTSKIT_MODEL to such a name
  - set a provider's key, such as OPENAI_API_KEY, ANTHROPIC_API_KEY or GEMINI_API_KEY
  - install the embedded model, which needs no key: in a clone, `uv run --extra local agentskit`"""


def model_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Add `--model` and `--base-url`, which arrive as `model` and `base_url`."""
    command = click.option(
        "--base-url",
        metavar="URL",
        help="Another address for the model's API. Its key, if any, is $AGENTSKIT_API_KEY.",
    )(command)
    return click.option(
        "-m",
        "--model",
        envvar="AGENTSKIT_MODEL",
        metavar="PROVIDER:MODEL",
        shell_complete=complete_model,
        help="Default: $AGENTSKIT_MODEL, then the provider whose key is set, then `local`.",
    )(command)


agent_option = click.option(
    "--agent",
    metavar="MODULE:NAME",
    shell_complete=complete_object,
    help="Your own agent, imported from the current folder.",
)


def choose_adapter(model: str | None, base_url: str | None) -> Adapter:
    """The adapter that the flags and the environment ask for."""
    from agentskit.adapters import adapter_for

    if not model:
        if base_url:
            # Guessing the provider would send its key to an address that may be another's.
            raise click.UsageError("--base-url needs --model too, such as openai-chat:NAME.")
        model = implied_model()
        if not model:
            raise click.ClickException(_NO_MODEL)
        click.secho(f"Using {model}. Choose another model with --model.", dim=True, err=True)
    # A provider's own key is never sent elsewhere, and a flag would show a key to `ps`.
    api_key = os.environ.get("AGENTSKIT_API_KEY") if base_url else None
    return adapter_for(model, base_url=base_url, api_key=api_key)


def implied_model() -> str | None:
    """The model to use when none is named: one whose key is set, or else the embedded one."""
    from agentskit.adapters import default_model

    return default_model() or ("local" if _has_local_extra() else None)


def load_agent(target: str) -> Runtime[Any]:
    """The runtime that `module:name` names."""
    click.get_current_context().meta[OWN_AGENT] = True
    agent = load_object(target)
    if not hasattr(agent, "resume"):
        raise click.UsageError(f"{target} is a {type(agent).__name__}, not an Agent.")
    return agent  # type: ignore[no-any-return]


context_option = click.option(
    "--context",
    metavar="MODULE:NAME",
    help="The value for the run's context=, which no journal stores.",
)


def get_module_path(target: str) -> str:
    """`target` as "module:name", if it names a file, such as ./app.py:agent."""
    return target.replace(".py:", ":").removeprefix("./").replace("/", ".")


def load_object(target: str) -> Any:
    """Import `module:name`, looking in the current folder first."""
    module_name, _, name = target.rpartition(":")
    if not module_name or not name:
        raise click.UsageError(f"Write {target!r} as module:name, such as app:agent.")
    module_name = module_name.removesuffix(".py").removeprefix("./").replace("/", ".")
    if not all(module_name.split(".")):  # Such as ../app.py or /srv/app.py.
        raise click.UsageError(
            f"{target!r} is not under the current folder. Run this from that file's folder."
        )
    if sys.path[:1] != [str(Path.cwd())]:
        sys.path.insert(0, str(Path.cwd()))
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # The module's own import failed, and its traceback says where.
        raise click.UsageError(f"There is no module {module_name!r} in {Path.cwd()}.") from None
    if not hasattr(module, name):
        raise click.UsageError(f"The module {module_name!r} has no {name!r}.")
    return getattr(module, name)


def _has_local_extra() -> bool:
    return all(map(importlib.util.find_spec, ["llguidance", "transformers"]))
