"""What each kind of project depends on. Its files are in `files/<kind>` and `files/common`."""

from typing import NamedTuple


class Kind(NamedTuple):
    """One scaffold.

    `needs` and `dev_needs` together name every AgentsKit package that gets installed, indirect
    ones too, because an installer looks on the index for any that it is not told about.

    Attributes:
        needs: AgentsKit packages that the code imports, without their prefix.
        dev_needs: Those that only its tests and commands use.
        libraries: Its other requirements.
    """

    description: str
    needs: tuple[str, ...]
    dev_needs: tuple[str, ...] = ("runtime", "testing")
    libraries: tuple[str, ...] = ()


SCAFFOLDS = {
    "app": Kind(
        "A support agent for a shop, built on AgentsKit",
        needs=("adapters", "core", "runtime", "tools"),
        dev_needs=(
            *("cli[chat,eval,serve]", "eval", "memory", "observability"),
            *("skills", "testing", "tui", "web"),
        ),
    ),
    "adapter": Kind(
        "An AgentsKit adapter for a streaming chat API",
        needs=("adapters", "core"),
        libraries=("aiohttp>=3.14.5,<4",),
    ),
    "tool": Kind(
        "An AgentsKit tool that counts working days",
        needs=("core", "tools"),
        libraries=("pydantic>=2.14,<3",),
    ),
    "skill": Kind("An AgentsKit skill that writes commit messages", needs=("core", "tools")),
    "memory": Kind("An AgentsKit chat memory on SQLite", needs=("core",)),
    "retriever": Kind("An AgentsKit retriever on SQLite's full-text search", needs=("core",)),
}

KINDS = tuple(SCAFFOLDS)
