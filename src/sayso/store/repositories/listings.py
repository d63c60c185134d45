"""Finding runs and calls, newest first. Each filter has an index, and pages go by id, so a large store is no slower."""

import re
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import product

from sayso.core.status import CallStatus, RunStatus
from sayso.core.values import call_id, call_id_prefix, first_id, now, run_id_of
from sayso.store.backends.driver import Transaction
from sayso.store.repositories import tool_names
from sayso.store.repositories.clock import safe_now

UNCERTAIN_FILTER = "uncertain"
"""In place of a status: the failed calls of the last day that may have taken effect, and are not settled."""
_IS_UNCERTAIN = "c.id IN (SELECT call FROM writes WHERE status <> 'ok' AND status = 'uncertain' AND expires > ?)"
_PAGE = 200
_ID = re.compile(r"(?:run|call)_([0-9a-f]{6,})…?")
_NOT_OK = " AND c.status NOT IN ('ok', 'running')"  # the partial index is used only with its own condition


@dataclass(frozen=True, kw_only=True)
class Filter:
    """What to list. `since` and `until` go by when the run started. `before` is the last id of the page before."""

    owner: str | None = None
    agent: str | None = None
    user: str | None = None
    tool: str | None = None
    """`source.operation`"""
    status: str | None = None
    """A run's or a call's. Runs may be listed by a call's status too: those that have such a call.
    Several statuses of calls are separated by commas."""
    search: str | None = None
    """The id of a run or a call, the start of one, or words from a tool's name."""
    since: datetime | None = None
    until: datetime | None = None
    thread: str | None = None
    present_user: bool = False
    """Leave out the runs of a user who has been removed. `present_agent` does so for an agent."""
    present_agent: bool = False
    changes: bool = False
    """List the changes to rules, settings and the like, instead of the work."""
    before: str | None = None
    limit: int = 50


def _run_columns(wanted: Filter) -> dict[str, object]:
    return {"r.owner": wanted.owner, "r.agent": wanted.agent, "r.user_id": wanted.user, "r.thread": wanted.thread}


def _not_removed(wanted: Filter) -> dict[str, object]:
    asked = {"r.user_removed = ?": wanted.present_user, "r.agent_removed = ?": wanted.present_agent}
    return {condition: 0 for condition, is_asked in asked.items() if is_asked}


def _choose_index(tx: Transaction, columns: dict[str, object]) -> tuple[str, dict[str, object]]:
    """Returns the column whose value is rarest, and conditions that make the database use only that column's index."""
    used = {column: value for column, value in columns.items() if value is not None}

    def page_end(column: str) -> str:
        """Returns the id at the end of one page of this column's value. The rarer the value, the lower the id."""
        table, more = "calls c" if column[0] == "c" else "runs r", _NOT_OK if column == "c.status" else ""
        query = f"SELECT id FROM {table} WHERE {column} = ?{more} ORDER BY id DESC LIMIT 1 OFFSET {_PAGE}"
        return "".join(found.partition("_")[2] for (found,) in tx.execute(query, (used[column],)).fetchall())

    leader = min(used, key=page_end) if len(used) > 1 else next(iter(used), "")
    return leader, {f"{column} = ?" if column == leader else f"{column} || '' = ?": used[column] for column in used}


def _searched_id(wanted: Filter) -> str:
    """Returns the digits of the id that is searched for, or "" if the search is not for an id."""
    found = _ID.fullmatch((wanted.search or "").strip().lower())
    return found[1] if found else ""


def _searched_words(wanted: Filter) -> str | None:
    return None if _searched_id(wanted) else wanted.search


def _id_range(wanted: Filter) -> tuple[str, str]:
    """Returns the range of run ids that the period and the search allow. The second id is past its end."""
    since, until = (at and first_id("run", max(0, round(at.timestamp() * 1000))) for at in (wanted.since, wanted.until))
    prefix = run_id_of(f"call_{_searched_id(wanted)}")
    return max(since or prefix, prefix), min(until or "run_~", prefix + "~")


def _select(tx: Transaction, query: str, conditions: dict[str, object], order: str, limit: int) -> list[str]:
    used = {condition: value for condition, value in conditions.items() if value is not None}
    rows = tx.execute(f"{query} AND {' AND '.join(used)} ORDER BY {order} DESC LIMIT ?", (*used.values(), limit))
    return [found for (found,) in rows.fetchall()]


def call_status(word: str) -> str:
    """Returns the stored spelling of a status to list calls by. Raises ConfigError."""
    return UNCERTAIN_FILTER if word.strip().lower() == UNCERTAIN_FILTER else str(CallStatus(word))


