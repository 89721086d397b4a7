"""The build hook, on a page of one file that real npm builds."""

import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest
from hatchling import build

from support.programs import program

PACKAGE = Path(__file__).parents[1]
STATIC = "src/agentskit/builder/static"
COMPILE = f"mkdir -p ../{STATIC} && cp index.html ../{STATIC}"


@pytest.fixture
def package(tmp_path, monkeypatch):
    program("npm", "apt install npm")
    root = tmp_path / "builder"
    (root / "src/agentskit/builder").mkdir(parents=True)
    (root / "src/agentskit/builder/__init__.py").touch()
    (root / "page").mkdir()
    (root / "page/index.html").write_text("one")
    for name in ("pyproject.toml", "hatch_build.py", "README.md"):
        shutil.copy(PACKAGE / name, root)
    (tmp_path / "web").mkdir()
    shutil.copy(PACKAGE.parent / "web/hatch_build.py", tmp_path / "web")
    monkeypatch.chdir(root)
    monkeypatch.delenv("AGENTSKIT_SKIP_PAGE", raising=False)
    monkeypatch.setenv("npm_config_offline", "true")
    set_build(COMPILE)
    return root


def set_build(script, **fields):
    Path("page/package.json").write_text(json.dumps({"scripts": {"build": script}, **fields}))


def page_in_wheel():
    with zipfile.ZipFile(Path("dist", build.build_wheel("dist"))) as wheel:
        assert "agentskit/builder/__init__.py" in wheel.namelist()
        page = zipfile.Path(wheel, "agentskit/builder/static/index.html")
        return page.read_text() if page.exists() else None


def test_a_wheel_has_the_current_page_or_none(package, monkeypatch, capsys):
    assert page_in_wheel() == "one"
    with monkeypatch.context() as without_node:
        without_node.setenv("PATH", "")
        assert page_in_wheel() == "one"  # Nothing has changed, so npm is not needed.
        (package / "page/index.html").write_text("two")
        assert page_in_wheel() is None
        assert "needs npm and Node.js" in capsys.readouterr().err
    assert page_in_wheel() == "two"


def test_an_sdist_builds_its_wheel_outside_the_clone(package, tmp_path, monkeypatch):
    with tarfile.open(Path("dist", build.build_sdist("dist"))) as sdist:
        sdist.extractall(tmp_path / "extracted", filter="data")
    monkeypatch.chdir(next((tmp_path / "extracted").iterdir()))
    assert page_in_wheel() == "one"


def test_a_node_that_is_too_old_counts_as_missing(package, capsys):
    set_build(COMPILE, engines={"node": ">=999"})
    assert page_in_wheel() is None
    assert "needs npm and Node.js" in capsys.readouterr().err


def test_a_broken_page_fails_a_wheel_but_not_a_clone(package, monkeypatch, capsys):
    set_build("echo a syntax error && exit 1")
    with pytest.raises(Exception, match=r"(?s)a syntax error.*AGENTSKIT_SKIP_PAGE=1"):
        page_in_wheel()
    assert Path("dist", build.build_editable("dist")).is_file()
    assert "a syntax error" in capsys.readouterr().err
    monkeypatch.setenv("AGENTSKIT_SKIP_PAGE", "1")
    assert page_in_wheel() is None
