"""The embedded model's prompts and parsers, which need no model."""

import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentskit.adapters._local._calls import PROMPTED, CallSyntax
from agentskit.adapters._local._nudges import NUDGE, nudges
from agentskit.adapters._local._reply import Reply
from agentskit.adapters._local._splitter import Splitter
from agentskit.adapters._local._template import Template
from agentskit.core import (
    BadRequestError,
    ContextOverflowError,
    File,
    Image,
    Message,
    ModelSettings,
    Reasoning,
    Request,
    Text,
    TextDelta,
    Tool,
    ToolCall,
    ToolResult,
)

TAGGED = CallSyntax(
    '<call>\n{"name": "', '", "arguments": ', '}\n</call>\n<call>\n{"name": "', "}\n</call>"
)
BARE = CallSyntax('{"name": "', '", "parameters": ', None, "}")
READ = Tool("read", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}})
READ_A = ToolCall("call_1", "read", {"path": "a"})
ANSWER = PROMPTED.write([ToolCall("", "answer", {})])


def template(write_calls=None):
    """A chat template that knows tools if it is told how to write their calls."""

    def apply(turns, add_generation_prompt=False, tools=None, **_):
        text = json.dumps(tools) if tools and write_calls else ""
        for turn in turns:
            calls = write_calls(turn["tool_calls"]) if write_calls and "tool_calls" in turn else ""
            text += f"<s>{turn['role']}\n{turn['content']}{calls}</s>\n"
        return text + "<s>assistant\n" * add_generation_prompt

    return Template(apply, ["<s>", "</s>"], ["</s>"])


def tagged(calls):
    return "\n".join(f"<call>\n{json.dumps(call['function'])}\n</call>" for call in calls)


def bare(calls):
    [function] = [call["function"] for call in calls]
    return json.dumps({"name": function["name"], "parameters": function["arguments"]})


def listed(calls):
    return "[CALLS]" + json.dumps([{**call["function"], "id": call["id"]} for call in calls])


class ScriptedEngine:
    """Writes the given texts, one for each generation, with a token for each byte."""

    window = 10_000
    endings = frozenset([256])
    literal = staticmethod(json.dumps)
    bytes_of = staticmethod(bytes)
    first_token = staticmethod(lambda word: word.encode()[0])

    def __init__(self, *texts, write_calls=None):
        self.template = template(write_calls)
        self.texts = list(texts)
        self.prompts = []

    def tokens_of(self, pieces):
        return list("".join(pieces).encode())

    def text_of(self, tokens):
        return bytes(tokens).decode(errors="replace")

    def generate(self, prompt, settings, grammar, nudge=None):
        self.prompts.append(self.text_of(prompt))
        yield from [None, *self.texts.pop(0).encode(), 256]


def reply(engine, *messages, tools=(READ,), **settings):
    request = Request(messages or [Message.user("Hi")], "", tools, ModelSettings(**settings))
    *chunks, done = filter(None, Reply(engine, request, "local:test").steps())
    assert "".join(c.text for c in chunks if isinstance(c, TextDelta)) == done.message.text
    assert tuple(c for c in chunks if isinstance(c, ToolCall)) == done.message.tool_calls
    return done


def after_reading(text):
    result = ToolResult(READ_A.id, "read", (Text(text),))
    return [Message.user("Which room?"), Message.assistant(READ_A), Message("tool", (result,))]


def made(calls):
    return [(call.name, call.arguments) for call in calls]


