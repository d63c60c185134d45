"""Rules as the command line writes and shows them."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from sayso.cli.text import cell
from sayso.core.errors import ConfigError
from sayso.policy import Rule, Ruling
from sayso.services.rules import keys_of


def limit_keys(text: str) -> dict[str, str]:
    """Parse a limit that is written `max=30, per=1m`, or as in sayso.toml."""
    keys = {}
    for pair in re.split(r",\s*(?=\w+\s*=(?!=))", text.strip().removeprefix("{").removesuffix("}")):
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not equals:
            raise ConfigError(
                f"{text!r} is not a limit. Write max=30,per=1m or max=20000,sum=args.cents,per=1d,by=user."
            )
        keys[key] = re.sub(r"""^(["'])((?:(?!\1).)*)\1$""", r"\2", value)
    return keys


def describe(rule: Rule) -> str:
    """Return what the rule says, in the form of `in_words`."""
    return in_words(keys_of(rule))


def in_words(keys: Mapping[str, Any]) -> str:
    """Return a rule's keys as text, such as `severity = read-only; tier_grants = editor, operator`."""
    return "; ".join(f"{key} = {_word(value)}" for key, value in keys.items())


def _word(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "none" if value == () else cell(" ".join(value.split()) if type(value) is str else value)


def as_json(rule: Rule) -> dict[str, Any]:
    """Return the rule's keys, and where it is written."""
    return rule.model_dump(mode="json", exclude_defaults=True) | {"origin": rule.origin}


def losses(rule: Rule, rulings: list[Ruling]) -> Iterator[str]:
    """Yield a sentence for each other rule, or tool's code, that wins over this rule for some of its tools."""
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
