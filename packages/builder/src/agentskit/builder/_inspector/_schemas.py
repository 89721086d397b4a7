"""The inspector's requests."""

import math
from typing import Annotated, Literal

from pydantic import Field, FiniteFloat

from agentskit.core import ConfigError, RunState

from .._schemas import Body, Text

Identifier = Annotated[str, Field(max_length=4096)]
Status = Literal["queued", "running", "crashed", "paused", "completed", "failed", "cancelled"]


class RunFilter(Body):
    """Selects top-level runs. `since` and `until` are Unix times, and bound the last update."""

    status: Status | None = None
    name: Identifier | None = None
    session: Identifier | None = None
    metadata: list[Identifier] = Field([], max_length=64)
    since: FiniteFloat | None = None
    until: FiniteFloat | None = None
    cursor: str | None = Field(None, pattern=r"^-?\d+(\.\d+)?(e[+-]\d\d)?:", max_length=8192)
    limit: int = Field(50, ge=1, le=200)

    def parse_metadata(self) -> dict[str, str]:
        """The KEY=VALUE items of `metadata` as a mapping."""
        metadata: dict[str, str] = {}
        for item in self.metadata:
            key, separator, value = item.partition("=")
            if not separator or metadata.setdefault(key, value) != value:
                raise ConfigError(f"Write metadata as key=value, each key once, not {item!r}.")
        return metadata

    def get_start(self) -> RunState | None:
        """The `after=` of the journal's query."""
        if self.cursor:
            updated_at, _, run_id = self.cursor.partition(":")
            return RunState(run_id, updated_at=float(updated_at))
        if self.until is None:
            return None
        return RunState("", updated_at=math.nextafter(self.until, math.inf))


def format_cursor(state: RunState) -> str:
    """The `cursor` of the page that follows `state`."""
    return f"{state.updated_at!r}:{state.run_id}"


class Action(Body):
    """Changes the run `run_id`. A repeated `request_id` gets the first request's response."""

    run_id: Identifier
    request_id: Identifier | None = None


class Decision(Body):
    """Resolves the pending call that was shown with `digest`.

    `value` is the JSON of an approval's edited arguments, a denial's reason, a result or an error.
    """

    call_id: Identifier
    digest: Identifier
    kind: Literal["approve", "deny", "result", "error"]
    value: Text | None = None


class Resume(Action):
    """Continues a run, with any decisions."""

    decisions: list[Decision] = Field([], max_length=1000)


class SendMessage(Action):
    """Adds a user's message to an agent's run."""

    text: Text = Field(min_length=1)


class SendSignal(Action):
    """Sends a workflow's run the signal `name`. `value` is JSON."""

    name: Identifier = Field(min_length=1)
    value: Text = "null"


class Fork(Action):
    """Copies the first `step` replies of an agent's run to a new run, with an optional message."""

    step: int = Field(ge=0)
    text: Text = ""


class Undo(Action):
    """Reverses a run's effects. Without `plan`, the digest of a reviewed plan, it only plans."""

    plan: Identifier | None = None


class Export(Action):
    """Exports a run as a test that imports its agent from `import_path`, as "module:name"."""

    import_path: Identifier
    name: Identifier | None = Field(None, max_length=100)
