"""Versions of stored configuration, so that a write that was based on an old reading is refused."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from sayso.core.errors import Conflict
from sayso.core.json import fingerprint
from sayso.store.backends.driver import Transaction
from sayso.store.repositories import settings
from sayso.store.repositories.settings import SettingId

NamedKind = Literal["rule", "agent", "secret"]
_NAMES_AND_VALUES: dict[NamedKind, str] = {
    "rule": "SELECT id AS name, definition AS value FROM rules",
    "agent": "SELECT name, encrypted AS value FROM stored_agents",
    "secret": "SELECT name, encrypted AS value FROM secrets WHERE owner = '' AND user_id = ''",
}


class Stale(Conflict):
    """What the writer read has changed since."""


def _version(stored: Sequence[tuple[str, str]]) -> str:
    """Returns a hash of names and stored texts. A secret's is encrypted with a nonce, and reveals nothing."""
    return fingerprint(sorted(stored))[:16]


ABSENT = _version([])
"""The version of what does not exist."""


def version_of(tx: Transaction, kind: NamedKind, names: Sequence[str]) -> str:
    """Returns one version for all of these. Read it before their values, so that it is never newer than those."""
    query = f"SELECT name, value FROM ({_NAMES_AND_VALUES[kind]}) AS stored WHERE name = ?"
    return _version([tuple(row) for name in set(names) for row in tx.execute(query, (name,)).fetchall()])


def versions_of(tx: Transaction, kind: NamedKind) -> dict[str, str]:
    """Returns the version of each rule, agent or shared secret, by name."""
    return {name: _version([(name, value)]) for name, value in tx.execute(_NAMES_AND_VALUES[kind]).fetchall()}


def version_of_settings(tx: Transaction, ids: Sequence[SettingId]) -> str:
    """`version_of`, for settings."""
    return _version([(each.label, text) for each in set(ids) if (text := settings.ciphertext(tx, each))])


@dataclass(frozen=True)
class Expected:
    """The version that some rules, agents or secrets must still have for a write to go ahead, or None for any."""

    kind: NamedKind
    names: Sequence[str]
    version: str | None
    what: str
    """What to call them in the error, such as `The agent 'support'`."""

    def require(self, tx: Transaction) -> None:
        """Raises Stale. Call it in the transaction that writes."""
        if self.version is not None:
            require(self.version, version_of(tx, self.kind, self.names), self.what)


@dataclass(frozen=True)
class ExpectedSettings:
    """`Expected`, for a group of settings."""

    ids: Sequence[SettingId]
    version: str | None
    what: str

    def require(self, tx: Transaction) -> None:
        """Raises Stale. Call it in the transaction that writes."""
        if self.version is not None:
            require(self.version, version_of_settings(tx, self.ids), self.what, is_one=False)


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
