"""Removing content from the worklog. The worklog still verifies afterwards, and records which runs were erased."""

import time

from sayso.core.errors import StoreError
from sayso.core.events import Changed
from sayso.core.values import first_id, new_id, now
from sayso.store import locks
from sayso.store.backends.driver import Transaction
from sayso.store.base import BATCH_PAUSE, BaseStore
from sayso.store.repositories import a2a_tasks, conversations, meta, user_cache, writes

ERASURE = "erasure"
"""The `what` of the change that records an erasure."""
_ENDED = "erased = 0 AND kind <> 'change' AND status NOT IN ('running', 'paused')"
_OF_USER = "user_id = ? AND coalesce(owner, '') = ?"
_AT_ONCE = 500
_ONE_ERASURE_AT_A_TIME = locks.named("erasure", "")
PURGE_WAIT = 120.0
"""Seconds that an erasure waits for readers, such as an export, that began before it."""


def owners_of(tx: Transaction, user: str) -> list[str]:
    """Returns the owners under which a user's name is stored. `""` stands for no owner."""
    query = "SELECT owner FROM runs WHERE user_id = ? UNION SELECT owner FROM writes WHERE user_id = ?"
    return sorted({owner or "" for (owner,) in tx.execute(query, (user, user)).fetchall()})


def open_runs_of(tx: Transaction, owner: str, user: str) -> list[str]:
    query = f"SELECT id FROM runs WHERE {_OF_USER} AND status IN ('running', 'paused') ORDER BY id"
    return [run for (run,) in tx.execute(query, (user, owner)).fetchall()]


def erase_user(store: BaseStore, owner: str, user: str, by: str) -> int:
    """Erases the user's ended runs, cached results and the hashes of their writes. Returns how many runs."""
    with store.db.transaction() as tx:
        user_cache.delete_results(tx, user)
        writes.erase(tx, owner, user)
        request_purge(tx)
    erased = _erase(store, _OF_USER, (user, owner), "a user's runs", by)
    _await_purge(store)
    return erased


def erase_older(store: BaseStore, seconds: float, by: str) -> int:
    """Erases the ended runs in which nothing has happened for this long. Returns how many."""
    erased = apply_retention(store, now() - round(seconds * 1000), by)
    _await_purge(store)
    return erased


def apply_retention(store: BaseStore, cutoff: int, by: str = "retention") -> int:
    """Erases the ended runs whose last event is from before `cutoff`. It leaves the purge to its caller."""
    cutoff = max(0, cutoff)
    is_old = "id < ? AND (SELECT at FROM events WHERE run = runs.id AND seq = runs.seq) < ?"
    return _erase(store, is_old, (first_id("run", cutoff), cutoff), "runs past retention", by)


def request_purge(tx: Transaction) -> None:
    """Records that the database's files may still hold removed content. Call it in the transaction that removes it."""
    meta.write(tx, "purge", new_id("purge"))


def purge(store: BaseStore) -> bool:
    """Has the database drop removed content from its files. Returns False while a reader could still see it."""
    if not (request := store.db.read(lambda tx: meta.read(tx, "purge"))):
        return True
    with store.db.connection("written") as tx:
        if not store.db.driver.purge(tx):
            return False
    store.db.write_here(lambda tx: meta.delete_if(tx, "purge", request), locks=[])
    return True


def _await_purge(store: BaseStore) -> None:
    """Tries to purge for up to PURGE_WAIT seconds. It holds no lock between attempts, so others write meanwhile."""
    deadline = time.monotonic() + PURGE_WAIT
    while not purge(store):
        if time.monotonic() > deadline:
            raise StoreError(
                f"The erasure is recorded, but an export, a check or a backup that began before it is still reading "
                f"{store.location}, so the content is still there. Erase again once that has ended."
            )
        time.sleep(0.05)


def _erase(store: BaseStore, condition: str, values: tuple[object, ...], name: str, by: str) -> int:
    """Erases the ended runs that meet an SQL condition. `name` says in the worklog which runs they were."""
    query = f"SELECT id, thread FROM runs WHERE {_ENDED} AND {condition}"

    def erase_batch(tx: Transaction) -> tuple[int, bool]:
        """Returns how many runs were erased, and whether more may be left."""
        if not (found := dict(tx.execute(f"{query} LIMIT {_AT_ONCE}", values).fetchall())):
            return 0, False
        tx.lock(*map(locks.run, found), *map(locks.conversation, filter(None, found.values())))
        # Asked again under the locks, as a failed run may just have been resumed.
        still = tx.execute(f"{query} AND id IN ({', '.join('?' * len(found))})", (*values, *found)).fetchall()
        if runs := [run for run, _ in still]:
            _erase_runs(store, tx, runs)
            conversations.forget_erased(tx, {conversation for _, conversation in still if conversation})
            store.log(tx, [Changed(what=ERASURE, name=name, by=by, value=runs)])
        return len(runs), len(found) == _AT_ONCE

    erased, more = 0, True
    while more:
        count, more = store.db.write_here(erase_batch, [_ONE_ERASURE_AT_A_TIME])
        erased += count
        time.sleep(BATCH_PAUSE if more else 0)
    return erased


def _erase_runs(store: BaseStore, tx: Transaction, runs: list[str]) -> None:
    rows = [(run,) for run in sorted(runs)]  # the order in which a checkpoint updates them
    tx.executemany("UPDATE events SET data = NULL WHERE run = ?", rows)
    # Without its lease, a process that is just resuming a failed run can add nothing to that run.
    cleared = "user_id = NULL, thread = NULL, request = NULL, holder = NULL"
    tx.executemany(f"UPDATE runs SET erased = 1, {cleared} WHERE id = ?", rows)
    user_cache.delete_responses_about(tx, store.key(tx), set(runs))
    a2a_tasks.delete(tx, runs)
    request_purge(tx)
