from _client import sdk_client
from agno.agent import Agent
from agno.models.openai import OpenAIChat
from agno.run.agent import RunContentEvent


def connect(url, name, options):
    return OpenAIChat(
        id=name, base_url=url, api_key="unused", async_client=sdk_client(url, options)
    )


def build(model, tools):
    return Agent(model=model, tools=tools, telemetry=False)


async def stream(agent, prompt):
    async for event in agent.arun(prompt, stream=True):
        if isinstance(event, RunContentEvent) and event.content:
            yield event.content
