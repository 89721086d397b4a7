"""The library of pipelines to start from. Each is a pipeline file in `templates/`."""

from functools import cache
from pathlib import Path

from agentskit.flow import load

from ._schemas import Template

_EXAMPLE_INPUTS = {
    "article": "Why small teams should write down their decisions",
    "code-review": 'def find(db, name):\n    return db.execute(f"SELECT * FROM t WHERE n={name}")',
    "support-triage": "I was charged twice for my January subscription. Can you fix it?",
    "decision-brief": "Should a team of five split its monolith into services this year?",
    "approved-announcement": "Version 2.0 ships on Monday, with offline mode and faster search.",
    "meeting-notes": (
        "Design: the new checkout is ready to test. Support: refunds still take five days. "
        "We agreed to launch on the 14th. Engineering will add the refund button by Friday."
    ),
    "quality-gate": "Explain what a database index is to someone who has never programmed.",
}


@cache
def templates() -> list[Template]:
    """Every template. None names a model, tool or skill, so each runs on any server."""
    found = []
    for id, example in _EXAMPLE_INPUTS.items():
        pipeline = load(Path(__file__).with_name("templates") / f"{id}.yaml")
        about = {"name": pipeline.name, "description": pipeline.description}
        found.append(Template(id=id, example_input=example, pipeline=pipeline, **about))
    return found
