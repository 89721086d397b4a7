"""`UserMemory`: long-term facts about each user, in an index.

A fact is a text of the index, with its user, its id and its whole text in the metadata.
"""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any
from uuid import UUID

from agentskit.core import ConfigError, Document, Filter, Tool, ToolContext, ToolError

from ._drafts import DOCUMENT, FACT_ID, FACT_TEXT, USER, digest
from ._filters import resolve
from ._index import Index
from ._ranking import how_many

MAX_FACT_CHARS = 1000
SOURCE_PREFIX = "memory:"

type UserId = str | int | UUID


class UserMemory:
    """Long-term memory across sessions. Give it to an agent as a toolbox and as its retriever.

    As a toolbox it has `save_memory`, `search_memory` and `delete_memory`. As a retriever it
    recalls the facts that are relevant to each task. A fact is a `Document` with an `id`.

    Args:
        index: Stores the facts. Its own searches do not return them.
        get_user_id: From a run's `context` to its user's id; sync or async. The model has no say.
        top_k: The maximum number of facts that one recall returns.
    """

    def __init__(
        self,
        index: Index,
        *,
        get_user_id: Callable[[Any], UserId | Awaitable[UserId]],
        top_k: int = 10,
    ) -> None:
        if not isinstance(index, Index) or index.has_filter:
            raise ConfigError(
                "index must be an Index without filter=, such as "
                'Index(LanceVectors("facts"), embedder_for("local")).'
            )
        if not callable(get_user_id):
            raise ConfigError("get_user_id must be a function, as in lambda context: context.id.")
        self._index, self._get_user_id, self._top_k = index, get_user_id, how_many(top_k)
        self._tools = self._create_tools()

    async def list_tools(self, context: Any, /) -> Sequence[Tool]:
        """See `Toolbox`. A `context` without a user id raises before the model is called."""
        await self._resolve_user_id(context)
        return self._tools

    async def retrieve(
        self,
        query: str,
        /,
        *,
        top_k: int | None = None,
        filter: Filter | None = None,
        context: object = None,
    ) -> list[Document]:
        """The facts of `context`'s user that best match `query`."""
        user_filter = resolve(context, {USER: await self._resolve_user_id(context)}, filter)
        top_k = how_many(top_k, self._top_k)
        return _convert_chunks(await self._index.retrieve(query, top_k=top_k, filter=user_filter))

    async def save_fact(self, user_id: UserId, text: str, *, replaces: str | None = None) -> str:
        """Store `text` once, delete the fact with the id `replaces`, and return the new id."""
        user_id, text = _validate_user_id(user_id), " ".join(text.split())
        if not 0 < len(text) <= MAX_FACT_CHARS:
            raise _InvalidFactError(
                f"A fact has 1 to {MAX_FACT_CHARS} characters, not {len(text)}."
            )
        fact_id = digest(text.casefold())[:12]
        replaces = replaces.removeprefix(SOURCE_PREFIX) if replaces else None
        # If the new fact exists, this call may be the retry of one that has deleted the old fact.
        if replaces and not await self._find_chunks({USER: user_id, FACT_ID: [replaces, fact_id]}):
            raise _InvalidFactError(f"The user has no fact with the id {replaces!r}.")
        metadata = {USER: user_id, FACT_ID: fact_id, FACT_TEXT: text}
        key = f"{SOURCE_PREFIX}{digest(user_id)}:{fact_id}"
        await self._index.add(Document(key, text, metadata=metadata))
        if replaces and replaces != fact_id:
            await self.delete_fact(user_id, replaces)
        return fact_id

    async def list_facts(self, user_id: UserId) -> list[Document]:
        """All of the user's facts, in alphabetical order."""
        chunks = await self._find_chunks({USER: _validate_user_id(user_id)})
        return sorted(_convert_chunks(chunks), key=lambda fact: fact.content)

    async def delete_fact(self, user_id: UserId, fact_id: str) -> bool:
        """Delete one of the user's facts, and return whether it existed."""
        fact_id = fact_id.removeprefix(SOURCE_PREFIX)
        return await self._delete_chunks({USER: _validate_user_id(user_id), FACT_ID: fact_id})

    async def erase_user(self, user_id: UserId) -> None:
        """Delete all of the user's facts. `Agent.erase_data` deletes the chats that quote them."""
        await self._delete_chunks({USER: _validate_user_id(user_id)})

    async def _resolve_user_id(self, context: Any) -> str:
        try:
            user_id = self._get_user_id(context)
            return _validate_user_id(await user_id if inspect.isawaitable(user_id) else user_id)
        except AttributeError, TypeError, ConfigError:
            if context is None:
                raise ConfigError("UserMemory needs the user's id. Pass context= to run.") from None
            raise

    async def _find_chunks(self, filter: Filter) -> list[Document]:
        return [chunk async for chunk in self._index.vectors.documents(filter=filter)]

    async def _delete_chunks(self, filter: Filter) -> bool:
        if keys := {chunk.metadata[DOCUMENT] for chunk in await self._find_chunks(filter)}:
            await self._index.remove(keys)
        return bool(keys)

    def _create_tools(self) -> list[Tool]:
        async def save_memory(arguments: Mapping[str, Any], call: ToolContext) -> str:
            user_id, replaces = await self._resolve_user_id(call.context), arguments.get("replaces")
            try:
                fact_id = await self.save_fact(user_id, arguments["fact"], replaces=replaces)
            except _InvalidFactError as error:
                raise ToolError(str(error)) from None
            return f"Saved as {SOURCE_PREFIX}{fact_id}."

        async def search_memory(arguments: Mapping[str, Any], call: ToolContext) -> object:
            facts = await self.retrieve(arguments["query"], context=call.context)
            return [
                {"id": fact.source, "fact": fact.content} for fact in facts
            ] or "No fact matches."

        async def delete_memory(arguments: Mapping[str, Any], call: ToolContext) -> str:
            user_id = await self._resolve_user_id(call.context)
            is_deleted = await self.delete_fact(user_id, arguments["id"])
            return "Deleted." if is_deleted else "No fact has that id. Find it with search_memory."

        id_hint = f"Such as {SOURCE_PREFIX}3f2a9c01b7de."
        return [
            _create_tool(
                save_memory,
                "Remember one lasting fact about the user, such as a preference, for later "
                "conversations. If it corrects a saved fact, give that fact's id as `replaces`.",
                fact="One self-contained sentence.",
                replaces=id_hint,
            ),
            _create_tool(
                search_memory, "Search the saved facts about the user.", query="Keywords."
            ),
            _create_tool(delete_memory, "Forget a saved fact about the user.", id=id_hint),
        ]


