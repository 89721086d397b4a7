"""Folders of skills in the open Agent Skills format, whose contents load when the model asks."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from agentskit.core import ConfigError, Image, Skill, Tool, ToolContext, ToolError
from agentskit.core.threads import run_in_thread

from ._skill_file import logger, read_bytes, read_skill, read_text, warn_about_long_description

_PATH = {"type": "string", "description": "Relative to the folder of the skill."}
_PAGE = 16_000
_FILES_LISTED = 200
_MAX_DEPTH = 4
_IMAGES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp"}
_GUIDE = (
    "You have the skills below. When a task matches one's description, call `load_skill` and "
    "follow its instructions before you start. Read the files that they mention with "
    "`read_skill_file`, when you need them."
)


def skill_folder(*folders: str | os.PathLike[str], name: str = "skills") -> Skill:
    """One skill that offers all those in `folders`, each of which is a skill or holds some.

    Every `SKILL.md` is checked now. An invalid one is skipped, with a warning on the logger
    `agentskit.skills` that gives its line; if none is valid, `ConfigError` is raised. The prompt
    gets only names and descriptions; bodies and files are read when the model asks.
    """
    if not folders:
        raise ConfigError("Give skill_folder at least one folder.")
    files: dict[str, Path] = {}
    catalogue = [_GUIDE]
    errors: list[ConfigError] = []
    for file in dict.fromkeys(file for folder in folders for file in _skills_in(folder)):
        try:
            skill = read_skill(file)
        except ConfigError as error:
            errors.append(error)
            continue
        warn_about_long_description(file, skill)
        if (other := files.setdefault(skill.name, file)) != file:
            raise ConfigError(f"{other} and {file} are both named {skill.name!r}. Rename one.")
        catalogue.append(f"- {skill.name}: {skill.description}")
    if not files:
        raise ConfigError("\n".join(map(str, errors)))
    for skipped in errors:
        logger.warning("A skill was not loaded. %s", skipped)

    async def load(arguments: Mapping[str, Any], _: ToolContext) -> str:
        return await _for_model(_instructions, files[arguments["name"]], arguments)

    async def read(arguments: Mapping[str, Any], _: ToolContext) -> str | Image:
        return await _for_model(_bundled, files[arguments["name"]], arguments)

    chosen = {"type": "string", "enum": list(files)}
    tools = (
        _tool("load_skill", "Get a skill's instructions and file list.", load, name=chosen),
        _tool("read_skill_file", "Read one of a skill's files.", read, name=chosen, path=_PATH),
    )
    description = f"Loads these skills on demand: {', '.join(files)}."
    return Skill(name, description, "\n".join(catalogue), on_activate=lambda: tools)


def load_skill(path: str | os.PathLike[str]) -> Skill:
    """One `SKILL.md`, or its folder, as a skill that is always on: its body is the prompt.

    Its other files are not offered; `skill_folder` does that.
    """
    file = Path(path).expanduser()
    file = _skill_file(file) or file / "SKILL.md" if file.is_dir() else file
    skill = read_skill(file)
    warn_about_long_description(file, skill)
    # The format allows a leading digit and any alphabet, which core's names do not.
    name = re.sub(r"[^\w-]|^(?=[\d-])", "_", skill.name, flags=re.ASCII)[:64]
    return Skill(name, skill.description, skill.body)


def _skills_in(folder: str | os.PathLike[str]) -> list[Path]:
    def search(folder: Path, depth: int) -> Iterator[Path]:
        if file := _skill_file(folder):
            yield file
        elif depth < _MAX_DEPTH:
            for child in sorted(folder.iterdir()):
                if child.is_dir() and _is_shown(child.name):
                    try:
                        yield from search(child.resolve(), depth + 1)
                    except OSError as error:
                        logger.warning("Cannot read skills from %s: %s.", child, error.strerror)

    try:
        files = list(search(Path(folder).expanduser().resolve(), 0))
    except OSError as error:
        raise ConfigError(f"Cannot read skills from {error.filename}: {error.strerror}.") from None
    if not files:
        raise ConfigError(f"{folder} has no skills. Add one as {Path(folder, 'NAME', 'SKILL.md')}.")
    return files


def _skill_file(folder: Path) -> Path | None:
    named = (file for file in sorted(folder.iterdir()) if file.name.lower() == "skill.md")
    return next(named, None)


def _is_shown(name: str) -> bool:
    return not name.startswith(".") and name not in {"node_modules", "__pycache__"}


def _tool(tool: str, description: str, function: Any, /, **required: Any) -> Tool:
    offset = {"type": "integer", "minimum": 0, "description": "Where to go on in a long text."}
    schema = {
        "type": "object",
        "properties": {**required, "offset": offset},
        "required": list(required),
        "additionalProperties": False,
    }
    return Tool(tool, description, schema, function, retry_safe=True)


async def _for_model[T](
    read: Callable[[Path, Mapping[str, Any]], T], skill: Path, arguments: Mapping[str, Any]
) -> T:
    try:
        return await run_in_thread(read, skill, arguments)
    except ConfigError as error:  # The model has no use for where the skill is kept.
        raise ToolError(str(error).removeprefix(f"{skill.parent}{os.sep}")) from None


def _instructions(skill: Path, arguments: Mapping[str, Any]) -> str:
    text = read_skill(skill).body
    if names := list(islice(_listing(skill), _FILES_LISTED + 1)):
        more = " and more" if len(names) > _FILES_LISTED else ""
        listed = json.dumps(names[:_FILES_LISTED], ensure_ascii=False)
        text += f"\n\nThis skill's files: {listed}{more}"
    return _page(text, arguments)


def _listing(skill: Path) -> Iterator[str]:
    for folder, children, names in os.walk(skill.parent):
        children[:] = sorted(filter(_is_shown, children))
        for name in sorted(filter(_is_shown, names)):
            if (file := Path(folder, name)) != skill:
                yield file.relative_to(skill.parent).as_posix()


def _bundled(skill: Path, arguments: Mapping[str, Any]) -> str | Image:
    path = arguments["path"]
    try:
        file = (skill.parent / path).resolve()
        found = all(map(_is_shown, file.relative_to(skill.parent).parts)) and file.is_file()
    except OSError, ValueError, RuntimeError:  # Outside, not a name, or a loop of links.
        found = False
    if not found:
        raise ToolError(f"The skill has no file {path!r}. `load_skill` lists its files.")
    if kind := _IMAGES.get(file.suffix.lower()):
        return Image(read_bytes(file), f"image/{kind}")
    return _page(read_text(file), arguments)


def _page(text: str, arguments: Mapping[str, Any]) -> str:
    start = int(arguments.get("offset", 0))
    end = start + _PAGE
    rest = f"\n[There is more. Call again with offset={end}.]" if len(text) > end else ""
    return text[start:end] + rest
