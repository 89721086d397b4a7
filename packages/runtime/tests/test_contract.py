from dataclasses import replace

import pytest

from agentskit.memory import InMemoryJournal, InMemoryMemory, SQLiteJournal, SQLiteMemory
from agentskit.runtime import Agent, Limits
from agentskit.testing import RuntimeContractSuite


class TestAgent(RuntimeContractSuite):
    def agent(self, adapter, *, durable=False, tokens=None, **config):
        journal = InMemoryJournal() if durable else None
        return Agent(adapter, journal=journal, limits=Limits(tokens=tokens), **config)

    def memory(self):
        return InMemoryMemory()


class TestAgentOnSQLite(TestAgent):
    @pytest.fixture(autouse=True)
    def database(self, tmp_path):
        self.path = tmp_path / "app.db"

    def agent(self, adapter, **config):
        return replace(super().agent(adapter, **config), journal=SQLiteJournal(self.path))

    def memory(self):
        return SQLiteMemory(self.path)


@pytest.mark.parametrize(
    ("rule", "flaw"),
    [
        ("rt4", {"max_steps": 4}),
        ("rt6", {"on_confirm": lambda _: True}),
        ("rt7", {"memory": None}),
        ("rt8", {"retriever": None}),
        ("rt9", {"observers": ()}),
        ("rt11", {"max_depth": 5}),
        ("rt12", {"output_type": str}),
        ("rt16", {"journal": None}),
    ],
)
def test_a_flawed_runtime_fails_the_rule_that_it_breaks(rule, flaw):
    class Flawed(TestAgent):
        def agent(self, adapter, **config):
            return replace(super().agent(adapter, **config), **flaw)

    [test] = [name for name in dir(Flawed) if name.startswith(f"test_{rule}_")]
    with pytest.raises(AssertionError, match=f"{rule.upper()} is broken"):
        getattr(Flawed(), test)()
