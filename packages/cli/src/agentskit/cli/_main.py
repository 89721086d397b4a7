"""The command group.

A subcommand's module imports only click until it runs, which keeps `--help` instant.
"""

import io
import sys

import click

from . import (
    _builder,
    _chat,
    _completion,
    _doctor,
    _eval,
    _flow,
    _index,
    _init,
    _inspect,
    _new,
    _run,
    _runs,
    _serve,
    _worker,
)
from ._endings import PlainGroup


@click.group(cls=PlainGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="agentskit-cli", message="agentskit %(version)s")
def main() -> None:
    """Run, chat with, test and serve LLM agents."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A console that cannot show a character must not cost the rest of the output.
        sys.stdout.reconfigure(errors="replace")


_COMMANDS: dict[str, click.Command] = {
    "builder": _builder.command,
    "chat": _chat.command,
    "completion": _completion.command,
    "doctor": _doctor.command,
    "eval": _eval.command,
    "flow": _flow.command,
    "index": _index.command,
    "init": _init.command,
    "inspect": _inspect.command,
    "new": _new.command,
    "run": _run.command,
    "runs": _runs.command,
    "serve": _serve.command,
    "worker": _worker.command,
}
for _name, _command in _COMMANDS.items():
    # Click cuts a first sentence to fit the list of commands, but wraps one that it is given.
    _command.short_help = _command.get_short_help_str(limit=200)
    main.add_command(_command, _name)
