"""How a refusal becomes a response. Past the checks of `Protection`, its body is `Error`."""

from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from agentskit.core import AgentsKitError, ConfigError, ConflictError, StorageError
from agentskit.flow import PipelineError
from agentskit.runtime import Blocked

from ._schemas import Error, Problem


class NotFound(AgentsKitError):
    """There is no such pipeline, revision or execution."""


class Forbidden(AgentsKitError):
    """The user may not change this run."""


class Busy(AgentsKitError):
    """Too many executions are waiting to run."""


class StaleRevision(ConflictError):
    """A pipeline was saved by someone else since it was loaded."""

    def __init__(
        self,
        revision: int,
        advice: str = "nothing was changed. Load that revision, or send your draft again with it "
        "to replace the other changes",
    ) -> None:
        super().__init__(f"The pipeline is now at revision {revision}, so {advice}.")
        self.revision = revision


_STATUSES = {
    Forbidden: 403,
    NotFound: 404,
    ConflictError: 409,
    PipelineError: 422,
    ConfigError: 422,
    Blocked: 422,
    Busy: 429,
    StorageError: 503,
}

DOCUMENTED: dict[int | str, dict[str, Any]] = {
    **{status: {"model": Error} for status in (400, *_STATUSES.values())},
    **{status: {"content": {"text/plain": {}}} for status in (401, 403, 413)},
}


def _refusal(status: int, message: str, headers: Any = None, **details: Any) -> Response:
    # A message may quote the request, and JSON can smuggle in what UTF-8 cannot hold.
    body = Error(error=message.encode("utf-8", "replace").decode(), **details)
    return Response(body.model_dump_json(), status, headers, "application/json")


def handle_errors(app: FastAPI) -> None:
    """Teach `app` our errors."""
    for kind in (*_STATUSES, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _respond)


async def _respond(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _refusal(error.status_code, error.detail, error.headers)
    if isinstance(error, RequestValidationError):
        problems = [_problem(mistake, error.body) for mistake in error.errors()[:100]]
        return _refusal(422, problems[0].message, problems=problems)
    status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
    details = {
        name: getattr(error, name) for name in ("problems", "revision") if name in vars(error)
    }
    return _refusal(status, str(error), **details)


def _problem(mistake: Any, body: Any) -> Problem:
    source, *path = mistake["loc"]
    message = f"{'.'.join(map(str, path)) or source}: {mistake['msg']}."
    if isinstance(body, bytes):
        message = "Send a JSON object, with the header Content-Type: application/json."
    nodes, edges = [], []
    match path:
        case ["nodes", int(index), _, *_] if isinstance(id := body["nodes"][index].get("id"), str):
            nodes.append(id.encode("utf-8", "replace").decode())
        case ["edges", int(index), *_]:
            edges.append(index)
    return Problem(code="bad_field", message=message, nodes=nodes, edges=edges)
