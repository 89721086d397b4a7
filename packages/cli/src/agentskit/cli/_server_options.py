"""The address and token of a command that serves a page."""

import os
from collections.abc import Callable
from typing import Any

import click


def server_options[Command: Callable[..., Any]](default_port: int) -> Callable[[Command], Command]:
    """Add `--port` and `--host`."""
    port_option = click.option(
        "--port",
        default=default_port,
        show_default=True,
        type=click.IntRange(0, 65535),
        help="0 picks a free one.",
    )
    host_option = click.option(
        "--host",
        default="127.0.0.1",
        show_default=True,
        help="An address that other machines can reach needs $AGENTSKIT_TOKEN to be set.",
    )
    return lambda command: port_option(host_option(command))


def get_token(host: str) -> str | None:
    """The value of `AGENTSKIT_TOKEN`, which any `host` but a loopback one requires."""
    from agentskit.web import is_loopback

    token = os.environ.get("AGENTSKIT_TOKEN") or None
    if not (token or is_loopback(host)):
        raise click.UsageError(f"Others can reach {host}, so set AGENTSKIT_TOKEN to a long secret.")
    return token
