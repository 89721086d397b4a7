"""Compiles an npm project into the package, so that a wheel's users need no Node.js.

agentskit-builder uses this hook too. Each pyproject.toml gives it `source`, the npm project's
directory; `output`, where that project's build script writes; and `description`, for messages.
"""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCE_PATTERNS = [
    "*.html",
    "vite.config.*",
    "package.json",
    "tsconfig.json",
    "public/**/*",
    "src/**/*",
]
SKIP_VARIABLE = "AGENTSKIT_SKIP_PAGE"
INSTALL_ARGUMENTS = ["--include=dev", "--ignore-scripts", "--no-package-lock", "--no-audit"]
NPM_TIMEOUT_SECONDS = 600


class NodeMissingError(Exception):
    """Node.js is missing, or too old for `engines` in package.json."""


class BuildError(Exception):
    """npm could not install the project's dependencies, or compile it."""


class BundleHook(BuildHookInterface):
    """Without Node.js the package is built without its bundle, and its API still works.

    A failed compilation fails a wheel, but not an editable install: that would block all work in
    a clone, on the other packages too.
    """

    def initialize(self, version, build_data):
        if os.environ.get(SKIP_VARIABLE):
            return
        output, description = self.config["output"], self.config["description"]
        try:
            build_bundle(Path(self.root, self.config["source"]), Path(self.root, output))
        except (NodeMissingError, BuildError) as error:
            if isinstance(error, BuildError) and version != "editable":
                error.add_note(f"To install without {description}, set {SKIP_VARIABLE}=1.")
                raise
            self.app.display_warning(f"Could not build {description}. {error}")
        else:
            build_data["artifacts"].append(f"/{output}")  # Git ignores it, so hatch would too.


def build_bundle(source_directory: Path, output_directory: Path) -> None:
    """Bring `output_directory` up to date. If it already is, Node.js is not needed."""
    digest_file, digest = output_directory / ".sources", _hash_sources(source_directory)
    if digest_file.is_file() and digest_file.read_text() == digest:
        return
    _run_npm(source_directory, "install", *INSTALL_ARGUMENTS, "--engine-strict")
    _run_npm(source_directory, "run", "build")
    digest_file.write_text(digest)


def _hash_sources(directory: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(path for pattern in SOURCE_PATTERNS for path in directory.glob(pattern)):
        if path.is_file():
            name = path.relative_to(directory).as_posix()
            digest.update(f"\0{name}\0".encode() + path.read_bytes())
    return digest.hexdigest()


def _run_npm(directory: Path, *arguments: str) -> None:
    requirement = "It needs npm and Node.js 26 or later."
    if not (npm := shutil.which("npm")):
        raise NodeMissingError(requirement)
    try:
        subprocess.run(
            [npm, *arguments],
            cwd=directory,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=NPM_TIMEOUT_SECONDS,
            check=True,
        )
    except subprocess.SubprocessError as error:
        output = (error.output or b"").decode(errors="replace")
        if "EBADENGINE" in output:
            raise NodeMissingError(f"{requirement}\n{output}") from None
        raise BuildError(f"{error}\n{output}") from None
