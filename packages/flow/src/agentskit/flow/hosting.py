"""The parts of a `Flow` for those who run pipelines on another executor. They are not stable."""

from ._flow import FlowRunner
from ._graph import Graph
from ._maps import derive_item_key
from ._program import PipelineProgram
from ._records import RETRY_SIGNAL, create_listener, import_results
from ._results import FlowEmit
from ._traversal import Traversal

__all__ = [
    "RETRY_SIGNAL",
    "FlowEmit",
    "FlowRunner",
    "Graph",
    "PipelineProgram",
    "Traversal",
    "create_listener",
    "derive_item_key",
    "import_results",
]
