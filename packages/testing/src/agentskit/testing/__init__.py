"""Script, replay and crash agents, and prove an adapter or a store against its contract."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._scripted import ScriptedAdapter, calls

if TYPE_CHECKING:
    from ._agents import import_agent
    from ._crash import CrashFinding, CrashReport, CrashTestFailed, crash_test, crash_test_sync
    from ._export import export_run
    from ._player import ReplayMismatch
    from ._replay import Cassette, replay, replay_sync
    from .suites.adapter import AdapterContractSuite
    from .suites.chat_memory import ChatMemoryContractSuite
    from .suites.embedder import EmbedderContractSuite
    from .suites.journal import JournalContractSuite
    from .suites.retriever import RetrieverContractSuite
    from .suites.runtime import RuntimeContractSuite
    from .suites.sandbox import SandboxContractSuite
    from .suites.skill import SkillContractSuite
    from .suites.tool import ToolContractSuite
    from .suites.vector_memory import VectorMemoryContractSuite

__all__ = [
    "AdapterContractSuite",
    "Cassette",
    "ChatMemoryContractSuite",
    "CrashFinding",
    "CrashReport",
    "CrashTestFailed",
    "EmbedderContractSuite",
    "JournalContractSuite",
    "ReplayMismatch",
    "RetrieverContractSuite",
    "RuntimeContractSuite",
    "SandboxContractSuite",
    "ScriptedAdapter",
    "SkillContractSuite",
    "ToolContractSuite",
    "VectorMemoryContractSuite",
    "calls",
    "crash_test",
    "crash_test_sync",
    "export_run",
    "import_agent",
    "replay",
    "replay_sync",
]

# These import pytest or YAML, which a script that wants a scripted model should not pay for.
_LAZY = {
    "import_agent": "_agents",
    "CrashFinding": "_crash",
    "CrashReport": "_crash",
    "CrashTestFailed": "_crash",
    "crash_test": "_crash",
    "crash_test_sync": "_crash",
    "export_run": "_export",
    "ReplayMismatch": "_player",
    "Cassette": "_replay",
    "replay": "_replay",
    "replay_sync": "_replay",
    "AdapterContractSuite": "suites.adapter",
    "ChatMemoryContractSuite": "suites.chat_memory",
    "EmbedderContractSuite": "suites.embedder",
    "JournalContractSuite": "suites.journal",
    "RetrieverContractSuite": "suites.retriever",
    "RuntimeContractSuite": "suites.runtime",
    "SandboxContractSuite": "suites.sandbox",
    "SkillContractSuite": "suites.skill",
    "ToolContractSuite": "suites.tool",
    "VectorMemoryContractSuite": "suites.vector_memory",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = f"{__name__}.{_LAZY[name]}"
    if ".suites." in module and module not in sys.modules:
        import_module("pytest").register_assert_rewrite(module)
    return getattr(import_module(module), name)
