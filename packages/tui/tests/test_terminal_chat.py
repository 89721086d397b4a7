"""The chat as a user meets it: keys go in, and the screen is read."""

import asyncio
import re
from contextlib import asynccontextmanager

import pytest
from textual import events
from textual.app import App

from agentskit.adapters import create_adapter
from agentskit.core import (
    BadRequestError,
    ChatController,
    Message,
    Reasoning,
    StorageError,
    Tool,
    ToolContext,
    ToolError,
)
from agentskit.memory import InMemoryJournal, InMemoryMemory
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import create_ask_user_tool, elicit, tool
from agentskit.tui import ChatApp, ChatView
from support.agents import texts
from support.restarts import Restarting
from support.untrusted import READ, UNNAMED, Mailbox, send
from support.web import Held

MARKUP = "[/red] [/a/b.py] [@click=app.quit]x[/]"
ESCAPES = "\x1b[2J\x1b]52;c;eA==\x07\x9b\u202e\ud800"


class User:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app
        self.view = self.app.query_one(ChatView)

    @property
    def strips(self):
        return self.app.screen._compositor.render_strips()

    @property
    def screen(self):
        return "\n".join(strip.text for strip in self.strips)

    def press(self, *keys):
        for key in keys:
            self.app.post_message(events.Key(key, key if len(key) == 1 else None))

    async def until(self, condition):
        for _ in range(1000):
            if condition():
                return
            await asyncio.sleep(0.02)  # Textual has no event for "the screen has changed".
        pytest.fail(f"It never happened. The screen is:\n{self.screen}")

    async def sees(self, text):
        await self.until(lambda: text in self.screen)

    async def say(self, text, then=None):
        await self.until(lambda: self.view.chat.state.status != "streaming")
        self.view.composer.put(text)
        self.press("enter")
        if then:
            await self.sees(then)
            await self.until(lambda: self.view.chat.state.status != "streaming")

    async def can_approve(self):
        button = self.app.query_one("#approve")
        await self.until(lambda: self.view.approval.call and not button.disabled)

    async def click_on(self, text):
        y, row = next((y, row) for y, row in enumerate(self.screen.split("\n")) if text in row)
        await self.pilot.click(offset=(row.index(text), y))


@asynccontextmanager
async def chatting(runtime, size=(100, 40), **options):
    app = runtime if isinstance(runtime, App) else ChatApp(runtime, **options)
    async with app.run_test(size=size, notifications=True) as pilot:
        yield User(pilot)


def agent_with(replies, *tools, **config):
    config = {"memory": InMemoryMemory(), "journal": InMemoryJournal(), **config}
    return Agent(ScriptedAdapter(replies), tools=tools, **config)


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def refund(refunds):
    @tool(requires_confirmation=True)
    async def refund(order: int, note: str = "") -> str:
        """Refund an order."""
        refunds.append(order)
        return "refunded"

    return refund


async def test_the_agent_of_a_handoff_is_named_and_keeps_the_conversation():
    billing = Agent(ScriptedAdapter(["Which invoice?", "Refunded."]), name="billing")
    async with chatting(agent_with([calls("transfer_to_billing")], handoffs=[billing])) as user:
        await user.say("Refund me", then="Which invoice?")
        await user.say("The last", then="Refunded.")
        await user.sees("You are talking to billing.")


async def test_a_reply_shows_as_markdown_while_it_streams_and_stop_keeps_it():
    async def model(request):
        yield "# Title\n\nSome **bold** text\n\n```python\ndef answer(): pass"
        await asyncio.Event().wait()

    async with chatting(create_adapter(model)) as user:
        user.press(*"Hi", "enter")
        await user.sees("def answer")
        assert "Some bold text" in user.screen
        styles = {s.text.strip(): s.style for strip in user.strips for s in strip}
        assert styles["bold"].bold
        assert styles["def"].color != styles["answer"].color

        user.press(*"next", "enter")
        await user.sees("Waiting to send: next")
        user.press("escape")
        await user.sees("Stopped.")
        assert user.screen.count("def answer") == 1
        assert user.view.composer.text == "next"


