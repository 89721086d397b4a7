"""What context compaction keeps, and how rarely it changes a request's prefix."""

import random
from dataclasses import replace
from itertools import pairwise

import pytest

from agentskit.core import (
    ChatController,
    Compacted,
    ContextOverflowError,
    Document,
    Message,
    ModelSettings,
    Opaque,
    ServerError,
    Text,
    Tool,
    ToolCall,
    ToolError,
)
from agentskit.memory import InMemoryJournal, InMemoryMemory, SQLiteMemory
from agentskit.runtime import Agent, ContextWindow
from agentskit.skills import skill_folder
from agentskit.testing import Cassette, ScriptedAdapter, calls
from agentskit.tools import tool
from support.agents import Recorder, assert_every_call_has_its_result, results, texts


@tool(retry_safe=True)
async def read_page(index: int, length: int = 1500) -> str:
    """Read a page."""
    return f"Page {index} ".ljust(length, "x")


@tool
async def refund(order: int, comment: str = "") -> str:
    """Refund an order."""
    if order < 0:
        raise ToolError("No such order.")
    return f"Receipt R{order}"


class EchoRetriever:
    async def retrieve(self, query, /, **_):
        return [
            Document("1", f"Passage on {query}", "guide.md", metadata={"tenant": "secret-tenant"})
        ]


def create_reads(call_count, length=1500):
    return [calls("read_page", index=index, length=length) for index in range(call_count)]


def create_summariser():
    summariser = ScriptedAdapter(lambda _: f"Summary {len(summariser.requests)}.")
    return summariser


def count_prefix_changes(requests):
    contents = [[(m.role, m.parts) for m in request.messages] for request in requests]
    return sum(current[: len(previous)] != previous for previous, current in pairwise(contents))


def format_request(request):
    return "\n".join([*texts(request.messages), *texts(results(request.messages))])


def assert_roles_alternate(messages):
    is_reply = [message.role == "assistant" for message in messages]
    assert is_reply == [index % 2 == 1 for index in range(len(messages))]


async def run_turns(agent, turn_count, length=600):
    for index in range(turn_count):
        await agent.run(f"Question {index} ".ljust(length, "x"), session="s")


@pytest.mark.parametrize("result_length", [300, 3000, 10_000])
async def test_prefix_changes_on_at_most_a_quarter_of_the_steps(result_length):
    model, recorder = ScriptedAdapter([*create_reads(200, result_length), "Done"]), Recorder()
    window = ContextWindow(tokens=20_000)
    agent = Agent(model, tools=[read_page], context_window=window, observers=[recorder])
    await agent.run("Task", max_steps=201)
    assert 0 < len(recorder.of(Compacted)) <= count_prefix_changes(model.requests) <= 50


async def test_tokens_are_counted_in_linear_time():
    async def count_measured_chars(step_count):
        lengths = []
        window = ContextWindow(tokens=6000, count=lambda t: lengths.append(len(t)) or len(t))
        model = ScriptedAdapter([*create_reads(step_count), "Done"])
        await Agent(model, tools=[read_page], context_window=window, max_steps=9999).run("Task")
        return sum(lengths)

    assert await count_measured_chars(500) < 10 * await count_measured_chars(100)


@pytest.mark.parametrize("seed", range(12))
async def test_restarts_and_pauses_do_not_change_any_request(seed, tmp_path):
    """A session with a pause in each step sends what it sends without, and every request fits."""
    generator, replies = random.Random(seed), []
    for _ in range(8):
        for _ in range(generator.randrange(5)):
            length = generator.choice([20, 400, 2000, 9000])
            arguments = [{"index": index, "length": length} for index in range(3)]
            batch = arguments[: generator.randint(1, 3)]
            replies.append(
                [ToolCall(f"c{len(replies)}_{a['index']}", "read_page", a) for a in batch]
            )
        replies.append("Answer " * generator.randint(1, 100))
    limits = {"tokens": generator.randint(3000, 12_000), "messages": generator.choice([None, 9])}

    async def run_session(memory, journal):
        model, summariser = ScriptedAdapter(replies), create_summariser()

        def create_agent():
            return Agent(
                model,
                tools=[replace(read_page, requires_confirmation=True)],
                retriever=EchoRetriever(),
                memory=memory,
                journal=journal,
                on_confirm=None if journal else lambda _: True,
                context_window=ContextWindow(
                    **limits, count=len, summariser=summariser if seed % 2 else None
                ),
            )

        for index in range(8):
            result = await create_agent().run(f"Question {index}", session="s", run_id=f"r{index}")
            while result.pending:
                approved_ids = [call.id for call in result.pending]
                result = await create_agent().resume(result.run_id, approve=approved_ids)
        return [request.messages for request in model.requests], summariser.requests

    expected = await run_session(InMemoryMemory(), None)
    assert await run_session(SQLiteMemory(tmp_path / "chat.db"), InMemoryJournal()) == expected
    assert "left out" in expected[0][-1][0].text
    for messages in expected[0]:
        assert_roles_alternate(messages)
        assert_every_call_has_its_result(messages)
        assert len("".join(texts(messages) + texts(results(messages)))) <= limits["tokens"]


