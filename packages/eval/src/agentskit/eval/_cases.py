"""What an agent is asked, and what it should answer."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from agentskit.core import ConfigError, File, Image, Message, Task

from ._attachments import Attachment, AttachmentLoader, describe_attachment

_ID_CHARS = 60


@dataclass(frozen=True, slots=True)
class Case:
    """One task for the agent.

    Attributes:
        expected: The right answer, in whatever form the scorers take.
        id: Names the case in reports, and finds it in a baseline. By default it is made from
            `input`, so that rows can be added and reordered.
        tools: The calls that the agent should make: names, or mappings with "name" and
            "arguments". An empty list means that it should make none.
        metadata: Anything else that your scorers need, such as a file's other columns.
        attachments: Images and documents to send with `input`: `Image`s, `File`s or paths. In a
            loaded report, each is a string with its name and digest.
    """

    input: str
    expected: Any = None
    id: str = ""
    tools: Sequence[str | Mapping[str, Any]] | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    attachments: Sequence[Attachment] = ()


def create_task(case: Case) -> Task:
    """Return what the agent is sent for a case that `with_ids` has prepared."""
    parts = _get_parts(case)
    return Message.user(case.input, *parts) if parts else case.input


def with_ids(cases: Iterable[Case]) -> list[Case]:
    """The cases, with unique ids and loaded attachments. An invalid case raises `ConfigError`."""
    seen: Counter[str] = Counter()
    named: dict[str, Case] = {}
    loader = AttachmentLoader()
    for position, case in enumerate(cases, 1):
        if not isinstance(case, Case) or not isinstance(case.input, str) or not case.input.strip():
            raise ConfigError(f'Case {position} has no input text. Write it as Case("...", ...).')
        if case.attachments:
            items = (
                case.attachments
                if isinstance(case.attachments, list | tuple)
                else [case.attachments]
            )
            try:
                case = replace(case, attachments=tuple(map(loader.load, items)))  # type: ignore[arg-type]
            except ValueError as error:
                raise ConfigError(f"Case {position}: {error}.") from None
        if not case.id:
            name = _id_of(" ".join([case.input, *map(describe_attachment, _get_parts(case))]))
            seen[name] += 1
            case = replace(case, id=name if seen[name] == 1 else f"{name} #{seen[name]}")
        elif not isinstance(case.id, str):
            case = replace(case, id=str(case.id))
        if case.id in named:
            raise ConfigError(f"Two cases have the id {case.id!r}. Give each its own.")
        named[case.id] = case
    if not named:
        raise ConfigError("There are no cases to run.")
    return list(named.values())


def _get_parts(case: Case) -> list[Image | File]:
    return [part for part in case.attachments or () if isinstance(part, Image | File)]


def _id_of(text: str) -> str:
    line = " ".join(text.split())
    if len(line) <= _ID_CHARS:
        return line
    return f"{line[: _ID_CHARS - 12]}... {hashlib.sha256(ascii(line).encode()).hexdigest()[:8]}"
