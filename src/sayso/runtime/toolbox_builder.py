"""Making a toolbox: giving each of a profile's tools its ruling, its definition for models, and any hold."""

import weakref
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from sayso.core.messages import ToolSpec
from sayso.core.operation import Operation
from sayso.policy import Policy, Rule, Verdict
from sayso.runtime import settings, unmatched_rules
from sayso.runtime.config import STORED, Config
from sayso.runtime.listing import ListingResult, listed_tools
from sayso.runtime.profile import Profile, by_wire_name
from sayso.runtime.toolbox import ResolvedTool, Toolbox


class ToolboxBuilder:
    """Remembers which tools this process has declared, to tell the rules that match none of them."""

    def __init__(self) -> None:
        self._declared_names: dict[str, set[str]] = {}
        """The name of every tool that was ever declared in this process, by source."""
        self._unmatched: weakref.WeakKeyDictionary[Policy, list[Rule]] = weakref.WeakKeyDictionary()
        """Each policy's restricting rules that match none of those tools."""

    def note_declared(self, operation: Operation) -> None:
        self._declared_names.setdefault(operation.source, set()).add(operation.name)

    def build(
        self,
        profile: Profile,
        config: Config,
        operations: Sequence[Operation],
        listings: Mapping[str, ListingResult],
        *,
        remote_sources: Collection[str],
        moved: Collection[str],
    ) -> Toolbox:
        """Returns the toolbox of these operations.

        `remote_sources` names the sources that must be asked for their tools. `moved` names the tools that the profile
        passes as objects, and that a named source declares too.
        """
        switches = config.switches.get(profile.name or "", {})
        if profile.name:  # with no agent there is no model, and tools are told apart by their sources
            by_wire_name(op for op in operations if switches.get(op.full_name, True))
        # Of two tools with one name for models, the later is found, and that must be the one that is switched on.
        operations = sorted(operations, key=lambda op: switches.get(op.full_name, True))
        for op in operations:
            config.secrets.public.add_tool(op)
        tools = {
            op.full_name: ResolvedTool(
                op, config.policy.ruling(op), _spec(op, config, profile), _hold(op, config, switches)
            )
            for op in operations
        }
        down = {name: config.secrets.scrub(why) for name, why in listings.items() if isinstance(why, str)}
        unmatched, fault = self._unmatched_rules(config.policy, tools, listings, remote_sources), None
        for name, rule in _missed_tools(config.policy, tools, unmatched, moved).items():
            reason = unmatched_rules.refusal(rule, tools[name].operation)
            tools[name] = replace(tools[name], held=Verdict("deny", "unmatched rule", reason))
            if fault is None and rule.origin != STORED:  # a stored rule can arrive during runs, so it stops one tool
                fault = reason
        return Toolbox(config, tools, down, list(listings.values()), fault, unmatched)

    def _unmatched_rules(
        self,
        policy: Policy,
        tools: Mapping[str, ResolvedTool],
        listings: Mapping[str, ListingResult],
        remote_sources: Collection[str],
    ) -> list[Rule]:
        """Returns the restricting rules that match no tool, but for those of a source whose tools are not known now."""
        rules = self._unmatched[policy] if policy in self._unmatched else unmatched_rules.restricting(policy)
        rules = self._unmatched[policy] = unmatched_rules.unmatched(rules, self._declared_names)
        if not rules:
            return []
        names = {source: {op.name for op in ops} for source, ops in listed_tools(listings).items()}
        unknown = {*remote_sources, *listings} - set(names)
        for tool in tools.values():
            names.setdefault(tool.operation.source, set()).add(tool.operation.name)
        return [rule for rule in unmatched_rules.unmatched(rules, names) if rule.source not in unknown]


def _missed_tools(
    policy: Policy, tools: Mapping[str, ResolvedTool], unmatched: Sequence[Rule], moved: Collection[str]
) -> dict[str, Rule]:
    """Returns the tools that would run without a rule that was written for them, each with that rule."""
    missed = {}
    for name, tool in tools.items() if unmatched or moved else ():
        rule = unmatched_rules.left_behind(tool.operation, tool.ruling, policy) if name in moved else None
        if rule := rule or unmatched_rules.meant_for(tool.operation, tool.ruling, unmatched):
            missed[name] = rule
    return missed


def _spec(operation: Operation, config: Config, profile: Profile) -> ToolSpec:
    """Returns the definition that a model is shown: with the settings that it may see, and with secrets masked."""
    spec, scrub = operation.spec, config.secrets.for_caller(profile.owner, None).scrub
    shown = settings.shown_to_model(config, operation, profile.owner, profile.name) if operation.settings else ""
    description, schema = scrub(spec.description + shown), scrub(spec.schema)
    is_unchanged = (description, schema) == (spec.description, spec.schema)
    return spec if is_unchanged else replace(spec, description=description, schema=schema)


def _hold(operation: Operation, config: Config, switches: Mapping[str, bool]) -> Verdict | None:
    """Returns why nobody may call the tool for now, or None."""
    name = operation.full_name
    if not switches.get(name, True):
        return Verdict("deny", "switch", f"{name} is switched off for this agent.")
    if operation.unusable:
        return Verdict("deny", "unusable", f"{name} cannot be called, and is left out: {operation.unusable}")
    if operation.remote and not operation.matches(pinned := config.pins.get(operation.source, {}).get(operation.name)):
        cause = "has changed since it was accepted" if pinned else "is new in its source"
        return Verdict(
            "deny", "pin", f"{name} {cause}, and is held. Review it with: sayso tools accept {operation.source}"
        )
    return None
