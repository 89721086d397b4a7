import json

from support.cli import agentskit, model_flags
from support.documents import pdf
from support.onnx_models import write_model
from support.provider import Provider


def test_a_folder_is_indexed_moved_and_then_answers_with_the_page_of_a_pdf(tmp_path):
    embedder, docs = write_model(tmp_path / "model"), tmp_path / "docs"
    docs.mkdir()
    (docs / "handbook.pdf").write_bytes(pdf("Parking is free.", "Holiday is thirty days."))
    (docs / "bad\x1b[2J.pdf").write_bytes(b"not a PDF")
    (docs / ".env").write_text("HOLIDAY_TOKEN=leak")

    done = agentskit("index", "docs", "--json", "--embedder", embedder, cwd=tmp_path)
    assert (done.returncode, json.loads(done.stdout)["added"]) == (1, ["handbook.pdf"])
    assert (done.stderr.count("It is corrupt"), "\x1b" in done.stderr) == (1, False)
    assert (docs / ".agentskit/index/.gitignore").read_text() == "*\n"

    docs.rename(tmp_path / "moved")
    (tmp_path / "broken/lancedb").mkdir(parents=True)  # A small index is searched without it.
    (tmp_path / "broken/lancedb/__init__.py").write_text("raise SystemExit('imported lancedb')")
    with Provider(["Thirty days."]) as provider:
        task = ["run", "How long is holiday?", "--docs", "moved", *model_flags(provider)]
        done = agentskit(*task, cwd=tmp_path, AGENTSKIT_EMBEDDER=embedder, PYTHONPATH="broken")
    assert (done.returncode, "0 added" in done.stderr) == (0, True)
    assert "handbook.pdf, page 2" in done.stdout + done.stderr
    assert "Holiday is thirty days." in str(provider.requests)
    assert "leak" not in str(provider.requests)


def test_a_missing_folder_is_an_error_and_is_not_created(tmp_path):
    done = agentskit("index", "nowhere", cwd=tmp_path)
    assert (done.returncode, "nowhere" in done.stderr, list(tmp_path.iterdir())) == (2, True, [])
