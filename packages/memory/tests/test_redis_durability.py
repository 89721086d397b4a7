"""A Redis that can lose what it acknowledged is refused, by every store."""

import pytest

from agentskit.core import ConfigError, Document, RunState
from agentskit.memory import RedisJournal, RedisMemory, RedisVectors, _redis_durability
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter
from support.servers import RedisServer
from support.stores import append_texts

both = pytest.mark.parametrize("store", [RedisMemory, RedisJournal])


@pytest.fixture
def configure(redis_url, redis_server):
    """Changes the server's settings for one test."""

    def configure(settings):
        redis_server.execute("CONFIG", "SET", *settings.split())

    yield configure
    configure("appendfsync always no-appendfsync-on-rewrite no")
    configure("maxmemory 0 maxmemory-policy noeviction")


def write(store, name, expected=0):
    return store.append(
        RunState(name) if isinstance(store, RedisJournal) else name, [], expected=expected
    )


@both
@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ("appendfsync everysec", "`--appendfsync always`"),
        ("no-appendfsync-on-rewrite yes", "`--no-appendfsync-on-rewrite no`"),
        ("maxmemory 1gb maxmemory-policy allkeys-lru", "`--maxmemory-policy noeviction`"),
    ],
)
async def test_lossy_settings_are_refused_with_the_fix(store, settings, fix, redis_url, configure):
    version = await write(store(redis_url), "old")
    before = await store(redis_url).load("old")
    configure(settings)
    refusing = store(redis_url)
    for attempt in (write(refusing, "old", version), refusing.load("old")):
        with pytest.raises(ConfigError, match=f"{fix}.*durable=False"):
            await attempt
    assert await store(redis_url, durable=False).load("old") == before
    assert await write(store(redis_url, durable=False), "old", version) > version


@pytest.mark.parametrize(
    "settings", ["appendfsync everysec", "maxmemory 1gb maxmemory-policy allkeys-lru"]
)
async def test_vectors_are_neither_written_nor_read(settings, redis_vectors_url, configure):
    await RedisVectors(redis_vectors_url).store([Document("a", "text")], [[1, 0]], model="m")
    configure(settings)
    refusing = RedisVectors(redis_vectors_url)
    for attempt in (
        refusing.store([Document("b", "text")], [[1, 0]], model="m"),
        refusing.delete(ids=["a"]),
        refusing.search([1, 0], model="m"),
        anext(refusing.documents()),
        refusing.revision(),
    ):
        with pytest.raises(ConfigError, match=r"can lose.*durable=False"):
            await attempt
    hits = await RedisVectors(redis_vectors_url, durable=False).search([1, 0], model="m")
    assert [hit.id for hit in hits] == ["a"]


@pytest.mark.parametrize("session", ["old", "new"])
async def test_an_agent_is_refused_before_its_model_is_called(session, redis_url, configure):
    await Agent(ScriptedAdapter(["Hi"]), memory=RedisMemory(redis_url)).run("Hi", session="old")
    configure("appendfsync everysec")
    model = ScriptedAdapter(["Hi"])
    with pytest.raises(ConfigError, match="can lose"):
        await Agent(model, memory=RedisMemory(redis_url)).run("Hi", session=session)
    assert not model.requests


async def test_redis_as_shipped_is_refused():
    class AsShipped(RedisServer):
        def command(self):
            return [*super().command(), "--appendonly", "no", "--appendfsync", "everysec"]

    with AsShipped() as server:
        async with RedisMemory(server.url) as memory:
            with pytest.raises(ConfigError, match="`--appendonly yes --appendfsync always`"):
                await append_texts(memory, "a")
        assert server.execute("DBSIZE") == 0


@pytest.mark.parametrize(
    "settings", ["maxmemory 1gb maxmemory-policy volatile-lru", "maxmemory-policy allkeys-lru"]
)
async def test_a_policy_that_cannot_evict_a_history_is_accepted(settings, redis_url, configure):
    configure(settings)
    assert await append_texts(RedisMemory(redis_url), "a")


@both
async def test_a_server_that_withholds_its_settings_is_refused(store, redis_url, redis_server):
    redis_server.execute("ACL", "SETUSER", "tenant", "reset", "on", ">pw", "~*", "+@all", "-config")
    url = f"redis://tenant:pw@127.0.0.1:{redis_server.port}/0"
    with pytest.raises(ConfigError, match=r"cannot be checked.*\+config\|get.*durable=False"):
        await write(store(url), "a")
    assert await write(store(url, durable=False), "a")
    redis_server.execute("ACL", "SETUSER", "tenant", "+config|get")
    assert await write(store(url), "b")


async def test_settings_that_change_later_are_noticed(redis_url, configure, monkeypatch):
    monkeypatch.setattr(_redis_durability, "_RECHECK_SECONDS", 0)
    await append_texts(memory := RedisMemory(redis_url), "a")
    configure("appendfsync no")
    with pytest.raises(ConfigError, match="appendfsync no"):
        await append_texts(memory, "b")
