"""The shield for a user's own patterns."""

from collections.abc import Mapping

from sayso.core.errors import ConfigError
from sayso.core.shield import Action
from sayso.shields.options import EVERY_STAGE, Strings
from sayso.shields.scanning import Detector, Scanner
from sayso.shields.screening import as_tuple


class Patterns(Scanner):
    """Looks for regular expressions in RE2's syntax: one, a list, or a table of them by name. Blocks by default."""

    kind = "patterns"
    finding = "the content matches"

    def __init__(
        self,
        patterns: Strings | Mapping[str, str],
        *,
        ignore_case: bool = False,
        action: str = Action.BLOCK,
        stages: Strings = EVERY_STAGE,
        waive: Strings = (),
        name: str | None = None,
    ) -> None:
        super().__init__(action, stages, waive, name)
        if not isinstance(patterns, Mapping):  # a pattern may be the word to hide, so it cannot serve as a name
            patterns = {f"pattern {number}": pattern for number, pattern in enumerate(as_tuple(patterns), 1)}
        if not patterns:
            raise ConfigError(f"The shield {self.name!r} has no patterns. Give it at least one.")
        flags = "(?i)" if ignore_case else ""
        self.detectors = [Detector(kind, flags + pattern) for kind, pattern in patterns.items()]
        for detector in self.detectors:
            if detector.compiled.fullmatch(b""):
                raise ConfigError(f"The pattern {detector.pattern!r} matches empty text. Make it need a character.")
