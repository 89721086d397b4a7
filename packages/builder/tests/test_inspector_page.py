"""The inspector's page, in Chromium, mounted under a path prefix."""

import asyncio

import pytest
import pytest_asyncio
from playwright.async_api import expect

from agentskit.core import Done, Message, RunStarted, RunState, Tool, Usage
from agentskit.memory import InMemoryJournal
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter, calls
from support.inspector import LARGE_ID, Shop, serve_inspector

MARKUP = '<img src=x onerror="throw 1"><b>bold</b>'

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(loop_scope="module")
async def shop():
    shop = Shop(InMemoryJournal())
    async with serve_inspector(shop.journal, shop.runtimes) as client:
        shop.url = client.url
        yield shop
        shop.release.set()


async def test_a_live_run_is_found_followed_approved_with_an_edit_and_undone(shop, visit):
    await shop.workflow.run("tides", run_id="other")
    options = {"run_id": "a/b %41", "metadata": {"tenant": "acme"}}
    task = asyncio.create_task(shop.agent.run(f"hold {MARKUP}", **options))
    tab = await visit(shop.url.rstrip("/"))
    await tab.shows("tides")
    await tab.field("Metadata").fill("tenant = acme")
    await expect(tab.page.get_by_role("row")).to_have_count(2)
    await tab.click("support", "link")
    rows = tab.page.get_by_role("treeitem")
    await expect(rows.last).to_contain_text("Running")
    shop.release.set()
    await task
    await tab.click("Edit")
    await expect(tab.field("note")).to_have_value(MARKUP)
    await tab.field("order (JSON)").fill("seven")
    await expect(tab.role("button", "Approve edit")).to_be_disabled()
    await tab.field("order (JSON)").fill('"seven"')
    await tab.click("Approve edit")
    await tab.shows("The edit was rejected")
    await tab.field("order (JSON)").fill(str(LARGE_ID))
    await tab.page.reload()
    await tab.role("button", "Approve edit").dblclick()
    await expect(tab.output).to_contain_text(MARKUP)
    await expect(tab.page.locator("[data-ak-markdown]")).to_be_visible()
    await expect(tab.page.locator("main img, main b, [role=alert]")).to_have_count(0)
    assert shop.effects == [("refunded", LARGE_ID, MARKUP)]

    await tab.click("Fork")
    await tab.role("button", "Create the fork").dblclick()
    await tab.field("Message to the agent").fill("Be brief.")
    await tab.role("button", "Send").dblclick()
    await expect(rows.filter(has_text="Be brief.")).to_have_count(1)
    await tab.click("Resume")
    await expect(tab.output).to_have_text("Be brief.")
    assert len(await shop.journal.runs(name="support")) == 2
    await tab.page.go_back()

    await tab.click("Undo")
    await tab.shows("Will be reversed")
    assert len(shop.effects) == 1
    await tab.role("button", "Undo the run").dblclick()
    await expect(tab.role("dialog", "Undo report")).to_contain_text("Reversed")
    assert shop.effects[1:] == [("reversed", LARGE_ID)]
    await tab.page.go_back()
    await expect(tab.field("Metadata")).to_have_value("tenant = acme")


async def test_the_inbox_and_a_run_work_on_a_phone_in_the_dark_theme(shop, visit):
    await shop.agent.run("ship", run_id="unknown")
    await shop.flow.run("news", run_id="pipeline")
    await shop.agent.run("delegate refund late", run_id="approval")
    tab = await visit(f"{shop.url}?view=inbox", color_scheme="dark", reduced_motion="reduce")
    await tab.page.set_viewport_size({"width": 390, "height": 800})

    async def audit_view(text):
        await tab.shows(text)
        assert await tab.list_accessibility_violations() == []
        assert await tab.page.locator("main").evaluate("e => e.scrollWidth <= e.clientWidth")

    await audit_view("may have taken effect")
    await tab.field("Result").fill("Parcel 7.")
    await tab.click("It succeeded")
    await expect(tab.page.get_by_role("article")).to_have_count(2)
    assert (await shop.agent.wait_for_result("unknown")).content == "Parcel 7."
    await tab.card("announce").get_by_label("Reason to deny").fill("Not today.")
    await tab.card("announce").get_by_role("button", name="Deny").click()
    await expect(tab.page.get_by_role("article")).to_have_count(1)
    await tab.click("support", "link")
    await tab.click("Timeline")
    await audit_view("delegate_clerk")
    await tab.page.get_by_role("treeitem").nth(2).click()
    await audit_view("Open the child run")
    await tab.click("Cancel")
    await tab.click("Cancel the run")
    await expect(tab.page.locator(".toolbar")).to_contain_text("Cancelled")
    await tab.click("Runs", "link")
    await audit_view("Cancelled")
    assert shop.effects == ["shipped"]


