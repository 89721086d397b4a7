"""A supervisor splits a job among specialists, who work in parallel under one token limit.

python examples/supervisor.py "A launch note for our new teapot"
"""

import os
import sys

from agentskit.adapters import adapter_for, default_model
from agentskit.runtime import Agent, Limits

model = adapter_for(os.environ.get("AGENTSKIT_MODEL") or default_model() or "local")

writer = Agent(model, name="writer", description="Drafts text.", system_prompt="Write plainly.")
critic = Agent(model, name="critic", description="Finds flaws.", system_prompt="List the flaws.")
supervisor = Agent(
    model,
    system_prompt="Have the writer draft and the critic review, then give the final text.",
    delegates=[writer, critic],
    limits=Limits(tokens=50_000),
)

if __name__ == "__main__":
    print(supervisor.run_sync(sys.argv[1]).content)
