"""Finding a call's target in text. Targets match whole tokens, and URLs match verbatim."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote

MAX_LINK_SUFFIX_CHARS = 100

# The patterns take 5 ms to compile, so that is left to their first use.
# These scripts put no space between words, so each of their characters is a token.
_UNSPACED = r"\u0e00-\u0e7f\u2e80-\u9fff\uac00-\ud7af"
_SEPARATORS = r"\s\"`<>()\[\]{},;|\u2014\u201c-\u201e\u00ab\u00bb\u3001\u3002\uff01-\uff1f"
_TOKEN = rf"(?![{_SEPARATORS}])[{_UNSPACED}]|[^{_SEPARATORS}{_UNSPACED}]+"
_IS_PHRASE = rf"[\s{_UNSPACED}]"
_PUNCTUATION = ".,;:!?*'\u2018\u2019"
# `#general`, `@bob`, `to:bob` and `Bob's` also name what they decorate.
_DECORATION = r"^(?:[#@]|[a-z]+[:=](?!//))|['\u2019]s$"
_SCHEME = r"(?i)^https?://"
# Chat and mail clients also open `www.`, and a Markdown or HTML link that starts with `//`.
_LINK = (
    r"(?i)(?:https?://|(?<![\w.@/-])www\.|//(?:(?<=\]\(//)|(?<==[\"']//)))"
    r"(?:[^\s\"`<>()\[\]\\'\u201d\u3002\uff0c]++|'(?=\w)|\([^\s()]*\)|\[[^\s\[\]]*\](?!\())+"
)
_LINK_DELIMITERS = (("](", ")"), ("[", "]"), ("<", ">"), ('"', '"'), ("'", "'"), ("`", "`"))
# What Markdown, JSON and HTML escape in a URL.
_ESCAPE = r"\\([/()\[\]_*])|\\u0026|&amp;"
_ANGLE_DESTINATION = r"(?<=\]\(<)https?://[^<>\n]+(?=>)"
# An IBAN or a phone number, which people write in groups and programs do not.
_GROUPED_NUMBER = (
    r"(?<![\w@./+-])"
    r"(?>[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){2,7}(?: ?[A-Z\d]{1,3}\b)?|\+\d(?:[ ()-]{0,2}\d){6,14})"
    r"(?![\w@/]|[.-]\w)"
)
# The name has no digit, `@`, or comma outside quotes, so no parser takes it for an address.
_DISPLAY_NAME = (
    r"(?:^|(?<=[,;]))(\s*+)"
    r"(?:(?:[^\W\d]|[ '-]|\.(?= ))*+|\"(?:[^\W\d]|[ ',-]|\.(?=[ \"]))*+\" *)"
    r"<([^\s<>,;@]+@[^\s<>,;@]+)>(?=\s*(?:[,;]|$))"
)


class TrustedText:
    """An index of the text that may name targets. A lookup does not scan the text."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._names: set[str] = set()
        self._tokens: list[str] = []
        self._pair_indexes: dict[tuple[str, str], list[int]] = {}
        for text in texts:
            self.add_text(text)

    def add_text(self, text: str) -> None:
        """Index `text`."""
        previous = ""
        for token in list_tokens(text):
            self._names.update((token, re.sub(_DECORATION, "", token)))
            self._pair_indexes.setdefault((previous, token), []).append(len(self._tokens) - 1)
            self._tokens.append(previous := token)
        self._tokens.append("")  # No phrase spans two texts.
        numbers = map(_remove_grouping, re.findall(_GROUPED_NUMBER, text))
        self._names.update(map(_normalize_name, [*_find_links(text), *list_urls(text), *numbers]))
        self._names.discard("")

    def __contains__(self, target: str) -> bool:
        """Whether a text has `target` as a whole token, or as a sequence of them."""
        target = target.strip()
        if re.fullmatch(_GROUPED_NUMBER, target):
            target = _remove_grouping(target)
        if _normalize_name(target) in self._names or (
            target.startswith(("#", "@")) and _normalize_name(target[1:]) in self._names
        ):
            return True
        if "@" in target and len(addresses := re.split(r"[,;]", target)) > 1:
            return all("@" in address and address in self for address in addresses)
        if not re.search(_IS_PHRASE, target) or len(tokens := list_tokens(target)) < 2:
            return False
        indexes = self._pair_indexes.get((tokens[0], tokens[1]), ())
        return any(self._tokens[index : index + len(tokens)] == tokens for index in indexes)


