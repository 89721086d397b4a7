"""The pipeline file: YAML or JSON, with the format's version at the top."""

import json
import os
from collections import Counter
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from agentskit.core import ConfigError

from ._pipeline import Pipeline
from ._problems import PipelineError, Problem, find_problems, refuse

VERSION = 2  # Adds `loop` and `forEach`. A file with neither is written as version 1.
MAX_BYTES = 8 * 1024 * 1024


def load(path: str | os.PathLike[str]) -> Pipeline:
    """Read and check a pipeline file, as `loads` does."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    return loads(data)


def loads(content: str | bytes, *, check: bool = True) -> Pipeline:
    """The pipeline in YAML or JSON text, or `PipelineError` with everything that is wrong.

    Without `check`, a graph that cannot run is returned too, so that an editor can mend it.
    """
    try:
        data = _parse(content)
    except UnicodeError:
        raise _unreadable("it is not UTF-8 text. Save it as UTF-8") from None
    except RecursionError:
        raise _unreadable("it is nested too deeply") from None
    except ValueError as error:
        raise _unreadable(str(error)) from None
    if not isinstance(data, dict):
        raise _unreadable("it should be a mapping with `nodes` and `edges`")
    if (version := str(data.pop("version", VERSION))).removesuffix(".0") not in ("1", "2"):
        raise _unreadable(f"its format version is {version}, not 1 or 2. Upgrade agentskit-flow")
    try:
        pipeline = Pipeline.model_validate(data)
    except ValidationError as error:
        raise PipelineError([_explain(mistake, data) for mistake in error.errors()]) from None
    if check:
        refuse(find_problems(pipeline))
    return pipeline


def dumps(pipeline: Pipeline, format: Literal["yaml", "json"] = "yaml") -> str:
    """The text of a pipeline's file. Keys keep one order, and defaults are left out."""
    fields = pipeline.model_dump(
        mode="json", by_alias=True, exclude_defaults=True, include=set(Pipeline.model_fields)
    )
    repeats = any(n.for_each for n in pipeline.nodes) or any(e.loop for e in pipeline.edges)
    data = {"version": VERSION if repeats else 1, **fields}
    if format == "json":
        return json.dumps(data, indent=2, ensure_ascii=False) + "\n"
    from . import _yaml

    return _yaml.write(data)


def _parse(content: str | bytes) -> Any:
    if len(content) > MAX_BYTES:
        raise ValueError("it is larger than 8 MB")
    text = content if isinstance(content, str) else content.decode(json.detect_encoding(content))
    text = text.removeprefix("\ufeff")
    if text.lstrip().startswith("{"):
        return json.loads(text, object_pairs_hook=_without_repeats)
    from . import _yaml

    return _yaml.read(text, MAX_BYTES)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"{key!r} is given twice in one object")
    return {key: value for key, value in mapping.items() if value is not None}


def _unreadable(reason: str) -> PipelineError:
    message = f"Cannot read the pipeline: {reason}{'' if reason.endswith('?') else '.'}"
    return PipelineError([Problem("unreadable", message)])


def _explain(mistake: ErrorDetails, data: dict[str, Any]) -> Problem:
    place = ".".join(map(str, mistake["loc"]))
    reason = {
        "extra_forbidden": "There is no such field. Check its spelling and indentation",
        "model_type": "It should be a mapping of fields, or `{}` for their defaults",
        "string_pattern_mismatch": "An id has only letters, digits, `_`, `-` and `.`",
    }.get(mistake["type"], mistake["msg"])
    match mistake["loc"]:
        case ("nodes", int(index), _, *_) if isinstance(id := data["nodes"][index].get("id"), str):
            return Problem("bad_field", f"{place}, in the node {id!r}: {reason}.", (id,))
        case ("edges", int(index), *_):
            return Problem("bad_field", f"{place}: {reason}.", edges=(index,))
    return Problem("bad_field", f"{place}: {reason}.")
