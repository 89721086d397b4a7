import pytest

from agentskit.rag import chunk, citation, load


class ExtractedFile:
    """What the loaders make of one file."""

    def __init__(self, path):
        self.sections = load(path)
        self.chunks = chunk(self.sections, source=path.name)
        self.text = "\n".join(section.text for section in self.sections)
        self.lines = [line for line in self.text.splitlines() if line]
        self.omissions = [omission for section in self.sections for omission in section.omissions]

    def get_citation(self, text):
        return next(citation(piece) for piece in self.chunks if text in piece.content)


@pytest.fixture(scope="module")
def extract(tmp_path_factory):
    directory = tmp_path_factory.mktemp("files")

    def extract_file(name, content):
        (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return ExtractedFile(directory / name)

    return extract_file
