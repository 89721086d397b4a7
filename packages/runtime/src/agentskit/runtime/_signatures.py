"""Checking a user's callback where it is given, instead of failing in the middle of a run."""

import inspect
from annotationlib import Format

from agentskit.core import ConfigError


def check_callback(option: str, function: object, *parameter_names: str) -> None:
    """Raise `ConfigError` unless `function` accepts one positional argument for each name."""
    expected = f"{option} must be a function of ({', '.join(parameter_names)})"
    if not callable(function):
        raise ConfigError(f"{expected}, not a {type(function).__name__}.")
    try:
        # A decorator may supply some of the wrapped function's arguments.
        signature = inspect.signature(
            function, follow_wrapped=False, annotation_format=Format.FORWARDREF
        )
    except TypeError, ValueError:  # Some built-in functions have no signature.
        return
    try:
        signature.bind(*parameter_names)
    except TypeError:
        actual = ", ".join(signature.parameters)
        raise ConfigError(f"{expected}, but its parameters are ({actual}).") from None