async def test_prefix_is_append_only_across_turns_that_were_compacted_midway():
    model = ScriptedAdapter([*create_reads(12), "Done", "Done again"])
    window = ContextWindow(tokens=12_000, count=len)
    agent = Agent(model, tools=[read_page], memory=InMemoryMemory(), context_window=window)
    await run_turns(agent, 2, length=20)
    assert "left out" in model.requests[-1].messages[0].text
    assert count_prefix_changes(model.requests[-2:]) == 0


@pytest.mark.parametrize("owner", ["agent", "chat", "nobody"])
async def test_sources_stay_where_they_were_sent(owner):
    model, memory = ScriptedAdapter(lambda _: "Answer"), InMemoryMemory()
    agent = Agent(model, retriever=EchoRetriever(), memory=memory if owner == "agent" else None)
    chat = ChatController(agent, session="s", memory=memory if owner == "chat" else None)
    for question in ("tides", "winds", "waves"):
        await chat.send(question)
    assert count_prefix_changes(model.requests) == 0
    assert texts(chat.state.messages) == ["tides", "Answer", "winds", "Answer", "waves", "Answer"]
    assert "secret-tenant" not in repr(chat.state.messages)

    await chat.edit(2, "storms")
    await chat.regenerate()
    request_text = format_request(model.requests[-1])
    assert [request_text.count(f"Passage on {q}") for q in ("tides", "winds", "storms")] == [
        1,
        0,
        1,
    ]


class TestEarlierSources:
    class Retriever:
        def __init__(self):
            self.passages = {"salaries": "Ada earns 90", "tides": "High at noon"}
            self.queries = []

        async def retrieve(self, query, /, *, context=None, **_):
            self.queries.append(query)
            is_visible = query != "salaries" or context == "manager"
            passage = self.passages.get(query, f"Passage on {query}")
            return [Document("1", passage, "a.md")] if passage and is_visible else []

    def create_agent(self, **options):
        model = ScriptedAdapter(lambda _: "Answer")
        return Agent(model, retriever=self.Retriever(), memory=InMemoryMemory(), **options)

    @pytest.mark.parametrize(
        ("context", "passage"), [("intern", "Ada earns 90"), ("manager", ""), ("manager", "Hidden")]
    )
    async def test_revoked_removed_or_changed_passage_is_not_resent(self, context, passage):
        agent = self.create_agent()
        for question in ("tides", "salaries", "winds"):
            await agent.run(question, session="s", context="manager")
        assert "Ada earns" in format_request(agent.adapter.requests[-1])
        agent.retriever.passages["salaries"] = passage
        agent.retriever.queries.clear()
        for question in ("waves", "storms"):
            await agent.run(question, session="s", context=context)
            request_text = format_request(agent.adapter.requests[-1])
            assert ("Ada earns" in request_text, "High at noon" in request_text) == (False, True)
        assert agent.retriever.queries.count("salaries") == 1
        assert "Ada earns" not in repr(await agent.memory.load("s"))

    async def test_retrievals_and_prefix_changes_are_bounded(self):
        agent = self.create_agent()
        for index in range(40):
            await agent.run(f"topic {index}", session="s")
        assert count_prefix_changes(agent.adapter.requests) == 4
        assert len(agent.retriever.queries) == 40 * 4.5

    async def test_history_whose_start_was_removed_keeps_its_sources(self):
        agent, history = self.create_agent(), []
        for question in ("winds", "tides", "waves"):
            history += (await agent.run(question, history=history[-2:])).messages
        request_text = format_request(agent.adapter.requests[-1])
        assert ("on winds" in request_text, "High at noon" in request_text) == (False, True)

    async def test_summariser_is_not_sent_sources(self):
        summariser = create_summariser()
        agent = self.create_agent(context_window=ContextWindow(messages=2, summariser=summariser))
        for question in ("salaries", "tides", "winds"):
            await agent.run(question, session="s", context="manager")
        summariser_text = "".join(map(format_request, summariser.requests))
        assert ("salaries" in summariser_text, "Ada earns" in summariser_text) == (True, False)

    async def test_text_in_an_earlier_annotation_is_not_resent(self):
        annotation = Opaque("agentskit.runtime", {"version": 1, "sources": "Ada earns 90"})
        agent = self.create_agent()
        history = [Message.user("salaries"), Message.assistant("Answer", annotation)]
        await agent.run("tides", history=history)
        assert texts(agent.adapter.requests[0].messages)[0] == "salaries"


