"""What policy says of a tool, for `sayso tools`."""

from collections.abc import Sequence
from dataclasses import replace

from sayso.cli import rules
from sayso.cli.console import fields, out, table
from sayso.cli.text import brief, line
from sayso.core.errors import NotFound, nearest
from sayso.core.json import JsonObject
from sayso.core.operation import Invocation, Operation
from sayso.core.values import Tier
from sayso.policy import Rule, Verdict
from sayso.project.checks import classifying_command, suggested_severity
from sayso.runtime.replay import Effect
from sayso.runtime.toolbox import ResolvedTool, Toolbox
from sayso.tools import foreign_parser


def find(toolbox: Toolbox, source: str, name: str) -> ResolvedTool:
    """The tool; or if there is none and a rule would match it, a stand-in, so that a glob can be tried on a name."""
    if tool := toolbox.tools.get(f"{source}.{name}") or toolbox.tools.get(name):
        return tool
    if not any(rule.matches(source, name) for rule in toolbox.config.policy.rules):
        hint = toolbox.down.get(source) or nearest(name, (tool.operation.name for tool in toolbox.tools.values()))
        raise NotFound(f"The source {source} has no tool {name!r}, and no rule matches that name. {hint}")
    operation = Operation(source=source, name=name, description="", schema={}, parse=foreign_parser({}), run=_absent)
    return ResolvedTool(operation, toolbox.config.policy.ruling(operation), operation.spec)


async def _absent(_: Invocation) -> None:
    raise NotFound("A stand-in is only looked at.")


def verdict_for(tool: ResolvedTool, tier: Tier) -> Verdict:
    """What a caller of this tier gets, before conditions and limits have seen the arguments."""
    verdict = tool.authorize([tier])
    if verdict.effect == "allow" and tool.ruling.requires_approval:
        return replace(verdict, effect="ask", reason=f"{verdict.reason} Each call needs approval.")
    if verdict.effect == "allow" and any(rule.deny_when or rule.approve_when for rule in tool.ruling.matching):
        return replace(verdict, reason=f"{verdict.reason} Conditions then judge each call.")
    return verdict


def state_of(tool: ResolvedTool) -> str:
    """`ready`, or in a word why nobody may call it."""
    if tool.held:
        return {"pin": "held", "unusable": "unusable"}.get(tool.held.rule, "off")
    return "unclassified" if tool.ruling.severity is None else "faulty" if tool.ruling.fault else "ready"


def summary(tool: ResolvedTool) -> JsonObject:
    """A tool as a listing has it."""
    operation, ruling = tool.operation, tool.ruling
    return {
        "tool": operation.full_name,
        "source": operation.source,
        "name": operation.name,
        "description": tool.spec.description,
        "state": state_of(tool),
        "severity": ruling.severity,
        "tier_grants": [tier for tier in Tier if tier in ruling.grants],
        "requires_approval": ruling.requires_approval,
        "untrusted": ruling.untrusted,
        "rule": ruling.rule,
        "held": tool.held and tool.held.reason,
        "suggested_severity": None if ruling.severity else suggested_severity(operation),
        "command": None if ruling.severity else classifying_command(operation),
    }


def explanation(tool: ResolvedTool) -> JsonObject:
    """All that `inspect` knows of a tool."""
    ruling = tool.ruling
    return summary(tool) | {
        "schema": tool.spec.schema,
        "declared_severity": tool.operation.severity,
        "winner": ruling.winner and rules.as_json(ruling.winner),
        "lost": [rules.as_json(rule) for rule in ruling.lost],
        "matching": [rules.as_json(rule) for rule in ruling.matching],
        "verdicts": {tier: verdict_for(tool, tier) for tier in Tier},
    }


def approval(tool: ResolvedTool) -> str:
    """When a call asks."""
    if tool.ruling.requires_approval:
        return "always"
    return "conditional" if any(rule.approve_when for rule in tool.ruling.matching) else "no"


def show_rules(listed: Sequence[Rule]) -> None:
    """Prints a source's rules."""
    rows = [(rule.label, rule.match, rule.origin, rules.in_words(rules.keys_of(rule))) for rule in listed]
    table(("rule", "match", "written in", "says"), rows, empty="The source has no rules.")


def show_verdicts(tools: Sequence[ResolvedTool]) -> None:
    """Prints a line a tool."""
    rows = [
        (
            tool.operation.full_name,
            tool.ruling.severity or "unclassified",
            *(Effect(verdict_for(tool, tier).effect) for tier in Tier),
            tool.ruling.rule,
            tuple(rule.label for rule in tool.ruling.lost),
        )
        for tool in tools
    ]
    table(("tool", "severity", *Tier, "won", "lost"), rows, empty="The source has no tools.")


def show_tool(tool: ResolvedTool) -> None:
    """Prints how the tool is classified, by what, and what each tier gets."""
    operation, ruling = tool.operation, tool.ruling
    fields(
        {
            "Tool": operation.full_name,
            "Description": tool.spec.description and brief(tool.spec.description, 200),
            "Severity": ruling.severity or "unclassified",
            "Approval": approval(tool),
            "Idempotent": ruling.idempotent or None,
            "Repeats": "allowed" if ruling.allows_repeats else None,
            "Errors": "mean that nothing changed" if ruling.has_certain_errors else None,
            "Results": "untrusted" if ruling.untrusted else None,
        }
    )
    rows = [
        (
            "won" if rule is ruling.winner else "lost" if rule.severity else "adds",
            rule.label,
            rule.origin,
            rules.in_words(rules.keys_of(rule)),
        )
        for rule in ruling.matching
    ]
    if operation.severity:
        rows.append(("lost" if ruling.winner else "won", "code", "the tool", f"severity = {operation.severity}"))
    out()
    table(("outcome", "rule", "written in", "says"), sorted(rows, key=lambda row: row[0], reverse=True))
    if not rows:
        out("No rule matches it, so the default applies: deny.")
    elif any(rule.deny_when or rule.approve_when or rule.limits for rule in ruling.lost):
        out("A rule that lost only lost the classification: its conditions and limits still apply.")
    out()
    verdicts = {tier: verdict_for(tool, tier) for tier in Tier}
    table(("tier", "verdict", "why"), [(tier, Effect(v.effect), line(v.reason)) for tier, v in verdicts.items()])
