"""A JSON value as one text, so that a pattern takes one pass however many strings there are, and the way back."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import accumulate, count
from typing import NamedTuple

from sayso.core.json import Json, as_text

KEY_END = "\n\x1f\n"
"""What stands between a key and its scalar. Both keep a line of their own, for `^` and `$`."""


class Hit(NamedTuple):
    """A stretch of text that a detector matched."""

    start: int
    end: int
    kind: str


class Flat:
    """Every key and scalar of a value, a line each."""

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

    def within_leaves(self, hit: Hit) -> Iterator[tuple[int, Hit]]:
        """The number of each leaf that the hit touches, and the stretch of that leaf."""
        part = bisect_right(self._starts, hit.start) - 1
        part += part % 2
        while part < len(self._parts) and (start := self._starts[part]) < hit.end:
            if length := len(self._parts[part]):
                yield part // 2, Hit(max(hit.start - start, 0), min(hit.end - start, length), hit.kind)
            part += 2

    def redacted(self, hits: Iterable[tuple[int, Hit]], *, whole: bool) -> Json:
        """A copy of the value with a marker in place of each hit, or of each leaf that has one."""
        by_leaf = defaultdict(list)
        for leaf, hit in hits:
            by_leaf[leaf].append(hit)
        leaves = count()

        def copy(value: Json) -> Json:
            if isinstance(value, dict):
                return _without_clashes([(key, copy(key), copy(item)) for key, item in value.items()])
            if isinstance(value, list | tuple):
                return [copy(item) for item in value]
            if not (found := by_leaf.get(next(leaves))):
                return value
            return _marked(value, found) if isinstance(value, str) and not whole else _marker(found[0])

        return copy(self._value)


def _marker(hit: Hit) -> str:
    return f"[redacted {hit.kind}]"


def _marked(text: str, hits: list[Hit]) -> str:
    pieces: list[str] = []
    done = 0
    for hit in sorted(hits):
        if hit.start >= done:
            pieces += (text[done : hit.start], _marker(hit))
        done = max(done, hit.end)
    return "".join(pieces) + text[done:]


def _without_clashes(entries: list[tuple[str, str, Json]]) -> Json:
    """Two keys can be redacted to the same marker. They are numbered, so that neither value is lost."""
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
