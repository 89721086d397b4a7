"""A run's events, folded into the tree that a cassette stores.

Each call holds its approval, its result and its delegate's run. So the tree is the same
whichever of two parallel calls ended first, and however often the run was paused and resumed.
"""

from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from typing import Any

from agentskit.core import (
    AgentActivated,
    ApprovalDecided,
    ApprovalRequested,
    Compacted,
    Corrected,
    Delegated,
    Done,
    Event,
    Journal,
    Message,
    MessageReceived,
    OperationFinished,
    OperationStarted,
    PendingCall,
    ProviderError,
    Request,
    Retrieved,
    RunFailed,
    RunFinished,
    RunInfo,
    RunStarted,
    StepStarted,
    ToolCall,
    ToolFinished,
    ToolProgress,
    ToolStarted,
    Usage,
)

from ._plain import (
    Plain,
    as_json,
    parts_of,
    plain_messages,
    plain_parts,
    restore,
    tagged,
    untagged,
)


class Transcript:
    """One run. `data` is the tree; `calls` and `delegates` find parts of it by call id."""

    def __init__(self, data: Plain | None = None) -> None:
        self.data: Plain = {} if data is None else data
        self.calls: dict[str, Plain] = {}
        self.delegates: dict[str, Transcript] = {}
        self._activated_name: str | None = None
        for step in self.steps:
            self._index(step.get("calls", ()))
        self._index(self.data.get("operations", {}).values())

    @property
    def steps(self) -> list[Plain]:
        """Each reply of the model, or its failure to give one."""
        return self.data.get("steps", [])  # type: ignore[no-any-return]

    def get_agent(self, name: str) -> Plain:
        """The instructions, tools and settings of the run's agent `name`."""
        return self.data.get("handoffs", {}).get(name, self.data.get("agent", {}))  # type: ignore[no-any-return]

    def list_messages(self, after_step: int | None = None) -> list[Message]:
        """The steering messages: all of them, or those that followed `after_step` steps."""
        return [
            Message.user(*parts_of(entry["user"]))
            for entry in self.data.get("messages", ())
            if after_step in {None, entry["after_step"]}
        ]

    def find(self, pending_id: str) -> Plain:
        """The call with this `PendingCall.id`, here or in a delegate. An unknown one is empty."""
        for call_id, delegate in self.delegates.items():
            if pending_id.startswith(f"{call_id}/"):
                return delegate.find(pending_id[len(call_id) + 1 :])
        return self.calls.get(pending_id, {})

    def delegate(self, call_id: str) -> Transcript:
        """The run that serves a call, begun if need be."""
        if call_id not in self.delegates:
            self.delegates[call_id] = Transcript(
                self._get_entry(call_id).setdefault("delegate", {})
            )
        return self.delegates[call_id]

    def apply(self, event: Event) -> None:
        """Take in an event, as an observer gets it or as a journal holds it."""
        data = self.data
        match event:
            case OperationStarted(call) if event.key.startswith("step/"):
                self._get_entry(call.id).update(name=call.name, arguments=as_json(call.arguments))
            case OperationFinished(value, is_error) if entry := self.calls.get(
                event.key.removeprefix("step/")
            ):
                if "delegate" not in entry:
                    entry["exception" if is_error else "value"] = as_json(value)
            case ApprovalRequested(call) if "agent" not in data:
                self._get_entry(call.id).update(arguments=as_json(call.arguments), approval="asked")
            case Delegated(call_id, inner):
                self.delegate(call_id).apply(inner)
            case RunStarted():
                data.setdefault("task", plain_messages(event.messages))
                data.pop("ending", None)
                data.pop("error", None)
            case Retrieved(sources):
                data["sources"] = [untagged(source) for source in sources]
            case StepStarted(_, request) if "agent" not in data:
                data["agent"] = _brief(request)
                if request.messages:  # A journal leaves them out.
                    data["earlier"] = plain_messages(request.messages[: -len(data["task"])])
            case AgentActivated(name):
                self._activated_name = name
                if "agent" not in data:
                    data["starts_with"] = name
            case StepStarted(_, request) if self._activated_name:
                if (agent := _brief(request)) != data["agent"]:
                    data.setdefault("handoffs", {}).setdefault(self._activated_name, agent)
                self._activated_name = None
            case Compacted(_, summary, usage, model) if model or usage.total_tokens:
                done = Done(Message.assistant(summary), "stop", usage, model)
                data.setdefault("summaries", []).append(_step(done))
            case Done():
                data.setdefault("steps", []).append(step := _step(event))
                self._index(step.get("calls", ()))
            case MessageReceived(message):
                entry = {"after_step": len(self.steps), "user": plain_parts(message.parts)}
                data.setdefault("messages", []).append(entry)
            case Corrected(message):
                self.steps[-1]["corrected"] = message.text
            case ApprovalRequested(call):
                entry = self.calls.get(call.id, {})
                reviewed = entry.get("rewritten", entry.get("arguments"))
                if "approval" in entry and (arguments := as_json(call.arguments)) != reviewed:
                    entry["edited"] = arguments
                else:
                    self._reviewed(call)["approval"] = "asked"
            case ApprovalDecided(call_id, approved) if call_id in self.calls:
                self.calls[call_id]["approval"] = "approved" if approved else "denied"
            case ToolStarted(call):
                self._reviewed(call)["ran"] = True
            case ToolFinished(result) if result.call_id in self.calls:
                outcome = "error" if result.is_error else "result"
                self.calls[result.call_id][outcome] = plain_parts(result.parts)
            case RunFinished(result):
                data["ending"] = result.status
                if "agent" not in data:  # A workflow has no reply that holds its output.
                    data["output"] = result.content
            case RunFailed(error):
                if isinstance(error, ProviderError) and "agent" in data:
                    data.setdefault("steps", []).append({"failure": tagged(error)})
                data.update(ending="failed", error=tagged(error))

    def _get_entry(self, call_id: str) -> Plain:
        """The entry of a model's call, or else of a workflow's step, approval or child."""
        if call_id not in self.calls:
            self.calls[call_id] = self.data.setdefault("operations", {})[call_id] = {"id": call_id}
        return self.calls[call_id]

    def _index(self, calls: Iterable[Plain]) -> None:
        for call in calls:
            self.calls[call["id"]] = call
            self._index(call.get("inner", ()))
            if "delegate" in call:
                self.delegate(call["id"])

    def _reviewed(self, call: ToolCall | PendingCall) -> Plain:
        """The entry of a call that has passed the guards."""
        arguments = as_json(call.arguments)
        if call.id not in self.calls:  # Another tool made it, through `ToolContext.call`.
            self.calls[call.id] = {"id": call.id, "name": call.name, "arguments": arguments}
            outer = self.calls[call.id.rpartition("/")[0]]
            outer.setdefault("inner", []).append(self.calls[call.id])
        entry = self.calls[call.id]
        if arguments != entry["arguments"] and "edited" not in entry:
            entry["rewritten"] = arguments
        return entry


