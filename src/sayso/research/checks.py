"""The caller's own checks, which no model overrules."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sayso.core.errors import ConfigError
from sayso.core.json import Json, plain
from sayso.core.values import LenientEnum

_SOURCE_KEYS = ("source", "source_url", "url")
_OUTCOME_KEYS = ("outcome", "status", "result", "verdict")


class Outcome(LenientEnum):
    """What a check found."""

    PASS = "pass"
    ADVERSE = "adverse"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class Check:
    """One check that the caller made. `source` is a URI of any scheme; `detail` is any JSON value."""

    name: str
    source: str
    outcome: Outcome | str
    detail: Json = None

    def __post_init__(self) -> None:
        for key in ("name", "source"):
            if not isinstance(text := getattr(self, key), str) or not text.strip():
                raise ConfigError(f"A check's {key} is text that is not empty, not {text!r}.")
            object.__setattr__(self, key, text.strip())
        object.__setattr__(self, "outcome", Outcome(self.outcome))
        try:
            object.__setattr__(self, "detail", plain(self.detail))
        except ValueError as error:
            raise ConfigError(f"A check's detail must be JSON: {error}") from None


def checks_of(report: Iterable[Check | Mapping[str, Any]] | None) -> list[Check]:
    """Converts a report to checks. Raises ConfigError, which names the entry that cannot be read."""
    if isinstance(report, str | Mapping) or not isinstance(report, Iterable | None):
        raise ConfigError(f"A report is a list of checks, not {type(report).__name__}.")
    checks = []
    for number, given in enumerate(report or (), 1):
        try:
            checks.append(given if isinstance(given, Check) else _read(given))
        except ConfigError as error:
            raise ConfigError(f"Check {number} of the report: {error}") from None
    return checks


def _read(given: object) -> Check:
    """Converts a dictionary to a check. Unknown keys go into its `detail`, so that nothing is lost."""
    if not isinstance(given, Mapping):
        raise ConfigError(f"It is a {type(given).__name__}. Give a Check or a dictionary.")
    outcomes = {}
    for key in _OUTCOME_KEYS:
        with suppress(ConfigError, KeyError):
            outcomes[key] = Outcome(given[key])
    if len(said := set(outcomes.values())) != 1:
        sent = {key: given[key] for key in _OUTCOME_KEYS if key in given}
        raise ConfigError(f"It needs one `outcome`, out of {', '.join(Outcome)}. It has {sent or 'none'}.")
    source = next((key for key in _SOURCE_KEYS if key in given), "source")
    rest = {key: value for key, value in given.items() if key not in ("name", source, *outcomes)}
    detail = rest["detail"] if list(rest) == ["detail"] else rest or None
    return Check(given.get("name", ""), given.get(source, ""), said.pop(), detail)
