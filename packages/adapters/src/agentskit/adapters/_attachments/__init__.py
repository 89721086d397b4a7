"""Attachments in the form that a model accepts. The stored message is never changed."""

import logging
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from agentskit.core import File, Image, Message, Part, Text, ToolResult

from .._profiles import ModelProfile

Attachment = Image | File

logger = logging.getLogger("agentskit")

_IDS_MEMO_KEY = "attachment ids"


class UnsupportedAttachmentError(Exception):
    """An attachment cannot be sent. The message is shown to the model in its place."""


def has_attachments(message: Message) -> bool:
    """Whether a user message or a tool result in `message` has an image or a file."""
    if message.role != "assistant":
        for part in message.parts:
            for item in part.parts if isinstance(part, ToolResult) else (part,):
                if isinstance(item, Attachment):
                    return True
    return False


def get_attachment_ids(message: Message) -> list[str]:
    """An id for each attachment of `message`, in order, that is the same in every process."""
    ids: list[str] | None = message.memo.get(_IDS_MEMO_KEY)
    if ids is None:
        from hashlib import sha256

        ids = []
        for context, attachment in _iter_attachments(message):
            # With its context, so that an attachment that is sent again is also tried again.
            digest = sha256(f"{context}\0{attachment.url}\0".encode(errors="replace"))
            digest.update(attachment.data)
            ids.append(digest.hexdigest()[:16])
        message.memo[_IDS_MEMO_KEY] = ids
    return ids


def omit_attachments(message: Message, omitted_ids: Collection[str]) -> Message:
    """`message` with a note in place of each attachment whose id is in `omitted_ids`."""
    flags = [attachment_id in omitted_ids for attachment_id in get_attachment_ids(message)]
    if not any(flags):
        return message
    memo_key = f"omitted {flags}"
    if memo_key not in message.memo:
        is_omitted = iter(flags)
        message.memo[memo_key] = _map_attachments(
            message,
            lambda part: (
                _create_note(part, "the provider refused it") if next(is_omitted) else part
            ),
        )
    result: Message = message.memo[memo_key]
    return result


def adapt_attachments(message: Message, profile: ModelProfile, label: str) -> Message:
    """`message` with each attachment converted for `profile`, or replaced with a note."""
    if not has_attachments(message):
        return message
    from .conversion import convert_attachment

    def adapt_attachment(attachment: Attachment) -> Text | Attachment:
        try:
            return convert_attachment(attachment, profile)
        except UnsupportedAttachmentError as error:
            logger.warning("An attachment is omitted from the request to %s: %s.", label, error)
            return _create_note(attachment, str(error))

    memo_key = f"attachments {hash(profile)}"
    if memo_key not in message.memo:
        message.memo[memo_key] = _map_attachments(message, adapt_attachment)
    result: Message = message.memo[memo_key]
    return result


def _iter_attachments(message: Message) -> Iterator[tuple[str, Attachment]]:
    """Each attachment, with the id of its tool call or the text of its message."""
    if message.role == "assistant":
        return
    for part in message.parts:
        if isinstance(part, ToolResult):
            for item in part.parts:
                if isinstance(item, Attachment):
                    yield part.call_id, item
        elif isinstance(part, Attachment):
            yield message.text, part


def _map_attachments(
    message: Message, function: Callable[[Attachment], Text | Attachment]
) -> Message:
    def map_part(part: Part) -> Part:
        if isinstance(part, ToolResult):
            items = [
                function(item) if isinstance(item, Attachment) else item for item in part.parts
            ]
            return replace(part, parts=tuple(items))
        return function(part) if isinstance(part, Attachment) else part

    return Message(message.role, tuple(map(map_part, message.parts)))


def _create_note(attachment: Attachment, reason: str) -> Text:
    subject = "An image"
    if isinstance(attachment, File):
        subject = f"The file {attachment.name!r}" if attachment.name else "A file"
    return Text(
        f"[{subject} was attached here, but you cannot access it: {reason}. "
        "If it matters, say so. Do not guess its content.]"
    )
