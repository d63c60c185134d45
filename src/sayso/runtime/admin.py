"""Changing rules, secrets, settings, pins and switches. Each change is in the worklog, and holds from the next call.

A change that depends on what is stored reads that in the transaction that writes, so no other change comes between.
"""

import getpass
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from sayso.core.errors import ConfigError, Conflict, NotFound, SourceError, nearest
from sayso.core.operation import Operation
from sayso.core.secrets import require_unmasked
from sayso.core.threads import blocking
from sayso.core.values import require_text
from sayso.policy import Policy, Rule
from sayso.runtime import pin_review, restores, setting_changes, settings, stored_rules
from sayso.runtime.catalog import Catalog
from sayso.runtime.changes import (
    LONGEST_NAME,
    ConfigChange,
    PinsChange,
    RuleChange,
    SecretChange,
    SettingChange,
    SwitchChange,
    apply_changes,
)
from sayso.runtime.config import read_stored_rules
from sayso.runtime.pin_review import PinReview
from sayso.runtime.profile import Profile
from sayso.runtime.toolbox import Toolbox
from sayso.store import Transaction
from sayso.store.repositories import secrets
from sayso.store.repositories import settings as stored_settings
from sayso.store.repositories.secrets import SecretId
from sayso.store.repositories.settings import SettingId
from sayso.store.repositories.versions import ABSENT, Expected, ExpectedSettings

_SECRET_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}")


