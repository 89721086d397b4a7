"""The activity that runs any registered operation on a worker, with the user's real objects."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from temporalio import activity
from temporalio.common import RawValue

from agentskit.core import AgentsKitError, ConfigError, Event, ReasoningDelta, TextDelta
from agentskit.core.steps import logger
from agentskit.runtime.durable import OPERATIONS, OperationScope, hold_attempt

from ._connection import Connection
from ._live import LivePublisher
from ._names import OPERATION_ACTIVITY_PREFIX
from ._payloads import decode_payload, encode_payload
from ._programs import ProgramRegistry
from ._redelivery import Redelivery
from ._rpc import fetch_input
from ._state import ActivityContext

HEARTBEAT_INTERVAL_SECONDS = 1.0  # A cancellation arrives only in the response to a heartbeat.


def create_activity(
    programs: ProgramRegistry,
    connection: Connection,
    publisher: LivePublisher | None,
    redelivery: Redelivery,
) -> Callable[..., Any]:
    """The activity for one task queue. It returns errors as values, so only a lost attempt fails.

    Its result says whether the operation started, and holds its merged deltas and its outcome.
    """

    async def create_scope(
        context: ActivityContext, deltas: dict[type, list[str]]
    ) -> OperationScope[Any]:
        info, invocation = activity.info(), context.invocation
        chain = programs.get_cached(context.definition_digest, context.path)
        if chain is None:
            definition = None
            if context.definition_digest and info.workflow_id:
                raw = await fetch_input(activity.client(), info.workflow_id, info.workflow_run_id)
                definition = decode_payload(raw).definition
            chain = programs.resolve(definition, context.path)
        publish = publisher and invocation.is_live and publisher.bind(context, info.attempt)

        async def emit(event: Event) -> None:
            if isinstance(event, TextDelta | ReasoningDelta):
                deltas.setdefault(type(event), []).append(event.text)
            if publish:
                publish(event)

        *ancestors, target = (program.target for program in chain)
        options = {"context": await connection.resolve_context(invocation.identity)}
        return OperationScope(
            target, tuple(ancestors), context.info, options, emit, is_live=bool(publish)
        )

    async def execute_operation(name: str, payload: RawValue) -> RawValue:
        has_started = False
        deltas: dict[type, list[str]] = {}
        try:
            if name not in OPERATIONS:
                raise ConfigError(f"This worker has no operation {name!r}. Upgrade it.")
            args, context = decode_payload(payload)
            scope = await create_scope(context, deltas)
            has_started = True
            with hold_attempt(context.attempt_id) if context.attempt_id else nullcontext():
                outcome = await OPERATIONS[name].function(scope, *args)
            merged = [cls(text) for cls, texts in deltas.items() if (text := "".join(texts))]
            return encode_payload((True, tuple(merged), outcome))
        except Exception as error:
            if not isinstance(error, AgentsKitError):
                logger.exception("The operation %r failed.", name)
            return encode_payload((has_started, (), error))

    @activity.defn(dynamic=True)
    async def run_operation(payloads: Sequence[RawValue]) -> RawValue:
        loop, info = asyncio.get_running_loop(), activity.info()
        if result := redelivery.get_result(info):
            return result

        timer: asyncio.TimerHandle

        def send_heartbeat() -> None:
            nonlocal timer
            activity.heartbeat()
            timer = loop.call_later(HEARTBEAT_INTERVAL_SECONDS, send_heartbeat)

        timer = loop.call_later(HEARTBEAT_INTERVAL_SECONDS, send_heartbeat)
        try:
            name = info.activity_type.removeprefix(OPERATION_ACTIVITY_PREFIX)
            result = await execute_operation(name, payloads[0])
        finally:
            timer.cancel()
        redelivery.add_result(info, result)
        return result

    return run_operation
