"""The public face of the runtime."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import (
    Any,
    ReadOnly,
    Required,
    Self,
    TypedDict,
    Unpack,
    get_origin,
    is_protocol,
    is_typeddict,
    overload,
)

from agentskit.core import (
    Adapter,
    ConfigError,
    Message,
    ModelSettings,
    Observer,
    ResumeOptions,
    Retriever,
    RunOptions,
    RunResult,
    Skill,
    Task,
)

from ._batch import BatchRunner
from ._blocking import run_blocking
from ._config import AgentConfig, OnConfirm, SystemPrompt, Tools, check_callbacks
from ._forks import fork_run
from ._handoff_graph import check_handoffs
from ._open_turns import list_open_turns
from ._program import AgentProgram
from ._resolved import ResolvedConfig
from ._steering import send_message
from ._stream import AgentStream
from ._unions import list_members, unwrap_annotation
from .durable import (
    Limits,
    RunManager,
    check_observers,
    check_option_names,
    list_paused_results,
    resume_run,
    start_run,
)


class Overrides(TypedDict, total=False):
    """Settings for one run. Each replaces the agent's, except `tools`, which are added.

    They are not stored, so give them again to `resume`. It refuses to go on without one that the
    run had, apart from `observers` and a `system_prompt` function.
    """

    adapter: Adapter
    system_prompt: SystemPrompt
    tools: Tools
    skills: Sequence[Skill]
    settings: ModelSettings
    retriever: Retriever | None
    observers: Sequence[Observer]
    max_steps: int
    limits: Limits
    on_confirm: OnConfirm | None


class AgentRunOptions(RunOptions, Overrides, total=False):
    """The keywords of `Agent.run`."""


class AgentResumeOptions(ResumeOptions, Overrides, total=False):
    """The keywords of `Agent.resume`."""


class TypedRunOptions[Context](AgentRunOptions, total=False):
    """The keywords of `Agent.run` for an agent with a `context_type`."""

    context: Required[ReadOnly[Context]]


class TypedResumeOptions[Context](AgentResumeOptions, total=False):
    """The keywords of `Agent.resume` for an agent with a `context_type`."""

    context: Required[ReadOnly[Context]]


@dataclass(frozen=True, eq=False, repr=False)
class Agent[Output = str, Context = Any](
    AgentConfig[Output, Context], BatchRunner[Output], RunManager[RunResult[Output]]
):
    """A model with instructions, tools and policy. It implements `agentskit.core.Runtime`.

    An agent holds no run's state, so one serves any number of users at once. It is frozen;
    `dataclasses.replace` makes a variant.

    Attributes:
        name: Owns its runs in a journal, so agents that share one need different names. It is
            also what observers call it, and the `<name>` of `delegate_<name>`.
        description: Tells an agent that delegates to this one what it is good for.
        context_type: The type of `context=`, which each run then requires. Type checkers compare
            it with what tools, guards, middleware and the prompt declare.
        system_prompt: Text, or a sync or async `function(context)` that is called once for a run.
        tools: Tools, lists of tools, and toolboxes.
        memory: Holds the turns of runs that name a `session`.
        journal: Records each step, so that a run can pause, and survive a crash.
        retriever: Asked once per run; what it finds is shown to the model as data.
        delegates: Agents that the model may hand a task to. A mapping gives them names, and is
            read at each run, so it may be filled in later to form a cycle.
        handoffs: Agents that the model may hand the conversation to, for the rest of the run and
            of the session. A name refers to another agent of the run, which allows a cycle.
        output_type: The type of `result.output`: anything that pydantic can validate.
        output_validator: A sync or async `function(output, context)`. It returns `None` or a
            replacement, or raises `ValueError` to have the model correct its answer.
        output_retries: How often an invalid answer is sent back to be corrected.
        max_steps: The most model replies in one run. Each delegate has its own.
        max_depth: How deeply delegates may nest.
        middleware: Wraps each model call and tool call, the first item outermost.
        on_confirm: Decides on each gated call, one at a time; plain or async. Only `True`
            approves, and a string is the reason for a denial. Without it a gated call pauses
            the run if there is a journal, and is refused if not.
        planning: Gives the model a plan to write and tick off, reported as `PlanUpdated`.
    """

    _program: AgentProgram = field(init=False)

    def __post_init__(self) -> None:
        if not hasattr(self.adapter, "stream") or hasattr(self.adapter, "invoke"):
            raise ConfigError(
                f"An Agent needs an adapter, not a {type(self.adapter).__name__}. Make one with "
                'agentskit.adapters.adapter_for("provider:model").'
            )
        if self.max_steps < 1:
            raise ConfigError(f"max_steps is {self.max_steps}; it must be at least 1.")
        if not self.name:
            raise ConfigError(
                "An agent's name cannot be empty: it says which runs are the agent's."
            )
        check_observers(self.observers)
        check_callbacks(self)
        if self.handoffs:
            check_handoffs(self)
        object.__setattr__(self, "_program", AgentProgram(ResolvedConfig(self)))

    def __repr__(self) -> str:
        return f"<Agent {self.name!r}>"

    @overload
    async def run(
        self: Agent[Output, None], task: Task, /, **options: Unpack[AgentRunOptions]
    ) -> RunResult[Output]: ...
    @overload
    async def run(
        self, task: Task, /, **options: Unpack[TypedRunOptions[Context]]
    ) -> RunResult[Output]: ...
    async def run(self, task: Task, /, **options: Unpack[AgentRunOptions]) -> RunResult[Output]:
        """Run until the task is completed, or paused for the caller.

        A limit raises `LimitExceeded`. Failures of the model, a store or the retriever raise
        with the run's id; a tool's failure goes to the model instead. History is stored only
        on success.
        """
        return await start_run(self._configure_run(options), task, options)

    @overload
    def stream(
        self: Agent[Output, None], task: Task, /, **options: Unpack[AgentRunOptions]
    ) -> AgentStream[Output]: ...
    @overload
    def stream(
        self, task: Task, /, **options: Unpack[TypedRunOptions[Context]]
    ) -> AgentStream[Output]: ...
    def stream(self, task: Task, /, **options: Unpack[AgentRunOptions]) -> AgentStream[Output]:
        """`run`, with its events. Leaving the `async with` block cancels the run."""
        return AgentStream(
            partial(start_run, self._configure_run(options, "stream"), task, options),
            self._program,
        )

    @overload
    def run_sync(
        self: Agent[Output, None], task: Task, /, **options: Unpack[AgentRunOptions]
    ) -> RunResult[Output]: ...
    @overload
    def run_sync(
        self, task: Task, /, **options: Unpack[TypedRunOptions[Context]]
    ) -> RunResult[Output]: ...
    def run_sync(self, task: Task, /, **options: Unpack[AgentRunOptions]) -> RunResult[Output]:
        """`run`, for code that is not async. It works in threads and notebooks too."""
        return run_blocking(self.run(task, **options))

    @overload
    async def resume(
        self: Agent[Output, None], run_id: str, /, **options: Unpack[AgentResumeOptions]
    ) -> RunResult[Output]: ...
    @overload
    async def resume(
        self, run_id: str, /, **options: Unpack[TypedResumeOptions[Context]]
    ) -> RunResult[Output]: ...
    async def resume(
        self, run_id: str, /, **options: Unpack[AgentResumeOptions]
    ) -> RunResult[Output]:
        """Continue a paused, failed, interrupted, limited or crashed run, in any process.

        Nothing in the journal is done again. A decision on a call that no longer waits for it,
        or a run that a live worker holds, that was ended with `cancel` or that belongs to another
        agent, raises `ConflictError`.
        """
        return await resume_run(self._configure_resume(options), run_id, options)

    @overload
    def resume_stream(
        self: Agent[Output, None], run_id: str, /, **options: Unpack[AgentResumeOptions]
    ) -> AgentStream[Output]: ...
    @overload
    def resume_stream(
        self, run_id: str, /, **options: Unpack[TypedResumeOptions[Context]]
    ) -> AgentStream[Output]: ...
    def resume_stream(
        self, run_id: str, /, **options: Unpack[AgentResumeOptions]
    ) -> AgentStream[Output]:
        """`resume`, with its events."""
        return AgentStream(
            partial(resume_run, self._configure_resume(options), run_id, options), self._program
        )

    @overload
    def resume_sync(
        self: Agent[Output, None], run_id: str, /, **options: Unpack[AgentResumeOptions]
    ) -> RunResult[Output]: ...
    @overload
    def resume_sync(
        self, run_id: str, /, **options: Unpack[TypedResumeOptions[Context]]
    ) -> RunResult[Output]: ...
    def resume_sync(
        self, run_id: str, /, **options: Unpack[AgentResumeOptions]
    ) -> RunResult[Output]:
        """`resume`, for code that is not async."""
        return run_blocking(self.resume(run_id, **options))

    async def send_message(
        self, run_id: str, message: str | Message, /, *, context: Context | None = None
    ) -> None:
        """Steer an unfinished run: the model sees `message` at its next call, exactly once.

        A run that is giving its answer goes on to answer this too. One that has completed or was
        cancelled raises `ConflictError`. Without a journal, only this agent's runs in this process
        can be reached. `context` is for the input guards, which run at once.
        """
        if context is not None:
            self._check_contexts(context)
        await send_message(self._program, run_id, message, context)

    async def fork_run(self, run_id: str, /, *, step: int) -> str:
        """Copy a run's first `step` replies and their results to a new run, and return its id.

        `resume` continues the fork from there, and repeats none of the copied calls. The fork
        reads the original's session but never writes to it, and is erased with it.
        """
        return await fork_run(self._program, run_id, step)

    async def paused(self, session: str | None = None) -> list[RunResult[Output]]:
        """This agent's runs that wait for the caller, newest first."""
        return await list_paused_results(self._program, session)

    async def list_open_turns(self, session: str, /) -> list[RunResult[Output]]:
        """What a chat shows after the session's history; see `agentskit.core.Runtime`.

        A turn is "running" while a worker holds it, "failed" if it can be resumed, and "limited" or
        "cancelled" if it cannot.
        """
        return await list_open_turns(self._program, session, has_memory=self.memory is not None)

    async def aclose(self) -> None:
        """Tear down the tools that were used. The adapter and stores are the caller's to close."""
        await self._program.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _configure_run(self, options: Any, method: str = "run") -> AgentProgram:
        check_option_names(options, method, AgentRunOptions)
        self._check_contexts(options.get("context"))
        if options.get("chat_turn") and self.memory:
            options.pop("history", None)  # `chat_turn` says which part of the memory it is.
        return self._apply_overrides(options)

    def _configure_resume(self, options: Mapping[str, Any]) -> AgentProgram:
        check_option_names(options, "resume", AgentResumeOptions)
        if "context" in options:
            self._check_contexts(options["context"])
        return self._apply_overrides(options)

    def _check_contexts(self, context: Any) -> None:
        for agent in self._program.handoff_graph.agents.values() if self.handoffs else (self,):
            if agent.context_type is not None:
                _check_context(agent, context)

    def _apply_overrides(self, options: Mapping[str, Any]) -> AgentProgram:
        if not (names := options.keys() & Overrides.__optional_keys__):
            return self._program
        config = self._program.target
        if changes := {name: options[name] for name in names - {"tools", "settings"}}:
            config = replace(self, **changes)._program.target
            config.open_tools = self._program.target.open_tools
        program = AgentProgram(
            config.with_run_options(options.get("tools") or (), options.get("settings"))
        )
        program.live_runs = self._program.live_runs
        return program


def _check_context(agent: AgentConfig[Any], context: Any) -> None:
    """Raise unless `context` fits the `context_type`, as far as `isinstance` can tell."""
    for member in map(unwrap_annotation, list_members(agent.context_type)):
        cls = get_origin(member) or member
        is_checkable = isinstance(cls, type) and not (
            cls is Any or is_protocol(cls) or is_typeddict(cls)
        )
        if isinstance(context, cls) if is_checkable else context is not None or cls is Any:
            return
    expected = getattr(agent.context_type, "__name__", agent.context_type)
    received = "none" if context is None else f"one of type {type(context).__name__}"
    raise ConfigError(
        f"The agent {agent.name!r} has context_type={expected}, but the run was given {received}. "
        "Pass a value of that type as context=."
    )
