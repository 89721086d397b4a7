"""The contract of an embedder: E1 to E3."""

import asyncio
import math
from collections.abc import Sequence

import pytest

from agentskit.core import AgentsKitError, Embedder

from ._rule import rule

TEXTS = (
    "Refunds are paid within five working days, to the card that was charged for the order.",
    "Cats sleep.",
    "Le café ouvre à sept heures \N{HOT BEVERAGE}",
)


def _distance(one: Sequence[float], other: Sequence[float]) -> float:
    return math.dist(one, other) / math.hypot(*one)


class EmbedderContractSuite:
    """Subclass this, and give it two plain fixtures, `embedder` and `failing_embedder`."""

    tolerance = 0.02
    """How far two vectors of one text may lie apart, as a share of their length."""

    @pytest.fixture
    def embedder(self) -> Embedder:
        """One that works."""
        raise NotImplementedError("Define a fixture `embedder`.")

    @pytest.fixture
    def failing_embedder(self) -> Embedder:
        """One whose server or model is not there."""
        raise NotImplementedError("Define a fixture `failing_embedder`, which cannot do its work.")

    @rule("E1", "Give one finite vector of one width for each text, and name the model.")
    async def test_e1_each_text_gets_a_vector(self, embedder: Embedder) -> None:
        """Queries and documents share a space."""
        assert isinstance(embedder.model, str)
        assert embedder.model
        assert len(await embedder.embed([])) == 0
        documents, queries = await embedder.embed(TEXTS), await embedder.embed(TEXTS, query=True)
        assert len(documents) == len(queries) == len(TEXTS)
        assert len({len(vector) for vector in [*documents, *queries]}) == 1
        assert all(0 < math.hypot(*vector) < math.inf for vector in [*documents, *queries])
        assert _distance(documents[0], documents[1]) > self.tolerance, "two texts got one vector"

    @rule("E1", "Keep the order of the texts, and let nothing else in a batch affect a vector.")
    async def test_e1_a_text_has_one_vector_in_any_batch(self, embedder: Embedder) -> None:
        """Alone, among many, or in calls made at once."""
        alone = await asyncio.gather(*(embedder.embed([text]) for text in TEXTS))
        order = [(n * n + n // 7) % len(TEXTS) for n in range(130)]
        batch = await embedder.embed([TEXTS[index] for index in order])
        for place, (index, vector) in enumerate(zip(order, batch, strict=True)):
            assert _distance(alone[index][0], vector) <= self.tolerance, f"text {place} differs"

    @rule("E2", "Leave the texts alone, and do not learn from them or share what is returned.")
    async def test_e2_embedding_changes_nothing(self, embedder: Embedder) -> None:
        """A cache is allowed, as long as no one can tell."""
        model, texts = embedder.model, list(TEXTS)
        (first,) = await embedder.embed(TEXTS[:1])
        before = list(first)
        if isinstance(first, list):
            first.reverse()
        await embedder.embed(texts, query=True)
        await embedder.embed(texts)
        assert (embedder.model, texts) == (model, list(TEXTS))
        assert _distance(before, (await embedder.embed(TEXTS[:1]))[0]) <= self.tolerance

    @rule("E3", "Raise ProviderError or ConfigError. Never give zeros or fewer vectors.")
    async def test_e3_failure_raises(self, failing_embedder: Embedder) -> None:
        """A placeholder would be stored, and its document never found."""
        with pytest.raises(AgentsKitError):
            await failing_embedder.embed(TEXTS)
