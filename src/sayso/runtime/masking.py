"""Having every process mask every stored secret, at a cost that does not grow with their number.

A store with few secrets and settings has no index: a process decrypts them all as it starts. Past MOST_UNINDEXED,
writers keep an index of hashes up to date. A process then decrypts that index and the few values written since.
From there on it only decrypts what changes. It never forgets a secret, since a running call may hold a replaced one.
"""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from sayso.core.errors import StoreError
from sayso.core.secrets import Secrets, spellings_of, tag_of
from sayso.runtime.credentials import credentials_written_in, is_reference, texts_in, variables_in
from sayso.store import Transaction
from sayso.store.keys import Key
from sayso.store.repositories import mask_index, revisions, secrets, settings
from sayso.store.repositories.mask_index import MaskIndex
from sayso.store.repositories.secrets import SecretId, StoredSecret
from sayso.store.repositories.settings import SettingId, StoredSetting

MOST_UNINDEXED = 32
"""Each value outside the index slows every start a little, and each update of the index writes a few megabytes."""
MOST_TO_CATCH_UP = 1000
"""A running process that has missed more changes than this reads the index again, which is then quicker."""


@dataclass(frozen=True)
class Maskable:
    """What must be masked because of one stored secret or setting."""

    revision: int
    owner: str | None
    user: str | None
    values: list[str] = field(repr=False)
    variables: list[str]
    """The environment variables that it refers to."""

    @classmethod
    def of(cls, stored: StoredSecret | StoredSetting) -> "Maskable":
        if isinstance(stored, StoredSecret):
            return cls(stored.revision, stored.id.owner, stored.id.user, [stored.value], [])
        is_written_out = stored.is_secret and not is_reference(stored.value)
        values = texts_in(stored.value) if is_written_out else credentials_written_in(stored.value)
        return cls(stored.revision, stored.id.owner, None, list(values), list(variables_in(stored.value)))

    def spellings(self) -> list[tuple[str, int]]:
        """Returns the entries that it has in an index."""
        tag = tag_of(self.owner, self.user)
        return [(spelling, tag) for value in self.values for spelling in spellings_of(value)]


def _written_after(tx: Transaction, key: Key, revision: int) -> list[Maskable]:
    stored: list[StoredSecret | StoredSetting] = [
        *secrets.written_after(tx, key, revision),
        *settings.written_after(tx, key, revision),
    ]
    return [Maskable.of(each) for each in stored]


def _read(tx: Transaction, key: Key, ids: Iterable[SecretId | SettingId]) -> list[Maskable]:
    found = []
    for each in ids:
        with suppress(StoreError):  # a damaged value must be replaceable
            if stored := secrets.get(tx, key, each) if isinstance(each, SecretId) else settings.get(tx, key, each):
                found.append(Maskable.of(stored))
    return found


def learn_stored(known: Secrets, tx: Transaction, key: Key, after: int | None) -> None:
    """Has `known` mask the stored secrets. It knows those up to the revision `after` already, or with None none."""
    if after is None or mask_index.count_written_after(tx, after, MOST_TO_CATCH_UP) == MOST_TO_CATCH_UP:
        index = mask_index.read(tx, key)
        known.index.merge(index.secrets)
        _learn_variables(known, index.variables)
        after = max(after or 0, index.revision)
    _learn(known, _written_after(tx, key, after))


def learn_written(known: Secrets, tx: Transaction, key: Key, ids: Iterable[SecretId | SettingId]) -> None:
    """Has the process that writes these secrets and settings mask them at once, and not only from its next step."""
    _learn(known, _read(tx, key, ids))


def learn_settings(known: Secrets, stored: Iterable[StoredSetting]) -> None:
    """Has `known` mask the credentials in these settings."""
    _learn(known, map(Maskable.of, stored))


def _learn(known: Secrets, maskables: Iterable[Maskable]) -> None:
    for maskable in maskables:
        for value in maskable.values:
            known.learn(value, maskable.owner, maskable.user)
        _learn_variables(known, maskable.variables)


def _learn_variables(known: Secrets, names: Iterable[str]) -> None:
    for name in names:
        known.learn(os.environ.get(name, ""))


def is_index_behind(tx: Transaction) -> bool:
    """True if too many values are outside the index. Between changes, that is so only after an upgrade."""
    return mask_index.count_written_after(tx, mask_index.revision(tx), MOST_UNINDEXED + 1) > MOST_UNINDEXED


def read_indexed(tx: Transaction, key: Key, ids: Collection[SecretId | SettingId]) -> list[Maskable]:
    """Returns what the index holds of these secrets and settings. Call it before they are replaced or removed."""
    if not ids or not (covered := mask_index.revision(tx)):
        return []
    return [each for each in _read(tx, key, ids) if each.revision <= covered and (each.values or each.variables)]


def update_index(tx: Transaction, key: Key, replaced: Collection[Maskable] = ()) -> None:
    """Takes the replaced values out of the saved index, and brings the index up to date if it is behind."""
    is_behind = is_index_behind(tx)
    if not replaced and not is_behind:
        return
    index = mask_index.read(tx, key)
    for maskable in replaced:
        for spelling, tag in maskable.spellings():
            index.secrets.remove(spelling, tag)
        index.variables.subtract(maskable.variables)
    with suppress(StoreError):  # a damaged value is reported by every reader, and must not block mending another
        if is_behind or not index.revision:
            index = _extended(index, _written_after(tx, key, index.revision), revisions.read(tx).credentials)
    mask_index.write(tx, key, index)


def _extended(index: MaskIndex, added: Iterable[Maskable], revision: int) -> MaskIndex:
    for maskable in added:
        for spelling, tag in maskable.spellings():
            index.secrets.add(spelling, tag)
        index.variables.update(maskable.variables)
    return MaskIndex(revision, index.secrets, index.variables)
