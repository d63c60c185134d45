"""The saved index by which a process masks all stored secrets without decrypting each one.

The index is one encrypted value, and can always be made again from the secrets and settings. It covers those that were
written up to its revision.
"""

from collections import Counter
from dataclasses import dataclass, field

from sayso.core.errors import StoreError
from sayso.core.json import dumps, loads
from sayso.core.secret_index import SecretIndex
from sayso.store.backends.driver import Transaction
from sayso.store.keys import Key


@dataclass(frozen=True)
class MaskIndex:
    revision: int = 0
    secrets: SecretIndex = field(default_factory=SecretIndex)
    variables: Counter[str] = field(default_factory=Counter)
    """How many settings refer to each environment variable. Every process masks its own values of these."""


def _label(revision: int, variables: str) -> str:
    """The other columns are part of the label, so that nobody can make the index seem to cover more than it does."""
    return f"index of secrets {revision} {variables}"


def revision(tx: Transaction) -> int:
    rows = tx.execute("SELECT revision FROM mask_index").fetchall()
    return int(rows[0][0]) if rows else 0


def count_written_after(tx: Transaction, revision: int, at_most: int) -> int:
    """Counts the secrets and settings that were written after a revision, up to `at_most`."""
    rows = "SELECT 1 FROM secrets WHERE revision > ? UNION ALL SELECT 1 FROM settings WHERE revision > ? LIMIT ?"
    return int(tx.execute(f"SELECT count(*) FROM ({rows}) AS later", (revision, revision, at_most)).fetchall()[0][0])


def read(tx: Transaction, key: Key) -> MaskIndex:
    """Returns the index. In place of one that is missing or was tampered with, it returns one that covers nothing."""
    for covered, variables, ciphertext in tx.execute(
        "SELECT revision, variables, ciphertext FROM mask_index"
    ).fetchall():
        try:
            data = key.decrypt_bytes(ciphertext, _label(covered, variables))
        except StoreError:
            continue
        return MaskIndex(covered, SecretIndex.from_bytes(data), Counter(loads(variables)))
    return MaskIndex()


def write(tx: Transaction, key: Key, index: MaskIndex) -> None:
    variables = dumps(dict(+index.variables))
    ciphertext = key.encrypt_bytes(index.secrets.to_bytes(), _label(index.revision, variables))
    tx.execute("DELETE FROM mask_index")
    tx.execute("INSERT INTO mask_index VALUES (?, ?, ?)", (index.revision, variables, ciphertext))


def rotate(tx: Transaction, old: Key, new: Key) -> None:
    """Encrypts the index again under the new key."""
    if revision(tx):
        write(tx, new, read(tx, old))
