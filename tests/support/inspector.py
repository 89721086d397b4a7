"""An application with an agent, a workflow and a pipeline, and a client of its inspector."""

import asyncio
from contextlib import aclosing, asynccontextmanager

from starlette.applications import Starlette
from starlette.routing import Mount

from agentskit.builder import InspectorApp
from agentskit.core import OutcomeUnknown
from agentskit.flow import Flow, loads
from agentskit.runtime import Agent, Blocked, Guard, workflow
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool

from .web import serving

PREFIX = "/admin/runs"
LARGE_ID = 2**60 + 1  # JavaScript cannot represent it.
PIPELINE = """
id: announce
nodes: [{id: draft, systemPrompt: Draft it.}, {id: review, kind: approval}]
edges: [{source: draft, target: review}]
"""


def reject_spam(text, context):
    if text == "spam":
        raise Blocked("That is spam.")


class Shop:
    """The first word of an agent's task selects its first reply. It then repeats its last input."""

    def __init__(self, journal):
        self.journal, self.effects, self.release = journal, [], asyncio.Event()

        async def reverse_refund(order: int, note: str):
            self.effects.append(("reversed", order))

        @tool(requires_confirmation=True, undo=reverse_refund)
        async def refund(order: int, note: str) -> str:
            """Refund an order."""
            self.effects.append(("refunded", order, note))
            return "Refunded."

        @tool
        async def ship() -> str:
            """Ship the order."""
            self.effects.append("shipped")
            raise OutcomeUnknown("The carrier did not answer.")

        async def create_reply(request):
            if len(request.messages) > 1:
                return "".join(part.text for part in request.messages[-1].parts)
            word, _, rest = request.messages[0].text.partition(" ")
            if word == "hold":
                await self.release.wait()
            return {
                "refund": calls("refund", order=LARGE_ID, note=rest),
                "hold": calls("refund", order=1, note=rest),
                "ship": calls("ship"),
                "delegate": calls("delegate_clerk", task=rest),
            }.get(word, f"Re: {request.messages[0].text}")

        model = ScriptedAdapter(create_reply)
        clerk = Agent(model, name="clerk", tools=[refund])
        self.agent = Agent(
            model,
            name="support",
            tools=[refund, ship],
            delegates=[clerk],
            guards=[Guard(input=reject_spam)],
            journal=journal,
        )

        async def count_words(text: str) -> int:
            return len(text.split())

        @workflow(journal=journal)
        async def report(run, topic: str) -> str:
            await run.run_step("count", count_words, topic)
            await run.run_agent("outline", clerk, topic)
            await run.request_approval("publish", "Publish it?")
            return str(
                await run.wait_for_signal("feedback", timeout=3600 if topic == "refund" else None)
            )

        self.workflow = report
        self.flow = Flow(loads(PIPELINE), lambda _: clerk, journal=journal)
        self.runtimes = [self.agent, self.workflow, self.flow]


class InspectorClient:
    def __init__(self, http):
        self.http, self.url = http, f"{http.url}{PREFIX}/"

    async def get(self, path, code=200, headers=None, **query):
        response = await self.http.get(f"{PREFIX}/api/{path}", params=query, headers=headers)
        assert response.status_code == code, response.text
        return response.json()

    async def post(self, path, run_id, status=200, headers=None, **body):
        body = {"runId": run_id, **body}
        response = await self.http.post(f"{PREFIX}/api/{path}", json=body, headers=headers)
        assert response.status_code == status, response.text
        return response.json() if path != "export" or status != 200 else response.content

    async def decide_call(self, run_id, kind, value=None, status=200):
        """Decide on the run's only pending call."""
        [call] = (await self.get("run", id=run_id))["pending"]
        decision = {"callId": call["id"], "digest": call["digest"], "kind": kind, "value": value}
        return await self.post("resume", run_id, status, decisions=[decision])

    async def list_rows(self, run_id):
        rows = (await self.get("run", id=run_id))["rows"]
        return [(row["key"], row["kind"], row["name"], row["status"]) for row in rows]

    async def list_ids(self, path="runs", **query):
        return [run["id"] for run in (await self.get(path, **query))["items"]]


@asynccontextmanager
async def serve_inspector(journal, runtimes=(), **options):
    """The inspector, mounted under `PREFIX` in another app. A reply costs a cent a token."""
    options.setdefault("pricing", lambda _, usage: usage.total_tokens / 100)
    async with (
        aclosing(InspectorApp(journal, runtimes, **options)) as inspector,
        serving(Starlette(routes=[Mount(PREFIX, inspector)])) as http,
    ):
        yield InspectorClient(http)
