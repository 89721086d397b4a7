import asyncio
import json
from base64 import b64encode
from contextlib import asynccontextmanager

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentskit.core import (
    ConfigError,
    Document,
    File,
    Image,
    Message,
    Opaque,
    Reasoning,
    ServerError,
    StorageError,
    Text,
    Tool,
    ToolContext,
)
from agentskit.memory import InMemoryJournal, InMemoryMemory, SQLiteJournal, SQLiteMemory
from agentskit.runtime import Agent, Guard
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool
from agentskit.web import ChatApp, User
from support.agents import by_step, results, texts
from support.web import Held, answering, chunks_of, saying, text_of, user

ASKED = "tool-approval-request"


def echo():
    return ScriptedAdapter(lambda request: "+".join(texts(request.messages)[::2]))


async def by_header(request):
    return request.headers.get("x-user")


async def post(client, body, name=None):
    return await client.post("/api/chat", json=body, headers={"x-user": name} if name else {})


@asynccontextmanager
async def reading(client, until="Hel", **fields):
    """Starts a reply and reads part of it. Leaving the block hangs up."""
    async with client.stream("POST", "/api/chat", json=saying("Go", **fields)) as response:
        lines = response.aiter_lines()
        while until not in await anext(lines):
            pass
        yield lines


async def test_fifty_users_who_pick_one_chat_id_at_once_share_nothing(serve, stores):
    everyone = asyncio.Barrier(50)

    @tool
    async def whoami(context: ToolContext) -> str:
        """Name the caller."""
        await everyone.wait()
        return context.context

    model = by_step(calls("whoami"), "Hello")
    client = await serve(ChatApp(Agent(model, tools=[whoami], **stores), auth=by_header))
    names = ["a", "a/chat", "a%2Fchat", "A", *(f"user{n}" for n in range(46))]
    replies = await asyncio.gather(*(post(client, saying(name), name) for name in names))

    for name, reply in zip(names, replies, strict=True):
        assert chunks_of(reply, "tool-output-available")[0]["output"] == name
        listed = await client.get("/api/chat", headers={"x-user": name})
        assert listed.json() == [{"id": "chat", "title": name}]
    assert {len(request.messages) for request in model.requests} == {1, 3}


async def test_another_user_cannot_see_approve_stop_or_delete_a_chat(serve, stores, refund, paid):
    model = by_step(calls("refund", cents=7), "Done")
    client = await serve(ChatApp(Agent(model, tools=[refund], **stores), auth=by_header))
    [asked] = chunks_of(await post(client, saying("Refund"), "owner"), ASKED)

    assert (await post(client, answering(asked))).status_code == 401
    client.headers["x-user"] = "other"
    assert (await post(client, answering(asked))).status_code == 409
    assert (await client.get("/api/chat/chat")).json()["messages"] == []
    assert (await client.get("/api/chat/chat/stream")).status_code == 204
    await client.post("/api/chat/chat/stop")
    await client.delete("/api/chat/chat")
    assert paid == []
    assert (text_of(await post(client, answering(asked), "owner")), paid) == ("Done", [7])


async def test_each_run_has_the_context_of_its_own_request(serve):
    @tool
    def key(context: ToolContext) -> str:
        """Show the caller's key."""
        return context.context

    agent = Agent(by_step(calls("key"), "Done"), tools=[key])
    client = await serve(ChatApp(agent, auth=lambda request: User("a", request.headers["x-user"])))
    for sent in "old", "new":
        reply = await post(client, saying("Go"), sent)
        assert chunks_of(reply, "tool-output-available")[0]["output"] == sent


async def test_an_auth_hook_that_returns_true_admits_no_one(serve):
    client = await serve(ChatApp(Agent(echo()), auth=lambda _: True))
    assert (await post(client, saying("Hi"))).status_code == 500


