"""The embedded model: a Hugging Face chat model that runs in this process.

The libraries of the `local` extra are imported at the first request, through `_loader`.
"""

from ._adapter import LocalAdapter

__all__ = ["LocalAdapter"]
