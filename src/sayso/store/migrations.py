"""The store's tables, as the ordered steps that make them. A step that was released is never edited: add another."""

import re

from sayso.core.errors import StoreError
from sayso.store.backends.driver import Driver, Transaction
from sayso.store.repositories import period_totals

MIGRATIONS = [
    """
    CREATE TABLE meta (name {id} PRIMARY KEY, value TEXT NOT NULL);

    CREATE TABLE events (
        run {id} NOT NULL, seq INTEGER NOT NULL, at BIGINT NOT NULL, type TEXT NOT NULL,
        call {id} NOT NULL, tool TEXT NOT NULL, status TEXT NOT NULL,
        data TEXT, digest {bytes} NOT NULL, hash {bytes} NOT NULL,
        PRIMARY KEY (run, seq)
    );

    CREATE TABLE runs (
        id {id} PRIMARY KEY, at BIGINT NOT NULL, kind TEXT NOT NULL, agent TEXT, user_id TEXT, status TEXT NOT NULL,
        root {id}, thread {id}, key {id}, background INTEGER NOT NULL, erased INTEGER NOT NULL DEFAULT 0,
        seq INTEGER NOT NULL, head {bytes} NOT NULL, sealed INTEGER NOT NULL DEFAULT 0,
        counted INTEGER NOT NULL DEFAULT 0, marked INTEGER NOT NULL DEFAULT 0,
        holder TEXT, lease BIGINT NOT NULL DEFAULT 0, due BIGINT
    );
    CREATE INDEX runs_by_status ON runs (status, id);
    CREATE INDEX runs_by_agent ON runs (agent, id) WHERE agent IS NOT NULL;
    CREATE INDEX runs_by_user ON runs (user_id, id) WHERE user_id IS NOT NULL;
    CREATE INDEX runs_by_thread ON runs (thread, id) WHERE thread IS NOT NULL;
    CREATE INDEX runs_marked ON runs (thread, id) WHERE marked = 1 AND thread IS NOT NULL;
    CREATE UNIQUE INDEX runs_by_key ON runs (key) WHERE key IS NOT NULL;
    CREATE INDEX runs_that_are_changes ON runs (id) WHERE kind = 'change';
    CREATE INDEX runs_with_content ON runs (id) WHERE erased = 0 AND kind <> 'change';
    CREATE INDEX runs_unsealed ON runs (id) WHERE sealed = 0;
    CREATE INDEX runs_held ON runs (lease) WHERE holder IS NOT NULL;
    CREATE INDEX runs_due ON runs (due) WHERE due IS NOT NULL;

    CREATE TABLE calls (
        id {id} PRIMARY KEY, run {id} NOT NULL, tool TEXT NOT NULL, status TEXT NOT NULL, expires BIGINT
    ) {clustered};
    CREATE INDEX calls_by_tool ON calls (tool, id);
    CREATE INDEX calls_not_ok ON calls (status, id) WHERE status NOT IN ('ok', 'running');
    CREATE INDEX calls_expiring ON calls (expires) WHERE expires IS NOT NULL;

    CREATE TABLE tallies (
        hour BIGINT NOT NULL, name TEXT NOT NULL, measure TEXT NOT NULL,
        count BIGINT NOT NULL, total DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (hour, name, measure)
    );

    CREATE TABLE checkpoints (number INTEGER PRIMARY KEY, body TEXT NOT NULL, signature TEXT NOT NULL);

    CREATE TABLE counters (name {id} PRIMARY KEY, total TEXT NOT NULL);
    CREATE TABLE shares (
        call {id} NOT NULL, counter {id} NOT NULL, amount TEXT NOT NULL, expires BIGINT NOT NULL,
        summed INTEGER NOT NULL,
        PRIMARY KEY (call, counter)
    );
    CREATE INDEX shares_by_counter ON shares (counter, expires);

    CREATE TABLE records (
        kind {id} NOT NULL, name {id} NOT NULL, value TEXT NOT NULL, expires BIGINT,
        PRIMARY KEY (kind, name)
    );
    CREATE INDEX records_expiring ON records (expires) WHERE expires IS NOT NULL
    """,
    """
    CREATE INDEX events_started ON events (at, run, seq, tool) WHERE type = 'started';
    ALTER TABLE runs ADD COLUMN owner TEXT;
    ALTER TABLE runs ADD COLUMN user_removed INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN agent_removed INTEGER NOT NULL DEFAULT 0;
    CREATE TABLE period_totals (
        hours INTEGER NOT NULL, kind TEXT NOT NULL, slot BIGINT NOT NULL, tool TEXT NOT NULL, key TEXT NOT NULL,
        count BIGINT NOT NULL, total DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (hours, kind, slot, tool, key)
    ) {clustered};
    ALTER TABLE runs ADD COLUMN turn INTEGER;
    ALTER TABLE runs ADD COLUMN request {id};
    DROP INDEX runs_marked;
    DROP INDEX runs_by_thread;
    CREATE INDEX runs_by_thread ON runs (thread, turn) WHERE thread IS NOT NULL;
    CREATE INDEX runs_by_request ON runs (request, id) WHERE request IS NOT NULL;
    CREATE TABLE conversations (
        id {id} PRIMARY KEY, owner TEXT, agent TEXT, user_id TEXT, token TEXT, key TEXT, idle_ms BIGINT,
        turns INTEGER NOT NULL, first_turn INTEGER NOT NULL DEFAULT 1, active_at BIGINT NOT NULL,
        untrusted TEXT, paged INTEGER NOT NULL DEFAULT 0, turn_run {id}, turn_holder TEXT,
        fitted_to TEXT, kept_from INTEGER NOT NULL DEFAULT 0, whole_from INTEGER NOT NULL DEFAULT 0
    ) {clustered};
    CREATE INDEX conversations_by_user ON conversations (user_id, agent) WHERE user_id IS NOT NULL;
    CREATE INDEX conversations_by_token ON conversations (token) WHERE token IS NOT NULL;
    CREATE TABLE writes (
        call {id} PRIMARY KEY, digest {id} NOT NULL, tool TEXT NOT NULL, owner TEXT, user_id TEXT, conversation {id},
        status TEXT NOT NULL, expires BIGINT, idempotency_key TEXT NOT NULL, reported INTEGER NOT NULL DEFAULT 0,
        message TEXT, reply TEXT, turns INTEGER NOT NULL, refused_in TEXT
    ) {clustered};
    CREATE INDEX writes_unsettled ON writes (digest) WHERE status <> 'ok';
    CREATE INDEX writes_by_conversation ON writes (conversation) WHERE conversation IS NOT NULL;
    ALTER TABLE runs ADD COLUMN queue TEXT;
    CREATE INDEX runs_open ON runs (thread, turn) WHERE thread IS NOT NULL AND status IN ('running', 'paused');
    ALTER TABLE calls ADD COLUMN large INTEGER NOT NULL DEFAULT 0;
    CREATE INDEX runs_by_owner ON runs (owner, id) WHERE owner IS NOT NULL
    """,
]


