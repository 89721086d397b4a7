"""The entry point for callers and workers."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, overload

from agentskit.core import ConfigError
from agentskit.flow import Catalog, Flow
from agentskit.runtime import Agent, Workflow
from agentskit.runtime.durable import get_program

from ._builder import TemporalExecutor
from ._client import RunClient
from ._connection import Connection
from ._flows import PipelineClient, TemporalFlow
from ._live import import_redis
from ._programs import get_served_name
from ._queue import TaskQueue
from ._runtime import RemoteAgentProgram, TemporalRuntime, TemporalWorkflow

if TYPE_CHECKING:
    from temporalio.client import Client
    from temporalio.worker import Replayer


MIN_HEARTBEAT_SECONDS = 3.0

type Served = Agent[Any] | Workflow[Any] | Flow | Catalog


class Temporal:
    """A Temporal server, as callers and workers use it. It connects when it is first needed.

    Args:
        address: The server's "host:port".
        prefix: Starts the name of each task queue. Callers reach only workers with the same one.
        redis: The URL of a Redis that carries live tokens. Without one, replies arrive whole.
        identify: Turns a run's `context=` into a JSON value that is safe to store, such as a
            user's id. Without it, `context=` is refused.
        context_for: On a worker, turns that value into what tools, guards and retrievers get as
            their context; plain or async. Without it, they get the value itself.
        patience: Seconds that a caller waits while the server or all workers are away.
        heartbeat: Seconds of a worker's silence after which its attempts count as lost.
        options: For `temporalio.client.Client.connect`, such as `namespace`, `tls`, `api_key`
            and `data_converter`.
    """

    def __init__(
        self,
        address: str = "localhost:7233",
        *,
        prefix: str = "agentskit",
        redis: str | None = None,
        identify: Callable[[Any], Any] | None = None,
        context_for: Callable[[Any], Any] | None = None,
        patience: float = 60.0,
        heartbeat: float = 30.0,
        **options: Any,
    ) -> None:
        if not heartbeat >= MIN_HEARTBEAT_SECONDS or not patience > 0:
            raise ConfigError(
                f"heartbeat= must be at least {MIN_HEARTBEAT_SECONDS:g} s, and patience= above 0."
            )
        if redis:
            try:
                import_redis().connection.parse_url(redis)
            except ValueError:
                raise ConfigError("redis= takes a URL, such as redis://localhost:6379/0.") from None
        self._connection = Connection(
            address, prefix, redis, identify, context_for, patience, heartbeat, options
        )

    def __repr__(self) -> str:
        return f"<Temporal at {self.address}>"

    @property
    def address(self) -> str:
        """The server's "host:port"."""
        return self._connection.address

    @overload
    def runtime[Output](self, agent: Agent[Output], /) -> TemporalRuntime[Output]: ...
    @overload
    def runtime[Output](self, agent: Workflow[Output], /) -> TemporalWorkflow[Output]: ...
    @overload
    def runtime(self, agent: str, /) -> TemporalRuntime[str]: ...
    def runtime(self, agent: Agent[Any] | Workflow[Any] | str, /) -> TemporalRuntime[Any]:
        """The runtime that sends runs to the workers that serve an agent or workflow of this name.

        Of the agent, only its name, input guards, `output_type` and `memory` are used here. Given
        just a name, the output is text, there is no memory, and a worker applies the guards.
        """
        if isinstance(agent, str):
            client = RunClient(
                TaskQueue(self._connection, f"agent.{agent}"), RemoteAgentProgram(agent)
            )
            return TemporalRuntime(self, client, None)
        if not isinstance(agent, Agent | Workflow):
            raise ConfigError(
                f"Give an Agent, its name or a workflow, not a {type(agent).__name__}."
            )
        client = RunClient(TaskQueue(self._connection, get_served_name(agent)), get_program(agent))
        runtime_class = TemporalWorkflow if isinstance(agent, Workflow) else TemporalRuntime
        return runtime_class(self, client, agent)

    def flow(self, flow: Flow, /) -> TemporalFlow:
        """What sends runs of `flow` to the workers that serve a flow with its pipeline's id."""
        if not isinstance(flow, Flow):
            raise ConfigError(f"Give a Flow, not a {type(flow).__name__}.")
        client = PipelineClient(TaskQueue(self._connection, get_served_name(flow)), flow)
        return TemporalFlow(self, client, flow)

    def executor(self, *, concurrency: int = 16) -> TemporalExecutor:
        """The builder's executor, for workers that serve a `Catalog`."""
        return TemporalExecutor(self._connection, concurrency)

    def worker(self, *served: Served, **options: Any) -> AbstractAsyncContextManager[None]:
        """Serve agents, flows, workflows or a catalog for the length of an `async with` block.

        `options` are for `temporalio.worker.Worker`. On the way out, the activities under way
        get 30 seconds to finish, and then tools are torn down.
        """
        from ._worker import run_workers

        return run_workers(self._connection, served, options)

    async def client(self) -> Client:
        """The SDK's client, which can read the runs' large payloads too."""
        return await self._connection.get_client()

    async def replayer(self, served: Served, /, *children: Served) -> Replayer:
        """Temporal's replayer, which shows whether `served` can go on from recorded histories.

        `children` are those that a workflow finds only because its worker serves them too.
        """
        from ._worker import create_replayer

        return await create_replayer(self._connection, (served, *children))
