"""The bodies of requests and responses. Their docstrings appear in the OpenAPI document."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from fastapi import Query
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.alias_generators import to_camel

from agentskit.flow import Pipeline

Status = Literal["pending", "running", "paused", "completed", "failed", "cancelled"]
AgentStatus = Literal[Status, "skipped", "blocked"]
FINISHED = ("completed", "failed", "cancelled")

Reference = Annotated[str, Field(max_length=1024)]
Text = Annotated[str, Field(max_length=2_000_000)]
Limit = Annotated[int, Query(ge=1, le=500)]
Cursor = Annotated[int | None, Query(ge=0, lt=2**53)]


def now() -> datetime:
    """The time, to the millisecond that the database keeps."""
    moment = datetime.now(UTC)
    return moment.replace(microsecond=moment.microsecond // 1000 * 1000)


class Body(BaseModel):
    """A JSON object in camelCase."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        from_attributes=True,
        extra="forbid",
        json_schema_serialization_defaults_required=True,
    )


class Page[T](Body):
    """Part of a list, newest first. Pass `nextCursor` as `cursor` for more; the last has none."""

    items: list[T]
    total: int
    next_cursor: int | None


class Problem(Body):
    """One mistake, with the ids of the nodes and the indexes of the edges that it is in."""

    code: str
    message: str
    nodes: list[str] = []
    edges: list[int] = []


class Error(Body):
    """Why a request was refused. A conflict over a pipeline gives its current `revision`."""

    error: str
    problems: list[Problem] = []
    revision: int | None = None


class Draft(Pipeline):
    """A pipeline as an editor holds it. The server sets `id` and the times, and ignores these."""

    revision: int | None = None


class Saved(Pipeline):
    """A pipeline at one revision. To update it, send it back with the same `revision`."""

    revision: int


class PipelineSummary(Body):
    """A pipeline in a list."""

    id: str
    name: str
    description: str
    revision: int
    node_count: int
    created_at: datetime
    updated_at: datetime


class Revision(Body):
    """One save of a pipeline."""

    revision: int
    name: str
    node_count: int
    updated_at: datetime


class Validation(Body):
    """A pipeline can be run if it has no problems."""

    valid: bool
    problems: list[Problem]


class Import(Body):
    """The text of a pipeline file, in YAML or JSON."""

    content: Annotated[str, Field(max_length=8 * 1024 * 1024)]


class Imported(Validation):
    """A file's pipeline, not yet saved, and what keeps it from running on this server."""

    pipeline: Pipeline


class Template(Body):
    """A pipeline to start from, and an input to try it with."""

    id: str
    name: str
    description: str
    example_input: str
    pipeline: Pipeline


class ToolOffer(Body):
    """A tool that nodes may use."""

    name: str
    description: str
    requires_confirmation: Annotated[bool, BeforeValidator(bool)]  # A tool's may be a function.


class SkillOffer(Body):
    """A skill that nodes may use. A node that does must also have its `tools`."""

    name: str
    description: str
    tools: list[str]


class Offer(Body):
    """What the server was started with."""

    models: list[str]
    default_model: str
    tools: list[ToolOffer]
    skills: list[SkillOffer]


class Waiting(Body):
    """An approval node with the `text` to review, or a `tool` call with its `arguments`.

    Only the reason "approval" can be approved. Anything can be denied, or given a result.
    `new_targets` are those that the user did not name, after `untrusted_sources` had come in.
    """

    id: str
    agent_id: str
    reason: Literal["approval", "external", "outcome unknown"]
    text: str
    tool: str | None
    arguments: dict[str, Any]
    new_targets: tuple[str, ...] = ()
    untrusted_sources: tuple[str, ...] = ()


class AgentResult(Body):
    """One node in one execution. Tokens and cost are what this execution spent on it.

    `costUsd` is null if a price or a usage is unknown. A `reused` result is an earlier execution's.
    A `denied` node has the status "failed". `interruptedTools` started and never returned, so they
    may have taken effect. In a loop, the status and output are those of `iteration`.
    `completedItems` counts that iteration's items, if the node has `forEach`.
    """

    agent_id: str
    agent_name: str
    status: AgentStatus = "pending"
    output: str = ""
    error: str | None = None
    model: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = 0.0
    duration_ms: int = 0
    attempts: int = 0
    iteration: int = 1
    completed_items: int = 0
    reused: bool = False
    denied: bool = False
    interrupted_tools: list[str] = []
    started_at: datetime | None = None
    completed_at: datetime | None = None
    pending: list[Waiting] = []


class ExecutionSummary(Body):
    """An execution in a list. `durationMs` leaves out time spent queued or paused.

    It is `denied` if it failed only through denials, and `reused` if it had nothing to run.
    """

    id: str
    pipeline_id: str
    pipeline_name: str
    pipeline_revision: int
    rerun_of: str | None = None
    status: Status = "pending"
    input_preview: str
    total_input_tokens: int = 0
    total_output_tokens: int = 0
    total_cost_usd: float | None = 0.0
    duration_ms: int = 0
    started_at: datetime
    completed_at: datetime | None = None
    error: str | None = None
    denied: bool = False
    reused: bool = False


class Execution(ExecutionSummary):
    """An execution as of its event `lastEventId`, with the pipeline as it was when run."""

    input: str
    output: str | None = None
    agents: list[AgentResult]
    pending: list[Waiting] = []
    pipeline: Saved
    last_event_id: int = 0


class Rerun(Body):
    """Run again with the current revision. If `revision` is another, nothing starts: 409."""

    revision: int | None = None


class Start(Rerun):
    """Run the current revision of a pipeline. If `revision` is another, nothing starts: 409."""

    pipeline_id: Reference
    input: Text


class RepeatedEffect(Body):
    """A node that may start from the beginning, and its earlier `tools` that are not retry-safe."""

    agent_id: str
    agent_name: str
    tools: list[str]


class RerunPreview(Body):
    """What a re-run would use, and the effects that it may repeat."""

    revision: int
    input: str
    effects: list[RepeatedEffect]


class Answer(Body):
    """Decisions on what waits, by its `id`. If any is stale, none is taken.

    `deny` may map each id to a reason. `results` gives what a call returned, or the text that an
    approval node is to pass on instead. An empty answer approves, if exactly one thing waits.
    """

    approve: list[Reference] = []
    deny: list[Reference] | dict[Reference, Text] = []
    results: dict[Reference, Text] = {}


class Figures(Body):
    """Totals over executions, except those that are `reused`. `failed` leaves out the `denied`.

    `successRate` is completed over completed and failed. Latencies are of completed executions.
    `costUsd` leaves out the `unpriced` executions, whose cost is unknown; it is null if no other
    has a cost.
    """

    executions: int
    completed: int
    failed: int
    denied: int
    cancelled: int
    success_rate: float | None
    input_tokens: int
    output_tokens: int
    cost_usd: float | None
    unpriced: int
    avg_duration_ms: int | None
    p50_duration_ms: int | None
    p95_duration_ms: int | None


class Bucket(Figures):
    """The executions that started in the hour or day from `start`."""

    start: datetime


class Metrics(Figures):
    """The whole period, and a `series` with every hour or day in it, oldest first."""

    bucket: Literal["hour", "day"]
    series: list[Bucket]
