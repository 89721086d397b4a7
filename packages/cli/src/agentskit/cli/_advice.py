"""Remedies, in the terms of someone at the command line."""

import re

# Each finishes the job in one go: pip must be given every sibling, and some need an extra.
_INSTALL = {
    "a2a": './packages/a2a "./packages/web[serve]"',
    "builder": "./packages/*",
    "eval": "./packages/eval ./packages/observability",
    "rag": './packages/rag "./packages/cli[docs]"',
    "temporal": './packages/flow "./packages/temporal[redis]"',
    "tui": './packages/observability ./packages/tui "./packages/cli[chat]"',
    "web": '"./packages/web[serve]"',
}


def install_command(package: str) -> str:
    """What to run in a clone, so that the command can use `agentskit-<package>`."""
    return f"pip install {_INSTALL.get(package, f'./packages/{package}')}"


def without_keywords(message: str) -> str:
    """An adapter's message, whose `api_key=` is here a variable that only --base-url reads."""
    return (
        message.replace(", or pass api_key=", "")
        .replace("pass api_key=", "set AGENTSKIT_API_KEY")
        .replace("api_key=", "AGENTSKIT_API_KEY")
    )


def with_resume_flags(message: str) -> str:
    """A refusal to resume without the run's options, of which only `context=` has a flag."""
    cause, refused, _ = message.partition("Give that again to go on")
    if not refused:
        return message
    only_context = re.search(r"was given context=[,.]", cause)
    flags = "Pass --context MODULE:NAME or, to `agentskit runs`, --load-context"
    remedy = flags if only_context else "Resume it from Python, with that"
    return f"{cause}{remedy}; the run is unchanged."
