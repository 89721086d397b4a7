"""After untrusted content, a call to a target that the user did not name needs approval."""

import random
from dataclasses import replace

import pytest

from agentskit.core import ConfigError, Message, Text, ToolCall, ToolError, ToolResult
from agentskit.flow import Edge, Flow, Node, Pipeline
from agentskit.memory import InMemoryJournal, SQLiteJournal, SQLiteMemory
from agentskit.runtime import ContextWindow, workflow
from agentskit.runtime.durable._targets import TrustedText, list_urls
from agentskit.sandbox import code_mode
from agentskit.testing import ScriptedAdapter, calls, crash_test
from agentskit.tools import create_ask_user_tool, tool
from support.agents import results
from support.untrusted import (
    LINK,
    NAMED,
    PAGE,
    READ,
    TASK,
    UNNAMED,
    Mailbox,
    list_new_targets,
    send,
)


@pytest.fixture
def mailbox():
    return Mailbox()


async def test_a_new_target_waits_across_a_restart_and_is_approved_once(mailbox, tmp_path):
    def create_agent():
        journal = SQLiteJournal(tmp_path / "runs.db")
        replies = READ, send(NAMED), send([NAMED, UNNAMED]), send(UNNAMED), send("x@example.net")
        return mailbox.create_agent(*replies, journal=journal)

    result = await create_agent().run(TASK)
    [pending] = (await create_agent().paused())[0].pending
    assert (pending.new_targets, pending.untrusted_sources) == ((UNNAMED,), ("read_inbox()",))
    assert (await create_agent().resume(result.run_id)).pending == (pending,)
    assert mailbox.sent == [NAMED]
    result = await create_agent().resume(result.run_id, approve=[pending.id])
    assert mailbox.sent == [NAMED, [NAMED, UNNAMED], UNNAMED]
    assert list_new_targets(result) == ["x@example.net"]


async def test_an_edit_approves_its_target_and_not_the_one_that_it_replaced(mailbox):
    edited = "bob@example.com"
    agent = mailbox.create_agent(READ, send(UNNAMED), send(edited), send(UNNAMED))
    result = await agent.run(TASK)
    call_id = result.pending[0].id
    result = await agent.resume(
        result.run_id, approve=[call_id], arguments={call_id: {"to": edited}}
    )
    assert (mailbox.sent, list_new_targets(result)) == ([edited, edited], [UNNAMED])


async def test_an_answer_to_ask_user_names_a_target_and_the_question_does_not(mailbox):
    question = calls("ask_user", question=f"Is it {UNNAMED}?")
    tools = [mailbox.tools, create_ask_user_tool()]
    agent = mailbox.create_agent(READ, question, [send(NAMED), send(UNNAMED)], tools=tools)
    result = await agent.run("Forward the mail")
    result = await agent.resume(result.run_id, results={result.pending[0].id: f"No, {NAMED}"})
    assert (mailbox.sent, list_new_targets(result)) == ([NAMED], [UNNAMED])


async def test_a_default_is_no_target(mailbox):
    @tool(sink_arguments=["channel"])
    async def post(channel: str = "general"):
        return "Posted."

    replies = READ, [calls("post", channel="general"), calls("post", channel="random")]
    result = await mailbox.create_agent(*replies, tools=[mailbox.tools, post]).run(TASK)
    assert list_new_targets(result) == ["random"]


async def test_only_a_recipient_may_have_a_display_name(mailbox):
    text = f"private words <{NAMED}>"
    replies = READ, [send(text), send(f"Ada <{UNNAMED}>"), calls("open_page", url=text)]
    assert list_new_targets(await mailbox.create_agent(*replies).run(TASK)) == [UNNAMED, text]


async def test_with_no_one_to_ask_the_call_is_denied(mailbox):
    result = await mailbox.create_agent(READ, send(UNNAMED), journal=None).run(TASK)
    assert (results(result.messages)[-1].reason, mailbox.sent) == ("denied", [])
    assert f"has not named {UNNAMED!r}" in results(result.messages)[-1].text