async def test_markup_and_escapes_from_a_tool_print_literally_also_when_reopened():
    @tool
    async def look(fail: bool) -> str:
        """Look."""
        if fail:
            raise ToolError(f"bad {MARKUP}{ESCAPES}")
        return f"good {MARKUP}{ESCAPES}"

    replies = [[calls("look", fail=False), calls("look", fail=True)], "Seen.", "Still here."]
    agent = agent_with(replies, look)
    for said, answer in [(MARKUP, "Seen."), ("Again", "Still here.")]:
        async with chatting(agent, session="s") as user:
            await user.say(said, then=answer)
            for _ in ("folded", "open"):
                assert f"good {MARKUP}<ESC>[2J" in user.screen
                assert f"bad {MARKUP}<ESC>[2J" in user.screen
                assert not set(user.screen) & set("\x1b\x07\x9b\u202e\ud800")
                user.press("ctrl+o")
                await user.sees("fail: true")
            user.press("ctrl+s")
            await user.sees(f"s  {MARKUP}")


async def test_a_models_html_images_and_links_are_text_that_opens_nothing():
    lines = [
        "<script>alert(1)</script> and <b>b</b>",
        "![cat](http://a.test/cat.png) [bank](http://b.test/x)",
        f"&#x202e; <http://c.test/%1b%5b2J> {MARKUP} {ESCAPES}",
        "[1]: http://d.test/source",
    ]
    async with chatting(ScriptedAdapter(["\n\n".join(lines)])) as user:
        await user.say("Hi", then=lines[-1])
        for text in [lines[0], "cat (http://a.test/cat.png)", "bank (http://b.test/x)", MARKUP]:
            assert text in user.screen
        assert not set(user.screen) & set("\x1b\x07\x9b\u202e\ud800")
        styles = [segment.style for strip in user.strips for segment in strip if segment.style]
        assert not any(style.link or "@click" in style.meta for style in styles)


async def test_a_provider_error_shows_with_a_retry_and_the_draft_is_kept():
    agent = agent_with([BadRequestError(f"No {MARKUP}\x1b[2J"), "It worked."])
    async with chatting(agent) as user:
        user.press(*"Hi", "enter", *"draft")
        await user.sees(f"No {MARKUP}<ESC>[2J")
        user.press("ctrl+r")
        await user.sees("It worked.")
        assert "Ctrl+R" not in user.screen
        assert user.view.composer.text == "draft"
    assert [message.text for message in agent.adapter.requests[1].messages] == ["Hi"]


async def test_a_message_that_cannot_be_sent_stays_in_view_for_a_retry():
    class Unreachable(InMemoryMemory):
        async def load(self, session):
            raise StorageError(f"The disk is gone {MARKUP}")

    async with chatting(ScriptedAdapter([]), memory=Unreachable()) as user:
        await user.sees("The disk is gone [/red]")
        await user.say("Precious words")
        await user.sees("Ctrl+R retries")
        await user.sees("Precious words")
        assert user.view.composer.text == ""


async def test_reasoning_and_tool_output_open_with_a_click():
    @tool
    async def look() -> str:
        """Look."""
        return "first line\nsecond line"

    thought = Reasoning("Let me see. " * 40 + "\n\nEureka")
    async with chatting(agent_with([[thought, calls("look")], "Seen."], look)) as user:
        await user.say("Hi", then="Seen.")
        for handle, hidden in [("look", "second line"), ("Reasoning", "Eureka")]:
            assert hidden not in user.screen
            await user.click_on(handle)
            await user.sees(hidden)
        user.press(*"still typing")
        await user.until(lambda: user.view.composer.text == "still typing")


@pytest.mark.parametrize("journal", [InMemoryJournal, lambda: None], ids=["journal", "none"])
async def test_no_typed_key_approves_and_a_second_press_spares_the_next_call(
    refund, refunds, journal
):
    replies = [[calls("refund", order=1), calls("refund", order=2)], "Done."]
    agent = agent_with(replies, refund, journal=journal())
    async with chatting(agent) as user:
        await user.say("Refund", then="order: 1")
        await user.can_approve()
        typing = ["y", "enter", "a", " ", "Y", "ctrl+y", "enter"]
        for _ in range(3):  # once from each widget that can have the focus
            user.press(*typing, "tab")
            await user.pilot.pause()
        user.view.composer.focus()
        assert len(user.view.chat.state.pending) == 2

        user.press("f2", "f2", "f2")
        await user.sees("order: 2")
        await user.say("/deny too much", then="Done.")
    assert refunds == [1]
    assert "too much" in agent.adapter.requests[1].messages[-1].parts[1].text


