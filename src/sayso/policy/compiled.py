"""The conditions and limits of rules, compiled for one tool: the part of a decision that depends on the call."""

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


class RuleError(Forbidden):
    """A condition or limit cannot be compiled or evaluated, so the call is denied."""

    def __init__(self, rule: Rule, reason: str) -> None:
        super().__init__(reason)
        self.verdict = Verdict("deny", rule.label, reason)


@dataclass(frozen=True)
class RuleExpression:
    """One expression of a rule, compiled for one tool."""

    rule: Rule
    key: str
    """The rule's key that holds the expression, such as `deny_when`."""
    expression: "Expression"

    def value(self, facts: Facts) -> Any:
        """Evaluate the expression. Raises RuleError if that fails for any reason."""
        try:
            return self.expression.evaluate(facts)
        except Exception as error:
            cause = str(error)[:200].rstrip(".")
            raise RuleError(self.rule, f"The call is denied, as {self} cannot be worked out: {cause}.") from None

    def holds(self, facts: Facts) -> bool:
        """Whether the condition is true for the call's agent, or for any agent that called it. Raises RuleError."""
        if facts.caller.via and "agent" in self.expression.variables:
            return True in [self.value(each) for each in facts.for_each_agent()]  # evaluate all: any may fail
        return bool(self.value(facts))

    def __str__(self) -> str:
        return f"{self.key} `{' '.join(self.expression.text.split())}` of the rule {self.rule.label}"


@dataclass(frozen=True)
class RateLimit:
    """One limit of a rule, compiled for one tool."""

    rule: Rule
    limit: Limit
    amount: RuleExpression | None
    key: RuleExpression | None
    seconds: float
    name: str
    """A hash of what is counted. It leaves out `max`, so that changing the cap does not reset the count."""
    description: str
    """The limit in words, such as "9 calls per 1m"."""

    def measure(self, facts: Facts) -> tuple[object, float]:
        """Return the value that selects the call's counter, and the amount that the call adds. Raises RuleError."""
        caller = facts.caller
        if self.key:
            counted_by = self.key.value(facts)
        elif self.limit.by == "user":
            if not (counted_by := caller.user):
                raise RuleError(self.rule, f"The limit of {self.description} needs a user, and this call names none.")
        elif self.limit.by == "all":
            counted_by = None
        else:
            counted_by = [caller.token, None] if caller.token else [None, caller.agent]
        amount = float(self.amount.value(facts)) if self.amount else 1.0
        if amount < 0:
            raise RuleError(
                self.rule, f"The call is denied, as its amount is negative: {self.amount} is {amount:.15g}."
            )
        return counted_by, amount

    def reservations(self, facts: Facts) -> list[Reservation]:
        """Return a reservation on each counter of the call's agent and of its calling agents. Raises RuleError."""
        ascending = sorted(map(self._reservation, facts.for_each_agent()), key=lambda reservation: reservation.amount)
        return list({reservation.counter: reservation for reservation in ascending}.values())

    def _reservation(self, facts: Facts) -> Reservation:
        counted_by, amount = self.measure(facts)
        common = fingerprint(self.name, counted_by)
        owner = None if self.limit.by == "all" else facts.caller.owner
        return Reservation(
            counter=f"{self.name}/{fingerprint(common, owner)}",
            amount=amount,
            max=self.limit.max,
            seconds=self.seconds,
            summed=bool(self.amount),
            rule=self.rule.label,
            limit=self.description,
            common_counter=common,
            history=self._history,
        )

    @cached_property
    def _history(self) -> LimitHistory:
        label, exact = self.rule.label, self.rule.exact
        return LimitHistory(self.name, label if exact else re.split(r"[*?]", label)[0], exact, self._past_reservations)

    def _past_reservations(self, call: PastCall) -> list[Reservation]:
        """Return what a past call would have reserved: nothing if the limit does not cover or cannot measure it."""
        source = self.rule.source
        read = {name for each in (self.amount, self.key) if each for name in each.expression.variables}
        if not self.rule.matches(source, call.tool.removeprefix(f"{source}.")):
            return []
        if call.arguments is None and read & {"args", "results", "user"}:
            return []
        results = [EarlierCall(*earlier) for earlier in call.earlier()] if "results" in read else []
        try:
            return self.reservations(Facts(call.arguments or {}, call.caller, results, call.tool))
        except RuleError:
            return []


