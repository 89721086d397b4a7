import pytest

from agentskit.memory import InMemoryJournal, InMemoryMemory
from agentskit.testing import ChatMemoryContractSuite, JournalContractSuite
from support.stores import JOURNALED, parametrize_backends


class TestInMemoryMemory(ChatMemoryContractSuite):
    @pytest.fixture
    def memory(self):
        return InMemoryMemory()


class TestInMemoryJournal(JournalContractSuite):
    @pytest.fixture
    def journal(self):
        return InMemoryJournal()


class Damageable:
    @pytest.fixture
    def damage(self, location):
        return lambda _: location.replace_in_batches("user", "usex")  # still valid JSON


class TestDurableMemory(Damageable, ChatMemoryContractSuite):
    @pytest.fixture
    def memory(self, location):
        return location.open_memory()


@parametrize_backends(*JOURNALED)
class TestDurableJournal(Damageable, JournalContractSuite):
    @pytest.fixture
    def journal(self, location):
        return location.open_journal()

    @pytest.fixture
    def reopened(self, location):
        return location.open_journal()
