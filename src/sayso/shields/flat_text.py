"""A JSON value as one text, so that a pattern needs one pass over all its strings, and matches map back to them."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import accumulate, count
from typing import NamedTuple

from sayso.core.json import Json, as_text

KEY_END = "\n\x1f\n"
"""The separator between a key and its scalar value. Each stays on a line of its own, for `^` and `$`."""


class Span(NamedTuple):
    """A range of text that a detector matched."""

    start: int
    end: int
    kind: str


class FlatText:
    """Every key and scalar of a value (its leaves), one on each line."""

    def __init__(self, value: Json) -> None:
        self._value = value
        self._parts: list[str] = []  # a leaf, then what separates it from the next
        self._add(value)
        self.text = "".join(self._parts[:-1])

    def _add(self, value: Json) -> None:
        if isinstance(value, dict):
            for key, item in value.items():
                self._parts += (str(key), "\n" if isinstance(item, dict | list | tuple) else KEY_END)
                self._add(item)
        elif isinstance(value, list | tuple):
            for item in value:
                self._add(item)
        else:
            self._parts += ("" if value is None else str(value) if type(value) is int else as_text(value), "\n")

    @cached_property
    def _starts(self) -> list[int]:
        return list(accumulate(map(len, self._parts), initial=0))

    def within_leaves(self, span: Span) -> Iterator[tuple[int, Span]]:
        """Yield the index of each leaf that the span touches, and the span within that leaf."""
        part = bisect_right(self._starts, span.start) - 1
        part += part % 2
        while part < len(self._parts) and (start := self._starts[part]) < span.end:
            if length := len(self._parts[part]):
                yield part // 2, Span(max(span.start - start, 0), min(span.end - start, length), span.kind)
            part += 2

    def redacted(self, spans: Iterable[tuple[int, Span]], *, whole: bool) -> Json:
        """Return a copy of the value with a marker in place of each span, or with `whole` of each leaf that has one."""
        by_leaf = defaultdict(list)
        for leaf, span in spans:
            by_leaf[leaf].append(span)
        leaves = count()

        def copy(value: Json) -> Json:
            if isinstance(value, dict):
                return _without_clashes([(key, copy(key), copy(item)) for key, item in value.items()])
            if isinstance(value, list | tuple):
                return [copy(item) for item in value]
            if not (found := by_leaf.get(next(leaves))):
                return value
            return _with_markers(value, found) if isinstance(value, str) and not whole else _marker(found[0])

        return copy(self._value)


def _marker(span: Span) -> str:
    return f"[redacted {span.kind}]"


def _with_markers(text: str, spans: list[Span]) -> str:
    pieces: list[str] = []
    done = 0
    for span in sorted(spans):
        if span.start >= done:
            pieces += (text[done : span.start], _marker(span))
        done = max(done, span.end)
    return "".join(pieces) + text[done:]


def _without_clashes(entries: list[tuple[str, str, Json]]) -> Json:
    """Build an object from (key, redacted key, value), numbering equal redacted keys so that no value is lost."""
    kept = {key for key, new, _ in entries if key == new}
    repeats: Counter[str] = Counter()
    result = {}
    for key, new, item in entries:
        name = new
        while key != new and (name in result or name in kept):
            repeats[new] += 1
            name = f"{new} {repeats[new] + 1}"
        result[name] = item
    return result
