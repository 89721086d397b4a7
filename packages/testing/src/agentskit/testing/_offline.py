"""Refusing live model calls for as long as a replay lasts.

Our adapters raise the audit event "agentskit.model" before each reply. Any other client is
stopped when it connects to another machine.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from ipaddress import ip_address
from typing import Any

_refusals: list[Callable[[str], Exception]] = []
_excused: ContextVar[list[str] | None] = ContextVar("excused attempts", default=None)


@contextmanager
def offline(refusal: Callable[[str], Exception]) -> Iterator[None]:
    """In every thread, make a live call raise what `refusal` returns for its description."""
    _listen()
    _refusals.append(refusal)
    try:
        yield
    finally:
        _refusals.remove(refusal)


@contextmanager
def excused() -> Iterator[list[str]]:
    """In this task, stop a live call without failing the replay, and list the attempt."""
    attempts: list[str] = []
    token = _excused.set(attempts)
    try:
        yield attempts
    finally:
        _excused.reset(token)


@cache
def _listen() -> None:
    sys.addaudithook(_audit)  # A hook cannot be removed, so none is added until it is needed.


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if not _refusals:
        return
    if event == "agentskit.model":
        _refuse(f"a call of the model {arguments[0]}")
    if event == "socket.connect" and isinstance(address := arguments[1], tuple):
        try:
            local = ip_address(address[0]).is_loopback
        except ValueError:
            local = address[0] == "localhost"
        if not local:
            _refuse(f"a connection to {address[0]}")


def _refuse(attempt: str) -> None:
    if (attempts := _excused.get()) is None:
        raise _refusals[-1](attempt)
    attempts.append(attempt)
    raise RuntimeError(f"Blocked {attempt} during a replay.")
