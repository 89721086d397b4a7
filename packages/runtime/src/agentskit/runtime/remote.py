"""What a remote `StepExecutor` needs of the programs. These names are not stable."""

from ._approval import request_approval
from ._batch import BatchRunner
from ._blocking import call_sync_or_async, run_blocking
from ._forks import create_fork
from ._invocation import create_return_result
from ._open_turns import MAX_RECENT_RUNS, add_latest_turn
from ._steering import check_accepts_messages, create_completed_error, create_message_entry
from ._transcripts import restore_agent_result
from ._workflows._exceptions import decode_exception, encode_exception
from ._workflows._references import iter_referenced
from ._workflows._transport import ContextHandle
from ._workflows._workflow import encode_signal
from .durable._erasure import erase_data
from .durable._manager import SubmitOptions

__all__ = [
    "MAX_RECENT_RUNS",
    "BatchRunner",
    "ContextHandle",
    "SubmitOptions",
    "add_latest_turn",
    "call_sync_or_async",
    "check_accepts_messages",
    "create_completed_error",
    "create_fork",
    "create_message_entry",
    "create_return_result",
    "decode_exception",
    "encode_exception",
    "encode_signal",
    "erase_data",
    "iter_referenced",
    "request_approval",
    "restore_agent_result",
    "run_blocking",
]
