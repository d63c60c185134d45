"""Everything that a runtime can call, and the part of it that one profile has."""

import asyncio
import logging
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial

from sayso.core.errors import ConfigError, NotFound, SaysoError, nearest
from sayso.core.messages import ToolSpec
from sayso.core.operation import LOCAL, Operation, Source
from sayso.policy import Policy, Rule, Verdict
from sayso.runtime import settings, unmatched_rules
from sayso.runtime.config import STORED, Config, load_config, revision_of
from sayso.runtime.listing_wait import listed_in_time
from sayso.runtime.profile import Profile, ToolRef, by_wire_name, is_source, pattern_matches, split_pattern, supplies
from sayso.runtime.toolbox import OWN, ResolvedTool, Toolbox
from sayso.store import Change, Store, Transaction
from sayso.tools.identity import same_code

_log = logging.getLogger("sayso")

Listing = Sequence[Operation] | str
"""A source's tools, or why it could not list them."""


class Catalog:
    """The runtime's own tools and sources, which patterns choose from, and those that its agents brought along."""

    def __init__(self, store: Store, rules: Sequence[Rule]) -> None:
        self.store, self.rules = store, tuple(rules)
        self.operations: dict[str, Operation] = {}
        self.sources: dict[str, Source] = {}
        self.names: dict[str, None] = {}
        """The name of every source that patterns can choose from, also of those that are loaded or empty."""
        self.brought_sources: weakref.WeakSet[Source] = weakref.WeakSet()
        self._brought: dict[str, weakref.WeakSet[Operation]] = {}
        self._by_name: dict[str, list[Operation]] = {}
        """The runtime's own tools that are in a named source."""
        self._tool_names: dict[str, set[str]] = {}
        """The name of every tool that was ever declared in this process, by source."""
        self._idle: weakref.WeakKeyDictionary[Policy, list[Rule]] = weakref.WeakKeyDictionary()
        """Each policy's restricting rules that match none of those."""
        self._warned: set[str] = set()
        self._declared = Policy(self.rules)
        self._config: Config | None = None
        self._settings: dict[tuple[str, str], str] = {}
        self._generation = object()
        """What a profile keeps its toolbox under, until the runtime's own tools change."""

    def add(self, things: Iterable[object]) -> None:
        """Adds tools and sources of the runtime's own."""
        things = list(things)
        found = supplies(things)
        for supply in found:
            if isinstance(supply, Operation) and supply.source != LOCAL:
                self._by_name.setdefault(supply.name, []).append(supply)
        for supply in found:
            if isinstance(supply, str):
                raise ConfigError(f"A runtime takes tools and sources. A pattern such as {supply!r} is for an agent.")
            if isinstance(supply, Operation):
                supply = self._in_its_source(supply)
                self.check(supply)
                by_wire_name([self.operations.setdefault(supply.full_name, supply), supply])
            elif self.sources.setdefault(supply.name, supply) is not supply:
                raise ConfigError(f"Two sources are named {supply.name!r}. Rename one.")
            self.names[supply.source if isinstance(supply, Operation) else supply.name] = None
        self.names |= {getattr(thing, "name", LOCAL): None for thing in things if is_source(thing)}
        if OWN in self.names:
            raise ConfigError(f"The source name {OWN!r} is kept for Sayso's own tools. Rename the source.")
        self._generation = object()

    def _in_its_source(self, operation: Operation) -> Operation:
        """One function is one tool. If a source declares what was passed as an object, it has that source's rules."""
        if operation.source != LOCAL or operation.name not in self._by_name:
            return operation
        twins = {own.source: own for own in self._by_name[operation.name] if same_code(operation, own)}
        identical = {source: own for source, own in twins.items() if own.origin is operation.origin}
        if len(twins := identical or twins) > 1:
            names = " and ".join(own.full_name for own in twins.values())
            raise ConfigError(f"The tool {operation.name!r} is both {names}. Pass one of those names in its place.")
        for own in twins.values():
            if identical:
                return own
            return replace(operation, source=own.source, untrusted=operation.untrusted or own.untrusted)
        return operation

    def check(self, operation: Operation) -> None:
        """Raises ConfigError if a condition from code or a file does not fit the tool, or its settings clash."""
        self.store.secrets.public.add_tool(operation)
        self._tool_names.setdefault(operation.source, set()).add(operation.name)
        for cls in operation.settings:
            name = f"{cls.__module__}.{cls.__qualname__}"
            if (other := self._settings.setdefault((operation.source, cls.stored_name()), name)) != name:
                raise ConfigError(f"{other} and {name} would share their values in {operation.source!r}. Rename one.")
        if self.rules:
            self._declared.check(operation)

    def register(self, profile: Profile) -> None:
        """Checks a profile's tools, and remembers those that it brings, for settings, approvals and direct calls."""
        self.store.secrets.public.add(filter(None, [profile.name]))
        for supply in profile.tools:
            if isinstance(supply, Operation):
                self.check(operation := self._in_its_source(supply))
                if operation is supply:
                    self._brought.setdefault(supply.full_name, weakref.WeakSet()).add(supply)
            elif not isinstance(supply, str):
                self.brought_sources.add(supply)
            elif not any(fnmatchcase(name, split_pattern(supply)[0]) for name in self.names) and supply != "*":
                source = split_pattern(supply)[0]
                raise ConfigError(
                    f"The agent {profile.name!r} asks for the tools {supply!r}, and there is no source {source!r}."
                    f"{nearest(source, self.names)} Write SOURCE.TOOL, or SOURCE.* for all of a source's."
                )
        by_wire_name(self._chosen(profile, {}, {}))

    def locate(self, name: str, *, to_call: bool = False) -> ToolRef | None:
        """Where a tool is that is named with no agent, by `source.operation` or by its own name if that is unique.

        Instances of one class are alike for settings and rules, but not `to_call`: each may be another tenant's.
        """
        if found := self.operations.get(name):
            return found
        for source in (*self.sources.values(), *self.brought_sources):
            if name.startswith((f"{source.name}.", f"{source.name}__")):
                return source
        matches = list(self._brought.get(name, ())) or [op for op in self.operations.values() if op.name == name]
        matches = matches or [op for known in list(self._brought.values()) for op in known if op.name == name]
        if len({op if to_call else (op.version, _code_of(op)) for op in matches}) > 1:
            raise ConfigError(f"Several different tools are named {name!r}. Write SOURCE.TOOL, or pass the agent.")
        return matches[0] if matches else None

    def knows(self, name: str) -> bool:
        """Whether a tool of this name, or of this `source.operation`, has been declared here for anyone."""
        return any(name in (full, full.partition(".")[2]) for full in (*self.operations, *self._brought))

    async def operation(self, name: str) -> Operation:
        """A tool by name, wherever it is. Raises NotFound."""
        supply = self.locate(name)
        toolbox = await self.inspect(Profile(tools=(supply or "*",)))
        if tool := toolbox.find(supply.full_name if isinstance(supply, Operation) else name):
            return tool.operation
        hint = toolbox.outage(name) or nearest(name, [*toolbox.tools, *self._brought]).strip()
        raise NotFound(f"There is no tool {name!r}. {hint or '`sayso tools list` shows the tools.'}")

    async def config(self) -> Config:
        """The configuration as it is now. Unless it has changed, that costs one small read."""
        return await self.store.aread(self.read_config)

    def read_config(self, tx: Transaction) -> Config:
        config = self._config
        if config is None or config.revision != revision_of(tx):
            config = self._config = load_config(self.store, self.rules, tx)
        return config

    async def toolbox(self, profile: Profile, revision: str | None = None) -> Toolbox:
        """The profile's tools as they are now, given the `revision` if it has just been read.

        A source that is down leaves the others working. Raises ConfigError if a rule misses one of the tools.
        """
        toolbox = await self.inspect(profile, revision)
        if toolbox.fault:
            raise ConfigError(toolbox.fault)
        for rule in toolbox.idle_rules:
            if rule.label not in self._warned:
                self._warned.add(rule.label)
                _log.warning("%s", unmatched_rules.warning(rule, toolbox.tools))
        return toolbox

    async def inspect(self, profile: Profile, revision: str | None = None) -> Toolbox:
        """`toolbox`, for showing the tools and mending their rules: a tool that a rule misses is only held."""
        config = self._config if self._config and self._config.revision == revision else await self.config()
        kept: tuple[list[Source], Toolbox | None] = profile.kept.get(self._generation, ([], None))
        sources, cached = kept
        if cached is None or cached.config is not config:
            sources, cached = self._sources_of(profile, config), None
        if cached and not sources:
            return cached
        listings = await _list_all(sources, config)
        if cached and all(
            a is b or (isinstance(a, str) and a == b) for a, b in zip(listings, cached.listings, strict=True)
        ):
            return cached
        listed = {source.name: listing for source, listing in zip(sources, listings, strict=True)}
        if new := {name: ops for name, ops in listed.items() if name not in config.pins and not isinstance(ops, str)}:
            await self.store.awrite(partial(self._pin_first, new))
            config = await self.config()
        toolbox = self._fill(profile, config, listed)
        profile.kept[self._generation] = sources, toolbox
        return toolbox

    def _pin_first(self, listed: dict[str, Sequence[Operation]], tx: Transaction) -> None:
        new = [pin(name, ops) for name, ops in listed.items() if not self.store.read_records(tx, "pin", name)]
        if new:
            self.store.write_changes(tx, new, by="first listing")

    def _sources_of(self, profile: Profile, config: Config) -> list[Source]:
        wanted = [supply for supply in profile.tools if isinstance(supply, str)]
        wanted += [name for name, on in config.switches.get(profile.name or "", {}).items() if on]
        sources = [s for s in self.sources.values() if any(fnmatchcase(s.name, split_pattern(w)[0]) for w in wanted)]
        return list(dict.fromkeys(sources + [s for s in profile.tools if not isinstance(s, str | Operation)]))

    def _chosen(self, profile: Profile, listed: dict[str, Listing], switches: dict[str, bool]) -> list[Operation]:
        remote = {name: ops for name, ops in listed.items() if not isinstance(ops, str)}
        chosen: list[Operation] = []
        pool: dict[str, Operation] | None = None
        for supply in profile.tools:
            if isinstance(supply, Operation):
                chosen.append(self._in_its_source(supply))
            elif isinstance(supply, str):
                pool = pool or self.operations | {
                    op.full_name: op for name in self.sources for op in remote.get(name, ())
                }
                chosen += _matching(pool, supply)
            else:
                chosen += remote.get(supply.name, ())
        if any(switches.values()):
            everything = (*self.operations.values(), *(op for ops in remote.values() for op in ops))
            chosen += [op for op in everything if switches.get(op.full_name)]
        return [op for op in chosen if profile.without.isdisjoint((op.full_name, op.wire_name))]

    def _fill(self, profile: Profile, config: Config, listed: dict[str, Listing]) -> Toolbox:
        switches = dict(config.switches.get(profile.name or "", {}))
        chosen = self._chosen(profile, listed, switches)
        if profile.name:  # with no agent there is no model, and tools are told apart by their sources
            by_wire_name(op for op in chosen if switches.get(op.full_name, True))
        chosen.sort(key=lambda op: not switches.get(op.full_name, True), reverse=True)
        for op in chosen:
            self.store.secrets.public.add_tool(op)
        tools = {
            op.full_name: ResolvedTool(
                op, config.policy.ruling(op), _spec(op, config, profile), _held(op, config, switches)
            )
            for op in chosen
        }
        down = {name: self.store.secrets.scrub(why) for name, why in listed.items() if isinstance(why, str)}
        idle = self._idle_rules(config.policy, tools, listed)
        missed = self._missed_tools(profile, config.policy, tools, idle)
        fault = None
        for name, rule in missed.items():
            reason = unmatched_rules.refusal(rule, tools[name].operation)
            tools[name] = replace(tools[name], held=Verdict("deny", "unmatched rule", reason))
            # A stored rule can arrive while runs are under way, so it stops only the tool.
            fault = fault or (None if rule.origin == STORED else reason)
        return Toolbox(config, tools, down, list(listed.values()), fault, idle)

    def _idle_rules(self, policy: Policy, tools: dict[str, ResolvedTool], listed: dict[str, Listing]) -> list[Rule]:
        """The restricting rules that match no tool, apart from those of a source whose tools are not known now."""
        rules = self._idle[policy] if policy in self._idle else unmatched_rules.restricting(policy)
        rules = self._idle[policy] = unmatched_rules.unmatched(rules, self._tool_names)
        if not rules:
            return []
        names = {source: {op.name for op in ops} for source, ops in listed.items() if not isinstance(ops, str)}
        unknown = {*self.sources, *listed, *(source.name for source in self.brought_sources)} - set(names)
        for tool in tools.values():
            names.setdefault(tool.operation.source, set()).add(tool.operation.name)
        return [rule for rule in unmatched_rules.unmatched(rules, names) if rule.source not in unknown]

    def _missed_tools(
        self, profile: Profile, policy: Policy, tools: dict[str, ResolvedTool], idle: list[Rule]
    ) -> dict[str, Rule]:
        """The tools that would run without a rule that was written for them, each with that rule."""
        local = (op for op in profile.tools if isinstance(op, Operation) and op.source == LOCAL)
        moved = {self._in_its_source(op).full_name for op in local if op.full_name not in tools}
        missed = {}
        for name, tool in tools.items() if idle or moved else ():
            rule = unmatched_rules.left_behind(tool.operation, tool.ruling, policy) if name in moved else None
            if rule := rule or unmatched_rules.meant_for(tool.operation, tool.ruling, idle):
                missed[name] = rule
        return missed


