"""Embedders behind an HTTP API."""

import asyncio
import math
from abc import ABC, abstractmethod
from array import array
from base64 import b64decode
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

from agentskit.core import ProviderError

from .._http.endpoint import Endpoint
from .._json import UNREADABLE, dumps, loads
from .texts import prefix_for, prepare

_REQUESTS_AT_ONCE = 4


class _Limits(NamedTuple):
    """What one request may hold. A token is at least a byte, so bytes bound tokens."""

    texts: int
    size: int


_LIMITS = {
    "openai": _Limits(2048, 300_000),
    "gemini": _Limits(100, 1_000_000),
    "mistral": _Limits(128, 16_000),
}
_CAUTIOUS = _Limits(32, 100_000)


class _HostedEmbedder(ABC):
    """Splits a call into requests within the host's limits. Safe to share between loops."""

    def __init__(
        self, endpoint: Endpoint, name: str, dimensions: int | None, batch_size: int | None
    ) -> None:
        self.model = f"{endpoint.host.name}:{name}"
        self._endpoint, self._name, self._dimensions = endpoint, name, dimensions
        known = None if endpoint.address.foreign else _LIMITS.get(endpoint.host.name)
        limits = known or _CAUTIOUS
        self._limits = limits._replace(texts=batch_size or limits.texts)

    def __repr__(self) -> str:
        return f"<embedder for {self.model} at {self._endpoint.address.place}>"

    async def embed(self, texts: Sequence[str], /, *, query: bool = False) -> list[list[float]]:
        """One vector for each text, in order. If a request fails, the others are cancelled."""
        batches = list(self._batches(prepare(texts, prefix_for(self._name, query))))
        slots = asyncio.Semaphore(1 if self._endpoint.host.kind == "server" else _REQUESTS_AT_ONCE)

        async def send(batch: list[str]) -> list[list[float]]:
            async with slots:
                return await self._with_retries(batch, query)

        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(send(batch)) for batch in batches]
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return [vector for task in tasks for vector in task.result()]

    async def aclose(self) -> None:
        """Close this loop's connections, unless an adapter uses them. This is optional."""
        await self._endpoint.aclose()

    @abstractmethod
    def _request(self, texts: list[str], query: bool) -> tuple[str, dict[str, Any]]:
        """The path and the body."""

    @abstractmethod
    def _vectors(self, reply: Any) -> list[list[float]]:
        """The reply's vectors, in the order of the texts."""

    def _batches(self, texts: list[str]) -> Iterator[list[str]]:
        batch: list[str] = []
        size = 0
        for text in texts:
            length = len(text.encode())
            if batch and (len(batch) == self._limits.texts or size + length > self._limits.size):
                yield batch
                batch, size = [], 0
            batch.append(text)
            size += length
        if batch:
            yield batch

    async def _with_retries(self, texts: list[str], query: bool) -> list[list[float]]:
        path, body = self._request(texts, query)
        attempts = 0
        while True:
            attempts += 1
            try:
                return self._read(await self._endpoint.fetch(path, dumps(body)), len(texts))
            except ProviderError as error:
                if (delay := self._endpoint.retry_delay(error, attempts)) is None:
                    raise
            await asyncio.sleep(delay)

    def _read(self, body: bytes, count: int) -> list[list[float]]:
        try:
            reply = loads(body)
            if reply.get("error"):  # Gateways report some failures under a status of 200.
                raise self._endpoint.refusal(body)
            vectors = self._vectors(reply)
            usable = all(0 < math.hypot(*vector) < math.inf for vector in vectors)
        except (*UNREADABLE, LookupError, TypeError, AttributeError) as error:
            raise self._endpoint.unreadable(f"not a list of embeddings ({error!r})") from None
        if len(vectors) != count:
            raise self._endpoint.unreadable(f"{len(vectors)} vectors for {count} texts")
        if not usable or len(set(map(len, vectors))) > 1:
            raise self._endpoint.unreadable("a vector is empty, zero, uneven or not finite")
        return vectors


class OpenAIEmbedder(_HostedEmbedder):
    """OpenAI's embeddings API, which Ollama and most other hosts also speak."""

    def _request(self, texts: list[str], query: bool) -> tuple[str, dict[str, Any]]:
        body: dict[str, Any] = {"model": self._name, "input": texts}
        if self._endpoint.host.name == "openai" and not self._endpoint.address.foreign:
            body["encoding_format"] = "base64"  # A quarter of the size, but not every host has it.
        if self._dimensions:
            mistral = self._endpoint.host.name == "mistral"
            body["output_dimension" if mistral else "dimensions"] = self._dimensions
        return "/embeddings", body

    def _vectors(self, reply: Any) -> list[list[float]]:
        items = sorted(reply["data"], key=lambda item: item.get("index") or 0)
        return [
            array("f", b64decode(vector)).tolist() if isinstance(vector, str) else vector
            for vector in (item["embedding"] for item in items)
        ]


class GeminiEmbedder(_HostedEmbedder):
    """The Gemini API's `batchEmbedContents`."""

    def _request(self, texts: list[str], query: bool) -> tuple[str, dict[str, Any]]:
        model = f"models/{self._name.removeprefix('models/')}"
        shared: dict[str, Any] = {"model": model}
        if not prefix_for(self._name, query):  # A model takes its task in one way or the other.
            shared["taskType"] = "RETRIEVAL_QUERY" if query else "RETRIEVAL_DOCUMENT"
        if self._dimensions:
            shared["outputDimensionality"] = self._dimensions
        requests = [{**shared, "content": {"parts": [{"text": text}]}} for text in texts]
        return f"/{quote(model)}:batchEmbedContents", {"requests": requests}

    def _vectors(self, reply: Any) -> list[list[float]]:
        return [item["values"] for item in reply["embeddings"]]
