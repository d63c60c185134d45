"""Rules, pins, switches, stored agents, secrets and settings move from `records` to tables of their own.

Encrypted values are copied as they are: each table's repository decrypts them under the label that they had.
"""

from sayso.core.json import loads
from sayso.store.backends.driver import Transaction
from sayso.store.migrations.steps import Step

_TABLES = """
    CREATE TABLE rules (id {id} PRIMARY KEY, definition TEXT NOT NULL);
    CREATE TABLE pins (source {id} PRIMARY KEY, definitions TEXT NOT NULL);
    CREATE TABLE switches (agent {id} NOT NULL, tool {id} NOT NULL, is_on INTEGER NOT NULL, PRIMARY KEY (agent, tool));
    CREATE TABLE stored_agents (name {id} PRIMARY KEY, encrypted TEXT NOT NULL);

    CREATE TABLE secrets (
        name {id} NOT NULL, owner {id} NOT NULL, user_id {id} NOT NULL,
        encrypted TEXT NOT NULL, revision BIGINT NOT NULL,
        PRIMARY KEY (name, owner, user_id)
    );
    CREATE INDEX secrets_by_revision ON secrets (revision);

    CREATE TABLE settings (
        source {id} NOT NULL, owner {id} NOT NULL, agent {id} NOT NULL, class_name {id} NOT NULL, key {id} NOT NULL,
        encrypted TEXT NOT NULL, revision BIGINT NOT NULL,
        PRIMARY KEY (source, owner, agent, class_name, key)
    );
    CREATE INDEX settings_by_revision ON settings (revision);

    CREATE TABLE mask_index (revision BIGINT PRIMARY KEY, variables TEXT NOT NULL, ciphertext {bytes} NOT NULL);

    INSERT INTO rules SELECT name, value FROM records WHERE kind = 'rule';
    INSERT INTO pins SELECT name, value FROM records WHERE kind = 'pin';
    INSERT INTO stored_agents SELECT name, value FROM records WHERE kind = 'agent';
    INSERT INTO secrets SELECT name, '', '', value, 1 FROM records WHERE kind = 'secret';
    INSERT INTO meta VALUES ('credentials revision', '1')
"""


def _named_by_lists(tx: Transaction, kind: str) -> list[tuple[list[str], str]]:
    """Returns the records whose names are JSON lists, each as the list's parts and its value."""
    rows = tx.execute("SELECT name, value FROM records WHERE kind = ?", (kind,)).fetchall()
    records = [([part or "" for part in loads(name)], value) for name, value in rows]
    # No caller can have a NUL in its name, so such a record never applied. PostgreSQL could not store it.
    return [(parts, value) for parts, value in records if "\0" not in "".join(parts)]


def _move_switches_and_settings(tx: Transaction) -> None:
    if switches := [(*parts, int(loads(on))) for parts, on in _named_by_lists(tx, "switch")]:
        tx.executemany("INSERT INTO switches VALUES (?, ?, ?)", switches)
    if settings := [(*parts, encrypted) for parts, encrypted in _named_by_lists(tx, "setting")]:
        columns = "source, class_name, key, owner, agent, encrypted, revision"
        tx.executemany(f"INSERT INTO settings ({columns}) VALUES (?, ?, ?, ?, ?, ?, 1)", settings)


STEPS: tuple[Step, ...] = (_TABLES, _move_switches_and_settings)