def pin(source: str, operations: Iterable[Operation]) -> Change:
    """The change that accepts these definitions as a source's."""
    remote = [operation for operation in operations if operation.remote]
    return Change("pin", source, {op.name: op.definition for op in remote}, {op.name: op.version for op in remote})


def _matching(operations: dict[str, Operation], pattern: str) -> list[Operation]:
    if not {"*", "?"} & {*"".join(split_pattern(pattern))}:
        return [operations[pattern]] if pattern in operations else []
    return [op for op in operations.values() if pattern_matches(pattern, op.source, op.name)]


def _code_of(operation: Operation) -> object:
    """Tools that one class or function made are the same tool, whichever instance they are bound to."""
    origin = getattr(operation.origin, "__func__", operation.origin)
    return origin if isinstance(origin, type) else getattr(origin, "__code__", None) or id(origin)


async def _list(source: Source, config: Config) -> Listing:
    try:
        return await source.operations(config.reveal)
    except Exception as error:
        return str(error) if isinstance(error, SaysoError) else f"The source {source.name!r} failed: {error!r}"


async def _list_all(sources: list[Source], config: Config) -> list[Listing]:
    listings = (listed_in_time(source, partial(_list, source, config)) for source in sources)
    if len(sources) < 2:
        return [await listing for listing in listings]
    return await asyncio.gather(*listings)


def _spec(operation: Operation, config: Config, profile: Profile) -> ToolSpec:
    spec, scrub = operation.spec, config.scrubbed.scrub
    shown = settings.shown_to_model(config, operation, profile.owner, profile.name) if operation.settings else ""
    description, schema = scrub(spec.description + shown), scrub(spec.schema)
    same = (description, schema) == (spec.description, spec.schema)
    return spec if same else replace(spec, description=description, schema=schema)


def _held(operation: Operation, config: Config, switches: dict[str, bool]) -> Verdict | None:
    name = operation.full_name
    if not switches.get(name, True):
        return Verdict("deny", "switch", f"{name} is switched off for this agent.")
    if operation.unusable:
        return Verdict("deny", "unusable", f"{name} cannot be called, and is left out: {operation.unusable}")
    if operation.remote and not operation.matches(pinned := config.pins.get(operation.source, {}).get(operation.name)):
        news = "has changed since it was accepted" if pinned else "is new in its source"
        return Verdict(
            "deny", "pin", f"{name} {news}, and is held. Review it with: sayso tools accept {operation.source}"
        )
    return None
