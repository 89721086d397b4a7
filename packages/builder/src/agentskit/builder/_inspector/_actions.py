"""Changing runs, through the public methods of the application's own runtimes."""

import asyncio
import hashlib
import io
import json
import time
import zipfile
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from agentskit.core import (
    AgentsKitError,
    ApprovalDecided,
    ConfigError,
    ConflictError,
    Delegated,
    PendingCall,
    RunState,
    ToolError,
)
from agentskit.core.steps import logger
from agentskit.runtime import RunCancelled, UndoReport
from agentskit.runtime.durable import get_program, get_status, is_due
from agentskit.web import call_hook

from .._errors import Forbidden
from ._content import format_arguments
from ._reader import LoadedRun, RunReader
from ._schemas import Decision, Export, Fork, Resume, SendMessage, SendSignal, Undo

SHUTDOWN_TIMEOUT_SECONDS = 20.0


class RunActions:
    """Applies actions. A run that is continued here executes in a task of this process."""

    def __init__(
        self,
        reader: RunReader,
        runtimes: Sequence[Any],
        load_context: Callable[[RunState], Any] | None,
    ) -> None:
        self._reader, self._load_context = reader, load_context
        self._runtimes: dict[tuple[str, str], Any] = {}
        for runtime in runtimes:
            program = get_program(runtime)
            if program.journal is None:
                raise ConfigError(f"The {program.kind} {program.name!r} needs a journal=.")
            if self._runtimes.setdefault((program.kind, program.name), runtime) is not runtime:
                raise ConfigError(
                    f"Two {program.kind}s are named {program.name!r}. Give each its own name=."
                )
        self._tasks: set[asyncio.Task[Any]] = set()

    @property
    def names(self) -> list[str]:
        """The names of the runtimes."""
        return sorted({name for _, name in self._runtimes})

    def find_runtime(self, state: RunState) -> Any:
        """The runtime that owns a run. One of format 1 has no name, so only its kind is matched."""
        if state.name:
            return self._runtimes.get((state.kind, state.name))
        candidates = [each for (kind, _), each in self._runtimes.items() if kind == state.kind]
        return candidates[0] if len(candidates) == 1 else None

    def list_actions(self, run: LoadedRun) -> list[str]:
        """What can be done to `run` in its present state."""
        state, log, status = run.state, run.stored.log, get_status(run.state)
        runtime = None if state.parent_id else self.find_runtime(state)
        if runtime is None:
            return []
        is_open = not (status == "completed" or log.is_cancelled or log.is_undone(status))
        is_stopped = status in {"failed", "cancelled", "queued"} or is_due(state, time.time())
        has_waited = any(span.kind == "wait" for span in run.spans.spans)
        is_replayable = state.kind != "pipeline" and not has_waited
        conditions = {
            "decide": is_open and run.pending,
            "edit": is_open and run.pending,
            "resume": is_open and not run.pending and is_stopped,
            "message": is_open and hasattr(runtime, "send_message"),
            "signal": is_open and hasattr(runtime, "send_signal"),
            "cancel": is_open,
            "fork": hasattr(runtime, "fork_run"),
            "undo": status not in {"running", "queued"},
            "export": is_replayable and status in {"completed", "paused", "failed"},
        }
        return [action for action, is_possible in conditions.items() if is_possible]

    async def resume_run(self, run: LoadedRun, request: Resume) -> dict[str, Any]:
        """Continue a run, and return once it has accepted the decisions."""
        options: dict[str, Any] = {}
        calls = {call.id: call for call in run.pending}
        for decision in request.decisions:
            call = calls.pop(decision.call_id, None)
            if call is None or run.encode_call(call)["digest"] != decision.digest:
                raise ConflictError(
                    f"The call {decision.call_id!r} has been decided, or has changed since it was "
                    "shown. Nothing was done."
                )
            _add_decision(options, decision, call, run.state.kind)
        await self._start_resume(run, options)
        return {}

    async def send_message(self, run: LoadedRun, request: SendMessage) -> dict[str, Any]:
        """Add a message, which the agent reads before its next model call."""
        runtime = await self._get_runtime(run, "send_message")
        await runtime.send_message(request.run_id, request.text, **await self._load_options(run))
        return {}

    async def send_signal(self, run: LoadedRun, request: SendSignal) -> dict[str, Any]:
        """Send a signal, and continue the run if it is paused."""
        runtime = await self._get_runtime(run, "send_signal")
        await runtime.send_signal(request.run_id, request.name, _parse_json(request.value, "value"))
        if run.state.status == "paused":
            with suppress(ConfigError, ConflictError):  # The signal is stored, for a worker.
                await self._start_resume(run, {})
        return {}

    async def cancel_run(self, run: LoadedRun, _: object) -> dict[str, Any]:
        """End a run and its children."""
        await (await self._get_runtime(run, "cancel")).cancel(run.state.run_id)
        return {}

    async def fork_run(self, run: LoadedRun, request: Fork) -> dict[str, Any]:
        """Create a fork. It does not run until it is resumed."""
        runtime = await self._get_runtime(run, "fork_run")
        fork_id = await runtime.fork_run(request.run_id, step=request.step)
        if request.text:
            try:
                await runtime.send_message(fork_id, request.text, **await self._load_options(run))
            except Exception:  # Such as an input guard's refusal.
                await self._reader.journal.delete(run_id=fork_id)
                raise
        return {"runId": fork_id}

    async def undo_run(self, run: LoadedRun, request: Undo) -> dict[str, Any]:
        """The plan, or if the request quotes that plan's digest, the report of carrying it out."""
        runtime = await self._get_runtime(run, "undo_run")
        options = await self._load_options(run)
        plan = _encode_report(await runtime.undo_run(request.run_id, dry_run=True, **options))
        if request.plan is None:
            return plan
        if request.plan != plan["digest"]:
            raise ConflictError("The run's effects have changed. Review the new plan first.")
        task = self._create_task(runtime.undo_run(request.run_id, **options))
        return _encode_report(await asyncio.shield(task))

    async def export_run(self, run: LoadedRun, request: Export) -> tuple[str, bytes]:
        """The name and content of a ZIP archive, to be extracted in the project's root."""
        await self._get_runtime(run, "resume")
        try:
            from agentskit.testing import export_run
        except ImportError:
            raise ConfigError("Exporting a test needs the package agentskit-testing.") from None

        with TemporaryDirectory() as root, io.BytesIO() as buffer:
            paths = await export_run(
                self._reader.journal,
                request.run_id,
                agent=request.import_path,
                folder=Path(root, "tests"),
                name=request.name or None,
                import_root=root,
            )
            with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
                for path in paths:
                    archive.write(path, path.relative_to(root))
            return f"{paths[0].stem}.zip", buffer.getvalue()

    async def aclose(self) -> None:
        """Wait for the runs that execute here, and then interrupt them. They stay resumable."""
        if not self._tasks:
            return
        try:
            await asyncio.wait(self._tasks, timeout=SHUTDOWN_TIMEOUT_SECONDS)
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _get_runtime(self, run: LoadedRun, method_name: str) -> Any:
        state = run.state
        if state.parent_id:
            raise ConflictError(f"This is a child run. Use its parent, {state.parent_id!r}.")
        if (runtime := self.find_runtime(state)) is None:
            raise Forbidden(f"This run is read-only: the inspector lacks its {state.kind}.")
        if not hasattr(runtime, method_name):
            raise ConfigError(f"This {state.kind} has no method {method_name!r}.")
        # The runtime acts on its own journal, which must hold the run that was reviewed.
        if (journal := get_program(runtime).journal) and journal is not self._reader.journal:
            expected = state.created_at, run.stored.records[:1]
            own_state, records = await journal.load(state.run_id)
            if own_state is None or (own_state.created_at, records[:1]) != expected:
                raise ConfigError(
                    f"The {state.kind} has no such run. Check that its journal= is the one "
                    "that is being inspected."
                )
        return runtime

    async def _load_options(self, run: LoadedRun) -> dict[str, Any]:
        load = self._load_context
        return {"context": await call_hook(load, run.state)} if load else {}

    async def _start_resume(self, run: LoadedRun, options: dict[str, Any]) -> None:
        runtime, run_id = await self._get_runtime(run, "resume_stream"), run.state.run_id
        options = options | await self._load_options(run)
        accepted = asyncio.get_running_loop().create_future()
        edit_count = len(options.get("arguments", ()))

        async def execute_run() -> None:
            nonlocal edit_count
            try:
                async with runtime.resume_stream(run_id, **options) as events:
                    async for event in events:
                        # Edited arguments are validated after the claim, and may be rejected.
                        edit_count -= isinstance(_unwrap_event(event), ApprovalDecided)
                        if edit_count <= 0 and not accepted.done():
                            accepted.set_result(None)
                    await events.result()
            except Exception as error:
                if not accepted.done():
                    raise
                if not isinstance(error, RunCancelled):
                    exc_info = None if isinstance(error, AgentsKitError) else error
                    logger.error("The run %r failed: %s", run_id, error, exc_info=exc_info)

        task = self._create_task(execute_run())
        await asyncio.wait([task, accepted], return_when=asyncio.FIRST_COMPLETED)
        if not accepted.done():
            task.result()

    def _create_task[T](self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def _add_decision(
    options: dict[str, Any], decision: Decision, call: PendingCall, kind: str
) -> None:
    text = decision.value or ""
    if decision.kind == "approve":
        options.setdefault("approve", []).append(call.id)
        if decision.value is not None:
            options.setdefault("arguments", {})[call.id] = _parse_json(text, "arguments")
    elif decision.kind == "deny":
        options.setdefault("deny", {})[call.id] = text
    elif decision.kind == "error":
        if not call.name:
            raise ConfigError("A pipeline's node cannot be given an error. Deny it instead.")
        options.setdefault("results", {})[call.id] = ToolError(text)
    else:
        # A workflow's step has a typed result. A tool's JSON text reaches the model unchanged.
        result: Any = text
        if kind == "workflow":
            with suppress(ValueError, RecursionError):
                result = json.loads(text)
        options.setdefault("results", {})[call.id] = result


def _parse_json(text: str, name: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"Cannot read the {name} as JSON: {error}.") from None


def _unwrap_event(event: object) -> object:
    """The event inside any `Delegated` wrappers."""
    return _unwrap_event(event.event) if isinstance(event, Delegated) else event


def _encode_report(report: UndoReport) -> dict[str, Any]:
    entries = [
        {
            "id": entry.id,
            "name": entry.name,
            "arguments": format_arguments(entry.arguments),
            "status": entry.status,
            "detail": entry.detail,
        }
        for entry in report.entries
    ]
    return {"entries": entries, "digest": hashlib.sha256(json.dumps(entries).encode()).hexdigest()}