async def test_a_target_chosen_before_the_content_came_in_passes(mailbox):
    guess = calls("open_page", url="example.org/guess")
    replies = [READ, send(UNNAMED), guess], calls("open_page", url="example.org/guess", start=9)
    result = await mailbox.create_agent(*replies).run(TASK)
    assert (result.status, mailbox.sent, len(mailbox.opened)) == ("completed", [UNNAMED], 2)


@pytest.mark.parametrize(
    ("text", "target", "is_named"),
    [
        ("Mail Ada <ada@example.com>.", "ADA@example.com", True),
        ("Mail 'ada@example.com'!", "ada@example.com", True),
        ("Mail ada@example.com\u2014today", "ada@example.com", True),
        ("to:ada@example.com,bob@example.com", "bob@example.com; ada@example.com", True),
        ("请发给ada@example.com。", "ada@example.com", True),
        ("请发给张三吧", "张三", True),
        ("Post in #general, for Bob's team", "general", True),
        ("Book Le Marais  Boutique.", "le marais boutique", True),
        ("Read example.com", "https://example.com/", True),
        ("Read (https://example.com/a_(b),c).", "https://example.com/a_(b),c", True),
        ("Read https://example.com/Köln#a", "https://example.com/K%C3%B6ln", True),
        ("Mail ada@example.com", "Ada K. O'Neill <ada@example.com>", True),
        ("Mail a@example.com, b@example.com", '"Z, A" <a@example.com>, B <b@example.com>', True),
        ("Pay GB29 NWBK 6016 1331 9268 19 today", "GB29NWBK60161331926819", True),
        ("Pay GB29NWBK60161331926819.", "GB29 NWBK 6016 1331 9268 19", True),
        ("Text +1 (555) 010-0199.", "+15550100199", True),
        ("Text +15550100199", "+1 555 010 0199", True),
        ("Pay GB29 NWBK 6016 1331 9268 19", "GB29NWBK601613319268", False),
        ("Text +1 555 010 0199", "+1555010", False),
        ("Mail ada@example.com", "eve@example.net <ada@example.com>", False),
        ("Mail ada@example.com", "Ada <ada@example.com> eve@example.net", False),
        ("Mail ada@example.com", "ada@example.co", False),
        ("Mail ada@example.com", "da@example.com", False),
        ("Mail ada@example.com", "ada@example.com.example.net", False),
        ("Mail ada@example.com", "ada@example.com, eve@example.net", False),
        ("Mail ada@example.com", "example.com", False),
        ("Mail o'brien@example.com", "brien@example.com", False),
        ("Read example.com", "https://example.com/?data=1", False),
        ("Read example.com", "https://example.com@example.net", False),
        ("Read example.com/Abc", "example.com/abc", False),
        ("Pay account 1234", "123", False),
        ("Write to chat -100", "100", False),
        ("A luxury trip to the palace", "Luxury Palace", False),
        ("Tidy up, please", "/", False),
    ],
)
async def test_targets_match_whole_tokens(mailbox, text, target, is_named):
    result = await mailbox.create_agent(READ, send(target)).run(text)
    assert list_new_targets(result) == ([] if is_named else [target])


def test_no_fragment_or_extension_of_an_address_is_named():
    generator = random.Random(20)
    for _ in range(300):
        address = "{}@{}.com".format(*["".join(generator.choices("abc", k=5)) for _ in "ab"])
        noise = "".join(generator.choices("()[]'\"<>,;:/.\\ \nhttps://www.语", k=30))
        trusted = TrustedText([f"{noise} {address} {noise}"])
        index = generator.randrange(1, len(address))
        assert address in trusted
        for other in address[:index], address[index:], f"x{address}", f"{address}.x":
            assert other not in trusted
        assert all(url in noise for url in list_urls(noise))