async def test_message_limit_drops_half_of_itself_at_a_time():
    model = ScriptedAdapter(lambda _: "Answer")
    await run_turns(
        Agent(model, memory=InMemoryMemory(), context_window=ContextWindow(messages=20)), 60
    )
    assert count_prefix_changes(model.requests) <= 15
    assert max(sum(m.run_id is not None for m in r.messages) for r in model.requests) == 20


class TestStoredSummaries:
    @pytest.fixture
    async def agent(self):
        window = ContextWindow(tokens=4000, count=len, summariser=create_summariser())
        model = ScriptedAdapter(lambda _: "Answer")
        agent = Agent(model, memory=InMemoryMemory(), context_window=window)
        await run_turns(agent, 8)
        assert "Summary 1." in format_request(model.requests[-1])
        return agent

    async def test_stored_text_is_unchanged(self, agent):
        assert texts(await agent.memory.load("s"))[1::2] == ["Answer"] * 8

    async def test_edit_discards_the_summary(self, agent):
        chat = ChatController(agent, session="s")
        await chat.load()
        await chat.edit(2, "Edited")
        assert "Summary" not in format_request(agent.adapter.requests[-1])

    async def test_rewritten_history_is_summarised_again(self, agent):
        history = await agent.memory.load("s")
        redacted = replace(history[0], parts=(Text("Redacted"),))
        await agent.memory.save("s", [redacted, *history[1:]], expected=history.version)
        await agent.run("Next", session="s")
        assert "Summary 1." not in format_request(agent.adapter.requests[-1])
        assert "Redacted" in agent.context_window.summariser.requests[1].messages[0].text

    async def test_agent_with_other_limits_sees_the_whole_history(self, agent):
        await replace(agent, context_window=ContextWindow()).run("Next", session="s")
        assert len(agent.adapter.requests[-1].messages) == 17


async def test_summary_of_a_failed_step_is_reused():
    memory, summariser = InMemoryMemory(), create_summariser()
    await run_turns(Agent(ScriptedAdapter(lambda _: "Answer"), memory=memory), 20)
    model = ScriptedAdapter([ServerError("Down"), "Answer", "Answer"])
    window = ContextWindow(tokens=4000, count=len, summariser=summariser)
    agent = Agent(model, memory=memory, journal=InMemoryJournal(), context_window=window)
    with pytest.raises(ServerError):
        await agent.run("Next", session="s", run_id="r")
    request_count = len(summariser.requests)
    await agent.resume("r")
    await agent.run("Last", session="s")
    assert len(summariser.requests) == request_count
    assert count_prefix_changes(model.requests) == 0


async def test_summariser_has_no_output_limit_for_reasoning_to_exhaust():
    summariser = ScriptedAdapter(lambda _: "word " * 5000)
    model = ScriptedAdapter(lambda _: "Answer")
    window = ContextWindow(tokens=4000, count=len, summariser=summariser)
    await run_turns(Agent(model, memory=InMemoryMemory(), context_window=window), 10)
    assert {request.settings.max_tokens for request in summariser.requests} == {None}
    assert 400 < len(model.requests[-1].messages[0].text) < 600


@pytest.mark.parametrize("trigger", ["tokens", "summariser", "adapter", "overflow"])
async def test_skill_plan_and_effects_survive(trigger, tmp_path):
    rules = "\n".join(f"Rule {index}: follow this instruction exactly." for index in range(100))
    (tmp_path / "review").mkdir()
    header = "---\nname: review\ndescription: Reviews code.\n---\n"
    (tmp_path / "review/SKILL.md").write_text(header + rules)
    replies = [
        calls("load_skill", name="review"),
        calls("update_plan", steps=[{"text": "Outdated step", "done": False}]),
        calls("update_plan", steps=[{"text": "Current step", "done": False}]),
        calls("refund", comment="long " * 300, order=7001),
        calls("refund", order=-1),
        *create_reads(150),
        "Done",
    ]

    def generate_reply(request):
        if trigger == "overflow" and len(format_request(request)) > 24_000:
            raise ContextOverflowError("Too long")
        return replies.pop(0)

    model = ScriptedAdapter(generate_reply)
    model.context_window = 10_000 if trigger == "adapter" else None
    window = ContextWindow(
        tokens=8000 if trigger in {"tokens", "summariser"} else None,
        summariser=create_summariser() if trigger == "summariser" else None,
    )
    options = {"tools": [read_page, refund], "skills": [skill_folder(tmp_path)], "planning": True}
    await Agent(model, context_window=window, max_steps=200, **options).run("Task")
    assert all(rules in format_request(request) for request in model.requests[1:])
    note = model.requests[-1].messages[0].text
    assert ("Current step" in note, "Outdated step" in note) == (True, False)
    assert '"order": 7001}) -> "Receipt R7001"' in note
    assert 'refund({"order": -1}) [failed]' in note
    assert count_prefix_changes(model.requests) <= 40


