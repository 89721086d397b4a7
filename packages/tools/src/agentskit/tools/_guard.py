"""Keeps URL tools away from this machine and its private network."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Iterable, Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from agentskit.core import ToolError

_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
# Python versions disagree about the first. The second is a cloud's host agent, in public space.
_SPECIAL = [ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32")]


async def _look_up(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(address[0]) for *_, address in found))


class AddressGuard:
    """Decides where `fetch` and `browser` may connect: by default, to public addresses only.

    Args:
        allow: Exceptions, each a host name, an address or a network such as "10.1.0.0/16".
        resolver: Gives a host's addresses, in place of the system's DNS.
    """

    def __init__(
        self,
        allow: Iterable[str] = (),
        *,
        resolver: Callable[[str], Awaitable[Sequence[str]]] = _look_up,
    ) -> None:
        self._resolver = resolver
        self._networks, self._hosts = [], set()
        for entry in [allow] if isinstance(allow, str) else allow:
            try:
                self._networks.append(ip_network(entry, strict=False))
            except ValueError:
                self._hosts.add(entry.lower())

    async def resolve(self, host: str) -> Sequence[str]:
        """A host's addresses, or a `ToolError` if any is off limits.

        Connect to these, never to the name: a second look-up may get another answer.
        """
        try:
            addresses = await self._resolver(host)
        except OSError, UnicodeError:
            addresses = []
        if not addresses:
            raise ToolError(f"The host {host} was not found.")
        if host.lower() not in self._hosts:
            for address in map(ip_address, addresses):
                if not _is_public(address) and not any(address in n for n in self._networks):
                    raise ToolError(f"{host} is not a public address, so it is off limits.")
        return addresses


def _is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        if inner := translated or address.ipv4_mapped or address.sixtofour:
            return _is_public(inner)
        return address in _GLOBAL_UNICAST and address.is_global
    special = address.is_multicast or any(address in network for network in _SPECIAL)
    return address.is_global and not special
