"""Agents and workflows, and the durable executor and worker that run them."""

from typing import TYPE_CHECKING, Any

from ._agent import Agent
from ._config import Toolbox
from ._guards import Blocked, Guard
from ._middleware import CallModel, CallTool, ModelMiddleware, ToolMiddleware
from ._output import OutputError
from ._stream import AgentStream
from ._window import ContextWindow
from .durable import (
    CheckFinding,
    CheckReport,
    EffectNotApplied,
    Limits,
    RunCancelled,
    UndoEntry,
    UndoReport,
    Worker,
    check_runs,
)

if TYPE_CHECKING:
    from ._workflows import Step, Workflow, WorkflowContext, step, workflow

__all__ = [
    "Agent",
    "AgentStream",
    "Blocked",
    "CallModel",
    "CallTool",
    "CheckFinding",
    "CheckReport",
    "ContextWindow",
    "EffectNotApplied",
    "Guard",
    "Limits",
    "ModelMiddleware",
    "OutputError",
    "RunCancelled",
    "Step",
    "ToolMiddleware",
    "Toolbox",
    "UndoEntry",
    "UndoReport",
    "Worker",
    "Workflow",
    "WorkflowContext",
    "check_runs",
    "step",
    "workflow",
]


def __getattr__(name: str) -> Any:
    """Import workflows on first use, so that a program with only agents starts sooner."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from . import _workflows

    return getattr(_workflows, name)
