import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentskit.core import ConfigError, Document, NetworkError, ServerError
from agentskit.memory import InMemoryVectors, LanceVectors
from agentskit.rag import Index, citation, fuse, reranked, search_tool
from agentskit.runtime import Agent
from agentskit.testing import RetrieverContractSuite, ScriptedAdapter, calls
from support.documents import WordEmbedder, pdf


class PlainStore:
    """A store with the Protocol's methods and no others."""

    def __init__(self):
        inner = InMemoryVectors()
        self.store, self.documents = inner.store, inner.documents
        self.search, self.delete = inner.search, inner.delete


async def shared_words(query, texts):
    words = re.findall(r"\w+", query.lower())
    return [sum(word in text.lower() for word in words) for text in texts]


def keywords_of(index):
    return Index(index.vectors, index.embedder, mode="keyword")


KINDS = {
    "hybrid": lambda index: index,
    "vector": lambda index: Index(index.vectors, index.embedder, mode="vector"),
    "fused": lambda index: fuse(index, keywords_of(index), weights=[2, 1]),
    "reranked": lambda index: reranked(index, shared_words),
}


@pytest.mark.parametrize(
    ("kind", "store"),
    [*((kind, "memory") for kind in KINDS), ("hybrid", "plain"), ("hybrid", "lance")],
)
class TestContract(RetrieverContractSuite):
    @pytest.fixture
    def build(self, kind, store, tmp_path_factory):
        stores = {"memory": InMemoryVectors, "plain": PlainStore}
        stores["lance"] = lambda: LanceVectors(tmp_path_factory.mktemp("index"))

        async def build(documents):
            index = Index(stores[store](), WordEmbedder())
            await index.add(documents)
            return KINDS[kind](index)

        return build

    @pytest.fixture
    def failing_retriever(self, kind, store):
        embedder = WordEmbedder()
        embedder.refuse = {"": NetworkError("Down.")}
        return KINDS[kind](Index(InMemoryVectors(), embedder))


class Blind(WordEmbedder):
    """Sees no codes, and so finds the chunk that has one the least alike."""

    async def embed(self, texts, /, *, query=False):
        return [[0, 1] if "E4711" in text and not query else [1, len(text) / 99] for text in texts]


class Flat(WordEmbedder):
    """Finds all texts alike."""

    async def embed(self, texts, /, *, query=False):
        return [[1.0]] * len(texts)


@pytest.fixture(params=["memory", "plain", "lance"])
def vectors(request, tmp_path):
    stores = {"memory": InMemoryVectors, "plain": PlainStore}
    return stores.get(request.param, lambda: LanceVectors(tmp_path))()


async def test_a_rare_word_is_found_though_its_vector_is_the_farthest(vectors):
    index = Index(vectors, Blind())
    await index.add([*(f"What my printer does on day {n}" for n in range(80)), "E4711: no toner"])
    assert (await index.retrieve("What is my e4711?"))[0].content == "E4711: no toner"