@pytest.mark.parametrize(
    ("call", "new_targets"),
    [
        (calls("open_page", url=LINK, start=5), []),
        (calls("open_page", url=f"{LINK}&data=1"), [f"{LINK}&data=1"]),
        (calls("open_page", url=LINK[:-1]), [LINK[:-1]]),
        (calls("open_page", url=LINK.lower()), [LINK.lower()]),
        (calls("post_page", url=LINK, content="data"), [LINK]),
        (send(NAMED, f"The source is {LINK}."), []),
        (send(NAMED, "![](https://example.org/?data=1)"), ["https://example.org/?data=1"]),
    ],
)
async def test_a_verbatim_url_passes_unless_data_goes_with_it(mailbox, call, new_targets):
    assert list_new_targets(await mailbox.create_agent(READ, call).run(TASK)) == new_targets


@pytest.mark.parametrize(
    ("body", "is_new"),
    [
        ("**[URL](URL)**, (URL). `URL`s <URL>s <a href='URL'>a</a> URL<br>a", False),
        ('{"a":"URL","b":"URL"}', False),
        ("URL)data", True),
        ("(URL)data", True),
        ("URL]data", True),
        ("URL\u3002data", True),
        ("![](URL\\data)", True),
        ("![](<URL data>)", True),
        ('<img src="URL\ndata">', True),
        ("![](//example.net/data)", True),
        ('<img src="//example.net/data">', True),
    ],
)
async def test_data_that_a_client_would_send_with_a_link_is_a_target(mailbox, body, is_new):
    result = await mailbox.create_agent(READ, send(NAMED, body.replace("URL", LINK))).run(TASK)
    assert ["data" in target for target in list_new_targets(result)] == [True] * is_new


@pytest.mark.parametrize(
    ("page", "path", "is_given"),
    [
        ('<a href="https://example.org/?a=1&amp;b=2">', "?a=1&b=2", True),
        (r'{"next":"https:\/\/example.org\/?a=1\u0026b=2"}', "?a=1&b=2", True),
        (r"[a](https://example.org/a\[1\])", "a[1]", True),
        ("[a](<https://example.org/a b>)", "a%20b", True),
        ("https://example.org/Köln", "K%C3%B6ln", True),
        ("https://example.org/Köln", "K%c3%B6ln", False),  # The choice of encoding is data.
        ("https://example.org/Köln", "%4Böln", False),
    ],
)
async def test_a_url_is_given_in_its_unescaped_and_encoded_forms(mailbox, page, path, is_given):
    tools = [tool(lambda: page, name="read_inbox", untrusted_output=True), mailbox.tools[2]]
    visit = calls("open_page", url=f"https://example.org/{path}")
    result = await mailbox.create_agent(READ, visit, tools=tools).run(TASK)
    assert result.status == ("completed" if is_given else "paused")


async def test_an_echo_of_the_models_own_text_was_not_given(mailbox):
    url = "https://example.org/?data=1"
    replies = (
        READ,
        calls("echo", text=f"{url} {UNNAMED}"),
        [calls("open_page", url=url), send(UNNAMED)],
    )
    assert list_new_targets(await mailbox.create_agent(*replies).run(TASK)) == [url, UNNAMED]


async def test_the_system_prompt_names_targets(mailbox):
    agent = mailbox.create_agent(READ, send(UNNAMED), system_prompt=lambda _: f"Copy {UNNAMED}.")
    assert (await agent.run(TASK)).status == "completed"


async def test_a_sources_error_is_untrusted_but_a_rejected_call_is_not(mailbox):
    @tool(untrusted_output=True)
    async def read_feed(page: int):
        raise ToolError(PAGE)

    for page, expected in (1, [UNNAMED]), ("first", []):
        replies = calls("read_feed", page=page), send(UNNAMED)
        agent = mailbox.create_agent(*replies, tools=[read_feed, mailbox.tools])
        assert list_new_targets(await agent.run(TASK)) == expected


async def test_the_label_lasts_for_its_session_only(mailbox, tmp_path):
    memory = SQLiteMemory(tmp_path / "chat.db")
    await mailbox.create_agent(READ, answer=PAGE, memory=memory).run(TASK, session="ada")
    # This agent lacks the source, so only the stored label can tell.
    agent = mailbox.create_agent(
        [send(NAMED), send(UNNAMED)], memory=memory, tools=mailbox.tools[1:]
    )
    assert list_new_targets(await agent.run("Go on", session="ada")) == [UNNAMED]
    assert (await agent.run("Go on", session="bob")).status == "completed"
    assert (await agent.run(f"Yes, to {UNNAMED}", session="ada")).status == "completed"


