"""The label on a child's task, or on a run's output, that was derived from untrusted content."""

from collections.abc import Container, Iterable, Sequence

from agentskit.core import UntrustedLabel

from ._log import RunLog, merge_sources
from ._targets import list_urls


def create_label(
    text: str, sources: Iterable[str], given_urls: Container[str], trusted_texts: Sequence[str] = ()
) -> UntrustedLabel:
    """The label of `text`. It lists the latest `sources`, and those of its URLs that were given."""
    urls = tuple([url for url in list_urls(text) if url in given_urls])
    return UntrustedLabel(merge_sources(sources), tuple(trusted_texts), urls)


def label_child_task(
    log: RunLog, text: str, sources: Iterable[str], code_texts: Sequence[str] = ()
) -> UntrustedLabel | None:
    """The label of a task that a workflow or a pipeline composes after `sources` came in.

    Only the run's input and `code_texts`, which the developer wrote, name the child's targets.
    """
    inherited = log.started.untrusted
    if not (sources := [*(inherited.sources if inherited else ()), *sources]):
        return None
    inputs = inherited.trusted_texts if inherited else [each.text for each in log.started.messages]
    return create_label(text, sources, log.given_urls, [*inputs, *code_texts])
