"""Secrets and settings, each read and decrypted only when something needs it."""

import os
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, TypeVar

from sayso.core.errors import ConfigError, StoreError
from sayso.core.json import Json
from sayso.core.settings import Credential
from sayso.runtime import masking
from sayso.runtime.credentials import is_reference
from sayso.store import Store, Transaction
from sayso.store.repositories import secrets, settings
from sayso.store.repositories.secrets import SecretId
from sayso.store.repositories.settings import SettingId

T = TypeVar("T")
MOST_CACHED = 4096


class StoredValues:
    """A cache of bounded size over the store. Any change to a secret or a setting makes a new, empty one.

    Methods that take `tx` read in that transaction. Without it, they block on the store if the value is not cached.
    """

    def __init__(self, store: Store, revision: int) -> None:
        self.store, self.revision = store, revision
        self._cache: dict[Hashable, Any] = {}

    def is_cached(self, name: Hashable) -> bool:
        return name in self._cache

    def cached(self, name: Hashable, load: Callable[[Transaction], T], tx: Transaction | None = None) -> T:
        """Returns what `load` gives, which must depend on nothing in the store but secrets and settings."""
        try:
            value: T = self._cache[name]
        except KeyError:
            value = self.store.read(load) if tx is None else load(tx)
            if len(self._cache) >= MOST_CACHED:
                self._cache = {}
            self._cache[name] = value
        return value

    def settings_for(
        self, source: str, owner: str | None, agent: str | None, tx: Transaction | None = None
    ) -> Mapping[SettingId, Json]:
        """Returns a source's settings at every level that applies to this owner and agent."""

        def load(tx: Transaction) -> dict[SettingId, Json]:
            stored = settings.for_caller(tx, self.store.key(tx), source, owner, agent)
            # Loading the configuration had only the values up to its revision masked.
            masking.learn_settings(self.store.secrets, (each for each in stored if each.revision > self.revision))
            return {each.id: each.value for each in stored}

        return self.cached(("settings", source, owner, agent), load, tx)

    def setting_ids(self, source: str) -> list[SettingId]:
        """Returns the ids of a source's settings at all levels. Nothing is decrypted."""
        return self.cached(("ids", source), partial(settings.ids, source=source))

    def references_of(self, source: str, key: str) -> set[SettingId]:
        """Returns the levels at which one key of a source refers to a secret or a variable."""

        def load(tx: Transaction) -> set[SettingId]:
            stored = settings.at_all_levels(tx, self.store.key(tx), source, key)
            return {each.id for each in stored if is_reference(each.value)}

        return self.cached(("references", source, key), load)

    @cached_property
    def all_settings(self) -> Mapping[SettingId, Json]:
        """Every owner's settings, decrypted. This is for admins' pages, and too slow for the path of a call."""
        stored = self.store.read(lambda tx: settings.written_after(tx, self.store.key(tx), 0))
        return {each.id: each.value for each in sorted(stored, key=lambda each: each.id.columns)}

    def secret(self, name: str, tx: Transaction | None = None) -> str | None:
        """Returns a shared secret's value, or None if it is not set."""

        def load(tx: Transaction) -> str | None:
            stored = None if "\0" in name else secrets.get(tx, self.store.key(tx), SecretId(name))
            return stored.value if stored else None

        return self.cached(("secret", name), load, tx)

    async def preload(self, credentials: Iterable[Credential | None]) -> None:
        """Caches the secrets that these refer to, so that `reveal` does not hold up the event loop for a network."""
        for credential in credentials:
            name = credential.get("secret") if isinstance(credential, Mapping) else None
            if isinstance(name, str) and not self.is_cached(("secret", name)):
                with suppress(StoreError):  # `reveal` raises it for the one source or model that it concerns
                    await self.store.aread(partial(self.secret, name))

    def reveal(self, credential: Credential, tx: Transaction | None = None) -> str:
        """Returns a credential's value. If it came from a secret or the environment, it is masked from then on."""
        if isinstance(credential, str):
            return credential
        if not is_reference(credential) or not all(isinstance(part, str) for part in credential.values()):
            raise ConfigError('A credential is text, { secret = "name" } or { env = "NAME" }, with an optional prefix.')
        if "secret" in credential:
            value = self.secret(name := credential["secret"], tx)
            problem = f"The secret {name!r} is not set. Set it with: sayso secrets set {name}"
            if not value:
                self.store.secrets.public.add([name])  # so that masking leaves that command whole
        else:
            value = os.environ.get(name := credential["env"])
            problem = f"The environment variable {name} is not set."
        if not value:
            raise ConfigError(problem)
        self.store.secrets.learn(value)
        return credential.get("prefix", "") + value
