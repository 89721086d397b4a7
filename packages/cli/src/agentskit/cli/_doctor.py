"""`agentskit doctor`: what is installed and configured."""

import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click

from ._advice import without_keywords
from ._options import implied_model
from ._terminal import one_line

_PACKAGES = """
    core adapters runtime tools skills memory rag sandbox observability eval testing flow templates
    tui web builder temporal a2a cli
"""
_VARIABLES = """
    AGENTSKIT_API_KEY AGENTSKIT_TOKEN AGENTSKIT_EMBEDDER AGENTSKIT_BROWSER BRAVE_API_KEY
    TAVILY_API_KEY SEARXNG_BASE_URL TELEGRAM_BOT_TOKEN E2B_API_KEY LANGSMITH_API_KEY
    LANGFUSE_PUBLIC_KEY LANGFUSE_SECRET_KEY OTEL_EXPORTER_OTLP_ENDPOINT HTTPS_PROXY https_proxy
"""
_PROGRAMS = {
    "uv": "installs generated projects",
    "rg": "makes the grep tool faster",
    "bwrap": "runs the Bubblewrap sandbox",
    "ollama": "serves models on this machine",
}
_COLOURS = {"ok": "green", "absent": None, "warning": "yellow", "problem": "red"}


class Finding(NamedTuple):
    """One line of the report. `status` is a key of `_COLOURS`."""

    name: str
    status: str
    detail: str


@click.command()
@click.option("--json", "json_output", is_flag=True, help="Print the report as one JSON object.")
def command(json_output: bool) -> None:
    """Show what is installed and configured.

    Of keys and addresses it shows only whether they are set, and it contacts no server. The exit
    code is 1 if it finds a problem.
    """
    report = {
        "python": [Finding("python", "ok", f"{sys.version.split()[0]} at {sys.executable}")],
        "packages": [_package(f"agentskit-{name}") for name in _PACKAGES.split()],
        "model": [_model()],
        "environment": list(_environment()),
        "programs": list(_programs()),
    }
    if json_output:
        click.echo(json.dumps({key: [f._asdict() for f in found] for key, found in report.items()}))
    else:
        for section, findings in report.items():
            click.secho(section.title(), bold=True)
            for name, status, detail in findings:
                mark = click.style(f"{status:8}", fg=_COLOURS[status], dim=status == "absent")
                click.echo(f"  {mark} {name:24} {one_line(detail)}")
    if any(finding.status == "problem" for found in report.values() for finding in found):
        raise click.exceptions.Exit(1)


def _package(name: str) -> Finding:
    from importlib import metadata

    try:
        package = metadata.distribution(name)
    except metadata.PackageNotFoundError:
        return Finding(name, "absent", "Optional; see docs/install.md in a clone.")
    if unmet := _unmet(name, ""):
        return Finding(name, "problem", f"{package.version} needs {', '.join(unmet)}")
    extras = sorted({*package.metadata.get_all("Provides-Extra", [])} - {"all", "test"})
    lacking = [extra for extra in extras if _unmet(name, extra)]
    detail = package.version
    if present := [extra for extra in extras if extra not in lacking]:
        detail += f"; with {', '.join(present)}"
    if lacking:
        detail += f"; without {', '.join(lacking)}"
    if package.read_text("direct_url.json") is None:
        advice = "It came from an index. AgentsKit is not on PyPI, so check whose it is."
        return Finding(name, "warning", f"{detail}. {advice}")
    return Finding(name, "ok", detail)


def _unmet(name: str, extra: str) -> list[str]:
    """The package's requirements, with this extra, that are missing or of the wrong version."""
    from importlib import metadata

    from packaging.requirements import Requirement

    unmet = []
    for need in map(Requirement, metadata.requires(name) or ()):
        if need.marker and not need.marker.evaluate({"extra": extra}):
            continue
        try:
            version = metadata.version(need.name)
        except metadata.PackageNotFoundError:
            unmet.append(f"{need.name}{need.specifier} (missing)")
            continue
        if not need.specifier.contains(version, prereleases=True):
            unmet.append(f"{need.name}{need.specifier} (found {version})")
        for inner in need.extras:
            unmet += _unmet(need.name, inner)
    return unmet


def _model() -> Finding:
    from agentskit.adapters import adapter_for
    from agentskit.core import ConfigError

    named = os.environ.get("AGENTSKIT_MODEL")
    if not (model := named or implied_model()):
        advice = "None. Set a provider's key or AGENTSKIT_MODEL, or pass --model."
        return Finding("default", "warning", advice)
    try:
        adapter_for(model)
    except ConfigError as error:
        # What is not a model's name may be a key in the wrong variable.
        message = str(error).replace(repr(model), "AGENTSKIT_MODEL")
        return Finding("default", "problem", without_keywords(message))
    reason = "no key is set" if model == "local" else "its key is set"
    return Finding("default", "ok", f"{model}, as {'AGENTSKIT_MODEL says' if named else reason}")


def _environment() -> Iterator[Finding]:
    from agentskit.adapters import providers

    of_hosts = [name for provider in providers() for name in provider.variables]
    names = [name for name in dict.fromkeys([*of_hosts, *_VARIABLES.split()]) if name in os.environ]
    for name in names:
        value = os.environ[name].strip()
        if not value:
            yield Finding(name, "warning", "set, but empty")
        elif name.endswith(("_KEY", "_TOKEN")) and re.search(r"[^!-~]|^['\"]", value):
            yield Finding(name, "warning", "set, but with quotes, spaces or odd characters")
        else:
            yield Finding(name, "ok", "set")
    if not names:
        yield Finding("keys", "absent", "None is set.")
    if Path(".env").is_file():
        yield Finding(".env", "warning", "Not read by agentskit. Use: uv run --env-file .env")


def _programs() -> Iterator[Finding]:
    import shutil

    for name, purpose in _PROGRAMS.items():
        path = shutil.which(name)
        yield Finding(name, "ok" if path else "absent", path or f"Optional; it {purpose}.")
