"""Chat with an agent in a terminal: a whole Textual app, and the widgets that it is made of."""

from ._app import ChatApp
from ._approval import ApprovalPrompt
from ._composer import Composer
from ._status import StatusLine
from ._transcript import Transcript
from ._view import ChatView

__all__ = ["ApprovalPrompt", "ChatApp", "ChatView", "Composer", "StatusLine", "Transcript"]
