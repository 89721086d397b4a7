from click.testing import CliRunner

from agentskit.cli import main
from agentskit.templates import KINDS
from support.cli import agentskit


def test_init_fills_the_current_folder_beside_what_is_there(tmp_path):
    folder = tmp_path / "Shop Support"
    folder.mkdir()
    (folder / "notes.txt").write_text("mine")
    done = agentskit("init", cwd=folder)
    assert done.returncode == 0, done.stderr
    assert (folder / "src/shop_support/agent.py").is_file()
    assert (folder / "notes.txt").read_text() == "mine"
    assert "uv run shop-support" in done.stdout
    assert "  cd " not in done.stdout


def test_a_second_init_keeps_the_users_changes(tmp_path):
    assert "cd 'my app'" in agentskit("init", "my app", cwd=tmp_path).stdout
    edited = tmp_path / "my app/src/my_app/agent.py"
    edited.write_text("mine")
    done = agentskit("init", "my app", cwd=tmp_path)
    assert done.returncode == 1
    assert "Nothing was written" in done.stderr
    assert edited.read_text() == "mine"


def test_init_takes_a_name_when_the_folders_will_not_do(tmp_path):
    refused = agentskit("init", "2048", cwd=tmp_path)
    assert (refused.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "Start with a letter" in refused.stderr
    assert agentskit("init", "2048", "--name", "game", cwd=tmp_path).returncode == 0
    assert (tmp_path / "2048/src/game").is_dir()


def test_new_makes_each_kind_of_package(tmp_path):
    for kind in set(KINDS) - {"app"}:
        done = CliRunner().invoke(main, ["new", kind, str(tmp_path / f"acme-{kind}")])
        assert done.exit_code == 0, done.output
        assert (tmp_path / f"acme-{kind}/tests/test_{kind}.py").is_file()


def test_new_refuses_a_folder_that_is_in_use(tmp_path):
    (tmp_path / "acme").mkdir()
    (tmp_path / "acme/notes.txt").touch()
    done = agentskit("new", "tool", "acme", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (1, "Error: acme is not empty. Choose another name.\n")
    assert [path.name for path in (tmp_path / "acme").iterdir()] == ["notes.txt"]


def test_a_source_that_is_no_clone_is_refused(tmp_path):
    done = agentskit("new", "tool", "acme", "--from", tmp_path, cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "agentskit-core is not at" in done.stderr
