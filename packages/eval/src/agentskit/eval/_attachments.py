"""Images and documents that are sent with a case's input."""

import hashlib
import os
from pathlib import Path

from agentskit.core import File, Image

MAX_ATTACHMENT_BYTES = 32 * 2**20
MAX_TOTAL_BYTES = 2**30

Attachment = Image | File | str | os.PathLike[str]
"""An image, a document, or the path of one."""


class AttachmentLoader:
    """Reads each distinct file once, up to `MAX_TOTAL_BYTES` for all of a dataset's cases."""

    def __init__(self) -> None:
        self._parts: dict[Path, Image | File] = {}
        self._total_bytes = 0

    def load(self, attachment: Attachment) -> Image | File:
        """Return `attachment` as a message part, or raise `ValueError`."""
        if isinstance(attachment, Image | File):
            return attachment
        if not isinstance(attachment, str | os.PathLike):
            kind = type(attachment).__name__
            raise ValueError(f"an attachment must be a path, an Image or a File, not {kind}")
        path = Path(attachment)
        if path not in self._parts:
            self._parts[path] = self._read_part(path)
        return self._parts[path]

    def _read_part(self, path: Path) -> Image | File:
        import mimetypes

        try:
            if not path.is_file():
                raise ValueError(f"the attachment {path} does not exist, or is not a file")
            size = path.stat().st_size
            self._total_bytes += size
            if size > MAX_ATTACHMENT_BYTES or self._total_bytes > MAX_TOTAL_BYTES:
                raise ValueError(
                    f"the attachment {path} exceeds the limit of {MAX_ATTACHMENT_BYTES >> 20} MiB "
                    f"for a file, or {MAX_TOTAL_BYTES >> 30} GiB for a dataset"
                )
            data = path.read_bytes()
        except OSError as error:
            raise ValueError(f"the attachment {path} cannot be read: {error.strerror}") from None
        # A new instance has Python's own table, which is the same on every machine.
        media_type = mimetypes.MimeTypes().guess_file_type(path)[0] or "application/octet-stream"
        if media_type.startswith("image/"):
            return Image(data, media_type)
        return File(data, media_type, name=path.name)


def describe_attachment(part: Image | File) -> str:
    """Return the name or media type of `part` with a digest, which reports store in its place."""
    name = part.name if isinstance(part, File) and part.name else part.media_type
    return f"{name} {hashlib.sha256(part.data or part.url.encode()).hexdigest()[:12]}"
