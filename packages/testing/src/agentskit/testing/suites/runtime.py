"""RT1 to RT16, as tests of any `Runtime`."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

import pytest

from agentskit.core import (
    Adapter,
    BadRequestError,
    ChatMemory,
    ConfigError,
    ConflictError,
    Document,
    Done,
    Event,
    LimitExceeded,
    Message,
    Request,
    RunFailed,
    RunFinished,
    RunInfo,
    RunStarted,
    Runtime,
    Skill,
    StepStarted,
    TextDelta,
    Tool,
    ToolContext,
    ToolError,
    ToolFinished,
    ToolResult,
    ToolStarted,
    Usage,
)

from .._scripted import Reply, ScriptedAdapter, calls
from ._rule import rule


class RuntimeContractSuite:
    """Subclass it as `TestMyRuntime`, and define `agent` and `memory`.

    A runtime that runs agents elsewhere also overrides `serve`. Models, tools and observers
    must run in the test's own process, where the suite can watch them.
    """

    def agent(
        self, adapter: Adapter, *, durable: bool = False, tokens: int | None = None, **config: Any
    ) -> Any:
        """An agent. `durable` asks for one that can pause, and `tokens` for a token limit.

        `config` holds keywords of `agentskit.runtime.Agent`, with `delegates` as a mapping.
        """
        raise NotImplementedError("Define agent() in your subclass.")

    def memory(self) -> ChatMemory:
        """A new, empty chat memory."""
        raise NotImplementedError("Define memory() in your subclass.")

    @asynccontextmanager
    async def serve(self, agent: Any) -> AsyncIterator[Runtime[Any]]:
        """The runtime that runs `agent`."""
        yield agent

    @rule("RT1", "Keep a run's state in the run, and call nothing while constructing.")
    async def test_rt1_one_agent_serves_many_users(self) -> None:
        """Construction calls nothing, and concurrent runs do not mix."""
        model = ScriptedAdapter(lambda request: f"Re: {request.messages[-1].text}")
        async with self.serve(self.agent(model)) as runtime:
            assert not model.requests, "the model was called before any run"
            results = await asyncio.gather(*(runtime.run(f"user {n}") for n in range(8)))
        assert [result.content for result in results] == [f"Re: user {n}" for n in range(8)]

    @rule("RT2", "Drive run and stream with the same loop.")
    async def test_rt2_run_and_stream_agree(self) -> None:
        """Both give the same turn."""
        agent = self.agent(_by_step(calls("act"), "All done."), tools=[_Spy().tool()])
        async with self.serve(agent) as runtime:
            ran = await runtime.run("Go")
            async with runtime.stream("Go") as events:
                text = "".join([e.text async for e in events if isinstance(e, TextDelta)])
                streamed = await events.result()
        assert (streamed.messages, streamed.usage, text) == (ran.messages, ran.usage, "All done.")

    @rule("RT3", "Let a run's options replace the configured values, for that run only.")
    async def test_rt3_a_runs_options_replace_the_configured_ones(self) -> None:
        """`history=` stands in for the memory."""
        model, memory = _by_step("Hello"), self.memory()
        async with self.serve(self.agent(model, memory=memory)) as runtime:
            await runtime.run("stored", session="s")
            await runtime.run("new", session="s", history=[Message.user("given")])
        assert [message.text for message in model.requests[1].messages] == ["given", "new"]
        assert len(await memory.load("s")) == 2

    @rule("RT4", "Check every limit before each model call, and count delegates' tokens.")
    async def test_rt4_limits_stop_the_run_and_keep_its_work(self) -> None:
        """The step cap, and a token limit that a delegate uses up."""
        model = ScriptedAdapter(lambda _: calls("act"))
        async with self.serve(self.agent(model, tools=[_Spy().tool()], max_steps=3)) as runtime:
            with pytest.raises(LimitExceeded) as capped:
                await runtime.run("Go")
        assert len(model.requests) == capped.value.result.steps == 3

        helper = self.agent(ScriptedAdapter(["Costly"], usage=Usage(900, 0)))
        model = ScriptedAdapter([calls("delegate_helper", task="Help")], usage=Usage(100, 0))
        async with self.serve(self.agent(model, delegates={"helper": helper}, tokens=800)) as lead:
            with pytest.raises(LimitExceeded) as spent:
                await lead.run("Go")
        assert spent.value.result.usage.total_tokens == 1000

    @rule("RT5", "Prefer the agent's tools to a skill's, and answer an unknown name with an error.")
    async def test_rt5_tool_names_resolve_in_order(self) -> None:
        """The agent's tool wins; a duplicate raises; an unknown name goes to the model."""
        own, brought = _Spy(), _Spy()
        skill = Skill("acting", "Acts.", on_activate=lambda: [brought.tool()])
        model = _by_step([calls("act"), calls("missing")], "Done")
        async with self.serve(self.agent(model, tools=[own.tool()], skills=[skill])) as runtime:
            result = await runtime.run("Go")
        assert (len(own.calls), len(brought.calls)) == (1, 0)
        assert [answer.is_error for answer in _results(result.messages)] == [False, True]
        with pytest.raises(ConfigError):
            self.agent(model, tools=[own.tool(), own.tool()])

    @rule("RT6", "Run a gated call only on an explicit True; otherwise pause or refuse.")
    async def test_rt6_a_gated_call_needs_an_explicit_yes(self) -> None:
        """A callback decides; without one, a durable run pauses and any other refuses."""
        cases: list[tuple[dict[str, Any], int]] = [
            ({"on_confirm": lambda _: True}, 1),
            ({"on_confirm": lambda _: "yes"}, 0),
            ({"durable": True}, 0),
            ({}, 0),
        ]
        for config, runs in cases:
            spy = _Spy()
            tools = [spy.tool(requires_confirmation=True)]
            agent = self.agent(_by_step(calls("act"), "Done"), tools=tools, **config)
            async with self.serve(agent) as runtime:
                result = await runtime.run("Go")
            assert len(spy.calls) == runs, f"with {list(config)} it ran {len(spy.calls)} times"
            if config:
                assert result.status == ("paused" if "durable" in config else "completed")

    @rule("RT7", "Append a turn once, whole, on success, and reload after a conflict.")
    async def test_rt7_concurrent_turns_are_each_stored_whole_and_once(self) -> None:
        """Five runs on one session, and one that fails."""
        memory = self.memory()

        def reply(request: Request) -> Reply:
            asked = request.messages[-1].text
            return BadRequestError("No") if asked == "fail" else f"Re: {asked}"

        async with self.serve(self.agent(ScriptedAdapter(reply), memory=memory)) as runtime:
            await asyncio.gather(*(runtime.run(str(n), session="s") for n in range(5)))
            with pytest.raises(BadRequestError):
                await runtime.run("fail", session="s")
        texts = [message.text for message in await memory.load("s")]
        turns = sorted(zip(texts[::2], texts[1::2], strict=True))
        assert turns == [(str(n), f"Re: {n}") for n in range(5)]

    @rule("RT8", "Ask the retriever once, and put its text beside the task, not in the prompt.")
    async def test_rt8_retrieved_text_is_data(self) -> None:
        """It is fetched once, follows the history, and leaves the stored task unchanged."""
        queries, memory = [], self.memory()

        class Facts:
            async def retrieve(self, query: str, /, **_: Any) -> list[Document]:
                queries.append(query)
                return [Document("1", "Room 12", "notes.txt")]

        model = _by_step(calls("act"), "Done")
        agent = self.agent(model, tools=[_Spy().tool()], retriever=Facts(), memory=memory)
        async with self.serve(agent) as runtime:
            result = await runtime.run("Where?", session="s")
        assert queries == ["Where?"]
        assert [source.id for source in result.sources] == ["1"]
        for request in model.requests:
            assert "Room 12" in request.messages[0].text
            assert "Room 12" not in request.system
        assert (await memory.load("s"))[0].text == "Where?"

    @rule("RT9", "Give observers every event with its run, and only log their exceptions.")
    async def test_rt9_observers_see_everything_and_alter_nothing(self) -> None:
        """A broken observer costs neither the run nor the next observer."""

        class Broken:
            def on_event(self, event: Event, run: RunInfo, /) -> None:
                raise RuntimeError("This observer is broken on purpose.")

        watcher, model = _Watcher(), _by_step(calls("act"), "Done")
        agent = self.agent(model, tools=[_Spy().tool()], observers=[Broken(), watcher])
        async with self.serve(agent) as runtime:
            result = await runtime.run("Go")
        kinds = {RunStarted, StepStarted, TextDelta, Done, ToolStarted, ToolFinished, RunFinished}
        assert kinds <= {type(event) for event, _ in watcher.seen}
        assert {run.run_id for _, run in watcher.seen} == {result.run_id}

    @rule("RT10", "Offer delegate_<name>, and start the child with nothing but its task.")
    async def test_rt10_a_delegate_is_a_tool_with_its_own_history(self) -> None:
        """The child sees its task alone, and its answer is the result."""
        child, model = _by_step("42"), _by_step(calls("delegate_sum", task="Add"), "Done")
        async with self.serve(self.agent(model, delegates={"sum": self.agent(child)})) as runtime:
            result = await runtime.run("Secret")
        assert [message.text for message in child.requests[0].messages] == ["Add"]
        assert [answer.text for answer in _results(result.messages)] == ["42"]

    @rule("RT11", "Withhold delegate tools from a run that is three deep.")
    async def test_rt11_a_cycle_of_delegates_ends(self) -> None:
        """An agent that delegates to itself whenever it can."""

        def reply(request: Request) -> Reply:
            go_deeper = request.tools and request.messages[-1].role == "user"
            return calls("delegate_me", task="Deeper") if go_deeper else "Done"

        model, team = ScriptedAdapter(reply), dict[str, Any]()
        team["me"] = self.agent(model, delegates=team)
        async with self.serve(team["me"]) as runtime:
            await runtime.run("Go")
        assert [bool(request.tools) for request in model.requests[:4]] == [True, True, True, False]

    @rule("RT12", "Fill in every field of RunResult.")
    async def test_rt12_a_result_holds_the_whole_turn(self) -> None:
        """Text, typed output, messages, steps, calls, usage and duration."""
        model = _by_step(calls("act"), '{"value": [1, 2]}')
        agent = self.agent(model, tools=[_Spy().tool()], output_type=list[int])
        async with self.serve(agent) as runtime:
            result = await runtime.run("Go")
        assert (result.content, result.output, result.steps) == ('{"value": [1, 2]}', [1, 2], 2)
        assert [m.role for m in result.messages] == ["user", "assistant", "tool", "assistant"]
        assert [call.name for call in result.tool_calls] == ["act"]
        assert result.usage == Usage(20, 10)
        assert result.duration > 0

    @rule("RT13", "On cancellation, cancel the tools, tell observers, store nothing, and re-raise.")
    async def test_rt13_cancellation_reaches_everything(self) -> None:
        """A run cancelled while its tool waits."""
        spy, watcher, memory = _Spy(hold=asyncio.Event()), _Watcher(), self.memory()
        config: dict[str, Any] = {"tools": [spy.tool()], "observers": [watcher], "memory": memory}
        async with self.serve(self.agent(_by_step(calls("act"), "Done"), **config)) as runtime:
            running = asyncio.create_task(runtime.run("Go", session="s"))
            await spy.started.wait()
            running.cancel()
            with pytest.raises(asyncio.CancelledError):
                await running
            await spy.ended.wait()
            await watcher.failed.wait()
        assert not await memory.load("s")

    @rule("RT14", "Give a tool's failure to the model, and raise the adapter's with the run's id.")
    async def test_rt14_failures_go_to_the_right_place(self) -> None:
        """An expected failure is shown, an unexpected one only named, and a provider's raised."""
        tools = [_Spy(ToolError("No stock")).tool("a"), _Spy(KeyError("hunter2")).tool("b")]
        model = _by_step([calls("a"), calls("b")], BadRequestError("No"))
        async with self.serve(self.agent(model, tools=tools)) as runtime:
            with pytest.raises(BadRequestError) as raised:
                await runtime.run("Go")
        expected, unexpected = _results(model.requests[1].messages)
        assert (expected.is_error, expected.text) == (True, "No stock")
        assert "KeyError" in unexpected.text
        assert "hunter2" not in unexpected.text
        assert raised.value.run_id

    @rule("RT15", "Start a reply's calls together, and put their results in call order.")
    async def test_rt15_calls_run_together_and_answer_in_order(self) -> None:
        """The first call can finish only after the second."""
        second = _Spy("second")
        first = _Spy("first", hold=second.ended)
        model = _by_step([calls("a"), calls("b")], "Done")
        async with self.serve(self.agent(model, tools=[first.tool("a"), second.tool("b")])) as run:
            result = await run.run("Go")
        assert [answer.text for answer in _results(result.messages)] == ["first", "second"]

    @rule("RT16", "Record each step, and on resume take recorded steps from the record.")
    async def test_rt16_nothing_recorded_runs_again(self) -> None:
        """Across a pause, a repeated approval, and a repeated `run_id`."""
        email, refund = _Spy(), _Spy()
        tools = [email.tool("email"), refund.tool("refund", requires_confirmation=True)]
        model = _by_step([calls("email"), calls("refund")], "Done")
        async with self.serve(self.agent(model, tools=tools, durable=True)) as runtime:
            paused = await runtime.run("Go", session="s")
            assert [run.pending for run in await runtime.paused("s")] == [paused.pending]
            approve = [call.id for call in paused.pending]
            result = await runtime.resume(paused.run_id, approve=approve)
            with pytest.raises(ConflictError):
                await runtime.resume(paused.run_id, approve=approve)
            again = await runtime.run("Go", session="s", run_id=paused.run_id)
        assert again.messages == result.messages
        assert (len(email.calls), len(refund.calls), len(model.requests)) == (1, 1, 2)


