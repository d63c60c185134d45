"""Changing rules, secrets, settings, pins and switches. Each change is in the worklog, and holds from the next call."""

import difflib
import getpass
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from sayso.core.errors import ConfigError, Conflict, NotFound, SourceError, nearest
from sayso.core.json import JsonObject, dumps, fingerprint
from sayso.core.operation import Operation
from sayso.core.secrets import require_unmasked
from sayso.core.threads import blocking
from sayso.policy import Policy, Rule
from sayso.runtime import restores, settings
from sayso.runtime.catalog import Catalog, pin
from sayso.runtime.config import STORED
from sayso.runtime.profile import Profile
from sayso.runtime.toolbox import Toolbox
from sayso.store import Change, Transaction
from sayso.store.repositories.versions import ABSENT, Expected


def system_user() -> str:
    """Who a change is recorded under, when nobody is named."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user id may have no name
        return "unnamed system user"


@dataclass(frozen=True)
class PinChange:
    """How a remote tool differs from what was accepted."""

    tool: str
    kind: str
    """`new`, `changed` or `removed`."""
    diff: str


@dataclass(frozen=True)
class PinReview:
    """What accepting a source would change. `digest` names exactly the definitions that were shown."""

    source: str
    changes: list[PinChange]
    digest: str


class Admin:
    """`runtime.admin`. Every `by` defaults to the system user's name."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    async def achange(self, *changes: Change, by: str | None = None, expected: Expected | None = None) -> None:
        """Stores and logs changes, all or none. Raises Conflict if the `expected` version is no longer there."""
        store = self._catalog.store

        def write(tx: Transaction) -> None:
            if expected:
                expected.require(tx)
            store.write_changes(tx, changes, by or system_user())

        await store.awrite(write)

    async def atools(self, source: str = "*") -> Toolbox:
        """The tools of one source or of all, each with its ruling, and the sources that are down."""
        catalog = self._catalog
        if brought := [each for each in catalog.brought_sources if each.name == source and source not in catalog.names]:
            return await catalog.inspect(Profile(tools=tuple(brought[:1])))
        if source != "*" and source not in catalog.names:
            raise NotFound(f"There is no source {source!r}.{nearest(source, catalog.names)}")
        return await catalog.inspect(Profile(tools=(f"{source}.*",)))

    async def astored_rules(self) -> dict[str, Rule]:
        """The rules that are in the store, by id. A rule from store format 1 has its label as its id."""
        store = self._catalog.store
        records = await store.aread(partial(store.read_records, kind="rule"))
        return {rule_id: Rule(**values, origin=STORED) for rule_id, values in records.items()}

    async def astored_rule(self, source: str, operation: str, rule_id: str | None = None) -> tuple[str, Rule] | None:
        """The id and the rule that is stored for a source and pattern. Of several, `rule_id` must name one."""
        label, stored = f"{source}.{operation}", await self.astored_rules()
        found = {key: rule for key, rule in stored.items() if (rule.source, rule.operation) == (source, operation)}
        if rule_id is not None:
            if rule_id not in found:
                raise NotFound(f"No rule with the id {rule_id!r} is stored for {label}. It may have been removed.")
            return rule_id, found[rule_id]
        if len(found) > 1:
            unsaid = {"source", "operation", "match"}
            said = {
                key: rule.model_dump(mode="json", exclude_defaults=True, exclude=unsaid) for key, rule in found.items()
            }
            listed = "; ".join(f"{key} has {dumps(keys)}" for key, keys in said.items())
            raise Conflict(f"Several rules are stored for {label}, so name one by its id. {listed}.")
        return next(iter(found.items()), None)

    async def aadd_rule(self, rule: Rule, *, by: str | None = None) -> str:
        """Stores one more rule, and returns its id. The other rules for the same tools stay, and all of them hold."""
        if rule in (await self.astored_rules()).values():
            raise Conflict(f"This very rule is stored for {rule.label} already.")
        await self._write_rule(rule_id := f"{rule.label}~{os.urandom(3).hex()}", rule, by, ABSENT)
        return rule_id

    async def aset_rule(
        self, rule: Rule, *, by: str | None = None, rule_id: str | None = None, version: str | None = None
    ) -> None:
        """Stores a rule, in place of the stored one with the same source and pattern: see `astored_rule`."""
        old = await self.astored_rule(rule.source, rule.operation, rule_id)
        # With the label as its id, two processes that set the first rule at once do not make two.
        await self._write_rule(old[0] if old else rule.label, rule, by, version)

    async def _write_rule(self, rule_id: str, rule: Rule, by: str | None, version: str | None) -> None:
        known = rule.source in self._catalog.names
        for tool in (await self.atools(rule.source)).tools.values() if known else ():
            Policy([rule]).check(tool.operation)
        values = rule.model_dump(mode="json", exclude_defaults=True)
        expected = Expected("rule", [rule_id], version, f"The rule {rule.label}")
        await self.achange(Change("rule", rule_id, values, values), by=by, expected=expected)

    async def aunset_rule(
        self,
        source: str,
        operation: str,
        *,
        by: str | None = None,
        rule_id: str | None = None,
        version: str | None = None,
    ) -> Rule:
        """Removes the stored rule for a source and pattern, and returns it: see `astored_rule`."""
        if (found := await self.astored_rule(source, operation, rule_id)) is None:
            rules = (await self._catalog.config()).policy.rules
            origins = [rule.origin for rule in rules if (rule.source, rule.operation) == (source, operation)]
            stored = [rule.operation for rule in rules if rule.source == source and rule.origin == STORED]
            hint = f" That rule is in {origins[0]}: remove it there." if origins else nearest(operation, stored)
            raise NotFound(f"No rule is stored for {source}.{operation}.{hint}")
        rule_id, rule = found
        expected = Expected("rule", [rule_id], version, f"The rule {rule.label}")
        await self.achange(Change("rule", rule_id), by=by, expected=expected)
        return rule

    async def aset_secret(self, name: str, value: str, *, by: str | None = None, version: str | None = None) -> None:
        """Stores a named secret, encrypted. Nothing reads it back but the tools and sources that refer to it."""
        if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}", name):
            raise ConfigError("A secret's name is made of letters, digits, '_', '.' and '-'.")
        if not value.strip():
            raise ConfigError(f"The secret {name!r} cannot be empty. Unset it instead.")
        require_unmasked(f"The secret {name!r}", value)
        self._catalog.store.secrets.learn(value)
        expected = Expected("secret", [name], version, f"The secret {name!r}")
        await self.achange(Change("secret", name, value), by=by, expected=expected)

    async def aunset_secret(self, name: str, *, by: str | None = None, version: str | None = None) -> None:
        if name not in (names := await self.asecret_names()):
            raise NotFound(f"There is no secret {name!r}.{nearest(name, names)}")
        expected = Expected("secret", [name], version, f"The secret {name!r}")
        await self.achange(Change("secret", name), by=by, expected=expected)

    async def asecret_names(self) -> list[str]:
        return list((await self._catalog.config()).secrets)

    async def aget_settings(
        self, tool: str, *, owner: str | None = None, agent: str | None = None
    ) -> list[settings.Setting]:
        """A tool's settings for an owner and an agent, each with the level that gives it."""
        operation = await self._catalog.operation(tool)
        return list(settings.describe(await self._catalog.config(), operation, owner, agent))

    async def aset_setting(
        self,
        tool: str,
        key: str,
        value: object,
        *,
        owner: str | None = None,
        agent: str | None = None,
        by: str | None = None,
    ) -> None:
        """Validates and stores a value, or `{"secret": NAME}` or `{"env": NAME}`: for all, an owner or an agent."""
        operation, config = await self._catalog.operation(tool), await self._catalog.config()
        await self.achange(settings.assignment(config, operation, key, value, owner or None, agent or None), by=by)

    async def aunset_setting(
        self,
        tool: str,
        key: str,
        *,
        owner: str | None = None,
        agent: str | None = None,
        by: str | None = None,
        expected: Expected | None = None,
    ) -> None:
        """Removes the value at one level. It also takes a value that no tool declares any more."""
        source, stored = tool.partition(".")[0], (await self._catalog.config()).settings
        try:
            changes = [settings.removal(await self._catalog.operation(tool), key, owner or None, agent or None)]
        except (NotFound, ConfigError):
            tools = (op for op in self._catalog.operations.values() if op.source == source)
            live = {(cls.stored_name(), name) for op in tools for cls in op.settings for name in cls.model_fields}
            places = [p for p in stored if (p[0], *p[2:]) == (source, key, owner, agent) and p[1:3] not in live]
            if not places:
                raise
            changes = [Change("setting", dumps(place)) for place in places]
        if not any(tuple(json.loads(change.name)) in stored for change in changes):
            raise NotFound(f"The setting {key!r} of {tool} is not set at that level. `sayso settings get` shows where.")
        await self.achange(*changes, by=by, expected=expected)

    async def aswitch(self, agent: str, tool: str, on: bool | None, *, by: str | None = None) -> None:
        """Turns a tool on or off for an agent, over what its declaration says. None goes back to the declaration."""
        name = tool if on is None else (await self._catalog.operation(tool)).full_name
        await self.achange(Change("switch", dumps([agent, name]), on, on), by=by)

    async def _remote(self, source: str) -> tuple[list[Operation], Mapping[str, JsonObject]]:
        toolbox = await self.atools(source)
        if source in toolbox.down:
            raise SourceError(toolbox.down[source])
        operations = [tool.operation for tool in toolbox.tools.values() if tool.operation.remote]
        return operations, toolbox.config.pins.get(source, {})

    async def areview(self, source: str) -> PinReview:
        """How a source's tools differ now from their pins."""
        operations, pinned = await self._remote(source)
        present = {operation.name: operation.definition for operation in operations}
        unchanged = {operation.name for operation in operations if operation.matches(pinned.get(operation.name))}
        changes = [
            PinChange(f"{source}.{name}", "removed" if not new else "changed" if old else "new", _diff(old, new))
            for name in sorted({*present, *pinned} - unchanged)
            if (old := pinned.get(name)) != (new := present.get(name))
        ]
        return PinReview(source, self._scrubbed(changes), fingerprint(present))

    def _scrubbed(self, changes: list[PinChange]) -> list[PinChange]:
        return [PinChange(each.tool, each.kind, self._catalog.store.secrets.scrub(each.diff)) for each in changes]

    async def aaccept(self, source: str, digest: str | None = None, *, by: str | None = None) -> None:
        """Pins a source's tools as they are now. With a review's `digest`, only if they are still as it showed."""
        operations, _ = await self._remote(source)
        if digest and digest != fingerprint({operation.name: operation.definition for operation in operations}):
            raise Conflict(f"The tools of {source} have changed again since that review. Read the new differences.")
        await self.achange(pin(source, operations), by=by)

    async def aacknowledge_restore(
        self, *, keep_open_runs: bool = False, by: str | None = None
    ) -> restores.Acknowledgement:
        """Accepts that the store was restored, emptied or made anew, so that runs and calls can start again.

        Open runs are cancelled, as they may have gone on since the backup, unless `keep_open_runs` is set. Either
        way, an approved call that had not started becomes `unknown`. Raises Conflict if the store has lost nothing.
        """
        return await restores.acknowledge(self._catalog.store, by or system_user(), keep_open_runs)

    acknowledge_restore = blocking(aacknowledge_restore)
    change, tools, switch = blocking(achange), blocking(atools), blocking(aswitch)
    add_rule, stored_rule, stored_rules = blocking(aadd_rule), blocking(astored_rule), blocking(astored_rules)
    set_rule, unset_rule = blocking(aset_rule), blocking(aunset_rule)
    set_secret, unset_secret, secret_names = blocking(aset_secret), blocking(aunset_secret), blocking(asecret_names)
    set_setting, unset_setting = blocking(aset_setting), blocking(aunset_setting)
    review, accept = blocking(areview), blocking(aaccept)
    get_settings = blocking(aget_settings)


def _diff(old: JsonObject | None, new: JsonObject | None) -> str:
    """Everything past ASCII is escaped, so that nothing in a definition is invisible to its reviewer."""
    before, after = (json.dumps(each, indent=2, sort_keys=True).splitlines() if each else [] for each in (old, new))
    return "\n".join(difflib.unified_diff(before, after, "accepted", "now", lineterm=""))
