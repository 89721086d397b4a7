"""The run inspector: a page and an API over any journal."""

from ._app import InspectorApp

__all__ = ["InspectorApp"]
