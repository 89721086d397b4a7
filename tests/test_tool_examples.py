import json
import runpy
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import agentskit.adapters
import agentskit.tools
from agentskit.testing import ScriptedAdapter, calls

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Runs an example with a scripted model, and returns what its tools told the model."""

    def run(name, script):
        model = ScriptedAdapter(script)
        monkeypatch.setattr(agentskit.adapters, "adapter_for", lambda _: model)
        monkeypatch.setattr(sys, "argv", [name, "scripted:model", "Go"])
        monkeypatch.chdir(tmp_path)
        runpy.run_path(str(EXAMPLES / name))
        return [m.parts[0].text for m in model.requests[-1].messages if m.role == "tool"]

    return run


def test_the_coding_agent_edits_code_and_runs_only_approved_commands(run, tmp_path, monkeypatch):
    (tmp_path / "total.py").write_text("print(2 - 3)\n")
    monkeypatch.setattr("builtins.input", lambda question: "n" if "rm " in question else "y")
    script = [
        calls("grep", pattern="print"),
        calls("edit_file", path="total.py", old="2 - 3", new="2 + 3"),
        calls("shell", command="rm total.py"),
        calls("shell", command=f"'{sys.executable}' total.py"),
        "Fixed.",
    ]
    found, _, _, output = run("coding_agent.py", script)
    assert (found, output) == ("total.py:1:print(2 - 3)", "5")


def test_the_research_agent_searches_and_reads(run, tmp_path, monkeypatch, capsys):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        base = f"http://127.0.0.1:{site.server_port}"
        (tmp_path / "search").write_text(json.dumps({"results": [{"url": f"{base}/tea.html"}]}))
        (tmp_path / "tea.html").write_text("<h1>Tea</h1>Brew at 80 degrees.")
        monkeypatch.setenv("SEARXNG_BASE_URL", base)
        guard = agentskit.tools.AddressGuard(["127.0.0.1"])
        monkeypatch.setattr(agentskit.tools, "fetch", partial(agentskit.tools.fetch, guard=guard))
        threading.Thread(target=site.serve_forever, args=[0.01]).start()
        try:
            script = [
                calls("web_search", query="tea"),
                calls("fetch", url=f"{base}/tea.html"),
                "80",
            ]
            hits, page = run("research_agent.py", script)
        finally:
            site.shutdown()
    assert json.loads(hits)[0]["url"] == f"{base}/tea.html"
    assert (page, capsys.readouterr().out) == ("# Tea\n\nBrew at 80 degrees.", "80\n")
