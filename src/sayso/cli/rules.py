"""Rules as the command line writes and shows them."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from sayso.cli.text import cell
from sayso.core.errors import ConfigError
from sayso.core.values import Severity
from sayso.policy import GRANTABLE, Rule, Ruling

_LOOSENING = {
    "requires_approval": False,
    "idempotent": True,
    "untrusted": False,
    "after_untrusted": "allow",
    "repeats": "allow",
    "errors": "certain",
}
_NAMING = ("source", "operation", "match")


def limit_keys(text: str) -> dict[str, str]:
    """The keys of a limit that is written `max=30, per=1m`, or as in sayso.toml."""
    keys = {}
    for pair in re.split(r",\s*(?=\w+\s*=(?!=))", text.strip().removeprefix("{").removesuffix("}")):
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not equals:
            raise ConfigError(
                f"{text!r} is not a limit. Write max=30,per=1m or max=20000,sum=args.cents,per=1d,by=user."
            )
        keys[key] = re.sub(r"""^(["'])((?:(?!\1).)*)\1$""", r"\2", value)
    return keys


def keys_of(rule: Rule) -> dict[str, Any]:
    """What the rule says of the tools that it matches."""
    return {key: getattr(rule, key) for key in rule.model_dump(exclude_defaults=True) if key not in _NAMING}


def carried_over(old: Rule, given: Mapping[str, Any]) -> dict[str, Any]:
    """What a new rule keeps of the stored one that it replaces: all that it does not mention.

    Under another severity only the restrictions stay, since grants and waivers were made for the old one.
    """
    kept = {key: value for key, value in keys_of(old).items() if key not in given}
    if "severity" not in given or (severity := Severity(given["severity"])) is old.severity:
        return kept
    if (grants := kept.pop("tier_grants", None)) is not None and set(grants) != GRANTABLE.get(old.severity):  # type: ignore[arg-type]
        kept["tier_grants"] = tuple(tier for tier in grants if tier in GRANTABLE[severity])
    return {key: value for key, value in kept.items() if key not in _LOOSENING or value != _LOOSENING[key]}


def in_words(keys: Mapping[str, Any]) -> str:
    """Such as `severity = read-only; tier_grants = editor, operator`."""
    return "; ".join(f"{key} = {_word(value)}" for key, value in keys.items())


def _word(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "none" if value == () else cell(" ".join(value.split()) if type(value) is str else value)


def as_json(rule: Rule) -> dict[str, Any]:
    """The rule's keys, and where it is written."""
    return rule.model_dump(mode="json", exclude_defaults=True) | {"origin": rule.origin}


def losses(rule: Rule, rulings: list[Ruling]) -> Iterator[str]:
    """A sentence for each thing that classifies some of the rule's tools in its place."""
    lost: dict[str, list[str]] = {}
    for ruling in rulings:
        if rule.severity and ruling.winner != rule:
            winner = f"the rule {ruling.winner.label} in {ruling.winner.origin}" if ruling.winner else "the tool's code"
            lost.setdefault(f"{winner}, which says {ruling.severity}", []).append(ruling.tool)
        elif rule.severity and ruling.severity is not rule.severity:
            lost.setdefault(f"the tool's code, which says {ruling.severity}", []).append(ruling.tool)
        if rule.requires_approval is False and ruling.requires_approval:
            lost.setdefault("a rule that requires approval", []).append(ruling.tool)
    for winner, tools in lost.items():
        yield f"For {', '.join(tools)} it loses to {winner}."
