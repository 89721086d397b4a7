"""How a suite states a rule, so that a failure names it and says how to mend it."""

import asyncio
import functools
import inspect
from collections.abc import Callable
from typing import Any

import pytest

DEADLINE = 60.0


def rule(name: str, remedy: str) -> Callable[[Callable[..., Any]], Callable[..., None]]:
    """Make a test of the rule `name` from a plain or async method.

    An async method gets an event loop of its own, so a suite works with any async pytest plugin
    or none. The fixtures that it takes are therefore plain ones.
    """

    def decorate(check: Callable[..., Any]) -> Callable[..., None]:
        @functools.wraps(check)
        def test(*args: Any, **kwargs: Any) -> None:
            __tracebackhide__ = True
            try:
                if inspect.iscoroutine(checking := check(*args, **kwargs)):
                    asyncio.run(asyncio.wait_for(checking, DEADLINE))
            except (Exception, pytest.fail.Exception) as error:
                found = str(error) if isinstance(error, AssertionError) else repr(error)
                raise AssertionError(f"{name} is broken: {found}\nTo mend it: {remedy}") from error

        return test

    return decorate
