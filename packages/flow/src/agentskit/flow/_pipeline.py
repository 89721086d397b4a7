"""What a pipeline is made of. All of it is inert data, in camelCase outside Python."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

MAX_NODES = 10_000
MAX_EDGES = 50_000
MAX_LOOPS = 100
MAX_ITERATIONS = 100
MAX_ITEMS = 1_000

Id = Annotated[str, Field(pattern=r"^[\w.-]+$", max_length=128)]
Name = Annotated[str, Field(max_length=256)]
Prose = Annotated[str, Field(max_length=500_000)]


class _Part(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        serialize_by_alias=True,
    )


class Position(_Part):
    """Where a node is drawn. It has no effect on a run."""

    x: float
    y: float


class ForEach(_Part):
    """Runs a node once for each item of a JSON list. Its output is the JSON list of their outputs.

    Attributes:
        source: The node whose output has the list. The default is the only node before this one,
            or the pipeline's input if there is none.
        field: A dotted path to the list, such as "outline.titles".
        max_items: A longer list fails the node before any item starts.
    """

    source: Name | None = None
    field: Name | None = None
    max_items: Annotated[int, Field(ge=1, le=MAX_ITEMS)] = 100


class Node(_Part):
    """One step of a pipeline.

    Attributes:
        name: What people see. It defaults to the id.
        kind: An "agent" asks a model. An "approval" waits for a person, then passes on what it
            was given. A "function" calls the Python function that the caller has under the name
            `function`.
        system_prompt: The agent's instructions, or the question that an approval asks.
        model: Like `tools` and `skills`, a name that whoever runs the pipeline looks up.
        retries: Further attempts after a failure that another attempt can mend.
        retry_delay: Seconds before the first retry. It doubles each time, up to a minute.
        timeout: Seconds allowed for one attempt.
    """

    id: Id
    name: Name = ""
    kind: Literal["agent", "approval", "function"] = "agent"
    system_prompt: Prose = ""
    model: Name | None = None
    tools: Annotated[list[Name], Field(max_length=256)] = []
    skills: Annotated[list[Name], Field(max_length=256)] = []
    function: Name | None = None
    retries: Annotated[int, Field(ge=0, le=20)] = 0
    retry_delay: Annotated[float, Field(ge=0, le=60)] = 1.0
    timeout: Annotated[float, Field(gt=0, le=7 * 86_400)] | None = None
    for_each: ForEach | None = None
    position: Position | None = None

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, given: Any) -> Any:
        if isinstance(given, dict):
            given = given | {"name": given.get("name") or given.get("id", "")}
            if given.get("function"):
                given.setdefault("kind", "function")
        return given


class Condition(_Part):
    """A test of the output of an edge's source. Letter case and surrounding space are ignored.

    Attributes:
        op: "otherwise" holds when no other condition on the same source does.
        field: A dotted path, such as "review.score", to test one value of a JSON output.
    """

    op: Literal[
        "contains",
        "notContains",
        "equals",
        "notEquals",
        "startsWith",
        "greaterThan",
        "lessThan",
        "otherwise",
    ]
    value: Annotated[str, Field(max_length=10_000)] = ""
    field: Name | None = None


class Loop(_Part):
    """Makes an edge lead back, so that the nodes from its target to its source run again.

    Attributes:
        max_iterations: The most times that they run, the first included.
        on_limit: What happens if the edge has a condition that still holds after the last one.
    """

    max_iterations: Annotated[int, Field(ge=1, le=MAX_ITERATIONS)]
    on_limit: Literal["fail", "continue"] = "fail"


class Edge(_Part):
    """Gives the output of `source` to `target`, if `condition` holds. `id` is for editors."""

    source: Name
    target: Name
    condition: Condition | None = None
    loop: Loop | None = None
    id: Annotated[str, Field(max_length=512)] | None = None


class Pipeline(_Part):
    """A graph whose only cycles are loops. The order of `nodes` is that of joined outputs."""

    id: Id = "pipeline"
    name: Name = "Untitled pipeline"
    description: Prose = ""
    nodes: Annotated[list[Node], Field(max_length=MAX_NODES)] = []
    edges: Annotated[list[Edge], Field(max_length=MAX_EDGES)] = []
    created_at: datetime | None = None
    updated_at: datetime | None = None


SEPARATOR = "\n\n---\n\n"


def joined(texts: Sequence[str]) -> str:
    """Several texts as one, in the form that prompts and outputs have."""
    return SEPARATOR.join(texts)