def list_tokens(text: str) -> list[str]:
    """The normalized tokens of `text`, without the punctuation of its sentences."""
    return [
        _normalize_name(token.lstrip("*'\u2018").rstrip(_PUNCTUATION) or token)
        for token in re.findall(_TOKEN, text)
    ]


def list_links(text: str) -> list[str]:
    """What a chat client may open. In `https://host/a)data`, some include `)data` in the link."""
    links = []
    for match in re.finditer(_LINK, text):
        start, end = match.span()
        suffix = text[end : end + MAX_LINK_SUFFIX_CHARS]
        if any(
            text.endswith(opener, 0, start) and suffix.startswith(closer)
            for opener, closer in _LINK_DELIMITERS
        ):
            suffix = ""
        elif not text.endswith(("<", '="', "='"), 0, start):  # These may enclose whitespace.
            suffix = re.split(r"[\s<]", suffix, maxsplit=1)[0]
        has_data = len(suffix) == MAX_LINK_SUFFIX_CHARS or re.search(r"\w", suffix)
        links.append(match[0] + suffix if has_data else match[0].rstrip(_PUNCTUATION))
    return links


def list_urls(text: str) -> list[str]:
    """The normalized `http` and `https` URLs in `text`, each in the few forms that a model writes.

    Those are with and without its fragment, unescaped, and percent-encoded.
    """
    if ":/" not in text and ":\\/" not in text:
        return []
    links = re.findall(_LINK, text) + re.findall(_ANGLE_DESTINATION, text)
    if (unescaped := re.sub(_ESCAPE, lambda match: match[1] or "&", text)) != text:
        links += re.findall(_LINK, unescaped)
    variants = dict.fromkeys(
        variant
        for link in links
        if re.match(_SCHEME, link)
        for variant in (link, link.rstrip(_PUNCTUATION), link.partition("#")[0])
    )
    encoded = [
        quote(variant, safe="%/:?#[]@!$&'()*+,;=", errors="replace")
        for variant in variants
        if " " in variant or not variant.isascii()
    ]
    return [*dict.fromkeys(map(normalize_url, [*variants, *encoded]))]


def remove_display_names(addresses: str) -> str:
    """`addresses` with `ada@example.com` for `Ada <ada@example.com>`."""
    return re.sub(_DISPLAY_NAME, r"\1\2", addresses) if "<" in addresses else addresses


def normalize_url(url: str) -> str:
    """`url` without a final slash. Any other difference could encode data."""
    return url.strip().removesuffix("/")


def iter_values(value: Any) -> Iterator[Any]:
    """The scalars in a JSON value, and the keys of its objects that are not field names."""
    if isinstance(value, Mapping):
        yield from (key for key in value if not str(key).isidentifier())
        value = [*value.values()]
    if isinstance(value, list | tuple):
        for item in value:
            yield from iter_values(item)
    elif value is not None and value != "":
        yield value


def _find_links(text: str) -> list[str]:
    return [link.rstrip(_PUNCTUATION) for link in re.findall(_LINK, text)]


def _remove_grouping(number: str) -> str:
    return re.sub(r"[ ()-]", "", number)


def _normalize_name(name: str) -> str:
    """Letter case matters only after the first slash, as in a URL."""
    host, slash, path = re.sub(_SCHEME, "", name).partition("/")
    return (host.lower() + slash + path).removesuffix("/") or name
