"""Text piped into a command."""

import json
import sys
import threading

import click

MAX_PIPED_BYTES = 10 * 1024 * 1024
_PATIENCE_SECONDS = 2


def piped_text() -> str:
    """All of standard input, or nothing if that is a terminal."""
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    # A parent that leaves the pipe open would otherwise make this look like a hang.
    hint = "Waiting for piped input to end. If there is none, add < /dev/null."
    reminder = threading.Timer(_PATIENCE_SECONDS, click.echo, [hint], {"err": True})
    reminder.start()
    try:
        data = sys.stdin.buffer.read(MAX_PIPED_BYTES + 1)
    finally:
        reminder.cancel()
    if len(data) > MAX_PIPED_BYTES:
        raise click.ClickException("The piped input is over 10 MB. Save it, and name the file.")
    try:
        return data.decode(json.detect_encoding(data)).replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise click.ClickException(
            f"The piped input is not UTF-8 text (at byte {error.start}). Convert it with iconv."
        ) from None
