"""A real model behind a real server, in the four dialects that Ollama serves."""

from itertools import pairwise

import pytest
from pydantic import BaseModel

from agentskit.adapters import adapter_for
from agentskit.core import (
    BadRequestError,
    ContextOverflowError,
    Image,
    Message,
    ModelSettings,
    Request,
    TextDelta,
)
from agentskit.runtime import Agent
from agentskit.tools import tool
from support.adapters import collect_chunks
from support.images import encode_image
from support.ollama import DEFAULT_WINDOW_MODEL, MODEL, ollama  # noqa: F401

pytestmark = pytest.mark.live
PROVIDERS = ["ollama", "openai-chat", "openai", "anthropic"]
STEADY = ModelSettings(temperature=0, max_tokens=80)


@pytest.fixture
def connect(ollama):  # noqa: F811
    def create_adapter(provider, name=MODEL):
        # A busy CPU is slow to read a prompt. The profile keeps `run` non-streaming, as by default.
        options = {"idle_timeout": 1500, "profile": {"non_streaming": True}}
        return adapter_for(f"{provider}:{name}", base_url=f"{ollama.origin}/v1", **options)

    return create_adapter


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_an_agent_calls_a_tool_and_answers_from_its_result(connect, provider):
    asked = []

    @tool
    def get_temperature(city: str) -> str:
        """Get the current temperature in a city."""
        asked.append(city)
        return "17 degrees"

    agent = Agent(connect(provider), tools=[get_temperature], settings=STEADY, max_steps=3)
    async with agent.stream("What is the temperature in Oslo?") as events:
        deltas = [event.text async for event in events if isinstance(event, TextDelta)]
        result = await events.result()

    assert asked == ["Oslo"]
    assert "17" in result.content
    assert len(deltas) > 1
    assert result.usage.input_tokens > result.usage.output_tokens > 0

    non_streamed = await agent.run("What is the temperature in Oslo?")
    assert asked == ["Oslo"] * 2
    assert "17" in non_streamed.content
    assert non_streamed.usage.input_tokens > non_streamed.usage.output_tokens > 0


@pytest.mark.parametrize(("first", "second"), list(pairwise([*PROVIDERS, PROVIDERS[0]])))
async def test_a_conversation_goes_on_in_another_dialect(connect, first, second):
    history = [Message.user("My dog is called Biscuit."), Message.assistant("What a fine name.")]
    for provider in (first, second):
        agent = Agent(connect(provider), settings=STEADY)
        result = await agent.run("What is my dog called?", history=history)
        assert "Biscuit" in result.content
        history += result.messages


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_an_answer_follows_its_schema(connect, provider):
    class Person(BaseModel):
        name: str
        age: int

    agent = Agent(connect(provider), output_type=Person, settings=STEADY, max_steps=3)
    result = await agent.run("Ada is 36 years old. Give her name and age.")
    assert result.output == Person(name="Ada", age=36)


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_an_unknown_model_is_named(connect, provider):
    with pytest.raises(BadRequestError, match=r"no-such-model.*Check the model's name"):
        await Agent(connect(provider, "no-such-model")).run("Hello")


def build_long_request(word_count):
    messages = [
        Message.user("My dog is called Biscuit. " + "word " * word_count),
        Message.assistant("Noted."),
        Message.user("What is my dog called?"),
    ]
    return Request(messages, settings=ModelSettings(temperature=0, max_tokens=20))


async def test_compatible_api_silently_drops_a_long_message(connect):
    """This is why the `ollama` provider uses the native API."""
    adapter = connect("openai-chat", DEFAULT_WINDOW_MODEL)
    *_, done = await collect_chunks(adapter, build_long_request(4200))
    assert done.usage.input_tokens < 100


async def test_prompt_over_the_default_window_is_read_completely(connect):
    adapter = connect("ollama", DEFAULT_WINDOW_MODEL)
    *_, done = await collect_chunks(adapter, build_long_request(4200))
    assert done.usage.input_tokens > 4200
    assert adapter.context_window == 8192


@pytest.mark.parametrize(("model", "window"), [(MODEL, 2048), (DEFAULT_WINDOW_MODEL, 8192)])
async def test_prompt_over_the_model_window_is_an_overflow(connect, model, window):
    adapter = connect("ollama", model)
    [failed] = await collect_chunks(adapter, build_long_request(window))
    assert (type(failed.error), adapter.context_window) == (ContextOverflowError, window)


async def test_image_for_a_text_model_does_not_end_the_run(connect, caplog):
    task = Message.user("Say hello.", Image(encode_image("PNG")))
    result = await Agent(connect("ollama"), settings=STEADY).run(task)
    assert result.content
    assert "does not accept images" in caplog.text
