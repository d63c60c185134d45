"""One profile's tools under one configuration."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from sayso.core.messages import ToolSpec
from sayso.core.operation import Operation
from sayso.core.secrets import Secrets
from sayso.core.values import Severity, Tier
from sayso.policy import Rule, Ruling, Verdict
from sayso.runtime.config import Config

OWN = "sayso"
"""The source of Sayso's own tools, for paging and search."""


@dataclass(frozen=True, eq=False)
class ResolvedTool:
    """A tool with what policy says of it."""

    operation: Operation
    ruling: Ruling
    spec: ToolSpec
    held: Verdict | None = None
    """Why nobody may call it for now: its definition is not accepted, it is switched off, or a rule misses it."""

    def authorize(self, tiers: Sequence[Tier]) -> Verdict:
        return self.held or self.ruling.authorize(tiers)

    @property
    def reads(self) -> bool:
        return self.ruling.severity is Severity.READ_ONLY

    @property
    def runs_beside_others(self) -> bool:
        return self.reads if self.operation.concurrent is None else self.operation.concurrent


@dataclass(frozen=True, eq=False)
class VisibleTools:
    """The tools that some tiers may call, before their `enabled` predicates are asked."""

    tools: tuple[ResolvedTool, ...]

    @cached_property
    def specs(self) -> tuple[ToolSpec, ...]:
        return tuple(tool.spec for tool in self.tools)

    @cached_property
    def conditional(self) -> list[ResolvedTool]:
        return [tool for tool in self.tools if tool.operation.enabled]


@dataclass(frozen=True, eq=False)
class Toolbox:
    """The tools of one profile. A new toolbox is made only when the configuration or a source's list changes."""

    config: Config
    tools: Mapping[str, ResolvedTool]
    """By `source.operation`."""
    down: Mapping[str, str]
    """Why a source could not be listed, by its name."""
    listings: Sequence[object]
    """What each source listed, to notice a change."""
    fault: str | None = None
    """Why the toolbox must not be used: a rule from code or a file misses the tool that it was written for."""
    unmatched_rules: Sequence[Rule] = ()
    """The restricting rules that match no tool, and hold none."""
    _visible_by_tiers: dict[tuple[Tier, ...], VisibleTools] = field(default_factory=dict, init=False)
    _by_calling_agents: dict[tuple[str, ...], "Toolbox"] = field(default_factory=dict, init=False)

    @cached_property
    def _by_wire_name(self) -> dict[str, ResolvedTool]:
        return {tool.operation.wire_name: tool for tool in self.tools.values()}

    def find(self, name: str) -> ResolvedTool | None:
        """Returns a tool by the name that a model sees, or by `source.operation`."""
        return self._by_wire_name.get(name) or self.tools.get(name)

    def outage(self, name: str) -> str | None:
        """Returns why the source is down that a tool of this name would be in, or None."""
        return next((why for source, why in self.down.items() if name.startswith((f"{source}.", f"{source}__"))), None)

    def mask_unknown_name(self, name: str, secrets: Secrets) -> str:
        """Masks secrets in a name that is no tool's, and so the caller's own text. A source's name in it stays."""
        prefixes = (f"{source}{separator}" for source in self.down for separator in (".", "__"))
        source = next(filter(name.startswith, prefixes), "")
        return source + str(secrets.scrub(name.removeprefix(source)))

    def called_by(self, agents: tuple[str, ...]) -> "Toolbox":
        """Returns the toolbox for an agent that these agents called: a tool that any has switched off is held."""
        if not agents:
            return self
        if agents not in self._by_calling_agents:
            tools = dict(self.tools)
            for agent in agents:
                for name, on in self.config.switches.get(agent, {}).items():
                    if not on and name in tools:
                        reason = f"{name} is switched off for the agent {agent}, which called this one."
                        tools[name] = replace(tools[name], held=Verdict("deny", "switch", reason))
            self._by_calling_agents[agents] = replace(self, tools=tools)
        return self._by_calling_agents[agents]

    def visible_tools(self, tiers: tuple[Tier, ...]) -> VisibleTools:
        """Returns the tools that a caller with these tiers is offered."""
        if tiers not in self._visible_by_tiers:
            offered = (tool for tool in self.tools.values() if tool.operation.source != OWN)
            self._visible_by_tiers[tiers] = VisibleTools(
                tuple(tool for tool in offered if tool.authorize(tiers).effect == "allow")
            )
        return self._visible_by_tiers[tiers]
