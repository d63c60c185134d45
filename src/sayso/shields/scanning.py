"""The base of the shields that look for patterns. Patterns run on RE2, which never backtracks."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Any, ClassVar

from sayso.core.errors import ConfigError
from sayso.core.json import as_text, well_formed
from sayso.core.shield import Action, Alarm, Content
from sayso.core.threads import call_any
from sayso.shields.disguises import Undisguised
from sayso.shields.flat_text import FlatText, Span
from sayso.shields.options import BuiltInShield

_MAX_INLINE_CHARACTERS = 8_000

# One search is linear, but a pattern such as `a*b|a` reads to the end for each of its matches. A budget of CPU time
# that grows with the text keeps the whole linear.
_BASE_SECONDS = 0.5
_SECONDS_PER_CHARACTER = 4e-6


class _OverBudget(Exception):
    pass


@dataclass(frozen=True)
class Detector:
    """A pattern for one kind of data. If it has a group named `value`, that is the data and the rest is context."""

    kind: str
    pattern: str
    valid: Callable[[str], bool] | None = None
    """A further check of each match, such as a checksum."""
    overlapping: bool = False
    """Whether a valid match may start inside an invalid match."""

    @cached_property
    def compiled(self) -> Any:
        """The compiled pattern. Raises ConfigError."""
        import re2  # type: ignore[import-untyped]

        options = re2.Options()
        options.log_errors = False
        try:
            return re2.compile(f"(?m){self.pattern}", options)
        except re2.error as error:
            problem = error.args[0].decode(errors="replace").replace("(?m)", "")
            raise ConfigError(
                f"The pattern {self.pattern!r} is not valid: {problem}. "
                "Patterns are in RE2's syntax, which has no look-around and no backreferences."
            ) from None

    @cached_property
    def _group(self) -> int:
        return int(self.compiled.groupindex.get("value", 0))

    def spans(self, data: bytes, deadline: float) -> Iterator[tuple[int, int]]:
        """Yield the start and end of each match in UTF-8 text, counted in characters."""
        position = done = characters = 0
        while position < len(data) and (match := self.compiled.search(data, position)):
            start, end = match.span(self._group)
            if start < end and (self.valid is None or self.valid(data[start:end].decode())):
                first = characters + len(data[done:start].decode())
                characters = first + len(data[start:end].decode())
                position = done = end
                yield first, characters
            else:
                position = max(start + 1 if self.overlapping else end, match.start() + 1)
            if time.thread_time() > deadline:
                raise _OverBudget


class Scanner(BuiltInShield):
    """A shield made of detectors. It scans the text as it is, and again without Unicode disguises."""

    detectors: Sequence[Detector]
    finding: ClassVar[str] = "the content holds"
    redacts_whole_strings: ClassVar[bool] = False

    async def check(self, content: Content) -> Alarm | None:
        """Return an alarm that names the kinds of data found, and never quotes the data."""
        if len(as_text(content.value)) <= _MAX_INLINE_CHARACTERS:
            return self._scan(content)
        alarm: Alarm | None = await call_any(partial(self._scan, content), "shield")
        return alarm

    def _scan(self, content: Content) -> Alarm | None:
        flat, action = FlatText(content.value), self.action_at(content.stage)
        try:
            spans = list(self._find(flat, max_per_detector=None if action is Action.REDACT else 1))
        except _OverBudget:
            return Alarm(Action.BLOCK, "the content has too many matches to check in linear time")
        if not spans:
            return None
        reason = f"{self.finding}: {', '.join(dict.fromkeys(span.kind for _, span in spans))}"
        if action is Action.REDACT:
            return Alarm(action, reason, flat.redacted(spans, whole=self.redacts_whole_strings))
        return Alarm(action, reason)

    def _find(self, flat: FlatText, max_per_detector: int | None) -> Iterator[tuple[int, Span]]:
        text = well_formed(flat.text)
        undisguised = Undisguised(text)
        views: list[tuple[bytes, Callable[[int, int], tuple[int, int]]]] = [(text.encode(), lambda *span: span)]
        if undisguised.text != text:
            views.append((undisguised.text.encode(), undisguised.original))
        for data, place in views:
            for detector in self.detectors:
                deadline = time.thread_time() + _BASE_SECONDS + _SECONDS_PER_CHARACTER * len(data)
                spans = (Span(*place(*found), detector.kind) for found in detector.spans(data, deadline))
                yield from islice((piece for span in spans for piece in flat.within_leaves(span)), max_per_detector)
