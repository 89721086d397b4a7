"""One side of retrieval.py, run in that side's own environment."""

import asyncio
import json
import logging
import resource
import sys
import time
import zlib
from pathlib import Path

import lancedb  # noqa: F401  Imported now, so that neither side is timed for it.
import numpy

WIDTH = 384
embedded = 0


def counted(texts):
    global embedded
    embedded += len(texts)
    return texts


def hashed(text):
    vector = numpy.random.default_rng(zlib.crc32(text.encode())).standard_normal(WIDTH, "float32")
    return (vector / numpy.linalg.norm(vector)).tolist()


async def agentskit(work, job):
    from agentskit.adapters import embedder_for
    from agentskit.memory import LanceVectors
    from agentskit.rag import Index

    model = embedder_for(f"local:{work / 'model'}")
    await model.token_limit()

    class Embedder:
        model = "benchmark"

        async def token_limit(self):
            return await model.token_limit()

        async def embed(self, texts, /, *, query=False):
            if job["model"]:
                return await model.embed(counted(texts), query=query)
            return [hashed(text) for text in counted(texts)]

    def open_index():
        return Index(LanceVectors(work / "agentskit"), Embedder())

    index = open_index()

    async def search(query):
        return [hit.source for hit in await index.retrieve(query, top_k=job["top_k"])]

    return lambda: open_index().sync(work / "documents"), search


async def llamaindex(work, job):
    """Its documented way to keep a folder in sync: an ingestion pipeline with a docstore."""
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    from llama_index.core import SimpleDirectoryReader, VectorStoreIndex
    from llama_index.core.ingestion import DocstoreStrategy, IngestionPipeline
    from llama_index.core.node_parser import MarkdownNodeParser, SentenceSplitter
    from llama_index.core.storage.docstore import SimpleDocumentStore
    from llama_index.embeddings.fastembed import FastEmbedEmbedding
    from llama_index.vector_stores.lancedb import LanceDBVectorStore
    from tokenizers import Tokenizer

    class Embedding(FastEmbedEmbedding):
        def _get_text_embeddings(self, texts):
            if job["model"]:
                return super()._get_text_embeddings(counted(texts))
            return [hashed(text) for text in counted(texts)]

        def _get_query_embedding(self, query):
            return super()._get_query_embedding(query) if job["model"] else hashed(query)

    name = "local/minilm"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), WIDTH)
    model = Embedding(name, cache_dir=str(work), specific_model_path=str(work / "model"))
    tokenizer = Tokenizer.from_file(str(work / "model/tokenizer.json"))
    splitter = SentenceSplitter(
        chunk_size=254,
        chunk_overlap=0,
        tokenizer=lambda text: tokenizer.encode(text, add_special_tokens=False).ids,
    )
    store = LanceDBVectorStore(uri=str(work / "llamaindex"), query_type="hybrid")
    retriever = VectorStoreIndex.from_vector_store(store, model).as_retriever(
        similarity_top_k=job["top_k"]
    )

    async def sync():
        pipeline = IngestionPipeline(
            transformations=[MarkdownNodeParser() if job["markdown"] else splitter, model],
            vector_store=store,
            docstore=SimpleDocumentStore(),
            docstore_strategy=DocstoreStrategy.UPSERTS_AND_DELETE,
            disable_cache=True,  # It would keep a second copy of every vector.
        )
        if (work / "llamaindex-state").exists():
            pipeline.load(str(work / "llamaindex-state"))
        reader = SimpleDirectoryReader(work / "documents", recursive=True, filename_as_id=True)
        documents = reader.load_data()
        for document in documents:  # By default each chunk's path is embedded with it.
            document.excluded_embed_metadata_keys = [*document.metadata, "header_path"]
            document.excluded_llm_metadata_keys = list(document.metadata)
        if pipeline.run(documents=documents):
            pipeline.persist(str(work / "llamaindex-state"))
            await search("warm")  # The first search builds the keyword index.

    async def search(query):
        return [hit.metadata["file_name"] for hit in retriever.retrieve(query)]

    return sync, search


async def main(side, work):
    job, result = json.loads((work / "job.json").read_text()), {}
    sync, search = await {"agentskit": agentskit, "llamaindex": llamaindex}[side](work, job)

    async def timed(name, unit, scale, coroutine):
        clock, cpu = time.perf_counter(), time.process_time()
        outcome = await coroutine
        result[f"{name}, {unit}"] = (time.perf_counter() - clock) * scale
        result[f"{name}, CPU {unit}"] = (time.process_time() - cpu) * scale
        return outcome

    async def search_all():
        return [await search(query) for query in job["queries"]]

    await timed("first sync", "s", 1, sync())
    result["chunks"] = chunks = embedded
    await timed("unchanged sync", "s", 1, sync())
    result["chunks embedded again"] = embedded - chunks
    await search("warm")
    rankings = await timed("query", "ms", 1000 / len(job["queries"]), search_all())
    unit = 2**20 if sys.platform == "darwin" else 2**10
    result["peak memory, MiB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit
    (work / "result.json").write_text(json.dumps(result | {"rankings": rankings}))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    asyncio.run(main(sys.argv[1], Path(sys.argv[2])))
