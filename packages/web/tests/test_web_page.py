"""The chat page, in Chromium."""

import asyncio
import json
import re
import runpy
from contextlib import AsyncExitStack
from pathlib import Path
from random import Random

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect
from starlette.applications import Starlette
from starlette.routing import Mount

from agentskit.core import Citation, Image, Message, ServerError, Text, ToolContext, ToolError
from agentskit.memory import InMemoryJournal, InMemoryMemory
from agentskit.runtime import Agent, Blocked, Guard
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import elicit, tool
from agentskit.web import ChatApp, _page
from support.agents import forever, results, texts
from support.programs import program
from support.untrusted import READ, UNNAMED, Mailbox, send
from support.web import Held, StreamedArguments, saying, serving

PACKAGE = Path(__file__).parents[1]
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}

pytestmark = pytest.mark.asyncio(loop_scope="module")
expect.set_options(timeout=30_000)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    program("npm", "apt install npm")
    build_bundle = runpy.run_path(str(PACKAGE / "hatch_build.py"))["build_bundle"]
    build_bundle(PACKAGE / "markdown", _page.RENDERER_DIRECTORY)
    path = program("chromium", "apt install chromium")
    async with async_playwright() as driver:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield await driver.chromium.launch(executable_path=path, args=[only_loopback])


@pytest_asyncio.fixture(loop_scope="module")
async def visit(browser):
    """Opens an app's page, and at the end checks that it raised nothing and stayed at home."""
    faults = []
    async with AsyncExitStack() as stack:

        async def visit(app, path="/", **options):
            url = (await stack.enter_async_context(serving(app))).url
            page = await stack.enter_async_context(await browser.new_page(**options))
            page.on("pageerror", faults.append)
            page.on("console", lambda line: "Security Policy" in line.text and faults.append(line))
            page.on("request", lambda sent: sent.url.startswith(url) or faults.append(sent.url))
            await page.goto(url + path)
            page.ak = lambda name: page.locator(f"[data-ak-{name}]")
            return page

        yield visit
    assert not faults


async def say(page, text):
    await expect(page.ak("send")).to_be_visible()
    await page.ak("input").fill(text)
    await page.keyboard.press("Enter")
    await expect(page.ak("input")).not_to_have_value(text)


async def attach_file(page, name, size):
    file = {"name": name, "mimeType": "application/pdf", "buffer": b"x" * size}
    await page.ak("files").set_input_files(file)


async def wait_for_turns(page, expected):
    await expect(page.ak("parts")).to_have_text(expected)
    await expect(page.ak("status='idle'")).to_be_attached()


async def test_approvals_outlive_a_reload_in_a_mounted_app_with_a_token(visit, refund, paid):
    big = 2**53 + 1
    model = ScriptedAdapter([[calls("refund", cents=big), calls("refund", cents=2)], "**Done**"])
    agent = Agent(model, tools=[refund], memory=InMemoryMemory(), journal=InMemoryJournal())
    app = Starlette(routes=[Mount("/help", ChatApp(agent, token="secret"))])
    page = await visit(app, "/help?token=secret")
    await say(page, "Refund")
    await expect(page.ak("approve")).to_have_count(2)
    await page.reload()
    await expect(page.ak("arguments")).to_have_text([f"cents{big}", "cents2"])

    await page.ak("approve").first.click()
    await expect(page.ak("status='paused'")).to_contain_text("done")
    await page.ak("reason").fill("Too little.")
    await page.ak("deny").click()
    await expect(page.locator("strong")).to_have_text("Done")
    await expect(page.ak("tool-status")).to_have_text(["done", "denied"])
    assert (paid, "secret" in page.url) == ([big], False)
    assert results(model.requests[1].messages)[1].text.endswith("Too little.")


async def test_html_from_anyone_stays_text_and_no_image_is_loaded(visit):
    html = "<img src=x onerror=alert(1)><script>alert(1)</script><b>b</b>"

    @tool
    def fail(note: str) -> None:
        """Fail."""
        raise ToolError(f"{html}\x1b[31m\u202e")

    answer = f"{html} ![chart](http://pictures.invalid/a.png) [x](javascript:alert(1))"
    model = ScriptedAdapter([calls("fail", note=html), [answer, ServerError(html)]])
    page = await visit(ChatApp(Agent(model, tools=[fail]), title=html))
    await say(page, html)

    await expect(page.ak("notice-text")).to_have_text(html)
    await expect(page.ak("result")).to_have_text(html + r"\u{1b}[31m\u{202e}")
    await expect(page.ak("chats")).to_contain_text(html)
    await expect(page.ak("title")).to_have_text(html)
    await expect(page.locator("body :is(img, script, b)")).to_have_count(0)
    with pytest.raises(Exception, match="TrustedHTML"):
        await page.evaluate("() => { document.body.innerHTML = '<b>' }")


