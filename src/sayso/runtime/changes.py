"""The changes that can be made to the stored configuration, and making them. Each is recorded in the worklog."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from sayso.core.errors import ConfigError
from sayso.core.events import Changed
from sayso.core.json import Json, JsonObject, dumps
from sayso.core.operation import Operation
from sayso.core.values import require_text
from sayso.runtime import masking
from sayso.store import Store, Transaction
from sayso.store.keys import Key
from sayso.store.repositories import pins, rules, secrets, settings, stored_agents, switches
from sayso.store.repositories.secrets import SecretId
from sayso.store.repositories.settings import SettingId

LONGEST_NAME = 2000
"""PostgreSQL cannot index much more."""


@dataclass(frozen=True)
class RuleChange:
    """Stores a rule's definition under an id. None removes the rule."""

    id: str
    definition: JsonObject | None

    def event(self, by: str) -> Changed:
        return Changed(what="rule", name=self.id, by=by, value=self.definition, removed=self.definition is None)

    def write(self, tx: Transaction, key: Key) -> None:
        if self.definition is None:
            rules.delete(tx, self.id)
        else:
            rules.put(tx, rules.StoredRule(self.id, self.definition))


@dataclass(frozen=True)
class PinsChange:
    """Accepts these definitions as a source's, in place of all that were accepted before."""

    source: str
    definitions: dict[str, JsonObject]
    versions: dict[str, str]
    """Each definition's hash, which is what the worklog keeps."""

    @classmethod
    def accepting(cls, source: str, operations: Iterable[Operation]) -> "PinsChange":
        remote = [operation for operation in operations if operation.remote]
        return cls(source, {op.name: op.definition for op in remote}, {op.name: op.version for op in remote})

    def event(self, by: str) -> Changed:
        return Changed(what="pin", name=self.source, by=by, value=self.versions)

    def write(self, tx: Transaction, key: Key) -> None:
        pins.put(tx, pins.SourcePins(self.source, self.definitions))


@dataclass(frozen=True)
class SwitchChange:
    """Turns a tool on or off for an agent. None goes back to what the agent declares."""

    agent: str
    tool: str
    on: bool | None

    def event(self, by: str) -> Changed:
        name = dumps([self.agent, self.tool])
        return Changed(what="switch", name=name, by=by, value=self.on, removed=self.on is None)

    def write(self, tx: Transaction, key: Key) -> None:
        if self.on is None:
            switches.delete(tx, self.agent, self.tool)
        else:
            switches.put(tx, switches.Switch(self.agent, self.tool, self.on))


@dataclass(frozen=True)
class AgentChange:
    """Stores an agent's table. None removes the table, and nothing else of the agent."""

    name: str
    table: JsonObject | None = field(repr=False)

    def event(self, by: str) -> Changed:
        shown = self.table and {key: value for key, value in self.table.items() if key not in ("api_key", "headers")}
        return Changed(what="agent", name=self.name, by=by, value=shown, removed=self.table is None)

    def write(self, tx: Transaction, key: Key) -> None:
        if self.table is None:
            stored_agents.delete(tx, self.name)
        else:
            stored_agents.put(tx, key, stored_agents.StoredAgent(self.name, self.table))


@dataclass(frozen=True)
class SecretChange:
    """Stores a named secret. None removes it."""

    id: SecretId
    value: str | None = field(repr=False)

    def event(self, by: str) -> Changed:
        return Changed(what="secret", name=self.id.label, by=by, removed=self.value is None)

    def write(self, tx: Transaction, key: Key) -> None:
        if self.value is None:
            secrets.delete(tx, self.id)
        else:
            secrets.put(tx, key, self.id, self.value)


@dataclass(frozen=True)
class SettingChange:
    """Stores a setting's value, which may be None, or with `unset` removes the value."""

    id: SettingId
    value: Json = field(default=None, repr=False)
    is_secret: bool = False
    unset: bool = False

    def event(self, by: str) -> Changed:
        return Changed(what="setting", name=self.id.label, by=by, removed=self.unset)

    def write(self, tx: Transaction, key: Key) -> None:
        if self.unset:
            settings.delete(tx, self.id)
        else:
            settings.put(tx, key, self.id, self.value, is_secret=self.is_secret)


ConfigChange: TypeAlias = RuleChange | PinsChange | SwitchChange | AgentChange | SecretChange | SettingChange


def apply_changes(store: Store, tx: Transaction, changes: Sequence[ConfigChange], by: str) -> None:
    """Makes the changes and logs who did. Call it in a transaction that runs alone, as `store.write` does by default.

    Every process obeys the changes from its next step.
    """
    require_text("`by`", by)
    key, events = store.key(tx), [change.event(by) for change in changes]
    for event in events:
        if len(event.name.encode(errors="replace")) > LONGEST_NAME:
            raise ConfigError(f"The name of a stored {event.what} may have {LONGEST_NAME:,} bytes at most.")
    credentials = {change.id for change in changes if isinstance(change, SecretChange | SettingChange)}
    replaced = masking.read_indexed(tx, key, credentials)
    for change in changes:
        change.write(tx, key)
    if credentials:
        masking.learn_written(store.secrets, tx, key, credentials)
        masking.update_index(tx, key, replaced)
    store.log(tx, events)


def agent_leftovers(tx: Transaction, agent: str) -> list[ConfigChange]:
    """Returns the changes that remove an agent's switches and settings."""
    return [
        *(SwitchChange(agent, switch.tool, None) for switch in switches.of_agent(tx, agent)),
        *(SettingChange(setting_id, unset=True) for setting_id in settings.ids(tx, agent=agent)),
    ]
