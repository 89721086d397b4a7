"""How the cost of a query depends on recent writes, and on how common its words are.

It starts a Postgres server of its own, and needs `postgres` with pgvector on the PATH.
"""

import asyncio
import random
import sys
import tempfile
import time
from pathlib import Path

from agentskit.core import Document
from agentskit.memory import InMemoryVectors, LanceVectors, PostgresVectors
from agentskit.rag import Index

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.servers import PostgresServer

GENERATOR = random.Random(0)
VOCABULARY = ["".join(GENERATOR.choices("abcdefghijklm", k=6)) for _ in range(5000)]


class RandomEmbedder:
    model = "random"

    async def embed(self, texts, /, *, query=False):
        return [[GENERATOR.random() - 0.5 for _ in range(32)] for _ in texts]


def generate_text(word_count):
    return " ".join(GENERATOR.choices(VOCABULARY, k=word_count))


async def measure_ms(clock, operation, *arguments):
    start_time = clock()
    await operation(*arguments)
    return (clock() - start_time) * 1000


async def measure_query_after_add(store):
    index, query = Index(store, RandomEmbedder()), generate_text(4)
    await index.add([generate_text(40) for _ in range(20_000)])
    before = [await measure_ms(time.process_time, index.retrieve, query) for _ in range(5)]
    after = []
    for _ in range(5):
        await index.add(generate_text(20))
        after.append(await measure_ms(time.process_time, index.retrieve, query))
    print(f"{type(store).__name__}: query {min(before):.1f}, after add {min(after):.1f} CPU ms")


async def measure_common_word(url):
    store, row_count = PostgresVectors(url), 0
    for target_count in (5_000, 50_000):
        while row_count < target_count:
            ids = range(row_count, row_count := row_count + 2_500)
            texts = (f"invoice {generate_text(GENERATOR.randint(20, 60))}" for _ in ids)
            documents = list(map(Document, map(str, ids), texts, strict=True))
            await store.store(documents, [[1.0]] * len(ids), model="constant")
        times = [
            await measure_ms(time.perf_counter, store.keyword_search, "invoice") for _ in range(5)
        ]
        print(f"PostgresVectors: a word in all {row_count:,} rows, {min(times):.1f} ms")


async def main():
    with tempfile.TemporaryDirectory() as directory:
        for store in (InMemoryVectors(), LanceVectors(directory)):
            await measure_query_after_add(store)
    with PostgresServer() as server:
        await measure_common_word(server.url("postgres"))


if __name__ == "__main__":
    asyncio.run(main())
