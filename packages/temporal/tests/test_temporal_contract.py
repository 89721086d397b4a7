from contextlib import asynccontextmanager
from dataclasses import replace
from itertools import count

import pytest

from agentskit.memory import InMemoryMemory
from agentskit.runtime import Agent, Limits
from agentskit.testing import RuntimeContractSuite

numbers = count()


class TestTemporal(RuntimeContractSuite):
    @pytest.fixture(autouse=True)
    def use(self, temporal):
        self.temporal = temporal

    def agent(self, adapter, *, durable=False, tokens=None, **config):
        return Agent(adapter, limits=Limits(tokens=tokens), **config)

    def memory(self):
        return InMemoryMemory()

    @asynccontextmanager
    async def serve(self, agent):
        agent = replace(agent, name=f"agent{next(numbers)}")
        async with self.temporal.worker(agent):
            yield self.temporal.runtime(agent)
