"""How runs become Procrastinate's jobs, on PostgreSQL.

A trigger queues a run in the very transaction that makes it due. So no decision is lost on its way to the queue, and
a process that decides needs to know nothing of the queue. A job is only a hint: the lease says who advances a run.
"""

from collections.abc import Sequence

from sayso.store.backends.driver import Transaction
from sayso.store.repositories import meta, worklog

QUEUE = "sayso"
ADVANCE = "sayso.advance"
HEARTBEAT = 2.0
SILENT_AFTER = 10
"""Seconds without a heartbeat after which a worker does not count as alive."""
_SWEPT_AT_ONCE = 1000

_VERSION = "1"
# A time that is nearly now is no reason to wait, since processes know the database's time only roughly.
_TRIGGER = f"""
CREATE OR REPLACE FUNCTION sayso_queue(run text, due bigint, urgency integer) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO procrastinate_jobs (queue_name, task_name, priority, queueing_lock, args, scheduled_at)
    VALUES (
        '{QUEUE}', '{ADVANCE}', urgency, run, jsonb_build_object('run_id', run),
        CASE WHEN to_timestamp(due / 1000.0) > clock_timestamp() + '2s' THEN to_timestamp(due / 1000.0) END
    )
    ON CONFLICT (queueing_lock) WHERE status = 'todo' DO UPDATE SET scheduled_at = excluded.scheduled_at;
END $$;
CREATE OR REPLACE FUNCTION sayso_queue_due() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    PERFORM sayso_queue(NEW.id, NEW.due, 0);
    RETURN NULL;
END $$;
CREATE OR REPLACE TRIGGER sayso_queue_due AFTER UPDATE OF due, holder ON runs
    FOR EACH ROW WHEN (NEW.due IS NOT NULL AND NEW.holder IS NULL) EXECUTE FUNCTION sayso_queue_due()
"""


def install(tx: Transaction, schema: str) -> None:
    """Adds Procrastinate's `schema` and the trigger, unless they are there. The transaction must run alone."""
    has_schema = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'procrastinate_jobs'"
    if not tx.execute(has_schema).fetchall():
        tx.execute(schema)
    if not is_installed(tx):
        tx.execute(_TRIGGER)
        meta.write(tx, "queue", _VERSION)


def is_installed(tx: Transaction) -> bool:
    return meta.read(tx, "queue") == _VERSION


def without_job(tx: Transaction) -> list[str]:
    """Returns the runs that can be resumed, and have neither a lease holder nor a waiting job."""
    if not (due := worklog.due(tx, _SWEPT_AT_ONCE)):
        return []
    query = "SELECT queueing_lock FROM procrastinate_jobs WHERE status = 'todo' AND queueing_lock = ANY (?)"
    queued = {run for (run,) in tx.execute(query, (due,))}
    return [run for run in due if run not in queued]


def requeue(tx: Transaction, runs: Sequence[str]) -> None:
    """Queues runs ahead of the others, since these have waited already."""
    tx.executemany("SELECT sayso_queue(?, 0, 1)", [(run,) for run in runs])


def workers_alive(tx: Transaction) -> int:
    query = f"SELECT count(*) FROM procrastinate_workers WHERE last_heartbeat > now() - interval '{SILENT_AFTER}s'"
    return int(tx.execute(query).fetchone()[0])
