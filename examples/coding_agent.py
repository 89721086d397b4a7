"""Works on the code in the current folder, and asks before each shell command.

python examples/coding_agent.py anthropic:claude-sonnet-5-6 "Make the failing test pass"
"""

import sys

from agentskit.adapters import adapter_for
from agentskit.runtime import Agent
from agentskit.tools import filesystem, shell

model, task = sys.argv[1:]
agent = Agent(
    adapter_for(model),
    system_prompt="Read the code before you change it. Make small edits, then run the tests.",
    tools=[filesystem(".", write=True), shell()],
    on_confirm=lambda call: input(f"Run {call.arguments['command']!r}? [y/N] ") == "y",
    max_steps=100,
)
print(agent.run_sync(task).content)