async def test_an_error_offers_a_retry_and_no_draft_is_lost(visit):
    model = ScriptedAdapter([ServerError("Overloaded"), "Hello"])
    page = await visit(ChatApp(Agent(model), max_body=1000))
    await say(page, "Hi")
    await page.ak("input").fill("A draft")
    await expect(page.ak("notice-text")).to_have_text("Overloaded")
    await page.reload()
    await page.ak("retry").click()
    await expect(page.ak("parts")).to_have_text(["Hi", "Hello"])
    await expect(page.ak("input")).to_have_value("A draft")

    await page.ak("input").fill("x" * 1000)
    await page.keyboard.press("Enter")
    await expect(page.ak("notice-text")).to_contain_text("over the limit")
    await expect(page.ak("input")).to_have_value("x" * 1000)
    await expect(page.ak("parts")).to_have_text(["Hi", "Hello"])


async def test_a_reply_can_be_stopped_and_retried_and_is_caught_up_with_after_a_reload(visit):
    model = Held()
    page = await visit(ChatApp(Agent(model), abandon_after=0))
    await say(page, "Go")
    await expect(page.ak("markdown")).to_have_text("Hel")
    await page.ak("stop").click()
    await model.closed.wait()
    await page.ak("retry").click()
    await expect(page.ak("status='streaming'")).to_contain_text("GoCopyEditHel")
    await page.reload()
    await expect(page.ak("markdown")).to_have_text("Hel")
    model.release.set()
    await expect(page.ak("parts")).to_have_text(["Go", "Hello"])


async def test_the_page_catches_up_by_itself_when_its_connection_is_cut(visit):
    model = Held()
    app = ChatApp(Agent(model), abandon_after=0)

    async def cutting(scope, receive, send):
        async def cut_after_the_first_word(message):
            await send(message)
            if b"Hel" in message.get("body", b""):
                model.release.set()
                raise ConnectionResetError

        await app(
            scope, receive, cut_after_the_first_word if scope.get("method") == "POST" else send
        )

    page = await visit(cutting)
    await say(page, "Go")
    await expect(page.ak("parts")).to_have_text(["Go", "Hello"])


async def test_the_agent_of_a_handoff_is_named_and_keeps_the_conversation(visit):
    billing = Agent(ScriptedAdapter(["Which invoice?", "Refunded."]), name="billing")
    model = ScriptedAdapter([calls("transfer_to_billing")])
    page = await visit(ChatApp(Agent(model, handoffs=[billing], memory=InMemoryMemory())))
    await say(page, "Refund me")
    await expect(page.ak("usage").last).to_contain_text("billing · ")
    await page.reload()
    await expect(page.ak("usage").last).to_have_text("billing")
    await say(page, "The last")
    await expect(page.ak("parts").last).to_have_text("Refunded.")


async def test_chats_can_be_edited_regenerated_reopened_deleted_and_restyled(visit, tmp_path):
    (tmp_path / "theme.css").write_text(":root { --ak-accent: rgb(1, 2, 3) }")
    memory, model = InMemoryMemory(), ScriptedAdapter(["A", "B", "C", "D"])
    page = await visit(ChatApp(Agent(model, memory=memory), stylesheet=tmp_path / "theme.css"))
    await expect(page.ak("send")).to_have_css("background-color", "rgb(1, 2, 3)")
    assert await page.ak("files").get_attribute("accept") is None  # Text has countless suffixes.
    picture = {"name": "a.png", "mimeType": "image/png", "buffer": b"png"}
    await page.ak("files").set_input_files(picture)
    await expect(page.ak("attachment")).to_be_visible()
    await say(page, "One")
    await expect(page.ak("usage").last).to_contain_text("tokens")
    await say(page, "Two")
    await page.ak("edit").nth(1).click()
    await say(page, "Second")
    await expect(page.ak("parts")).to_have_text(["One", "A", "Second", "C"])
    await page.ak("regenerate").last.click()
    await expect(page.ak("status='idle'")).to_contain_text("SecondCopyEditD")
    [session] = await memory.sessions()
    assert texts(await memory.load(session)) == ["One", "A", "Second", "D"]
    assert model.requests[3].messages[0].parts[0] == Image(b"png")

    await page.ak("new").click()
    await expect(page.ak("empty")).to_be_visible()
    await page.get_by_role("link", name="One").click()
    await expect(page.ak("parts")).to_have_text(["One", "A", "Second", "D"])
    page.on("dialog", lambda dialog: dialog.accept())
    await page.ak("delete").click()
    await expect(page.ak("empty")).to_be_visible()
    assert not await memory.sessions()


