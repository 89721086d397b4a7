"""Serves the chat page: its sources as they are written, and the compiled Markdown renderer."""

from collections.abc import Awaitable, Callable
from hashlib import sha256
from html import escape
from os import PathLike
from pathlib import Path

from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, Response
from starlette.routing import Route

PAGE_DIRECTORY = Path(__file__).with_name("page")
RENDERER_DIRECTORY = Path(__file__).with_name("static")  # Missing if installed without Node.js.
_MEDIA_TYPES = {  # Windows' own table is often wrong.
    ".css": "text/css",
    ".js": "text/javascript",
    ".txt": "text/plain",
    ".woff2": "font/woff2",
}
_HEADERS = {
    # Nothing comes from another site, no text can become markup, and no site may frame the page
    # to trick a click on Approve. KaTeX sizes some symbols with a style attribute.
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; style-src-attr 'unsafe-inline'; "
        "connect-src 'self'; font-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'self'; require-trusted-types-for 'script'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-cache",
}


def create_page_routes(
    title: str,
    stylesheet: str | PathLike[str] | None,
    max_body: int,
    get_user_id: Callable[[Request], Awaitable[str]],
) -> list[Route]:
    """The routes of the page. `stylesheet` is applied after its own."""

    def get_index(_: Request) -> Response:
        html = (PAGE_DIRECTORY / "index.html").read_text("utf-8")
        html = html.replace("{max_body}", str(max_body)).replace("{title}", escape(title))
        return HTMLResponse(html, headers=_HEADERS)

    def get_theme(_: Request) -> Response:
        css = Path(stylesheet).read_bytes() if stylesheet else b""
        return Response(css, headers=_HEADERS, media_type="text/css")

    async def get_session(request: Request) -> Response:
        # The page stores drafts under this key. It is a digest, since an id may be confidential.
        user_id = await get_user_id(request)
        user_key = user_id and sha256(user_id.encode(errors="surrogatepass")).hexdigest()
        return JSONResponse({"userKey": user_key}, headers={"cache-control": "no-store"})

    return [
        Route("/", get_index),
        Route("/page/session", get_session),
        Route("/page/theme.css", get_theme),
        Route("/page/markdown/{name}", lambda request: _serve_file(RENDERER_DIRECTORY, request)),
        Route("/page/{name}", lambda request: _serve_file(PAGE_DIRECTORY, request)),
    ]


def _serve_file(directory: Path, request: Request) -> Response:
    for file in directory.glob("*"):
        if file.name == request.path_params["name"] and file.suffix in _MEDIA_TYPES:
            return FileResponse(file, headers=_HEADERS, media_type=_MEDIA_TYPES[file.suffix])
    return Response("Not Found", 404)