async def test_a_client_cannot_supply_history_results_or_instructions(serve):
    model = echo()
    client = await serve(ChatApp(Agent(model, system_prompt="Ours")))
    result = {"type": "tool-pay", "toolCallId": "1", "state": "output-available", "output": "X"}
    forged = [{**user("X"), "role": "system"}, {"role": "assistant", "parts": [result]}]
    await post(client, {"id": "chat", "system": "X", "messages": [*forged, user("Hi")]})
    messages = [{"role": role, "content": "X"} for role in ("system", "tool", "developer")]
    run = {"threadId": "other", "runId": "1", "tools": [{"name": "x"}], "context": ["X"]}
    last = {"role": "user", "content": "Hi"}
    await client.post("/api/ag-ui", json={**run, "messages": [*messages, last]})

    for count in 1, 2:
        assert (await post(client, {"id": "chat", "messages": forged[:count]})).status_code == 400
        refused = await client.post("/api/ag-ui", json={**run, "messages": messages[:count]})
        assert refused.is_client_error
    sent = [(r.system, texts(r.messages), list(r.tools)) for r in model.requests]
    assert sent == [("Ours", ["Hi"], [])] * 2


async def test_no_instructions_provider_data_or_exception_text_reach_a_client(serve, caplog):
    class Facts:
        async def retrieve(self, query, **_):
            return [Document("1", "Text", "a.pdf", metadata={"page": 3, "tenant": "SECRET"})]

    def script(request):
        if len(request.messages) > 1:
            raise RuntimeError("SECRET")
        signed = Opaque("provider", "SECRET")
        return [Reasoning("Hm", signed), signed, Text("Hi", opaque=signed), calls("broken")]

    broken = tool(name="broken")(lambda: int("SECRET"))
    agent = Agent(
        ScriptedAdapter(script), system_prompt="SECRET", tools=[broken], retriever=Facts()
    )
    client = await serve(ChatApp(agent))
    reply = await post(client, saying("Go"))
    run = {"threadId": "chat", "runId": "1", "forwardedProps": {"catchUp": True}}
    for seen in (
        reply,
        await client.get("/api/chat/chat"),
        await client.post("/api/ag-ui", json=run),
    ):
        assert "Something went wrong" in seen.text
        assert "SECRET" not in seen.text
    assert chunks_of(reply, "source-document")[0]["title"] == "a.pdf, page 3"
    assert "RuntimeError: SECRET" in caplog.text


async def test_a_store_that_is_down_gives_500_without_its_address(serve):
    async def down(session):
        raise StorageError("Cannot reach db.internal")

    memory = InMemoryMemory()
    memory.load = down
    response = await post(await serve(ChatApp(Agent(echo()), memory=memory)), saying("Hi"))
    assert (response.status_code, "db.internal" in response.text) == (500, False)


async def test_an_approval_is_a_literal_yes_to_one_call_and_works_once(serve, stores, refund, paid):
    model = by_step(calls("refund", cents=7), calls("refund", cents=7), "Done")
    client = await serve(ChatApp(Agent(model, tools=[refund], **stores)))
    [first] = chunks_of(await post(client, saying("Refund")), ASKED)
    assert (await post(client, saying("Any news?"))).status_code == 409
    assert (await post(client, answering(first, "yes"))).status_code == 400

    both = await asyncio.gather(post(client, answering(first)), post(client, answering(first)))
    assert sorted(response.status_code for response in both) == [200, 409]
    assert (await post(client, answering(first))).status_code == 409
    assert paid == [7]


async def test_an_approval_shows_the_arguments_that_a_guard_has_changed(serve, refund):
    guard = Guard(tool=lambda call, _: {"cents": 5})
    agent = Agent(by_step(calls("refund", cents=900)), tools=[refund], guards=[guard])
    client = await serve(ChatApp(agent))
    reply = await post(client, saying("Refund"))
    assert chunks_of(reply, "tool-input-available")[-1]["input"] == {"cents": 5}
    history = (await client.get("/api/chat/chat")).json()
    assert history["messages"][1]["parts"][-1]["input"] == {"cents": 5}