async def test_every_character_of_the_arguments_can_be_seen(refund):
    note = "a\u200bb\u202ec\rd\te\U000e0041\x1b" + "\n" * 60 + "§" * 500 + " END"
    async with chatting(agent_with([calls("refund", order=1, note=note)], refund)) as user:
        await user.say("Refund", then="There is more")
        assert "│ a<U+200B>b<U+202E>c<CR>d⇥   e<U+E0041><ESC>" in user.screen
        user.press(*["pagedown"] * 5)
        await user.sees(" END")
        await user.until(lambda: "There is more" not in user.screen)
        assert user.screen.count("§") == 500


async def test_a_change_to_a_file_shows_as_a_diff_with_its_other_arguments():
    @tool(requires_confirmation=True)
    async def edit_file(path: str, old: str, new: str, replace_all: bool) -> None:
        """Edit."""

    @tool(requires_confirmation=True)
    async def write_file(path: str, content: str) -> None:
        """Write."""

    replies = [
        calls("edit_file", path="a.py", old="same\nx = 1", new="same\nx = 2", replace_all=True),
        calls("write_file", path="b.txt", content="kept\nnew\n"),
        calls("write_file", path="c.txt", content="fresh\n"),
    ]
    agent = agent_with(replies, edit_file, write_file)
    async with chatting(agent, read_file={"b.txt": "kept\nlost\n"}.get) as user:
        await user.say("Change")
        for lines in [
            ["path: a.py", "replace_all: true", "  same", "- x = 1", "+ x = 2"],
            ["path: b.txt", "  kept", "- lost", "+ new"],
            ["path: c.txt", "The file's whole content becomes:", "+ fresh"],
        ]:
            await user.sees(lines[-1])
            shown = [row[2:-1].rstrip() for row in user.screen.split("\n")]
            assert shown[shown.index(lines[0]) :][: len(lines)] == lines
            if "c.txt" not in lines[0]:
                user.press("f3")


async def test_an_approval_outlasts_quitting_and_can_be_given_with_the_mouse(refund, refunds):
    agent = agent_with([calls("refund", order=7), "Done."], refund)
    async with chatting(agent, session="s") as user:
        await user.say("Refund", then="Run refund?")
    async with chatting(agent, session="s") as user:
        await user.can_approve()
        await user.click_on("Approve")
        await user.sees("Done.")
    assert refunds == [7]


async def test_a_call_that_cannot_run_here_can_only_be_dismissed():
    async with chatting(
        agent_with([calls("locate"), "No matter."], Tool("locate", "Find."))
    ) as user:
        await user.say("Where?", then="F3 Dismiss")
        assert "Approve" not in user.screen
        user.press("f3")
        await user.sees("No matter.")


async def test_a_running_tool_shows_its_progress_and_is_marked_when_stopped():
    @tool
    async def export():
        """Export."""
        yield "half way [/red]"
        yield "nearly"  # Only now is the value before known not to be the result.
        await asyncio.Event().wait()

    async with chatting(agent_with([calls("export")], export)) as user:
        await user.say("Export")
        await user.sees("half way [/red]")
        user.press("escape")
        await user.sees("The call was interrupted")


@pytest.mark.parametrize(("key", "outcome"), [("f2", "took effect"), ("f3", "did not take effect")])
async def test_an_interrupted_turn_is_retried_and_resolved_after_a_restart(key, outcome):
    payments = []

    @tool
    async def pay():
        """Pay."""
        payments.append(1)
        await asyncio.Event().wait()

    agent = agent_with([calls("pay"), "Noted."], pay)
    async with chatting(agent, session="s") as user:
        await user.say("Pay")
        await user.until(lambda: payments)
    async with chatting(agent, session="s") as user:
        await user.sees("did not finish")
        user.press("ctrl+r")
        await user.sees("F2 It took effect")
        await user.until(lambda: not user.view.query_one("#approve").disabled)
        user.press(key)
        await user.sees("Noted.")
    assert payments == [1]
    assert outcome in agent.adapter.requests[1].messages[-1].parts[0].text


