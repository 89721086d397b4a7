from langchain.agents import create_agent
from langchain_core.messages import AIMessageChunk
from langchain_openai import ChatOpenAI


def connect(url, name, options):
    extra = {}
    if "aiohttp" in options:
        from openai import DefaultAioHttpClient

        extra["http_async_client"] = DefaultAioHttpClient()
    return ChatOpenAI(
        model=name, base_url=url, api_key="unused", max_retries=0, use_responses_api=False, **extra
    )


def build(model, tools):
    return create_agent(model, tools)


async def stream(agent, prompt):
    state = {"messages": [{"role": "user", "content": prompt}]}
    async for message, _ in agent.astream(state, {"recursion_limit": 600}, stream_mode="messages"):
        if isinstance(message, AIMessageChunk) and message.content:
            yield message.content
