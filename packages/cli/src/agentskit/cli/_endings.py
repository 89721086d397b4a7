"""How every subcommand ends: its exit code, and an expected failure as one line."""

import errno
import os
import sys
from typing import Any

import click

from ._advice import install_command, with_resume_flags, without_keywords
from ._options import OWN_AGENT
from ._terminal import one_line

PAUSED = 3
_INTERRUPTED = 130  # what a shell reports for Ctrl-C
_CHAT_NEEDS = {"agentskit.observability", "platformdirs"}


class PlainGroup(click.Group):
    """Keeps tracebacks for faults in code."""

    def main(self, *arguments: Any, **settings: Any) -> Any:
        """Run a command. This also covers `--help`, which prints before `invoke`."""
        try:
            return super().main(*arguments, **settings)
        except OSError as error:
            if error.errno not in {errno.ENOSPC, errno.EDQUOT}:
                raise
            # Python would flush what is left as it exits, and fail again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            place = one_line(str(error.filename or "the output"))
            sys.exit(f"Error: Cannot write {place}: {error.strerror}.")

    def invoke(self, ctx: click.Context) -> Any:
        """Run the subcommand."""
        try:
            return super().invoke(ctx)
        except click.ClickException, click.exceptions.Exit:
            raise
        except KeyboardInterrupt:
            click.echo("\nStopped.", err=True)
            raise click.exceptions.Exit(_INTERRUPTED) from None
        except ModuleNotFoundError as error:
            missing = error.name or ""
            if ctx.invoked_subcommand == "chat" and missing in _CHAT_NEEDS:
                missing = "agentskit.tui"
            namespace, _, package = missing.partition(".")
            if namespace != "agentskit":
                raise
            raise click.ClickException(
                f"This needs {error.name}. In a clone of AgentsKit, run "
                f"`{install_command(package)}`, or use `uv run agentskit`."
            ) from None
        except Exception as error:
            from agentskit.core import AgentsKitError

            if isinstance(error, AgentsKitError):
                line = with_resume_flags(one_line(str(error)))
                if not ctx.meta.get(OWN_AGENT):
                    line = without_keywords(line)
                raise click.ClickException(line) from None
            raise
