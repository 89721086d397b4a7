import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentskit import skills
from agentskit.core import ConfigError, Image, ModelSettings, Skill, Tool
from agentskit.runtime import Agent
from agentskit.skills import coder, compose, critic, fill, load_skill, skill_folder
from agentskit.testing import ScriptedAdapter, SkillContractSuite, calls

BUILT_IN = [value for value in vars(skills).values() if isinstance(value, Skill)]
PDF = "---\nname: pdf\ndescription: >\n  Fills PDF\n  forms.\nx: 1\n---\nUse {x} ${HOME}.\nGo.\n"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "office/pdf/references").mkdir(parents=True)
    (tmp_path / "office/pdf/SKILL.md").write_text(PDF)
    (tmp_path / "office/pdf/references/forms.md").write_text("Field list")
    return tmp_path


class TestEverySkill(SkillContractSuite):
    @pytest.fixture(autouse=True, params=range(8))
    def choose(self, request, folder):
        self.skill = [*BUILT_IN, compose(*BUILT_IN), skill_folder(folder)][request.param]

    def make_skill(self):
        return self.skill


async def play(skill, *script):
    model = ScriptedAdapter([*script, "Done."])
    result = await Agent(model, skills=[skill]).run("Go")
    results = [part for m in result.messages if m.role == "tool" for part in m.parts]
    return model.requests[0], results


async def test_only_declared_variables_are_substituted_and_only_once():
    prompt = 'Say {"ok":true} in ${HOME} to {user} at {name}; {other} {{name}} {HOME}'
    skill = Skill("s", "d", prompt, examples=[("I am {user}", "Hi")])
    skill = fill(skill, user=r"{name}\1", name="Acme", HOME="here")
    request, _ = await play(skill)
    assert (
        request.system == r'Say {"ok":true} in ${HOME} to {name}\1 at Acme; {other} {{name}} here'
    )
    assert request.messages[0].text == r"I am {name}\1"
    with pytest.raises(ConfigError, match="already filled"):
        fill(compose(skill, coder), name="again")
    with pytest.raises(ConfigError, match=r"no \{nmae\}"):
        fill(coder, nmae="x")


async def test_composing_joins_each_part_once_and_later_settings_win():
    tools = [Tool("lint")]
    warm = Skill("warm", "d", settings=ModelSettings(1.0, seed=3), on_activate=lambda: tools)
    cold = Skill("cold", "d", settings=ModelSettings(0.0), on_activate=lambda: tools)
    request, _ = await play(compose(coder, warm, critic, coder, cold))
    assert request.system == f"{coder.prompt}\n\n{critic.prompt}"
    assert len(request.messages) == 5
    assert request.settings == ModelSettings(0.0, seed=3)
    assert list(request.tools) == tools


async def test_bodies_and_files_reach_the_model_only_when_it_asks(folder):
    (folder / "office/pdf/logo.png").write_bytes(b"\x89PNG")
    (folder / "office/pdf/long.txt").write_text("a" * 16_000 + "end")
    request, (body, forms, logo, start, rest) = await play(
        skill_folder(folder),
        calls("load_skill", name="pdf"),
        *[
            calls("read_skill_file", name="pdf", path=path)
            for path in ("references/forms.md", "logo.png", "long.txt")
        ],
        calls("read_skill_file", name="pdf", path="long.txt", offset=16_000),
    )
    assert request.system.endswith("\n- pdf: Fills PDF forms.")
    assert body.text.startswith("Use {x} ${HOME}.\nGo.")
    assert "references/forms.md" in body.text
    assert (forms.text, logo.parts, rest.text) == ("Field list", (Image(b"\x89PNG"),), "end")
    assert start.text.endswith("offset=16000.]")


