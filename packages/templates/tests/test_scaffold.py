import ast
import json
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement

from agentskit.core import ConfigError, StorageError
from agentskit.templates import KINDS, scaffold

ROOT = Path(__file__).parents[3]


def manifest(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))


def sources(project):
    return manifest(project.folder)["tool"]["uv"]["sources"]


def pip_lines(project):
    return (project.folder / "requirements-dev.txt").read_text("utf-8").splitlines()


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_every_scaffold_passes_ruff_with_the_shortest_and_the_longest_name(tmp_path):
    for kind in KINDS:
        for name in ("z", "a" * 36, kind):
            scaffold(kind, tmp_path / kind / name)
    for check in (["check"], ["format", "--diff"]):
        command = [sys.executable, "-m", "ruff", *check, "--no-cache"]
        ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stdout + ran.stderr


@pytest.mark.parametrize("kind", KINDS)
def test_every_agentskit_package_has_a_source_even_an_indirect_one(kind, tmp_path):
    project = scaffold(kind, tmp_path / "acme")
    own = manifest(project.folder)
    needs = [*map(Requirement, own["project"]["dependencies"] + own["dependency-groups"]["dev"])]
    for need in needs:  # It grows as it is read.
        if need.name.startswith("agentskit"):
            package = manifest(ROOT / "packages" / need.name.removeprefix("agentskit-"))["project"]
            assert package["version"] in need.specifier
            extras = [r for extra in need.extras for r in package["optional-dependencies"][extra]]
            needs += map(Requirement, package["dependencies"] + extras)
    names = {need.name for need in needs}
    ours = {name for name in names if name.startswith("agentskit")}

    assert sources(project).keys() == ours
    assert {Requirement(line).name for line in pip_lines(project) if " @ " in line} == ours
    for name in names:
        with pytest.raises(ConfigError, match="is taken"):
            scaffold(kind, tmp_path / name)


@pytest.mark.parametrize(
    ("typed", "name", "module"),
    [
        ("My App", "my-app", "my_app"),
        ("acme__store.v2", "acme-store-v2", "acme_store_v2"),
        ("agentskit-weather", "agentskit-weather", "agentskit_weather"),
    ],
)
def test_the_folder_names_the_project(typed, name, module, tmp_path):
    project = scaffold("memory", tmp_path / typed)
    assert (project.name, project.module) == (name, module)
    assert manifest(tmp_path / typed)["project"]["name"] == name
    assert (tmp_path / typed / "src" / module / "py.typed").is_file()


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        *[(name, "Start with a letter") for name in ("", "2048", "café", "a-", "a\n", "$x", "a/b")],
        *[(name, "Python itself") for name in ("class", "JSON", "email")],
        *[(f"agentskit-{path.name}", "AgentsKit") for path in ROOT.glob("packages/*")],
        ("yaml", "a package that the project installs"),
        ("tests", "own folders"),
        ("a" * 37, "at most 36"),
    ],
)
def test_a_name_that_cannot_work_is_refused_with_the_cause(name, cause, tmp_path):
    with pytest.raises(ConfigError, match=cause):
        scaffold("tool", tmp_path / "new", name=name)
    assert not contents(tmp_path)


@given(st.sampled_from(KINDS), st.text(max_size=40) | st.text("aZ09-_. ", max_size=8))
def test_any_name_gives_valid_files_or_is_refused(tmp_path_factory, kind, name):
    folder = tmp_path_factory.mktemp("name")
    try:
        project = scaffold(kind, folder, name=name, source=str(ROOT))
    except ConfigError:
        assert not contents(folder)
        return
    assert Requirement(manifest(folder)["project"]["name"]).name == project.name
    assert project.module.isidentifier()
    for path in folder.rglob("*.py"):
        ast.parse(path.read_bytes())


def test_an_unknown_kind_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="Choose from app, adapter"):
        scaffold("common", tmp_path / "acme")