async def test_keywords_match_headings_stems_accents_and_capitals(vectors, tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    (folder / "a.md").write_text("# Zebras\n\n" + "Stripes differ. " * 100)
    index = Index(vectors, WordEmbedder(), mode="keyword")
    await index.sync(folder)
    await index.add(["Le cafe\u0301 ferme", "The US office"])
    assert len(await index.retrieve("zebra")) == 2
    assert [hit.content[:2] for hit in await index.retrieve("CAFÉ")] == ["Le"]
    assert [hit.content for hit in await index.retrieve("in the US")] == ["The US office"]


async def test_keyword_search_sees_what_another_index_object_wrote(vectors):
    reader, writer = Index(vectors, WordEmbedder(), mode="keyword"), Index(vectors, WordEmbedder())
    await writer.add(Document("a", "apples", metadata={"team": "red"}))
    assert await reader.retrieve("apples", filter={"team": "red"})
    await writer.add(Document("a", "apples", metadata={"team": "blue"}))
    assert not await reader.retrieve("apples", filter={"team": "red"})
    await writer.add(Document("a", "pears"))
    assert (len(await reader.retrieve("apples")), len(await reader.retrieve("pears"))) == (0, 1)


async def test_chunk_similar_to_the_best_hits_moves_up():
    index = Index(InMemoryVectors(), Flat())
    texts = [*["holiday means annual leave"] * 3, *["parking rules"] * 9, "annual leave form"]
    await index.add(Document(f"{n:02}", text) for n, text in enumerate(texts))
    assert [hit.source for hit in await index.retrieve("holiday")] == ["00", "01", "02", "12", "03"]


@pytest.mark.parametrize("code", ["2.1.3", "INV-2026-0311", "a94a8fe5cc" * 4])
async def test_the_chunk_that_spells_out_a_code_comes_first(vectors, code):
    others = ["3.2.1", "1.2.3", "2.1.3.4", "12.1.3", "INV-0311-2026", "INV-2026-03110", "b" * 40]
    index = Index(vectors, Flat())
    await index.add(f"Notes on {text} today" for text in [*others, code])
    assert (await index.retrieve(f"notes on {code}?"))[0].content == f"Notes on {code} today"


@settings(max_examples=40)
@given(query=st.text(st.characters(exclude_categories=())) | st.text("\"'*:()^-_ NEARORD\\\0"))
async def test_any_query_is_plain_text(query, tmp_path_factory):
    for vectors in (InMemoryVectors(), LanceVectors(tmp_path_factory.getbasetemp() / "fuzz")):
        index = Index(vectors, WordEmbedder())
        if not await index.retrieve("text"):
            await index.add("text")
        assert len(await index.retrieve(query)) == bool(query.strip())


async def test_a_filter_follows_the_context_and_a_call_can_only_narrow_it():
    index = Index(InMemoryVectors(), WordEmbedder(), filter=lambda user: user and {"team": user})
    for team in ("red", "blue"):
        await index.add(f"{team} plan", metadata={"team": team})
    for wider in (None, {}, {"team": ["red", "blue"]}):
        hits = await index.retrieve("blue plan", context="red", filter=wider)
        assert [hit.content for hit in hits] == ["red plan"]
    assert await index.retrieve("plan", context="red", filter={"team": "blue"}) == []
    with pytest.raises(ConfigError, match="must be a mapping"):
        await index.retrieve("plan")

    model = ScriptedAdapter([calls("search_documents", query="blue plan"), "Done."])
    result = await Agent(model, tools=[search_tool(fuse(index))]).run("Plans?", context="red")
    shown = str(result.messages[2].parts)
    assert ("red plan" in shown, "blue plan" in shown, "team" in shown) == (True, False, False)


async def test_an_agent_is_shown_the_page_and_its_result_has_the_sources(tmp_path):
    (tmp_path / "handbook.pdf").write_bytes(pdf("Welcome.", "Holiday is thirty days."))
    index = Index(InMemoryVectors(), WordEmbedder(), top_k=1)
    await index.sync(tmp_path)
    model = ScriptedAdapter(lambda request: request.messages[-1].text)
    result = await Agent(model, retriever=index).run("How long is holiday?")
    assert '"page": 2' in result.content
    assert [citation(source) for source in result.sources] == ["handbook.pdf, page 2"]


async def test_a_threshold_leaves_an_unrelated_query_with_nothing():
    index = Index(InMemoryVectors(), WordEmbedder(), threshold=0.3)
    await index.add("holiday rules")
    assert (len(await index.retrieve("holiday")), await index.retrieve("submarine")) == (1, [])


async def test_a_reranker_decides_the_order_and_must_score_every_text():
    index = Index(InMemoryVectors(), WordEmbedder())
    await index.add(["holiday", "something long about parking"])

    async def by_length(query, texts):
        return [len(text) for text in texts if query != "forgetful"]

    (hit,) = await reranked(index, by_length, top_k=1).retrieve("holiday")
    assert (hit.content[:9], hit.score) == ("something", 28)
    with pytest.raises(ServerError, match="2 finite scores"):
        await reranked(index, by_length).retrieve("forgetful")


async def test_exact_match_is_not_displaced_by_a_cluster_of_similar_chunks():
    index = Index(InMemoryVectors(), Flat())
    await index.add([f"printer toner cartridge guide part {n}" for n in range(40)])
    await index.add([*(f"lunch menu for day {n}" for n in range(40)), "the zebra printer"])
    assert (await index.retrieve("zebra printer"))[0].content == "the zebra printer"


async def test_chunk_with_the_phrase_ranks_above_one_with_only_its_words():
    index = Index(InMemoryVectors(), Flat())
    await index.add(
        [Document("a", "leave unpaid, sick pay"), Document("b", "pay unpaid, sick leave")]
    )
    assert [hit.source for hit in await index.retrieve("sick leave")] == ["b", "a"]


async def test_code_is_recognized_inside_japanese_text():
    index = Index(InMemoryVectors(), Flat())
    await index.add([Document("a", "版3.2.1の変更"), Document("b", "版2.1.3は古い")])
    assert (await index.retrieve("2.1.3の変更"))[0].source == "b"


@settings(max_examples=40)
@given(st.lists(st.text("ab 年ก่İ.😀", min_size=1, max_size=12), min_size=1, max_size=8), st.text())
async def test_hybrid_scores_are_ordered_and_within_bounds(texts, query):
    index = Index(InMemoryVectors(), Flat())
    await index.add(texts)
    scores = [hit.score for hit in await index.retrieve(f"a {query}", top_k=10)]
    assert scores == sorted(scores, reverse=True)
    assert all(0 <= score <= 1 for score in scores)
