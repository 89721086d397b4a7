"""A real Ollama server on loopback, with a small model that can call tools.

The first use downloads the model (3.2 GB) and imports it, which takes minutes. The result is kept
in the user's cache folder.
"""

import os
import shutil
import signal
import subprocess
import urllib.request
from pathlib import Path

import pytest

from .programs import program
from .servers import Server

MODEL = "smollm2-tools"
DEFAULT_WINDOW_MODEL = "smollm2-default-window"  # Trained for 8,192 tokens, and sets no num_ctx.
SOURCE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
SMALL_SOURCE = "HuggingFaceTB/SmolLM2-135M-Instruct"  # Fast enough for a long prompt on a CPU.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "agentskit-tests/ollama"

# The model's own chat template drops tools. It tends to repeat a call once it has the result,
# so the tools are shown only while the user has spoken last.
TEMPLATE = """
{{- $last := "" }}{{ range .Messages }}{{ $last = .Role }}{{ end -}}
<|im_start|>system
{{ or .System "You are a helpful assistant." }}
{{- if and .Tools (eq $last "user") }}

You are an expert in composing functions. You have access to the following tools:
<tools>[{{ range $i, $tool := .Tools }}{{ if $i }}, {{ end }}{{ $tool }}{{ end }}]</tools>

Your output must have this format, and no other text:
<tool_call>[{"name": "function_name", "arguments": {"argument": "value"}}]</tool_call>
{{- end }}<|im_end|>
{{ range .Messages }}
{{- if eq .Role "user" }}<|im_start|>user
{{ .Content }}<|im_end|>
{{ else if eq .Role "tool" }}<|im_start|>user
The tool answered: {{ .Content }}
Tell me that answer in one plain sentence.<|im_end|>
{{ else if eq .Role "assistant" }}<|im_start|>assistant
{{ .Content }}{{ if .ToolCalls }}<tool_call>[{{ range .ToolCalls -}}
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
{{- end }}]</tool_call>{{ end }}<|im_end|>
{{ end }}{{ end }}<|im_start|>assistant
"""


class OllamaServer(Server):
    stop_signal = signal.SIGTERM  # Lets it end the process that runs the model.

    def __init__(self):
        how = "micromamba create -p .tools -c conda-forge 'ollama=*=cpu*'"
        self.program = program("ollama", how)
        super().__init__()
        self.origin = f"http://127.0.0.1:{self.port}"
        self.account = {
            "env": {
                "PATH": os.defpath,
                "HOME": str(CACHE),
                "OLLAMA_HOST": self.origin,
                "OLLAMA_NO_CLOUD": "1",
            }
        }
        CACHE.mkdir(parents=True, exist_ok=True)

    def command(self):
        return [self.program, "serve"]

    def answers(self):
        try:
            with urllib.request.urlopen(self.origin, timeout=5):
                return True
        except OSError:
            return False

    def run(self, *arguments):
        done = subprocess.run(
            [self.program, *arguments], capture_output=True, text=True, **self.account
        )
        assert not done.returncode, done.stderr[-2000:]
        return done.stdout

    def create(self, name, modelfile, *options):
        (self.folder / "Modelfile").write_text(modelfile)
        self.run("create", name, "-f", self.folder / "Modelfile", *options)

    def import_weights(self, name, source):
        if name not in self.run("list"):
            hub = pytest.importorskip("huggingface_hub", reason="Get it with: uv run --extra local")
            files = ["*.json", "merges.txt", "model.safetensors"]
            snapshot = hub.snapshot_download(source, allow_patterns=files, ignore_patterns="*/*")
            # Ollama refuses links that lead out of a model's directory, as the cache's do.
            weights = self.folder / name
            shutil.copytree(snapshot, weights)
            self.create(name, f"FROM {weights}", "-q", "q4_K_M")

    def load_model(self):
        self.import_weights("smollm2-weights", SOURCE)
        self.import_weights("smollm2-135m-weights", SMALL_SOURCE)
        settings = "PARAMETER stop <|im_end|>\nPARAMETER num_thread 1"
        settings += f'\nTEMPLATE """{TEMPLATE}"""'
        self.create(MODEL, f"FROM smollm2-weights\n{settings}\nPARAMETER num_ctx 2048")
        self.create(DEFAULT_WINDOW_MODEL, f"FROM smollm2-135m-weights\n{settings}")


@pytest.fixture(scope="session")
def ollama():
    """The server, with MODEL on it. Its address is `origin`."""
    with OllamaServer() as server:
        server.load_model()
        yield server
