"""Answers a question from the web. Set TAVILY_API_KEY, BRAVE_API_KEY or SEARXNG_BASE_URL.

python examples/research_agent.py anthropic:claude-sonnet-5-6 "What is new in SQLite?"
"""

import sys

from agentskit.adapters import adapter_for
from agentskit.runtime import Agent
from agentskit.tools import fetch, web_search

model, question = sys.argv[1:]
agent = Agent(
    adapter_for(model),
    system_prompt="Search, read the best sources, and answer with the URL behind each claim.",
    tools=[web_search(), fetch()],
)
print(agent.run_sync(question).content)