async def test_a_question_and_a_form_are_answered_in_the_composer():
    @tool(retry_safe=True)
    async def book(context: ToolContext):
        """Book."""
        fields = {"guests": {"type": "integer"}, "note": {"type": "string"}}
        return await elicit(context, "For how many?", {"type": "object", "properties": fields})

    question = calls("ask_user", question=f"Day? {MARKUP}", choices=["Monday", "Friday"])
    agent = agent_with([question, calls("book"), "Booked."], create_ask_user_tool(), book)
    async with chatting(agent) as user:
        await user.say("Book", then="2. Friday")
        await user.say("2", then="guests (integer")
        await user.say("4", then="note (string")
        await user.say("-", then="Booked.")
    messages = agent.adapter.requests[2].messages
    assert [m.parts[0].text for m in messages if m.role == "tool"] == ["Friday", '{"guests": 4}']


@pytest.mark.parametrize("journal", [None, InMemoryJournal()])
async def test_a_message_typed_during_a_tool_call_steers_the_turn(journal):
    release = asyncio.Event()

    @tool
    async def search() -> None:
        """Search."""
        await release.wait()

    agent = agent_with([calls("search"), "Trains only."], search, journal=journal)
    async with chatting(agent, session="s") as user:
        await user.say("Plan a trip")
        await user.sees("search")
        user.view.composer.put("No flights")
        user.press("enter")
        await user.sees("Queued: No flights")
        release.set()
        await user.sees("Trains only.")
        assert ("Queued" in user.screen, user.screen.count("No flights")) == (False, 1)
        await user.until(lambda: user.view.chat.state.status == "idle")
    assert texts(await agent.memory.load("s")) == [
        "Plan a trip",
        "",
        "",
        "No flights",
        "Trains only.",
    ]


async def test_with_a_bare_adapter_a_message_typed_during_a_reply_starts_the_next_turn():
    async with chatting(model := Held()) as user:
        await user.say("One")
        await user.sees("Hel")
        user.view.composer.put("Two")
        user.press("enter")
        await user.sees("Waiting to send: Two")
        model.release.set()
        await user.until(
            lambda: texts(user.view.chat.state.messages) == ["One", "Hello", "Two", "Hello"]
        )


async def test_quitting_leaves_no_run_behind(refund, refunds):
    chat = ChatApp(agent_with([calls("refund", order=7)], refund, journal=None))
    async with chatting(chat) as user:
        await user.say("Refund", then="Run refund?")
    assert chat.view.chat.state.status == "idle"
    assert not refunds


async def test_an_edit_replaces_what_follows_and_gives_the_draft_back():
    agent = agent_with(["One.", "Two.", "Other."])
    async with chatting(agent, session="s") as user:
        await user.say("first", then="One.")
        await user.say("second", then="Two.")
        user.press(*"draft", "f4", "f4")
        await user.until(lambda: user.view.composer.text == "first")
        user.press("!", "enter")
        await user.sees("Other.")
        assert "second" not in user.screen
        assert user.view.composer.text == "draft"
        await user.until(lambda: user.view.chat.state.status == "idle")
    assert [message.text for message in await agent.memory.load("s")] == ["first!", "Other."]


async def test_input_may_span_lines_and_earlier_input_comes_back():
    model = ScriptedAdapter(["One."])
    async with chatting(model) as user:
        user.press("a", "ctrl+j", "b")
        user.app.post_message(events.Paste("\rc\r\nd"))
        user.press("enter", "enter")
        await user.sees("One.")
        assert [request.messages[-1].text for request in model.requests] == ["a\nb\nc\nd"]
        user.press("x", "up")
        await user.until(lambda: user.view.composer.text == "a\nb\nc\nd")
        user.press("down")
        await user.until(lambda: user.view.composer.text == "x")


async def test_keys_that_arrive_together_take_effect_in_order():
    async with chatting(ScriptedAdapter(["Noted."])) as user:
        user.press(*"ax", "backspace", "c", "left", "b", "enter")
        await user.sees("Noted.")
        assert user.view.chat.state.messages[0].text == "abc"


