"""The contracts that adapters, stores and runtimes implement."""

from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Mapping,
    Sequence,
)
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol, ReadOnly, Self, TypedDict

from ._events import ChatTurn, Event, InboxEntry, PendingCall, RunInfo, RunResult, RunStatus
from ._messages import Document, Filter, Message
from ._requests import Chunk, Request, Usage
from ._stream import RunStream


class Log[Item](tuple[Item, ...]):
    """The records under one key at one instant.

    `version` is 0 for a key never written. It changes with every write and never repeats for
    that key, not even after the key is cleared. It need not count anything.
    """

    version: int

    def __new__(cls, records: Iterable[Item] = (), version: int = 0) -> Self:
        log = super().__new__(cls, records)
        log.version = version
        return log


class ChatMemory(Protocol):
    """Holds each session's finished turns. Any string is a session id.

    A write is all or nothing. It takes the version last seen, raises `ConflictError` if that is
    stale, and returns the new version. Other trouble raises `StorageError`. Cancellation waits
    for a write that has begun, so that a `load` afterwards tells whether it happened.
    """

    async def load(self, session: str, /) -> Log[Message]:
        """The session's history. An unused session is empty."""

    async def append(self, session: str, messages: Sequence[Message], /, *, expected: int) -> int:
        """Add messages, at the same cost however long the history is."""

    async def save(self, session: str, messages: Sequence[Message], /, *, expected: int) -> int:
        """Replace the whole history."""

    async def clear(self, session: str, /) -> None:
        """Delete the session."""

    async def sessions(self) -> Sequence[str]:
        """The sessions that hold messages, most recently written first."""


@dataclass(frozen=True, slots=True)
class RunState:
    """A run's entry in a journal's index, replaced by each append. Times are Unix times.

    Attributes:
        lease_until: While this is in the future, a worker holds the run.
        duration: The seconds that it has spent running.
        name: The agent, pipeline or workflow that owns it. Empty for a run of format version 1.
        kind: "agent", "pipeline" or "workflow".
        parent_id: The run that started it, if it is a child run.
        metadata: The run's option of that name. Children inherit it.
        wake_at: When a worker should continue it, if it is queued or paused.
        usage: Tokens spent so far, by its children too; `cost` is their price, if known.
        attempts: How often in a row a worker has recovered it without any progress.
    """

    run_id: str
    status: RunStatus = "running"
    session: str | None = None
    updated_at: float = 0.0
    lease_until: float = 0.0
    duration: float = 0.0
    name: str = ""
    kind: str = ""
    parent_id: str | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    created_at: float = 0.0
    wake_at: float | None = None
    usage: Usage = Usage()
    cost: float | None = None
    attempts: int = 0


class Journal(Protocol):
    """Holds each run's steps as they happen, under the same rules as `ChatMemory`."""

    async def load(self, run_id: str, /) -> tuple[RunState | None, Log[Event]]:
        """The run's state and records, from one instant. An unknown run has neither."""

    async def append(self, state: RunState, records: Sequence[Event], /, *, expected: int) -> int:
        """Durably add records and replace the state, as one write.

        Of two writers at one version exactly one wins, which is how a run is claimed. With no
        records, as when a lease is renewed, the version still changes.
        """

    async def append_input(self, run_id: str, entry: InboxEntry, /) -> bool:
        """Durably add `entry` to the run's records, at whatever version the run has.

        The version changes, so the run's worker finds the entry at its next append. The state
        stays, except that `wake_at` becomes `entry.time` unless it is earlier. An unknown run
        returns `False`.
        """

    async def runs(
        self,
        *,
        status: RunStatus | None = None,
        session: str | None = None,
        name: str | None = None,
        parent_id: str | None = None,
        top_level: bool = False,
        metadata: Mapping[str, str] | None = None,
        due_before: float | None = None,
        limit: int | None = None,
        after: RunState | None = None,
    ) -> Sequence[RunState]:
        """The runs that match every condition, by descending `updated_at`.

        Args:
            top_level: Exclude child runs.
            metadata: Items that a run's metadata must include.
            due_before: Only top-level runs that a worker should continue by this time: running
                with `lease_until` not after it, or queued or paused with `wake_at` not after it.
                These come in order of that time instead, earliest first.
            after: The last run of the previous page.
        """

    async def delete(
        self, *, run_id: str | None = None, session: str | None = None, before: float | None = None
    ) -> int:
        """Delete the runs that match every condition given, with their descendants, and count all.

        `before` is compared with `updated_at`. It selects only top-level runs, and spares those
        that are queued, running or paused. No condition at all raises `ConfigError`.
        """