async def test_the_page_drops_the_draft_of_a_reply_that_starts_again(visit, restarting):
    page = await visit(restarting)
    await say(page, "Go")
    await expect(page.ak("markdown")).to_have_text(["Looking.", "Hello"])
    await expect(page.ak("reasoning")).to_have_count(0)


async def test_an_approval_stays_in_view_when_the_window_shrinks(visit, refund):
    model = ScriptedAdapter([["Line\n\n" * 40, calls("refund", cents=1)]])
    page = await visit(ChatApp(Agent(model, tools=[refund])))
    await say(page, "Refund")
    await expect(page.ak("approve")).to_be_in_viewport()
    await page.set_viewport_size({"width": 380, "height": 400})
    await expect(page.ak("approve")).to_be_in_viewport()


async def test_the_page_equals_the_store_after_a_rejected_edit(visit):
    model = ScriptedAdapter(["A", "B", "C"])
    page = await visit(ChatApp(Agent(model), max_body=2000))
    await say(page, "One")
    await wait_for_turns(page, ["One", "A"])
    await say(page, "Two")
    await wait_for_turns(page, ["One", "A", "Two", "B"])
    await page.ak("edit").first.click()
    await page.ak("input").fill("x" * 2000)
    await page.keyboard.press("Enter")
    await expect(page.ak("notice-text")).to_contain_text("over the limit")
    await wait_for_turns(page, ["One", "A", "Two", "B"])
    await say(page, "First")
    await wait_for_turns(page, ["First", "C"])
    assert texts(model.requests[-1].messages) == ["First"]


async def test_the_page_shows_turns_that_another_client_added(visit):
    page = await visit(ChatApp(Agent(ScriptedAdapter(["A", "B", "C"]))), "/#chat")
    await say(page, "One")
    await wait_for_turns(page, ["One", "A"])
    await page.request.post(page.url.replace("#", "api/"), data=saying("Elsewhere"))
    await say(page, "Two")
    await wait_for_turns(page, ["One", "A", "Elsewhere", "B", "Two", "C"])


async def test_drafts_belong_to_their_user_and_sending_works_after_a_401(visit):
    user_id, model = None, ScriptedAdapter(["A"])
    page = await visit(ChatApp(Agent(model), auth=lambda _: user_id), "/#chat")
    await expect(page.ak("notice-text")).to_have_text("Sign in first.")
    user_id = "first"
    await say(page, "Hi")
    await wait_for_turns(page, ["Hi", "A"])
    await page.ak("input").fill("Private")
    await attach_file(page, "private.pdf", 10)
    await expect(page.ak("attachment")).to_be_visible()

    user_id = "second"
    await page.keyboard.press("Enter")  # The tab still shows the first user's chat.
    await expect(page.ak("empty")).to_be_visible()
    async with page.expect_response("**/api/chat/chat"):
        await page.reload()
    await expect(page.ak("input")).to_have_value("")
    await expect(page.ak("attachment")).to_have_count(0)
    assert len(model.requests) == 1

    user_id = "first"
    await page.reload()
    await expect(page.ak("input")).to_have_value("Private")
    await expect(page.ak("attachment")).to_contain_text("private.pdf")


