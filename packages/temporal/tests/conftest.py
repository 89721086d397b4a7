import itertools
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest

from agentskit.flow import Flow
from agentskit.temporal import Temporal
from support.temporal import TemporalServer

prefix_numbers = itertools.count()


@pytest.fixture(scope="session")
def server():
    settings = {
        # A history counts as long after a few steps, so that many tests continue as new.
        "limit.historyCount.suggestContinueAsNew": 40,
        "history.workflowIdReuseMinimalInterval": '"0s"',  # or each such step takes a second
        # A workflow is deleted only once the queues have acknowledged its end.
        "history.transferProcessorUpdateAckInterval": '"1s"',
        "history.visibilityProcessorUpdateAckInterval": '"1s"',
    }
    with TemporalServer(**settings) as server:
        yield server


@pytest.fixture
def prefix():
    """Makes a test's task queues its own."""
    return f"test{next(prefix_numbers)}"


@pytest.fixture
def connect(server, prefix):
    return lambda **options: Temporal(server.address, prefix=prefix, **options)


@pytest.fixture
def temporal(connect):
    return connect()


@pytest.fixture
def serve(temporal):
    """Starts a worker in this process, and gives what callers use."""

    @asynccontextmanager
    async def serve(served, temporal=temporal, **options):
        options["sticky_queue_schedule_to_start_timeout"] = timedelta(seconds=1)
        async with temporal.worker(served, **options):
            yield temporal.flow(served) if isinstance(served, Flow) else temporal.runtime(served)

    return serve
