"""Versions of records, so that a write that was based on an old reading is refused."""

from collections.abc import Sequence
from dataclasses import dataclass

from sayso.core.errors import Conflict
from sayso.core.json import fingerprint
from sayso.store.backends.driver import Transaction


class Stale(Conflict):
    """The records have changed since the writer read them."""


def _version(stored: Sequence[tuple[str, str]]) -> str:
    """A hash of the stored text. That of a secret is encrypted with a random nonce, so it gives nothing away."""
    return fingerprint(sorted(stored))[:16]


ABSENT = _version([])
"""The version of records that do not exist."""


def version_of(tx: Transaction, kind: str, names: Sequence[str]) -> str:
    """One version for these records. Read it before their values, so that it is never newer than those."""
    query = "SELECT name, value FROM records WHERE kind = ? AND name = ?"
    return _version([tuple(row) for name in set(names) for row in tx.execute(query, (kind, name)).fetchall()])


def versions_of(tx: Transaction, kind: str) -> dict[str, str]:
    """The version of each record of a kind, by name."""
    rows = tx.execute("SELECT name, value FROM records WHERE kind = ?", (kind,)).fetchall()
    return {name: _version([(name, value)]) for name, value in rows}


@dataclass(frozen=True)
class Expected:
    """The version that some records must still have for a write to go ahead. With None, any will do."""

    kind: str
    names: Sequence[str]
    version: str | None
    what: str
    """What to call them in the error, such as `The user 'omar'`."""

    def require(self, tx: Transaction) -> None:
        """Raises Stale. Call it in the transaction that writes."""
        if self.version is not None:
            require(self.version, version_of(tx, self.kind, self.names), self.what, is_one=self.kind != "setting")


def require(expected: str | None, present: str, what: str, *, is_one: bool = True) -> None:
    """Raises Stale unless the `present` version is the one `expected`. With None, any will do.

    `what` names the thing in the error, such as `The user 'omar'`. `is_one` is False for a group of values.
    """
    if expected is None or expected == present:
        return
    if expected == ABSENT and is_one:
        raise Stale(f"{what} exists already. Nothing was changed.")
    change = "removed" if present == ABSENT else "changed"
    raise Stale(f"Someone {change} {what[0].lower()}{what[1:]} after you read it. Nothing was saved.")
