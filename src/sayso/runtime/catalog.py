"""Everything that a runtime can call, and the part of it that one profile has."""

import logging
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial

from sayso.core.errors import ConfigError, NotFound, nearest
from sayso.core.operation import LOCAL, Operation, Source
from sayso.policy import Policy, Rule
from sayso.runtime import unmatched_rules
from sayso.runtime.changes import PinsChange, apply_changes
from sayso.runtime.config import Config, ConfigLoader
from sayso.runtime.listing import ListingResult, are_same, list_all, listed_tools
from sayso.runtime.profile import Profile, ToolRef, by_wire_name, is_source, pattern_matches, split_pattern, tool_refs
from sayso.runtime.toolbox import OWN, Toolbox
from sayso.runtime.toolbox_builder import ToolboxBuilder
from sayso.store import Store, Transaction
from sayso.store.repositories import pins
from sayso.tools.identity import same_code

_log = logging.getLogger("sayso")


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
        """The tools that agents were given directly, by `source.operation`."""
        self._in_named_sources: dict[str, list[Operation]] = {}
        """The runtime's own tools that are in a named source, by their own names."""
        self._warned: set[str] = set()
        self._declared = Policy(self.rules)
        self._loader, self._builder = ConfigLoader(store, self.rules), ToolboxBuilder()
        self._settings_classes: dict[tuple[str, str], str] = {}
        """The full name of each settings class, by its source and the name that its values are stored under."""
        self._generation = object()
        """The key of this catalog's entry in `Profile.toolboxes`. It is replaced when `add` changes the tools."""

    def add(self, items: Iterable[object]) -> None:
        """Adds tools and sources of the runtime's own."""
        items = list(items)
        found = tool_refs(items)
        for ref in found:
            if isinstance(ref, Operation) and ref.source != LOCAL:
                self._in_named_sources.setdefault(ref.name, []).append(ref)
        for ref in found:
            if isinstance(ref, str):
                raise ConfigError(f"A runtime takes tools and sources. A pattern such as {ref!r} is for an agent.")
            if isinstance(ref, Operation):
                ref = self._in_its_source(ref)
                self.check(ref)
                by_wire_name([self.operations.setdefault(ref.full_name, ref), ref])
            elif self.sources.setdefault(ref.name, ref) is not ref:
                raise ConfigError(f"Two sources are named {ref.name!r}. Rename one.")
            self.names[ref.source if isinstance(ref, Operation) else ref.name] = None
        self.names |= {getattr(item, "name", LOCAL): None for item in items if is_source(item)}
        if OWN in self.names:
            raise ConfigError(f"The source name {OWN!r} is kept for Sayso's own tools. Rename the source.")
        self._generation = object()

    def _in_its_source(self, operation: Operation) -> Operation:
        """Returns a tool that was passed as an object as a source's, if one declares it, so that its rules apply."""
        if operation.source != LOCAL or operation.name not in self._in_named_sources:
            return operation
        matches = {own.source: own for own in self._in_named_sources[operation.name] if same_code(operation, own)}
        identical = {source: own for source, own in matches.items() if own.origin is operation.origin}
        if len(matches := identical or matches) > 1:
            names = " and ".join(own.full_name for own in matches.values())
            raise ConfigError(f"The tool {operation.name!r} is both {names}. Pass one of those names in its place.")
        for own in matches.values():
            if identical:
                return own
            return replace(operation, source=own.source, untrusted=operation.untrusted or own.untrusted)
        return operation

    def check(self, operation: Operation) -> None:
        """Raises ConfigError if a condition from code or a file does not fit the tool, or its settings clash."""
        self.store.secrets.public.add_tool(operation)
        self._builder.note_declared(operation)
        for cls in operation.settings:
            name = f"{cls.__module__}.{cls.__qualname__}"
            other = self._settings_classes.setdefault((operation.source, cls.stored_name()), name)
            if other != name:
                raise ConfigError(f"{other} and {name} would share their values in {operation.source!r}. Rename one.")
        if self.rules:
            self._declared.check(operation)

    def register(self, profile: Profile) -> None:
        """Checks a profile's tools, and remembers those that it brings, for settings, approvals and direct calls."""
        self.store.secrets.public.add(filter(None, [profile.name]))
        for ref in profile.tools:
            if isinstance(ref, Operation):
                self.check(operation := self._in_its_source(ref))
                if operation is ref:
                    self._brought.setdefault(ref.full_name, weakref.WeakSet()).add(ref)
            elif not isinstance(ref, str):
                self.brought_sources.add(ref)
            elif not any(fnmatchcase(name, split_pattern(ref)[0]) for name in self.names) and ref != "*":
                source = split_pattern(ref)[0]
                raise ConfigError(
                    f"The agent {profile.name!r} asks for the tools {ref!r}, and there is no source {source!r}."
                    f"{nearest(source, self.names)} Write SOURCE.TOOL, or SOURCE.* for all of a source's."
                )
        by_wire_name(self._chosen(profile, {}, {}))

    def locate(self, name: str, *, to_call: bool = False) -> ToolRef | None:
        """Returns the tool of this name, or its source. The name is `source.operation`, or the tool's own if unique.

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
        """True if a tool of this name, or of this `source.operation`, has been declared here for anyone."""
        return any(name in (full, full.partition(".")[2]) for full in (*self.operations, *self._brought))

    async def operation(self, name: str) -> Operation:
        """Returns a tool by name, wherever it is. Raises NotFound."""
        ref = self.locate(name)
        toolbox = await self.inspect(Profile(tools=(ref or "*",)))
        if tool := toolbox.find(ref.full_name if isinstance(ref, Operation) else name):
            return tool.operation
        hint = toolbox.outage(name) or nearest(name, [*toolbox.tools, *self._brought]).strip()
        raise NotFound(f"There is no tool {name!r}. {hint or '`sayso tools list` shows the tools.'}")

    async def config(self) -> Config:
        """Returns the present configuration. Unless it has changed, that costs one small query."""
        return await self._loader.get()

    def read_config(self, tx: Transaction) -> Config:
        """`config`, inside a transaction."""
        return self._loader.read(tx)

    async def toolbox(self, profile: Profile, revision: str | None = None) -> Toolbox:
        """Returns the profile's tools as they are now. Pass the `revision` if it has just been read.

        A source that is down leaves the others working. Raises ConfigError if a rule misses one of the tools.
        """
        toolbox = await self.inspect(profile, revision)
        if toolbox.fault:
            raise ConfigError(toolbox.fault)
        for rule in toolbox.unmatched_rules:
            if rule.label not in self._warned:
                self._warned.add(rule.label)
                _log.warning("%s", unmatched_rules.warning(rule, toolbox.tools))
        return toolbox

    async def inspect(self, profile: Profile, revision: str | None = None) -> Toolbox:
        """`toolbox`, for showing the tools and mending their rules: a tool that a rule misses is only held."""
        config = await self._loader.get(revision)
        entry: tuple[list[Source], Toolbox | None] = profile.toolboxes.get(self._generation, ([], None))
        sources, cached = entry
        if cached is None or cached.config is not config:
            sources, cached = self._sources_of(profile, config), None
        if cached and not sources:
            return cached
        for source in sources:
            await config.values.preload(getattr(source, "credentials_to_reveal", ()))
        listings = await list_all(sources, config.reveal)
        if cached and are_same(listings, cached.listings):
            return cached
        by_source = {source.name: listing for source, listing in zip(sources, listings, strict=True)}
        if unpinned := {name: ops for name, ops in listed_tools(by_source).items() if name not in config.pins}:
            await self.store.awrite(partial(self._pin_first_listings, unpinned))
            config = await self.config()
        toolbox = self._build_toolbox(profile, config, by_source)
        profile.toolboxes[self._generation] = sources, toolbox
        return toolbox

    def _pin_first_listings(self, listings: Mapping[str, Sequence[Operation]], tx: Transaction) -> None:
        """Accepts the tools of sources that are listed for the first time, unless another process was quicker."""
        if changes := [PinsChange.accepting(name, ops) for name, ops in listings.items() if not pins.exist(tx, name)]:
            apply_changes(self.store, tx, changes, by="first listing")

    def _sources_of(self, profile: Profile, config: Config) -> list[Source]:
        """Returns the sources that must be asked for the profile's tools."""
        wanted = [ref for ref in profile.tools if isinstance(ref, str)]
        wanted += [name for name, on in config.switches.get(profile.name or "", {}).items() if on]
        sources = [s for s in self.sources.values() if any(fnmatchcase(s.name, split_pattern(w)[0]) for w in wanted)]
        return list(dict.fromkeys(sources + [s for s in profile.tools if not isinstance(s, str | Operation)]))

    def _chosen(
        self, profile: Profile, listings: Mapping[str, ListingResult], switches: Mapping[str, bool]
    ) -> list[Operation]:
        """Returns the tools that the profile declares, and those that are switched on for it."""
        remote = listed_tools(listings)
        chosen: list[Operation] = []
        pool: dict[str, Operation] | None = None
        for ref in profile.tools:
            if isinstance(ref, Operation):
                chosen.append(self._in_its_source(ref))
            elif isinstance(ref, str):
                pool = pool or self.operations | {
                    op.full_name: op for name in self.sources for op in remote.get(name, ())
                }
                chosen += _matching(pool, ref)
            else:
                chosen += remote.get(ref.name, ())
        if any(switches.values()):
            everything = (*self.operations.values(), *(op for ops in remote.values() for op in ops))
            chosen += [op for op in everything if switches.get(op.full_name)]
        return [op for op in chosen if profile.without.isdisjoint((op.full_name, op.wire_name))]

    def _build_toolbox(self, profile: Profile, config: Config, listings: Mapping[str, ListingResult]) -> Toolbox:
        chosen = self._chosen(profile, listings, config.switches.get(profile.name or "", {}))
        names = {op.full_name for op in chosen}
        local = (op for op in profile.tools if isinstance(op, Operation) and op.source == LOCAL)
        moved = {self._in_its_source(op).full_name for op in local if op.full_name not in names}
        remote = {*self.sources, *(source.name for source in self.brought_sources)}
        return self._builder.build(profile, config, chosen, listings, remote_sources=remote, moved=moved)


def _matching(operations: dict[str, Operation], pattern: str) -> list[Operation]:
    if not {"*", "?"} & {*"".join(split_pattern(pattern))}:
        return [operations[pattern]] if pattern in operations else []
    return [op for op in operations.values() if pattern_matches(pattern, op.source, op.name)]


def _code_of(operation: Operation) -> object:
    """Returns the class or code behind a tool, which is the same whichever instance the tool is bound to."""
    origin = getattr(operation.origin, "__func__", operation.origin)
    return origin if isinstance(origin, type) else getattr(origin, "__code__", None) or id(origin)
