"""Where a generated project gets AgentsKit from.

The packages are not on PyPI, where a stranger could own their names. So each is pinned to where
this installation came from, which its installer recorded in `direct_url.json` (PEP 610).
"""

import json
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

from agentskit.core import ConfigError

_REMEDY = "Name a clone of AgentsKit, or its git+URL, as the source (--from on the command line)."


class Source(NamedTuple):
    """One package's place: as a URL for pip, and as an entry of `[tool.uv.sources]`."""

    url: str
    table: Mapping[str, str | bool]


def source_of(package: str, origin: str | None) -> Source:
    """Where `agentskit-<package>` is, in `origin` or else beside this installation."""
    if origin is None:
        return _as_installed(package)
    if not origin.startswith("git+"):
        return _on_disk(Path(origin).expanduser().resolve() / "packages" / package, package)
    url = urlsplit(origin.removeprefix("git+"))
    if url.password or (url.username and url.scheme != "ssh"):
        raise ConfigError("The URL holds a login, which would be written to files. Leave it out.")
    if not (url.scheme and url.path) or any(map(str.isspace, origin)):
        raise ConfigError("Write the URL like git+https://HOST/PATH, with an optional @REVISION.")
    path, _, revision = url.path.partition("@")
    return _in_git(f"{url.scheme}://{url.netloc}{path}", revision, f"packages/{package}")


def _as_installed(package: str) -> Source:
    # One that is not installed lies beside this package, in the same repository.
    for known in (package, "templates"):
        try:
            record = json.loads(
                metadata.distribution(f"agentskit-{known}").read_text("direct_url.json") or "{}"
            )
        except metadata.PackageNotFoundError:
            continue
        url, inside = record.get("url", ""), record.get("subdirectory", "")
        if record.get("vcs_info", {}).get("vcs") == "git":
            folder = PurePosixPath(inside).parent / package
            return _in_git(url, record["vcs_info"]["commit_id"], str(folder))
        if "dir_info" in record:
            return _on_disk((_path_of(url) / inside).parent / package, package)
        if "archive_info" in record and known == package:
            return _archive(url, inside, package)
    raise ConfigError(f"This installation does not say where agentskit-{package} is. {_REMEDY}")


def _in_git(url: str, revision: str, folder: str) -> Source:
    table = {"git": url, "rev": revision, "subdirectory": folder}
    at = f"@{revision}" if revision else ""
    return Source(f"git+{url}{at}#subdirectory={folder}", {k: v for k, v in table.items() if v})


def _archive(url: str, folder: str, package: str) -> Source:
    if folder:
        return Source(f"{url}#subdirectory={folder}", {"url": url, "subdirectory": folder})
    if url.startswith("file:"):
        return _on_disk(_path_of(url), package)
    return Source(url, {"url": url})


def _on_disk(path: Path, package: str) -> Source:
    if path.is_file():
        return Source(path.as_uri(), {"path": path.as_posix()})
    if not (path / "pyproject.toml").is_file():
        raise ConfigError(f"agentskit-{package} is not at {path}. {_REMEDY}")
    # uv takes a workspace's members as editable, and calls any other form of them a conflict.
    return Source(path.as_uri(), {"path": path.as_posix(), "editable": True})


def _path_of(url: str) -> Path:
    return Path(url2pathname(urlsplit(url).path))
