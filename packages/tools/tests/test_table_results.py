import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from agentskit.core import Tool, ToolCall, ToolContext
from agentskit.core.steps import result_of
from agentskit.memory import InMemoryJournal
from agentskit.runtime import Agent
from agentskit.testing import ScriptedAdapter, calls
from agentskit.tools import tool

ROWS = [{"id": index, "text": "x" * 80} for index in range(70)]
SALES = pd.DataFrame({"city": ["Porto", "Faro"], "share": [0.1 + 0.2, np.nan]})


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (pd.DataFrame(ROWS), ROWS),
        (pl.DataFrame(ROWS), ROWS),
        (pa.Table.from_pylist(ROWS), ROWS),
        ({"nested": [pd.DataFrame(ROWS)]}, {"nested": [ROWS]}),
        (SALES, [{"city": "Porto", "share": 0.1 + 0.2}, {"city": "Faro", "share": None}]),
        (SALES.groupby("city")["share"].count()[:1], [{"city": "Faro", "share": 0}]),
        (SALES["city"].unique(), ["Porto", "Faro"]),
        (SALES.columns, ["city", "share"]),
        (pd.Series([1], [2027], name="n"), [{"index": 2027, "n": 1}]),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {"columns": ["a", "a"], "rows": [[1, 2]]}),
        (
            pd.DataFrame({"at": pd.to_datetime(["2027-01-08", None])}),
            [{"at": "2027-01-08T00:00:00"}, {"at": None}],
        ),
        (pl.Series([1, 2]), [1, 2]),
        (np.arange(2000).reshape(2, -1), [[*range(1000)], [*range(1000, 2000)]]),
        ([np.int64(1), np.float32(0.5), np.True_], [1, 0.5, True]),
        (np.array(["2027-01-08"], "datetime64[ns]"), ["2027-01-08T00:00:00.000000000"]),
    ],
)
async def test_table_or_array_reaches_the_model_whole(value, expected):
    returned = await tool(lambda: value, name="read").function({}, ToolContext())
    assert json.loads(result_of(ToolCall("1", "read", {}), returned).text) == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (pd.DataFrame(ROWS), pd.DataFrame(ROWS).to_csv()),
        ({"nested": [pl.DataFrame(ROWS)]}, json.dumps({"nested": [ROWS]})),
        (pa.Table.from_pylist(ROWS), json.dumps(ROWS)),
        (np.arange(2000), json.dumps([*range(2000)])),
        ([np.int64(1), np.True_, None], "[1, true, null]"),
        (np.array(["2027-01-08"], "datetime64[ns]"), '["2027-01-08T00:00:00.000000000"]'),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_table_from_a_plain_tool_or_a_caller_reaches_the_model_whole(value, expected):
    async def read(arguments, context):
        return value

    model = ScriptedAdapter([[calls("read"), calls("external")], "Done."])
    tools = [Tool("read", function=read), Tool("external")]
    agent = Agent(model, tools=tools, journal=InMemoryJournal())
    paused = await agent.run("Go")
    await agent.resume(paused.run_id, results={paused.pending[0].id: value})
    assert [part.text for part in model.requests[1].messages[-1].parts] == [expected] * 2