def test_no_file_is_replaced_and_no_link_is_followed(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    (tmp_path / "pyproject.toml").symlink_to(tmp_path / "nowhere")
    before = contents(tmp_path)
    with pytest.raises(ConfigError, match=r"already has README\.md, pyproject\.toml"):
        scaffold("app", tmp_path, name="acme")
    assert contents(tmp_path) == before


def test_a_failure_at_the_last_file_leaves_the_folder_as_it_was(tmp_path):
    (tmp_path / "tests").write_text("a file where a folder must go")
    before = contents(tmp_path)
    with pytest.raises(StorageError, match=r"Cannot write .*tests"):
        scaffold("app", tmp_path, name="acme")
    assert contents(tmp_path) == before


def test_ctrl_c_leaves_nothing_behind(tmp_path, monkeypatch):
    real_open = Path.open

    def interrupted_open(path, *arguments, **options):
        if path.name == "test_tool.py":
            raise KeyboardInterrupt
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", interrupted_open)
    with pytest.raises(KeyboardInterrupt):
        scaffold("tool", tmp_path / "deep" / "acme")
    assert not contents(tmp_path)


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Pretend that only agentskit-templates is installed, with this `direct_url.json`."""
    info = tmp_path / "site" / "agentskit_templates-0.1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: agentskit-templates\nVersion: 0.1.0\n")

    def distribution(name):
        if name != "agentskit-templates":
            raise metadata.PackageNotFoundError(name)
        return metadata.PathDistribution(info)

    monkeypatch.setattr(metadata, "distribution", distribution)
    return lambda **record: (info / "direct_url.json").write_text(json.dumps(record))


def test_an_installation_from_git_pins_its_commit(installed, tmp_path):
    url, vcs = "ssh://git@git.example/kit.git", {"vcs": "git", "commit_id": "abc123"}
    installed(url=url, vcs_info=vcs, subdirectory="packages/templates")
    project = scaffold("memory", tmp_path / "acme")
    pinned = {"git": url, "rev": "abc123", "subdirectory": "packages/core"}
    assert sources(project)["agentskit-core"] == pinned
    assert f"agentskit-core @ git+{url}@abc123#subdirectory=packages/core" in pip_lines(project)


def test_a_repository_on_this_machine_is_named_as_old_pips_need(tmp_path):
    project = scaffold("memory", tmp_path / "acme", source="git+file:///kit")
    line = "agentskit-core @ git+file:///kit#subdirectory=packages/core"
    assert line in pip_lines(project)


def test_a_clone_may_have_any_path(installed, tmp_path):
    clone = tmp_path / 'my "kit" #1 $HOME é\U0001f600'
    clone.symlink_to(ROOT)
    installed(url=(clone / "packages/templates").as_uri(), dir_info={})
    project = scaffold("memory", tmp_path / "acme")
    assert sources(project)["agentskit-core"]["path"] == str(clone / "packages/core")
    assert f"agentskit-core @ {(clone / 'packages/core').as_uri()}" in pip_lines(project)


def test_an_installation_from_wheels_names_those_wheels(tmp_path, monkeypatch):
    for package in ("core", "runtime", "testing"):
        (wheel := tmp_path / f"{package}.whl").touch()
        (info := tmp_path / f"agentskit_{package}-0.1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: agentskit-{package}\nVersion: 0.1.0\n")
        (info / "direct_url.json").write_text(
            json.dumps({"url": wheel.as_uri(), "archive_info": {}})
        )
    monkeypatch.syspath_prepend(tmp_path)
    project = scaffold("memory", tmp_path / "acme")
    assert sources(project)["agentskit-core"] == {"path": str(tmp_path / "core.whl")}


def test_an_unknown_or_vanished_origin_is_refused_until_one_is_named(installed, tmp_path):
    with pytest.raises(ConfigError, match="does not say where agentskit-core is"):
        scaffold("memory", tmp_path / "acme")
    installed(url=(tmp_path / "gone/packages/templates").as_uri(), dir_info={})
    with pytest.raises(ConfigError, match=r"not at .*gone.*--from"):
        scaffold("memory", tmp_path / "acme")

    project = scaffold("memory", tmp_path / "acme", source="git+https://git.example/kit@v1")
    pinned = {"git": "https://git.example/kit", "rev": "v1", "subdirectory": "packages/core"}
    assert sources(project)["agentskit-core"] == pinned


@pytest.mark.parametrize("login", ["me:s3cret", "s3cret"])
def test_a_login_in_the_source_is_neither_written_nor_shown(login, tmp_path):
    with pytest.raises(ConfigError, match="holds a login") as raised:
        scaffold("tool", tmp_path / "acme", source=f"git+https://{login}@git.example/kit")
    assert "s3cret" not in str(raised.value)
    assert not contents(tmp_path)
