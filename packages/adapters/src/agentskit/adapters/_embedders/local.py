"""ONNX models that run in this process."""

import asyncio
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from importlib.util import find_spec

from agentskit.core import AgentsKitError, ConfigError, ProviderError
from agentskit.core.threads import run_in_thread

from .files import ModelFiles
from .network import Batch, Network
from .texts import prefix_for, prepare

_LIBRARIES = ("huggingface_hub", "numpy", "onnxruntime", "tokenizers")
_MAX_THREADS = 16
_WORDS_REMEMBERED = 2**16


class _LocalModel:
    """Loads a model at first use, and spreads work over the cores."""

    def __init__(self, name: str) -> None:
        if not all(map(find_spec, _LIBRARIES)):
            raise ConfigError(
                "Local embedding needs the onnx extra, on Python 3.14 or earlier. In your clone of "
                'AgentsKit, run: pip install ./packages/core "./packages/adapters[onnx]"'
            )
        self.model = f"local:{name}"
        self._name = name
        self._loading = threading.Lock()
        self._network: Network | None = None
        self._threads: ThreadPoolExecutor | None = None

    def __repr__(self) -> str:
        return f"<{self.model}>"

    async def aclose(self) -> None:
        """Unload the model. The next call loads it again."""
        self._network = self._threads = None

    def _load(self, files: ModelFiles) -> Network:
        raise NotImplementedError

    async def _loaded(self) -> Network:
        def load() -> Network:
            with self._loading:
                try:
                    self._network = self._network or self._load(ModelFiles(self._name))
                except AgentsKitError:
                    raise
                except Exception as error:  # The libraries' errors have no narrower base.
                    raise ConfigError(f"Could not load {self._name}: {error}") from error
                return self._network

        return self._network or await run_in_thread(load)

    async def _each[T, S](self, work: Callable[[S], T], lots: Iterator[list[S]]) -> list[T]:
        """Do `work` for each item, while the next lot is made. Cancellation drops the unbegun."""
        threads = self._threads = self._threads or ThreadPoolExecutor(_cores(), "agentskit-onnx")
        loop, jobs = asyncio.get_running_loop(), []
        try:
            with self._reporting():
                while lot := await run_in_thread(next, lots, None):
                    jobs += [loop.run_in_executor(threads, work, item) for item in lot]
                return await asyncio.gather(*jobs)
        finally:
            for job in jobs:
                job.cancel()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise ProviderError(f"{self.model} failed: {error}") from error


class LocalEmbedder(_LocalModel):
    """A sentence-transformers model. What lies past its token limit in a text is left out."""

    async def embed(self, texts: Sequence[str], /, *, query: bool = False) -> list[list[float]]:
        """One vector of length 1 for each text, in order."""
        if not (prepared := prepare(texts, prefix_for(self._name, query))):
            return []
        network = await self._loaded()

        def vectors_of(batch: Batch) -> dict[int, list[float]]:
            outputs = network.run(list(batch.values()))
            pooled = (out[0] if self._first_token_only else out.mean(axis=0) for out in outputs)
            units = [(vector / (vector @ vector) ** 0.5).tolist() for vector in pooled]
            return dict(zip(batch, units, strict=True))

        if len(prepared) == 1:  # It is a query, which must not wait behind a sync's documents.
            with self._reporting():
                only = await run_in_thread(lambda: vectors_of({0: network.encode(*prepared)}))
            return [only[0]]
        found = await self._each(vectors_of, network.batches(prepared, _cores()))
        vectors = {place: vector for batch in found for place, vector in batch.items()}
        return [vectors[place] for place in range(len(prepared))]

    async def token_limit(self) -> tuple[int, Callable[[str], int]]:
        """How many tokens of a document the model reads, and a function that counts a text's."""
        network, counter = await self._loaded(), self._counter
        overhead = len(counter.encode(prefix_for(self._name, query=False)))

        def count(text: str) -> int:
            return len(counter.encode(text, add_special_tokens=False))

        limit = network.max_tokens - overhead
        if type(counter.pre_tokenizer).__name__ != "BertPreTokenizer":
            return limit, count
        # No token of BERT's spans a space, and words repeat, so each needs counting only once.
        count_word = lru_cache(_WORDS_REMEMBERED)(count)
        return limit, lambda text: sum(map(count_word, text.replace("\n", " ").split(" ")))

    def _load(self, files: ModelFiles) -> Network:
        steps = {step["type"].rpartition(".")[2] for step in files.settings("modules.json")}
        pooling = files.settings("1_Pooling/config.json")
        modes = {key for key, used in pooling.items() if key.startswith("pooling_mode_") and used}
        self._first_token_only = modes == {"pooling_mode_cls_token"}
        known = self._first_token_only or modes == {"pooling_mode_mean_tokens"}
        if not known or steps - {"Transformer", "Pooling", "Normalize"}:
            # A guess would give vectors that look fine and rank badly.
            raise ConfigError(
                f"{self._name} must be a sentence-transformers model whose 1_Pooling/config.json "
                "asks for mean or CLS pooling, with no further layers."
            )
        network = Network(files, "sentence_bert_config.json", "max_seq_length")
        self._counter = network.tokenizer.from_str(network.tokenizer.to_str())
        self._counter.no_truncation()
        return network


class LocalReranker(_LocalModel):
    """A cross-encoder, which reads the query and each text together."""

    async def __call__(self, query: str, texts: Sequence[str], /) -> list[float]:
        """One score for each text, in order. Higher is closer."""
        (question,), prepared = prepare([query]), prepare(texts)
        network = await self._loaded()
        return await self._each(
            lambda text: network.run([network.encode(question, text)])[0].item(), iter([prepared])
        )

    def _load(self, files: ModelFiles) -> Network:
        return Network(files, "tokenizer_config.json", "model_max_length")


def _cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(allowed or 1, _MAX_THREADS)
