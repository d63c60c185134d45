"""Copying the embedded store into PostgreSQL, row for row, so that its checkpoints still verify."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from sayso.core.errors import ConfigError, Conflict, StoreError
from sayso.store import migrations
from sayso.store.audit.verify import Report, verify
from sayso.store.backends.driver import Driver, Transaction
from sayso.store.backends.sqlite_locks import SqliteConnection
from sayso.store.keys import Key, key_file
from sayso.store.repositories import meta
from sayso.store.store import Store

_ROWS_AT_ONCE, _CHARACTERS_AT_ONCE = 500, 1 << 20


@dataclass(frozen=True)
class Copied:
    """What was copied, and the verification of the copy."""

    source: str
    target: str
    rows: dict[str, int]
    """The number of rows, by table."""
    report: Report
    key_file: str | None
    """The file whose content SAYSO_KEY must hold from now on. None if it holds the key already."""


def copy(source: str | Path, target: str) -> Copied:
    """Copies a store that no process has open into an empty database, whole or not at all. The source stays."""
    old, new = Store.at(source), Store.at(target)
    if not old.is_embedded or new.is_embedded:
        raise ConfigError("A store is copied from an SQLite file to a postgresql:// URL.")
    if not Path(old.location).is_file():
        raise ConfigError(f"There is no store at {old.location}, so there is nothing to copy.")
    with closing(old):
        key, file = old.db.read(partial(_key_of, old))
        old.seal()
    with closing(new), _open_exclusively(old.location) as reading:
        try:
            rows = _transfer(reading, new.db.driver)
        except (*old.db.driver.errors, *new.db.driver.errors) as error:
            raise StoreError(f"Nothing was copied to {new.location}: {' '.join(str(error).split())}") from error
        report = verify(new, key.public)
    return Copied(old.location, new.location, rows, report, file)


def _key_of(store: Store, tx: Transaction) -> tuple[Key, str | None]:
    """Returns the store's key, and the key's file unless the key comes from SAYSO_KEY."""
    fingerprint, given = meta.read(tx, "key"), Key.from_environment()
    file = key_file(meta.read(tx, "id"), fingerprint)
    if given and given.fingerprint != fingerprint and file.exists():
        raise ConfigError(f"The copy keeps the store's key, which is in {file}. SAYSO_KEY holds another: unset it.")
    return store.key(tx), None if given else str(file)


@contextmanager
def _open_exclusively(path: str) -> Iterator[Transaction]:
    """Opens an SQLite file. Raises Conflict if another connection is open: in WAL mode even an idle one has a lock."""
    with closing(sqlite3.connect(path, timeout=0.5, isolation_level=None, factory=SqliteConnection)) as tx:
        try:
            tx.execute("PRAGMA locking_mode = EXCLUSIVE")
            tx.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError:
            raise Conflict(f"The store {path} is in use. Stop the server and all else that has it open.") from None
        yield tx


def _transfer(reading: Transaction, driver: Driver) -> dict[str, int]:
    """Copies every table, and returns their sizes. It uses no Store, which would give the target a new id and key."""
    query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%' AND name <> 'meta'"
    counts = {table: _count(reading, table) for (table,) in reading.execute(query).fetchall()}
    with closing(driver.connect()) as tx:
        driver.prepare(tx)
        driver.begin_writing(tx)
        migrations.migrate(driver, tx)
        if any(tx.execute(f"SELECT 1 FROM {table} LIMIT 1").fetchall() for table in counts):
            raise Conflict(f"{driver.location} holds a store already, and was left as it is. Give an empty database.")
        for name, value in reading.execute("SELECT name, value FROM meta"):
            meta.write(tx, name, value)
        for table, count in counts.items():
            if sum(_insert(tx, table, rows) for rows in _batches(reading.execute(f"SELECT * FROM {table}"))) != count:
                raise StoreError(f"Nothing was copied: {driver.location} did not take every row of {table}.")
            tx.execute(f"ANALYZE {table}")
        tx.execute("COMMIT")
    return counts


def _count(tx: Transaction, table: str) -> int:
    return int(tx.execute(f"SELECT count(*) FROM {table}").fetchone()[0])


def _batches(rows: Iterable[Sequence[Any]]) -> Iterator[list[Sequence[Any]]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += sum(len(value) for value in row if isinstance(value, str))
        if len(batch) == _ROWS_AT_ONCE or size > _CHARACTERS_AT_ONCE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _insert(tx: Transaction, table: str, rows: list[Sequence[Any]]) -> int:
    placeholders = ", ".join([f"({', '.join('?' * len(rows[0]))})"] * len(rows))
    return tx.execute(f"INSERT INTO {table} VALUES {placeholders}", [value for row in rows for value in row]).rowcount