def system_user() -> str:
    """Returns the name that a change is recorded under when nobody is named."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user id may have no name
        return "unnamed system user"


class Admin:
    """Changes the stored configuration: rules, secrets, settings, switches and accepted tools. Get it as
    `runtime.admin`.

    `by` names who makes a change, for the worklog. The default is the system user. To guard against a concurrent
    change, pass the `version` that you read earlier. The method then raises Conflict if the value has changed since.
    """

    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._store = catalog, catalog.store

    async def achange(
        self, *changes: ConfigChange, by: str | None = None, expected: Expected | ExpectedSettings | None = None
    ) -> None:
        """Stores and logs changes, all or none. Raises Conflict if the `expected` version is no longer there."""
        await self._store.awrite(partial(self._apply, changes=changes, by=by, expected=expected))

    def _apply(
        self,
        tx: Transaction,
        changes: Sequence[ConfigChange],
        by: str | None,
        expected: Expected | ExpectedSettings | None,
    ) -> None:
        if expected:
            expected.require(tx)
        apply_changes(self._store, tx, changes, by or system_user())

    async def atools(self, source: str = "*") -> Toolbox:
        """Returns the tools of one source or of all, each with its ruling, and the sources that are down."""
        catalog = self._catalog
        if source == "*" or source in catalog.names:
            return await catalog.inspect(Profile(tools=(f"{source}.*",)))
        for brought in catalog.brought_sources:
            if brought.name == source:
                return await catalog.inspect(Profile(tools=(brought,)))
        raise NotFound(f"There is no source {source!r}.{nearest(source, catalog.names)}")

    async def astored_rules(self) -> dict[str, Rule]:
        """Returns the rules that are in the store, by id."""
        return await self._store.aread(read_stored_rules)

    async def astored_rule(self, source: str, operation: str, rule_id: str | None = None) -> tuple[str, Rule] | None:
        """Returns the id and the rule that is stored for a source and pattern. Of several, `rule_id` must name one."""
        return stored_rules.find(await self.astored_rules(), source, operation, rule_id)

    async def aadd_rule(self, rule: Rule, *, by: str | None = None) -> str:
        """Stores one more rule, and returns its id. The other rules for the same tools stay, and all of them hold."""
        await self._check_rule(rule)
        rule_id = stored_rules.new_id(rule)

        def add(tx: Transaction) -> None:
            definition = stored_rules.definition_of(rule)
            if definition in map(stored_rules.definition_of, read_stored_rules(tx).values()):
                raise Conflict(f"This very rule is stored for {rule.label} already.")
            self._apply(tx, [RuleChange(rule_id, definition)], by, _expected_rule(rule_id, rule, ABSENT))

        await self._store.awrite(add)
        return rule_id

    async def aset_rule(
        self, rule: Rule, *, by: str | None = None, rule_id: str | None = None, version: str | None = None
    ) -> None:
        """Stores a rule. It replaces the stored rule with the same source and pattern, if there is one.

        If there are several, `rule_id` must say which to replace.
        """
        await self._check_rule(rule)

        def replace(tx: Transaction) -> None:
            stored = read_stored_rules(tx)
            if old := stored_rules.find(stored, rule.source, rule.operation, rule_id):
                target = old[0]
            else:
                target = stored_rules.new_id(rule) if rule.label in stored else rule.label
            change = RuleChange(target, stored_rules.definition_of(rule))
            self._apply(tx, [change], by, _expected_rule(target, rule, version))

        await self._store.awrite(replace)

    async def _check_rule(self, rule: Rule) -> None:
        """Raises ConfigError if one of the rule's conditions does not fit a tool that the rule matches."""
        require_text("A rule's source and operation", rule.label, longest=LONGEST_NAME)
        if rule.source in self._catalog.names:
            policy = Policy([rule])
            for tool in (await self.atools(rule.source)).tools.values():
                policy.check(tool.operation)

    async def aunset_rule(
        self,
        source: str,
        operation: str,
        *,
        by: str | None = None,
        rule_id: str | None = None,
        version: str | None = None,
    ) -> Rule:
        """Removes the stored rule with this source and pattern, and returns it.

        If there are several, `rule_id` must say which to remove.
        """

        def remove(tx: Transaction) -> Rule:
            stored = read_stored_rules(tx)
            if (found := stored_rules.find(stored, source, operation, rule_id)) is None:
                origins = [rule.origin for rule in self._catalog.rules if rule.label == f"{source}.{operation}"]
                patterns = [rule.operation for rule in stored.values() if rule.source == source]
                hint = f" That rule is in {origins[0]}: remove it there." if origins else nearest(operation, patterns)
                raise NotFound(f"No rule is stored for {source}.{operation}.{hint}")
            self._apply(tx, [RuleChange(found[0], None)], by, _expected_rule(*found, version))
            return found[1]

        return await self._store.awrite(remove)

    async def aset_secret(self, name: str, value: str, *, by: str | None = None, version: str | None = None) -> None:
        """Stores a named secret, encrypted. Nothing reads it back but the tools and sources that refer to it."""
        if not _SECRET_NAME.fullmatch(name):
            raise ConfigError("A secret's name is made of letters, digits, '_', '.' and '-'.")
        require_text(f"The secret {name!r}", value, longest=None)
        if not value.strip():
            raise ConfigError(f"The secret {name!r} cannot be empty. Unset it instead.")
        require_unmasked(f"The secret {name!r}", value)
        await self.achange(SecretChange(SecretId(name), value), by=by, expected=_expected_secret(name, version))

    async def aunset_secret(self, name: str, *, by: str | None = None, version: str | None = None) -> None:
        """Removes a named secret. Raises NotFound."""

        def remove(tx: Transaction) -> bool:
            if exists := secrets.exists(tx, SecretId(name)):
                self._apply(tx, [SecretChange(SecretId(name), None)], by, _expected_secret(name, version))
            return exists

        if _SECRET_NAME.fullmatch(name) is None or not await self._store.awrite(remove):
            raise NotFound(f"There is no secret {name!r}.{nearest(name, await self.asecret_names())}")

    async def asecret_names(self) -> list[str]:
        """Returns the names of the stored secrets, in order."""
        return await self._store.aread(secrets.shared_names)

    async def aget_settings(
        self, tool: str, *, owner: str | None = None, agent: str | None = None
    ) -> list[settings.Setting]:
        """Returns a tool's settings for an owner and an agent, each with the level that gives it."""
        setting_changes.require_level(owner, agent)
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
        await self.achange(setting_changes.assignment(config, operation, key, value, owner, agent), by=by)

    async def aunset_setting(
        self,
        tool: str,
        key: str,
        *,
        owner: str | None = None,
        agent: str | None = None,
        by: str | None = None,
        expected: ExpectedSettings | None = None,
    ) -> None:
        """Removes the value at one level. It also takes a value that no tool declares any more."""
        setting_changes.require_level(owner, agent)
        try:
            ids = [settings.id_of(await self._catalog.operation(tool), key, owner, agent)]
        except (NotFound, ConfigError):
            if not (ids := await self._undeclared_settings(tool.partition(".")[0], key, owner or None, agent or None)):
                raise

        def remove(tx: Transaction) -> None:
            if not (changes := [SettingChange(each, unset=True) for each in ids if stored_settings.exists(tx, each)]):
                where = "`sayso settings get` shows where."
                raise NotFound(f"The setting {key!r} of {tool} is not set at that level. {where}")
            self._apply(tx, changes, by, expected)

        await self._store.awrite(remove)

    async def _undeclared_settings(
        self, source: str, key: str, owner: str | None, agent: str | None
    ) -> list[SettingId]:
        """Returns the stored settings with this key, at this level, that none of the source's tools declares."""
        if "\0" in source + key:
            return []
        tools = (operation for operation in self._catalog.operations.values() if operation.source == source)
        declaring = {cls.stored_name() for tool in tools for cls in tool.settings if key in cls.model_fields}
        stored = await self._store.aread(partial(stored_settings.ids, source=source, key=key))
        return [
            each for each in stored if (each.owner, each.agent) == (owner, agent) and each.class_name not in declaring
        ]

    async def aswitch(self, agent: str, tool: str, on: bool | None, *, by: str | None = None) -> None:
        """Turns a tool on or off for an agent, over what its declaration says. None goes back to the declaration."""
        require_text("An agent", agent)
        require_text("A tool's name", tool, longest=LONGEST_NAME)
        if on is not None:
            tool = (await self._catalog.operation(tool)).full_name
        elif tool not in (await self._catalog.config()).switches.get(agent, {}):
            with suppress(NotFound):  # a switch is stored under the tool's full name, which `tool` need not be
                tool = (await self._catalog.operation(tool)).full_name
        await self.achange(SwitchChange(agent, tool, on), by=by)

    async def _remote_tools(self, source: str) -> tuple[list[Operation], Toolbox]:
        if source == "*":
            raise ConfigError("Tools are reviewed and accepted one source at a time. Name the source.")
        toolbox = await self.atools(source)
        if source in toolbox.down:
            raise SourceError(toolbox.down[source])
        return [tool.operation for tool in toolbox.tools.values() if tool.operation.remote], toolbox

    async def areview(self, source: str) -> PinReview:
        """Returns how a source's tools differ now from their pins."""
        operations, toolbox = await self._remote_tools(source)
        return pin_review.review(source, operations, toolbox.config.pins.get(source, {}), self._store.secrets)

    async def aaccept(self, source: str, digest: str | None = None, *, by: str | None = None) -> None:
        """Pins a source's tools as they are now. With a review's `digest`, only if they are still as it showed."""
        operations, _ = await self._remote_tools(source)
        if digest is not None and digest != pin_review.digest_of(operations):
            raise Conflict(f"The tools of {source} have changed again since that review. Read the new differences.")
        await self.achange(PinsChange.accepting(source, operations), by=by)

    async def aacknowledge_restore(
        self, *, keep_open_runs: bool = False, by: str | None = None
    ) -> restores.Acknowledgement:
        """Accepts that the store was restored, emptied or made anew, so that runs and calls can start again.

        Open runs are cancelled, as they may have advanced since the backup, unless `keep_open_runs` is set. Either
        way, an approved call that had not started becomes `unknown`. Raises Conflict if the store has lost nothing.
        """
        return await restores.acknowledge(self._store, by or system_user(), keep_open_runs)

    acknowledge_restore = blocking(aacknowledge_restore)
    change, tools, switch = blocking(achange), blocking(atools), blocking(aswitch)
    add_rule, stored_rule, stored_rules = blocking(aadd_rule), blocking(astored_rule), blocking(astored_rules)
    set_rule, unset_rule = blocking(aset_rule), blocking(aunset_rule)
    set_secret, unset_secret, secret_names = blocking(aset_secret), blocking(aunset_secret), blocking(asecret_names)
    set_setting, unset_setting = blocking(aset_setting), blocking(aunset_setting)
    review, accept = blocking(areview), blocking(aaccept)
    get_settings = blocking(aget_settings)


def _expected_rule(rule_id: str, rule: Rule, version: str | None) -> Expected:
    return Expected("rule", [rule_id], version, f"The rule {rule.label}")


def _expected_secret(name: str, version: str | None) -> Expected:
    return Expected("secret", [name], version, f"The secret {name!r}")
