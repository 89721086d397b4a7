import os

import peer_agno
from agno.agent import Agent
from agno.db.in_memory import InMemoryDb
from agno.db.json import JsonDb
from agno.db.postgres import PostgresDb
from agno.db.redis import RedisDb
from agno.db.sqlite import SqliteDb
from agno.media import Image
from agno.models.message import Message

connect = peer_agno.connect
STORES = {
    "in memory": InMemoryDb,
    "files": lambda: JsonDb(db_path="sessions"),
    "SQLite": lambda: SqliteDb(db_file="sessions.db"),
    "Redis": lambda: RedisDb(db_url=os.environ["REDIS"]),
    "Postgres": lambda: PostgresDb(db_url=os.environ["POSTGRES"].replace(":", "+psycopg:", 1)),
}


def declare(function):
    return function


def store(kind):
    whole_history = {"add_history_to_context": True, "num_history_runs": 10**6}
    return {"db": STORES[kind](), **whole_history}


def build(model, tools=(), output=None, store=None):
    return Agent(model=model, tools=tools, output_schema=output, telemetry=False, **store or {})


def history(turns):
    messages = []
    for question, photo, answer in turns:
        images = [Image(content=photo, mime_type="image/png")] if photo else None
        messages.append(Message(role="user", content=question, images=images))
        messages.append(Message(role="assistant", content=answer))
    return messages


async def run(agent, history=None, session=None):
    task = [*history, Message(role="user", content="Go.")] if history else "Go."
    return (await agent.arun(task, session_id=session)).content


def run_sync(agent):
    return agent.run("Go.").content


async def stream(agent):
    return "".join([text async for text in peer_agno.stream(agent, "Go.")])


chat = stream  # It has no controller.
