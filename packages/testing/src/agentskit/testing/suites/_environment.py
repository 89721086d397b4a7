"""Notices when an adapter's own code reads the environment."""

import inspect
import os
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytest


@contextmanager
def environment_reads(adapter: object) -> Iterator[set[str]]:
    """Collect the names that are read during the block by the adapter's package or its project.

    Installed libraries read their own settings when they please, which no adapter can help.
    """
    names: set[str] = set()
    package = type(adapter).__module__.partition(".")[0]
    libraries = ("<", *map(sysconfig.get_path, ["stdlib", "purelib", "platlib"]))
    read = type(os.environ).__getitem__

    def watched(environ: Any, name: Any) -> Any:
        frame = inspect.currentframe()
        while frame and frame.f_code.co_name in {"watched", "get", "getenv", "__contains__"}:
            frame = frame.f_back
        if frame and (
            frame.f_globals.get("__name__", "").partition(".")[0] == package
            or not frame.f_code.co_filename.startswith(libraries)
        ):
            names.add(name)
        return read(environ, name)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(os.environ), "__getitem__", watched)
        yield names
