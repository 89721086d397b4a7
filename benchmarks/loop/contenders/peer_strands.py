from _client import sdk_client
from strands import Agent, tool
from strands.agent.conversation_manager import NullConversationManager
from strands.models.openai import OpenAIModel

STATEFUL = True  # an Agent holds one conversation: each run gets its own, built outside the timing


def connect(url, name, options):
    return OpenAIModel(client=sdk_client(url, options), model_id=name)


def build(model, tools):
    return Agent(
        model=model,
        tools=[tool(f) for f in tools],
        callback_handler=None,
        conversation_manager=NullConversationManager(),
    )


async def stream(agent, prompt):
    async for event in agent.stream_async(prompt):
        if "data" in event:
            yield event["data"]
