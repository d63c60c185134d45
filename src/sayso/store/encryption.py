"""Columns whose values are encrypted with the store's key."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sayso.store.backends.driver import Transaction
from sayso.store.keys import Key


@dataclass(frozen=True)
class EncryptedColumn:
    """A table's column named `encrypted`. List each in `key_rotation.ENCRYPTED_COLUMNS`.

    A value is encrypted under a label that is made from its row's primary key, so it cannot be read in another row.
    Errors call the value by its label, as in "secret stripe".
    """

    table: str
    primary_key: tuple[str, ...]
    label: Callable[..., str]
    """Returns a row's label, given the values of its primary key."""

    def encrypt(self, key: Key, text: str, *primary_key: Any) -> str:
        return key.encrypt(text, self.label(*primary_key))

    def decrypt(self, key: Key, encrypted: str, *primary_key: Any) -> str:
        """Returns the text. Raises StoreError if the value was changed, or moved from another row."""
        return key.decrypt(encrypted, self.label(*primary_key))

    def rotate(self, tx: Transaction, old: Key, new: Key) -> None:
        """Encrypts every value again under the new key."""
        query = f"SELECT encrypted, {', '.join(self.primary_key)} FROM {self.table} WHERE encrypted IS NOT NULL"
        rows = [
            (self.encrypt(new, self.decrypt(old, encrypted, *row), *row), *row)
            for encrypted, *row in tx.execute(query).fetchall()
        ]
        where = " AND ".join(f"{column} = ?" for column in self.primary_key)
        if rows:
            tx.executemany(f"UPDATE {self.table} SET encrypted = ? WHERE {where}", rows)
