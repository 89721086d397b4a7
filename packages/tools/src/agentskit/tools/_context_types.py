"""How type checkers find the `Context` of a function's `ToolContext[Context]` parameter.

A `ParamSpec` cannot select a parameter by its type, so there is a protocol for each index. The
first overload of each captures the whole signature, and the second the context's type. mypy
cannot infer from a union of them, so each needs an overload of `tool`.
"""

from typing import Any, Protocol, overload

from agentskit.core import ToolContext


class ContextAt0[**P, R, C](Protocol):
    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    def __call__(self, _: ToolContext[C], /, *args: Any, **kwargs: Any) -> Any: ...


class ContextAt1[**P, R, C](Protocol):
    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    def __call__(self, _0: Any, _: ToolContext[C], /, *args: Any, **kwargs: Any) -> Any: ...


class ContextAt2[**P, R, C](Protocol):
    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    def __call__(
        self, _0: Any, _1: Any, _: ToolContext[C], /, *args: Any, **kwargs: Any
    ) -> Any: ...


class ContextAt3[**P, R, C](Protocol):
    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    def __call__(
        self, _0: Any, _1: Any, _2: Any, _: ToolContext[C], /, *args: Any, **kwargs: Any
    ) -> Any: ...


class ContextAt4[**P, R, C](Protocol):
    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    def __call__(
        self, _0: Any, _1: Any, _2: Any, _3: Any, _: ToolContext[C], /, *args: Any, **kwargs: Any
    ) -> Any: ...
