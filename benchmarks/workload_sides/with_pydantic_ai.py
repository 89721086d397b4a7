import peer_pydantic_ai
from pydantic_ai import Agent, BinaryContent, NativeOutput, Tool
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, UserPromptPart

connect, declare = peer_pydantic_ai.connect, Tool


def build(model, tools=(), output=None):
    return Agent(model, tools=tools, output_type=NativeOutput(output) if output else str)


def history(turns):
    messages = []
    for question, photo, answer in turns:
        content = [question, BinaryContent(photo, media_type="image/png")] if photo else question
        messages += [ModelRequest([UserPromptPart(content)]), ModelResponse([TextPart(answer)])]
    return messages


async def run(agent, history=None):
    return (await agent.run("Go.", message_history=history)).output


def run_sync(agent):
    return agent.run_sync("Go.").output


async def stream(agent):
    return "".join([text async for text in peer_pydantic_ai.stream(agent, "Go.")])


chat = stream  # It has no controller.
