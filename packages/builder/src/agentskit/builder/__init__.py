"""The AgentsKit pipeline server, visual editor and run inspector."""

from ._app import create_app
from ._executor import Executor, Job
from ._inspector import InspectorApp
from ._server import serve

__all__ = ["Executor", "InspectorApp", "Job", "create_app", "serve"]
