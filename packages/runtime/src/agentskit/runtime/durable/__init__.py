"""The durable executor: keyed steps over a journal, for agents, pipelines and workflows.

These names are for those who write a kind of `Program` or a `StepExecutor`. They are not stable.
"""

from ._attempts import get_host_id, hold_attempt
from ._budget import Budget, Limits
from ._cancellation import cancel_run
from ._compatibility import CheckFinding, CheckReport, check_recorded_calls, check_runs
from ._decisions import Decision, check_decisions, check_edits_accepted, parse_decisions
from ._erasure import find_tagged_sessions
from ._executor import Program, RunCancelled, StepExecutor, Suspended, check_observers, get_program
from ._format1 import convert_node_result, convert_records, extract_child_records
from ._inspection import BoundOperation, Effect, Incompatibility, Inspection, InspectionPurpose
from ._labels import label_child_task
from ._launch import (
    check_option_names,
    check_resumable,
    check_same_task,
    check_unstored_options,
    continue_run,
    create_start_event,
    guard_start_event,
    resume_run,
    start_run,
)
from ._local import LocalExecutor
from ._log import RunLog, merge_sources, prevents_end
from ._manager import RunManager, list_paused_results, list_runs, load_runs, send_signal
from ._operations import OPERATIONS, Operation, OperationScope, ignore_event, operation
from ._queries import get_child_id, get_pending_calls, get_status, get_task_text, iter_runs
from ._reconciliation import Attempt, EffectNotApplied, Verdict, reconcile_attempt, run_tracked_step
from ._remote_tasks import has_remote_task
from ._run_tree import RunNode
from ._storage import StoredRun, get_journal, is_due, load_run
from ._transport_errors import is_response_lost
from ._undo import (
    UndoEntry,
    UndoReport,
    attach_report,
    call_undo,
    decode_report,
    encode_report,
    plan_undo,
    reverse_effects,
)
from ._worker import Worker

__all__ = [
    "OPERATIONS",
    "Attempt",
    "BoundOperation",
    "Budget",
    "CheckFinding",
    "CheckReport",
    "Decision",
    "Effect",
    "EffectNotApplied",
    "Incompatibility",
    "Inspection",
    "InspectionPurpose",
    "Limits",
    "LocalExecutor",
    "Operation",
    "OperationScope",
    "Program",
    "RunCancelled",
    "RunLog",
    "RunManager",
    "RunNode",
    "StepExecutor",
    "StoredRun",
    "Suspended",
    "UndoEntry",
    "UndoReport",
    "Verdict",
    "Worker",
    "attach_report",
    "call_undo",
    "cancel_run",
    "check_decisions",
    "check_edits_accepted",
    "check_observers",
    "check_option_names",
    "check_recorded_calls",
    "check_resumable",
    "check_runs",
    "check_same_task",
    "check_unstored_options",
    "continue_run",
    "convert_node_result",
    "convert_records",
    "create_start_event",
    "decode_report",
    "encode_report",
    "extract_child_records",
    "find_tagged_sessions",
    "get_child_id",
    "get_host_id",
    "get_journal",
    "get_pending_calls",
    "get_program",
    "get_status",
    "get_task_text",
    "guard_start_event",
    "has_remote_task",
    "hold_attempt",
    "ignore_event",
    "is_due",
    "is_response_lost",
    "iter_runs",
    "label_child_task",
    "list_paused_results",
    "list_runs",
    "load_run",
    "load_runs",
    "merge_sources",
    "operation",
    "parse_decisions",
    "plan_undo",
    "prevents_end",
    "reconcile_attempt",
    "resume_run",
    "reverse_effects",
    "run_tracked_step",
    "send_signal",
    "start_run",
]
