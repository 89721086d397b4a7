"""An index stored by 6fac278 opens, and a sync extracts what is now read differently."""

import json
from base64 import b64decode
from pathlib import Path

from agentskit.core import Document
from agentskit.memory import LanceVectors
from agentskit.rag import Index
from support.documents import WordEmbedder, word_vector

FIXTURE_PATH = Path(__file__).parent / "fixtures/released/index.json"


async def test_only_files_of_changed_loaders_are_extracted_again(tmp_path):
    fixture, directory = json.loads(FIXTURE_PATH.read_text()), tmp_path / "documents"
    directory.mkdir()
    for name, content in fixture["files"].items():
        (directory / name).write_bytes(b64decode(content))
    index = Index(LanceVectors(tmp_path / "index"), WordEmbedder())
    chunks = [Document(**fields) for fields in fixture["chunks"]]
    vectors = [word_vector(chunk.content) for chunk in chunks]
    await index.vectors.store(chunks, vectors, model=index.embedder.model)

    async def count_hidden_passages():
        return sum("secret" in hit.content for hit in await index.retrieve("secret", top_k=20))

    assert await count_hidden_passages() == 3
    report = await index.sync(directory, name="documents")
    assert report.updated == ["filing.html", "form.pdf", "staff.csv", "terms.docx"]
    assert (report.added, report.unchanged) == (["order.eml"], 2)
    assert await count_hidden_passages() == 0
    assert (await index.sync(directory, name="documents")).unchanged == 7
