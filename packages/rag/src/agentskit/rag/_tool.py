"""Letting a model search, and telling a reader where a passage is."""

from collections.abc import Mapping
from typing import Any

from agentskit.core import Document, Retriever, Tool, ToolContext, ToolError

_DESCRIPTION = "Search the documents for passages. Cite the source of each one that you use."
_LOCATION_KEYS = ("page", "sheet", "slide", "cell", "message")


def citation(document: Document) -> str:
    """Where to find a passage, such as "handbook.pdf, page 3" or "faq.md, Refunds, line 12"."""
    metadata = document.metadata
    parts = [document.source or document.id]
    if locations := [key for key in _LOCATION_KEYS if metadata.get(key) is not None]:
        parts += [f"{key} {metadata[key]}" for key in locations]
    elif metadata.get("heading"):
        parts.append(str(metadata["heading"]))
    if (row := metadata.get("row")) is not None:
        last_row = metadata.get("last_row", row)
        parts.append(f"row {row}" if last_row == row else f"rows {row}-{last_row}")
    if metadata.get("line") is not None:
        parts.append(f"line {metadata['line']}")
    return ", ".join(parts)


def search_tool(
    retriever: Retriever,
    *,
    name: str = "search_documents",
    description: str = _DESCRIPTION,
    top_k: int | None = None,
) -> Tool:
    """A tool with which the model searches when and as it sees fit.

    The retriever gets the run's `context`. The model chooses only the words, and sees each
    passage's citation and text but none of its other metadata.
    """

    async def search(arguments: Mapping[str, Any], call: ToolContext) -> object:
        hits = await retriever.retrieve(arguments["query"], top_k=top_k, context=call.context)
        return [
            {"source": citation(hit), "text": hit.content} for hit in hits
        ] or "Nothing matches."

    schema = {
        "type": "object",
        "properties": {"query": {"type": "string", "description": "A question, or key words."}},
        "required": ["query"],
        "additionalProperties": False,
    }
    return Tool(name, description, schema, search, _validate, retry_safe=True)


def _validate(arguments: Mapping[str, Any]) -> Mapping[str, Any]:
    if set(arguments) != {"query"} or not isinstance(arguments["query"], str):
        raise ToolError('Give one argument, "query", as a string.')
    return arguments