class Embedder(Protocol):
    """Turns text into vectors. Failure raises; there is no placeholder vector."""

    @property
    def model(self) -> str:
        """Names the vector space, so that a store can refuse vectors from another."""

    async def embed(
        self, texts: Sequence[str], /, *, query: bool = False
    ) -> Sequence[Sequence[float]]:
        """One vector for each text, in order. `query` tells questions from documents."""


class VectorMemory(Protocol):
    """Finds documents by the cosine similarity of their vectors.

    A store records the width and model of its first vectors, and refuses others.
    """

    async def store(
        self,
        documents: Sequence[Document],
        vectors: Sequence[Sequence[float]],
        /,
        *,
        model: str,
        replace: Filter | None = None,
    ) -> None:
        """Add documents, overwriting any with the same id.

        Other documents that pass `replace` are deleted. The write is all or nothing.
        """

    def documents(self, *, filter: Filter | None = None) -> AsyncIterator[Document]:
        """The stored documents that pass `filter`, in any order."""

    async def search(
        self,
        vector: Sequence[float],
        /,
        *,
        model: str,
        top_k: int = 5,
        threshold: float | None = None,
        filter: Filter | None = None,
    ) -> Sequence[Document]:
        """The best matches that pass `filter` and score above `threshold`; ties go by id."""

    async def delete(self, *, ids: Sequence[str] = (), filter: Filter | None = None) -> None:
        """Delete the documents with these ids, and those that pass `filter`."""


class Retriever(Protocol):
    """Finds text that bears on a query. It changes nothing, and failure raises."""

    async def retrieve(
        self,
        query: str,
        /,
        *,
        top_k: int | None = None,
        filter: Filter | None = None,
        context: object = None,
    ) -> Sequence[Document]:
        """The matches, best first. `context` is the run's, for filters that depend on who asks."""


class Adapter(Protocol):
    """Streams one model reply per request. Safe to share between runs.

    It may also have two attributes: `model`, the "provider:model" that observers are shown, and
    `context_window`, the model's context window in tokens, or `None` if that is unknown.
    An adapter that asks its server for the window may change the value after a request.
    """

    def stream(self, request: Request, /) -> AbstractAsyncContextManager[AsyncIterator[Chunk]]:
        """Prepare a reply; nothing is sent until the block is entered.

        Unless cancelled, the last chunk is exactly one `Done` or `Failed`. Provider trouble
        arrives as `Failed`; cancellation propagates. Leaving the block, even early, releases
        the connection.
        """


class Observer(Protocol):
    """Watches runs and alters nothing. Its exceptions are logged."""

    def on_event(self, event: Event, run: RunInfo, /) -> None:
        """Take note of an event, without blocking.

        A delegate's events arrive unwrapped, under its own `run`. The call is made in the task
        that does the work, and each tool call has a task of its own: a context variable set at
        `ToolStarted` is seen by that tool alone.
        """


@dataclass(frozen=True, slots=True)
class Execution:
    """What sandboxed code did. Code that fails is reported here, not raised."""

    stdout: str = ""
    stderr: str = ""
    exit_code: int = 0
    timed_out: bool = False
    truncated: bool = False