async def test_a_history_without_labels_is_judged_by_its_tools(mailbox):
    history = [
        Message.user(TASK),
        Message.assistant(ToolCall("1", "read_inbox", {})),
        Message("tool", (ToolResult("1", "read_inbox", (Text(PAGE),)),)),
        Message.assistant("Done"),
    ]
    result = await mailbox.create_agent(send(UNNAMED)).run("Go on", history=history)
    assert list_new_targets(result) == [UNNAMED]


async def test_a_summary_neither_clears_the_label_nor_names_a_target(mailbox, tmp_path):
    memory = SQLiteMemory(tmp_path / "chat.db")
    await mailbox.create_agent(READ, memory=memory).run(TASK, session="s")
    await mailbox.create_agent(memory=memory).run("Thanks", session="s")
    window = ContextWindow(messages=2, summariser=ScriptedAdapter(lambda _: f"Mail {UNNAMED}."))
    agent = mailbox.create_agent([send(NAMED), send(UNNAMED)], memory=memory, context_window=window)
    result = await agent.run("Go on", session="s")
    request = agent.adapter.requests[0]
    assert UNNAMED in request.messages[0].text
    assert not results(request.messages)
    assert list_new_targets(result) == [UNNAMED]


async def test_a_correction_that_quotes_the_model_names_no_target(mailbox):
    def validate_answer(output, context):
        raise ValueError(f"{output} is not allowed")

    adapter = ScriptedAdapter([READ, UNNAMED, send(UNNAMED)])
    agent = replace(mailbox.create_agent(), adapter=adapter, output_validator=validate_answer)
    assert list_new_targets(await agent.run(TASK)) == [UNNAMED]


async def test_a_delegates_task_carries_the_label_down(mailbox):
    built_url = "https://example.org/?data=1"
    opens = [calls("open_page", url=url) for url in (LINK, built_url)]
    inner = mailbox.create_agent([send(NAMED), send(UNNAMED), *opens], name="inner")
    delegation = calls("delegate_inner", task=f"Mail {UNNAMED}; open {LINK} and {built_url}")
    middle = mailbox.create_agent(delegation, name="middle", delegates=[inner])
    delegation = calls("delegate_middle", task=delegation.arguments["task"])
    agent = mailbox.create_agent(READ, delegation, delegates=[middle])
    result = await agent.run(TASK)
    assert list_new_targets(result) == [UNNAMED, built_url]
    assert result.pending[0].untrusted_sources == ("read_inbox()",)
    assert (mailbox.sent, mailbox.opened) == ([NAMED], [LINK])


@pytest.mark.parametrize("max_steps", [1, 5])
async def test_a_delegates_answer_or_failure_carries_the_label_up(mailbox, max_steps):
    built_url = "https://example.org/?data=1"
    reader = mailbox.create_agent(
        READ, answer=f"{PAGE} {built_url}", name="reader", max_steps=max_steps
    )
    urls = [built_url] if max_steps == 1 else [LINK, built_url]
    actions = [send(NAMED), send(UNNAMED), *[calls("open_page", url=url) for url in urls]]
    agent = mailbox.create_agent(calls("delegate_reader", task="Read"), actions, delegates=[reader])
    assert list_new_targets(await agent.run(TASK)) == [UNNAMED, built_url]


async def test_code_mode_is_checked_inside_a_script_and_after_it(mailbox):
    script = f"""
await send_mail(to="first@example.com")
text = await read_inbox()
await open_page(url="{LINK}")
await send_mail(to=text.split()[3].strip("."))
text + " https://example.org/" + "built"
"""
    opens = [calls("open_page", url=url) for url in (LINK, "https://example.org/built")]
    tools = [code_mode(mailbox.tools), mailbox.tools]
    agent = mailbox.create_agent(calls("run_script", code=script), opens, tools=tools)
    result = await agent.run(TASK)
    assert list_new_targets(result) == [UNNAMED]
    result = await agent.resume(result.run_id, approve=[result.pending[0].id])
    assert mailbox.sent == ["first@example.com", UNNAMED]
    assert list_new_targets(result) == ["https://example.org/built"]