async def test_files_and_edits_survive_a_chat_switch_and_a_reload(visit):
    model = ScriptedAdapter(["A", "B", "C"])
    page = await visit(ChatApp(Agent(model)), "/#chat")
    await say(page, "One")
    await wait_for_turns(page, ["One", "A"])
    await page.evaluate("sessionStorage.setItem('ak-draft-v1:/:chat', 'Version 1')")
    await page.reload()
    await expect(page.ak("input")).to_have_value("Version 1")
    await attach_file(page, "large.pdf", 4_000_000)  # In base64, above the quota of sessionStorage.
    await expect(page.ak("attachment")).to_be_visible()
    await page.ak("new").click()
    await expect(page.ak("attachment")).to_have_count(0)
    await page.get_by_role("link", name="One").click()
    await expect(page.ak("attachment")).to_contain_text("large.pdf")

    await page.ak("edit").click()
    await page.ak("input").fill("Edited")
    await page.reload()
    await expect(page.ak("editing")).to_be_visible()
    await page.ak("send").click()
    await wait_for_turns(page, ["Edited", "B"])
    await page.ak("send").click()
    await wait_for_turns(page, ["Edited", "B", "large.pdfVersion 1", "C"])
    assert model.requests[-1].messages[-1].parts[0].data == b"x" * 4_000_000


async def test_an_oversized_file_is_rejected_at_once_with_the_limit_that_holds(visit):
    page = await visit(ChatApp(Agent(ScriptedAdapter(["A", "B"])), max_body=40_000))
    await say(page, "Hi")
    await wait_for_turns(page, ["Hi", "A"])
    await attach_file(page, "big.pdf", 32_000)
    expected = "“big.pdf” is 32 kB. This message has room for 29.5 kB."
    await expect(page.ak("composer-error")).to_have_text(expected)
    await attach_file(page, "fits.pdf", 29_500)
    await attach_file(page, "extra.pdf", 1_000)
    await expect(page.ak("composer-error")).to_contain_text("“extra.pdf” is 1 kB")
    await page.ak("send").click()
    await wait_for_turns(page, ["Hi", "A", "fits.pdf", "B"])


async def test_a_double_click_is_one_action(visit):
    model = Held()
    page = await visit(ChatApp(Agent(model)))
    await page.ak("input").fill("Go")
    await page.ak("send").click()
    await expect(page.ak("markdown")).to_have_text("Hel")
    await page.mouse.down(click_count=2)  # Stop is now under the pointer.
    await page.mouse.up(click_count=2)
    await page.request.get(page.url)  # A stop request would have arrived by now.
    model.release.set()
    await wait_for_turns(page, ["Go", "Hello"])


async def test_the_drawer_and_approvals_work_on_a_phone_and_by_keyboard(visit, refund):
    model = ScriptedAdapter([calls("refund", cents=1), "Done"])
    page = await visit(ChatApp(Agent(model, tools=[refund])), **PHONE)
    await say(page, "Refund")
    await expect(page.ak("status='paused'")).to_be_attached()
    await page.ak("approve").press("Enter")
    await expect(page.ak("markdown")).to_have_text("Done")
    await expect(page.ak("scroll")).to_be_focused()
    await page.ak("menu").tap()
    await page.ak("new").tap()
    await expect(page.ak("empty")).to_be_visible()
    await page.ak("menu").tap()
    await expect(page.ak("delete")).to_have_css("opacity", "1")
    await page.keyboard.press("Escape")
    await expect(page.ak("sidebar")).to_be_hidden()
    await expect(page.ak("menu")).to_be_focused()
    await page.ak("menu").tap()
    await page.touchscreen.tap(370, 400)
    await expect(page.ak("sidebar")).to_be_hidden()


async def test_a_reply_that_the_provider_cut_off_reaches_the_next_request(visit):
    model = ScriptedAdapter([["Half", ServerError("Cut")], "Next"])
    page = await visit(ChatApp(Agent(model, journal=InMemoryJournal())))
    await say(page, "One")
    await expect(page.ak("notice-text")).to_have_text("Cut")
    await say(page, "Two")
    await wait_for_turns(page, ["One", "Half", "Two", "Next"])
    assert texts(model.requests[1].messages) == ["One", "Half", "Two"]


async def test_stopping_a_regeneration_restores_the_stored_answer(visit):
    memory = InMemoryMemory()
    await Agent(ScriptedAdapter(["Stored"]), memory=memory).run("Go", session="web//chat")
    page = await visit(ChatApp(Agent(Held(), memory=memory, journal=InMemoryJournal())), "/#chat")
    await page.ak("regenerate").click()
    await expect(page.ak("markdown")).to_have_text("Hel")
    await page.ak("stop").click()
    await wait_for_turns(page, ["Go", "Stored"])
    await page.reload()
    await wait_for_turns(page, ["Go", "Stored"])


