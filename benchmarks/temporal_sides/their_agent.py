from harness import MODEL, STEPS, URL
from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.durable_exec.temporal import TemporalDurability
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def reply(messages, _):
    more = len(messages) // 2 < STEPS - 1
    return ModelResponse([ToolCallPart("add", {"a": 1, "b": 2}) if more else TextPart("Done")])


if URL:
    model = OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=URL, api_key="none"))
else:
    model = FunctionModel(reply)
agent = Agent(model, name="adder", tools=[add], capabilities=[TemporalDurability()])
