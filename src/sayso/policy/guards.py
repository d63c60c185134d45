"""The conditions and limits of one tool: the part of a decision that depends on the call."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from sayso.core.errors import ConfigError, Forbidden
from sayso.core.json import fingerprint
from sayso.core.operation import Operation
from sayso.core.values import LimitHistory, PastCall, Reservation, seconds
from sayso.policy.facts import EarlierCall, Facts, Verdict
from sayso.policy.rule import Limit, Rule

if TYPE_CHECKING:
    from sayso.policy.cel import Expression


class Refusal(Forbidden):
    """A guard cannot be applied, so the call is denied."""

    def __init__(self, rule: Rule, reason: str) -> None:
        super().__init__(reason)
        self.verdict = Verdict("deny", rule.label, reason)


@dataclass(frozen=True)
class Clause:
    """One expression of a rule, compiled for one tool."""

    rule: Rule
    key: str
    expression: "Expression"

    def value(self, facts: Facts) -> Any:
        """Raises Refusal for any error."""
        try:
            return self.expression.evaluate(facts)
        except Exception as error:
            cause = str(error)[:200].rstrip(".")
            raise Refusal(self.rule, f"The call is denied, as {self} cannot be worked out: {cause}.") from None

    def holds(self, facts: Facts) -> bool:
        """Whether the condition is true for the call's agent, or for any agent that called it. Raises Refusal."""
        if facts.caller.via and "agent" in self.expression.variables:
            return True in [self.value(each) for each in facts.for_each_agent()]  # all of them: one may err
        return bool(self.value(facts))

    def __str__(self) -> str:
        return f"{self.key} `{' '.join(self.expression.text.split())}` of the rule {self.rule.label}"


@dataclass(frozen=True)
class RateLimit:
    """One limit of a rule, compiled for one tool."""

    rule: Rule
    limit: Limit
    amount: Clause | None
    key: Clause | None
    seconds: float
    name: str
    """A hash of what is counted. It leaves out `max`, so that changing the cap does not reset the count."""
    words: str

    def measure(self, facts: Facts) -> tuple[object, float]:
        """Whose counter the call goes on, and how much it takes. Raises Refusal."""
        caller = facts.caller
        if self.key:
            holder = self.key.value(facts)
        elif self.limit.by == "user":
            if not (holder := caller.user):
                raise Refusal(self.rule, f"The limit of {self.words} needs a user, and this call names none.")
        elif self.limit.by == "all":
            holder = None
        else:
            holder = [caller.token, None] if caller.token else [None, caller.agent]
        amount = float(self.amount.value(facts)) if self.amount else 1.0
        if amount < 0:
            raise Refusal(self.rule, f"The call is denied, as its amount is negative: {self.amount} is {amount:.15g}.")
        return holder, amount

    def reservations(self, facts: Facts) -> list[Reservation]:
        """One share for each counter of the call's agent and of those that called it. Raises Refusal."""
        ascending = sorted(map(self._share, facts.for_each_agent()), key=lambda reservation: reservation.amount)
        return list({reservation.counter: reservation for reservation in ascending}.values())

    def _share(self, facts: Facts) -> Reservation:
        holder, amount = self.measure(facts)
        common = fingerprint(self.name, holder)
        owner = None if self.limit.by == "all" else facts.caller.owner
        return Reservation(
            counter=f"{self.name}/{fingerprint(common, owner)}",
            amount=amount,
            max=self.limit.max,
            seconds=self.seconds,
            summed=bool(self.amount),
            rule=self.rule.label,
            limit=self.words,
            common_counter=common,
            history=self._history,
        )

    @cached_property
    def _history(self) -> LimitHistory:
        label, exact = self.rule.label, self.rule.exact
        return LimitHistory(self.name, label if exact else re.split(r"[*?]", label)[0], exact, self._past_shares)

    def _past_shares(self, call: PastCall) -> list[Reservation]:
        """What a past call would have taken. Nothing if the limit does not cover it, or cannot measure it."""
        source = self.rule.source
        read = {name for clause in (self.amount, self.key) if clause for name in clause.expression.variables}
        if not self.rule.matches(source, call.tool.removeprefix(f"{source}.")):
            return []
        if call.arguments is None and read & {"args", "results", "user"}:
            return []
        results = [EarlierCall(*earlier) for earlier in call.earlier()] if "results" in read else []
        try:
            return self.reservations(Facts(call.arguments or {}, call.caller, results, call.tool))
        except Refusal:
            return []


