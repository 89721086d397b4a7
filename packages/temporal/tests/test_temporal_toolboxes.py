import pandas as pd
import pytest

from agentskit.core import Document
from agentskit.memory import InMemoryMemory, InMemoryVectors
from agentskit.rag import Index, UserMemory
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import ToolSearch, create_ask_user_tool, tool
from support.documents import WordEmbedder

SEATS = pd.DataFrame({"row": range(100)})


@pytest.mark.parametrize(
    ("answer", "expected"), [("Aisle", "Aisle"), (SEATS, SEATS.to_csv())], ids=["text", "table"]
)
async def test_a_question_pauses_the_run_until_it_is_answered(serve, answer, expected):
    model = ScriptedAdapter([calls("ask_user", question="Which seat?"), "Booked."])
    async with serve(Agent(model, tools=[create_ask_user_tool()])) as runtime:
        paused = await runtime.run("Book a seat")
        result = await runtime.resume(paused.run_id, results={paused.pending[0].id: answer})
    assert (result.messages[-2].parts[0].text, result.content) == (expected, "Booked.")


async def test_a_deferred_tool_is_found_validated_and_approved(serve):
    @tool(requires_confirmation=True)
    def refund(order: int) -> str:
        return f"Refunded {order}."

    refunds = [calls("call_tool", name="refund", arguments={"order": n}) for n in ("x", 7)]
    model = ScriptedAdapter([calls("search_tools", query="refund"), *refunds, "Done."])
    async with serve(Agent(model, tools=ToolSearch([refund]))) as runtime:
        paused = await runtime.run("Refund order 7")
        [call] = paused.pending
        assert (call.name, call.arguments) == ("refund", {"order": 7})
        result = await runtime.resume(paused.run_id, approve=[call.id])
    matches, invalid, refunded = (message.parts[0] for message in result.messages[2::2])
    assert ('"refund"' in matches.text, invalid.is_error, refunded.text) == (
        True,
        True,
        "Refunded 7.",
    )
    assert {len(request.tools) for request in model.requests} == {2}


async def test_a_fact_is_recalled_for_its_user_only(serve, connect):
    memory = UserMemory(Index(InMemoryVectors(), WordEmbedder()), get_user_id=lambda user: user)
    model = ScriptedAdapter([calls("save_memory", fact="Lives in Oslo."), "Ok", "Ok", "Ok"])
    temporal = connect(identify=lambda user: user)
    async with serve(Agent(model, tools=[memory], retriever=memory), temporal) as runtime:
        await runtime.run("I live in Oslo", context="ada")
        results = [await runtime.run("Where?", context=user) for user in ("ada", "bob")]
    assert [[fact.content for fact in each.sources] for each in results] == [["Lives in Oslo."], []]


async def test_earlier_sources_are_retrieved_again_with_each_turns_context(serve, connect):
    class Retriever:
        async def retrieve(self, query, /, *, context=None, **_):
            return [Document("1", f"{context}'s passage on {query}", "a.md")]

    model = ScriptedAdapter(lambda _: "Ok")
    agent = Agent(model, retriever=Retriever(), memory=InMemoryMemory())
    async with serve(agent, connect(identify=lambda user: user)) as runtime:
        for task, user in [("a", "ada"), ("b", "ada"), ("c", "ada"), ("d", "bob")]:
            await runtime.run(task, session="s", context=user)
    passage_counts = [repr(request.messages).count("s passage") for request in model.requests]
    assert passage_counts == [1, 2, 3, 1]