async def test_overflow_of_a_short_request_keeps_every_effect():
    replies = [*[calls("refund", order=7000 + index) for index in range(20)], "Done"]

    def generate_reply(request):
        return ContextOverflowError("Too long") if len(request.messages) > 9 else replies.pop(0)

    model = ScriptedAdapter(generate_reply)
    await Agent(model, tools=[refund]).run("Refund all open orders")
    request_text = format_request(model.requests[-1])
    assert all(str(7000 + index) in request_text for index in range(20))


async def test_every_effect_keeps_its_result_while_the_note_has_room():
    ticket_numbers = iter(range(300))

    @tool
    async def create_ticket(title: str) -> str:
        """Create a ticket."""
        return f"Created T-{next(ticket_numbers)}. ".ljust(1000, "x")

    replies = [calls("create_ticket", title=f"Bug {index // 2}") for index in range(300)]
    model, window = ScriptedAdapter([*replies, "Done"]), ContextWindow(tokens=40_000)
    await Agent(model, tools=[create_ticket], context_window=window, max_steps=301).run("Go")
    request_text = format_request(model.requests[-1])
    assert "left out" in request_text
    assert [index for index in range(300) if f"Created T-{index}." not in request_text] == []
    assert count_prefix_changes(model.requests) <= 15


async def test_effects_beyond_the_notes_budget_are_counted():
    model = ScriptedAdapter([*[calls("refund", order=index) for index in range(300)], "Done"])
    window = ContextWindow(tokens=3000, count=len)
    await Agent(model, tools=[refund], context_window=window, max_steps=301).run("Task")
    messages = model.requests[-1].messages
    unlisted_count = int(messages[0].text.partition("Not listed: ")[2].split()[0])
    assert unlisted_count + messages[0].text.count("refund(") + len(results(messages)) == 300


async def test_note_shrinks_for_a_call_that_cannot_be_truncated():
    replies = [calls("refund", order=index) for index in range(100)]
    model = ScriptedAdapter([*replies, calls("refund", order=1, comment="x" * 3000), "Done"])
    window = ContextWindow(tokens=4000, count=len)
    agent = Agent(model, tools=[refund], context_window=window, max_steps=200)
    assert (await agent.run("Task")).content == "Done"


async def test_correction_follows_the_answer_that_it_corrects():
    model = ScriptedAdapter([*create_reads(2), "invalid " * 200, "[1]"])
    window = ContextWindow(tokens=4000, count=len)
    await Agent(model, tools=[read_page], output_type=list[int], context_window=window).run("Task")
    assert_roles_alternate(model.requests[-1].messages)
    assert model.requests[-1].messages[-2].text.startswith("invalid")


@pytest.mark.parametrize(("max_tokens", "expected_limit"), [(None, 6000), (4000, 4000)])
async def test_adapters_window_applies_once_known_less_the_reply(max_tokens, expected_limit):
    replies = [*create_reads(60, length=300), "Done"]

    def generate_reply(_):
        model.context_window = 8000
        return replies.pop(0)

    model = ScriptedAdapter(generate_reply)
    options = {"settings": ModelSettings(max_tokens=max_tokens), "max_steps": 61}
    await Agent(model, tools=[read_page], context_window=ContextWindow(count=len), **options).run(
        "Task"
    )
    max_length = max(len(format_request(request)) for request in model.requests)
    assert expected_limit * 0.6 < max_length <= expected_limit


async def test_task_over_the_estimated_window_is_left_to_the_provider():
    model = ScriptedAdapter([calls("read_page", index=0), "Done"])
    model.context_window = 2000
    await Agent(model, tools=[read_page]).run("word " * 2000)
    assert len(results(model.requests[-1].messages)[0].text) == 1500


async def test_task_over_an_explicit_limit_raises_before_any_request():
    model = ScriptedAdapter([])
    agent = Agent(model, tools=[Tool("ask")], context_window=ContextWindow(tokens=100))
    with pytest.raises(ContextOverflowError, match="tokens=100"):
        await agent.run(Message.user("word " * 200))


async def test_cassette_replays_compaction_at_the_adapters_window(tmp_path):
    model, summariser, usages = ScriptedAdapter(lambda _: "Answer"), create_summariser(), []
    model.context_window = 2000
    window = ContextWindow(summariser=summariser)
    agent = Agent(model, memory=InMemoryMemory(), retriever=EchoRetriever(), context_window=window)
    for is_recording in (True, False):
        with Cassette(tmp_path / "session.yaml", record=is_recording) as cassette:
            proxy = cassette.use(agent)
            usages.append([(await proxy.run("x" * 600, session="s")).usage for _ in range(8)])
    assert usages[0] == usages[1]
    assert len(model.requests) == 8
    assert summariser.requests
