"""The part of the API that runs pipelines. Docstrings appear in the OpenAPI document."""

from typing import Annotated

from fastapi import APIRouter, Header, Query, Response
from fastapi.responses import StreamingResponse

from agentskit.core import ConfigError, ConflictError
from agentskit.flow import Catalog
from agentskit.runtime.durable import parse_decisions

from . import _records
from ._database import Database
from ._executions import Executions
from ._metrics import metrics
from ._reruns import preview_rerun
from ._rows import page
from ._schemas import (
    Answer,
    Cursor,
    Execution,
    ExecutionSummary,
    Limit,
    Metrics,
    Page,
    Rerun,
    RerunPreview,
    Start,
    Status,
)

OfPipeline = Annotated[str | None, Query(alias="pipelineId")]


def execution_routes(database: Database, catalog: Catalog, executions: Executions) -> APIRouter:
    """The routes."""
    routes = APIRouter(tags=["executions"])

    @routes.post("/executions", status_code=201)
    async def start_execution(start: Start) -> Execution:
        """Run a pipeline in the background."""
        return await executions.start(start.pipeline_id, start.input, start.revision)

    @routes.get("/executions")
    async def list_executions(
        pipeline_id: OfPipeline = None,
        status: Status | None = None,
        denied: bool | None = None,
        limit: Limit = 50,
        cursor: Cursor = None,
    ) -> Page[ExecutionSummary]:
        """Executions, newest first."""
        filters = {"pipeline_id": pipeline_id, "status": status, "denied": denied}
        return await database.read(page, ExecutionSummary, "executions", filters, limit, cursor)

    @routes.get("/executions/metrics")
    async def read_metrics(
        pipeline_id: OfPipeline = None,
        days: Annotated[int, Query(ge=1, le=366)] = 30,
        utc_offset: Annotated[int, Query(alias="utcOffset", ge=-840, le=840)] = 0,
    ) -> Metrics:
        """Success rate, tokens, cost and latency. `utcOffset` is in minutes east of UTC."""
        return await database.read(metrics, pipeline_id, days, utc_offset)

    @routes.get("/executions/{id}")
    async def read_execution(id: str) -> Execution:
        """An execution, with each node's result."""
        return (await database.read(_records.read, id)).shown()

    @routes.delete("/executions/{id}", status_code=204)
    async def delete_execution(id: str) -> None:
        """Delete a finished execution, with its texts and events. It leaves the metrics too."""
        await executions.delete(id)

    @routes.get(
        "/executions/{id}/stream",
        response_class=Response,
        responses={200: {"content": {"text/event-stream": {}}}, 204: {"description": "No more"}},
    )
    async def stream_execution(
        id: str,
        last_event_id: Annotated[int | None, Header(ge=0, lt=2**53)] = None,
        after: Annotated[int, Query(ge=0, lt=2**53)] = 0,
    ) -> Response:
        """Server-sent events, from the one after `Last-Event-ID` or `after`, to the last."""
        after = after if last_event_id is None else last_event_id
        frames, _, ended = await database.read(_records.events, id, after)
        if ended and not frames:
            return Response(status_code=204)  # the only answer that stops an EventSource
        return StreamingResponse(
            executions.readers.follow(id, after),
            media_type="text/event-stream",
            headers={"X-Accel-Buffering": "no"},
        )

    @routes.post("/executions/{id}/approve")
    async def decide(id: str, answer: Answer | None = None) -> Execution:
        """Approve or deny what waits, and go on."""
        try:
            decisions = parse_decisions(dict(answer or Answer()))
        except ConfigError as error:  # One id has two decisions.
            raise ConflictError(str(error)) from None
        return await executions.decide(id, decisions)

    @routes.post("/executions/{id}/cancel")
    async def cancel_execution(id: str) -> Execution:
        """Stop an unfinished execution. Completed nodes keep their results."""
        return await executions.cancel(id)

    @routes.post("/executions/{id}/rerun", status_code=201)
    async def rerun_execution(id: str, rerun: Rerun | None = None) -> Execution:
        """Run the current revision on the same input, reusing the results that still hold."""
        return await executions.rerun(id, rerun.revision if rerun else None)

    @routes.get("/executions/{id}/rerun")
    async def read_rerun_preview(id: str) -> RerunPreview:
        """What a re-run would use, and the effects that it may repeat. Nothing starts."""
        return await database.read(preview_rerun, catalog, id)

    return routes
