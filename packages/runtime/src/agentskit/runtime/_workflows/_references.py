"""Finds what a workflow's function refers to, without running any code."""

import inspect
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from types import CodeType, FunctionType
from typing import Any

from ..durable import RunManager

MAX_VISITED_OBJECTS = 5000  # A workflow may refer to a large table, and a Temporal task has 2 s.


def iter_referenced(root: Any) -> Iterator[tuple[str, Any]]:
    """The runtimes and functions that `root` refers to, also through its package's functions."""
    package, visited = _get_package(root), set[tuple[int, Sequence[str]]]()
    queue = deque[tuple[str, Any, Sequence[str]]]([("", root, ())])
    while queue and len(visited) < MAX_VISITED_OBJECTS:
        path, value, names = queue.popleft()
        if isinstance(value, FunctionType):
            names = _list_names(value.__code__)
        if isinstance(value, str | int | float) or (id(value), names) in visited:
            continue
        visited.add((id(value), names))
        items: dict[str, Any] = {}
        if isinstance(value, RunManager):
            yield path.removeprefix("."), value
        elif inspect.ismethod(value):
            names = _list_names(value.__code__) if hasattr(value, "__code__") else ()
            items = {"": value.__func__, ".self": value.__self__}
        elif isinstance(value, FunctionType):
            yield path.removeprefix("."), value
            if _get_package(value) == package:
                items = {f".{name}": item for name, item in _read_variables(value, names).items()}
        elif isinstance(value, dict):
            items = {f"[{key!r}]": item for key, item in islice(value.items(), MAX_VISITED_OBJECTS)}
        elif isinstance(value, list | tuple):
            items = {f"[{index}]": item for index, item in enumerate(value[:MAX_VISITED_OBJECTS])}
        else:
            items = {f".{name}": inspect.getattr_static(value, name, 0) for name in names}
        queue.extend((path + suffix, item, names) for suffix, item in items.items())


def _read_variables(function: FunctionType, names: Sequence[str]) -> dict[str, Any]:
    variables = {name: function.__globals__.get(name, 0) for name in names}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            variables[name] = cell.cell_contents
    return variables


def _list_names(code: CodeType) -> tuple[str, ...]:
    """The globals and attributes that `code` uses, in its nested functions too."""
    nested = [each for each in code.co_consts if isinstance(each, CodeType)]
    return (*code.co_names, *(name for each in nested for name in _list_names(each)))


def _get_package(function: Any) -> str:
    return (function.__module__ or "").partition(".")[0]
