"""What the shields that look for patterns have in common. They run on RE2, which never backtracks."""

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
from sayso.shields.disguises import Unmasked
from sayso.shields.flat import Flat, Hit
from sayso.shields.options import Configured

_QUICKER_THAN_A_THREAD = 8_000  # characters

# One search is linear, but a pattern such as `a*b|a` reads to the end for each of its matches. A budget of CPU time
# that grows with the text keeps the whole linear.
_SECONDS_AT_LEAST = 0.5
_SECONDS_A_CHARACTER = 4e-6


class _OverBudget(Exception):
    pass


@dataclass(frozen=True)
class Detector:
    """One kind of thing to find. If the pattern has a group named `value`, that is the thing and the rest context."""

    kind: str
    pattern: str
    valid: Callable[[str], bool] | None = None
    overlapping: bool = False
    """Whether a valid one may start inside a match that is not valid."""

    @cached_property
    def compiled(self) -> Any:
        """Raises ConfigError."""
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
        """Where the thing is in UTF-8 text, counted in characters."""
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


class Scanner(Configured):
    """A shield made of detectors. It looks at the text as it is, and again without disguises."""

    detectors: Sequence[Detector]
    finding: ClassVar[str] = "the content holds"
    redacts_whole_strings: ClassVar[bool] = False

    async def check(self, content: Content) -> Alarm | None:
        """An alarm that names the kinds of thing found, and never the things."""
        if len(as_text(content.value)) <= _QUICKER_THAN_A_THREAD:
            return self._scan(content)
        alarm: Alarm | None = await call_any(partial(self._scan, content), "shield")
        return alarm

    def _scan(self, content: Content) -> Alarm | None:
        flat, action = Flat(content.value), self.action_at(content.stage)
        try:
            hits = list(self._hits(flat, each=None if action is Action.REDACT else 1))
        except _OverBudget:
            return Alarm(Action.BLOCK, "the content has too many matches to check in linear time")
        if not hits:
            return None
        reason = f"{self.finding}: {', '.join(dict.fromkeys(hit.kind for _, hit in hits))}"
        if action is Action.REDACT:
            return Alarm(action, reason, flat.redacted(hits, whole=self.redacts_whole_strings))
        return Alarm(action, reason)

    def _hits(self, flat: Flat, each: int | None) -> Iterator[tuple[int, Hit]]:
        text = well_formed(flat.text)
        unmasked = Unmasked(text)
        views: list[tuple[bytes, Callable[[int, int], tuple[int, int]]]] = [(text.encode(), lambda *span: span)]
        if unmasked.text != text:
            views.append((unmasked.text.encode(), unmasked.original))
        for data, place in views:
            for detector in self.detectors:
                deadline = time.thread_time() + _SECONDS_AT_LEAST + _SECONDS_A_CHARACTER * len(data)
                hits = (Hit(*place(*span), detector.kind) for span in detector.spans(data, deadline))
                yield from islice((found for hit in hits for found in flat.within_leaves(hit)), each)
