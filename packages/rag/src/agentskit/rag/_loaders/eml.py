"""E-mail messages. Attached messages are read; other attachments are named as omissions."""

import codecs
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from .html import convert_page
from .section import Section, UnreadableFile, attach_omissions, create_size_error, format_heading
from .text import decode_text, normalize_newlines

if TYPE_CHECKING:
    from email.message import Message

MAX_MIME_PARTS = 1000
MAX_HEADER_LENGTH = 100_000  # The standard library's header parser is quadratic.

_HEADER_NAMES = ("Subject", "From", "To", "Cc", "Date")
# Labels that mail clients use for a superset of the named encoding, or that Python does not know.
_CHARSETS = {
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "iso-8859-8-i": "iso-8859-8",
    "ks_c_5601-1987": "cp949",
    "iso-8859-1": "cp1252",
    "shift_jis": "cp932",
    "us-ascii": "utf-8",
    "windows-874": "cp874",
}
_ENCODED_WORD_CHARSET = re.compile(r"(?<==\?)[\w-]+(?=\?[BbQq]\?)")


def load_eml(data: bytes) -> list[Section]:
    """A `Loader` that gives a section for the message, and one for each message attached to it."""
    from email import message_from_bytes

    message = message_from_bytes(data)
    if not any(name in message for name in (*_HEADER_NAMES, "Content-Type")):
        # Editors add a byte order mark or leading blank lines, or save the source as UTF-16.
        message = message_from_bytes(decode_text(data).lstrip().encode())
    if not message.keys():
        raise UnreadableFile("It is not an e-mail message: it has no headers. Export it again.")
    if sum(1 for _ in message.walk()) > MAX_MIME_PARTS:
        raise create_size_error(f"{MAX_MIME_PARTS:,} MIME parts")
    omissions: list[str] = []
    return attach_omissions(_read_message(message, omissions), omissions)


def _read_message(message: Message, omissions: list[str]) -> Iterator[Section]:
    headers = {name: value for name in _HEADER_NAMES if (value := _get_header(message, name))}
    texts = ["\n".join(f"{name}: {value}" for name, value in headers.items())]
    attached_messages = []
    for part in _select_parts(message):
        content_type, filename = part.get_content_type(), part.get_filename()
        if content_type.startswith("message/") and part.is_multipart():
            attached_messages += _get_subparts(part)
        elif filename or part.get_content_disposition() == "attachment":
            omissions.append(
                f'attachment "{format_heading(_decode_header(filename or content_type))}"'
            )
        elif content_type == "text/html":
            from turbohtml import parse

            text, page_omissions = convert_page(parse(_decode_body(part), positions=False))
            texts.append(text)
            omissions += page_omissions
        elif content_type == "text/plain":
            texts.append(_decode_body(part).strip())
        else:
            omissions.append(f"a part of type {content_type}")
    subject = format_heading(headers.get("Subject", ""))
    description = [f'"{subject or "(no subject)"}"']
    description += [
        f"{preposition} {format_heading(headers[name])}"
        for name, preposition in (("From", "from"), ("Date", "on"))
        if name in headers
    ]
    text = "\n\n".join(filter(None, texts))
    yield Section(text, "markdown", subject, message=" ".join(description))
    for attached in attached_messages:
        yield from _read_message(attached, omissions)


def _get_subparts(part: Message) -> list[Message]:
    return [subpart for subpart in part.get_payload() if not isinstance(subpart, str)]


def _select_parts(part: Message) -> Iterator[Message]:
    """The leaf parts that a mail client shows: of alternatives, the last that has a body."""
    if part.get_content_maintype() != "multipart" or not part.is_multipart():
        yield part
        return
    branches = [list(_select_parts(subpart)) for subpart in _get_subparts(part)]
    if part.get_content_subtype() == "alternative":
        bodies = [branch for branch in branches if any(map(_is_body, branch))]
        branches = [branch for branch in branches if branch not in bodies[:-1]]
    for branch in branches:
        yield from branch


def _is_body(part: Message) -> bool:
    is_text = part.get_content_type() in ("text/plain", "text/html") and not part.get_filename()
    return is_text and bool(_get_payload(part).strip())


def _get_payload(part: Message) -> bytes:
    payload = part.get_payload(decode=True)
    return payload if isinstance(payload, bytes) else b""


def _get_declared_encoding(part: Message) -> str:
    """The codec for the part's charset, or UTF-8 if it has none that is valid."""
    charset = part.get_content_charset("utf-8")
    try:
        return codecs.lookup(_CHARSETS.get(charset, charset)).name
    except LookupError, ValueError:
        return "utf-8"


def _decode_body(part: Message) -> str:
    # A received message cannot be saved again in another encoding. The report names each U+FFFD.
    text = _get_payload(part).decode(_get_declared_encoding(part), "replace")
    text = normalize_newlines(text.removeprefix("\ufeff"))
    if str(part.get_param("format")).lower() == "flowed":  # RFC 3676: these breaks are soft.
        return text.replace(" \n", "" if str(part.get_param("delsp")).lower() == "yes" else " ")
    return text


def _get_header(message: Message, name: str) -> str:
    values = [value for key, value in message.raw_items() if key.lower() == name.lower()]
    return _decode_header(", ".join(values))


def _decode_header(value: str) -> str:
    """Decode RFC 2047 encoded words, and raw 8-bit text."""
    from email.policy import default

    if len(value) > MAX_HEADER_LENGTH:
        raise create_size_error(f"{MAX_HEADER_LENGTH:,} characters in one header")
    value = value.encode(errors="surrogateescape").decode(errors="replace")
    value = _ENCODED_WORD_CHARSET.sub(lambda name: _CHARSETS.get(name[0].lower(), name[0]), value)
    return " ".join(default.header_fetch_parse("Subject", value).split())
