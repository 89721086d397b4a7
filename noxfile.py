"""The project's checks. They run in the environment that `uv run` has prepared."""

import os
from pathlib import Path

import nox
from nox.command import CommandFailed

nox.options.default_venv_backend = "none"
# Many container images set this. Each process that a test starts would then compile every import.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

SOURCES = sorted(str(path) for path in Path("packages").glob("*/src"))
BENCHMARKS = {
    "agent_loop": ["--peers", "all"],
    "workloads": [],
    "middleware": [],
    "handoffs": [],
    "dialects": [],
    "rate_limit": [],
    "journal": [],
    "approvals": [],
    "agentdojo_pairs": [],
    "durable": [],
    "scaling": [],
    "run_scaling": [],
    "worker_capacity": [],
    "memory": [],
    "run_queries": [],
    "tools": [],
    "sandbox": [],
    "retrieval": [],
    "retrieval_scaling": [],
    "tracing": [],
    "evals": [],
    "command_start": [],
    "terminal": [],
    "web": [],
    "a2a_calls": [],
    "pipelines": [],
    "canvas": [],
    "inspector": [],
    "temporal_steps": [],
    "soak": [],
}


def find_marked_files(marker: str) -> list[str]:
    """The test files that use `marker`, so that pytest need not import all the others."""
    paths = [*Path("packages").glob("*/tests/**/test_*.py"), *Path("tests").rglob("test_*.py")]
    return sorted(str(path) for path in paths if f"mark.{marker}" in path.read_text("utf-8"))


@nox.session
def lint(session: nox.Session) -> None:
    """Style, layering and core's size."""
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports")
    session.run("python", "scripts/core_size.py")


@nox.session
def types(session: nox.Session) -> None:
    """Strict mypy on the source."""
    session.run("mypy", *SOURCES, env={"MYPYPATH": os.pathsep.join(SOURCES)})


@nox.session
def tests(session: nox.Session) -> None:
    """Every test that needs no model. Arguments after `--` go to pytest."""
    session.run("pytest", "-q", "-rs", "-n", "auto", "--dist", "loadfile", *session.posargs)


@nox.session(default=False)
def local(session: nox.Session) -> None:
    """The embedded adapter on a small real model. Needs `uv run --extra local`."""
    session.run("pytest", "-q", "-rs", "-m", "local", *find_marked_files("local"), *session.posargs)


@nox.session(default=False)
def torch(session: nox.Session) -> None:
    """The PyTorch backend, and the ONNX export against it. Needs `uv run --extra torch`."""
    session.run("pytest", "-q", "-rs", "-m", "torch", *find_marked_files("torch"), *session.posargs)


@nox.session(default=False)
def live(session: nox.Session) -> None:
    """Agents on a full-size model, in process and on Ollama. Needs `uv run --extra local`."""
    session.run("pytest", "-rs", "-m", "live", "--timeout=1800", *session.posargs)


@nox.session(default=False)
def kill(session: nox.Session) -> None:
    """The long form of the kill harness. Arguments after `--` go to it."""
    session.run(
        "python", "-m", "support.kill_harness", *session.posargs, env={"PYTHONPATH": "tests"}
    )


@nox.session(default=False)
def install(session: nox.Session) -> None:
    """Each wheel alone, running its README's example, and each command of docs/install.md."""
    session.run("pytest", "-q", "-rs", "--timeout=900", "scripts/install", *session.posargs)


@nox.session(default=False)
def bench(session: nox.Session) -> None:
    """Every benchmark beside its peers, or those named after `--`. Use an idle machine."""
    missed = []
    for name in session.posargs or BENCHMARKS:
        try:
            session.run("python", f"benchmarks/{name}.py", *BENCHMARKS[name])
        except CommandFailed:
            missed.append(name)
    if missed:
        session.error(f"These failed, or missed a target: {', '.join(missed)}.")
