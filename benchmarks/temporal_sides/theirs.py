import asyncio
import uuid

from temporalio import workflow

# Passing imports through the sandbox is what Temporal advises, and is this side's fastest way.
with workflow.unsafe.imports_passed_through():
    from harness import ADDRESS, serve
    from pydantic_ai.durable_exec.temporal import PydanticAIPlugin, PydanticAIWorkflow
    from temporalio.client import Client
    from temporalio.worker import Worker
    from their_agent import agent


@workflow.defn
class Adding(PydanticAIWorkflow):
    __pydantic_ai_agents__ = (agent,)

    @workflow.run
    async def run(self, task: str) -> int:
        return len((await agent.run(task)).all_messages()) // 2


async def main():
    client = await Client.connect(ADDRESS, plugins=[PydanticAIPlugin()])
    await serve(
        lambda: Worker(client, task_queue="peer", workflows=[Adding]),
        lambda: client.execute_workflow(Adding.run, "Add", id=uuid.uuid4().hex, task_queue="peer"),
    )


if __name__ == "__main__":
    asyncio.run(main())
