"""Answering an agent's `ask_user` calls at the terminal."""

from collections.abc import Awaitable, Callable
from typing import Any

import click

from agentskit.core import PendingCall, RunResult, RunStream, Runtime, ToolFinished
from agentskit.core.loop import Turn
from agentskit.core.steps import result_of

from ._prompts import has_terminal, read_line
from ._terminal import inert, one_line


async def answer_questions(
    agent: Runtime[Any],
    result: RunResult[Any],
    approver: Callable[[PendingCall], Awaitable[bool | str]],
) -> RunStream[Any] | None:
    """The continuation of `result` with the user's answers, or `None` if there is none."""
    questions = [
        call
        for call in result.pending
        if (call.name, call.reason) == ("ask_user", "external") and "question" in call.arguments
    ]
    if not questions or not has_terminal():
        return None
    is_resumable = getattr(agent, "journal", True) is not None
    turn = Turn(result.run_id, list(result.messages))
    open_calls = {call.id: call for call in turn.open_calls()}
    if not is_resumable and open_calls.keys() != {call.id for call in questions}:
        return None
    answers: dict[str, str] = {}
    for call in questions:
        if (answer := await _read_answer(call)) is None:
            return None
        answers[call.id] = answer
    if is_resumable:
        return agent.resume_stream(result.run_id, results=answers)
    # Without a journal, a new run starts from the messages so far.
    for call_id, answer in answers.items():
        turn.apply(ToolFinished(result_of(open_calls[call_id], answer)))
    return agent.stream(turn.messages, approver=approver)


async def _read_answer(call: PendingCall) -> str | None:
    choices = {str(n): str(text) for n, text in enumerate(call.arguments.get("choices") or (), 1)}
    is_numbered = not any(
        choice.isdigit() for choice in choices.values()
    )  # "2" must be unambiguous.
    click.echo(inert(str(call.arguments["question"])), err=True)
    for number, choice in choices.items():
        click.echo(f"  {f'{number}.' if is_numbered else '-'} {one_line(choice)}", err=True)
    while (answer := await read_line("Answer: ")) == "":
        pass
    return choices.get(answer, answer) if answer and is_numbered else answer
