"""Operations: the parts of a program that do I/O or call the user's code."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Concatenate, Protocol, Self

from agentskit.core import Emit, Event, RunInfo, ToolCall

from ._log import RunLog


async def ignore_event(_: Event) -> None:
    """The listener of a run that no one streams."""


class RemoteRun(Protocol):
    """A run whose operations run elsewhere, and whose children are in no journal."""

    @property
    def run_operation(self) -> Callable[..., Awaitable[Any]]:
        """`StepExecutor.run_operation`. It follows an operation's `bound_scope`."""

    def select_variant(self, name: str) -> Self:
        """The same run, with `Program.get_variant(name)` as its program."""

    def load_child(self, parent: Any, child: Any, call: ToolCall) -> tuple[RunLog, Self] | None:
        """The child run that `call` started, if it is kept. The others are `Program`s."""


@dataclass(slots=True)
class OperationScope[Target]:
    """What an operation gets from the process that it runs in. None of it is stored.

    Attributes:
        target: The `Program.target` of the run.
        ancestors: The targets of the run's ancestors, the top-level one first.
        options: The options of the top-level run, such as `context`.
        emit: Publishes a live event, such as a token. It is `ignore_event` if no one listens.
        cache: Holds values between the operations that share this scope. A remote executor
            gives each operation a new scope.
        tree_cache: The same, for the top-level run and all of its descendants.
        is_live: What `emit` gets reaches its listener before the operation ends.
        remote: Set in the scope of a program whose operations run elsewhere.
    """

    target: Target
    ancestors: tuple[Any, ...]
    run: RunInfo
    options: Mapping[str, Any] = field(repr=False)
    emit: Emit
    cache: dict[str, Any] = field(default_factory=dict)
    tree_cache: dict[str, Any] = field(default_factory=dict)
    is_live: bool = True
    remote: RemoteRun | None = None

    @property
    def context(self) -> Any:
        """The run's `context=`."""
        return self.options.get("context")

    def select_variant(self, name: str, target: Target) -> Self:
        """A copy for the variant `name` of the run's program, which has `target`."""
        return replace(self, target=target, remote=self.remote and self.remote.select_variant(name))


@dataclass(frozen=True, slots=True)
class Operation[**P, T]:
    """A function that an executor may run in another process, where it is found by `name`.

    Its arguments and its result are therefore JSON or core's values.
    """

    name: str
    function: Callable[Concatenate[OperationScope[Any], P], Awaitable[T]]
    bound_scope: OperationScope[Any] | None = None

    def bind_scope(self, scope: OperationScope[Any]) -> Operation[..., T]:
        """This operation, with `scope` in place of the one that its executor gives it."""
        function: Callable[..., Awaitable[T]] = self.function
        return Operation(
            self.name, lambda _, *args: function(scope, *args), self.bound_scope or scope
        )


OPERATIONS: dict[str, Operation[..., Any]] = {}


def operation[**P, T](
    function: Callable[Concatenate[OperationScope[Any], P], Awaitable[T]],
) -> Operation[P, T]:
    """Register `function` under its name, which workflow histories store."""
    OPERATIONS[function.__name__] = registered = Operation(function.__name__, function)
    return registered