async def test_files_outside_the_skill_or_hidden_in_it_are_refused(folder):
    secret = folder / "secret.txt"
    for file in (secret, folder / "office/pdf/.env"):
        file.write_text("hush")
    (folder / "office/pdf/link.md").symlink_to(secret)
    paths = ["../../secret.txt", str(secret), "link.md", ".env", "references", "a\0b"]
    script = [calls("read_skill_file", name="pdf", path=path) for path in paths]
    _, results = await play(skill_folder(folder), script)
    assert [result.text[:21] for result in results] == ["The skill has no file"] * len(paths)


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (b"# Title", "1: start with"),
        (b"---\nname: a\n", "1: this header needs a closing"),
        (b"---\nname: a\n---", "1: the header needs a line `description"),
        (b"\n---\nname: a\ndescription: Use when: asked\n---", "4: .*quotes"),
        (b"---\nname: 'a\ndescription: b\n---", "2: "),
        (b"---\nname: a\nname: b\n---", "3: `name` is given twice"),
        (b"---\nname: a\ndescription: [b]\n---", "3: `description` must be text"),
        (b"---\nname: a\ndescription: caf\x81\n---", "3: .*not Unicode"),
        (b"---\nname: " + b"[" * 600 + b"\n---", "1: the header is too deep"),
    ],
    ids=range(9),
)
def test_a_broken_file_is_named_with_its_line(tmp_path, content, fault):
    (tmp_path / "SKILL.md").write_bytes(content)
    with pytest.raises(ConfigError, match=f"SKILL.md:{fault}"):
        skill_folder(tmp_path)


def test_a_file_pasted_and_saved_on_windows_reads_the_same(folder):
    (folder / "skill.md").write_text(
        PDF.replace("name: ", "Name:\xa0"), "utf-8-sig", newline="\r\n"
    )
    assert load_skill(folder) == load_skill(folder / "office/pdf")


def test_missing_empty_and_clashing_folders_are_explained(folder):
    with pytest.raises(ConfigError, match="Cannot read skills"):
        skill_folder(folder / "nowhere")
    (folder / "copy").mkdir()
    with pytest.raises(ConfigError, match="has no skills"):
        skill_folder(folder / "copy")
    (folder / "copy/SKILL.md").write_text(PDF)
    with pytest.raises(ConfigError, match="both named 'pdf'"):
        skill_folder(folder)


PIECES = ["name: ", "description: ", "\n", "3d", "é ", '"\\U', "FFFFFFFF", *"[]{}&*!?:'\"|>-#\t\a"]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_header_gives_a_skill_or_an_error_with_a_line(tmp_path_factory, text):
    file = tmp_path_factory.getbasetemp() / "fuzzed.md"
    file.write_text(f"---\ndescription: d\nname: {text}\n---\nBody", "utf-8")
    try:
        outcome = load_skill(file).prompt
    except ConfigError as error:
        outcome = str(error)
    assert outcome.endswith("Body") or outcome.startswith(f"{file}:")


async def test_invalid_skill_is_reported_and_the_others_load(folder, caplog):
    headers = {"long": "Explains the API. " * 60, "huge": "word " * 5000, "broken": "[a"}
    for name, description in headers.items():
        (folder / name).mkdir()
        (folder / name / "SKILL.md").write_text(
            f"---\nname: {name}\ndescription: {description}\n---\nGo."
        )
    request, (body,) = await play(skill_folder(folder), calls("load_skill", name="long"))
    assert request.system.splitlines()[1:] == [
        f"- huge: {headers['huge'][:4096]}",
        f"- long: {headers['long'].strip()}",
        "- pdf: Fills PDF forms.",
    ]
    assert body.text == "Go."
    warnings = [record.getMessage() for record in caplog.records]
    assert len(warnings) == 3
    assert "long/SKILL.md: `description` exceeds" in warnings[1]
    assert "broken/SKILL.md:" in warnings[2]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_skill_file_is_decoded(tmp_path, encoding):
    (tmp_path / "SKILL.md").write_text("---\nname: a\ndescription: Café\n---\n9 €", encoding)
    assert load_skill(tmp_path) == Skill("a", "Café", "9 €")


@pytest.mark.parametrize("encoding", ["cp1251", "shift_jis"])
def test_skill_file_in_a_code_page_is_refused(tmp_path, encoding):
    (tmp_path / "SKILL.md").write_text("---\nname: a\ndescription: Привет\n---\nGo.", encoding)
    with pytest.raises(ConfigError, match=r"SKILL\.md:3: .* Save the file as UTF-8"):
        load_skill(tmp_path)


def test_aliases_in_the_header_are_not_expanded(tmp_path):
    aliases = "".join(f"k{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(80))
    (tmp_path / "SKILL.md").write_text(f"---\nname: &a0 a\n{aliases}description: *a0\n---\nGo.")
    assert load_skill(tmp_path) == Skill("a", "a", "Go.")
