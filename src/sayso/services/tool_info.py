"""What policy says of a tool, worked out once for the command line, the API and the UI."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from sayso.core.json import JsonObject
from sayso.core.values import Severity, Tier
from sayso.policy import Verdict
from sayso.project.checks import suggested_severity
from sayso.runtime.toolbox import ResolvedTool

ToolState = Literal["ready", "unclassified", "held", "unusable", "faulty", "off"]
_STATE_BY_HOLD: dict[str, ToolState] = {"pin": "held", "unusable": "unusable", "unmatched rule": "faulty"}
"""A held tool's state, by the `rule` of the verdict that holds it. Any other held tool is switched off."""


def verdict_for(tool: ResolvedTool, tiers: Sequence[Tier]) -> Verdict:
    """Return what a caller with these tiers gets, before conditions and limits have seen the arguments."""
    verdict = tool.authorize(tiers)
    if verdict.effect != "allow":
        return verdict
    if tool.ruling.requires_approval:
        return replace(verdict, effect="ask", reason=f"{verdict.reason} Each call needs approval.")
    if any(rule.deny_when or rule.approve_when for rule in tool.ruling.matching):
        return replace(verdict, reason=f"{verdict.reason} Conditions then judge each call.")
    return verdict


@dataclass(frozen=True, kw_only=True)
class ToolView:
    """A tool with what policy says of it."""

    name: str
    source: str
    operation: str
    description: str
    schema: JsonObject
    hints: JsonObject
    severity: Severity | None
    suggested_severity: Severity | None
    """The severity that the tool's own hints suggest."""
    classified_by: str
    tiers: dict[Tier, Verdict]
    """What a call at each tier gets, before its arguments are known."""
    restrictions: list[str]
    """Conditions and limits, in words."""
    held: str | None
    """Why nobody may call the tool until its definition is accepted."""
    unusable: str | None
    """Why the tool cannot be called at all, and is offered to no model."""
    fault: str | None
    """Why every call is denied: a rule's expression does not fit the tool, or a rule misspells its name."""
    idempotent: bool
    untrusted: bool
    has_settings: bool


@dataclass(frozen=True, kw_only=True)
class ToolInfo(ToolView):
    """The API's `ToolView`, with the details that only the command line shows."""

    state: ToolState
    """`ready`, or in one word why nobody may call the tool."""
    approval: Literal["always", "conditional", "no"]
    resolved: ResolvedTool = field(repr=False, compare=False)
    """The tool's declaration, and the rules that match it."""

    @classmethod
    def of(cls, tool: ResolvedTool) -> "ToolInfo":
        operation, ruling, state = tool.operation, tool.ruling, _state(tool)
        denial = tool.held or ruling.fault
        reason = denial.reason if denial else None
        has_conditional_approval = any(rule.approve_when for rule in ruling.matching)
        return cls(
            name=operation.full_name,
            source=operation.source,
            operation=operation.name,
            description=tool.spec.description,
            schema=tool.spec.schema,
            hints=operation.hints,
            severity=ruling.severity,
            suggested_severity=suggested_severity(operation),
            classified_by=ruling.rule,
            tiers={tier: verdict_for(tool, [tier]) for tier in Tier},
            restrictions=_restrictions(tool),
            held=reason if state == "held" else None,
            unusable=reason if state == "unusable" else None,
            fault=ruling.fault.reason if ruling.fault else reason if state == "faulty" else None,
            idempotent=ruling.idempotent,
            untrusted=ruling.untrusted,
            has_settings=bool(operation.settings),
            state=state,
            approval="always" if ruling.requires_approval else "conditional" if has_conditional_approval else "no",
            resolved=tool,
        )


def _state(tool: ResolvedTool) -> ToolState:
    if tool.held:
        return _STATE_BY_HOLD.get(tool.held.rule, "off")
    if tool.ruling.severity is None:
        return "unclassified"
    return "faulty" if tool.ruling.fault else "ready"


def _restrictions(tool: ResolvedTool) -> list[str]:
    rules = tool.ruling.matching
    restrictions = [f"Denied when {rule.deny_when}" for rule in rules if rule.deny_when]
    restrictions += [f"Needs approval when {rule.approve_when}" for rule in rules if rule.approve_when]
    restrictions += [f"At most {limit}" for rule in rules for limit in rule.limits]
    if tool.ruling.separate_approver:
        restrictions.append("Approved by someone other than who asked")
    return restrictions
