"""AG-UI's shared state: a JSON object that the client sends, and that tools read and change."""

from contextvars import ContextVar
from typing import Any

from agentskit.core import ConfigError

shared_state = ContextVar[dict[str, Any]]("shared_state")


def get_shared_state() -> dict[str, Any]:
    """The `state` of the AG-UI request behind this run. Changes to it are sent to the client.

    Call it in a tool, guard or prompt function. The client wrote it, so validate what you read.
    """
    try:
        return shared_state.get()
    except LookupError:
        raise ConfigError(
            "get_shared_state() works only in a run that a ChatApp executes in this process."
        ) from None
