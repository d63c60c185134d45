"""Replacing the store's key."""

from sayso.store.backends.driver import Transaction
from sayso.store.encryption import EncryptedColumn
from sayso.store.keys import Key
from sayso.store.repositories import cache, hash_key, records

ENCRYPTED_COLUMNS: tuple[EncryptedColumn, ...] = (
    cache.ENCRYPTED,
    hash_key.ENCRYPTED,
)
"""A test compares this with the tables, so that a rotation leaves nothing under the old key."""


def encrypt_again(tx: Transaction, old: Key, new: Key) -> None:
    hash_key.preserve(tx, old)
    records.encrypt_again(tx, old, new)
    for column in ENCRYPTED_COLUMNS:
        column.rotate(tx, old, new)
