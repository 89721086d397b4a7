"""The two stored forms of an eval: a report, and the checkpoint that is written while it runs.

A report is one JSON object. A checkpoint is JSON Lines: that object without its trials and with
digests of the set-up, then a line for each trial as it ends.
"""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from agentskit.core import ConfigError, StorageError

from ._trials import Trial, record_of

VERSION = 1
REPORT, CHECKPOINT = "agentskit-eval-report", "agentskit-eval-checkpoint"


def read(path: Path) -> dict[str, Any]:
    """A report or checkpoint as an object, with its trials decoded."""
    from pydantic import TypeAdapter

    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))
        record, end = json.JSONDecoder().raw_decode(text)
        if record["format"] not in {REPORT, CHECKPOINT}:
            raise KeyError("format")
        if record["v"] != VERSION:
            raise StorageError(f"{path} has format version {record['v']}. Upgrade agentskit-eval.")
        if record["format"] == CHECKPOINT:
            # What follows the last line feed is a line that a crash cut short.
            record["trials"] = [json.loads(line) for line in text[end:].split("\n")[1:-1]]
        return {
            "format": record["format"],
            "name": str(record["name"]),
            "planned": int(record["planned"]),
            "seconds": float(record.get("seconds", 0)),
            "setup": dict(record.get("setup", {})),
            "trials": TypeAdapter(tuple[Trial, ...]).validate_python(record["trials"]),
        }
    except OSError as error:
        raise StorageError(f"{path} cannot be read: {error.strerror}.") from None
    except ValueError, KeyError, TypeError, RecursionError:
        raise StorageError(f"{path} is damaged, or is not the JSON report of an eval.") from None


def write(path: Path, text: str) -> None:
    """Replace a file in one step, so that a failure leaves the old one, which may be a baseline."""
    with _writing(path):
        if path.exists() and not path.is_file():  # Such as /dev/stdout.
            path.write_text(text, "utf-8")
            return
        path = path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
        try:
            draft.write_text(text, "utf-8", newline="\n")
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


class Checkpoint:
    """Keeps each finished trial where it survives the process."""

    def __init__(self, path: Path, setup: Mapping[str, str]) -> None:
        self._path, self._setup = path, setup

    def recorded(self) -> tuple[Trial, ...]:
        """The trials of an earlier attempt.

        Any other kind of file is refused, and left alone. So are another set-up's results.
        """
        if not self._path.exists() or not self._path.stat().st_size:
            return ()
        record = read(self._path)
        if record["format"] != CHECKPOINT:
            raise StorageError(f"{self._path} is a finished report, not a checkpoint.")
        then = record["setup"]
        changed = [name for name, now in self._setup.items() if then.get(name, now) != now]
        if changed and not all(trial.error for trial in record["trials"]):
            raise ConfigError(
                f"Since {self._path} was written, there is a change in {' and '.join(changed)}. "
                "One score would mix the old with the new. Undo the change, or start afresh "
                "without that checkpoint."
            )
        return record["trials"]  # type: ignore[no-any-return]

    def start(self, heading: Mapping[str, Any], kept: list[Trial]) -> None:
        """Begin the file again, with the earlier trials that still count."""
        first = {"format": CHECKPOINT, "v": VERSION, **heading, "setup": self._setup}
        records = [first, *map(record_of, kept)]
        write(self._path, "".join(f"{json.dumps(record)}\n" for record in records))

    def add(self, trial: Trial) -> None:
        """Append a trial."""
        with _writing(self._path), self._path.open("ab") as file:
            file.write(f"{json.dumps(record_of(trial))}\n".encode())


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"{path} cannot be written: {error.strerror}.") from None