class _InvalidFactError(ConfigError):
    """A mistake in the arguments of `save_fact`, which a model can correct."""


def _create_tool(function: Callable[..., Any], description: str, **parameters: str) -> Tool:
    """A retry-safe tool with string `parameters`, of which the first is required."""
    required, *optional = parameters
    properties = {
        name: {"type": ["string", "null"] if name in optional else "string", "description": text}
        for name, text in parameters.items()
    }
    schema = {
        "type": "object",
        "properties": properties,
        "required": [required],
        "additionalProperties": False,
    }
    # Injected text must not write or delete what later conversations recall as the user's own.
    sinks = () if "query" in parameters else tuple(parameters)
    return Tool(
        function.__name__, description, schema, function, retry_safe=True, sink_arguments=sinks
    )


def _validate_user_id(user_id: object) -> str:
    # An empty id would give all anonymous callers one memory.
    if isinstance(user_id, bool) or not isinstance(user_id, str | int | UUID) or user_id == "":
        raise ConfigError(
            f"A user id is a non-empty string, an integer or a UUID, not this "
            f"{type(user_id).__name__}. Check get_user_id= and the run's context=."
        )
    return str(user_id)


def _convert_chunks(chunks: Sequence[Document]) -> list[Document]:
    """One document for each fact, in order. Its `source` shows the model its id."""
    facts: dict[str, Document] = {}
    for chunk in chunks:
        fact_id, text = chunk.metadata[FACT_ID], chunk.metadata[FACT_TEXT]
        facts.setdefault(fact_id, Document(fact_id, text, SOURCE_PREFIX + fact_id, chunk.score))
    return list(facts.values())