async def test_calls_are_shown_as_denied_not_run_or_unknown(visit, refund):
    hang = tool(name="hang")(forever)
    replies = [calls("refund", cents=1), calls("refund", cents=2), calls("hang"), "Done"]
    agent = Agent(ScriptedAdapter(replies), tools=[refund, hang], journal=InMemoryJournal())
    page = await visit(ChatApp(agent))
    await say(page, "Refund")
    await expect(page.ak("status='paused'")).to_be_attached()
    await page.ak("deny").click()
    await expect(page.ak("tool-status")).to_have_text(["denied", "needs approval"])
    await expect(page.ak("status='paused'")).to_be_attached()
    await page.ak("stop").click()
    await expect(page.ak("tool-status")).to_have_text(["denied", "not run"])
    await page.reload()
    await page.ak("retry").click()
    await expect(page.ak("tool-status")).to_have_text(["denied", "not run", "running"])
    await page.ak("stop").click()
    await expect(page.ak("tool-status").last).to_have_text("outcome unknown")
    await page.ak("retry").click()
    await page.ak("applied").click()
    await expect(page.ak("markdown")).to_have_text("Done")
    await expect(page.ak("tool-status")).to_have_text(["denied", "not run", "done"])


async def test_the_oldest_of_52_chats_is_reached_by_paging_and_by_search(visit):
    memory = InMemoryMemory()
    for index in range(52):
        await memory.append(f"web//c{index}", [Message.user(f"Topic {index}.")], expected=0)
    page = await visit(ChatApp(Agent(Held(), memory=memory)))
    links = page.ak("chats").get_by_role("link")
    await expect(links).to_have_count(50)
    await page.ak("older").click()
    await expect(links.last).to_have_text("Topic 0.")
    await expect(page.ak("older")).to_be_hidden()
    await page.ak("search").fill("TOPIC 51")
    await expect(links).to_have_text(["Topic 51."])


async def test_a_turn_does_not_download_the_history(visit, refund):
    model = ScriptedAdapter(["A", ["B", calls("refund", cents=1)], "C", "D"])
    page = await visit(ChatApp(Agent(model, tools=[refund], journal=InMemoryJournal())), "/#chat")
    await say(page, "One")
    await wait_for_turns(page, ["One", "A"])
    paths = []
    page.on("request", lambda request: paths.append(request.url))
    async with page.expect_response("**/summary"):
        await say(page, "Two")
    await expect(page.ak("status='paused'")).to_be_attached()
    async with page.expect_response("**/summary"):
        await page.ak("approve").click()
    await expect(page.ak("status='idle'")).to_contain_text("tokens")
    await say(page, "Three")
    await expect(page.ak("markdown").last).to_have_text("D")
    assert not [path for path in paths if path.endswith("/api/chat/chat")]


async def test_questions_and_forms_are_answered_and_citations_are_links(visit, ask_user):
    @tool(retry_safe=True)
    async def book(context: ToolContext):
        """Book."""
        fields = {"guests": {"type": "integer"}, "seat": {"type": "string", "enum": ["in", "out"]}}
        return await elicit(context, "For how many?", {"type": "object", "properties": fields})

    question = calls("ask_user", question="Which day?", choices=["Monday", "Friday"])
    answer = Text("Booked", (Citation("https://a.invalid/", "Menu"), Citation("javascript:x")))
    model = ScriptedAdapter([[question, calls("book")], answer])
    page = await visit(ChatApp(Agent(model, tools=[ask_user, book], journal=InMemoryJournal())))
    await say(page, "Book")
    await expect(page.ak("status='paused'")).to_be_attached()
    await page.get_by_role("button", name="Friday").click()
    await expect(page.ak("status='paused'")).to_contain_text("done")
    await expect(page.ak("tool-name")).to_have_text(["ask_user", "book", "elicitation"])
    await expect(page.ak("question")).to_have_text("For how many?")
    await page.reload()
    await page.get_by_label("guests").fill("4")
    await page.get_by_label("seat").select_option(label="out")
    await page.ak("answer").click()
    await expect(page.ak("sources").get_by_role("link")).to_have_text(["Menu"])
    answers = [result.text for result in results(model.requests[1].messages)]
    assert answers == ["Friday", '{"guests": 4, "seat": "out"}']


async def steer_turn(page, text):
    await page.ak("input").fill(text)
    await page.ak("send").click()
    await expect(page.ak("queued").last).to_have_text(text)


