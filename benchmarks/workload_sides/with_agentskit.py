import os

import ours

from agentskit import memory
from agentskit.adapters import adapter_for
from agentskit.core import ChatController, Image, Message
from agentskit.runtime import Agent, Limits
from agentskit.tools import tool

declare = tool
UNCUT = Limits(result_chars=10**7)  # as peers send them
STORES = {
    "in memory": memory.InMemoryMemory,
    "files": lambda: memory.FileMemory("sessions"),
    "SQLite": lambda: memory.SQLiteMemory("sessions.db"),
    "Redis": lambda: memory.RedisMemory(os.environ["REDIS"]),
    "Postgres": lambda: memory.PostgresMemory(os.environ["POSTGRES"]),
}


def connect(url, name, options):
    profile = {"non_streaming": False} if "gateway" in options else None
    return adapter_for(f"openai-chat:{name}", base_url=url, api_key="unused", profile=profile)


def store(kind):
    return STORES[kind]()


def build(model, tools=(), output=str, store=None):
    return Agent(model, tools=tools, output_type=output, memory=store, limits=UNCUT)


def history(turns):
    messages = []
    for question, photo, answer in turns:
        messages.append(Message.user(question, *([Image(photo)] if photo else [])))
        messages.append(Message.assistant(answer))
    return messages


async def run(agent, **options):
    return (await agent.run("Go.", **options)).output


def run_sync(agent):
    return agent.run_sync("Go.").output


async def stream(agent):
    return "".join([text async for text in ours.stream(agent, "Go.")])


async def chat(agent):
    controller = ChatController(agent)
    controller.subscribe(lambda state: state.text)
    await controller.send("Go.")
    return controller.state.messages[-1].text