@dataclass
class _Spy:
    """A tool that notes its calls, waits for `hold`, and then returns or raises `outcome`."""

    outcome: object = "ok"
    hold: asyncio.Event | None = None
    calls: list[ToolContext] = field(default_factory=list)
    started: asyncio.Event = field(default_factory=asyncio.Event)
    ended: asyncio.Event = field(default_factory=asyncio.Event)

    def tool(self, name: str = "act", **flags: Any) -> Tool:
        return Tool(name, "Does something.", function=self._run, **flags)

    async def _run(self, _: Mapping[str, Any], context: ToolContext) -> object:
        self.calls.append(context)
        self.started.set()
        try:
            if self.hold:
                await self.hold.wait()
        finally:
            self.ended.set()
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome


class _Watcher:
    def __init__(self) -> None:
        self.seen: list[tuple[Event, RunInfo]] = []
        self.failed = asyncio.Event()
        self._loop = asyncio.get_running_loop()

    def on_event(self, event: Event, run: RunInfo, /) -> None:
        self.seen.append((event, run))
        if isinstance(event, RunFailed):
            self._loop.call_soon_threadsafe(self.failed.set)


def _by_step(*replies: Reply) -> ScriptedAdapter:
    """A model whose reply depends on how far the turn has come, so that any run can use it."""

    def reply(request: Request) -> Reply:
        roles = [message.role for message in reversed(request.messages)]
        return replies[roles[: roles.index("user")].count("assistant")]

    return ScriptedAdapter(reply)


def _results(messages: Sequence[Message]) -> list[ToolResult]:
    return [part for message in messages for part in message.parts if isinstance(part, ToolResult)]
