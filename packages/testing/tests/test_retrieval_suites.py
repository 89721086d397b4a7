"""Each rule of the vector memory, embedder and retriever suites catches a way of breaking it."""

import inspect
import uuid
from contextlib import suppress
from dataclasses import replace

import pytest

from agentskit import testing
from agentskit.core import ConfigError
from agentskit.memory import InMemoryVectors
from agentskit.rag import Index
from support.documents import WordEmbedder


def broken_rules(suite, **fixtures):
    broken = set()
    for name, check in inspect.getmembers(suite(), inspect.ismethod):
        if name.startswith("test_"):
            try:
                check(**{key: fixtures[key]() for key in inspect.signature(check).parameters})
            except AssertionError as error:
                broken.add(str(error).split()[0])
    return broken


def changing(method, change):
    """A store whose `method` is `change(real_method, ...)`."""

    def make():
        store = InMemoryVectors()
        real = getattr(store, method)
        setattr(store, method, lambda *args, **options: change(real, *args, **options))
        return store

    return make


async def filters_afterwards(search, vector, filter=None, **options):
    allowed = await search(vector, **options | {"top_k": 999, "filter": filter})
    return [hit for hit in await search(vector, **options) if hit in allowed]


async def ties_backwards(search, vector, **options):
    return sorted(
        await search(vector, **options), key=lambda hit: (hit.score, hit.id), reverse=True
    )


async def keeps_the_threshold(search, vector, threshold=-2, **options):
    return await search(vector, threshold=threshold - 1e-9, **options)


async def writes_one_by_one(store, documents, vectors, **options):
    for document, vector in zip(documents, vectors, strict=True):
        await store([document], [vector], model=options["model"])


async def ignores_bad_filters(delete, **options):
    with suppress(ConfigError):
        await delete(**options)


@pytest.mark.parametrize(
    ("rule", "method", "change"),
    [
        ("VM1", "store", lambda store, *args, replace=None, **rest: store(*args, **rest)),
        ("VM2", "search", lambda search, v, **rest: search(v, **rest | {"model": "suite:model"})),
        ("VM3", "search", ties_backwards),
        ("VM4", "search", lambda search, v, **rest: search(v, **rest | {"top_k": 999})),
        ("VM5", "search", keeps_the_threshold),
        ("VM6", "search", filters_afterwards),
        ("VM6", "delete", ignores_bad_filters),
        ("VM7", "delete", lambda delete, ids=(), filter=None: delete(filter=filter)),
        ("VM8", "store", writes_one_by_one),
    ],
)
def test_a_broken_store_fails_its_rule(rule, method, change):
    assert rule in broken_rules(testing.VectorMemoryContractSuite, vectors=changing(method, change))


class SortsItsBatch(WordEmbedder):
    async def embed(self, texts, /, *, query=False):
        return await super().embed(sorted(texts, key=len))


class EmptiesItsInput(WordEmbedder):
    async def embed(self, texts, /, *, query=False):
        vectors = await super().embed(texts)
        if isinstance(texts, list):
            texts.clear()
        return vectors


@pytest.mark.parametrize(
    ("kind", "rules"),
    [(SortsItsBatch, {"E1", "E3"}), (EmptiesItsInput, {"E2", "E3"}), (WordEmbedder, {"E3"})],
)
def test_a_broken_embedder_fails_its_rule(kind, rules):
    suite = testing.EmbedderContractSuite
    assert broken_rules(suite, embedder=kind, failing_embedder=kind) == rules


class Altered:
    """An index whose hits pass through `alter(hits, number_of_the_call)`."""

    def __init__(self, alter, query=None, drop=None):
        self.index = Index(InMemoryVectors(), WordEmbedder())
        self.alter, self.query, self.drop, self.calls = alter, query, drop, 0

    async def retrieve(self, query, **options):
        options.pop(self.drop, None)
        self.calls += 1
        return self.alter(await self.index.retrieve(self.query or query, **options), self.calls)


def each(**changes):
    return lambda hits, _: [replace(hit, **changes) for hit in hits]


@pytest.mark.parametrize(
    ("rule", "options"),
    [
        ("R1", {"alter": lambda hits, call: hits[: 9 if call == 1 else 1]}),
        ("R2", {"query": "refunds"}),
        ("R3", {"drop": "filter"}),
        ("R4", {}),
        ("R5", {"alter": lambda hits, _: [replace(hit, id=uuid.uuid4().hex) for hit in hits]}),
        ("R6", {"alter": lambda hits, _: hits[::-1]}),
        ("R7", {"alter": lambda hits, _: hits[:1] + each(score=None)(hits[1:], 0)}),
        ("R8", {"alter": each(source="")}),
        ("R9", {"alter": lambda hits, _: each(metadata={"seen": {1}})(hits, 0)}),
        ("R10", {"drop": "top_k"}),
    ],
)
def test_a_broken_retriever_fails_its_rule(rule, options):
    def make():
        return Altered(**{"alter": lambda hits, _: hits} | options)

    async def build(documents):
        retriever = make()
        await retriever.index.add(documents)
        return retriever

    suite = testing.RetrieverContractSuite
    assert rule in broken_rules(suite, build=lambda: build, failing_retriever=make)
