"""New tables for which calls retry which, and for the bookkeeping of limits' counters."""

from sayso.store.migrations.steps import Step

_TABLES = """
    CREATE TABLE retries (attempt {id} NOT NULL, call {id} NOT NULL, PRIMARY KEY (attempt, call)) {clustered};
    CREATE TABLE reused_keys (key {id} NOT NULL, call {id} NOT NULL, PRIMARY KEY (key, call)) {clustered};
    CREATE TABLE unconfirmed_reservations (call {id} PRIMARY KEY) {clustered};
    CREATE TABLE counted_limits (
        name {id} PRIMARY KEY, counted_until BIGINT NOT NULL, expires BIGINT NOT NULL
    ) {clustered}
"""

STEPS: tuple[Step, ...] = (_TABLES,)