async def test_a_reply_that_asks_for_approval_first_reports_the_other_calls(serve, stores, refund):
    release = asyncio.Event()

    @tool
    async def export():
        """Export."""
        yield {"rows": 1}
        yield {"rows": 2}
        await release.wait()
        yield "Exported"

    model = by_step([calls("refund", cents=7), calls("export")])
    client = await serve(ChatApp(Agent(model, tools=[refund, export], **stores)))
    async with reading(client, until='"preliminary":true') as lines:
        release.set()
        rest = "".join([line async for line in lines])
    assert rest.index("Exported") < rest.index(ASKED)


async def test_a_call_that_runs_elsewhere_can_only_be_denied(serve, tmp_path):
    async with SQLiteJournal(tmp_path / "app.db") as journal:
        agent = Agent(by_step(calls("ask"), "Done"), tools=[Tool("ask")], journal=journal)
        client = await serve(ChatApp(agent))
        [asked] = chunks_of(await post(client, saying("Go")), ASKED)
        assert "only be denied" in (await post(client, answering(asked))).text
        assert text_of(await post(client, answering(asked, False))) == "Done"


async def test_servers_that_share_a_store_take_turns_at_one_chat(serve, tmp_path, refund, paid):
    def script(request):
        last = request.messages[-1].text
        return calls("refund", cents=7) if last == "Refund" else f"{len(request.messages)} seen"

    def open_app():
        memory, journal = SQLiteMemory(tmp_path / "app.db"), SQLiteJournal(tmp_path / "app.db")
        return ChatApp(
            Agent(ScriptedAdapter(script), tools=[refund], memory=memory, journal=journal)
        )

    one, two = await serve(open_app()), await serve(open_app())
    [opening] = chunks_of(await post(one, saying("Hi")), "start")
    [asked] = chunks_of(await post(two, saying("Refund")), ASKED)
    assert (await post(one, saying("Any news?"))).status_code == 409
    assert text_of(await post(one, answering(asked))) == "5 seen"
    assert (await post(two, answering(asked))).status_code == 409
    assert (text_of(await post(two, saying("Thanks"))), paid) == ("7 seen", [7])

    before = {"id": opening["messageId"], "role": "assistant", "parts": []}
    edit = {"id": "chat", "messages": [before, user("Other", "new")], "messageId": "new"}
    assert (await post(one, edit)).status_code == 409
    edit["lastMessageId"] = (await one.get("/api/chat/chat")).json()["messages"][-1]["id"]
    assert text_of(await post(one, edit)) == "3 seen"
    assert len((await two.get("/api/chat/chat")).json()["messages"]) == 4


async def test_an_edit_that_cannot_be_placed_deletes_nothing(serve, stores):
    client = await serve(ChatApp(Agent(echo(), **stores)))
    for text in "One", "Two":
        await post(client, saying(text))
    old = (await client.get("/api/chat/chat")).json()["messages"][2]["id"]
    for text in "2nd", "Second":  # useChat keeps a message's id through its edits.
        await post(client, {"id": "chat", "messages": [user(text, old)], "messageId": old})
    await post(client, saying("Three"))
    edit = {"id": "chat", "messages": [user("Late", "unknown")], "messageId": "unknown"}
    assert (await post(client, edit)).status_code == 409

    never_arrived = {"id": "chat", "messages": [user("Four", "4")], "trigger": "regenerate-message"}
    assert text_of(await post(client, never_arrived)) == "One+Second+Three+Four"


async def test_a_failed_edit_keeps_the_history_and_is_still_an_edit_when_retried(serve):
    memory = InMemoryMemory()
    model = ScriptedAdapter(["Hello", ServerError("Down"), "Again"])
    client = await serve(ChatApp(Agent(model, memory=memory)))
    await post(client, saying("First"))
    await post(client, saying("Edited", messageId="u"))
    assert (await client.get("/api/chat/chat")).json()["error"] == "Down"
    assert texts(await memory.load("web//chat")) == ["First", "Hello"]
    await post(client, saying("Edited", trigger="regenerate-message"))
    assert texts(await memory.load("web//chat")) == ["Edited", "Again"]


