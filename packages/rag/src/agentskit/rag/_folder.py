"""Which files of a folder are indexed, and which are withheld."""

import os
import re
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from operator import attrgetter
from pathlib import Path

from agentskit.core import ConfigError

from ._loaders import suffix_of

WITHHELD = "It may hold secrets, so it is withheld."

_FINE_TICK, _COARSE_TICK = 0.1, 2.0  # seconds; the latter for times without a fraction

# Hidden names, such as .env and .ssh, are never looked at. "~$" starts Word's lock files.
_IGNORED = re.compile(r"\.|~\$|(node_modules|__pycache__|__MACOSX|site-packages|.*\.lance)$")
_SECRET_NAME = re.compile(
    r"(secrets?|credentials?|passwords?|api[-_ ]?keys?|id_(rsa|dsa|ecdsa|ed25519))(\.(?!md$)\w+)?"
    r"|.*\.(env|pem|key|p12|pfx|ppk|kdbx)(\.txt)?|.*(accesskeys|[_ ]credentials| passwords)\.csv",
    re.IGNORECASE,
)
_KEY_MATERIAL = re.compile(
    r"(PRIVATE KEY( BLOCK)?-----|PuTTY-User-Key-File).{0,200}?[A-Za-z0-9+/]{40}", re.DOTALL
)


def holds_private_key(text: str) -> bool:
    """Whether a key's header has key material after it. Prose may name the header alone."""
    return _KEY_MATERIAL.search(text) is not None


@dataclass(slots=True)
class File:
    """A file to index. `stamp` changes whenever its content does, and at other times too."""

    source: str
    path: str
    suffix: str
    stamp: str

    @property
    def settles_at(self) -> float:
        """Until then, a second edit may fall in the same tick of the file system's clock."""
        _, *times = map(int, self.stamp.split(":"))
        precise = all(time % 10**9 for time in times)
        return max(times) / 10**9 + (_FINE_TICK if precise else _COARSE_TICK)


@dataclass
class Listing:
    """A folder's files in order of name, and the reasons for which others are not among them."""

    files: list[File] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)
    bare: bool = False  # Nothing at all is in it, not even a hidden file.

    def hides(self, source: str) -> bool:
        """Whether a file may still be there, in a place that could not be listed."""
        return bool(self.unreadable) and any(
            f"{source}/".startswith(f"{place}/") for place in self.unreadable
        )


def list_folder(
    root: Path, suffixes: Container[str], exclude: Sequence[str], store: Path | None
) -> Listing:
    """Walk `root` without following links, keeping out of the index's own folder, `store`."""
    listing, folders, own = Listing(), [("", str(root))], str(store)
    while folders:
        prefix, folder = folders.pop()
        try:
            with os.scandir(folder) as scan:
                entries = list(scan)
        except OSError as error:
            if not prefix:
                raise no_folder(root, error.strerror) from error
            listing.unreadable[prefix[:-1]] = f"It cannot be listed: {error.strerror}."
            continue
        listing.bare = not (prefix or entries)
        if prefix and "pyvenv.cfg" in [entry.name for entry in entries]:
            continue
        for entry in entries:
            name, path = entry.name, entry.path
            if not name.isascii():  # It may not be UTF-8.
                name = name.encode(errors="backslashreplace").decode()
            source = prefix + name
            if _IGNORED.match(name) or path == own or (exclude and _among(source, name, exclude)):
                continue
            try:
                if entry.is_symlink():
                    listing.skipped[source] = "It is a link, and links are not followed."
                elif _SECRET_NAME.fullmatch(name):
                    listing.skipped[source] = WITHHELD
                elif entry.is_dir():
                    folders.append((f"{source}/", path))
                elif not entry.is_file() or (suffix := suffix_of(name)) not in suffixes:
                    listing.skipped[source] = "Files of this kind are not read."
                else:
                    listing.files.append(File(source, path, suffix, _stamp(entry.stat())))
            except OSError as error:
                listing.unreadable[source] = f"It cannot be opened: {error.strerror}."
    if not root.is_dir():  # It went during the walk, so what was not seen was not deleted.
        raise no_folder(root, "it has gone")
    listing.files.sort(key=attrgetter("source"))
    return listing


def no_folder(root: Path, cause: str | None) -> ConfigError:
    """The error for a folder that cannot be synced."""
    return ConfigError(f"Cannot read the folder {root}: {cause}. The index was left as it is.")


def _stamp(status: os.stat_result) -> str:
    # The change time catches an edit that puts the modification time back, as `cp -p` does.
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _among(source: str, name: str, patterns: Sequence[str]) -> bool:
    return any(
        fnmatchcase(candidate.lower(), pattern.lower().removeprefix("./").rstrip("/"))
        for pattern in patterns
        for candidate in (source, name)
    )
