"""Whether a run's calls really returned what a finding cites."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from sayso.core.json import Json, as_text, leaves, loads
from sayso.core.results import Call
from sayso.core.status import CallStatus

SHORTEST_QUOTE = 4
"""In bytes of letters and digits, so that one short Latin word is too little, and two Chinese characters are enough."""

_MAX_OCCURRENCES = 1000  # a page of one repeated letter holds a quote at millions of places, all inside a word
_ADDRESS_KEYS = ("url", "source", "source_url", "uri", "link")
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2011\u2013\u2014", "''\"\"----", "\u00ad\u200b\ufeff")
_LETTER = r"[^\W\u0e00-\U0010ffff]"  # of the scripts that put spaces between words
_INSIDE_A_WORD = re.compile(rf"(?<={_LETTER}){_LETTER}|(?<=\d)[.,]\d|(?<=\d[.,])\d")


class Ungrounded(Exception):
    """A citation is not supported. The message is a clause that says why."""


@dataclass(frozen=True)
class _CallEvidence:
    """What one call returned. Its texts are normalized only when a quote needs them."""

    call: Call

    @cached_property
    def asked(self) -> list[str]:
        return [_normalize(text) for text in leaves(self.call.arguments)]

    @cached_property
    def _by_source(self) -> dict[str | None, list[str]]:
        content, sources = self.call.content, {source.strip() for source in self.call.sources}
        if isinstance(content, str) and content.lstrip().startswith(("{", "[")):
            with suppress(ValueError):
                content = loads(content)
        found: dict[str | None, list[str]] = defaultdict(list)
        for cited, text in _passages(content, sources, (None,)):
            for source in cited if len(sources) > 1 else (None,):
                found[source].append(_normalize(text))
        return found

    def passages(self, url: str) -> list[str]:
        """Returns the texts in this source's part of the result. If it has no part, those that belong to no source."""
        return self._by_source.get(url) or self._by_source[None]


class Evidence:
    """What one run's calls returned."""

    def __init__(self, calls: Iterable[Call]) -> None:
        self._calls = [_CallEvidence(call) for call in calls]
        self._calls_by_source: dict[str, list[int]] = defaultdict(list)
        for place, each in enumerate(self._calls):
            for source in each.call.sources if each.call.status is CallStatus.OK else ():
                self._calls_by_source[source.strip()].append(place)

    def supporting_call(self, url: str, quote: str | None) -> str:
        """Returns the id of the first successful call that returned this source and the quote. Raises Ungrounded."""
        if not url or not (places := self._calls_by_source.get(url)):
            raise Ungrounded("no successful call in this run returned its source")
        if quote is None:
            return self._calls[places[0]].call.id
        spellings = _spellings(quote)
        for place in places:
            passages = self._calls[place].passages(url)
            if found := next(
                (each for each in spellings if any(_contains_quote(text, each) for text in passages)), None
            ):
                if any(found in text for earlier in self._calls[: place + 1] for text in earlier.asked):
                    raise Ungrounded("its quote repeats what the model itself sent to a tool")
                return self._calls[place].call.id
        raise Ungrounded("its quote is no passage of what that source returned")


def _passages(
    value: Json, sources: set[str], cited: tuple[str | None, ...]
) -> Iterator[tuple[tuple[str | None, ...], str]]:
    """Yields each scalar with the sources that its nearest enclosing object names. Keys and addresses are skipped."""
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else [(None, item) for item in value]
        named = [(key, item.strip()) for key, item in items if isinstance(item, str) and item.strip() in sources]
        # A page may take another's address as its title, so a key that is meant for an address wins.
        own = tuple(url for key, url in named if key in _ADDRESS_KEYS) or tuple(url for _, url in named)
        for key, item in items:
            yield from _passages(item, sources, (key,) if key in sources else own or cited)
    elif value is not None and (text := as_text(value)).strip() not in sources:
        yield cited, text


def _normalize(text: str) -> str:
    """Removes the differences that copying makes: spacing, case, and the style of quotation marks and dashes."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_TYPOGRAPHY)
    return " ".join(text.casefold().split())


def _spellings(quote: str) -> list[str]:
    """Returns the quote as written and with JSON escapes decoded, since a model may copy those from a result."""
    spellings = [quote]
    with suppress(ValueError):
        spellings.append(loads(f'"{quote}"'))
    return [normal for normal in dict.fromkeys(map(_normalize, spellings)) if any(map(str.isalnum, normal))]


def _contains_quote(passage: str, quote: str) -> bool:
    """Whether the quote is the whole passage, or whole words of it: "insolvent" does not say "solvent"."""
    start = passage.find(quote)
    if start < 0 or len("".join(filter(str.isalnum, quote)).encode()) < SHORTEST_QUOTE:
        return passage == quote
    for _ in range(_MAX_OCCURRENCES):
        if start < 0 or not any(_INSIDE_A_WORD.match(passage, edge) for edge in (start, start + len(quote))):
            return start >= 0
        start = passage.find(quote, start + 1)
    return False
