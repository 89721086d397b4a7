"""The page, in Chromium, against the real server."""

import asyncio
import re
import sqlite3
import subprocess
import threading
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import pytest
import pytest_asyncio
from playwright.async_api import expect

from agentskit.core import AuthenticationError, Done, Message, Tool
from agentskit.flow import Catalog, loads
from agentskit.testing import calls as call_tool
from support.builder import builder_process, graph
from support.cli import model_flags
from support.programs import free_port
from support.provider import HANG, Provider, calls
from support.untrusted import UNNAMED, Mailbox

PACKAGE = Path(__file__).parents[1]
MARKUP = '<img src=x onerror="throw 1"><b>bold</b>'

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(loop_scope="module")
async def api(world):
    async with world.serve() as client:
        yield client


@pytest.fixture
def edit(api, visit):
    """Saves a pipeline, and opens it in the editor."""

    async def edit(pipeline):
        saved = await api.call("POST", "/pipelines", pipeline)
        tab = await visit(f"{api.origin}/pipelines/{saved['id']}")
        await expect(tab.nodes).to_have_count(len(saved["nodes"]))
        tab.stored = lambda: api.call("GET", f"/pipelines/{saved['id']}")
        return tab

    return edit


async def test_the_source_passes_its_type_and_format_checks(npm):
    done = subprocess.run([npm, "run", "check"], cwd=PACKAGE / "page", capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


async def test_a_pipeline_is_built_by_hand_run_reloaded_and_found_again(visit, tmp_path):
    gate = threading.Event()

    def reply(seen):
        name = seen.json["messages"][0]["content"]
        return [f"{name} begins", *([gate] if name in ("Left", "Right") else []), " and ends"]

    with (
        Provider(reply) as provider,
        builder_process(*model_flags(provider), cwd=tmp_path) as (_, url),
    ):
        tab = await visit(url)
        await tab.click("New pipeline")
        await tab.field("Pipeline name").fill("Diamond")
        for name in ("Plan", "Left", "Right", "Merge"):
            await tab.add_agent(name)
        for pair in ("Plan Left", "Plan Right", "Left Merge", "Right Merge"):
            await tab.connect(*pair.split())
        await expect(tab.edges).to_have_count(4)
        await tab.click("Arrange")
        await tab.run("A topic")

        async def is_halfway():
            await expect(tab.node("Plan")).to_contain_text("Completed")
            for name in ("Left", "Right"):
                await expect(tab.card(name).locator("p")).to_have_text(f"{name} begins")
                await expect(tab.node(name)).to_contain_text("Running")
            await expect(tab.node("Merge")).to_contain_text("Pending")

        await is_halfway()
        await tab.page.reload()
        await is_halfway()
        gate.set()
        await expect(tab.output).to_have_text("Merge begins and ends")
        assert len(provider.requests) == 4
        assert provider.requests[-1].json["messages"][-1]["content"].split("\n\n---\n\n") == [
            "A topic",
            "Left begins and ends",
            "Right begins and ends",
        ]

        await tab.click("Dashboard", "link")
        row = tab.page.get_by_role("row").filter(has_text="Diamond")
        await expect(row.get_by_role("cell")).to_contain_text(["A topic", "Completed", "120"])
        await tab.shows("100%")
        await expect(tab.page.locator(".recharts-bar-rectangle path")).to_have_count(3)
        await tab.click("Diamond", "link")
        await expect(tab.output).to_have_text("Merge begins and ends")


async def test_a_run_is_picked_up_after_the_server_is_killed(visit, tmp_path):
    with Provider(
        [["First try", HANG], ["Let me see", *calls("look")], ["Second try", HANG]]
    ) as provider:
        flags = [*model_flags(provider), "--port", str(free_port())]
        with builder_process(*flags, cwd=tmp_path) as (_, url):
            tab = await visit(url)
            await tab.click("New pipeline")
            await tab.add_agent("Only")
            await tab.run()
            await expect(tab.card("Only")).to_contain_text("First try")
        await tab.shows("Reconnecting")
        with builder_process(*flags, cwd=tmp_path):
            await expect(tab.card("Only").locator("p")).to_have_text("Second try")
            await tab.click("Cancel")
            await expect(tab.node("Only")).to_contain_text("Cancelled")
    await tab.click("Templates", "link")
    await expect(tab.alert).to_contain_text("The server does not answer")


async def test_a_pipeline_can_be_built_and_run_by_keyboard_alone(api, visit):
    tab = await visit(api.origin)

    async def go_to(wanted, then="Enter"):
        await expect(wanted).to_be_visible()
        for _ in range(50):
            await tab.keys.press("Tab")
            if await wanted.evaluate("element => element === document.activeElement"):
                return await tab.keys.press(then)
        pytest.fail(f"Tab does not reach {wanted}")

    await go_to(tab.role("button", "New pipeline"))
    for name in ("one", "two"):
        await go_to(tab.role("button", "Add agent"))
        await tab.keys.type(name)
        await tab.keys.press("Tab")
        await tab.keys.type(name)
    await go_to(tab.node("one"))
    await expect(tab.field("Name")).to_be_focused()
    await tab.keys.press("Escape")
    await expect(tab.node("one")).to_be_focused()
    await go_to(tab.field("Node to connect"), "ArrowDown")
    await go_to(tab.role("button", "Connect"))
    await go_to(tab.role("button", "Run…"))
    await tab.keys.press("Control+Enter")
    await expect(tab.output).to_have_text("two says hi")


async def test_each_gesture_is_one_step_of_undo(edit):
    tab = await edit(graph("a b c", "a>b b>c"))
    before = await tab.node("b").bounding_box()
    await tab.drag(tab.node("b"), (0, 200))
    await tab.field("Instructions").press_sequentially("more ")
    await tab.node("b").click()
    await tab.keys.press("Delete")
    await expect(tab.edges).to_have_count(0)

    await tab.keys.press("Control+z")
    await expect(tab.edges).to_have_count(2)
    await expect(tab.node("b")).to_contain_text("more")
    await tab.keys.press("Control+z")
    await expect(tab.node("b")).not_to_contain_text("more")
    assert await tab.node("b").bounding_box() != before
    await tab.keys.press("Control+z")
    await tab.shows("Saved as revision 1")
    assert await tab.node("b").bounding_box() == before
    await expect(tab.role("button", "Undo")).to_be_disabled()
    for _ in range(3):
        await tab.keys.press("Control+Shift+z")
    await expect(tab.nodes).to_have_count(2)


async def test_dragging_adds_a_node_in_open_space_but_never_a_duplicate_edge(edit):
    tab = await edit(graph("a b", "a>b"))
    await tab.connect("a", "b")
    await expect(tab.alert).to_contain_text("already connected")
    await tab.drag(tab.node("a").locator(".source"), (60, 220))
    await tab.field("Name").fill("Fact check")
    await tab.keys.press("Control+s")
    await tab.shows("Saved as revision 2")
    await tab.field("Name").fill("Renamed")
    await tab.click("Save")
    await tab.shows("Saved as revision 3")
    edges = [(edge["source"], edge["target"]) for edge in (await tab.stored())["edges"]]
    assert edges == [("a", "b"), ("a", "fact-check")]  # A saved id no longer follows the name.


async def test_a_loop_and_a_map_are_drawn_saved_and_run(edit, world):
    world.replies["plan"] = ['{"titles": ["x"]}', '{"titles": ["x", "y"]}']
    world.replies["review"] = ["Revise", "Good"]
    tab = await edit(graph("plan review write", "plan>review plan>write"))
    await tab.connect("review", "plan")
    await tab.field("Condition").select_option("equals")
    await tab.field("Value").fill("revise")
    await tab.field("Maximum iterations").fill("4")
    await tab.shows("is revise, up to 4 times")
    await tab.node("write").click()
    await tab.field("Runs").select_option("each")
    await tab.field("List field").fill("titles")
    await tab.run()
    await expect(tab.output.last).to_have_text('["write says hi", "write says hi"]')
    await tab.page.reload()
    await expect(tab.node("plan")).to_contain_text("Completediteration 2")
    await expect(tab.node("write")).to_contain_text("Completed2 items")
    stored = await tab.stored()
    assert stored["edges"][-1]["loop"] == {"maxIterations": 4, "onLimit": "fail"}
    assert world.asked == ["plan", "review", "plan", "review", "write", "write"]


async def test_invalid_settings_are_explained_in_their_field(edit):
    tab = await edit(graph("a b", "a>b"))
    await tab.node("a").click()
    await tab.page.get_by_text("Advanced").click()
    await tab.field("Id").fill("b")
    await tab.shows("Another node has this id")
    await tab.field("Id").fill("my id")
    await tab.field("Retries").fill("50")
    await expect(tab.field("Id")).to_have_accessible_description(re.compile(r"no spaces.*“a”"))
    await expect(tab.field("Retries")).to_have_accessible_description(re.compile(r"0 to 20"))
    await tab.shows("Saved as revision 1")
    await tab.field("Id").fill("before")
    await tab.field("Instructions").fill("")
    await expect(tab.node("a").get_by_label("Has no instructions")).to_be_visible()
    await tab.click("Save")
    await tab.shows("Saved as revision 2")
    assert (await tab.stored())["edges"][0]["source"] == "before"


async def test_problems_show_as_they_are_made_and_conditions_steer_the_run(edit):
    tab = await edit(graph("a b c", "a>b a>c"))
    await tab.node("a").click()
    await tab.click("b always")
    await tab.field("Condition").select_option("contains")
    await tab.shows("1 problem to fix")
    await tab.click("Save")
    await expect(tab.alert).to_contain_text("needs a `value`")
    await tab.field("Value").fill("never said")
    await expect(tab.page.get_by_text("1 problem to fix")).to_be_hidden()
    await tab.run()
    await expect(tab.output).to_have_text("c says hi")
    await expect(tab.node("b")).to_contain_text("Skipped")


async def test_the_second_of_two_tabs_keeps_its_draft_and_revisions_come_back(edit, visit):
    first = await edit(graph("a"))
    second = await visit(first.page.url)
    for tab, text in ((first, "theirs"), (second, "mine")):
        await tab.field("Description").fill(text)
    await first.click("Save")
    await first.shows("Saved as revision 2")
    await second.page.reload()
    await second.click("Save")
    await expect(second.alert).to_contain_text("saved elsewhere as revision 2")
    await expect(second.field("Description")).to_have_value("mine")
    assert (await first.stored())["description"] == "theirs"

    await second.click("Save mine over it")
    await second.shows("Saved as revision 3")
    await second.click("Restore revision 2")
    await expect(second.field("Description")).to_have_value("theirs")

    await first.field("Description").fill("late")
    await first.click("Save")
    await first.click("Load theirs")
    await first.click("Keep mine")
    await expect(first.role("button", "Load theirs")).to_be_focused()
    await first.click("Load theirs")
    await first.click("Replace")
    await expect(first.field("Description")).to_have_value("mine")
    await first.click("Undo")
    await expect(first.field("Description")).to_have_value("late")
    await first.click("Restore revision 1")
    await first.shows("Replace your unsaved changes?")


async def test_a_draft_outlives_the_deletion_of_its_pipeline(edit, api, visit):
    tab = await edit(graph("a"))
    await tab.field("Description").fill("mine")
    other = await visit(api.origin)
    await other.click("Delete Test")
    await other.click("Delete")
    await other.shows("No saved pipelines yet")
    await tab.page.reload()
    await tab.click("Save")
    await tab.click("Save mine as a copy")
    await tab.shows("Saved as revision 1")
    [copy] = (await api.call("GET", "/pipelines"))["items"]
    assert (copy["description"], copy["nodeCount"]) == ("mine", 1)


async def test_approvals_are_answered_in_the_run_panel(edit, world):
    payer = {"id": "payer", "systemPrompt": "payer", "tools": ["pay"]}
    gates = [{"id": id, "kind": "approval"} for id in ("edited", "denied")]
    tab = await edit(graph([payer, *gates], "payer>edited payer>denied"))
    await tab.run()
    await expect(tab.card("payer")).to_contain_text("cents5")
    assert not world.paid
    await tab.click("Approve")
    await tab.card("edited").get_by_label("Is this ready?").fill("Better words")
    await tab.node("payer").click()
    await tab.page.reload()
    await tab.role("button", "Approve edit").press("Enter")
    await expect(tab.card("edited")).to_be_focused()
    await expect(tab.card("edited").locator("p")).to_have_text("Better words")
    await tab.page.reload()
    await tab.field("Reason to deny").fill("Too soon")
    await tab.click("Deny")
    await expect(tab.card("denied")).to_contain_text("Too soon")
    await expect(tab.card("payer").locator("summary")).to_have_text("pay")
    assert world.paid == [{"cents": 5}]


async def test_a_rerun_does_only_what_failed(edit, world):
    world.replies["b"].append(AuthenticationError("The key is wrong."))
    tab = await edit(graph("a b c", "a>b b>c"))
    await tab.run()
    await expect(tab.card("b")).to_contain_text("The key is wrong.")
    await expect(tab.node("c")).to_contain_text("Blocked")
    await tab.click("Re-run")
    await expect(tab.output).to_have_text("c says hi")
    await expect(tab.card("a")).to_contain_text("reused")
    assert world.asked == ["a", "b", "b", "c"]


async def test_what_needs_attention_is_in_view_after_long_answers(edit, world):
    for name in "abc":
        world.replies[name].append("A line.\n" * 30)
    tab = await edit(graph([*"abc", {"id": "ok", "kind": "approval"}], "a>b b>c c>ok"))
    await tab.run()
    for name in ("Approve", "Cancel"):
        await expect(tab.role("button", name)).to_be_in_viewport(ratio=1)
    await tab.click("Approve")
    await expect(tab.output).to_be_in_viewport()


async def test_an_unchanged_tab_learns_of_an_overwrite_or_a_deletion(edit, api, world):
    tab = await edit(graph("a"))
    saved = await tab.stored()
    path = f"/pipelines/{saved['id']}"
    await api.call("PUT", path, saved | graph([{"id": "a", "systemPrompt": "theirs"}]))
    await tab.run()
    await expect(tab.alert).to_contain_text("saved elsewhere as revision 2")
    assert world.asked == []
    await tab.click("Save mine over it")
    await tab.shows("Saved as revision 3")
    await api.delete(path)
    await tab.click("Save")
    await expect(tab.alert).to_contain_text("was deleted")
    await tab.page.reload()
    await tab.click("Save mine as a copy")
    await tab.shows("Saved as revision 1")


@pytest.mark.parametrize("button", ["Start", "Re-run"])
async def test_an_overwrite_just_before_a_start_is_a_conflict(edit, api, world, button):
    tab = await edit(graph("a"))
    await tab.run()
    await expect(tab.output).to_have_text("a says hi")
    saved = await tab.stored()

    async def overwrite_pipeline(route):
        if route.request.method == "POST":
            theirs = saved | graph([{"id": "a", "systemPrompt": "theirs"}])
            await api.call("PUT", f"/pipelines/{saved['id']}", theirs)
        await route.continue_()

    await tab.page.route(re.compile(r"/(executions|rerun)$"), overwrite_pipeline)
    await tab.click(button)
    await expect(tab.alert).to_contain_text("saved elsewhere as revision 2")
    assert world.asked == ["a"]


async def test_a_rerun_that_may_repeat_an_effect_asks_first(edit, api, world):
    tab = await edit(
        graph(["a", {"id": "payer", "systemPrompt": "payer", "tools": ["pay"]}], "a>payer")
    )
    await tab.run()
    await tab.click("Approve")
    await expect(tab.output).to_have_text("payer says hi")
    await tab.node("a").click()
    await tab.field("Instructions").fill("changed")
    await tab.click("Run")
    for answer in ("Do not re-run", "Re-run anyway"):
        await tab.click("Re-run")
        await expect(tab.page.get_by_role("dialog")).to_contain_text("payer has already called pay")
        assert (await api.call("GET", "/executions"))["total"] == 1
        await tab.click(answer)
    await expect(tab.card("a")).to_contain_text("changed says hi")


async def test_a_deleted_rerun_gives_way_to_a_fresh_answer(api, visit, world):
    world.replies["a"] = [AuthenticationError("Wrong key"), "deleted", "fresh"]
    first = await api.ended(await api.start(graph("a")))
    tab = await visit(f"{api.origin}/runs/{first['id']}")
    await tab.click("Re-run")
    await expect(tab.output).to_have_text("deleted")
    await tab.click("Delete this run of Test")
    await tab.click("Delete")
    await tab.shows("0 completed, 1 failed")
    await tab.click("Test", "link")
    await tab.click("Re-run")
    await expect(tab.output).to_have_text("fresh")


async def test_the_dashboard_counts_real_work_denials_and_unknown_costs(api, visit, world):
    world.replies["a"] = [AuthenticationError("Wrong key"), Done(Message.assistant("Hi"), "stop")]
    _, completed = [await api.ended(await api.start(graph("a"))) for _ in range(2)]
    for _ in range(2):
        await api.ended((await api.call("POST", f"/executions/{completed['id']}/rerun"))["id"])
    run_id = await api.start(graph([{"id": "ok", "kind": "approval"}]))
    tab = await visit(f"{api.origin}/runs/{run_id}")
    await tab.click("Deny")
    await expect(tab.page.locator(".badge")).to_have_text(["Denied"] * 3)
    await tab.click("Dashboard", "link")
    totals = tab.page.locator(".totals strong")
    await expect(totals.nth(1)).to_have_text("50%")
    await expect(totals.nth(3)).to_have_text("\N{EN DASH}")
    for status in ("Denied", "Failed"):
        await tab.field("Status").select_option(label=status)
        await expect(tab.page.locator("tbody .badge")).to_have_text([status])


async def test_a_lost_or_slow_response_to_a_save_loses_and_repeats_nothing(api, visit):
    tab, release = await visit(api.origin), asyncio.Event()

    async def drop_response(route):
        await route.fetch()
        await route.abort()

    async def delay_request(route):
        await release.wait()
        await route.continue_()

    await tab.click("New pipeline")
    await tab.add_agent("a")
    await tab.page.route("**/api/pipelines", drop_response, times=1)
    await tab.click("Save")
    await expect(tab.alert).to_contain_text("does not answer")
    await tab.page.route("**/api/pipelines", delay_request, times=1)
    await tab.click("Save")
    await tab.field("Pipeline name").fill("Typed during the save")
    await tab.click("Templates", "link")
    release.set()
    await expect(tab.alert).to_be_hidden()
    await tab.click("Pipelines", "link")
    await tab.click("Typed during the save", "link")
    await tab.click("Save")
    await tab.shows("Saved as revision 2")
    [stored] = (await api.call("GET", "/pipelines"))["items"]
    assert stored["name"] == "Typed during the save"


async def test_a_double_click_is_one_action_and_a_reopened_pipeline_shows_its_run(edit, api):
    tab = await edit(graph("held"))

    async def double_click_slowly(name, expected_status):
        await tab.click(name)
        await expect(tab.node("held")).to_contain_text(expected_status)
        await tab.page.mouse.down(click_count=2)
        await tab.page.mouse.up(click_count=2)

    await tab.click("Run…")
    await double_click_slowly("Start", "Running")
    await tab.field("Input").press("Control+Enter")
    await tab.page.goto(tab.page.url.partition("?")[0])
    await double_click_slowly("Cancel", "Cancelled")
    await tab.click("Dashboard", "link")
    await tab.shows("1 cancelled")
    assert (await api.call("GET", "/executions"))["total"] == 1


async def test_parallel_edges_are_apart_and_backspace_deletes_only_on_the_canvas(edit):
    pipeline = graph("a b c", "a>b a>b a>c")
    for edge, value in zip(pipeline["edges"], "xy", strict=False):
        edge["condition"] = {"op": "contains", "value": value}
    tab = await edit(pipeline)
    upper, lower = [await tab.page.get_by_text(f"contains {v}").bounding_box() for v in "xy"]
    assert upper["y"] + upper["height"] < lower["y"]
    await tab.node("a").click()
    await tab.click("Disconnect c")
    await tab.keys.press("Backspace")
    await expect(tab.edges).to_have_count(2)
    await tab.page.mouse.click(lower["x"] + lower["width"] / 2, lower["y"] + lower["height"] / 2)
    await expect(tab.field("Value")).to_have_value("y")
    await tab.keys.press("Backspace")
    await expect(tab.edges).to_have_count(1)
    await expect(tab.nodes).to_have_count(3)


async def test_a_run_shows_markdown_and_names_its_input_and_revision(edit, world):
    world.replies["b"].append("x|y\n-|-\n1|$e^2$\n\n```python\nreturn\n```")
    tab = await edit(graph("a b", "a>b"))
    await tab.run("First question")
    output = tab.role("region", "Output")
    await expect(output.locator("td .katex")).to_be_visible()
    await expect(output.locator(".hljs-keyword")).to_have_text("return")
    await tab.field("Input").fill("Second question")
    used_input = tab.role("region", "Input of this run")
    await expect(used_input).to_contain_text("revision 1First questionRe-run uses this input")
    await tab.node("b").click()
    await tab.field("Instructions").fill("changed")
    await tab.shows("The canvas differs from revision 1")
    await expect(tab.nodes.filter(has_text="Completed")).to_have_text([re.compile(r"^a")])


async def test_the_panel_follows_the_running_node(edit, world):
    for name in "abcd":
        world.replies[name].append("A line.\n" * 30)
    tab = await edit(graph("a b c d held", "a>b b>c c>d d>held"))
    await tab.run()
    await expect(tab.card("held")).to_contain_text("Running")
    await expect(tab.card("held")).to_be_in_viewport(ratio=1)


async def test_a_file_is_approved_as_text_and_cancelling_its_tool_warns(visit, world):
    started = asyncio.Event()

    async def write_file(arguments, context):
        started.set()
        await asyncio.Event().wait()

    tool = Tool("write", "Writes.", function=write_file, requires_confirmation=True)
    world.catalog = Catalog(world.catalog.models, [tool])
    world.replies["a"].append(call_tool("write", content='if a:\n    print("b")\u202e'))
    async with world.serve() as api:
        run_id = await api.start(graph([{"id": "a", "systemPrompt": "a", "tools": ["write"]}]))
        tab = await visit(f"{api.origin}/runs/{run_id}")
        listing = await tab.card("a").locator("dd").inner_text()
        assert listing == 'if a:\n    print("b")\\u{202e}'
        await tab.click("Approve")
        await started.wait()
        await tab.click("Cancel")
        await tab.shows("write had started, and may have taken effect")


async def test_an_approval_shows_the_new_target_and_the_untrusted_source(visit, world):
    world.catalog = Catalog(world.catalog.models, Mailbox().tools)
    world.replies["a"] += [call_tool("read_inbox"), call_tool("send_mail", to=UNNAMED)]
    node = {"id": "a", "systemPrompt": "a", "tools": ["read_inbox", "send_mail"]}
    async with world.serve() as api:
        tab = await visit(f"{api.origin}/runs/{await api.start(graph([node]))}")
        await expect(tab.card("a").locator("dd")).to_contain_text([UNNAMED, "read_inbox()"])


async def test_dashboard_filters_apply_to_the_history_and_survive_back(api, visit, world):
    old_run, _ = [await api.ended(await api.start(graph("a"), text)) for text in ("old", "new")]
    with closing(sqlite3.connect(world.db, autocommit=True)) as db:
        query = "UPDATE executions SET started_at = started_at - 3 * 86400000 WHERE id = ?"
        db.execute(query, (old_run["id"],))
    tab = await visit(f"{api.origin}/dashboard")
    rows = tab.page.locator("tbody tr")
    await expect(rows).to_have_count(2)
    await tab.click("24 hours")
    await tab.field("Status").select_option("completed")
    await expect(rows).to_have_count(1)
    await tab.click("Test", "link")
    await tab.page.go_back()
    await expect(tab.role("button", "24 hours")).to_have_attribute("aria-pressed", "true")
    await expect(tab.field("Status")).to_have_value("completed")
    await expect(rows).to_have_text([re.compile(r"new")])


async def test_export_and_the_conflict_banner_fit_a_phone(edit, api):
    tab = await edit(graph("a"))
    await tab.page.set_viewport_size({"width": 390, "height": 800})
    saved = await tab.stored()
    await api.call("PUT", f"/pipelines/{saved['id']}", saved | {"name": "Theirs"})
    await tab.click("Save")
    for name in ("Save mine as a copy", "Save mine over it", "Load theirs", "Theme: system"):
        await expect(tab.role("button", name)).to_be_in_viewport(ratio=1)
    assert (await tab.alert.locator("p").bounding_box())["width"] > 300
    await tab.click("Export")
    await tab.click("Python")
    await tab.shows("import asyncio")
    for name in ("Copy", "Download", "Close"):
        await expect(tab.role("button", name)).to_be_in_viewport(ratio=1)


async def test_the_graph_stays_in_view_when_the_window_narrows(edit):
    tab = await edit(graph("a b c", "a>b b>c"))
    await expect(tab.node("c")).to_be_in_viewport(ratio=1)
    await tab.page.set_viewport_size({"width": 390, "height": 800})
    await expect(tab.node("c")).to_be_in_viewport(ratio=1)


async def test_a_run_is_deleted_from_its_page_or_from_the_history(api, visit):
    first, _ = [await api.ended(await api.start(graph("a"))) for _ in range(2)]
    tab = await visit(f"{api.origin}/runs/{first['id']}")
    for then in ("1 completed, 0 failed", "No runs in this period"):
        await tab.click("Delete this run of Test")
        await tab.click("Delete")
        await tab.shows(then)
    await tab.shows("No runs to show")


async def test_a_file_is_imported_mended_and_exported_with_nothing_lost(api, visit):
    text = """\ufeffname: Café\r
nodes:\r
  - {id: a, tools: [gone], retries: 2, timeout: 1.5, position: {x: 0, y: 0}}\r
  - {id: b, kind: approval, position: {x: 400, y: 0}}\r
edges: [{source: a, target: b, condition: {op: greaterThan, value: 3, field: n}}]\r
"""
    tab = await visit(api.origin)
    for content, cause in [
        (text.replace("target: b", "target: c").encode(), "there is no node 'c'"),
        (text[1:].encode("latin-1"), "not UTF-8"),
        (b"nodes: [{id: a, colour: red}]", "colour"),
    ]:
        await tab.import_file(content)
        await expect(tab.alert).to_contain_text(cause)
    await tab.import_file(text.encode())
    await expect(tab.node("a")).to_contain_text("uses the tool 'gone'")
    await tab.node("a").click()
    await tab.field("gone").click()
    await tab.click("Export")
    async with tab.page.expect_download() as download:
        await tab.click("Download")
    exported = Path(await (await download.value).path()).read_text("utf-8")
    assert loads(exported) == loads(text.replace("gone", ""))
    await tab.click("Python")
    await tab.shows("from agentskit.flow import")


async def test_what_users_and_models_write_stays_text(edit, world):
    world.replies[MARKUP].append(MARKUP)
    node = {"id": "a", "name": MARKUP, "systemPrompt": MARKUP}
    tab = await edit(graph([node]) | {"name": MARKUP, "description": MARKUP})
    await tab.run(MARKUP)
    await expect(tab.output).to_have_text(MARKUP)
    for section, heading in (("Dashboard", "Run history"), ("Pipelines", "New pipeline")):
        await expect(tab.page.locator("main img, main b")).to_have_count(0)
        await tab.click(section, "link")
        await tab.shows(heading)
        await tab.shows(MARKUP)
    await expect(tab.page.locator("main img, main b")).to_have_count(0)


async def test_a_large_graph_is_arranged_without_overlap_and_runs(edit):
    ids = [f"n{index}" for index in range(200)]
    chains = [pair for row in range(10) for pair in pairwise(ids[row::10])]
    tab = await edit(graph(ids, " ".join(map(">".join, chains))))
    await tab.click("Arrange")
    await tab.run()
    await expect(tab.nodes.filter(has_text="Completed")).to_have_count(200)
    boxes = await tab.nodes.evaluate_all("all => all.map(n => n.getBoundingClientRect().toJSON())")
    assert len({round(box["x"]) for box in boxes}) == 20
    assert len({(round(box["x"]), round(box["y"])) for box in boxes}) == 200
    assert all(0 < box["x"] < 1048 and 100 < box["y"] < 900 for box in boxes)


@pytest.mark.parametrize("scheme", ["light", "dark"])
async def test_every_view_passes_an_accessibility_audit(api, visit, scheme):
    tab = await visit(f"{api.origin}/templates", color_scheme=scheme, reduced_motion="reduce")

    async def audit(once_shown):
        await tab.shows(once_shown)
        assert await tab.list_accessibility_violations() == []

    await audit("Support triage")
    await tab.click("Approved announcement")
    await tab.node("Draft").click()
    await audit("Sends its output to")
    await tab.run()
    await audit("Deny")
    await tab.click("Dashboard", "link")
    await audit("Success rate")
    await tab.click("Pipelines", "link")
    await audit("4 nodes")


async def test_the_theme_follows_the_system_until_it_is_chosen(api, visit):
    tab = await visit(api.origin, color_scheme="light")
    body = tab.page.locator("body")
    await expect(body).to_have_css("background-color", "rgb(246, 246, 249)")
    await tab.click("Theme: system")
    await tab.page.reload()
    await expect(body).to_have_css("background-color", "rgb(15, 16, 21)")


async def test_a_token_in_the_address_is_enough_and_a_wrong_address_says_so(visit, world):
    async with world.serve(token="t" * 16) as api:
        tab = await visit(f"{api.origin}/templates?token={'t' * 16}")
        await tab.click("Article writer")
        await tab.run()
        await expect(tab.output).to_contain_text("says hi")
        for path in ("/pipelines/gone", "/runs/gone"):
            await tab.page.goto(api.origin + path)
            await expect(tab.alert).to_contain_text("gone")
