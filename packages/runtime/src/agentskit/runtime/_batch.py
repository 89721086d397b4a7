"""Running many tasks with bounded concurrency, so that a repeated batch resumes."""

import asyncio
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypedDict, Unpack

from agentskit.core import ConfigError, ConflictError, Message, RunResult, Task

from .durable import check_option_names, create_start_event

LEASE_POLL_SECONDS = 0.5


class BatchOptions(TypedDict, total=False):
    """The options of `run` that a batch passes to each of its runs."""

    context: Any
    metadata: Mapping[str, str]


class BatchRunner[Output]:
    """Adds `run_batch` to a runtime."""

    def _check_contexts(self, context: Any) -> None:
        """Raise `ConfigError` if the runtime declares a type that `context` does not fit."""

    async def run_batch(
        self,
        tasks: Iterable[Task],
        /,
        *,
        concurrency: int = 8,
        batch_id: str | None = None,
        progress: bool | Callable[[int, int, int], object] | None = None,
        **options: Unpack[BatchOptions],
    ) -> list[RunResult[Output] | Exception]:
        """Run each task. The results are in order, with an exception for each run that failed.

        Args:
            concurrency: The maximum number of runs at a time.
            batch_id: Makes the batch resumable, given a journal. Under the same id, a completed
                task returns its stored result and an unfinished one continues. Tasks are matched
                by content, so they may be added, removed or reordered.
            progress: Whether to show a progress bar on standard error; by default, if that is a
                terminal. Or a function of the finished, failed and total counts.
        """
        from ._progress import ProgressBar

        check_option_names(options, "run_batch", BatchOptions)
        if isinstance(tasks, str | Message | Mapping) or not isinstance(tasks, Iterable):
            raise ConfigError(f"tasks must be a list of tasks, not a {type(tasks).__name__}.")
        if not isinstance(concurrency, int) or concurrency < 1:
            raise ConfigError(f"concurrency={concurrency!r} must be an integer of at least 1.")
        if batch_id is not None and getattr(self, "journal", True) is None:
            raise ConfigError("batch_id= needs a journal to resume from. Pass Agent(journal=...).")
        self._check_contexts(options.get("context"))
        tasks = list(tasks)
        _validate_tasks(tasks, options)
        run_ids = [None] * len(tasks) if batch_id is None else _create_run_ids(batch_id, tasks)
        if progress is None:
            progress = bool(sys.stderr and sys.stderr.isatty())
        bar = ProgressBar() if progress is True else None
        report_progress = progress if callable(progress) else bar and bar.update
        results: dict[int, RunResult[Output] | Exception] = {}
        queue, failed_count = enumerate(zip(tasks, run_ids, strict=True)), 0

        async def process_queue() -> None:
            nonlocal failed_count
            for index, (task, run_id) in queue:
                try:
                    results[index] = await _run_task(self, task, run_id, options)
                except Exception as error:
                    results[index] = error
                    failed_count += 1
                if report_progress:
                    report_progress(len(results), failed_count, len(run_ids))
                await asyncio.sleep(0)  # A run that never suspends must not block the loop.

        try:
            if bar and tasks:
                bar.update(0, 0, len(tasks))
            async with asyncio.TaskGroup() as group:
                for _ in range(min(concurrency, len(tasks))):
                    group.create_task(process_queue())
        except ExceptionGroup as errors:  # `progress` has raised.
            raise errors.exceptions[0] from None
        finally:
            if bar:
                bar.close()
        return [results[index] for index in range(len(tasks))]


async def _run_task(runtime: Any, task: Task, run_id: str | None, options: BatchOptions) -> Any:
    """Run or continue `task`. If another process holds its run, wait for the lease to end."""
    journal, was_released = getattr(runtime, "journal", None), False
    while True:
        try:
            return await runtime.run(task, run_id=run_id, **options)
        except ConflictError:
            if not (journal and run_id):
                raise
            state, _ = await journal.load(run_id)
            if state and state.status == "running" and state.lease_until > time.time():
                await asyncio.sleep(min(LEASE_POLL_SECONDS, state.lease_until - time.time()))
            elif was_released:
                raise
            else:  # The lease may have ended since the conflict.
                was_released = True


def _validate_tasks(tasks: Sequence[Task], options: BatchOptions) -> None:
    create_start_event("", options)
    for index, task in enumerate(tasks):
        if not isinstance(task, str):
            try:
                create_start_event(task, {})
            except ConfigError as error:
                raise ConfigError(f"tasks[{index}] is a {type(task).__name__}. {error}") from None


def _create_run_ids(batch_id: str, tasks: Sequence[Task]) -> list[str]:
    """`<batch_id>-<digest of the task>-<occurrence>`. Stored runs depend on this format."""
    from hashlib import sha256

    from agentskit.core import codec

    run_ids, occurrences = [], Counter[str]()
    for task in tasks:
        if not isinstance(task, str):
            messages = [task] if isinstance(task, Message) else task
            task = repr([{**codec.encode(message), "v": None} for message in messages])
        digest = sha256(task.encode(errors="surrogatepass")).hexdigest()[:24]
        occurrences[digest] += 1
        run_ids.append(f"{batch_id}-{digest}-{occurrences[digest]}")
    return run_ids
