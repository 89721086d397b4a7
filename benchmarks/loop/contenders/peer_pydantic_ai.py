from _client import sdk_client
from pydantic_ai import Agent
from pydantic_ai.messages import PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.usage import UsageLimits


def connect(url, name, options):
    global stream
    stream = run_stream if "run_stream" in options else iterate
    return OpenAIChatModel(name, provider=OpenAIProvider(openai_client=sdk_client(url, options)))


def build(model, tools):
    return Agent(model, tools=tools)


async def run_stream(agent, prompt):
    async with agent.run_stream(prompt, usage_limits=UsageLimits(request_limit=300)) as result:
        async for text in result.stream_text(delta=True, debounce_by=None):
            yield text


async def iterate(agent, prompt):
    async with agent.iter(prompt, usage_limits=UsageLimits(request_limit=300)) as run:
        async for node in run:
            if Agent.is_model_request_node(node):
                async with node.stream(run.ctx) as events:
                    async for event in events:
                        if isinstance(event, PartDeltaEvent) and isinstance(
                            event.delta, TextPartDelta
                        ):
                            yield event.delta.content_delta
                        elif isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
                            yield event.part.content
