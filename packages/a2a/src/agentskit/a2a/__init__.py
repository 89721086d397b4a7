"""The A2A protocol in both directions: serve any runtime, and use a remote agent as one."""

from ._app import A2AApp
from ._remote import RemoteAgent

__all__ = ["A2AApp", "RemoteAgent"]