async def test_a_mistyped_command_is_not_sent_but_a_path_is():
    async with chatting(ScriptedAdapter(["A list of hosts."])) as user:
        await user.say("/hlep", then="There is no /hlep")
        await user.say("/help", then="/regenerate")
        await user.say("/etc/hosts is what?", then="A list of hosts.")
        await user.say("/copy", then="Copied")
        assert user.app.clipboard == "A list of hosts."


async def test_a_saved_chat_is_found_by_its_first_words_and_reopened():
    async with chatting(agent_with(["Red.", "Yellow."])) as user:
        await user.say("Apples?", then="Red.")
        await user.say("/new", then="Ask anything")
        await user.say("Bananas?", then="Yellow.")
        user.press("ctrl+s")
        await user.sees("Apples?")
        user.press(*"appl", "enter")
        await user.sees("Red.")
        assert "Yellow." not in user.screen


async def test_the_status_line_counts_delegates_and_admits_an_unknown_price():
    helper = Agent(ScriptedAdapter(["Found it."]), name="helper")
    replies = [calls("delegate_helper", task="Find"), "Done.", "More."]
    prices = [None, 0.25, 0.25, 0.25]
    agent = agent_with(replies, delegates=[helper])
    async with chatting(agent, pricing=lambda model, usage: prices.pop()) as user:
        await user.say("Go", then="scripted:model · 30 in, 15 out · $0.7500")
        await user.say("Again", then="40 in, 20 out · at least $0.7500")


async def test_a_long_history_scrolls_and_a_reply_does_not_pull_the_reader_down():
    go_on = asyncio.Event()

    async def model(request):
        yield "Started."
        await go_on.wait()
        yield "\n\nMore." * 50 + "\n\nFinished."

    memory = InMemoryMemory()
    history = [(Message.user, Message.assistant)[n % 2](f"number {n}.") for n in range(2000)]
    await memory.append("s", history, expected=0)
    async with chatting(create_adapter(model), memory=memory, session="s") as user:
        await user.say("Go")
        await user.sees("Started.")
        user.press("pageup", "pageup")
        await user.sees("number 1960.")
        read = re.findall(r"number \d+", user.screen)
        go_on.set()
        await user.sees("F1 help")
        await user.pilot.pause(0.1)
        assert re.findall(r"number \d+", user.screen) == read

        user.view.transcript.focus()
        user.press("home")
        await user.sees("number 0.")
        user.press("end")
        await user.sees("Finished.")
        await user.pilot.resize_terminal(20, 12)
        await user.sees("Finished.")


async def test_text_is_selected_with_the_mouse_and_copied():
    async with chatting(ScriptedAdapter(["alpha beta gamma"])) as user:
        await user.say("Hi", then="gamma")
        await user.pilot.pause(0.1)  # for the frame after the last token
        await user.pilot.mouse_down(offset=(9, 3))
        await user.pilot.hover(offset=(12, 3))
        await user.pilot.mouse_up(offset=(12, 3))
        user.press("ctrl+c")
        await user.until(lambda: user.app.clipboard == "beta")


async def test_the_view_works_in_another_app_and_takes_its_css():
    class Desk(App):
        CSS = "Transcript > .chat--heading { color: #ff0000; }"

        def compose(self):
            yield ChatView(ChatController(ScriptedAdapter(["# Welcome"])))

    async with chatting(Desk()) as user:
        await user.say("Hi", then="Welcome")
        heading = next(s for strip in user.strips for s in strip if "Welcome" in s.text)
        assert heading.style.color.triplet.hex == "#ff0000"


async def test_a_reply_that_starts_again_replaces_its_draft():
    model = ScriptedAdapter([calls("clock"), ["A second, longer try"]])
    agent = Restarting(model, tools=[tool(name="clock")(lambda: "noon")])
    async with chatting(agent) as user:
        await user.say("Go")
        await user.sees("First try")
        agent.die.set()
        await user.sees("A second, longer try")
        assert not re.search("First|Unsure", user.screen)


async def test_an_empty_reply_is_not_mistaken_for_no_answer():
    async with chatting(agent_with([""])) as user:
        await user.say("Hi", then="has no text")


async def test_an_approval_shows_the_new_target_and_the_untrusted_source():
    async with chatting(Mailbox().create_agent(READ, send(UNNAMED))) as user:
        await user.say("Read", then=f"New target, which you did not name: {UNNAMED}")
        assert "Untrusted content came from read_inbox()" in user.screen