class Sandbox(Protocol):
    """Runs untrusted code beside a private folder. It never falls back to running unconfined."""

    async def run(
        self, code: str, /, *, language: str = "python", timeout: float | None = None
    ) -> Execution:
        """Run "python" or "shell" code. A language that it lacks raises `ConfigError`."""

    async def write_file(self, path: str, data: bytes, /) -> None:
        """Put a file in the private folder."""

    async def read_file(self, path: str, /) -> bytes:
        """Fetch a file from the private folder."""


# What a run starts from: the user's words, or the messages that open its turn.
Task = str | Message | Sequence[Message]


class RunOptions(TypedDict, total=False):
    """What every runtime accepts for one run.

    Attributes:
        session: Whose history to load and extend. Without one, nothing is loaded or stored.
        context: Who is asking. It reaches tools and retrievers, never the model or a store.
        run_id: With a journal, a known id continues that run and never starts over.
        history: Earlier messages, for a caller that keeps them itself. Memory is then not used.
        approver: Asked about a gated call that would otherwise be refused. Only `True`
            approves; a string is the reason for a denial.
        metadata: Strings to store with the run and its children, for `Journal.runs` to select by.
        chat_turn: Set by `ChatController`, which can supply `history` again on a resume.
    """

    session: str | None
    context: ReadOnly[Any]
    run_id: str | None
    history: Sequence[Message] | None
    approver: Callable[[PendingCall], Awaitable[bool | str]]
    metadata: Mapping[str, str]
    chat_turn: ChatTurn


class ResumeOptions(TypedDict, total=False):
    """What every runtime accepts for a resumed run. Calls are named by `PendingCall.id`.

    Attributes:
        approve: Gated calls to run. It never restarts a call whose outcome is unknown.
        arguments: Replaces the arguments of calls in `approve`. If the tool's validation or a
            guard rejects them, `ConfigError` is raised and the call stays pending.
        deny: Calls to refuse, or a mapping from each to the reason that the model is given.
        results: Results for calls that were carried out elsewhere, or whose outcome is unknown.
            A `ToolError` reports a failure.
        takeover: Displace the worker that holds the run.
        context: As for `run`. It is never stored, so a run that had one refuses to go on without.
        history: For a `chat_turn` that was given one, which is stored only if the run pauses.
    """

    approve: Sequence[str]
    arguments: Mapping[str, Mapping[str, Any]]
    deny: Sequence[str] | Mapping[str, str]
    results: Mapping[str, Any]
    takeover: bool
    context: ReadOnly[Any]
    history: Sequence[Message] | None


class Runtime[Output](Protocol):
    """Runs tasks. Chats, servers, evals and pipelines are all handed one.

    The keywords are `RunOptions` and `ResumeOptions`. The signatures leave them open, since an
    agent with a `context_type` requires `context`.

    A durable runtime also has two methods that let a chat survive a restart.
    `async list_open_turns(session)` gives the session's latest `chat_turn` unless it is stored,
    after any paused runs, each with its status in the journal. `async erase_data(session=...)`
    deletes the session's runs.
    """

    @property
    def memory(self) -> ChatMemory | None:
        """Where it stores sessions, if anywhere."""

    async def run(self, task: Task, /, *_: Any, **options: Any) -> RunResult[Output]:
        """Run until the task is completed or paused."""

    def stream(self, task: Task, /, *_: Any, **options: Any) -> RunStream[Output]:
        """`run`, with its events."""

    async def resume(self, run_id: str, /, *_: Any, **options: Any) -> RunResult[Output]:
        """Continue a run without repeating anything. A stale decision raises `ConflictError`."""

    def resume_stream(self, run_id: str, /, *_: Any, **options: Any) -> RunStream[Output]:
        """`resume`, with its events."""

    async def paused(self, session: str | None = None) -> Sequence[RunResult[Output]]:
        """The runs that wait for the caller, newest first."""

    async def cancel(self, run_id: str, /) -> None:
        """End an unfinished run for good: it can no longer be resumed or approved."""
