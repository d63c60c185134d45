"""Classifying many of a source's tools at once. Each gets an exact rule, so a later tool stays unclassified."""

from collections.abc import Mapping
from itertools import chain, count

from sayso.core.errors import Conflict, NotFound, SourceError
from sayso.core.values import Severity
from sayso.policy import Rule
from sayso.runtime import Runtime
from sayso.runtime.changes import RuleChange
from sayso.runtime.stored_rules import definition_of
from sayso.runtime.toolbox import ResolvedTool
from sayso.store.repositories.versions import ABSENT, Expected


async def _tools_of(runtime: Runtime, source: str) -> dict[str, ResolvedTool]:
    toolbox = await runtime.admin.atools(source)
    if source in toolbox.down:
        raise SourceError(toolbox.down[source])
    return {tool.operation.name: tool for _, tool in sorted(toolbox.tools.items()) if tool.operation.source == source}


async def unclassified(runtime: Runtime, source: str) -> list[ResolvedTool]:
    """Returns the source's tools that have no severity, except held tools, whose hints nobody has reviewed."""
    return [tool for tool in (await _tools_of(runtime, source)).values() if not (tool.ruling.severity or tool.held)]


async def classify(runtime: Runtime, source: str, severities: Mapping[str, Severity], by: str | None = None) -> None:
    """Stores a rule with the severity for each named operation, all in one transaction. Other rules are kept."""
    stored = await runtime.admin.astored_rules()
    tools, changes = await _tools_of(runtime, source), []
    for name, severity in severities.items():
        if (tool := tools.get(name)) is None:
            raise NotFound(f"The source {source} has no tool {name[:100]!r}. Nothing was classified.")
        if tool.held:
            raise Conflict(f"{tool.held.reason} Nothing was classified.")
        if tool.ruling.severity:
            raise Conflict(f"{source}.{name} is {tool.ruling.severity} already. Nothing was classified.")
        rule = Rule(source=source, operation=name, match="exact", severity=severity)
        # The id does not depend on who writes, so of two admins who classify at once, one is refused.
        ids = chain([rule.label], (f"{rule.label}~{number}" for number in count(2)))
        changes.append(RuleChange(next(each for each in ids if each not in stored), definition_of(rule)))
    if changes:
        expected = Expected("rule", [change.id for change in changes], ABSENT, "A rule for one of these tools")
        await runtime.admin.achange(*changes, by=by, expected=expected)
