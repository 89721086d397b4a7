"""Serving the pages of the editor and the inspector."""

from pathlib import Path

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agentskit import web

STATIC = Path(__file__).with_name("static")
RENDERER_DIRECTORY = Path(web.__file__).with_name("static")  # The shared Markdown renderer.

NO_PAGE = (
    "The page was not built when agentskit-builder was installed. That needs npm and "
    "Node.js 26 or later. Install them and reinstall the package; in a clone, "
    "`uv sync -v --reinstall-package agentskit-builder` does so and shows any error. "
    "The API works without the page: see /openapi.json."
)


_POLICY = {
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; font-src 'self' data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


def with_browser_policy(app: ASGIApp) -> ASGIApp:
    """Middleware that lets a browser load nothing from elsewhere, and no other site frame us."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_POLICY)
            await send(message)

        await app(scope, receive, send_with_policy)

    return guarded


def create_page_app(page_name: str, not_found: ASGIApp) -> ASGIApp:
    """The app for paths that no route has: a built file, or the HTML file `page_name`.

    That page has its own routes. The app may be mounted under a prefix.
    """
    files = StaticFiles(directory=STATIC, check_dir=False)
    renderer_files = StaticFiles(directory=RENDERER_DIRECTORY, check_dir=False)

    async def serve_page(scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        if scope["type"] != "http" or path.startswith("/api/"):
            return await not_found(scope, receive, send)
        if not (STATIC / page_name).is_file():
            return await PlainTextResponse(NO_PAGE)(scope, receive, send)
        scope = {**scope, "path": path, "root_path": ""}
        if path.startswith("/markdown/") and RENDERER_DIRECTORY.is_dir():
            renderer_scope = {**scope, "path": path.removeprefix("/markdown")}
            return await renderer_files(renderer_scope, receive, send)
        try:
            return await files(scope, receive, send)
        except HTTPException:
            if Path(path).suffix:
                raise
        return await files({**scope, "path": f"/{page_name}"}, receive, send)

    return serve_page
