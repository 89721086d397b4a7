"""Tools that are offered and never called, so that a request has schemas to carry."""


def spare(index):
    async def tool(query: str, limit: int, exact: bool) -> str:
        return query

    tool.__name__ = tool.__qualname__ = f"search_{index}"
    tool.__doc__ = f"Search collection {index} and return the best matching records."
    return tool
