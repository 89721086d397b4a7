"""Durable workflows, written as plain async functions."""

from ._context import WorkflowContext
from ._step import Step, step
from ._workflow import Workflow, workflow

__all__ = ["Step", "Workflow", "WorkflowContext", "step", "workflow"]
