"""Prints tools and the rules that apply to them, for `sayso tools`."""

from collections.abc import Sequence

from sayso.cli import rules
from sayso.cli.console import fields, out, table
from sayso.cli.text import brief, line
from sayso.core.json import JsonObject
from sayso.core.values import Tier
from sayso.policy import Rule
from sayso.project.checks import classifying_command
from sayso.runtime.replay import Effect
from sayso.services.tool_info import ToolInfo


def granted_tiers(tool: ToolInfo) -> list[Tier]:
    return [tier for tier in Tier if tier in tool.resolved.ruling.grants]


def summary(tool: ToolInfo) -> JsonObject:
    """Return a tool as `list --json` prints it."""
    held = tool.resolved.held
    return {
        "tool": tool.name,
        "source": tool.source,
        "name": tool.operation,
        "description": tool.description,
        "state": tool.state,
        "severity": tool.severity,
        "tier_grants": granted_tiers(tool),
        "requires_approval": tool.approval == "always",
        "untrusted": tool.untrusted,
        "rule": tool.classified_by,
        "held": held and held.reason,
        "suggested_severity": None if tool.severity else tool.suggested_severity,
        "command": None if tool.severity else classifying_command(tool.resolved.operation),
    }


def explanation(tool: ToolInfo) -> JsonObject:
    """Return a tool as `inspect --json` prints it."""
    ruling = tool.resolved.ruling
    return summary(tool) | {
        "schema": tool.schema,
        "declared_severity": tool.resolved.operation.severity,
        "winner": ruling.winner and rules.as_json(ruling.winner),
        "lost": [rules.as_json(rule) for rule in ruling.lost],
        "matching": [rules.as_json(rule) for rule in ruling.matching],
        "verdicts": tool.tiers,
    }


def show_rules(listed: Sequence[Rule]) -> None:
    """Print a source's rules."""
    rows = [(rule.label, rule.match, rule.origin, rules.describe(rule)) for rule in listed]
    table(("rule", "match", "written in", "says"), rows, empty="The source has no rules.")


def show_verdicts(tools: Sequence[ToolInfo]) -> None:
    """Print one line for each tool, with the verdict for each tier."""
    rows = [
        (
            tool.name,
            tool.severity or "unclassified",
            *(Effect(verdict.effect) for verdict in tool.tiers.values()),
            tool.classified_by,
            tuple(rule.label for rule in tool.resolved.ruling.lost),
        )
        for tool in tools
    ]
    table(("tool", "severity", *Tier, "won", "lost"), rows, empty="The source has no tools.")


def show_tool(tool: ToolInfo) -> None:
    """Print how the tool is classified, by which rule, and what each tier gets."""
    operation, ruling = tool.resolved.operation, tool.resolved.ruling
    fields(
        {
            "Tool": tool.name,
            "Description": tool.description and brief(tool.description, 200),
            "Severity": tool.severity or "unclassified",
            "Approval": tool.approval,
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
            rules.describe(rule),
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
    table(("tier", "verdict", "why"), [(tier, Effect(v.effect), line(v.reason)) for tier, v in tool.tiers.items()])
