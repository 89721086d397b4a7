"""How a user's own folder is shown to sandboxed code."""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from pathlib import Path

from agentskit.core import ConfigError

from ._base import PrivateFolder

# A test keeps these in step with what the file tools withhold.
_SECRET = re.compile(
    r"\.env(rc|[._~-](?!(example|sample|template|dist)$).*)?|id_(rsa|dsa|ecdsa|ed25519)(_sk)?"
    r"|[._]netrc|\.(npmrc|pypirc|pgpass|htpasswd|git-credentials)|credentials\.json"
    r"|secrets\.(json|toml|ya?ml)|.+\.(env|key|pem|p12|pfx|ppk|jks|keystore|kdbx|tfstate)",
    re.IGNORECASE,
)
_SECRET_FOLDERS = {".ssh", ".aws", ".gnupg", ".azure", ".kube"}
_SECRET_PATHS = ("/.docker/config.json", "/.config/gcloud", "/.config/gh")
# A cloud's service account is a small JSON file of any name.
_ACCOUNT_KEY = re.compile(rb"PRIVATE KEY-----(?:\\[rn])+[A-Za-z0-9+/]{40}")
_ACCOUNT_BYTES = 16_000
# A remote's URL may hold a token, and CI systems put theirs in a header.
_GIT_CREDENTIALS = re.compile(
    rb"(?:(?<=http://)|(?<=https://))[^/\s]+@|^[ \t]*extraheader\b.*", re.IGNORECASE | re.MULTILINE
)
# Installed packages bring certificates and test keys that they need, and are slow to search.
_NOT_SEARCHED = {".git", "node_modules", "site-packages", "__pycache__"}
_DISK_RESERVE = 1024 * 1024 * 1024


class Project:
    """A folder that code may change, apart from its repositories and its secrets."""

    def __init__(self, folder: Path, read_only: list[Path]) -> None:
        self._folder = folder.expanduser().absolute()
        self._read_only = read_only
        self._copies = PrivateFolder()

    def mounts(self) -> list[str]:
        """Options for `bwrap`. Secrets are looked for each time, as new ones may have come."""
        options = list(self._fixed)
        # Deepest first, since nothing can be mounted inside a folder that is already covered.
        for path in sorted(set(self._secrets()), reverse=True):
            if Path(path).is_dir():
                options += ["--tmpfs", path, "--remount-ro", path]
            else:
                options += ["--ro-bind", os.devnull, path]
        return options

    def disk_watch(self) -> Callable[[], bool]:
        """A test of whether the disk is nearly full, and has become fuller since now.

        Nothing but a quota can cap a folder of the host's, and only root can set one.
        """
        before = shutil.disk_usage(self._root)
        floor = min(before.free, before.total // 10, _DISK_RESERVE)
        return lambda: shutil.disk_usage(self._root).free < floor

    @cached_property
    def _root(self) -> Path:
        if inside := [path for path in self._read_only if path.is_relative_to(self._folder)]:
            raise ConfigError(
                f"{inside[0]} is in the project, which code can already read and change. "
                "Take it out of read_only."
            )
        if not self._folder.is_dir():
            raise ConfigError(f"{self._folder} is not a folder. Create it, or choose another.")
        return self._folder.resolve()

    @cached_property
    def _fixed(self) -> list[str]:
        # Settled before any code runs, which could otherwise plant a link for us to mount.
        root = str(self._root)
        options = ["--bind", root, root, "--chdir", root]
        for entry in self._walk():
            if entry.name == ".git" and not entry.is_symlink():
                # A hook or setting written there would run unconfined at the user's next commit.
                options += ["--ro-bind-try", entry.path, entry.path]
                options += self._without_credentials(Path(entry.path, "config"))
        return options

    def _without_credentials(self, config: Path) -> list[str]:
        """Git does not work without its settings, so it is shown a copy."""
        if not config.is_file() or config.is_symlink():
            return []
        settings, found = _GIT_CREDENTIALS.subn(b"", config.read_bytes())
        if not found:
            return []
        (copy := self._copies.path / os.urandom(8).hex()).write_bytes(settings)
        return ["--ro-bind", str(copy), str(config)]

    def _secrets(self) -> Iterator[str]:
        for entry in filter(_is_secret, self._walk()):
            # .env is often a link to a file with a harmless name.
            real = Path(os.path.realpath(entry.path))
            if self._root in real.parents and real.exists():
                yield str(real)

    def _walk(self) -> Iterator[os.DirEntry[str]]:
        folders = [str(self._root)]
        while folders:
            try:
                entries = list(os.scandir(folders.pop()))
            except FileNotFoundError, NotADirectoryError:
                continue
            yield from entries
            folders += [
                entry.path
                for entry in entries
                if entry.is_dir(follow_symlinks=False)
                and entry.name not in _NOT_SEARCHED
                and not _is_secret(entry)
            ]


def _is_secret(entry: os.DirEntry[str]) -> bool:
    name = entry.name.lower()
    if name in _SECRET_FOLDERS or entry.path.lower().endswith(_SECRET_PATHS):
        return True
    try:
        if entry.is_dir():  # What cannot be searched may hold anything.
            return not os.access(entry.path, os.R_OK | os.X_OK)
        if _SECRET.fullmatch(name):
            return True
        if not name.endswith(".json") or not entry.is_file(follow_symlinks=False):
            return False
        status = entry.stat()
        return status.st_size <= _ACCOUNT_BYTES and _holds_key(entry.path, status.st_ctime_ns)
    except OSError:  # It has gone, or the code cannot read it either.
        return False


@lru_cache(maxsize=50_000)
def _holds_key(path: str, changed: int) -> bool:
    return _ACCOUNT_KEY.search(Path(path).read_bytes()) is not None
