"""Replacing the store's key."""

from sayso.core.errors import ConfigError
from sayso.core.events import Changed
from sayso.store.audit import checkpoints, erasure
from sayso.store.backends.driver import Transaction
from sayso.store.base import BaseStore
from sayso.store.encryption import EncryptedColumn
from sayso.store.keys import HOW_TO_MAKE, Key
from sayso.store.repositories import cache, hash_key, mask_index, meta, secrets, settings, stored_agents

ENCRYPTED_COLUMNS: tuple[EncryptedColumn, ...] = (
    cache.ENCRYPTED,
    hash_key.ENCRYPTED,
    secrets.ENCRYPTED,
    settings.ENCRYPTED,
    stored_agents.ENCRYPTED,
)
"""A test compares this with the tables, so that a rotation leaves nothing under the old key."""


def rotate(store: BaseStore, by: str) -> Key:
    """Encrypts everything again under a new key: SAYSO_NEW_KEY if SAYSO_KEY is in use, or else a new key in a file."""
    new = Key.from_environment("SAYSO_NEW_KEY")
    if (in_environment := Key.from_environment() is not None) and new is None:
        raise ConfigError(f"The key comes from SAYSO_KEY, so set SAYSO_NEW_KEY to the next one. {HOW_TO_MAKE}")
    new = new or Key()
    with store.db.transaction() as tx:
        old = store.key(tx)
        if new == old:
            raise ConfigError("SAYSO_NEW_KEY is the key that the store has now.")
        if not in_environment:
            new.save(meta.read(tx, "id"))
        _encrypt_again(tx, old, new)
        store.log(tx, [Changed(what="key", name=new.fingerprint, by=by)])
        meta.write(tx, "key", new.fingerprint)
        checkpoints.checkpoint(tx, new, retired=old.public)
        store.witness.note_checkpoint()
        erasure.request_purge(tx)
    store.use_key(new)
    erasure.purge(store)  # if a reader is in the way, maintenance purges later
    return new


def _encrypt_again(tx: Transaction, old: Key, new: Key) -> None:
    hash_key.preserve(tx, old)
    mask_index.rotate(tx, old, new)
    for column in ENCRYPTED_COLUMNS:
        column.rotate(tx, old, new)
