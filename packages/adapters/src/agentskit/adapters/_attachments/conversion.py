"""Finds an attachment's real media type, and checks it against a profile."""

import mimetypes
import re
from base64 import b64decode
from dataclasses import replace
from urllib.parse import urlsplit

import filetype

from agentskit.core import File, Image

from .._dialects.content import is_text_media_type
from .._profiles import ModelProfile
from . import Attachment, UnsupportedAttachmentError

_DEFAULT_MEDIA_TYPES = {Image().media_type, File().media_type, "application/octet-stream", ""}
_MEDIA_TYPE_ALIASES = {
    "image/jpg": "image/jpeg",
    "image/apng": "image/png",
    "audio/mp3": "audio/mpeg",
    "audio/m4a": "audio/mp4",
    "audio/x-m4a": "audio/mp4",
    "audio/wave": "audio/wav",
    "audio/vnd.wave": "audio/wav",
    "audio/x-wav": "audio/wav",
    "audio/x-flac": "audio/flac",
    "audio/x-aiff": "audio/aiff",
}
# `filetype` knows only binary signatures. A prolog, comments and a doctype may precede the root.
_SVG_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:<[?!][^>]*>\s*)*<svg\b")
# A signature identifies only the container of these, so a declared type is more specific.
_CONTAINER_MEDIA_TYPES = {"application/zip", "video/webm", "video/mp4"}


def convert_attachment(attachment: Attachment, profile: ModelProfile) -> Attachment:
    """`attachment` with its real media type, in a format and size that `profile` accepts.

    Raises:
        UnsupportedAttachmentError: There is no such form.
    """
    attachment = _decode_data_url(attachment)
    data, url = attachment.data, attachment.url
    name = attachment.name if isinstance(attachment, File) else ""
    media_type = _detect_media_type(attachment, name)
    if not url and is_text_media_type(media_type):
        return File(data, media_type, name=name)
    if not (data or url):
        raise UnsupportedAttachmentError("it is empty")
    if media_type.startswith("image/"):
        if not any(accepted.startswith("image/") for accepted in profile.media_types):
            raise UnsupportedAttachmentError("this model does not accept images")
        if url:
            return Image(media_type=media_type, url=url)
        from .images import convert_image

        return convert_image(Image(data, media_type), profile)
    if not profile.accepts_media_type(media_type):
        subtype = media_type.rpartition("/")[2]
        raise UnsupportedAttachmentError(f"this model does not accept the format {subtype!r}")
    if url and not profile.file_urls:
        raise UnsupportedAttachmentError("this provider needs a file's data, not its URL")
    if len(data) > profile.max_file_bytes:
        raise UnsupportedAttachmentError(f"it is larger than {profile.max_file_bytes:,} bytes")
    return File(data, media_type, url, name)


def _decode_data_url(attachment: Attachment) -> Attachment:
    if not attachment.url.startswith("data:"):
        return attachment
    media_type, separator, encoded = attachment.url.removeprefix("data:").partition(";base64,")
    try:
        data = b64decode(encoded)
    except ValueError:
        separator = ""
    if not separator:
        raise UnsupportedAttachmentError("its data URL is not valid base64")
    return replace(attachment, data=data, media_type=media_type, url="")


def _detect_media_type(attachment: Attachment, name: str) -> str:
    """The type by signature, else as declared. A default type yields to the file extension."""
    declared = attachment.media_type.partition(";")[0].strip().lower()
    if is_text_media_type(declared):  # Text can start with any signature, such as "BM".
        return declared
    detected: str | None = filetype.guess_mime(attachment.data) if attachment.data else None
    if detected is None and _SVG_START.match(attachment.data[:4096]):
        return "image/svg+xml"
    if detected is None or detected in _CONTAINER_MEDIA_TYPES:
        if declared not in _DEFAULT_MEDIA_TYPES:
            detected = declared
        else:
            by_extension, _ = mimetypes.guess_file_type(name or _get_url_path(attachment.url))
            # The extension of an image's URL is often a script's, such as ".php".
            if isinstance(attachment, File) or (by_extension or "").startswith("image/"):
                detected = by_extension or detected
    media_type = detected or declared
    return _MEDIA_TYPE_ALIASES.get(media_type, media_type)


def _get_url_path(url: str) -> str:
    try:
        return urlsplit(url).path
    except ValueError:
        raise UnsupportedAttachmentError("its URL is not valid") from None
