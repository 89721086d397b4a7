"""Scaffolds for AgentsKit apps, adapters, tools, skills, memories and retrievers."""

from ._kinds import KINDS
from ._project import Project, scaffold

__all__ = ["KINDS", "Project", "scaffold"]
