"""The contract of a retriever: R1 to R10. One that is made of others (R11) runs the same suite."""

import asyncio
import json
import math
from collections.abc import Awaitable, Callable, Sequence
from copy import deepcopy

import pytest

from agentskit.core import AgentsKitError, ConfigError, Document, Retriever

from ._rule import rule

Build = Callable[[Sequence[Document]], Awaitable[Retriever]]

_PASSAGES = [
    ("refunds", "A", "Refunds are paid to the customer's card within five days."),
    ("returns", "A", "Refunds need the receipt, and the goods in their box."),
    ("holiday", "A", "Employees get thirty days of paid holiday each year."),
    ("parking", "B", "Visitors may park their cars behind the warehouse."),
    ("vouchers", "B", "Gift vouchers last two years, and there are no refunds for any of them."),
]
DOCUMENTS = tuple(
    Document(name, text, f"{name}.pdf", metadata={"tenant": tenant, "page": page})
    for page, (name, tenant, text) in enumerate(_PASSAGES, 1)
)


class RetrieverContractSuite:
    """Subclass this, and give it two plain fixtures, `build` and `failing_retriever`."""

    @pytest.fixture
    def build(self) -> Build:
        """An async function that gives a new retriever over these documents and no others."""
        raise NotImplementedError("Define a fixture `build`: async, from documents to a retriever.")

    @pytest.fixture
    def failing_retriever(self) -> Retriever:
        """One whose store or service is not there."""
        raise NotImplementedError("Define a fixture `failing_retriever`, which cannot search.")

    @rule("R1", "Keep no state between searches, and share nothing with the caller.")
    async def test_r1_retrieval_changes_nothing(self, build: Build) -> None:
        """The same query gets the same answer, whatever was asked meanwhile."""
        retriever = await build(deepcopy(DOCUMENTS))
        hits = await retriever.retrieve("refunds")
        before = deepcopy(list(hits))
        for hit in hits:
            if isinstance(hit.metadata, dict):
                hit.metadata.clear()
        await asyncio.gather(retriever.retrieve("holiday"), retriever.retrieve("park", top_k=1))
        assert list(await retriever.retrieve("refunds")) == before

    @rule("R2", "Rank by the query, and take all of it as plain text.")
    async def test_r2_the_query_decides_the_ranking(self, build: Build) -> None:
        """Quotes and operators are only characters."""
        retriever = await build(deepcopy(DOCUMENTS))
        for query, source in [
            ("paid holiday for employees", "holiday.pdf"),
            ("visitors park cars", "parking.pdf"),
            ("\"visitors' AND (cars:* OR -warehouse \\ %s {0}", "parking.pdf"),
        ]:
            hits = await retriever.retrieve(query)
            assert [hit.source for hit in hits[:1]] == [source], f"for {query!r}"

    @rule("R3", "Give an empty list when nothing matches.")
    async def test_r3_no_match_is_an_empty_list(self, build: Build) -> None:
        """It is not an error, and nothing stands in."""
        assert list(await (await build([])).retrieve("refunds")) == []
        retriever = await build(deepcopy(DOCUMENTS))
        assert list(await retriever.retrieve("refunds", filter={"tenant": "C"})) == []

    @rule("R4", "Raise one of AgentsKit's errors. An empty list would say that nothing matches.")
    async def test_r4_failure_raises(self, failing_retriever: Retriever) -> None:
        """The agent would otherwise answer without its documents."""
        with pytest.raises(AgentsKitError):
            await failing_retriever.retrieve("refunds")

    @rule("R5", "Derive an id from the document, not from its rank, its order or chance.")
    async def test_r5_a_document_keeps_its_id(self, build: Build) -> None:
        """Across queries, and in a retriever that was built anew."""
        ids: dict[str, str] = {}
        for documents in (DOCUMENTS, DOCUMENTS[::-1]):
            retriever = await build(deepcopy(documents))
            for query in ("refunds card", "refunds receipt", "vouchers refunds"):
                for hit in await retriever.retrieve(query):
                    assert ids.setdefault(hit.content, hit.id) == hit.id
        assert len(set(ids.values())) == len(ids) > 1

    @rule("R6", "Give the best hit first, with scores that never rise.")
    async def test_r6_order_is_rank(self, build: Build) -> None:
        """A caller need not sort."""
        hits = await (await build(deepcopy(DOCUMENTS))).retrieve("refunds receipt")
        scores = [hit.score for hit in hits if hit.score is not None]
        assert scores == sorted(scores, reverse=True)

    @rule("R7", "Give every hit a finite score, or none of them.")
    async def test_r7_all_hits_are_scored_or_none(self, build: Build) -> None:
        """A mixture cannot be compared."""
        hits = await (await build(deepcopy(DOCUMENTS))).retrieve("refunds receipt")
        assert len({hit.score is None for hit in hits}) == 1
        assert all(math.isfinite(hit.score or 0.0) for hit in hits)

    @rule("R8", "Keep each document's source, and its position in the metadata.")
    async def test_r8_a_hit_can_be_cited(self, build: Build) -> None:
        """Here the position is a page."""
        hit, *_ = await (await build(deepcopy(DOCUMENTS))).retrieve("paid holiday for employees")
        assert (hit.source, hit.metadata.get("page")) == ("holiday.pdf", 3)

    @rule("R9", "Put only JSON values in metadata.")
    async def test_r9_metadata_is_json(self, build: Build) -> None:
        """Sources are written to the journal."""
        hits = await (await build(deepcopy(DOCUMENTS))).retrieve("refunds")
        metadata = [dict(hit.metadata) for hit in hits]
        assert metadata
        assert json.loads(json.dumps(metadata, allow_nan=False)) == metadata

    @rule("R10", "Take top_k and filter from the call, filter first, and refuse what you cannot.")
    async def test_r10_top_k_and_filter_apply_to_one_call(self, build: Build) -> None:
        """An unsupported filter raises `ConfigError`."""
        retriever = await build(deepcopy(DOCUMENTS))
        for top_k in (1, 2):
            assert len(await retriever.retrieve("refunds", top_k=top_k)) == top_k
        for filter in ({"tenant": "B"}, {"tenant": ["B", "C"]}):
            hits = await retriever.retrieve("refunds receipt", top_k=1, filter=filter)
            assert [hit.metadata["tenant"] for hit in hits] == ["B"]
        with pytest.raises(ConfigError):
            await retriever.retrieve("refunds", filter={"tenant": {"$ne": "A"}})