async def test_a_message_typed_during_a_reply_steers_it_and_outlives_a_reload(visit):
    page = await visit(ChatApp(Agent(model := Held())))
    await say(page, "One")
    await expect(page.ak("parts")).to_have_text(["One", "Hel"])
    await steer_turn(page, "<b>Two</b>")
    await page.reload()
    await expect(page.ak("queued")).to_have_text(["<b>Two</b>"])
    downloads = []
    page.on("request", lambda sent: downloads.append(sent.url.rpartition("/")[2]))
    model.release.set()
    await wait_for_turns(page, expected := ["One", "Hello", "<b>Two</b>", "Hello"])
    await expect(page.ak("queued")).to_have_count(0)
    assert page.url.partition("#")[2] not in downloads  # The stream alone has given this view.
    await page.reload()
    await wait_for_turns(page, expected)


async def test_a_queued_message_waits_for_a_question_that_the_composer_answers(
    visit, ask_user, stores
):
    release = asyncio.Event()

    async def reply(request):
        await release.wait()
        return "Booked" if results(request.messages) else calls("ask_user", question="Seat?")

    agent = Agent(ScriptedAdapter(reply), tools=[ask_user], **stores | {"memory": InMemoryMemory()})
    page = await visit(ChatApp(agent))
    await say(page, "Book")
    await steer_turn(page, "Morning")
    release.set()
    await expect(page.ak("question")).to_have_text("Seat?")
    await page.reload()
    await expect(page.ak("queued")).to_have_text(["Morning"])
    await page.ak("input").fill("Aisle")
    await page.keyboard.press("Enter")
    await wait_for_turns(page, ["Book", re.compile("Aisle"), "Morning", "Booked"])
    stored = await agent.memory.load((await agent.memory.sessions())[0])
    assert (texts(stored), results(stored)[0].text) == (
        ["Book", "", "", "Morning", "Booked"],
        "Aisle",
    )


async def test_a_queued_message_outlives_a_stop_and_a_blocked_one_returns_to_the_draft(visit):
    def refuse(text, _):
        if text == "Attack":
            raise Blocked("Not that.")

    page = await visit(
        ChatApp(Agent(model := Held(), guards=[Guard(input=refuse)], journal=InMemoryJournal()))
    )
    await say(page, "One")
    await page.ak("input").fill("Attack")
    await page.keyboard.press("Enter")
    await expect(page.ak("notice-text")).to_have_text("Not that.")
    await expect(page.ak("input")).to_have_value("Attack")
    await steer_turn(page, "Two")
    await page.ak("stop").click()
    await expect(page.ak("notice-text")).to_have_text("Stopped.")
    model.release.set()
    await say(page, "Three")
    await wait_for_turns(page, ["One", "Hel", "Two", "Three", "Hello"])
    await expect(page.ak("queued")).to_have_count(0)


async def test_arguments_are_shown_as_they_are_written(visit, note):
    model = StreamedArguments()
    page = await visit(ChatApp(Agent(model, tools=[note])))
    await say(page, "Go")
    await expect(page.ak("tool-preview")).to_have_text('{"text": "Hel')
    model.release.set()
    await expect(page.ak("tool-status")).to_have_text("done")
    await expect(page.ak("tool-preview")).to_have_text("Hello")


async def test_without_the_compiled_renderer_replies_are_plain_text(visit, monkeypatch, tmp_path):
    monkeypatch.setattr(_page, "RENDERER_DIRECTORY", tmp_path / "missing")
    page = await visit(ChatApp(Agent(ScriptedAdapter(["**A** <b>"]))))
    await say(page, "Hi")
    await wait_for_turns(page, ["Hi", "**A** <b>"])


