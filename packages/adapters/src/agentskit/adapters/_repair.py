"""Changes a refused request so that it can be sent again."""

import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from agentskit.core import BadRequestError, ProviderError, Request, ServerError

from ._attachments import get_attachment_ids
from ._dialects.base import Dialect
from ._dialects.state import ConversationState

logger = logging.getLogger("agentskit")

_STALE_SIGNATURE = r"(?i)signature|encrypted.content|reasoning|bound to a different"
_UNSUPPORTED_SETTING = r"(?i)unsupported|not support|deprecated|only \S+ is allowed"
_INVALID_ATTACHMENT = (
    r"(?i)image|audio|\b(pdfs?|files?|documents?|vision|download\w*|mime|mimetype)\b"
    r"|\b(file|mime|media)[_ ](data|url|uri|type)|input_file|multi-?modal"
    r"|too much media|content must be a string|contains an invalid argument"
)
# Ollama and llama.cpp report a model without vision with the status 500.
_UNSUPPORTED_MODALITY = r"(?i)(image|audio) input|multi-?modal|(decode|process|load)\w* image"
_TOO_MANY_ATTACHMENTS = (
    r"(?i)too (many images|much media)|(at most|up to|maximum of|more than) \d+ image"
    r"|number of images"
)
_MAX_SINGLE_OMISSIONS = 4


class RequestRepairer:
    """Repairs one request, and updates its `state`. Each repair is tried at most once."""

    def __init__(self, dialect: Dialect, request: Request, state: ConversationState) -> None:
        self.request = request
        self._dialect = dialect
        self._state = state
        self._omissions: Iterator[frozenset[str]] | None = None

    def repair(self, error: ProviderError) -> bool:
        """Remove the likely cause of `error`, and return whether anything has changed."""
        text = str(error)
        if isinstance(error, BadRequestError):
            return (
                self._remove_sampling_setting(text)
                or (bool(re.search(_STALE_SIGNATURE, text)) and self._remove_signatures())
                or (bool(re.search(_INVALID_ATTACHMENT, text)) and self._omit_attachments(error))
            )
        if error.status == 413 or (
            isinstance(error, ServerError) and re.search(_UNSUPPORTED_MODALITY, text)
        ):
            return self._omit_attachments(error)
        return False

    def _remove_sampling_setting(self, error_text: str) -> bool:
        """A deployment's name does not identify its model, so no profile may apply to it."""
        settings = self.request.settings
        for name in ("temperature", "top_p"):
            is_named = name in error_text and re.search(_UNSUPPORTED_SETTING, error_text)
            if is_named and getattr(settings, name) is not None:
                logger.warning(
                    "Asking %s again without %s, which it refused. Remove that setting to save "
                    "a request.",
                    self._dialect.label,
                    name,
                )
                changes: dict[str, Any] = {name: None}
                self.request = replace(self.request, settings=replace(settings, **changes))
                return True
        return False

    def _remove_signatures(self) -> bool:
        """A signature can be bound to a model or an account, which the adapter cannot check."""
        messages = list(map(self._dialect.remove_signatures, self.request.messages))
        if messages == list(self.request.messages):
            return False
        self.request = replace(self.request, messages=messages)
        self._state.signature_epoch += 1
        return True

    def _omit_attachments(self, error: ProviderError) -> bool:
        self._omissions = self._omissions or self._iter_omissions(error)
        if (omitted_ids := next(self._omissions, None)) is None:
            return False
        self._state.omitted_attachments = omitted_ids
        logger.warning("Asking %s again with an attachment omitted. %s", self._dialect.label, error)
        return True

    def _iter_omissions(self, error: ProviderError) -> Iterator[frozenset[str]]:
        """The sets of attachments to try omitting, smallest first. Errors rarely name one."""
        ids: list[str] = []
        accepted_count = 0  # The attachments before a reply were part of an accepted request.
        previous_ids = self._state.omitted_attachments
        for message in self.request.messages:
            ids += [item for item in get_attachment_ids(message) if item not in previous_ids]
            if message.role == "assistant":
                accepted_count = len(ids)
        if error.status == 413 or re.search(_TOO_MANY_ATTACHMENTS, str(error)):
            # The limit is on the total, so the oldest half of what remains is omitted each time.
            kept_counts = [len(ids) >> shift for shift in range(1, len(ids).bit_length() + 1)]
            candidates = [ids[: len(ids) - kept_count] for kept_count in kept_counts]
        else:
            new_ids, old_ids = ids[accepted_count:], ids[:accepted_count]
            singles = [[item] for item in reversed((new_ids or ids)[-_MAX_SINGLE_OMISSIONS:])]
            candidates = [*singles, new_ids, old_ids, ids]
        for candidate in dict.fromkeys(map(frozenset, filter(None, candidates))):
            yield previous_ids | candidate
