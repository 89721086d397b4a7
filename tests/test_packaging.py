"""What the packages declare, and what the docs say of them. `nox -s install` tries it for real."""

import re
import subprocess
import sys

import pytest
from packaging.version import Version

from support.packages import PROJECTS, ROOT, requirements, with_siblings

TIERS = {"3 - Alpha": "experimental", "4 - Beta": "beta", "5 - Production/Stable": "stable"}
PATH = re.compile(r"\./packages/(?:\{([\w,]+)\}|(\w+)(?:\[([\w,]+)\])?)")
BARE_NAME = re.compile(r"(pipx? install|uv add|uv tool|uvx)[^`&\n]*[ \"']agentskit(?!.* @ )")
# The project that it belongs to says where that package is, in [tool.uv.sources].
PINNED_ELSEWHERE = "packages/templates/src/agentskit/templates/files/app/README.md.tmpl"


def texts_for_users():
    patterns = ["*.md", "docs/**/*.md", "examples/**/*.md", "packages/*/README.md"]
    patterns += ["packages/*/src/**/*.py", "packages/*/src/**/*.tmpl"]
    paths = [path for pattern in patterns for path in ROOT.glob(pattern)]
    return {path.relative_to(ROOT).as_posix(): path.read_text("utf-8") for path in paths}


@pytest.mark.parametrize("name", PROJECTS)
def test_a_sibling_is_required_at_a_version_that_pypi_refuses_and_the_rest_are_bounded(name):
    project = PROJECTS[name]
    assert Version(project["version"]).local
    for need in requirements(name, project.get("optional-dependencies", ())):
        if need.name.startswith("agentskit"):
            assert str(need.specifier) == f"=={project['version']}"
        else:
            assert {clause.operator for clause in need.specifier} in ({"=="}, {">=", "<"}), need


def test_nothing_tells_a_user_to_install_one_of_our_names_from_an_index():
    found = {place for place, text in texts_for_users().items() if BARE_NAME.search(text)}
    assert found == {PINNED_ELSEWHERE}


def test_every_pip_command_names_all_the_packages_that_it_needs():
    for place, text in texts_for_users().items():
        for command in re.findall(r"(?<!uv )pip install \./packages/[^*][^`\n]*", text):
            named = {
                name: extras.split(",") if extras else []
                for several, one, extras in PATH.findall(command)
                for name in (several or one).split(",")
            }
            needed = set().union(*(with_siblings(*item) for item in named.items()))
            assert needed == set(named), f"{place}: {command}"


def test_a_guide_with_a_pip_command_installs_the_packages_that_its_examples_import():
    for page, text in texts_for_users().items():
        if page.endswith(".md") and "pip install ./packages" in text:
            paths = PATH.findall(text)
            installed = {name for several, one, _ in paths for name in (several or one).split(",")}
            assert set(re.findall(r"^from agentskit\.(\w+)", text, re.M)) <= installed, page


def test_the_install_guide_says_what_each_package_and_extra_brings():
    guide = (ROOT / "docs/install.md").read_text("utf-8")

    def table(heading):
        rows = re.findall(
            r"^\| `(\w+)` \| (.*) \|$", guide.split(heading)[1].split("\n\n")[0], re.M
        )
        return {key: set(re.findall(r"`(\w+)`", cell)) for key, cell in rows}

    needs = {name: with_siblings(name) - {name, "core"} for name in PROJECTS}
    assert table("| Also needs |") == {name: more for name, more in needs.items() if more}
    extras = PROJECTS["cli"]["optional-dependencies"].keys() - {"all"}
    brings = {extra: with_siblings("cli", [extra]) - with_siblings("cli") for extra in extras}
    assert table("| Brings |") == brings


@pytest.mark.parametrize("name", PROJECTS)
def test_a_package_has_one_tier(name):
    tier = TIERS[PROJECTS[name]["classifiers"][0].removeprefix("Development Status :: ")]
    assert f"Stability: [{tier}]" in (ROOT / "packages" / name / "README.md").read_text("utf-8")
    assert re.search(rf"^\| {tier} \|.*`{name}`", (ROOT / "docs/STABILITY.md").read_text(), re.M)


def test_the_table_of_stored_formats_has_the_versions_in_the_source():
    page = (ROOT / "docs/STABILITY.md").read_text("utf-8")
    listed = re.findall(r"\| (\d+) \| `(VERSION|FORMAT)` in \[.*?\]\(\.\./(.*?)\)", page)
    defined = [
        (version, constant, place)
        for place, text in texts_for_users().items()
        for constant, version in re.findall(r"^(VERSION|FORMAT) = (\d+)", text, re.M)
    ]
    assert sorted(listed) == sorted(defined)


def test_the_api_reference_matches_the_docstrings():
    command = [sys.executable, ROOT / "scripts/api_reference.py", "--check"]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
