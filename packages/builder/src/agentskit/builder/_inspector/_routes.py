"""The inspector's API, which only its own page uses."""

import asyncio
import json
import time
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query
from starlette.responses import Response

from agentskit.core import RunFailed
from agentskit.core.threads import run_in_thread
from agentskit.runtime.durable import get_status, get_task_text

from .._errors import Forbidden
from ._access import Access, AccessPolicy
from ._actions import RunActions
from ._content import MAX_TEXT_LENGTH, shorten_text
from ._listing import RunLister
from ._reader import LoadedRun, LRUCache, RunReader, encode_state
from ._schemas import Action, Export, Fork, Resume, RunFilter, SendMessage, SendSignal, Undo
from ._spans import sum_usage
from ._timeline import Timeline

MAX_REMEMBERED_REQUESTS = 1000
MAX_FIRST_PRICED_REPLIES = 200
MAX_TASK_LENGTH = 400


def create_router(
    reader: RunReader,
    lister: RunLister,
    actions: RunActions,
    policy: AccessPolicy,
    import_paths: Mapping[str, str],
) -> APIRouter:
    """Run ids travel in the query or the body, since they may contain any character."""
    router = APIRouter(prefix="/api")
    responses = LRUCache[tuple[str, str, int], asyncio.Task[Any]](MAX_REMEMBERED_REQUESTS)
    access_parameter = Depends(policy.authenticate_request)

    async def encode_run(run: LoadedRun, access: Access) -> dict[str, Any]:
        names = actions.list_actions(run)
        return encode_state(run.state) | {
            "task": shorten_text(get_task_text(run.stored.records), MAX_TASK_LENGTH),
            "pending": [*map(run.encode_call, run.pending)],
            "actions": names if names and await access.can_act(run.state) else [],
        }

    async def load_timeline(run_id: str, access: Access) -> tuple[LoadedRun, Timeline]:
        run, timeline = await access.load_run(reader, run_id), Timeline(reader)
        await timeline.add_run(run, get_status(run.state))
        return run, timeline

    async def load_writable_run(request: Action, access: Access) -> LoadedRun:
        run = await access.load_run(reader, request.run_id)
        if not await access.can_act(run.state):
            raise Forbidden("You may view this run, but not change it.")
        return run

    @router.get("/session")
    async def get_session(access: Access = access_parameter) -> Response:
        return _create_response({"userId": access.user.id, "names": actions.names})

    @router.get("/runs")
    async def list_runs(
        query: Annotated[RunFilter, Query()], access: Access = access_parameter
    ) -> Response:
        metadata = access.restrict_metadata(query.parse_metadata())
        if metadata is None:
            return _create_response({"items": [], "nextCursor": None})
        return _create_response(await lister.list_runs(query, metadata))

    @router.get("/inbox")
    async def list_inbox(
        query: Annotated[RunFilter, Query()], access: Access = access_parameter
    ) -> Response:
        metadata = access.restrict_metadata(query.parse_metadata())
        runs, cursor = ([], None) if metadata is None else await lister.list_inbox(query, metadata)
        items = [await encode_run(run, access) for run in runs]
        return _create_response({"items": items, "nextCursor": cursor})

    @router.get("/run")
    async def get_run(
        id: str,
        offset: Annotated[int, Query(ge=0)] = 0,
        first: bool = False,
        access: Access = access_parameter,
    ) -> Response:
        run, timeline = await load_timeline(id, access)
        state, log = run.state, run.stored.log
        # Pricing is most of a long run's first load, so it is left to the page's second request.
        has_prices = not first or len(log.replies) <= MAX_FIRST_PRICED_REPLIES
        failures = (each.error for each in reversed(log.records) if isinstance(each, RunFailed))
        failure = next(failures, None) if state.status == "failed" else None
        output = log.last_result.content if log.last_result and state.status == "completed" else ""
        details = {
            "tokens": state.usage.total_tokens or sum_usage(log.replies).total_tokens,
            "cost": await run_in_thread(reader.compute_run_cost, run) if has_prices else state.cost,
            "output": output[:MAX_TEXT_LENGTH],
            "error": failure and (str(failure) or type(failure).__name__),
            "forkOf": log.fork and log.fork["run_id"],
            "isUndone": log.is_undone(state.status),
            "hasRuntime": actions.find_runtime(state) is not None,
            "importPath": import_paths.get(state.name, ""),
            "now": time.time(),
        }
        body = (
            await encode_run(run, access) | details | await timeline.encode_rows(offset, has_prices)
        )
        return _create_response(body)

    @router.get("/step")
    async def get_step(id: str, key: str, access: Access = access_parameter) -> Response:
        _, timeline = await load_timeline(id, access)
        return _create_response(await run_in_thread(timeline.encode_details, key))

    def add_action_route(path: str, request_type: Any, method: Callable[..., Any]) -> None:
        @router.post(path)
        async def apply_action(
            request: request_type, access: Access = access_parameter
        ) -> Response:
            run = await load_writable_run(request, access)
            key = access.user.id, path, hash(request.model_dump_json())
            task = responses.get(key) if request.request_id else None
            if task is None or (task.done() and (task.cancelled() or task.exception())):
                task = responses.put(key, asyncio.create_task(method(run, request)))
            return _create_response(await asyncio.shield(task))

    add_action_route("/resume", Resume, actions.resume_run)
    add_action_route("/message", SendMessage, actions.send_message)
    add_action_route("/signal", SendSignal, actions.send_signal)
    add_action_route("/cancel", Action, actions.cancel_run)
    add_action_route("/fork", Fork, actions.fork_run)
    add_action_route("/undo", Undo, actions.undo_run)

    @router.post("/export")
    async def export_run(request: Export, access: Access = access_parameter) -> Response:
        name, content = await actions.export_run(await load_writable_run(request, access), request)
        headers = {"Content-Disposition": f'attachment; filename="{name}"'}
        return Response(content, headers=headers, media_type="application/zip")

    return router


def _create_response(body: object) -> Response:
    # Escaped as ASCII, since a journal's text may hold surrogates that UTF-8 cannot.
    return Response(json.dumps(body, separators=(",", ":")), media_type="application/json")
