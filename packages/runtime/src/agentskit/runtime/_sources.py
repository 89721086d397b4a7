"""Retrieval, for the current turn and for the earlier turns whose sources are still sent.

Keeping earlier sources in the request keeps its prefix cached. They are not stored, because the
documents and the user's access can change. Each turn retrieves them again, with its own context.
"""

import asyncio
from collections.abc import Sequence

from agentskit.core import Message, Retrieved
from agentskit.core.steps import format_sources

from ._conversation import get_annotation, hash_sources
from ._resolved import ResolvedConfig
from .durable import OperationScope, StepExecutor, operation

MAX_EARLIER_TURNS = 7  # Beyond this, all their sources are dropped, in one change of the prefix.


@operation
async def retrieve_sources(scope: OperationScope[ResolvedConfig], query: str) -> Retrieved:
    """Ask the retriever."""
    retriever = scope.target.agent.retriever
    assert retriever is not None
    return Retrieved(tuple(await retriever.retrieve(query, context=scope.context)))


async def retrieve_earlier_sources(
    executor: StepExecutor, history: Sequence[Message]
) -> dict[int, str]:
    """The sources that the last request had, by their task's index. Those that differ are empty."""
    digests = _find_source_digests(history)
    sources = dict.fromkeys(digests, "")
    if len(digests) > MAX_EARLIER_TURNS:
        return sources
    retrievals = [executor.run_operation(retrieve_sources, history[i].text) for i in digests]
    results = await asyncio.gather(*retrievals, return_exceptions=True)
    for (index, digest), result in zip(digests.items(), results, strict=True):
        if isinstance(result, BaseException):
            raise result
        if hash_sources(text := format_sources(result.sources)) == digest:
            sources[index] = text
    return sources


def _find_source_digests(history: Sequence[Message]) -> dict[int, int]:
    for reply_index in reversed(range(len(history))):
        if (retrievals := get_annotation(history[reply_index], "retrievals")) is not None:
            return {
                reply_index - offset: digest
                for offset, digest in retrievals
                if 0 < offset <= reply_index and history[reply_index - offset].role == "user"
            }
    return {}
