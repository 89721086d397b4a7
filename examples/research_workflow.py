"""Researches a topic in parallel, then revises a report until a reviewer accepts it.

Kill it at any point and give the same command again: it continues once the lease has expired, and
repeats nothing that had finished. Set TAVILY_API_KEY, BRAVE_API_KEY or SEARXNG_BASE_URL.

AGENTSKIT_MODEL=anthropic:claude-sonnet-5-6 python examples/research_workflow.py "Tidal power"
"""

import asyncio
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from agentskit.adapters import adapter_for
from agentskit.memory import SQLiteJournal
from agentskit.runtime import Agent, Limits, Worker, WorkflowContext, step, workflow
from agentskit.tools import fetch, web_search

MAX_QUESTIONS = 5
MAX_REVISIONS = 3


@dataclass
class Plan:
    """The questions that a report must answer."""

    questions: list[str]


@dataclass
class Review:
    """What must change in a draft. With no objections it is accepted."""

    objections: list[str]


model = adapter_for(os.environ["AGENTSKIT_MODEL"])
planner = Agent(
    model, name="planner", system_prompt="Split the topic into questions.", output_type=Plan
)
researcher = Agent(
    model,
    name="researcher",
    system_prompt="Answer from the web, with the URL behind each claim.",
    tools=[web_search(), fetch()],
)
writer = Agent(model, name="writer", system_prompt="Write a short report from these notes.")
reviewer = Agent(
    model, name="reviewer", system_prompt="List unsupported claims.", output_type=Review
)


@step(retry_safe=True)
def save_report(text: str) -> Path:
    """Write the report. Writing it twice does no harm."""
    path = Path("report.md")
    path.write_text(text, encoding="utf-8")
    return path


@workflow(journal=SQLiteJournal("research.db"), limits=Limits(tokens=500_000))
async def research(run: WorkflowContext, topic: str) -> Path:
    """Plan, research each question concurrently, then write and review in a loop."""
    plan = (await run.run_agent("plan", planner, topic)).output
    answers = await asyncio.gather(
        *(
            run.run_agent(f"question/{index}", researcher, question)
            for index, question in enumerate(plan.questions[:MAX_QUESTIONS])
        )
    )
    notes = "\n\n".join([topic, *(answer.content for answer in answers)])
    draft = (await run.run_agent("draft", writer, notes)).content
    for index in range(MAX_REVISIONS):
        review = (await run.run_agent(f"review/{index}", reviewer, f"{notes}\n\n{draft}")).output
        if not review.objections:
            break
        task = f"{notes}\n\nDraft:\n{draft}\n\nCorrect this:\n" + "\n".join(review.objections)
        draft = (await run.run_agent(f"revision/{index}", writer, task)).content
    return await run.run_step("save", save_report, draft)


async def main(topic: str) -> None:
    """Start the topic's run unless it exists, and wait for it."""
    async with Worker([research]):
        result = await research.wait_for_result(await research.submit_task(topic, run_id=topic))
    print(f"Wrote {result.output}, using {result.usage.total_tokens:,} tokens.")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