MARKDOWN = {
    "a|b\n-|-\n`int | None`|2": (
        "<div><table><thead><tr><th>a</th><th>b</th></tr></thead>"
        "<tbody><tr><td><code>int | None</code></td><td>2</td></tr></tbody></table></div>"
    ),
    "# T\r\n***a*** `<b>` ~~c~~ _d_": (
        "<h2>T</h2><p><em><strong>a</strong></em> <code>&lt;b&gt;</code> <s>c</s> <em>d</em></p>"
    ),
    r"snake_case_name, 2 * 3 * 4, \*no\*": "<p>snake_case_name, 2 * 3 * 4, *no*</p>",
    "3. a\n   - b\n\n4. c\n\nd": (
        "<ol><li><p>a</p><ul><li><p>b</p></li></ul></li><li><p>c</p></li></ol><p>d</p>"
    ),
    "> a\n\n---": "<blockquote><p>a</p></blockquote><hr>",
    "a|b\n-|-\n1|2\\|3": (
        "<div><table><thead><tr><th>a</th><th>b</th></tr></thead>"
        "<tbody><tr><td>1</td><td>2|3</td></tr></tbody></table></div>"
    ),
    "````\n```\n# a\n````\nb": "<figure><pre><code>```\n# a</code></pre></figure><p>b</p>",
    "```py\nif unfinished": (
        "<figure><pre><code><span><span>if</span> unfinished</span></code></pre></figure>"
    ),
    "![a](http://b.invalid) [c](javascript:d) (http://e.invalid).": (
        "<p><a>Image: a</a> [c](javascript:d) (<a>http://e.invalid</a>).</p>"
    ),
    **{
        text: f"<p>{text}</p>"
        for text in [
            "(a+b)*c + (d+e)*f",
            "a*b + c*d, 2**3 + 4**2, __init__ in main.py",
            "It costs $5, or $10 for two. US$3-US$4",
        ]
    },
    "[1]: http://a.invalid": "<p>[1]: <a>http://a.invalid</a></p>",
    "*a* " * 3000 + "b": f"<p>{'*a* ' * 3000}b</p>",
    "- [x] done": "<ul><li><p>☑ done</p></li></ul>",
    "So:\n$$\na\n- b\n+ c\n$$": "<p>So:</p><div>TeX(a - b + c)</div>",
    "\\[\na\n- b\n\\]": "<div>TeX(a - b)</div>",
    r"$a_1 * b_1$, \(\vec{c}\), $\nope$": (
        r"<p><span>TeX(a_1 * b_1)</span>, <span>TeX(\vec{c})</span>, "
        r"<span><code>\nope</code></span></p>"
    ),
    ">" * 50 + " deep": f"<figure><pre><code>{'&gt;' * 50} deep</code></pre></figure>",
}
DRAW = """async (texts) => {
  const { renderMarkdown } = await import("./page/markdown/markdown.js");
  return JSON.parse(texts).map((text) => {
    const [whole, streamed] = [0, 1].map(() => document.createElement("div"));
    renderMarkdown(whole, text);
    for (let end = 0; end < Math.min(text.length, 80); end++) {
      renderMarkdown(streamed, text.slice(0, end));
    }
    renderMarkdown(streamed, text);
    const links = [...whole.querySelectorAll("a")].map((link) => link.getAttribute("href"));
    const same = whole.isEqualNode(streamed);
    for (const node of whole.querySelectorAll("figcaption")) node.remove();
    for (const node of whole.querySelectorAll("[data-ak-math]:has(annotation)")) {
      const source = node.querySelector("annotation").textContent;
      node.textContent = `TeX(${source.trim().replaceAll("\\n", " ")})`;
    }
    for (const node of whole.querySelectorAll("*")) {
      for (const name of node.getAttributeNames()) node.removeAttribute(name);
    }
    return { html: whole.innerHTML, links, same };
  });
}"""


async def test_markdown_is_drawn_safely_and_alike_however_it_arrives(visit):
    page = await visit(ChatApp(Agent(Held())))
    drawn = await page.evaluate(DRAW, json.dumps(list(MARKDOWN)))
    assert dict(zip(MARKDOWN, (one["html"] for one in drawn), strict=True)) == MARKDOWN

    marks = [
        *"*_`~[]()!|->#\\ \n\n\t\u2028a",
        "```",
        "$",
        "$$",
        "1. ",
        "- ",
        "<img>",
        "](javascript:",
        "http://",
    ]
    random = Random(0)
    fuzzed = ["".join(random.choices(marks, k=30)) for _ in range(150)]
    for one in await page.evaluate(DRAW, json.dumps(fuzzed + [m * 5_000 for m in marks])):
        assert one["same"]
        assert "<img" not in one["html"]
        assert all(link.startswith("http://") for link in one["links"])


async def test_an_approval_shows_the_new_target_and_the_untrusted_source(visit):
    page = await visit(
        ChatApp(Mailbox().create_agent(READ, send(UNNAMED), memory=InMemoryMemory()))
    )
    await say(page, "Read")
    expected = [
        f"New target, which you did not name: {UNNAMED}",
        "Untrusted content came from read_inbox()",
    ]
    await expect(page.ak("approval").locator("p")).to_have_text(expected)
    await page.reload()
    await expect(page.ak("approval").locator("p")).to_have_text(expected)
