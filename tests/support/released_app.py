"""The application whose runs are stored in tests/fixtures/released. It uses public names only."""

import asyncio
import os
import re

from agentskit.core import ChatController, ServerError, Tool, ToolCall, ToolContext
from agentskit.flow import Catalog, Edge, Flow, Node, Pipeline
from agentskit.runtime import Agent, ContextWindow
from agentskit.sandbox import code_mode
from agentskit.testing import ScriptedAdapter
from agentskit.tools import tool

CRASH_EXIT_CODE = 77
SCRIPT = "[await reserve(), await reserve(), await refund(), await notify()]"

# The tools that the model calls, one per step, by system prompt. It then answers.
TOOL_SEQUENCES = {
    "approval": ["reserve", "refund", "notify"],
    "external": ["reserve", "ask_warehouse", "notify"],
    "unsafe": ["reserve", "charge", "notify"],
    "retry_safe": ["reserve", "charge_idempotently", "notify"],
    "ungated": ["reserve", "notify"],
    "compacted": ["read_report", "read_report", "read_report", "refund", "notify"],
    "code_mode": ["run_script"],
    "supervisor": ["reserve", "delegate_manager", "notify"],
    "manager": ["delegate_approval"],
}
TOOL_ARGUMENTS = {
    "run_script": {"code": SCRIPT},
    "delegate_manager": {"task": "Handle order 7"},
    "delegate_approval": {"task": "Refund order 7"},
}


class Application:
    """Records each model call and effect. `faults` maps a tool, function or step to a fault."""

    def __init__(self, journal=None, memory=None, faults=None):
        self.journal, self.memory, self.faults = journal, memory, faults or {}
        self.model_calls, self.effects = [], []
        self.blocked = asyncio.Event()
        self.model = ScriptedAdapter(self.generate_reply)
        self.summariser = ScriptedAdapter(lambda request: "Reports were read.")
        self.tools = [
            self.create_tool("reserve"),
            self.create_tool("refund", requires_confirmation=True),
            self.create_tool("notify"),
            self.create_tool("charge"),
            self.create_tool("charge_idempotently", retry_safe=True),
            self.create_tool("read_report", padding=" row" * 300),
        ]

    async def inject_fault(self, name):
        match self.faults.get(name):
            case "crash":
                os._exit(CRASH_EXIT_CODE)
            case "error":
                raise ServerError("The provider is unavailable.", 503)
            case "block":
                self.blocked.set()
                await asyncio.Event().wait()

    async def generate_reply(self, request):
        name, last_part = request.system.split()[0], request.messages[-1].parts[-1]
        previous_id = getattr(last_part, "call_id", "call_0")
        step = int(re.match(r"call_(\d+)", previous_id)[1]) + 1
        self.model_calls.append(f"{name} {step}")
        await self.inject_fault(f"{name} {step}")
        if step > len(TOOL_SEQUENCES[name]):
            return f"{name} finished: {last_part.text}"
        tool_name = TOOL_SEQUENCES[name][step - 1]
        return ToolCall(f"call_{step}", tool_name, TOOL_ARGUMENTS.get(tool_name, {}))

    def create_tool(self, name, padding="", **options):
        async def record_effect(context: ToolContext) -> str:
            self.effects.append((name, context.run_id, context.call_id, context.idempotency_key))
            await self.inject_fault(name)
            return f"{name} ok{padding}"

        return tool(name=name, **options)(record_effect)

    def create_agent(self, name, **options):
        options["tools"] = [*self.tools, Tool("ask_warehouse")]
        match name:
            case "compacted":
                options["context_window"] = ContextWindow(tokens=1200, summariser=self.summariser)
            case "code_mode":
                options["tools"] = [code_mode(self.tools)]
            case "supervisor":
                options["delegates"] = [self.create_delegate("manager")]
        options = {"journal": self.journal, "memory": self.memory} | options
        return Agent(self.model, name=name, system_prompt=name, **options)

    def create_delegate(self, name):
        delegates = [self.create_delegate("approval")] if name == "manager" else []
        return self.create_agent(
            name, description="Handles orders.", delegates=delegates, journal=None, memory=None
        )

    def create_chat(self, name):
        agent = self.create_agent(name, memory=None)
        return ChatController(agent, memory=self.memory, session="customer")

    def create_catalog(self):
        return Catalog([self.model], self.tools)

    def create_flow(self):
        """`prepare`, then the branches `agent`, `review` and `ship`, which join in `archive`."""

        async def record_node(task):
            self.effects.append((task.node.id, task.run_id))
            await self.inject_fault(task.node.id)
            return f"{task.node.id}({task.text})"

        branches = [
            Node(id="agent", system_prompt="approval", tools=["reserve", "refund", "notify"]),
            Node(id="review", kind="approval", system_prompt="Is this ready?"),
            Node(id="ship", kind="function", function="record"),
        ]
        pipeline = Pipeline(
            name="Orders",
            nodes=[
                Node(id="prepare", kind="function", function="record"),
                *branches,
                Node(id="archive", kind="function", function="record"),
            ],
            edges=[Edge(source="prepare", target=node.id) for node in branches]
            + [Edge(source=node.id, target="archive") for node in branches],
        )
        agents = self.create_catalog().agents(pipeline, Agent, journal=self.journal)
        return Flow(pipeline, agents, functions={"record": record_node}, journal=self.journal)
