"""Finds the agents and workflows that a workflow's function may run as children."""

from collections.abc import Sequence
from typing import Any

from agentskit.runtime import Workflow
from agentskit.runtime.durable import Program, RunManager, get_program
from agentskit.runtime.remote import iter_referenced


def find_children(workflow: Workflow[Any], served: Sequence[Any]) -> dict[str, Program]:
    """Each possible child, by a reference that means the same in every worker.

    A reference says where the child was found, since two agents may have the same name.
    """
    declared = {f"children[{index}]": child for index, child in enumerate(workflow.children)}
    candidates = [*declared.items(), *iter_referenced(workflow.function)]
    candidates += [("served", each) for each in served]
    programs = [
        (origin, get_program(each))
        for origin, each in candidates
        if origin in declared or isinstance(each, RunManager)
    ]
    return {f"{program.kind}:{program.name} in {origin}": program for origin, program in programs}
