"""The configuration as of one revision, and keeping it current.

Policy and credentials have revisions of their own, so that a change to either leaves the other as it was loaded.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from sayso.core.json import JsonObject
from sayso.core.secrets import Secrets
from sayso.core.settings import Credential
from sayso.models import KEY_VARIABLES
from sayso.policy import Policy, Rule
from sayso.runtime import masking
from sayso.runtime.credentials import SHORTEST_KEY, credentials_in
from sayso.runtime.stored_values import StoredValues
from sayso.store import Store, Transaction
from sayso.store.keys import Key
from sayso.store.repositories import pins, revisions, rules, stored_agents, switches
from sayso.store.repositories.revisions import Revisions

STORED = "the store"
"""The `origin` of a rule that the command line or the UI wrote."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Config:
    """Any change makes a new Config, so whatever is cached under one stays true."""

    revision: str
    policy_revision: str
    """Covers `policy`, `pins`, `switches` and `agents`."""
    policy: Policy
    pins: Mapping[str, Mapping[str, JsonObject]]
    """Accepted definitions, by source and tool."""
    switches: Mapping[str, Mapping[str, bool]]
    """Tools that an admin turned on or off, by agent and `source.operation`."""
    agents: Mapping[str, JsonObject] = field(repr=False)
    """The tables of the agents that were made in the UI."""
    values: StoredValues
    """Secrets and settings. They are read on first use, and so may be newer than `revision`."""
    secrets: Secrets
    """Masks every secret. A run uses its journal's narrower view."""
    key: Key = field(repr=False)
    hash_key: bytes = field(repr=False)
    """The key for the hashes that equal writes are matched by."""

    def reveal(self, credential: Credential) -> str:
        """Returns a credential's value. If it came from a secret or the environment, it is masked from then on."""
        return self.values.reveal(credential)


def read_stored_rules(tx: Transaction) -> dict[str, Rule]:
    """Returns the rules that are in the store, by id."""
    return {stored.id: Rule(**stored.definition, origin=STORED) for stored in rules.read_all(tx)}


class ConfigLoader:
    """Combines what is stored with the rules from code or a file. Any thread may use it."""

    def __init__(self, store: Store, declared_rules: Sequence[Rule]) -> None:
        self._store, self._declared_rules = store, declared_rules
        self._latest: Config | None = None
        self._has_checked_index = False

    async def get(self, revision: str | None = None) -> Config:
        """Returns the present configuration. Pass the `revision` if it has just been read, to spare a query."""
        if (config := self._latest) and config.revision == revision:
            return config
        if not self._has_checked_index:
            self._has_checked_index = True
            if await self._store.aread(masking.is_index_behind):
                await self._store.awrite(lambda tx: masking.update_index(tx, self._store.key(tx)))
        return await self._store.aread(self.read)

    def read(self, tx: Transaction) -> Config:
        """Returns the present configuration. Unless it has changed, that costs one small query."""
        config = self._latest
        if config is None or config.revision != revisions.read_overall(tx):
            config = self._latest = self._load(tx, config)
        return config

    def _load(self, tx: Transaction, earlier: Config | None) -> Config:
        store, present = self._store, revisions.read(tx)
        key, hash_key = store.key(tx), store.hash_key(tx)
        values = self._values(tx, key, present, earlier.values if earlier else None)
        if earlier and earlier.policy_revision == present.policy:
            return replace(earlier, revision=present.overall, values=values, key=key, hash_key=hash_key)
        all_rules = [*self._declared_rules, *read_stored_rules(tx).values()]
        agents = {agent.name: agent.table for agent in stored_agents.read_all(tx, key)}
        switched: dict[str, dict[str, bool]] = {}
        for switch in switches.read_all(tx):
            switched.setdefault(switch.agent, {})[switch.tool] = switch.on
        store.secrets.public.add([*(rule.label for rule in all_rules), *agents])
        vendor_keys = [value for name in KEY_VARIABLES if len(value := os.environ.get(name, "")) >= SHORTEST_KEY]
        for credential in (*credentials_in(list(agents.values())), *vendor_keys):
            store.secrets.learn(credential)
        return Config(
            revision=present.overall,
            policy_revision=present.policy,
            policy=Policy(all_rules),
            pins={each.source: each.definitions for each in pins.read_all(tx)},
            switches=switched,
            agents=agents,
            values=values,
            secrets=store.secrets,
            key=key,
            hash_key=hash_key,
        )

    def _values(self, tx: Transaction, key: Key, present: Revisions, earlier: StoredValues | None) -> StoredValues:
        """Has the secrets masked that were stored since the `earlier` values, and returns the present values."""
        if earlier and earlier.revision == present.credentials:
            return earlier
        went_forward = earlier is not None and earlier.revision < present.credentials  # not so after a restore
        masking.learn_stored(self._store.secrets, tx, key, earlier.revision if earlier and went_forward else None)
        return StoredValues(self._store, present.credentials)