def calls(tx: Transaction, wanted: Filter) -> list[str]:
    """Returns the ids of the calls that match."""
    first, past = map(call_id_prefix, _id_range(wanted))
    prefix = f"call_{_searched_id(wanted)}"
    first, past = max(first, prefix), min(past, prefix + "~")
    statuses = set(map(call_status, wanted.status.split(","))) if wanted.status else {""}
    found: list[str] = []
    for tool, status in product(tool_names.matching(tx, wanted.tool, _searched_words(wanted)), statuses):
        found += _calls_between(tx, replace(wanted, tool=tool, status=status), first, past)
        found = sorted(set(found), reverse=True)[: wanted.limit]
        if found and len(found) == wanted.limit:
            first = found[-1]  # the page is full, so older calls need not be looked at
    return found


def _calls_between(tx: Transaction, wanted: Filter, first: str, past: str) -> list[str]:
    """Returns the calls in a range of ids, for at most one tool and one status."""
    status = "failed" if wanted.status == UNCERTAIN_FILTER else wanted.status
    indexed = {"r.status": status} if status == "running" else {} if status == "ok" else {"c.status": status or None}
    leader, conditions = _choose_index(tx, {"c.tool": wanted.tool, **indexed, **_run_columns(wanted)})
    conditions |= _not_removed(wanted) | {
        "c.id >= ?": first,
        "c.id < ?": min(past, wanted.before or past),
        "c.status || '' = ?": status or None,
        _IS_UNCERTAIN: now() if wanted.status == UNCERTAIN_FILTER else None,
    }
    query, order = "SELECT c.id FROM calls c CROSS JOIN runs r WHERE r.id = c.run", "c.id"
    if leader == "c.status":
        query += _NOT_OK
    if leader.startswith("r."):
        prefix = "'call_' || substr(r.id, 5)"
        query = f"SELECT c.id FROM runs r CROSS JOIN calls c WHERE c.id > {prefix} AND c.id < {prefix} || '~'"
        conditions |= {"r.id >= ?": run_id_of(first), "r.id <= ?": run_id_of(min(past, wanted.before or past))}
        order = "r.id DESC, c.id"
    return _select(tx, query, conditions, order, wanted.limit)


def runs(tx: Transaction, wanted: Filter) -> list[str]:
    """Returns the ids of the runs that match."""
    of_calls = wanted.status is not None and not _is_run_status(wanted.status)
    status = None if of_calls or not wanted.status else str(RunStatus(wanted.status))
    if wanted.tool or of_calls or _searched_words(wanted):
        return _runs_by_calls(tx, wanted, wanted.status if of_calls else None, status)
    first, past = _id_range(wanted)
    _, conditions = _choose_index(tx, {"r.status": status, **_run_columns(wanted)})
    conditions |= _not_removed(wanted) | {"r.id >= ?": first, "r.id < ?": min(past, wanted.before or past)}
    query = f"SELECT r.id FROM runs r WHERE r.kind {'=' if wanted.changes else '<>'} 'change'"
    return _select(tx, query, conditions, "r.id", wanted.limit)


def _is_run_status(word: str) -> bool:
    if "," in word or word.strip().lower() == UNCERTAIN_FILTER:
        return False
    return word.strip().lower() in list(RunStatus) or word.strip().lower() not in list(CallStatus)


def _runs_by_calls(tx: Transaction, wanted: Filter, of_call: str | None, run_status: str | None) -> list[str]:
    found: list[str] = []
    before = wanted.before
    while len(found) < wanted.limit:
        page = calls(tx, replace(wanted, status=of_call, before=before and call_id(before, 0), limit=_PAGE))
        if not page:
            break
        for before in dict.fromkeys(map(run_id_of, page)):
            if (
                not run_status
                or tx.execute("SELECT 1 FROM runs WHERE id = ? AND status = ?", (before, run_status)).fetchall()
            ):
                found.append(before)
    return found[: wanted.limit]


def expired(tx: Transaction, limit: int = 500) -> list[str]:
    """Returns the pending calls that have expired, by the safe time of `clock`."""
    rows = tx.execute("SELECT id FROM calls WHERE expires <= ? LIMIT ?", (safe_now(tx), limit))
    return [call for (call,) in rows.fetchall()]


def count_waiting_calls(tx: Transaction, status: str) -> int:
    """Returns the number of calls with this status, which is `pending` or `unknown`."""
    return int(tx.execute(f"SELECT count(*) FROM calls c WHERE c.status = ?{_NOT_OK}", (status,)).fetchall()[0][0])


def count_running_runs(tx: Transaction) -> int:
    return int(tx.execute("SELECT count(*) FROM runs WHERE status = 'running'").fetchall()[0][0])
