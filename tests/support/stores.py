"""One interface to each kind of store, with direct access to its stored data."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import pytest

import agentskit.memory
from agentskit.core import Message

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures/released"
DURABLE = ["File", "SQLite", "Redis", "Postgres"]
JOURNALED = DURABLE[1:]
SERVERS = DURABLE[2:]

REDIS_READ_COMMANDS = {
    "string": ["GET"],
    "hash": ["HGETALL"],
    "list": ["LRANGE", 0, -1],
    "set": ["SORT", "ALPHA"],
    "zset": ["ZRANGE", 0, -1],
}


def parametrize_backends(*kinds):
    """Run a test that takes `location` on these backends only."""
    return pytest.mark.parametrize("location", kinds, indirect=True)


async def append_texts(memory, *texts, session="s"):
    """Append one message for each text, as one write."""
    version = (await memory.load(session)).version
    return await memory.append(session, [Message.user(text) for text in texts], expected=version)


async def load_texts(memory, session="s"):
    return [message.text for message in await memory.load(session)]


def restore_fixture(location):
    """Each database has the paused run "run" in the session "customer"."""
    if location.kind == "Redis":
        for line in (FIXTURE_DIRECTORY / "redis.jsonl").read_text().splitlines():
            location.server.execute(*json.loads(line))
    elif location.kind == "Postgres":
        location.execute_sql((FIXTURE_DIRECTORY / "postgres.sql").read_text())
    elif location.kind == "SQLite":
        location.path.parent.mkdir()
        with contextlib.closing(sqlite3.connect(location.path)) as connection:
            connection.executescript((FIXTURE_DIRECTORY / "chat_edit.sql").read_text())
    else:
        shutil.copytree(FIXTURE_DIRECTORY / "files", location.path)


class StoreLocation:
    """An empty directory, file or database for the test that `request` belongs to."""

    def __init__(self, kind, request):
        self.kind = kind
        if kind in SERVERS:
            self.server = request.getfixturevalue(f"{kind.lower()}_server")
            self.address = request.getfixturevalue(f"{kind.lower()}_url")
        else:
            self.path = request.getfixturevalue("tmp_path") / "new directory" / "store"
            self.address = str(self.path)

    def open_memory(self, address=None, **options):
        return getattr(agentskit.memory, f"{self.kind}Memory")(address or self.address, **options)

    def open_journal(self, address=None):
        return getattr(agentskit.memory, f"{self.kind}Journal")(address or self.address)

    def execute_sql(self, statement):
        if self.kind == "Postgres":
            return self.server.execute(statement, self.address)
        with contextlib.closing(sqlite3.connect(self.path, isolation_level=None)) as connection:
            return connection.execute(statement).fetchall()

    def replace_in_batches(self, old, new):
        if self.kind == "File":
            for file in self.path.glob("*.session"):
                file.write_bytes(file.read_bytes().replace(old.encode(), new.encode()))
        elif self.kind == "Redis":
            for key in self.server.execute("KEYS", "*:batches:*"):
                for index, batch in enumerate(self.server.execute("LRANGE", key, 0, -1)):
                    if old in batch:
                        self.server.execute("LSET", key, index, batch.replace(old, new))
        else:
            update = f"UPDATE agentskit_batches SET batch = replace(batch, '{old}', '{new}')"
            self.execute_sql(update)

    def dump_redis_keys(self, pattern):
        values = {}
        for key in sorted(self.server.execute("KEYS", pattern)):
            command, *options = REDIS_READ_COMMANDS[self.server.execute("TYPE", key)]
            values[key] = self.server.execute(command, key, *options)
        return values

    def dump_contents(self):
        """Everything stored, to compare or to search."""
        if self.kind == "Redis":
            return repr(self.dump_redis_keys("*"))
        if self.kind == "Postgres":
            tables = ("logs", "batches", "index")
            return repr([self.execute_sql(f"TABLE agentskit_{table}") for table in tables])
        files = sorted(file for file in self.path.parent.rglob("*") if file.is_file())
        return repr([file.read_bytes() for file in files])
