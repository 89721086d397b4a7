"""A function's return value as JSON values."""

import sys
from types import NoneType
from typing import Any

from agentskit.core import File, Image, Text


def convert_result(value: Any) -> Any:
    """A result as JSON values, apart from the media parts in it."""
    if type(value) in (str, int, float, bool, NoneType) or isinstance(value, Text | Image | File):
        return value
    if type(value) in (list, tuple):
        return [convert_result(item) for item in value]
    from pydantic_core import to_jsonable_python

    try:
        return to_jsonable_python(value, fallback=_convert_unknown)
    except ValueError:
        # The effect has happened by now, so an odd value is shown as text rather than refused.
        return str(value)


def _convert_unknown(value: Any) -> Any:
    """Tables and arrays become lists, because their `str` omits the middle rows and columns."""
    if _is_instance(value, "pandas", "DataFrame", "Series"):
        return _convert_frame(value.to_frame() if value.ndim == 1 else value)
    if _is_instance(value, "numpy", "ndarray", "generic"):
        # `tolist` would turn nanosecond timestamps into integers.
        return (value.astype(str) if value.dtype.kind in "Mm" else value).tolist()
    if _is_instance(value, "polars", "DataFrame"):
        return value.to_dicts()
    if _is_instance(value, "polars", "Series"):
        return value.to_list()
    if _is_instance(value, "pyarrow", "Table", "RecordBatch", "Array", "ChunkedArray"):
        return value.to_pylist()
    if _is_instance(value, "pandas", "Index") or _is_instance(
        value, "pandas.api.extensions", "ExtensionArray"
    ):
        return value.tolist()
    return str(value)


def _convert_frame(frame: Any) -> Any:
    """One object for each row or, if column names repeat, the names and the rows."""
    if any(frame.index.names) or not frame.index.equals(frame.reset_index(drop=True).index):
        frame = frame.reset_index(allow_duplicates=True)
    columns = [str(name) for name in frame.columns]
    rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    if len(set(columns)) < len(columns):
        return {"columns": columns, "rows": rows}
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _is_instance(value: Any, module_name: str, *class_names: str) -> bool:
    """`isinstance`, without importing the module: no value can come from one that is not loaded."""
    module = sys.modules.get(module_name)
    return bool(module) and isinstance(value, tuple(getattr(module, name) for name in class_names))