values = st.recursive(
    st.none() | st.integers() | st.text() | st.sampled_from([PROMPTED.middle, PROMPTED.closing]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=4,
)
some_calls = st.lists(
    st.builds(
        ToolCall, st.just(""), st.just("read"), st.dictionaries(st.text(), values, max_size=2)
    ),
    min_size=1,
    max_size=3,
)


@given(some_calls, st.sampled_from([PROMPTED, TAGGED]), st.data())
def test_calls_cut_anywhere_are_whole_or_marked_and_never_repaired(calls, syntax, data):
    text = syntax.write(calls)
    assert made(syntax.read(text)) == made(calls)
    found = syntax.read(text[: data.draw(st.integers(0, len(text)))])
    if found and found[-1].malformed is not None:
        assert found.pop().arguments == {}
    assert made(found) == made(calls)[: len(found)]


@given(st.lists(st.text(max_size=3) | st.sampled_from([PROMPTED.middle, "{}", "[" * 5000, "1"])))
def test_any_text_reads_as_calls_with_object_arguments(pieces):
    for call in PROMPTED.read(PROMPTED.opening + "".join(pieces)):
        assert isinstance(call.arguments, dict)


@given(
    st.lists(st.sampled_from(["<think>", "</think>", "<", "/", "END", "EN", "D", " ", "a"])),
    st.integers(1, 9),
    st.booleans(),
)
def test_where_the_output_is_cut_changes_nothing(words, size, thinking):
    def split(pieces):
        splitter = Splitter(["END", "a<"], thinking)
        deltas = [delta for piece in pieces for delta in splitter.feed(piece)]
        deltas += splitter.feed("", last=True)
        return [
            (type(delta), letter) for delta in deltas for letter in delta.text
        ], splitter.stopped

    text = "".join(words)
    assert split([text[n : n + size] for n in range(0, len(text), size)]) == split([text])


@given(st.lists(st.sampled_from(["<s>", "</s>", "<", "s>", "/", "é"])).map("".join))
def test_control_tokens_in_a_message_never_reach_the_tokenizer_whole(text):
    pieces = template().render("", [{"role": "user", "content": f"({text})"}])
    assert "".join(pieces) == f"<s>user\n({text})</s>\n<s>assistant\n"
    assert sum(piece.count("<s>") + piece.count("</s>") for piece in pieces) == 3


@pytest.mark.parametrize(
    ("write_calls", "syntax"),
    [
        (None, None),
        (tagged, TAGGED),
        (bare, BARE),
        (listed, CallSyntax('[CALLS][{"name": "', '", "arguments": ', '}, {"name": "', "}]")),
        (lambda calls: f"<function={calls[0]['function']['name']}><key>value</key>", None),
    ],
)
def test_the_syntax_of_calls_is_learnt_from_the_template(write_calls, syntax):
    assert template(write_calls).syntax == syntax


def test_a_template_that_refuses_instructions_gets_them_from_the_user():
    def apply(turns, **_):
        [turn] = turns
        return turn["content"]

    turns = [{"role": "user", "content": "Hi"}]
    assert Template(apply, [], []).render("Be brief.", turns) == ["Be brief.\n\nHi"]


@pytest.mark.parametrize(("write_calls", "syntax"), [(tagged, TAGGED), (bare, BARE)])
def test_a_model_with_its_own_syntax_can_think_speak_and_then_call(write_calls, syntax):
    call = syntax.write([READ_A])
    engine = ScriptedEngine(f"<think>Hm.</think>\nVoilà.{call}", call, write_calls=write_calls)
    done = reply(engine)
    assert done.message.parts[:2] == (Reasoning("Hm."), Text("Voilà."))
    assert (made(done.message.tool_calls), done.finish) == (made([READ_A]), "tool_calls")
    assert engine.prompts[1] == engine.prompts[0] + "<think>Hm.</think>\nVoilà."
    assert done.usage.output_tokens == len(f"<think>Hm.</think>\nVoilà.{call}".encode())


def test_the_answer_is_asked_for_with_the_whole_result_and_no_tools():
    engine = ScriptedEngine(ANSWER, "Room 7.")
    result = "Notes. " * 500 + "Room 7"
    done = reply(engine, *after_reading(result))
    assert (done.message.parts, done.finish) == ((Text("Room 7."),), "stop")
    assert result in engine.prompts[1]
    assert READ.description not in engine.prompts[1]
    assert done.usage.input_tokens == len("".join(engine.prompts))


def test_a_repeated_call_becomes_an_answer_until_the_user_speaks_again():
    again = PROMPTED.write([READ_A])
    done = reply(ScriptedEngine(again, "Room 7."), *after_reading("Room 7"))
    assert done.message.parts == (Text("Room 7."),)

    later = [*after_reading("Room 7"), done.message, Message.user("And now?")]
    assert made(reply(ScriptedEngine(again), *later).message.tool_calls) == made([READ_A])


def test_a_call_cut_by_the_token_limit_is_marked():
    text = PROMPTED.write([READ_A])
    limit = text.index('"a"')
    done = reply(ScriptedEngine(text), max_tokens=limit)
    assert [call.malformed for call in done.message.tool_calls] == ['{"path": ']
    assert (done.finish, done.usage.output_tokens) == ("length", limit)


def test_choosing_to_answer_spends_none_of_the_token_limit():
    done = reply(ScriptedEngine(ANSWER, "Hello there"), max_tokens=5)
    assert (done.message.text, done.finish, done.usage.output_tokens) == ("Hello", "length", 5)


def test_a_stop_sequence_ends_the_text_and_is_left_out():
    done = reply(ScriptedEngine("One, two, three"), tool_choice="none", stop=[", th"])
    assert (done.message.text, done.finish) == ("One, two", "stop")


def test_a_text_file_is_read_as_text():
    engine = ScriptedEngine("Seen.")
    reply(engine, Message.user("See:", File(b"\xef\xbb\xbfRoom 7", "text/plain")), tools=())
    assert "holds:\nRoom 7" in engine.prompts[0]


def test_an_image_becomes_a_note():
    engine = ScriptedEngine("Seen.")
    reply(engine, Message.user(Image(b"...")), tools=())
    assert "does not accept images" in engine.prompts[0]


@pytest.mark.parametrize(
    ("message", "settings", "error", "words"),
    [
        (Message.user("Hi"), {"tool_choice": "write"}, BadRequestError, "'write'.*'read'"),
        (Message.user("Hi"), {"max_tokens": 0}, BadRequestError, "max_tokens"),
        (Message.user("Hi" * 5000), {}, ContextOverflowError, "holds only 10000"),
    ],
)
def test_a_request_that_cannot_be_served_says_why(message, settings, error, words):
    with pytest.raises(error, match=words):
        reply(ScriptedEngine(), message, **settings)


def test_without_the_extra_the_error_gives_the_install_command():
    code = (
        "import sys; sys.modules['transformers'] = None\n"
        "from agentskit.adapters import adapter_for; adapter_for('local')"
    )
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "ConfigError" in ran.stderr
    assert "./packages/adapters[local]" in ran.stderr


@pytest.mark.parametrize(
    ("task", "written", "changes"),
    [
        ("Sum up notes.txt", PROMPTED.opening, {"answer": -1}),
        ("Sum up this\n\nSee notes.txt", PROMPTED.opening, {}),
        (
            "Read a/b.txt",
            '<tool_call>[{"name": "read", "arguments": {"path": "',
            {"Read": 1, "a/b.txt": 1},
        ),
        ("Read a", '<tool_call>[{"name": "read", "arguments": {"path": "a', {'",': -1}),
        ("Read 5 lines", '<tool_call>[{"name": "read", "arguments": {"path": "a', {}),
        ("Read a", '<tool_call>[{"name": "read", "arguments": {"end_line": 5', {}),
    ],
)
def test_calls_are_nudged_towards_what_the_user_said(task, written, changes):
    tool = Tool("read", "", {"properties": {"path": {}, "end_line": {}}, "required": ["path"]})
    nudge = nudges([Message.user(task)], [tool], Tool("answer"), first_token=str)
    assert nudge(written) == {token: sign * NUDGE for token, sign in changes.items()}