def read_meta(tx: Transaction, name: str) -> str:
    """One of the store's own facts, or "" if it has none by that name."""
    rows = tx.execute("SELECT value FROM meta WHERE name = ?", (name,)).fetchall()
    return str(rows[0][0]) if rows else ""


def write_meta(tx: Transaction, name: str, value: str) -> None:
    tx.execute("INSERT INTO meta VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value", (name, value))


def format_of(driver: Driver, tx: Transaction) -> int:
    """How many migrations the store has had. One from a newer Sayso is refused before anything is written."""
    version = int(read_meta(tx, "format") or 0) if driver.has_table(tx, "meta") else 0
    if version == 0 and any(driver.has_table(tx, name) for name in re.findall(r"TABLE (\w+)", MIGRATIONS[0])):
        raise StoreError(f"The database {driver.location} holds another program's tables. Give Sayso one of its own.")
    if version > len(MIGRATIONS):
        raise StoreError(
            f"The store {driver.location} has format {version}, and this Sayso knows formats up to {len(MIGRATIONS)}. "
            "Upgrade Sayso."
        )
    return version


def migrate(driver: Driver, tx: Transaction) -> None:
    """Brings the tables up to date, inside a writing transaction."""
    found = format_of(driver, tx)
    for migration in MIGRATIONS[found:]:
        for statement in migration.format_map({"clustered": "", **driver.column_types}).split(";"):
            tx.execute(statement)
    if found == 1:
        period_totals.fill(tx)
        from sayso.store import upgrade_conversations  # it builds on modules that import this one

        upgrade_conversations.fill(tx)
    if found < 2:
        tx.execute("ALTER TABLE runs DROP COLUMN marked")  # only now that the upgrade has read it
    write_meta(tx, "format", str(len(MIGRATIONS)))