@dataclass(frozen=True)
class CompiledRules:
    """Every `deny_when`, `approve_when` and limit that applies to a tool."""

    tool: str
    denials: tuple[RuleExpression, ...] = ()
    approvals: tuple[RuleExpression, ...] = ()
    rate_limits: tuple[RateLimit, ...] = ()

    @property
    def reads_results(self) -> bool:
        """Whether any expression looks at earlier calls."""
        in_limits = [each for limit in self.rate_limits for each in (limit.amount, limit.key) if each]
        return any("results" in each.expression.variables for each in (*self.denials, *self.approvals, *in_limits))

    def judge(self, facts: Facts) -> Verdict | None:
        """Return a denial or a request for approval, or None if no condition holds and every limit can be measured."""
        try:
            for condition in self.denials:
                if condition.holds(facts):
                    return Verdict("deny", condition.rule.label, f"This call of {self.tool} is denied by {condition}.")
            for rate_limit in self.rate_limits:
                for each in facts.for_each_agent():
                    rate_limit.measure(each)
            asking = [condition for condition in self.approvals if condition.holds(facts)]  # evaluate all: any may fail
        except RuleError as error:
            return error.verdict
        if asking:
            return Verdict("ask", asking[0].rule.label, f"This call of {self.tool} needs approval by {asking[0]}.")
        return None

    def reservations(self, facts: Facts) -> tuple[Reservation, ...]:
        """Return the call's reservation on each counter."""
        return tuple([reservation for each in self.rate_limits for reservation in each.reservations(facts)])


def compile_rules(operation: Operation, rules: Sequence[Rule]) -> CompiledRules:
    """Compile the rules' expressions against the tool's schema. Raises RuleError if an expression does not fit."""
    denials = [_compile_expression(operation, rule, "deny_when", rule.deny_when) for rule in rules if rule.deny_when]
    approvals = [
        _compile_expression(operation, rule, "approve_when", rule.approve_when) for rule in rules if rule.approve_when
    ]
    rate_limits: dict[str, RateLimit] = {}
    for rate_limit in (_compile_limit(operation, rule, limit) for rule in rules for limit in rule.limits):
        # Limits that differ only in `max` have one counter. A call is counted once, against the lowest.
        lowest = rate_limits.get(rate_limit.name)
        if lowest is None or rate_limit.limit.max < lowest.limit.max:
            rate_limits[rate_limit.name] = rate_limit
    return CompiledRules(operation.full_name, tuple(denials), tuple(approvals), tuple(rate_limits.values()))


def _compile_limit(operation: Operation, rule: Rule, limit: Limit) -> RateLimit:
    amount = _compile_expression(operation, rule, "sum", limit.sum) if limit.sum else None
    key = None if limit.by in ("agent", "user", "all") else _compile_expression(operation, rule, "by", limit.by)
    window = seconds(limit.per)
    name = fingerprint(rule.source, rule.operation, rule.exact, window, limit.sum, limit.by)
    return RateLimit(rule, limit, amount, key, window, name, str(limit))


def _compile_expression(operation: Operation, rule: Rule, key: str, text: str) -> RuleExpression:
    from sayso.policy.cel import Expression

    result_type = {"sum": "number", "by": None}.get(key, "boolean")
    try:
        return RuleExpression(rule, key, Expression(text, operation, result_type, glob=not rule.exact))
    except (ConfigError, RecursionError) as error:
        where = f"Rule {rule.label}" + ("" if rule.origin == "code" else f" ({rule.origin})")
        raise RuleError(rule, f"{where}: {key} does not fit {operation.full_name}. {error}") from None
