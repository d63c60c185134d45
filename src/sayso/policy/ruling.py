"""All that the code and the rules say about one tool, worked out once."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

from sayso.core.operation import Operation
from sayso.core.values import Reservation, Severity, Tier, seconds
from sayso.policy.facts import Facts, Verdict
from sayso.policy.guards import Guards, Refusal, guards_for
from sayso.policy.rule import GRANTABLE, AfterUntrusted, Errors, Repeats, Rule, listed

CODE = "code"
DEFAULT_DENY = "default deny"


@dataclass(frozen=True, kw_only=True)
class Ruling:
    """A tool's classification and restrictions. It makes the decisions about the tool's calls."""

    tool: str
    severity: Severity | None
    grants: frozenset[Tier]
    rule: str
    """What classified it: a rule's label, `code`, or `default deny`."""
    winner: Rule | None
    lost: tuple[Rule, ...]
    """The other matching rules that have a severity."""
    matching: tuple[Rule, ...]
    """Most specific first."""
    requires_approval: bool
    separate_approver: bool
    idempotent: bool
    allows_repeats: bool
    has_certain_errors: bool
    untrusted: bool
    asks_after_untrusted: bool
    timeout: float | None
    reads_results: bool
    """Whether `Facts.results` is looked at."""
    fault: Verdict | None
    """The denial of every call, if a condition or a limit does not fit the tool."""
    _guards: Guards = field(repr=False, compare=False)
    _otherwise: Verdict = field(repr=False)
    """The verdict when no condition holds."""
    _authorized: dict[tuple[Tier, ...], Verdict] = field(default_factory=dict, repr=False, compare=False)

    def authorize(self, tiers: Sequence[Tier]) -> Verdict:
        """Allows a caller only if every one of its tiers is granted."""
        if (verdict := self._authorized.get(key := tuple(tiers))) is None:
            verdict = self._authorized[key] = self._authorize(tuple(map(Tier, key)))
        return verdict

    def judge(self, facts: Facts) -> Verdict:
        """Allows, denies or asks, for a caller who is authorized and arguments that are valid."""
        if self._otherwise.effect == "deny":
            return self._otherwise
        return self._guards.judge(facts) or self._otherwise

    def reservations(self, facts: Facts) -> tuple[Reservation, ...]:
        """What the call takes from each limit's counter. Only for a call that `judge` did not deny."""
        return self._guards.reservations(facts)

    def _authorize(self, tiers: tuple[Tier, ...]) -> Verdict:
        if self._otherwise.effect == "deny":
            return self._otherwise
        said = f"{self.tool} is {self.severity} and granted to {listed(self.grants)}"
        refused = frozenset(tiers) - self.grants
        if tiers and not refused:
            return Verdict("allow", self.rule, f"{said}.")
        narrowing = (r for r in self.matching if not r.severity and refused - set(_or_all(r.tier_grants)))
        return Verdict("deny", next((r.label for r in narrowing), self.rule), f"{said}, not to {listed(refused)}.")


def rule_on(operation: Operation, rules: Sequence[Rule]) -> Ruling:
    """Combines what the tool declares with the rules that match it."""
    matching = tuple(sorted(rules, key=lambda r: (not r.exact, -r.specificity[1], r.meaning, r.origin)))
    severity, grants, winner = _classify(operation, matching)
    for rule in matching:
        if rule.severity is None:
            grants = grants.intersection(_or_all(rule.tier_grants))
    classifier = winner.label if winner else CODE if severity else DEFAULT_DENY
    asker = _asker(operation, matching, severity, classifier)
    try:
        guards, fault = guards_for(operation, matching), None
    except Refusal as refusal:
        guards, fault = Guards(operation.full_name), refusal.verdict
    timeouts = [seconds(rule.timeout) for rule in matching if rule.exact and rule.timeout is not None]
    return Ruling(
        tool=operation.full_name,
        severity=severity,
        grants=frozenset() if fault else grants,
        rule=classifier,
        winner=winner,
        lost=tuple(rule for rule in matching if rule.severity and rule is not winner),
        matching=matching,
        requires_approval=asker is not None,
        separate_approver=any(rule.separate_approver for rule in matching),
        idempotent=not _strict(matching, "idempotent", False, not operation.idempotent),
        allows_repeats=not _strict(matching, "repeats", Repeats.HOLD, not operation.allow_repeats),
        has_certain_errors=not _strict(matching, "errors", Errors.UNCERTAIN, not operation.certain_errors),
        untrusted=_strict(matching, "untrusted", True, operation.untrusted),
        asks_after_untrusted=_strict(matching, "after_untrusted", AfterUntrusted.ASK, True),
        timeout=min(timeouts, default=operation.timeout),
        reads_results=guards.reads_results,
        fault=fault,
        _guards=guards,
        _otherwise=fault or _plain_verdict(operation, matching, severity, classifier, asker),
    )


def _or_all(tiers: Sequence[Tier] | None) -> Sequence[Tier]:
    return list(Tier) if tiers is None else tiers


def _classify(operation: Operation, matching: Sequence[Rule]) -> tuple[Severity | None, frozenset[Tier], Rule | None]:
    declared = operation.severity
    claims = [(rule, rule.severity) for rule in matching if rule.severity]
    if not claims:
        return declared, GRANTABLE[declared] if declared else frozenset(), None
    tied = [(rule, severity) for rule, severity in claims if rule.specificity == claims[0][0].specificity]
    winner, severity = max(tied, key=lambda claim: (claim[1].rank, -len(_or_all(claim[0].tier_grants))))
    grants = GRANTABLE[severity].intersection(*(_or_all(rule.tier_grants) for rule, _ in tied))
    if winner.exact or declared is None or declared.rank <= severity.rank:
        return severity, grants, winner
    # A glob cannot lower the code's severity, but its grants still narrow.
    return declared, grants & GRANTABLE[declared], None if grants >= GRANTABLE[declared] else winner


def _asker(operation: Operation, matching: Sequence[Rule], severity: Severity | None, classifier: str) -> str | None:
    """What makes every call need approval, if anything does."""
    for rule in matching:
        if rule.requires_approval:
            return rule.label
    if any(rule.exact and rule.requires_approval is False for rule in matching):
        return None
    if operation.requires_approval:
        return CODE
    # The code's waiver was made for the code's severity. It does not cover a rule's higher one.
    waived = operation.requires_approval is False and operation.severity is severity
    return classifier if severity is Severity.DESTRUCTIVE and not waived else None


def _strict(matching: Sequence[Rule], key: str, strict: object, by_code: bool) -> bool:
    """Whether the key has its strict value. Exact rules decide, the stricter on a tie; a glob can only tighten."""
    if exact := [value for rule in matching if rule.exact and (value := getattr(rule, key)) is not None]:
        return strict in exact
    return by_code or any(getattr(rule, key) == strict for rule in matching)


def _plain_verdict(
    operation: Operation, matching: Sequence[Rule], severity: Severity | None, classifier: str, asker: str | None
) -> Verdict:
    tool = operation.full_name
    if severity is None:
        command = shlex.join(["sayso", "tools", "set-operation", operation.source, operation.name])
        fix = f"An admin can give it one of {', '.join(Severity)}: {command} --severity SEVERITY"
        return Verdict("deny", classifier, f"{tool} has no severity, so it never runs. {fix}")
    if asker is not None:
        return Verdict("ask", asker, f"{tool} is {severity}, and each call needs approval.")
    waivers = (rule.label for rule in matching if rule.exact and rule.requires_approval is False)
    return Verdict("allow", next(waivers, classifier), f"{tool} is {severity}, and needs no approval.")