async def test_a_click_does_not_approve_a_call_that_a_refresh_has_just_moved(shop, visit):
    for run_id in ("second", "first"):
        await shop.agent.run(f"refund {run_id}", run_id=run_id)
    tab = await visit(f"{shop.url}?view=inbox")
    approve_buttons = tab.role("button", "Approve")
    await expect(approve_buttons.last).to_be_enabled()
    await approve_buttons.last.evaluate("""button => {
        const observer = new MutationObserver(() => button.click());
        observer.observe(button.closest("article").parentElement, { childList: true });
    }""")
    await shop.agent.cancel("first")
    await expect(approve_buttons).to_have_count(1)
    await tab.click("Deny")
    await tab.shows("Nothing is waiting")
    assert shop.effects == []


async def test_back_and_a_reload_keep_the_page_of_a_list(shop, visit):
    for index in range(51):
        await shop.agent.run(f"task {index}")
    tab = await visit(shop.url)
    rows = tab.page.locator("tbody tr")
    await tab.click("Older")
    await expect(rows).to_have_count(1)
    await tab.click("support", "link")
    await tab.page.go_back()
    await tab.page.reload()
    await expect(rows).to_have_count(1)
    await tab.field("Name").fill("support")
    await expect(rows).to_have_count(50)


async def test_a_blank_result_is_not_sent_and_can_act_is_explained(visit):
    journal = InMemoryJournal()
    model = ScriptedAdapter([calls("locate")])
    agent = Agent(model, tools=[Tool("locate", "Find the user.")], journal=journal)
    await agent.run("Where am I?", run_id="run")
    allowed_run_ids = {"run"}
    async with serve_inspector(
        journal, [agent], can_act=lambda _, state: state.run_id in allowed_run_ids
    ) as client:
        tab = await visit(f"{client.url}?run=run")
        await expect(tab.role("button", "Deny")).to_be_enabled()
        await expect(tab.role("button", "Send result")).to_be_disabled()
        allowed_run_ids.clear()
        await tab.page.reload()
        await tab.shows("You are not allowed to change this run.")


async def test_a_long_run_is_browsed_by_keyboard_and_is_read_only_without_agents(visit):
    journal = InMemoryJournal()
    records = [RunStarted("long", (Message.user("Count."),), time=1)] + [
        Done(Message.assistant(f"reply {n}"), usage=Usage(1, 1), key=f"model/{n}", time=1 + n)
        for n in range(1, 2001)
    ]
    state = RunState("long", "failed", name="counter", kind="agent")
    await journal.append(state, records, expected=0)
    async with serve_inspector(journal) as client:
        tab = await visit(f"{client.url}?run=long")
        await tab.shows("Read-only")
        await tab.shows("4K tokens · $40.00")
        await tab.role("tree", "Steps").press("End")
        await expect(tab.role("complementary", "Step")).to_contain_text("reply 2000")
        await expect(tab.page.get_by_role("treeitem", selected=True)).to_be_in_viewport()
        assert await tab.page.get_by_role("treeitem").count() < 50
        assert await tab.list_accessibility_violations() == []
        await tab.field("Find a step").fill("reply 1234")
        await expect(tab.page.get_by_role("treeitem")).to_have_count(1)
        await expect(tab.page.locator(".toolbar button")).to_have_count(0)
