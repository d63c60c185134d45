"""Content checks: the built-in shields, and the one function that applies any of them."""

from collections.abc import Callable

from sayso.core.shield import Action, Alarm, Content, Shield, Stage
from sayso.shields.injection import InjectionHeuristic
from sayso.shields.judge import Judge
from sayso.shields.patterns import Patterns
from sayso.shields.personal import PersonalData
from sayso.shields.screening import Screening, screen, watches
from sayso.shields.secrets import SecretPatterns

SHIELDS: dict[str, Callable[..., Shield]] = {
    shield.kind: shield for shield in (SecretPatterns, PersonalData, Patterns, InjectionHeuristic, Judge)
}
"""The kinds that `sayso.toml` can name. Plugins add theirs."""

__all__ = [
    "SHIELDS",
    "Action",
    "Alarm",
    "Content",
    "InjectionHeuristic",
    "Judge",
    "Patterns",
    "PersonalData",
    "Screening",
    "SecretPatterns",
    "Shield",
    "Stage",
    "screen",
    "watches",
]
