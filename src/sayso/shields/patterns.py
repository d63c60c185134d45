"""The shield for a user's own patterns."""

from collections.abc import Mapping

from sayso.core.errors import ConfigError
from sayso.core.shield import Action
from sayso.shields.options import EVERY_STAGE, Words
from sayso.shields.scanning import Detector, Scanner
from sayso.shields.screening import listed


class Patterns(Scanner):
    """Looks for regular expressions in RE2's syntax: one, a list, or a table of them by name. Blocks by default."""

    kind = "patterns"
    finding = "the content matches"

    def __init__(
        self,
        patterns: Words | Mapping[str, str],
        *,
        ignore_case: bool = False,
        action: str = Action.BLOCK,
        stages: Words = EVERY_STAGE,
        waive: Words = (),
        name: str | None = None,
    ) -> None:
        super().__init__(action, stages, waive, name)
        if not isinstance(patterns, Mapping):  # a pattern can be the very word to hide, so it is not its own name
            patterns = {f"pattern {number}": pattern for number, pattern in enumerate(listed(patterns), 1)}
        if not patterns:
            raise ConfigError(f"The shield {self.name!r} has no patterns. Give it at least one.")
        self.detectors = [Detector(kind, "(?i)" * ignore_case + pattern) for kind, pattern in patterns.items()]
        for detector in self.detectors:
            if detector.compiled.fullmatch(b""):
                raise ConfigError(f"The pattern {detector.pattern!r} matches empty text. Make it need a character.")
