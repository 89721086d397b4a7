"""Where a provider's requests go and with which key, from arguments and the environment."""

import os
import re
from collections.abc import Mapping
from ipaddress import ip_address, ip_network
from urllib.parse import SplitResult, unquote, urlsplit

from agentskit.core import ConfigError

from .._hosts import Host

_KEY_HEADERS = {"anthropic": "x-api-key", "gemini": "x-goog-api-key"}
_HEADER_VALUE = re.compile(r"[ -~]*")


class Address:
    """A provider's address, headers and proxy. The environment is read here, once.

    Attributes:
        foreign: Whether this is someone else's server that speaks the provider's format.
        is_loopback: Whether the server is on this machine.
        is_default: Whether this is the provider's own address.
        place: The address in a form that is safe to show.
        secrets: What must not appear in a message.
        key_advice: What to do about a rejected key.
    """

    def __init__(
        self, host: Host, base_url: str | None, api_key: str | None, headers: Mapping[str, str]
    ) -> None:
        usual = _usual_url(host)
        url = parse_url(base_url or usual)
        self.hostname = url.hostname or ""
        self.is_default = _origin(url) == _origin(urlsplit(host.url))
        self.is_loopback = self.hostname in {"localhost", "::1"} or _within(
            self.hostname, "127.0.0.0/8"
        )
        self.foreign = host.kind == "format" and not self.is_default
        self.place = show(url)
        self.base_url = self.place if base_url else None
        path = url.path.rstrip("/")
        if not re.search(r"/v\d", path):
            path += host.version
        self._base, self._query = _origin(url) + path, url.query
        self.proxy = _proxy_for(url, host)

        variable = next((name for name in host.key_variables if os.environ.get(name)), "")
        key = api_key or ""
        if api_key is not None:
            self.key_advice = "Check api_key=."
        elif _origin(url) != _origin(urlsplit(usual)):
            self.key_advice = "No key was sent to this address: pass api_key=."
            if host.url_variable:
                self.key_advice += (
                    f" Or put the address in {host.url_variable}, "
                    f"so that it gets {host.key_variables[0]}."
                )
        elif variable:
            key, self.key_advice = os.environ[variable], f"Check {variable}."
        else:
            self.key_advice = f"Set {host.key_variables[0]}, or pass api_key=."
        key = key.strip()
        self.lacks_key = host.kind != "server" and self.is_default and not key and not headers

        self.headers = {"content-type": "application/json", "user-agent": "agentskit"}
        if host.dialect == "anthropic":
            self.headers["anthropic-version"] = "2023-06-01"
        if url.username:
            from base64 import b64encode

            login = f"{unquote(url.username)}:{unquote(url.password or '')}"
            self.headers["authorization"] = f"Basic {b64encode(login.encode()).decode()}"
        if key:
            name = _KEY_HEADERS.get(host.dialect)
            self.headers[name or "authorization"] = key if name else f"Bearer {key}"
        self.headers.update({name.lower(): value for name, value in headers.items()})
        for name, value in self.headers.items():
            if not _HEADER_VALUE.fullmatch(value):
                raise ConfigError(
                    f"The {name} header, or the key in it, has a line break or a character "
                    "that is not ASCII. Copy it again."
                )
        self.secrets = [
            *secrets_in(self.headers),
            *re.findall(r"(?:key|token|sig)[^=&]*=([^&]+)", url.query, re.IGNORECASE),
            urlsplit(self.proxy or "").password or "",
        ]

    def remove_version_suffix(self) -> None:
        """Address the server's root, where a native API is, in place of its "/v1"."""
        self._base = self._base.removesuffix("/v1")

    def url_of(self, path: str) -> str:
        """The full URL. A query in the base address, such as an API version, is kept."""
        if self._query:
            return f"{self._base}{path}{'&' if '?' in path else '?'}{self._query}"
        return self._base + path


def parse_url(text: str) -> SplitResult:
    """An http or https address, or a `ConfigError`."""
    try:
        url = urlsplit(text.strip())
        if url.scheme in {"http", "https"} and url.hostname and url.port != 0:
            url.hostname.encode("idna")
            return url
    except ValueError:
        pass
    raise ConfigError("The address is not valid. Write it like http://localhost:8000/v1.")


def show(url: SplitResult) -> str:
    """An address without the parts that can hold a secret."""
    return _origin(url) + url.path.rstrip("/")


def secrets_in(headers: Mapping[str, str]) -> list[str]:
    """The credentials among some headers."""
    return [
        value.rpartition(" ")[2]
        for name, value in headers.items()
        if isinstance(value, str) and re.search("auth|key|token|secret|cookie", name.lower())
    ]


def _origin(url: SplitResult) -> str:
    return f"{url.scheme}://{url.netloc.rpartition('@')[2].lower()}"


def _usual_url(host: Host) -> str:
    text = os.environ.get(host.url_variable, "").strip()
    if text and "://" not in text and host.kind == "server":
        # OLLAMA_HOST is also the server's own setting, so it may be "0.0.0.0" or ":11434".
        name, slash, path = text.partition("/")
        if not re.search(r":\d+$", name):
            name += f":{urlsplit(host.url).port}"
        text = f"http://{'127.0.0.1' if name[0] == ':' else ''}{name}{slash}{path}"
    return text.replace("//0.0.0.0", "//127.0.0.1") or host.url


def _proxy_for(url: SplitResult, host: Host) -> str | None:
    if not any(name.lower().endswith("_proxy") for name in os.environ):
        return None
    from urllib import request

    proxies = request.getproxies_environment()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if host.kind == "server":  # No proxy can reach a server on this machine.
        proxies["no"] = proxies.get("no", "") + ",localhost,127.0.0.0/8,::1"
    exempt = [entry.strip().removeprefix("*.") for entry in proxies.get("no", "").split(",")]
    if (
        not proxy
        or "*" in exempt
        or any(_within(url.hostname or "", network) for network in exempt)
        or request.proxy_bypass_environment(  # type: ignore[attr-defined]
            url.netloc.rpartition("@")[2], {"no": ",".join(exempt)}
        )
    ):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _within(hostname: str, network: str) -> bool:
    try:
        return ip_address(hostname) in ip_network(network, strict=False)
    except ValueError:
        return False
