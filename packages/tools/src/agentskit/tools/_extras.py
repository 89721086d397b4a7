"""Optional dependencies."""

from importlib import import_module
from importlib.util import find_spec

from agentskit.core import ConfigError
from agentskit.core.threads import run_in_thread

_MODULES = {
    "web": ["httpx2", "pypdf", "turbohtml"],
    "browser": ["playwright"],
    "mcp": ["mcp", "jsonc", "jsonschema_rs", "platformdirs"],
}


def require(extra: str) -> None:
    """Raise `ConfigError` if an extra is not installed. Nothing is imported."""
    if not all(map(find_spec, _MODULES[extra])):
        raise ConfigError(
            f"This needs the `{extra}` extra. In a clone of AgentsKit, run: "
            f'pip install ./packages/core "./packages/tools[{extra}]"'
        )


async def preload_modules(*names: str) -> None:
    """Import modules in a thread, since a first import can stall the event loop for 100 ms."""
    await run_in_thread(lambda: [import_module(name, __package__) for name in names])
