import json
from pathlib import Path

import pytest

from support.cli import agentskit
from support.provider import Provider

PACKAGES = Path(__file__).parents[2]


def doctor(cwd, **env):
    done = agentskit("doctor", "--json", cwd=cwd, **env)
    sections = json.loads(done.stdout).values()
    return done.returncode, {finding["name"]: finding for found in sections for finding in found}


def test_it_lists_every_package_and_the_model_that_a_key_implies(tmp_path):
    code, found = doctor(tmp_path, GROQ_API_KEY="fake")
    assert code == 0
    for package in PACKAGES.iterdir():
        assert found[f"agentskit-{package.name}"]["status"] == "ok"
    assert found["default"]["detail"].startswith("groq:")
    assert found["GROQ_API_KEY"]["detail"] == "set"


@pytest.mark.parametrize("flags", [[], ["--json"]])
@pytest.mark.parametrize("model", ["openai:test", "sk-hush", "anthropic:test"])
def test_it_shows_no_secret_and_sends_nothing(model, flags, tmp_path):
    with Provider([]) as provider:
        secrets = {
            "AGENTSKIT_MODEL": model,
            "OPENAI_API_KEY": "sk-hush",
            "OPENAI_BASE_URL": provider.url.replace("//", "//me:hush@") + "?key=hush",
            "ANTHROPIC_API_KEY": "hush\nhush",
            "AGENTSKIT_TOKEN": "hush",
        }
        done = agentskit("doctor", *flags, cwd=tmp_path, **secrets)
    assert "OPENAI_API_KEY" in done.stdout
    assert "hush" not in done.stdout + done.stderr
    assert not provider.requests


def test_a_model_without_its_key_is_a_problem(tmp_path):
    code, found = doctor(tmp_path, AGENTSKIT_MODEL="anthropic:test")
    assert (code, found["default"]["status"]) == (1, "problem")
    assert "ANTHROPIC_API_KEY" in found["default"]["detail"]


def test_it_warns_of_keys_that_will_not_arrive(tmp_path):
    (tmp_path / ".env").touch()
    _, found = doctor(tmp_path, XAI_API_KEY='"quoted"', GROQ_API_KEY=" ")
    assert {found[name]["status"] for name in (".env", "XAI_API_KEY", "GROQ_API_KEY")} == {
        "warning"
    }


def test_it_tells_of_wrong_versions_missing_extras_and_packages_from_an_index(tmp_path):
    for name, fields in {
        "flow": "Requires-Dist: click<1",
        "rag": "Provides-Extra: ocr\nRequires-Dist: not-installed; extra == 'ocr'",
    }.items():
        info = tmp_path / f"agentskit_{name}-0.1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: agentskit-{name}\nVersion: 0.1.0\n{fields}\n")
    code, found = doctor(tmp_path, PYTHONPATH=str(tmp_path))
    assert code == 1
    assert "needs click<1 (found" in found["agentskit-flow"]["detail"]
    assert "without ocr. It came from an index" in found["agentskit-rag"]["detail"]