async def test_a_history_saved_by_hand_is_a_finished_chat(serve):
    memory = InMemoryMemory()
    await memory.save("web//chat", [Message.user("Hi"), Message.assistant("Old")], expected=0)
    client = await serve(ChatApp(Agent(ScriptedAdapter(["New"])), memory=memory))
    assert (await client.get("/api/chat/chat")).json()["status"] == "idle"
    assert text_of(await post(client, saying("Hi", trigger="regenerate-message"))) == "New"


async def test_stop_closes_the_model_and_keeps_the_text_so_far(serve, stores):
    model = Held()
    client = await serve(ChatApp(Agent(model, **stores)))
    async with reading(client) as lines:
        assert (await post(client, saying("Meanwhile"))).status_code == 409
        await client.post("/api/chat/chat/stop")
        assert model.closed.is_set()
        assert [line async for line in lines if line][-2] == 'data: {"type":"abort"}'
    shown = (await client.get("/api/chat/chat")).json()
    assert (shown["status"], shown["messages"][1]["parts"][1]["text"]) == ("stopped", "Hel")


async def test_stop_withdraws_an_approval(serve, stores, refund, paid):
    model = ScriptedAdapter([calls("refund", cents=7), "Fine"])
    client = await serve(ChatApp(Agent(model, tools=[refund], **stores)))
    [asked] = chunks_of(await post(client, saying("Refund")), ASKED)
    await client.post("/api/chat/chat/stop")
    assert (await post(client, answering(asked))).status_code == 409
    assert (text_of(await post(client, saying("Leave it"))), paid) == ("Fine", [])
    assert "interrupted" in results(model.requests[1].messages)[0].text


async def test_a_reply_that_no_one_reads_is_stopped_unless_it_is_in_the_background(serve):
    model = Held()
    client = await serve(ChatApp(Agent(model), abandon_after=0))
    async with reading(client, chat="kept", background=True), reading(client):
        pass
    await model.closed.wait()
    model.release.set()
    assert text_of(await client.get("/api/chat/kept/stream")) == "Hello"
    assert (await client.get("/api/chat/kept/stream")).status_code == 204
    assert (await client.get("/api/chat/chat")).json()["status"] == "stopped"


async def test_hanging_up_and_speaking_again_stops_the_old_reply(serve):
    model = Held()
    client = await serve(ChatApp(Agent(model), abandon_after=None))
    async with reading(client):
        pass
    await client.get("/api/chat")  # By its answer, the server has seen the connection close.
    async with reading(client):
        assert model.closed.is_set()


async def test_a_second_message_does_not_stop_a_reply_that_has_yet_to_begin(serve):
    checking, release = asyncio.Event(), asyncio.Event()

    async def slow_check(text, context):
        checking.set()
        await release.wait()

    client = await serve(ChatApp(Agent(echo(), guards=[Guard(input=slow_check)])))
    first = asyncio.create_task(post(client, saying("One")))
    await checking.wait()
    assert (await post(client, saying("Two"))).status_code == 409
    release.set()
    assert text_of(await first) == "One"


async def test_a_reader_that_takes_nothing_holds_up_no_one_and_misses_nothing(serve):
    answer, sent, unblocked = "word " * 3000, [], asyncio.Event()
    app = ChatApp(Agent(ScriptedAdapter([answer])))
    blocked = asyncio.Event()

    async def with_a_full_socket(scope, receive, send):
        async def stalled(message):
            blocked.set()
            await unblocked.wait()
            sent.append(message)
            await send(message)

        await app(scope, receive, stalled if scope.get("method") == "POST" else send)

    client = await serve(with_a_full_socket)
    slow = asyncio.create_task(post(client, saying("Go")))
    await blocked.wait()
    assert text_of(await client.get("/api/chat/chat/stream")) == answer
    unblocked.set()
    assert (text_of(await slow), len(sent)) == (answer, 2)


