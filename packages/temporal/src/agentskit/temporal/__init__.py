"""Run the same agents, pipelines and workflows across machines, on Temporal."""

from ._builder import TemporalExecutor
from ._flows import TemporalFlow
from ._runtime import TemporalRuntime, TemporalWorkflow
from ._temporal import Temporal

__all__ = ["Temporal", "TemporalExecutor", "TemporalFlow", "TemporalRuntime", "TemporalWorkflow"]
