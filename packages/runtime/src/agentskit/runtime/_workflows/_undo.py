"""`@workflow(undo_on_failure=True)`."""

from typing import NoReturn

from agentskit.core import OperationFinished

from ..durable import RunNode, StepExecutor, attach_report, encode_report, reverse_effects
from ._exceptions import decode_exception, encode_exception

FAILURE_KEY = "undo-cause"


async def undo_and_raise(executor: StepExecutor, error: Exception | None = None) -> NoReturn:
    """Undo the run because of `error`, which is raised with an `undo_report`.

    Without `error`, it continues an undo that was interrupted.
    """
    if error is None:
        error = decode_exception(executor.log.results[FAILURE_KEY].value)
    else:
        executor.record(FAILURE_KEY, OperationFinished(encode_exception(error)))
        await executor.commit()
    root = RunNode(executor.program, executor.log, executor.get_scope(), executor.journal)
    report = await reverse_effects(root, executor)
    executor.record("undo-end", OperationFinished(encode_report(report)), defer=True)
    attach_report(error, report)
    raise error