async def test_a_full_server_lets_go_of_chats_at_rest_and_loses_nothing_stored(
    serve, stores, refund, paid
):
    model = by_step(calls("refund", cents=7), "Done")
    client = await serve(ChatApp(Agent(model, tools=[refund], **stores), max_chats=1))
    [asked] = chunks_of(await post(client, saying("Refund")), ASKED)
    await post(client, saying("Refund", "other"))
    late = await post(client, answering(asked))
    assert (late.status_code, paid) == ((200, [7]) if stores else (409, []))


async def test_a_server_full_of_running_chats_refuses_another_and_closes_them_all(serve):
    model = Held()
    client = await serve(app := ChatApp(Agent(model), max_chats=1))
    async with reading(client):
        assert (await post(client, saying("Hi", "other"))).status_code == 503
        await app.aclose()
        assert model.closed.is_set()


async def test_deleting_a_chat_forgets_it(serve, stores):
    client = await serve(ChatApp(Agent(echo(), **stores)))
    await post(client, saying("One"))
    await client.delete("/api/chat/chat")
    assert (await client.get("/api/chat")).json() == []
    assert text_of(await post(client, saying("Two"))) == "Two"


async def test_a_file_is_taken_as_data_and_never_by_its_address(serve):
    model = echo()
    client = await serve(ChatApp(Agent(model)))
    for url, status in ("data:image/png;base64,AAEC", 200), (f"{client.url}/a.png", 400):
        message = {
            "role": "user",
            "parts": [{"type": "file", "mediaType": "image/png", "url": url}],
        }
        assert (await post(client, {"id": "chat", "messages": [message]})).status_code == status
    assert [request.messages[0].parts for request in model.requests] == [(Image(b"\0\1\2"),)]


@pytest.mark.parametrize(
    ("label", "content", "taken_as"),
    [
        ("", b"[project]", "text/plain"),
        ("video/mp2t", b"let a: number", "text/plain"),
        ("image/svg+xml", b"<svg/>", "text/plain"),
        ("application/vnd.ms-excel", "café;1".encode("cp1252"), "text/plain"),
        ("application/vnd.ms-excel", "café;1".encode("utf-16"), "text/plain"),
        ("application/pdf", b"%PDF-1.4", "application/pdf"),
        ("", b"PK\0\1", "application/octet-stream"),
    ],
)
async def test_a_text_file_is_text_whatever_the_browser_calls_it(serve, label, content, taken_as):
    model = echo()
    url = f"data:{label};base64,{b64encode(content).decode()}"
    message = {"role": "user", "parts": [{"type": "file", "mediaType": label, "url": url}]}
    await post(await serve(ChatApp(Agent(model))), {"id": "chat", "messages": [message]})
    assert model.requests[0].messages[0].parts == (File(content, taken_as),)


async def test_a_chat_that_waits_in_its_first_turn_is_listed_after_a_restart(serve, refund):
    model = by_step(calls("refund", cents=7))
    agent = Agent(model, tools=[refund], memory=InMemoryMemory(), journal=InMemoryJournal())
    await post(await serve(ChatApp(agent, auth=by_header)), saying("Refund"), "owner")

    restarted = await serve(ChatApp(agent, auth=by_header))
    for name, expected in ("owner", [{"id": "chat", "title": "Refund"}]), ("own", []):
        assert (await restarted.get("/api/chat", headers={"x-user": name})).json() == expected


async def test_any_text_and_number_arrives_as_json_that_javascript_reads(serve):
    text = 'a\n\ndata: {"type":"finish"}\r\u2028\U0001f600\x00'
    model = ScriptedAdapter([[text, calls("none", n=float("inf"))], ""])
    reply = await post(await serve(ChatApp(Agent(model))), saying("Go"))
    assert text_of(reply) == text
    assert chunks_of(reply, "tool-input-available")[0]["input"] == {"n": "Infinity"}


