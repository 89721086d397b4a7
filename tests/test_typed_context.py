"""mypy and pyright report exactly the lines of a program that end in `# error`."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

SOURCES = [str(path) for path in sorted(Path(__file__).parents[1].glob("packages/*/src"))]
PROGRAM = """
from dataclasses import dataclass
from typing import Any, assert_type

from agentskit.core import Adapter, Done, Request, Runtime, ToolCall, ToolContext, ToolResult
from agentskit.runtime import Agent, CallModel, CallTool, Guard
from agentskit.tools import tool

@dataclass
class User:
    name: str

class Admin(User): ...

@dataclass
class Tenant:
    id: int

@tool
def first(caller: ToolContext[User], city: str) -> str:
    return caller.context.name

@tool(retry_safe=True)
async def last(city: str, days: int, caller: ToolContext[User]) -> str:
    return caller.context.nmae  # error

@tool
def plain(city: str) -> str:
    return city

@tool
def untyped(caller: ToolContext) -> str:
    return str(caller.context.anything)

def create_prompt(user: User) -> str:
    return user.name

def check_text(text: str, user: User) -> None: ...

def check_output(output: int, user: User) -> None: ...

class WrapModel:
    async def wrap_model_call(self, request: Request, user: User, call_next: CallModel) -> Done:
        return await call_next(request)

class WrapTool:
    async def wrap_tool_call(self, call: ToolCall, user: User, call_next: CallTool) -> ToolResult:
        return await call_next(call)

class Bank:
    @tool
    def pay(self, cents: int, caller: ToolContext[User]) -> None: ...

def serve(runtime: Runtime[int]) -> None: ...

@tool
def ban(caller: ToolContext[Admin]) -> None: ...

def check_anything(text: str, context: Any) -> None: ...

def check_admin(text: str, admin: Admin) -> None: ...

async def main(model: Adapter) -> None:
    agent = Agent(
        model,
        context_type=User,
        output_type=int,
        system_prompt=create_prompt,
        tools=[first, last, plain, untyped],
        guards=[Guard(input=check_text, result=check_text)],
        middleware=[WrapModel(), WrapTool()],
        output_validator=check_output,
    )
    assert_type(agent, Agent[int, User])
    guard = Guard(input=check_anything)
    assert_type(Agent(model, context_type=User, tools=[plain], guards=[guard]), Agent[str, User])
    assert_type((await agent.run("Hi", context=User("Ada"), session="s")).output, int)
    await agent.resume("run", context=Admin("Ada"), approve=["1"], arguments={"1": {}})
    async with agent.stream("Hi", context=User("Ada")) as events:
        async for output in events.iter_partial_outputs():
            assert_type(output, int)
    serve(agent)
    assert_type(first(ToolContext(User("Ada")), city="Porto"), str)
    Agent(model, context_type=Admin, tools=[first, ban], system_prompt=create_prompt)
    guards = [Guard(input=check_text)]
    Agent(model, context_type=Admin, guards=[*guards, Guard(input=check_admin)])
    assert_type(Agent(model, tools=[plain, untyped]).run_sync("Hi").output, str)
    Agent(model).run_sync("Hi", context=object())
    untyped_agent = Agent(model, name="faq", handoffs=["triage"])
    triage = Agent(model, context_type=Admin, handoffs=[agent, untyped_agent, "other"])
    assert_type(triage, Agent[str, Admin])
    router: Agent[str | int, User] = Agent(model, context_type=User, handoffs=[agent])

    await agent.run("Hi")  # error
    await agent.run("Hi", context=Tenant(1))  # error
    await agent.run("Hi", contxt=User("Ada"))  # error
    await agent.resume("run")  # error
    agent.stream("Hi")  # error
    agent.run_sync("Hi", context=None)  # error
    Agent(model, context_type=Tenant, tools=[first])  # error
    Agent(model, context_type=Tenant, handoffs=[agent])  # error
    Agent(model, context_type=Tenant, tools=[Bank().pay])  # error
    Agent(model, context_type=Tenant, tools=[plain, last])  # error
    Agent(model, context_type=Tenant, system_prompt=create_prompt)  # error
    Agent(model, context_type=User, system_prompt=lambda user: user.nmae)  # error
    Agent(model, context_type=Tenant, guards=[Guard(input=check_text)])  # error
    Agent(model, context_type=Tenant, middleware=[WrapModel()])  # error
    Agent(model, context_type=Tenant, middleware=[WrapTool()])  # error
    Agent(model, context_type=Tenant, output_type=int, output_validator=check_output)  # error
"""


def run_module(directory, *arguments):
    env = os.environ | {"MYPYPATH": os.pathsep.join(SOURCES), "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
    command = [sys.executable, "-m", *arguments, "program.py"]
    return subprocess.run(command, cwd=directory, env=env, capture_output=True, text=True).stdout


def run_mypy(directory):
    output = run_module(directory, "mypy", "--strict", "--follow-imports=silent")
    return {int(line) for line in re.findall(r"^program.py:(\d+): error", output, re.M)}, output


def run_pyright(directory):
    (directory / "pyrightconfig.json").write_text(json.dumps({"extraPaths": SOURCES}))
    output = run_module(directory, "pyright", "--pythonpath", sys.executable)
    return {int(line) for line in re.findall(r"program.py:(\d+):\d+ - error", output)}, output


@pytest.mark.parametrize("run_checker", [run_mypy, run_pyright])
def test_checker_finds_each_wrong_context_and_nothing_else(run_checker, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    lines = enumerate(PROGRAM.splitlines(), 1)
    reported, output = run_checker(tmp_path)
    assert reported == {number for number, line in lines if line.endswith("# error")}, output
