"""The key that hashes writes and requests.

It is derived from the store's first key. The hashes cannot be made again, so a rotation stores it, encrypted.
"""

from sayso.store.backends.driver import Transaction
from sayso.store.encryption import EncryptedColumn
from sayso.store.keys import Key

ENCRYPTED = EncryptedColumn("hash_keys", ("name",), "hash key {}".format)
_NAME = "writes"


def read(tx: Transaction, key: Key) -> bytes:
    rows = tx.execute("SELECT encrypted FROM hash_keys WHERE name = ?", (_NAME,)).fetchall()
    return bytes.fromhex(ENCRYPTED.decrypt(key, rows[0][0], _NAME)) if rows else key.derive("equal writes")


def preserve(tx: Transaction, key: Key) -> None:
    """Stores the hash key, unless it is stored already. Call it before `key` is replaced."""
    encrypted = ENCRYPTED.encrypt(key, read(tx, key).hex(), _NAME)
    tx.execute("INSERT INTO hash_keys VALUES (?, ?) ON CONFLICT (name) DO NOTHING", (_NAME, encrypted))
