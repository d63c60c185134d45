"""What is configured in the store, as of one revision."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sayso.core.errors import ConfigError
from sayso.core.json import Json, JsonObject, loads
from sayso.core.secrets import Secrets
from sayso.core.settings import Credential
from sayso.models import KEY_VARIABLES
from sayso.policy import Policy, Rule
from sayso.runtime.credentials import SHORTEST_KEY, credentials_in, is_reference
from sayso.store import Store, Transaction
from sayso.store.keys import Key
from sayso.store.repositories import meta

STORED = "the store"
"""The `origin` of a rule that the command line or the UI wrote."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Config:
    """Rules, secrets, settings, pins and switches. Any change makes a new one, so what is cached by it stays true."""

    revision: str
    policy: Policy
    secrets: Mapping[str, str] = field(repr=False)
    settings: Mapping[tuple[str | None, ...], Json] = field(repr=False)
    """Values by source, class, key, owner and agent."""
    pins: Mapping[str, Mapping[str, JsonObject]]
    """Accepted definitions by source and tool."""
    switches: Mapping[str, Mapping[str, bool]]
    """Tools that an admin turned on or off, by agent and `source.operation`."""
    agents: Mapping[str, JsonObject]
    """Agents that were made in the UI."""
    scrubbed: Secrets
    key: Key = field(repr=False)
    hash_key: bytes = field(repr=False)
    """What equal writes are matched under."""
    resolved: dict[object, Any] = field(default_factory=dict, repr=False)
    """Settings objects that were built from these values."""

    def reveal(self, credential: Credential) -> str:
        """A credential's value, which is scrubbed from then on if it came from a secret or the environment."""
        if isinstance(credential, str):
            return credential
        if not is_reference(credential):
            raise ConfigError('A credential is text, { secret = "name" } or { env = "NAME" }, with an optional prefix.')
        if "secret" in credential:
            value = self.secrets.get(name := credential["secret"])
            problem = f"The secret {name!r} is not set. Set it with: sayso secrets set {name}"
        else:
            value = os.environ.get(name := credential["env"])
            problem = f"The environment variable {name} is not set."
        if not value:
            raise ConfigError(problem)
        self.scrubbed.learn(value)
        return credential.get("prefix", "") + value


def revision_of(tx: Transaction) -> str:
    return meta.read(tx, "revision")


def load_config(store: Store, rules: Sequence[Rule], tx: Transaction) -> Config:
    """The stored configuration, with these rules from code or a file. Every secret in it is learnt for scrubbing."""
    revision = revision_of(tx)  # first: a change in between then only causes another load
    stored = [Rule(**values, origin=STORED) for values in store.read_records(tx, "rule").values()]
    secrets, settings = store.read_records(tx, "secret"), store.read_records(tx, "setting")
    switches: dict[str, dict[str, bool]] = {}
    for name, on in store.read_records(tx, "switch").items():
        agent, tool = loads(name)
        switches.setdefault(agent, {})[tool] = on
    known = [*secrets.values(), *(each["value"] for each in settings.values() if each["secret"])]
    agents = store.read_records(tx, "agent")
    known += credentials_in([[each["value"] for each in settings.values()], list(agents.values())])
    known += [key for name in KEY_VARIABLES if len(key := os.environ.get(name, "")) >= SHORTEST_KEY]
    store.secrets.public.add([*(rule.label for rule in (*rules, *stored)), *secrets, *agents])
    for value in known:
        if isinstance(value, str):
            store.secrets.learn(value)
    return Config(
        revision=revision,
        policy=Policy([*rules, *stored]),
        secrets=secrets,
        settings={tuple(loads(name)): each["value"] for name, each in settings.items()},
        pins=store.read_records(tx, "pin"),
        switches=switches,
        agents=agents,
        scrubbed=store.secrets,
        key=store.key(tx),
        hash_key=store.hash_key(tx),
    )
