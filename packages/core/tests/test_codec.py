import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentskit import core
from agentskit.core import codec

# One record of every stored type, as format version 1 wrote it. These lines never change.
VERSION_1 = Path(__file__).with_name("version-1.jsonl").read_text("ascii").splitlines()

# The types and fields that version 2 added, as it writes them. These lines never change either.
VERSION_2 = Path(__file__).with_name("version-2.jsonl").read_text("ascii").splitlines()

text = st.text(st.characters(), max_size=8)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | text,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["type", "v", "data", "x"]), inner)
    ),
    max_leaves=6,
)
opaque = st.builds(core.Opaque, text, values)
media = st.one_of(
    st.builds(core.Text, text, st.tuples(st.builds(core.Citation, text)), st.none() | opaque),
    st.builds(core.Image, st.binary(max_size=8)),
    st.builds(core.File, st.binary(max_size=8), name=text),
)
parts = st.one_of(
    media,
    opaque,
    st.builds(core.Reasoning, text, opaque),
    st.builds(core.ToolCall, text, text, st.dictionaries(text, values), st.none() | text),
    st.builds(core.ToolResult, text, text, st.tuples(media), st.booleans()),
)


@given(st.lists(parts, max_size=4))
def test_every_kind_of_part_comes_back_unchanged(parts):
    message = core.Message("assistant", tuple(parts), "run")
    line = codec.dumps(message)
    assert codec.decode(line) == message
    assert line.isascii()
    assert "\n" not in line


@pytest.mark.parametrize("line", VERSION_1 + VERSION_2, ids=lambda line: json.loads(line)["type"])
def test_a_stored_record_still_opens_whole(line):
    # A RunState's metadata has no constant default, so it is written even when empty.
    defaults = {"metadata": {}} if '"RunState"' in line else {}
    assert codec.encode(codec.decode(line)) == defaults | json.loads(line) | {"v": 2}


def test_every_event_has_a_stored_record():
    exports = vars(core).values()
    event_types = {
        cls for cls in exports if isinstance(cls, type) and issubclass(cls, core.Event)
    } - {core.Record}
    stored_types = {type(codec.decode(line)) for line in VERSION_1 + VERSION_2}
    assert core.InboxEntry in event_types
    assert event_types <= stored_types


def test_a_newer_record_is_refused_with_the_remedy():
    with pytest.raises(core.StorageError, match=r"version 3\. Upgrade"):
        codec.decode('{"v": 3, "type": "Hologram"}')


@given(st.sampled_from(VERSION_1 + VERSION_2), st.data())
def test_a_damaged_record_raises_storage_error_and_nothing_else(line, data):
    start = data.draw(st.integers(0, len(line)))
    damaged = line[:start] + data.draw(text) + line[start + data.draw(st.integers(0, 20)) :]
    try:
        decoded = codec.decode(damaged)
    except core.StorageError:
        return
    assert type(decoded).__module__.startswith("agentskit.core.")


def test_a_record_cannot_name_anything_but_cores_data():
    with pytest.raises(core.StorageError):
        codec.decode({"v": 1, "type": "codec"})


def test_someone_elses_exception_is_stored_by_its_type_alone():
    assert "hunter2" not in codec.dumps(core.RunFailed(KeyError("hunter2")))
