"""What the server kept in `records`: the webhook's deliveries, A2A's tasks, and the latest check of the worklog."""

from sayso.core.json import loads
from sayso.store.backends.driver import Transaction
from sayso.store.migrations.steps import Step

_TABLES = """
    CREATE TABLE deliveries (
        id {id} PRIMARY KEY, attempts INTEGER NOT NULL, delivered INTEGER NOT NULL, expires BIGINT NOT NULL
    ) {clustered};
    CREATE INDEX deliveries_expiring ON deliveries (expires);
    CREATE TABLE delivery_delays (
        call {id} NOT NULL, seq INTEGER NOT NULL, expires BIGINT NOT NULL,
        PRIMARY KEY (call, seq)
    ) {clustered};
    CREATE INDEX delivery_delays_expiring ON delivery_delays (expires);
    CREATE TABLE a2a_tasks (run {id} PRIMARY KEY, client {id} NOT NULL, context {id} NOT NULL) {clustered};
    CREATE INDEX a2a_tasks_by_client ON a2a_tasks (client, context)
"""
_IS_TASK = "substr(kind, 1, 4) = 'a2a-' AND kind <> 'a2a-answer'"
# A task's record had its client in the kind, and its context as a JSON string.
_MOVE = f"""
    INSERT INTO a2a_tasks SELECT name, substr(kind, 5), replace(value, '"', '') FROM records
        WHERE {_IS_TASK} AND EXISTS (SELECT 1 FROM runs WHERE id = name AND erased = 0);
    INSERT INTO meta SELECT kind, value FROM records WHERE kind = 'verification';
    DELETE FROM records WHERE kind IN ('webhook', 'verification') OR {_IS_TASK}
"""


def _move_deliveries(tx: Transaction) -> None:
    """A record was named either `CALL SEQ`, for a delay, or after a message, with its attempts or "delivered"."""
    for name, value, expires in tx.execute(
        "SELECT name, value, expires FROM records WHERE kind = 'webhook'"
    ).fetchall():
        call, _, seq = name.partition(" ")
        if seq:
            tx.execute("INSERT INTO delivery_delays VALUES (?, ?, ?)", (call, int(seq), expires))
        else:
            attempts, delivered = (1, 1) if loads(value) == "delivered" else (loads(value), 0)
            tx.execute("INSERT INTO deliveries VALUES (?, ?, ?, ?)", (name, attempts, delivered, expires))


STEPS: tuple[Step, ...] = (_TABLES, _move_deliveries, _MOVE)
