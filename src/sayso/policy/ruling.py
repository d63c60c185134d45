"""What a tool's code and the matching rules say about the tool, computed once for each policy."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

from sayso.core.operation import Operation
from sayso.core.values import Reservation, Severity, Tier, seconds
from sayso.policy.compiled import CompiledRules, RuleError, compile_rules
from sayso.policy.facts import Facts, Verdict
from sayso.policy.rule import GRANTABLE, AfterUntrusted, Errors, Repeats, Rule, format_tiers

CODE = "code"
"""Stands in for a rule's label when the tool's own declaration decided."""
DEFAULT_DENY = "default deny"
"""Stands in for a rule's label when nothing gave the tool a severity."""


@dataclass(frozen=True, kw_only=True)
class Ruling:
    """A tool's classification and restrictions under a policy, with the methods that decide about its calls."""

    tool: str
    severity: Severity | None
    grants: frozenset[Tier]
    rule: str
    """What gave the tool its severity: a rule's label, `code`, or `default deny`."""
    winner: Rule | None
    """The rule that gave the tool its severity, if a rule did."""
    lost: tuple[Rule, ...]
    """The other matching rules that have a severity."""
    matching: tuple[Rule, ...]
    """Every rule that matches the tool, most specific first."""
    requires_approval: bool
    separate_approver: bool
    idempotent: bool
    allows_repeats: bool
    has_certain_errors: bool
    untrusted: bool
    asks_after_untrusted: bool
    timeout: float | None
    reads_results: bool
    """Whether any expression reads `Facts.results`."""
    fault: Verdict | None
    """If a condition or a limit does not fit the tool, the denial that every call gets."""
    _compiled: CompiledRules = field(repr=False, compare=False)
    _default_verdict: Verdict = field(repr=False)
    """The verdict when no condition holds."""
    _authorized: dict[tuple[Tier, ...], Verdict] = field(default_factory=dict, repr=False, compare=False)

    def authorize(self, tiers: Sequence[Tier]) -> Verdict:
        """Allow a caller only if the tool is granted to every one of the caller's tiers."""
        if (verdict := self._authorized.get(key := tuple(tiers))) is None:
            verdict = self._authorized[key] = self._authorize(tuple(map(Tier, key)))
        return verdict

    def judge(self, facts: Facts) -> Verdict:
        """Allow, deny or ask for approval. The caller must be authorized already, and the arguments valid."""
        if self._default_verdict.effect == "deny":
            return self._default_verdict
        return self._compiled.judge(facts) or self._default_verdict

    def reservations(self, facts: Facts) -> tuple[Reservation, ...]:
        """Return what the call reserves on each limit's counter. Only for a call that `judge` did not deny."""
        return self._compiled.reservations(facts)

    def _authorize(self, tiers: tuple[Tier, ...]) -> Verdict:
        if self._default_verdict.effect == "deny":
            return self._default_verdict
        grant = f"{self.tool} is {self.severity} and granted to {format_tiers(self.grants)}"
        refused = frozenset(tiers) - self.grants
        if tiers and not refused:
            return Verdict("allow", self.rule, f"{grant}.")
        narrowing = (r for r in self.matching if not r.severity and refused - set(_or_all(r.tier_grants)))
        return Verdict(
            "deny", next((r.label for r in narrowing), self.rule), f"{grant}, not to {format_tiers(refused)}."
        )


def make_ruling(operation: Operation, rules: Sequence[Rule]) -> Ruling:
    """Combine what the tool declares with the rules that match the tool."""
    matching = tuple(sorted(rules, key=lambda r: (not r.exact, -r.specificity[1], r.canonical_json, r.origin)))
    severity, grants, winner = _classify(operation, matching)
    for rule in matching:
        if rule.severity is None:
            grants = grants.intersection(_or_all(rule.tier_grants))
    classifier = winner.label if winner else CODE if severity else DEFAULT_DENY
    required_by = _approval_required_by(operation, matching, severity, classifier)
    try:
        compiled, fault = compile_rules(operation, matching), None
    except RuleError as rule_error:
        compiled, fault = CompiledRules(operation.full_name), rule_error.verdict
    timeouts = [seconds(rule.timeout) for rule in matching if rule.exact and rule.timeout is not None]
    return Ruling(
        tool=operation.full_name,
        severity=severity,
        grants=frozenset() if fault else grants,
        rule=classifier,
        winner=winner,
        lost=tuple(rule for rule in matching if rule.severity and rule is not winner),
        matching=matching,
        requires_approval=required_by is not None,
        separate_approver=any(rule.separate_approver for rule in matching),
        idempotent=not _is_strict(matching, "idempotent", False, not operation.idempotent),
        allows_repeats=not _is_strict(matching, "repeats", Repeats.HOLD, not operation.allow_repeats),
        has_certain_errors=not _is_strict(matching, "errors", Errors.UNCERTAIN, not operation.certain_errors),
        untrusted=_is_strict(matching, "untrusted", True, operation.untrusted),
        asks_after_untrusted=_is_strict(matching, "after_untrusted", AfterUntrusted.ASK, True),
        timeout=min(timeouts, default=operation.timeout),
        reads_results=compiled.reads_results,
        fault=fault,
        _compiled=compiled,
        _default_verdict=fault or _default_verdict(operation, matching, severity, classifier, required_by),
    )


def _or_all(tiers: Sequence[Tier] | None) -> Sequence[Tier]:
    return list(Tier) if tiers is None else tiers


def _classify(operation: Operation, matching: Sequence[Rule]) -> tuple[Severity | None, frozenset[Tier], Rule | None]:
    """Return the tool's severity, the tiers that it is granted to, and the rule that decided those, if any."""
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


def _approval_required_by(
    operation: Operation, matching: Sequence[Rule], severity: Severity | None, classifier: str
) -> str | None:
    """Return the label of the rule, or `code`, that makes every call need approval. None if nothing does."""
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


def _is_strict(matching: Sequence[Rule], key: str, strict: object, by_code: bool) -> bool:
    """Whether the key has its strict value. Exact rules decide, the stricter on a tie; a glob can only tighten."""
    if exact := [value for rule in matching if rule.exact and (value := getattr(rule, key)) is not None]:
        return strict in exact
    return by_code or any(getattr(rule, key) == strict for rule in matching)


def _default_verdict(
    operation: Operation, matching: Sequence[Rule], severity: Severity | None, classifier: str, required_by: str | None
) -> Verdict:
    tool = operation.full_name
    if severity is None:
        command = shlex.join(["sayso", "tools", "set-operation", operation.source, operation.name])
        fix = f"An admin can give it one of {', '.join(Severity)}: {command} --severity SEVERITY"
        return Verdict("deny", classifier, f"{tool} has no severity, so it never runs. {fix}")
    if required_by is not None:
        return Verdict("ask", required_by, f"{tool} is {severity}, and each call needs approval.")
    waivers = (rule.label for rule in matching if rule.exact and rule.requires_approval is False)
    return Verdict("allow", next(waivers, classifier), f"{tool} is {severity}, and needs no approval.")
