"""The contract of a vector store: VM1 to VM8."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pytest

from agentskit.core import AgentsKitError, ConfigError, Document, Filter, VectorMemory

from ._rule import rule

MODEL = "suite:model"


def _at(degrees: float) -> list[float]:
    """A vector at this angle to the one that every search uses."""
    return [math.cos(math.radians(degrees)), math.sin(math.radians(degrees)), 0.0]


async def _put(
    vectors: VectorMemory, *items: tuple[str, float, dict[str, Any]], replace: Filter | None = None
) -> None:
    documents = [Document(id, f"About {id}", metadata=metadata) for id, _, metadata in items]
    angles = [_at(angle) for _, angle, _ in items]
    await vectors.store(documents, angles, model=MODEL, replace=replace)


async def _found(vectors: VectorMemory, top_k: int = 500, **options: Any) -> list[str]:
    return [hit.id for hit in await vectors.search(_at(0), model=MODEL, top_k=top_k, **options)]


async def _expect(vectors: VectorMemory, ids: Iterable[str], filter: Filter | None = None) -> None:
    """Both ways of reading must give exactly these documents."""
    listed = [document.id async for document in vectors.documents(filter=filter)]
    assert sorted(listed) == sorted(ids), f"documents(filter={filter!r}) gave {listed}"
    found = await _found(vectors, filter=filter)
    assert sorted(found) == sorted(listed), f"search(filter={filter!r}) gave {found}"


class VectorMemoryContractSuite:
    """Subclass this, and give it a plain fixture `vectors` that returns an empty store."""

    @pytest.fixture
    def vectors(self) -> VectorMemory:
        """An empty store."""
        raise NotImplementedError("Define a fixture `vectors` that returns an empty store.")

    @rule("VM1", "Replace the text, metadata and vector of an id that is already stored.")
    async def test_vm1_storing_a_known_id_overwrites_it(self, vectors: VectorMemory) -> None:
        """Nothing of the old document is left."""
        await _put(vectors, ("a", 0, {"old": True}), ("b", 40, {}))
        await vectors.store([Document("a", "New")], [_at(80)], model=MODEL)
        hits = await vectors.search(_at(0), model=MODEL)
        assert [(hit.id, hit.content) for hit in hits] == [("b", "About b"), ("a", "New")]
        await _expect(vectors, [], {"old": True})

    @rule("VM1", "In the same write, delete the other documents that pass `replace`.")
    async def test_vm1_replace_swaps_a_set_of_documents(self, vectors: VectorMemory) -> None:
        """This is how a file that has shrunk loses its last chunks."""
        file, other = {"file": "a"}, {"file": "b"}
        await _put(vectors, ("a1", 1, file), ("a2", 2, file), ("b1", 3, other), ("c1", 4, {}))
        await _put(vectors, ("a1", 5, file), ("a3", 6, file), replace=file)
        await _expect(vectors, ["a1", "a3", "b1", "c1"])
        await _put(vectors, replace={"file": ["a", "z"]})
        await _expect(vectors, ["b1", "c1"])

    @rule("VM2", "Record the first write's model and width, and raise ConfigError for others.")
    async def test_vm2_other_models_and_widths_are_refused(self, vectors: VectorMemory) -> None:
        """Their scores would be meaningless. A refused write changes nothing."""
        await _put(vectors, ("a", 0, {"file": "a"}))
        for model, vector in [("suite:other", _at(0)), (MODEL, [1.0, 0.0])]:
            with pytest.raises(ConfigError):
                await vectors.store(
                    [Document("b", "")], [vector], model=model, replace={"file": "a"}
                )
            with pytest.raises(ConfigError):
                await vectors.search(vector, model=model)
        await _expect(vectors, ["a"])

    @rule("VM3", "Score by cosine similarity, and give the highest first.")
    async def test_vm3_hits_come_best_first(self, vectors: VectorMemory) -> None:
        """The length of a vector counts for nothing."""
        await _put(vectors, ("opposite", 180, {}), ("same", 0, {}), ("across", 90, {}))
        await vectors.store([Document("long", "")], [[50 * x for x in _at(60)]], model=MODEL)
        hits = await vectors.search([3.0, 0.0, 0.0], model=MODEL)
        assert [hit.id for hit in hits] == ["same", "long", "across", "opposite"]
        assert [hit.score for hit in hits] == pytest.approx([1, 0.5, 0, -1], abs=0.01)

    @rule("VM3", "Order equal scores by id, before cutting the list to top_k.")
    async def test_vm3_ties_break_by_id(self, vectors: VectorMemory) -> None:
        """Even where the tie is far longer than `top_k`."""
        await _put(vectors, *((f"{(n * 37 + 11) % 100:02}", 30, {}) for n in range(100)))
        assert await _found(vectors, 3) == ["00", "01", "02"]

    @rule("VM4", "Give at most top_k hits, and only documents that are stored.")
    async def test_vm4_top_k_is_a_limit_and_not_a_quota(self, vectors: VectorMemory) -> None:
        """An unused store has none."""
        await _expect(vectors, [])
        await _put(vectors, ("c", 30, {}), ("a", 10, {}), ("b", 20, {}))
        assert await _found(vectors, 2) == ["a", "b"]
        assert await _found(vectors, 10) == ["a", "b", "c"]

    @rule("VM5", "Keep a hit only if score > threshold.")
    async def test_vm5_a_score_equal_to_the_threshold_is_out(self, vectors: VectorMemory) -> None:
        """A threshold of zero is a threshold too."""
        await _put(vectors, ("a", 0, {}), ("b", 60, {}), ("c", 150, {}))
        second = (await vectors.search(_at(0), model=MODEL))[1]
        assert await _found(vectors, threshold=second.score) == ["a"]
        assert await _found(vectors, threshold=0.0) == ["a", "b"]

    @rule("VM6", "Apply the filter first, and take the top_k of what passes.")
    async def test_vm6_the_filter_comes_before_top_k(self, vectors: VectorMemory) -> None:
        """One tenant owns the 100 nearest documents, and the other still gets its three."""
        await _put(vectors, *((f"a{n}", n / 10, {"tenant": "A"}) for n in range(100)))
        await _put(vectors, *((f"b{n}", 80 + n, {"tenant": "B"}) for n in range(3)))
        assert await _found(vectors, 3, filter={"tenant": "B"}) == ["b0", "b1", "b2"]

    @rule("VM6", 'A scalar means "equals", a list "is one of", and every key must match.')
    async def test_vm6_filters_compare_json_values(self, vectors: VectorMemory) -> None:
        """Types count, and a key or value is never read as part of a query."""
        odd = "x' OR '1'='1\" %*\\"
        await _put(
            vectors,
            ("one", 1, {"n": 1, "team": "red"}),
            ("text", 2, {"n": "1", "team": "Red"}),
            ("true", 3, {"n": True, "team": "red"}),
            ("odd", 4, {odd: odd, "n": 2.5}),
        )
        await _expect(vectors, ["one"], {"n": 1})
        await _expect(vectors, ["text"], {"n": "1"})
        await _expect(vectors, ["true"], {"n": True, "team": "red"})
        await _expect(vectors, ["one", "odd"], {"n": [1, 2.5, 7]})
        await _expect(vectors, ["odd"], {odd: odd})
        await _expect(vectors, ["one", "text", "true", "odd"], {})
        for nothing in [{"team": []}, {"team": odd}, {"unknown": "red"}, {"n": 2.5, "team": "red"}]:
            await _expect(vectors, [], nothing)  # type: ignore[arg-type]

    @rule("VM6", "Raise ConfigError for a filter that is not equality or membership.")
    async def test_vm6_an_unsupported_filter_raises(self, vectors: VectorMemory) -> None:
        """Ignoring it would show one tenant another's documents."""
        await _put(vectors, ("a", 0, {"n": 1}))
        filters: list[Filter] = [{"n": {"$gt": 0}}, {"$or": [{"n": 1}]}, {"n": [[1]]}]
        for filter in filters:
            with pytest.raises(ConfigError):
                await _found(vectors, filter=filter)
            with pytest.raises(ConfigError):
                _ = [document async for document in vectors.documents(filter=filter)]
            with pytest.raises(ConfigError):
                await vectors.delete(filter=filter)
        await _expect(vectors, ["a"])

    @rule("VM7", "Delete the ids given and what passes the filter, and nothing else.")
    async def test_vm7_documents_are_deleted_by_id_and_filter(self, vectors: VectorMemory) -> None:
        """A call that names nothing deletes nothing."""
        await vectors.delete(ids=["unknown"])
        await _put(vectors, *((id, n, {"n": n}) for n, id in enumerate("abcdef")))
        await vectors.delete()
        await vectors.delete(filter={"n": []})
        await vectors.delete(ids=["a", "unknown"])
        await _expect(vectors, "bcdef")
        await vectors.delete(filter={"n": [1, 2]})
        await _expect(vectors, "def")
        await vectors.delete(ids=["d"], filter={"n": 4})
        await _expect(vectors, "f")

    @rule("VM8", "Store the id, content, source and metadata exactly, and share none of them.")
    async def test_vm8_documents_come_back_unchanged(self, vectors: VectorMemory) -> None:
        """Whatever the text, and however the metadata is nested."""
        metadata: dict[str, Any] = {"page": 3, "none": None, "deep": {"list": [1.5, "é", [], {}]}}
        metadata["large"] = 2**53 + 1
        document = Document('it\'s "é"/\\ 1', "a\0b\r\n\U0001f600", "dir/é.pdf", None, metadata)
        expected = replace(document, metadata=dict(metadata))
        await vectors.store([document], [_at(0)], model=MODEL)
        metadata["page"] = "changed after storing"
        (hit,) = await vectors.search(_at(0), model=MODEL)
        assert replace(hit, score=None) == expected
        assert [replace(found, score=None) async for found in vectors.documents()] == [expected]
        await vectors.delete(ids=[document.id])
        await _expect(vectors, [])

    @rule("VM8", "Check every document and vector before writing any.")
    async def test_vm8_nan_is_refused_and_nothing_is_written(self, vectors: VectorMemory) -> None:
        """A write is all or nothing."""
        await _put(vectors, ("a", 0, {"file": "a"}))
        for bad, vector in [
            (Document("c", ""), [math.nan, 0.0, 1.0]),
            (Document("c", "", metadata={"n": math.nan}), _at(0)),
            (Document("c", "", metadata={"n": object()}), _at(0)),
        ]:
            with pytest.raises((AgentsKitError, ValueError, TypeError)):
                await vectors.store(
                    [Document("b", ""), bad], [_at(0), vector], model=MODEL, replace={"file": "a"}
                )
            await _expect(vectors, ["a"])
