"""Removing content from the worklog, in a way that it still verifies and says what was removed."""

from typing import TYPE_CHECKING

from sayso.core.events import Changed
from sayso.core.json import fingerprint
from sayso.core.values import first_id, now

if TYPE_CHECKING:
    from sayso.store.store import Store

ERASURE = "erasure"
_ENDED = "erased = 0 AND kind <> 'change' AND status NOT IN ('running', 'paused')"
_AT_ONCE = 500


def cache_name(user: str | None, *parts: object) -> str:
    """The name of a cached value. It starts with the user's mark, by which an erasure finds it."""
    return fingerprint(user) + fingerprint(*parts)


def erase_user(store: "Store", user: str, by: str) -> int:
    """Erases the user's ended runs and cached results. Returns how many runs."""
    with store.db.transaction() as sql:
        mark = fingerprint(user)
        sql.execute("DELETE FROM records WHERE kind = 'cache' AND name >= ? AND name < ?", (mark, mark + "~"))
    erased = _erase(store, "user_id = ?", (user,), "a user's runs", by)
    store.db.read(store.db.driver.purge)
    return erased


def erase_older(store: "Store", seconds: float, by: str, as_of: int | None = None) -> int:
    """Erases the ended runs in which nothing has happened for this long before `as_of`, or now. Returns how many."""
    cutoff = max(0, (as_of or now()) - round(seconds * 1000))
    quiet = "id < ? AND (SELECT at FROM events WHERE run = runs.id AND seq = runs.seq) < ?"
    if erased := _erase(store, quiet, (first_id("run", cutoff), cutoff), "runs past retention", by):
        store.db.read(store.db.driver.purge)
    return erased


def _erase(store: "Store", condition: str, values: tuple[object, ...], name: str, by: str) -> int:
    erased = 0
    while True:
        with store.db.transaction() as sql:
            runs = sql.execute(
                f"SELECT id FROM runs WHERE {_ENDED} AND {condition} LIMIT {_AT_ONCE}", values
            ).fetchall()
            if runs:
                sql.executemany("UPDATE events SET data = NULL WHERE run = ?", runs)
                sql.executemany("UPDATE runs SET erased = 1, user_id = NULL, thread = NULL WHERE id = ?", runs)
                store.log(sql, [Changed(what=ERASURE, name=name, by=by, value=[run for (run,) in runs])])
        erased += len(runs)
        if len(runs) < _AT_ONCE:
            return erased
