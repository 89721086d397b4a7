"""Reads one `SKILL.md`: YAML between two `---` lines, then instructions in Markdown."""

import json
import logging
import re
from dataclasses import dataclass
from pathlib import Path

from agentskit.core import ConfigError
from agentskit.core.redaction import redact_log_record

logger = logging.getLogger("agentskit.skills")
logger.addFilter(redact_log_record)

MAX_BYTES = 5_000_000
_MAX_HEADER = 64_000
_FIELDS = ("name", "description")
_MAX_NAME_LENGTH, _MAX_DESCRIPTION_LENGTH = 64, 1024  # The limits of the Agent Skills format.
_TRUNCATED_DESCRIPTION_LENGTH = 4096  # Published skills exceed the format's limit.
_FENCE = re.compile(r"^---[^\S\n]*$", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class SkillFile:
    name: str
    description: str
    body: str


def read_bytes(file: Path) -> bytes:
    if not file.is_file():  # Opening a named pipe would block.
        raise ConfigError(f"{file}: it does not exist, or is not a regular file.")
    try:
        with file.open("rb") as opened:
            data = opened.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{file}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{file}: it is over {MAX_BYTES:,} bytes. Split it into smaller files.")
    return data


def read_text(file: Path) -> str:
    data = read_bytes(file)
    problem = "this is binary, or is not Unicode text. Save the file as UTF-8."
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise _broken(file, data.count(b"\n", 0, error.start) + 1, problem) from None
    if "\0" in text:
        raise _broken(file, 1, problem)
    return re.sub(r"\r\n?", "\n", text)


def read_skill(file: Path) -> SkillFile:
    """Any fault is a `ConfigError` that starts with `path:line:`."""
    text = read_text(file)
    opening = _FENCE.search(text)
    if opening is None or text[: opening.start()].strip():
        raise _broken(file, 1, "start with a line `---`, then `name:`, `description:` and `---`.")
    first_line = text.count("\n", 0, opening.start()) + 1
    closing = _FENCE.search(text, opening.end())
    if closing is None or closing.start() > _MAX_HEADER:
        fault = f"this header needs a closing `---` within {_MAX_HEADER:,} characters."
        raise _broken(file, first_line, fault)
    # Text pasted from a web page brings no-break spaces, which YAML takes for letters.
    source = text[opening.end() : closing.start()].replace("\xa0", " ")
    header = _read_header(file, source, first_line)
    description = header["description"][:_TRUNCATED_DESCRIPTION_LENGTH]
    return SkillFile(header["name"], description, text[closing.end() :].strip())


def warn_about_long_description(file: Path, skill: SkillFile) -> None:
    """Log a warning if the description of `skill` exceeds the format's limit."""
    if len(skill.description) > _MAX_DESCRIPTION_LENGTH:
        logger.warning(
            "%s: `description` exceeds the format's limit of %d characters. The skill is loaded "
            "with up to %d of them.",
            file,
            _MAX_DESCRIPTION_LENGTH,
            _TRUNCATED_DESCRIPTION_LENGTH,
        )


def _read_header(file: Path, text: str, first_line: int) -> dict[str, str]:
    import yaml

    try:
        # Nodes know their lines, keep `name: no` as text, and never expand an alias.
        root = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark if "scanning" in (error.context or "") else None
        mark = mark or error.problem_mark
        fault = f"{error.problem}. Put a value in quotes if it holds `: ` or starts with a symbol."
        raise _broken(file, first_line + (mark.line if mark else 0), fault) from None
    except yaml.reader.ReaderError as error:
        line = first_line + text.count("\n", 0, error.position)
        raise _broken(file, line, "remove the control character.") from None
    except RecursionError, ValueError, OverflowError:
        raise _broken(file, first_line, "the header is too deep or has a bad escape.") from None

    found: dict[str, str] = {}
    for key, value in root.value if isinstance(root, yaml.MappingNode) else ():
        field = key.value.lower() if isinstance(key, yaml.ScalarNode) else ""
        if field not in _FIELDS:
            continue
        line = first_line + key.start_mark.line
        if field in found:
            raise _broken(file, line, f"`{field}` is given twice. Remove one.")
        words = " ".join(value.value.split()) if isinstance(value, yaml.ScalarNode) else ""
        if not words:
            raise _broken(file, line, f"`{field}` must be text, and not empty.")
        if field == "name" and len(words) > _MAX_NAME_LENGTH:
            raise _broken(file, line, f"`name` must have at most {_MAX_NAME_LENGTH} characters.")
        found[field] = words
    for field in _FIELDS:
        if field not in found:
            raise _broken(file, first_line, f"the header needs a line `{field}: ...`.")
    return found


def _broken(file: Path, line: int, fault: str) -> ConfigError:
    return ConfigError(f"{file}:{line}: {fault}")
