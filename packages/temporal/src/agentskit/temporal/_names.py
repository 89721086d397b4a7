"""The names that Temporal stores. Open workflows depend on them, so none may change."""

from hashlib import sha256
from urllib.parse import quote

from agentskit.core import ConfigError

RUNNING_WORKFLOW = "agentskit.v1.running"
PAUSED_WORKFLOW = "agentskit.v1.paused"
STOPPED_WORKFLOW = "agentskit.v1.stopped"
BLOB_WORKFLOW = "agentskit.v1.blob"
UNDO_WORKFLOW = "agentskit.v1.undo"
INDEX_WORKFLOW = "agentskit.v1.index"

OPERATION_ACTIVITY_PREFIX = "agentskit.v2."  # It is followed by `Operation.name`.
REQUIRE_CLOSED_ACTIVITY = "agentskit.v1.require_closed"

RESUME_UPDATE = "resume"
STOP_SIGNAL = "stop"
INPUT_SIGNAL = "input"
MESSAGE_SIGNAL = "message"
CHILD_REPORT_SIGNAL = "child_report"
SHARED_USAGE_SIGNAL = "shared_usage"
EVENTS_QUERY = "events"
CHECKPOINT_QUERY = "checkpoint"

STORAGE_DRIVER = "agentskit.v1"
REDIS_STREAM_PREFIX = "agentskit:live:v1:"

MAX_NAME_LENGTH = 100  # A queue, a run id and a suffix fit in the 255 that every server accepts.


def get_queue_name(prefix: str, name: str) -> str:
    """The task queue of what is served under `name`."""
    return _escape_name(f"{prefix}.{name}")


def get_workflow_id(queue: str, run_id: str) -> str:
    """The id of a run's workflow. Its children and blobs add `|` and a suffix."""
    if not isinstance(run_id, str):
        raise ConfigError(f"A run's id is a string, not a {type(run_id).__name__}.")
    return f"{queue}:{_escape_name(run_id)}"


def get_root_id(workflow_id: str) -> str:
    """The id of the top-level workflow that `workflow_id` belongs to."""
    return workflow_id.partition("|")[0]


def _escape_name(name: str) -> str:
    name = quote(name, errors="surrogatepass")
    if len(name) <= MAX_NAME_LENGTH:
        return name
    return f"{name[:32]}+{sha256(name.encode()).hexdigest()}"
