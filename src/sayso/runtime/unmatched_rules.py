"""Restricting rules that match no tool. Their author believes that something is guarded, so they are never ignored."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import SequenceMatcher

from sayso.core.errors import nearest
from sayso.core.operation import LOCAL, Operation
from sayso.core.values import Severity
from sayso.policy import Policy, Rule, Ruling


def unmatched(rules: Iterable[Rule], tools: Mapping[str, Collection[str]]) -> list[Rule]:
    """Returns the rules that match none of these tools' names, which are given by source."""

    def matches(rule: Rule) -> bool:
        names = tools.get(rule.source, ())
        return rule.operation in names if rule.exact else any(rule.matches(rule.source, name) for name in names)

    return [rule for rule in rules if not matches(rule)]


def restricting(policy: Policy) -> list[Rule]:
    """Returns the rules that would restrict some tool."""
    return [rule for rule in policy.rules if rule.restricts(Severity.READ_ONLY)]


def meant_for(operation: Operation, ruling: Ruling, unmatched_rules: Sequence[Rule]) -> Rule | None:
    """Returns the unmatched exact rule that was probably written for this tool, if no other rule restricts the tool."""
    if not unmatched_rules or ruling.severity is None or _is_restricted(operation, ruling):
        return None
    names = {operation.name, operation.wire_name, operation.full_name}
    strict = (rule for rule in unmatched_rules if rule.exact and rule.restricts(ruling.severity))
    return next((rule for rule in strict if any(_nearly_equal(rule.operation, name) for name in names)), None)


def left_behind(operation: Operation, ruling: Ruling, policy: Policy) -> Rule | None:
    """Returns a rule that names the source `local`, and so misses a tool that a named source declares too."""
    local = (rule for rule in policy.rules if rule.matches(LOCAL, operation.name) and rule.restricts(ruling.severity))
    return next((rule for rule in local if rule.exact or not _is_restricted(operation, ruling)), None)


def refusal(rule: Rule, operation: Operation) -> str:
    """Returns the message for a tool that is held because this rule misses it."""
    return (
        f"The rule {rule.label} in {rule.origin} does not apply to {operation.full_name}, which would run without it. "
        f'If it is meant for that tool, write source = "{operation.source}" and operation = "{operation.name}". '
        "If not, remove the rule, or give the runtime the tool that it names."
    )


def warning(rule: Rule, known: Iterable[str]) -> str:
    """Returns the message for an unmatched rule that stops no tool."""
    return f"The rule {rule.label} in {rule.origin} matches no tool.{nearest(rule.label, known)}"


def _is_restricted(operation: Operation, ruling: Ruling) -> bool:
    return any(rule.restricts(operation.severity) for rule in ruling.matching)


def _nearly_equal(one: str, other: str) -> bool:
    """True if the names are equal but for case, punctuation, the order of letters, or about one letter in five."""
    one, other = (re.sub(r"[\W_]", "", name).casefold() for name in (one, other))
    matcher = SequenceMatcher(None, one, other)
    return sorted(one) == sorted(other) or (matcher.quick_ratio() >= 0.8 and matcher.ratio() >= 0.8)
