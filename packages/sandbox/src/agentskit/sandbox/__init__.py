"""Sandboxes for untrusted code, and the tools that let a model use them."""

from ._bubblewrap import Bubblewrap
from ._code_mode import code_mode
from ._e2b import E2B
from ._limits import Limits
from ._monty import Monty
from ._run_code import run_code
from ._sessions import SessionSandboxes

__all__ = ["E2B", "Bubblewrap", "Limits", "Monty", "SessionSandboxes", "code_mode", "run_code"]
