"""Chat with an AgentsKit agent over HTTP: AG-UI, the Vercel AI SDK and a small page."""

from ._app import ChatApp
from ._protection import MAX_BODY, Protection, is_loopback
from ._reply import public_message
from ._server import serve
from ._state import get_shared_state
from ._users import User, authenticate_user, call_hook

__all__ = [
    "MAX_BODY",
    "ChatApp",
    "Protection",
    "User",
    "authenticate_user",
    "call_hook",
    "get_shared_state",
    "is_loopback",
    "public_message",
    "serve",
]
