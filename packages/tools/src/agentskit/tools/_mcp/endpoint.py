"""Where an MCP server is, and reading that from the usual JSON file."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agentskit.core import ConfigError

LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")

_VARIABLE = re.compile(r"\$\{(?:env:)?([^}:]+(?::(?!-)[^}]*)?)(?::-([^}]*))?\}")
_TYPES = {"stdio", "http", "streamablehttp", "sse"}
_KINDS: dict[type, str] = {str: "a string", list: "a list", dict: "an object"}
_MAX_FILE_BYTES = 10_000_000


@dataclass(frozen=True)
class Endpoint:
    """A command to start or a URL to call. Any field but `name` may hold a secret."""

    name: str
    command: Sequence[str] = field(default=(), repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    cwd: str | os.PathLike[str] | None = None
    url: str = field(default="", repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    sse: bool = False


def read_endpoints(path: str | os.PathLike[str]) -> list[Endpoint]:
    """The servers of an `mcpServers` file that are not disabled."""
    import jsonc  # type: ignore[import-untyped]

    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
        if len(data) > _MAX_FILE_BYTES:
            raise ConfigError(f"{path} is larger than the limit of {_MAX_FILE_BYTES:,} bytes.")
        document = jsonc.loads(data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not Unicode text. Save it as UTF-8.") from None
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        note = " Lines inside /* */ comments are not counted." if b"*/" in data else ""
        raise ConfigError(f"{path} is not valid JSON: {error}.{note}") from None
    is_object = isinstance(document, dict)
    servers = document.get("mcpServers", document.get("servers")) if is_object else None
    if not isinstance(servers, dict):
        raise ConfigError(f'{path} must hold an object like {{"mcpServers": {{"name": {{...}}}}}}.')
    endpoints = []
    for name, entry in servers.items():
        try:
            if not isinstance(entry, dict):
                raise ValueError("it must be an object")
            if not entry.get("disabled") and entry.get("enabled", True):
                endpoints.append(_endpoint(name, entry))
        except ValueError as error:
            raise ConfigError(f"{path}, server {name!r}: {error}.") from None
    return endpoints


def _endpoint(name: str, entry: dict[str, Any]) -> Endpoint:
    def get(key: str, kind: type) -> Any:
        value = kind() if entry.get(key) is None else entry[key]
        if not isinstance(value, kind):
            raise ValueError(f'"{key}" must be {_KINDS[kind]}')
        if isinstance(value, dict):
            return {inner: _expand(item, key) for inner, item in value.items()}
        return [_expand(v, key) for v in value] if isinstance(value, list) else _expand(value, key)

    command = get("command", str)
    url = get("url", str) or get("serverUrl", str) or get("httpUrl", str)
    kind = re.sub("[-_]", "", get("type", str).lower())
    if bool(command) == bool(url):
        raise ValueError('give either "command" or "url"')
    if kind and kind not in _TYPES:
        raise ValueError('"type" must be "stdio", "http" or "sse"')
    if url:
        return Endpoint(name, url=url, headers=get("headers", dict), sse=kind == "sse")
    return Endpoint(name, [command, *get("args", list)], get("env", dict), get("cwd", str) or None)


def _expand(value: Any, key: str) -> str:
    """Text with `${NAME}`, `${env:NAME}` and `${NAME:-default}` filled in."""

    def look_up(match: re.Match[str]) -> str:
        name, default = match.groups()
        if name not in os.environ and default is None:
            raise ValueError(f'"{key}" needs the environment variable {name}, which is not set')
        return os.environ.get(name) or default or ""

    if value is None or isinstance(value, dict | list):
        raise ValueError(f'the values in "{key}" must be strings')
    return _VARIABLE.sub(look_up, value) if isinstance(value, str) else json.dumps(value)
