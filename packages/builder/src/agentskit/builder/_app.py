"""The server's parts, put together."""

import os
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from pydantic.alias_generators import to_camel

from agentskit.core import ConfigError, Observer, Usage
from agentskit.core.threads import run_in_thread
from agentskit.flow import Catalog
from agentskit.memory import SQLiteJournal
from agentskit.observability import price
from agentskit.web import Protection

from ._database import Database
from ._errors import DOCUMENTED, handle_errors
from ._execution_routes import execution_routes
from ._executions import Executions
from ._executor import Executor, InProcess
from ._page import create_page_app, with_browser_policy
from ._pipeline_routes import pipeline_routes
from ._projection import Pricing

MAX_BODY = 8 * 1024 * 1024


def create_app(
    catalog: Catalog,
    db: str | os.PathLike[str] = "builder.db",
    *,
    token: str | None = None,
    pricing: Pricing = price,
    observers: Sequence[Observer] = (),
    executor: Executor | None = None,
) -> FastAPI:
    """The API and the page as an ASGI app, for one process. Its lifespan opens the database.

    Args:
        catalog: The only models, tools and skills that pipelines can use.
        token: What callers must present. Without one, only this machine is answered.
        pricing: The US dollars that one reply costs, or `None` if that is unknown.
        observers: Watch the agents of the default executor.
        executor: Where executions run. By default in this process, with a journal in `db`.
    """
    if token is not None and not re.fullmatch(r"[\w.~+/=-]{16,}", token, re.ASCII):
        raise ConfigError("A token needs 16 or more letters, digits or any of ._~+/=-")
    database = Database(db)
    journal = SQLiteJournal(database.path)
    executor = executor or InProcess(catalog, journal, observers)
    executions = Executions(database, catalog, executor, pricing)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            await database.open()
            for close in (database.close, journal.aclose, executions.stop):
                stack.push_async_callback(close)
            # Prices load on first use, which would otherwise stall every stream.
            await run_in_thread(pricing, catalog.default_model, Usage())
            await executions.recover()
            yield

    app = FastAPI(
        title="AgentsKit builder",
        version=version("agentskit-builder"),
        lifespan=lifespan,
        docs_url=None,  # Both viewers load their code from another site.
        redoc_url=None,
        responses=DOCUMENTED,
        generate_unique_id_function=lambda route: to_camel(route.name),
    )
    app.include_router(pipeline_routes(database, catalog), prefix="/api")
    app.include_router(execution_routes(database, catalog, executions), prefix="/api")
    app.router.default = create_page_app("index.html", app.router.default)
    app.add_middleware(Protection, token=token, max_body=MAX_BODY)
    app.add_middleware(with_browser_policy)
    app.state.close_streams = executions.readers.close
    app.state.token = token
    handle_errors(app)
    return app
