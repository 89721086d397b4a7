"""What is done to texts before any model sees them."""

import re
from collections.abc import Sequence

from agentskit.core import ConfigError

_SEARCH = "Represent this sentence for searching relevant passages: "

# These models were trained with words in front of each query and each document, and rank worse
# without them. No server adds them.
_PREFIXES = {
    r"nomic-embed-text": ("search_query: ", "search_document: "),
    r"\be5-(small|base|large)(?!.*instruct)": ("query: ", "passage: "),
    r"mxbai-embed-large|bge-(small|base|large)-en": (_SEARCH, ""),
    r"embeddinggemma|gemini-embedding-2": ("task: search result | query: ", "title: none | text: "),
}


def prefix_for(model: str, query: bool) -> str:
    """The words that `model` expects in front of a query or a document."""
    for pattern, (for_query, for_document) in _PREFIXES.items():
        if re.search(pattern, model, re.IGNORECASE):
            return for_query if query else for_document
    return ""


def prepare(texts: Sequence[str], prefix: str = "") -> list[str]:
    """The texts after `prefix`, as valid Unicode. Hosts refuse an empty one, so it is a space."""
    if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
        raise ConfigError('Give a list of strings, such as ["one text"].')
    return [(prefix + text or " ").encode(errors="replace").decode() for text in texts]
