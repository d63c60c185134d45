"""New columns and indexes of the worklog, and the totals that the Overview shows."""

from sayso.store.migrations.steps import Step
from sayso.store.repositories import period_totals

_TABLES = """
    CREATE INDEX events_started ON events (at, run, seq, tool) WHERE type = 'started';
    ALTER TABLE runs ADD COLUMN owner TEXT;
    ALTER TABLE runs ADD COLUMN user_removed INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN agent_removed INTEGER NOT NULL DEFAULT 0;
    CREATE INDEX runs_by_owner ON runs (owner, id) WHERE owner IS NOT NULL;
    ALTER TABLE calls ADD COLUMN large INTEGER NOT NULL DEFAULT 0;
    CREATE TABLE period_totals (
        hours INTEGER NOT NULL, kind TEXT NOT NULL, slot BIGINT NOT NULL, tool TEXT NOT NULL, key TEXT NOT NULL,
        count BIGINT NOT NULL, total DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (hours, kind, slot, tool, key)
    ) {clustered}
"""
# Format 1 signed no columns of `runs`, so every run needs a new checkpoint.
_UNSEAL = "UPDATE runs SET sealed = 0"

# The totals are filled by the present code, because later events are subtracted from them by that code.
STEPS: tuple[Step, ...] = (_TABLES, period_totals.fill, _UNSEAL)
