"""What benchmarks share: an environment for each peer, on our own Python, and a model server."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

HOME = Path(tempfile.gettempdir()) / "agentskit-peers"
UV = os.environ.get("UV", "uv")  # `uv run` names itself here, and need not be on the PATH

# The whole environment of a measured process: no keys, no proxies, and no peer may phone home.
QUIET = {
    "HOME": str(HOME),
    "PATH": os.defpath,
    "PYTHONPYCACHEPREFIX": str(HOME / "bytecode"),
    "AGNO_TELEMETRY": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "STRANDS_OTEL_DISABLED": "true",
}


def python_for(name: str, requirements: list[str]) -> Path:
    """The interpreter of an environment that holds `requirements`, made on first use."""
    folder = HOME / name
    python, ready = folder / "bin/python", folder / "ready"
    if not ready.exists() or ready.read_text() != repr(requirements):
        HOME.mkdir(exist_ok=True)
        for command in (
            ["venv", "--clear", "-p", sys.executable, folder],
            ["pip", "install", "-p", python, *requirements],
        ):
            subprocess.run([UV, "-q", "--no-config", *command], check=True, cwd=HOME)
        ready.write_text(repr(requirements))
    return python


@contextmanager
def provider(pem: Path | None = None) -> Iterator[str]:
    """The base URL of loop/provider.py, in a process of its own. With `pem` it speaks TLS."""
    command = [sys.executable, Path(__file__).parent / "loop/provider.py", *filter(None, [pem])]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            yield f"http{'s' if pem else ''}://127.0.0.1:{int(server.stdout.readline())}/v1"
        finally:
            server.terminate()