@dataclass(frozen=True)
class Guards:
    """Every `deny_when`, `approve_when` and limit that applies to a tool."""

    tool: str
    denials: tuple[Clause, ...] = ()
    approvals: tuple[Clause, ...] = ()
    meters: tuple[RateLimit, ...] = ()

    @property
    def reads_results(self) -> bool:
        """Whether any expression looks at earlier calls."""
        clauses = [*self.denials, *self.approvals, *(c for m in self.meters for c in (m.amount, m.key) if c)]
        return any("results" in clause.expression.variables for clause in clauses)

    def judge(self, facts: Facts) -> Verdict | None:
        """A denial or a request for approval. None if no guard objects."""
        try:
            for clause in self.denials:
                if clause.holds(facts):
                    return Verdict("deny", clause.rule.label, f"This call of {self.tool} is denied by {clause}.")
            for meter in self.meters:
                for each in facts.for_each_agent():
                    meter.measure(each)
            asking = [clause for clause in self.approvals if clause.holds(facts)]  # all of them: one may err
        except Refusal as refusal:
            return refusal.verdict
        if asking:
            return Verdict("ask", asking[0].rule.label, f"This call of {self.tool} needs approval by {asking[0]}.")
        return None

    def reservations(self, facts: Facts) -> tuple[Reservation, ...]:
        """One share of each counter."""
        return (
            tuple(reservation for meter in self.meters for reservation in meter.reservations(facts))
            if self.meters
            else ()
        )


def guards_for(operation: Operation, rules: Sequence[Rule]) -> Guards:
    """Compiles the rules' expressions against the tool's schema. Raises Refusal for one that does not fit."""
    denials = [_clause(operation, rule, "deny_when", rule.deny_when) for rule in rules if rule.deny_when]
    approvals = [_clause(operation, rule, "approve_when", rule.approve_when) for rule in rules if rule.approve_when]
    meters: dict[str, RateLimit] = {}
    for meter in (_meter(operation, rule, limit) for rule in rules for limit in rule.limits):
        # Limits that differ only in `max` have one counter. A call is counted once, against the lowest.
        if meter.limit.max < (meters[meter.name].limit.max if meter.name in meters else math.inf):
            meters[meter.name] = meter
    return Guards(operation.full_name, tuple(denials), tuple(approvals), tuple(meters.values()))


def _meter(operation: Operation, rule: Rule, limit: Limit) -> RateLimit:
    amount = _clause(operation, rule, "sum", limit.sum) if limit.sum else None
    key = None if limit.by in ("agent", "user", "all") else _clause(operation, rule, "by", limit.by)
    window = seconds(limit.per)
    name = fingerprint(rule.source, rule.operation, rule.exact, window, limit.sum, limit.by)
    return RateLimit(rule, limit, amount, key, window, name, str(limit))


def _clause(operation: Operation, rule: Rule, key: str, text: str) -> Clause:
    from sayso.policy.cel import Expression

    gives = {"sum": "number", "by": None}.get(key, "boolean")
    try:
        return Clause(rule, key, Expression(text, operation, gives, shared=not rule.exact))
    except (ConfigError, RecursionError) as error:
        where = f"Rule {rule.label}" + ("" if rule.origin == "code" else f" ({rule.origin})")
        raise Refusal(rule, f"{where}: {key} does not fit {operation.full_name}. {error}") from None