class Recorder:
    """An observer that keeps a transcript of each run."""

    def __init__(self) -> None:
        self.runs: list[Transcript] = []
        self._by_id: dict[str, Transcript] = {}
        self._observed_ids: set[str] = set()
        self._latest: ContextVar[Event] = ContextVar("latest event")

    def get_parent(self, run: RunInfo) -> RunInfo | None:
        """The run's parent, if it was observed. A pipeline is not, though its agents are."""
        return run.parent if run.parent and run.parent.run_id in self._observed_ids else None

    def get_root(self, run: RunInfo) -> RunInfo:
        """The run's outermost observed ancestor, or the run itself."""
        return self.get_root(parent) if (parent := self.get_parent(run)) else run

    def has_run(self, run: RunInfo) -> bool:
        """Whether the top-level run `run` has started."""
        return run.run_id in self._by_id

    def transcript(self, run: RunInfo) -> Transcript:
        """What that run has done so far."""
        if (parent := self.get_parent(run)) and run.call_id:
            return self.transcript(parent).delegate(run.call_id)
        return self._by_id[run.run_id]

    def on_event(self, event: Event, run: RunInfo, /) -> None:
        """Take note of an event."""
        self._observed_ids.add(run.run_id)
        top = self.get_root(run)
        # A fork is first seen when it is resumed.
        is_new = run.run_id not in self._by_id or not getattr(event, "resumed", False)
        if isinstance(event, RunStarted) and is_new and run is top:
            # A run that a tool starts is that tool's business, and its replay will start none.
            if isinstance(self._latest.get(None), ToolStarted | ToolProgress):
                return
            self._by_id[run.run_id] = Transcript()
            self.runs.append(self._by_id[run.run_id])
        if top.run_id in self._by_id:
            self._latest.set(event)
            self.transcript(run).apply(event)


async def load_events(journal: Journal, run_id: str) -> list[Event]:
    """A run's records, with those of each child run as `Delegated` events, as a stream has them."""
    records = (await journal.load(run_id))[1]
    children = {
        record.call.id: await load_events(journal, record.call.arguments["run_id"])
        for record in records
        if isinstance(record, OperationStarted) and record.key.startswith("child/")
    }
    events: list[Event] = []
    for record in records:
        if isinstance(record, OperationStarted) and record.call.id in children:
            events.append(record)
            events += [Delegated(record.call.id, event) for event in children[record.call.id]]
        # A format-1 run nests its delegate's records, which the child's log then repeats.
        elif not (isinstance(record, Delegated) and children.get(record.call_id)):
            events.append(record)
    return events


def restore_reply(step: Mapping[str, Any]) -> Done | ProviderError:
    """What the model gave at a step."""
    if "failure" in step:
        return restore(step["failure"])  # type: ignore[no-any-return]
    calls = [
        ToolCall(call["id"], call["name"], as_json(call["arguments"]), call.get("malformed"))
        for call in step.get("calls", ())
    ]
    message = Message.assistant(*parts_of(step.get("reply", [])), *calls)
    return Done(message, step["finish"], Usage(**step.get("usage", {})), step.get("model", ""))


def _brief(request: Request) -> Plain:
    tools = {
        tool.name: {"description": tool.description, "schema": as_json(tool.schema)}
        | ({"requires_confirmation": True} if tool.requires_confirmation else {})
        for tool in request.tools
    }
    return _filled(
        instructions=request.system,
        tools=tools,
        settings=untagged(request.settings),
        output_schema=as_json(request.output_schema),
    )


def _step(done: Done) -> Plain:
    calls = [
        {"id": call.id, "name": call.name, "arguments": as_json(call.arguments)}
        | ({} if call.malformed is None else {"malformed": call.malformed})
        for call in done.message.tool_calls
    ]
    return _filled(
        reply=plain_parts([part for part in done.message.parts if not isinstance(part, ToolCall)]),
        calls=calls,
        finish=done.finish,
        model=done.model,
        usage=untagged(done.usage),
    )


def _filled(**entries: Any) -> Plain:
    return {key: value for key, value in entries.items() if value}
