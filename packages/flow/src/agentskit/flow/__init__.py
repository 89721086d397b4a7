"""Pipelines of agents: the graph, its file and its scheduler.

A pipeline is a durable program of `agentskit.runtime`: each node is a step or a child run.
"""

from ._catalog import Catalog
from ._file import dumps, load, loads
from ._flow import Flow, FlowOptions, FlowStream
from ._pipeline import Condition, Edge, ForEach, Loop, Node, Pipeline, Position
from ._problems import PipelineError, Problem
from ._results import (
    FlowEvent,
    FlowResult,
    NodeEvent,
    NodeFinished,
    NodeResult,
    NodeStarted,
    NodeTask,
    Pending,
)

__all__ = [
    "Catalog",
    "Condition",
    "Edge",
    "Flow",
    "FlowEvent",
    "FlowOptions",
    "FlowResult",
    "FlowStream",
    "ForEach",
    "Loop",
    "Node",
    "NodeEvent",
    "NodeFinished",
    "NodeResult",
    "NodeStarted",
    "NodeTask",
    "Pending",
    "Pipeline",
    "PipelineError",
    "Position",
    "Problem",
    "dumps",
    "load",
    "loads",
]
