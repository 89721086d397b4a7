"""Workers and replayers, which run the same workflows on the same programs."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import Context
from datetime import timedelta
from typing import Any

from temporalio.worker import (
    Interceptor,
    Replayer,
    UnsandboxedWorkflowRunner,
    Worker,
    WorkflowInterceptorClassInput,
)

from agentskit.core import ConfigError, Event, Observer, RunInfo
from agentskit.core.steps import notify

from ._activities import HEARTBEAT_INTERVAL_SECONDS, create_activity
from ._attempts import create_worker_identity
from ._blobs import BlobWorkflow, require_closed
from ._connection import Connection
from ._index import IndexWorkflow
from ._live import LivePublisher
from ._names import get_queue_name
from ._programs import ProgramRegistry, WorkerContext, get_served_name
from ._redelivery import Redelivery
from ._undo_workflow import UndoWorkflow
from ._workflows import PausedWorkflow, RunningWorkflow, StoppedWorkflow

_DEFAULT_OPTIONS = {
    "graceful_shutdown_timeout": timedelta(seconds=30),
    "max_heartbeat_throttle_interval": timedelta(seconds=HEARTBEAT_INTERVAL_SECONDS),
    # An activity mostly waits for a model, and costs a task.
    "max_concurrent_activities": 500,
    # A dead worker delays each workflow that it had cached by this long.
    "sticky_queue_schedule_to_start_timeout": timedelta(seconds=5),
}


@asynccontextmanager
async def run_workers(
    connection: Connection, served: Sequence[Any], options: Mapping[str, Any]
) -> AsyncIterator[None]:
    """Poll one task queue for each of `served`, until the block ends."""
    names = [get_served_name(each) for each in served]
    if not names:
        raise ConfigError("Give the worker an Agent, a Flow, a workflow or a Catalog to serve.")
    if len(set(names)) < len(names):
        duplicate = max(names, key=names.count)
        raise ConfigError(f"Two things are served as {duplicate!r}. Give each its own name or id.")
    await connection.require_server()
    client, loop = await connection.get_client(), asyncio.get_running_loop()

    def notify_observers(observers: Sequence[Observer], event: Event, run: RunInfo) -> None:
        loop.call_soon_threadsafe(notify, observers, event, run, context=Context())

    if not options.keys() & {"deployment_config", "use_worker_versioning"}:
        # The SDK's default compiles every loaded module that has no cached bytecode, to hash it.
        options = {"build_id": "agentskit", **options}
    async with AsyncExitStack() as stack:
        redelivery, publisher = Redelivery(connection), None
        stack.push_async_callback(redelivery.aclose)
        if connection.redis:
            publisher = LivePublisher(connection.redis)
            stack.push_async_callback(publisher.aclose)
        workers, identity = [], create_worker_identity(options.get("identity"))
        for each, name in zip(served, names, strict=True):
            programs = ProgramRegistry(each, served)
            stack.push_async_callback(programs.aclose)
            context = WorkerContext(programs, connection, notify_observers)
            run_operation = create_activity(programs, connection, publisher, redelivery)
            workflow_options = _create_workflow_options(context, options.get("interceptors", ()))
            worker = Worker(
                client,
                task_queue=get_queue_name(connection.prefix, name),
                activities=[run_operation, require_closed],
                **{**_DEFAULT_OPTIONS, **options, **workflow_options, "identity": identity},
            )
            workers.append(await stack.enter_async_context(worker))
        # They shut down together, so that their grace periods overlap.
        stack.push_async_callback(lambda: asyncio.gather(*(each.shutdown() for each in workers)))
        yield


async def create_replayer(connection: Connection, served: Sequence[Any]) -> Replayer:
    """Temporal's replayer, set up as a worker would be for the first of `served`."""
    context = WorkerContext(ProgramRegistry(served[0], served), connection, lambda *_: None)
    converter = (await connection.get_client()).data_converter
    return Replayer(data_converter=converter, **_create_workflow_options(context, ()))


def _create_workflow_options(
    context: WorkerContext, interceptors: Sequence[Interceptor]
) -> dict[str, Any]:
    run_workflows = [RunningWorkflow, PausedWorkflow, StoppedWorkflow, UndoWorkflow]
    return {
        "workflows": [*run_workflows, BlobWorkflow, IndexWorkflow],
        # The sandbox would import every module again for each run, and a program does no I/O.
        "workflow_runner": UnsandboxedWorkflowRunner(),
        "interceptors": [*interceptors, _ContextInterceptor(context)],
    }


class _ContextInterceptor(Interceptor):
    """Gives workflows their worker's context, without a global that workers would share."""

    def __init__(self, context: WorkerContext) -> None:
        self._context = context

    def workflow_interceptor_class(self, input: WorkflowInterceptorClassInput) -> None:
        input.unsafe_extern_functions["agentskit"] = lambda: self._context
