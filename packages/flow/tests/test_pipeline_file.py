from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentskit.flow import Condition, Edge, Node, Pipeline, PipelineError, dumps, load, loads

EXAMPLE = Path(__file__).parents[3] / "examples/support-triage.yaml"
TEXT = EXAMPLE.read_text()
TRICKY = ["no", "null", "~", "1.10", "<<", " a\n\n b \n", "a\r\nb", "\x85", "\ufeff", "\ta\n"]
texts = st.sampled_from(TRICKY) | st.text(max_size=30)


@given(texts, texts, st.sampled_from(["yaml", "json"]))
def test_any_text_survives_the_file(prompt, value, format):
    pipeline = Pipeline(
        name=value,
        nodes=[Node(id="1.10", system_prompt=prompt, position={"x": 1e-7, "y": 2}), Node(id="no")],
        edges=[Edge(source="1.10", target="no", condition=Condition(op="equals", value=value))],
    )
    assert loads(dumps(pipeline, format)) == pipeline


def test_a_prompt_is_written_as_lines_that_diff():
    assert "systemPrompt: |-\n      one\n      two\n" in dumps(
        Pipeline(nodes=[Node(id="a", system_prompt="one\ntwo")])
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", [TEXT, dumps(loads(TEXT), "json")], ids=["yaml", "json"])
def test_a_file_saved_on_windows_reads_the_same(text, encoding):
    assert loads(text.replace("\n", "\r\n").encode(encoding)) == load(EXAMPLE)


def test_yes_stays_text_and_anchors_share_settings():
    assert load(EXAMPLE).edges[0].condition.value == "yes"
    pipeline = loads("nodes:\n- &a {id: a, retries: 2, model: }\n- {<<: *a, id: b}\nedges:\n")
    assert [(node.id, node.retries) for node in pipeline.nodes] == [("a", 2), ("b", 2)]


BOMB = "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("nodes:\n- id: a\n  id: b", "line 3: 'id' is given twice"),
        ('{"nodes": [], "nodes": []}', "'nodes' is given twice"),
        ("nodes:\n- id: a\n  systemPromt: x", "systemPromt, in the node 'a'"),
        ("nodes:\n- id: a/b", "An id has only"),
        ("nodes: [{id: a}]\n---\nnodes: []", "second document"),
        ("name: !!python/name:os.system x", "tags"),
        ("nodes:\n\t- id: a", "line 2.*not tabs"),
        ("```yaml\nname: a\n```", "Remove the ```"),
        ("id: a\nname:\xa0b\nnodes: []", "no-break space"),
        ("name: Step 1: plan", "Quote text"),
        ("version: 3", "version is 3"),
        ("", "should be a mapping"),
        (b"\x00\x01\x02", "control characters"),
        pytest.param(BOMB, "too large", id="aliases"),
        pytest.param(f"a: &a [{'[],' * 500}]\nb: [{'*a,' * 500}]", "too large", id="alias count"),
        pytest.param(
            "".join(f"k{n + 1}: &a{n + 1} [{f'*a{n}' * bool(n)}]\n" for n in range(30)),
            "nested more than 20",
            id="alias depth",
        ),
        pytest.param("[" * 100_000, "nest", id="deep yaml"),
        pytest.param('{"a":' * 100_000, "nested", id="deep json"),
        pytest.param("#" * 9_000_000, "8 MB", id="large"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(content, cause):
    with pytest.raises(PipelineError, match=cause):
        loads(content)


@given(st.integers(0, len(TEXT)), st.integers(0, 40), st.text("{}[]:-&*!?|#\"'\n <a\0\ud800"))
def test_a_damaged_file_gives_a_pipeline_or_our_error(start, length, inserted):
    with suppress(PipelineError):
        assert loads(TEXT[:start] + inserted + TEXT[start + length :]).nodes


@pytest.mark.parametrize("encoding", ["cp1251", "shift_jis"])
def test_a_file_in_a_code_page_is_refused(encoding):
    with pytest.raises(PipelineError, match="Save it as UTF-8"):
        loads("nodes:\n- {id: a, prompt: Привет}".encode(encoding))