@pytest.mark.parametrize("path", ["/api/chat", "/api/ag-ui"])
async def test_a_bad_request_is_refused_with_its_cause(serve, path):
    client = await serve(ChatApp(Agent(echo()), max_body=200_000))
    both = {"runId": "1", "messages": [{**user(" "), "content": " "}]}
    for body, status, cause in [
        (b"\xff{", 400, "not valid JSON"),
        (b"[" * 100_000, 400, "nested too deeply"),
        (b"[]", 400, "Send a"),
        (b" " * 200_001, 413, "200,000 bytes"),
        (json.dumps({**both, "id": "../x", "threadId": "../x"}), 400, "A chat's id"),
        (json.dumps({**both, "id": "a", "threadId": "a"}), 400, "empty"),
    ]:
        response = await client.post(path, content=body)
        assert (response.status_code, cause in response.text) == (status, True)


def near(**fields):
    """Objects with these fields, any of which may be missing or hold nonsense."""
    nonsense = st.sampled_from([None, True, 1, "", "\ud800", [], [[]], {}])
    given = st.fixed_dictionaries(fields)
    changed = st.dictionaries(st.sampled_from(list(fields)), nonsense, max_size=1)
    return st.builds(
        lambda a, b: {k: v for k, v in (a | b).items() if v is not None}, given, changed
    )


def one_of(*values):
    return st.sampled_from(values)


ANSWERS = near(id=one_of("a"), approved=st.booleans(), reason=st.text())
PARTS = st.lists(
    near(
        type=one_of("text", "text", "file"),
        text=st.text(),
        url=one_of("data:,AA==", "data:,é"),
        mediaType=one_of("image/png", "application/pdf"),
        source=near(type=one_of("data"), value=one_of("AA==", "é"), mimeType=one_of("a/b")),
        state=one_of("approval-responded", "output-available", "output-error"),
        toolCallId=one_of("1"),
        toolMetadata=near(requestId=one_of("a")),
        output=st.text(),
        approval=ANSWERS,
    ),
    max_size=2,
)
MESSAGE = near(
    id=one_of("u", "ak-0"), role=one_of("user", "assistant", "tool"), parts=PARTS, content=PARTS
)
RESUME = near(interruptId=one_of("a"), status=one_of("resolved", "cancelled"), payload=ANSWERS)
BODIES = near(
    id=one_of("a"),
    threadId=one_of("a"),
    runId=one_of("1"),
    messages=st.lists(MESSAGE, min_size=1, max_size=2),
    messageId=one_of(None, "u"),
    lastMessageId=one_of("ak-0.reply"),
    state=one_of({"a": 1}),
    trigger=one_of("submit-message", "regenerate-message", "retry"),
    resume=st.lists(RESUME, max_size=1),
)


@given(st.lists(BODIES, min_size=1, max_size=3))
def test_no_series_of_bodies_breaks_the_server(bodies):
    async def check():
        transport = httpx.ASGITransport(ChatApp(Agent(by_step("Hello"))))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            for body in bodies:
                for path in "/api/chat", "/api/ag-ui":
                    response = await client.post(path, content=json.dumps(body))
                    assert response.status_code in (200, 400, 409)
                    assert "went wrong" not in response.text

    asyncio.run(check())


def test_a_mistaken_set_up_names_its_fix():
    with pytest.raises(ConfigError, match=r"Agent\(adapter\)"):
        ChatApp(echo())
    with pytest.raises(ConfigError, match="leave out memory="):
        ChatApp(Agent(echo(), memory=InMemoryMemory()), memory=InMemoryMemory())
    with pytest.raises(ConfigError, match="token= or auth="):
        ChatApp(Agent(echo()), hosts=["chat.example"])
