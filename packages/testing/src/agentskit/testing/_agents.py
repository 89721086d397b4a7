"""Finding a user's agent and giving it test stores, without importing the runtime."""

import importlib
import os
import sys
from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

from agentskit.core import ChatMemory, ConfigError, Journal

StrPath = str | os.PathLike[str]

_KEY_VARIABLES = [
    f"{provider}_API_KEY"
    for provider in (
        *("AI_GATEWAY", "ANTHROPIC", "BRAVE", "CEREBRAS", "DEEPSEEK", "E2B", "FIREWORKS"),
        *("GEMINI", "GROQ", "MISTRAL", "OPENAI", "OPENROUTER", "TAVILY", "TOGETHER", "XAI"),
    )
] + ["HF_TOKEN", "TELEGRAM_BOT_TOKEN"]
_PLACEHOLDER = "000000:placeholder-for-replay"  # shaped for the one token whose form is checked


def import_agent(target: str, folder: StrPath = ".") -> Any:
    """Import "module:name" from `folder`, even if the module needs a key that is not set.

    Only if a plain import fails is it tried again, with a placeholder for each provider's
    missing key. The environment is put back afterwards.
    """
    module_name, _, name = target.rpartition(":")
    if not module_name or not name:
        raise ConfigError(f"Write {target!r} as module:name, such as app:agent.")
    if (place := str(Path(folder).resolve())) not in sys.path:
        sys.path.insert(0, place)
    try:
        module = importlib.import_module(module_name)
    except Exception:
        missing = [variable for variable in _KEY_VARIABLES if not os.environ.get(variable)]
        empty = {variable: "" for variable in missing if variable in os.environ}
        os.environ.update(dict.fromkeys(missing, _PLACEHOLDER))
        try:
            module = importlib.import_module(module_name)
        finally:
            for variable in missing:
                os.environ.pop(variable, None)
            os.environ.update(empty)
    if not hasattr(module, name):
        raise ConfigError(f"The module {module_name!r} has no {name!r}.")
    return getattr(module, name)


def attach_stores[Target](runtime: Target, journal: Journal, memory: ChatMemory | None) -> Target:
    """A copy of an agent or workflow on `journal`, which its children inherit.

    It has `memory` in place of any of its own, and no observers, which would send traces of runs
    that never happened.
    """
    names = {field.name for field in fields(runtime)} if is_dataclass(runtime) else set()
    if not {"journal", "observers"} <= names:
        raise ConfigError(
            f"This needs an agentskit.runtime.Agent or a workflow, not a {type(runtime).__name__}."
        )
    changes: dict[str, Any] = {"journal": journal, "observers": ()}
    if getattr(runtime, "memory", None) is not None:
        changes["memory"] = memory
    return replace(runtime, **changes)  # type: ignore[type-var]


def for_resume(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a run's options that must be given again when it is resumed."""
    only_at_start = {"session", "run_id", "history", "approver", "metadata"}
    return {name: value for name, value in options.items() if name not in only_at_start}
