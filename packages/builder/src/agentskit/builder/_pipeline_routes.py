"""The part of the API that an editor uses. Docstrings appear in the OpenAPI document."""

import re
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header, Path, Query, Response

from agentskit.flow import Catalog, Pipeline, PipelineError, dumps, loads

from . import _pipelines
from ._database import Connection, Database
from ._export import as_python
from ._rows import page
from ._schemas import (
    Cursor,
    Draft,
    Import,
    Imported,
    Limit,
    Offer,
    Page,
    PipelineSummary,
    Problem,
    Revision,
    Saved,
    SkillOffer,
    Template,
    ToolOffer,
    Validation,
)
from ._templates import templates

_FILES = {
    "yaml": ("yaml", "application/yaml"),
    "json": ("json", "application/json"),
    "python": ("py", "text/x-python"),
}
_A_FILE: dict[int | str, dict[str, Any]] = {200: {"content": {t: {} for _, t in _FILES.values()}}}

Format = Literal["yaml", "json", "python"]


def pipeline_routes(database: Database, catalog: Catalog) -> APIRouter:
    """The routes. Those that only compute are plain functions, which FastAPI runs in threads."""
    routes = APIRouter(tags=["pipelines"])

    def check(draft: Pipeline) -> None:
        # A blank canvas can be saved, though not run.
        if problems := [
            each for each in _pipelines.problems(catalog, draft) if each.code != "empty"
        ]:
            raise PipelineError(problems)

    def as_file(pipeline: Pipeline, format: Format) -> Response:
        suffix, media_type = _FILES[format]
        text = as_python(pipeline, catalog) if format == "python" else dumps(pipeline, format)
        stem = "_".join([*re.findall(r"[a-z0-9]+", pipeline.name.lower())[:8], "pipeline"])
        headers = {"Content-Disposition": f'attachment; filename="{stem}.{suffix}"'}
        return Response(text, headers=headers, media_type=media_type)

    @routes.get("/catalog")
    async def read_catalog() -> Offer:
        """The models, tools and skills that nodes may use."""
        return Offer(
            models=[*catalog.models],
            default_model=catalog.default_model,
            tools=[*map(ToolOffer.model_validate, catalog.tools.values())],
            skills=[*map(SkillOffer.model_validate, catalog.skills.values())],
        )

    @routes.get("/templates")
    def list_templates() -> list[Template]:
        """Pipelines to start from."""
        return templates()

    @routes.post("/validate")
    def validate(draft: Draft) -> Validation:
        """Find what keeps a draft from running."""
        problems = [*map(Problem.model_validate, _pipelines.problems(catalog, draft))]
        return Validation(valid=not problems, problems=problems)

    @routes.post("/import")
    def import_file(file: Import) -> Imported:
        """Read a pipeline file. Nothing is saved."""
        pipeline = loads(file.content, check=False)
        return Imported(pipeline=pipeline, **dict(validate(Draft(**dict(pipeline)))))

    @routes.post("/export", response_class=Response, responses=_A_FILE)
    def export_draft(draft: Draft, format: Format = "yaml") -> Response:
        """A draft as a file."""
        return as_file(draft, format)

    @routes.post("/pipelines", status_code=201)
    async def create_pipeline(
        draft: Draft, idempotency_key: Annotated[str | None, Header(max_length=256)] = None
    ) -> Saved:
        """Save a new pipeline. A retry with the same `Idempotency-Key` creates no second one."""
        check(draft)
        return await database.write(_pipelines.create, draft, idempotency_key)

    @routes.get("/pipelines")
    async def list_pipelines(limit: Limit = 50, cursor: Cursor = None) -> Page[PipelineSummary]:
        """Pipelines, most recently saved first."""
        return await database.read(page, PipelineSummary, "pipelines", {}, limit, cursor)

    @routes.get("/pipelines/{id}")
    async def read_pipeline(id: str) -> Saved:
        """A pipeline's current revision."""
        return await database.read(_pipelines.read, id)

    @routes.put("/pipelines/{id}")
    async def update_pipeline(id: str, draft: Saved) -> Saved:
        """Save the next revision. A stale `revision` gets 409, and changes nothing."""
        check(draft)
        return await database.write(_pipelines.update, id, draft)

    @routes.delete("/pipelines/{id}", status_code=204)
    async def delete_pipeline(id: str, revision: Annotated[int | None, Query()] = None) -> None:
        """Delete a pipeline, if it is still at `revision`. Its executions stay."""
        await database.write(_pipelines.delete, id, revision)

    @routes.get("/pipelines/{id}/revisions")
    async def list_revisions(id: str, limit: Limit = 50, cursor: Cursor = None) -> Page[Revision]:
        """Every save of a pipeline."""

        def revisions(db: Connection) -> Page[Revision]:
            _pipelines.revision_of(db, id)
            return page(db, Revision, "revisions", {"pipeline_id": id}, limit, cursor, "revision")

        return await database.read(revisions)

    @routes.get("/pipelines/{id}/revisions/{revision}")
    async def read_revision(id: str, revision: Annotated[int, Path(ge=1, lt=2**53)]) -> Saved:
        """An earlier revision. To restore it, save it with the current `revision`."""
        return await database.read(_pipelines.read, id, revision)

    @routes.get("/pipelines/{id}/export", response_class=Response, responses=_A_FILE)
    async def export_pipeline(id: str, format: Format = "yaml") -> Response:
        """A pipeline's current revision as a file."""
        return await database.read(lambda db: as_file(_pipelines.read(db, id), format))

    return routes