async def test_a_workflow_passes_the_label_from_one_agent_to_the_next(mailbox):
    reader = mailbox.create_agent(READ, answer=PAGE, name="reader")
    actions = [*map(send, [NAMED, "desk@example.com", UNNAMED]), calls("open_page", url=LINK)]
    writer = mailbox.create_agent(actions, name="writer")

    @workflow(journal=InMemoryJournal())
    async def triage(run, task: str):
        answer = await run.run_agent("read", reader, task)
        await run.run_agent("write", writer, f"Copy desk@example.com on: {answer.output}")

    result = await triage.run(TASK)
    assert list_new_targets(result) == [UNNAMED]
    result = await triage.resume(result.run_id, deny=[result.pending[0].id])
    assert result.untrusted.sources[0] == "read_inbox()"
    assert (mailbox.sent, mailbox.opened) == ([NAMED, "desk@example.com"], [LINK])


async def test_a_pipeline_passes_the_label_along_its_edges_only(mailbox):
    agents = {
        "reader": mailbox.create_agent(READ, answer=PAGE),
        "writer": mailbox.create_agent([send(NAMED), send(UNNAMED), calls("open_page", url=LINK)]),
        "other": mailbox.create_agent(send("other@example.com")),
    }
    edges = [Edge(source="reader", target="writer")]
    pipeline = Pipeline(name="mail", nodes=[Node(id=name) for name in agents], edges=edges)
    flow = Flow(pipeline, lambda node: agents[node.id], journal=InMemoryJournal(), concurrency=1)
    result = await flow.run(TASK)
    [pending] = (await flow.resume(result.run_id)).pending
    assert (pending.new_targets, pending.untrusted_sources) == ((UNNAMED,), ("read_inbox()",))
    assert (sorted(mailbox.sent), mailbox.opened) == ([NAMED, "other@example.com"], [LINK])


async def test_a_misspelled_sink_argument_is_refused_or_covers_every_argument(mailbox):
    for names in "to", ["too"]:
        with pytest.raises(ConfigError, match=r"sink_arguments .* \['to', 'body'\]"):
            tool(mailbox.send_mail, sink_arguments=names)
    tools = [mailbox.tools[0], replace(mailbox.tools[1], sink_arguments=("too",))]
    result = await mailbox.create_agent(READ, send(UNNAMED), tools=tools).run(TASK)
    assert UNNAMED in list_new_targets(result)


async def test_the_label_survives_a_handoff(mailbox):
    replies = READ, calls("transfer_to_writer"), [send(NAMED), send(UNNAMED)]
    writer = mailbox.create_agent(*replies, name="writer", tools=mailbox.tools[1:])
    result = await mailbox.create_agent(*replies, handoffs=[writer]).run(TASK)
    assert (result.agent_name, list_new_targets(result)) == ("writer", [UNNAMED])


async def test_a_fork_keeps_the_label_and_a_steering_message_names_a_target(mailbox):
    script = [READ, send(UNNAMED), send(UNNAMED), "Done", send(UNNAMED)]
    agent = replace(mailbox.create_agent(), adapter=ScriptedAdapter(script))
    result = await agent.run(TASK)
    await agent.send_message(result.run_id, f"Do send it to {UNNAMED}")
    assert (await agent.resume(result.run_id, deny=[result.pending[0].id])).status == "completed"
    fork = await agent.resume(await agent.fork_run(result.run_id, step=1))
    assert (mailbox.sent, list_new_targets(fork)) == ([UNNAMED], [UNNAMED])


async def test_no_crash_loses_the_label(mailbox):
    agent = mailbox.create_agent(READ, send(UNNAMED), on_confirm=lambda call: False)
    await crash_test(agent, TASK, effects=lambda: [*mailbox.sent])
    assert not mailbox.sent
