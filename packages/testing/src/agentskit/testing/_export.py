"""Turning a run in a journal into a cassette and a pytest file."""

import os
import re
from pathlib import Path

from agentskit.core import ConfigError, Delegated, Event, Journal, StorageError

from ._agents import StrPath
from ._cassette_file import write_cassette
from ._plain import without_secrets
from ._transcript import Transcript, load_events, restore_reply

_TEST = '''\
"""Replays a recorded run: offline, with no key and no side effects."""

from pathlib import Path

{imports}from agentskit.testing import import_agent, replay_sync

HERE = Path(__file__).parent


def test_{name}():
    agent = import_agent("{agent}", HERE / {project})
    cassette = HERE / "cassettes" / "{name}.yaml"

{body}
'''
_ENDED = """\
    result = replay_sync(agent, cassette)

    assert result.status == {ending}
    assert [call.name for call in result.tool_calls] == {calls}
    assert result.content == {content}"""
_FAILED = """\
    with pytest.raises({error}):
        replay_sync(agent, cassette)"""


async def export_run(
    journal: Journal,
    run_id: str,
    /,
    *,
    agent: str,
    folder: StrPath = "tests",
    name: str | None = None,
    overwrite: bool = False,
    import_root: StrPath = ".",
) -> tuple[Path, Path]:
    """Write `test_<name>.py` and `cassettes/<name>.yaml` in `folder`, and return their paths.

    `agent` is the "module:name" that the test imports, from `import_root`. The default
    name is made of the task's first words. Only a run that can be repeated is exported: one that
    completed, is paused, or was ended by its model or by a limit other than time.
    """
    if not re.fullmatch(r"[\w.-]+:\w+", agent):
        raise ConfigError(f"Write {agent!r} as module:name, such as app:agent.")
    if name is not None and not re.fullmatch(r"\w+", name, re.ASCII):
        raise ConfigError(f"{name!r} cannot name a test. Use letters, digits and _.")
    state, _ = await journal.load(run_id)
    if state is None:
        raise ConfigError(f"The journal has no run {run_id!r}. Check the id and the journal.")
    run = Transcript()
    for record in await load_events(journal, run_id):
        if _is_wait(record):
            raise ConfigError(
                f"The run {run_id!r} waited for a timer or a signal, which a replay cannot repeat. "
                "Export one of its child runs instead."
            )
        run.apply(record)
    run = Transcript(without_secrets(run.data))
    if state.status in {"running", "cancelled"} or not _can_repeat_ending(run):
        raise ConfigError(
            f"The run {run_id!r} ({state.status}) was stopped by something that a replay cannot "
            "repeat. Resume it to its end, then export it."
        )

    name = (name or _name_for(run)).removeprefix("test_")
    test, cassette = Path(folder, f"test_{name}.py"), Path(folder, "cassettes", f"{name}.yaml")
    for path in (test, cassette):
        if path.exists() and not overwrite:
            raise ConfigError(f"{path} exists. Choose another name, or ask to overwrite it.")
    write_cassette(cassette, [run])
    project = Path(os.path.relpath(Path(import_root).resolve(), Path(folder).resolve())).as_posix()
    try:
        test.write_text(_source(run, name, agent, project), "utf-8")
    except OSError as error:
        raise StorageError(f"Cannot write {test}: {error.strerror}.") from None
    return test, cassette


def _is_wait(event: Event) -> bool:
    if isinstance(event, Delegated):
        return _is_wait(event.event)
    return getattr(event, "key", "").startswith(("timer/", "step/signal:"))


def _can_repeat_ending(run: Transcript) -> bool:
    if (error := run.data.get("error")) is None:
        return True
    if error["type"] == "LimitExceeded":
        return "limit of seconds" not in error["message"]
    return run.steps[-1:] == [{"failure": error}]


def _name_for(run: Transcript) -> str:
    texts = [text for message in run.data["task"] if isinstance(text := message.get("user"), str)]
    return "_".join(re.findall(r"[a-z0-9]{1,20}", "".join(texts[-1:]).lower())[:6]) or "run"


def _source(run: Transcript, name: str, agent: str, project: str) -> str:
    """The test file. Text from the run enters it only as literals, so it stays text."""
    imports = ""
    if error := run.data.get("error"):
        imports = f"import pytest\n\nfrom agentskit.core import {error['type']}\n"
        body = _FAILED.format(error=error["type"])
    else:
        replies = [restore_reply(step) for step in run.steps]
        messages = [reply.message for reply in replies if not isinstance(reply, Exception)]
        calls = [call.name for message in messages for call in message.tool_calls]
        content = messages[-1].text if messages else run.data.get("output", "")
        body = _ENDED.format(
            ending=_literal(run.data["ending"]),
            calls=f"[{', '.join(map(_literal, calls))}]",
            content=_literal(content),
        )
    project = _literal(project)
    return _TEST.format(imports=imports, name=name, agent=agent, project=project, body=body)


def _literal(text: str) -> str:
    """`repr`, in double quotes where that needs no escape."""
    return repr(text) if '"' in text else f'"{repr(text)[1:-1]}"'
