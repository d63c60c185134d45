"""Which runs belong to a user or an agent that was removed. Whoever takes the name later has no claim to them."""

from dataclasses import replace
from typing import Literal

from sayso.core.json import loads
from sayso.core.state import RunState
from sayso.core.values import Caller
from sayso.store.backends.driver import Transaction
from sayso.store.repositories import worklog

Party = Literal["user", "agent"]
_NAME_COLUMN: dict[Party, str] = {"user": "user_id", "agent": "agent"}


def detach_runs(tx: Transaction, party: Party, name: str) -> None:
    """Flags all runs of this name as a removed user's or agent's, and frees their idempotency keys."""
    changes = f"{party}_removed = 1, key = NULL, sealed = 0"  # the next checkpoint signs the flag
    tx.execute(f"UPDATE runs SET {changes} WHERE {_NAME_COLUMN[party]} = ? AND {party}_removed = 0", (name,))


def open_runs(tx: Transaction, party: Party, name: str) -> list[str]:
    """Returns the ids of this name's runs that can still be resumed, oldest first."""
    return worklog.open_runs(tx, f"{_NAME_COLUMN[party]} = ?", (name,))


def abandoned_runs(tx: Transaction) -> list[str]:
    """Returns the open runs of removed users and agents that no process is advancing."""
    return worklog.open_runs(tx, "status <> 'failed' AND holder IS NULL AND (user_removed = 1 OR agent_removed = 1)")


def present_caller(tx: Transaction, state: RunState) -> Caller:
    """Returns the run's caller, with None in place of a user or an agent that has been removed since."""
    caller = state.start.caller
    rows = tx.execute("SELECT user_removed, agent_removed FROM runs WHERE id = ?", (state.id,)).fetchall()
    user_removed, agent_removed = rows[0] if rows else (True, True)
    return replace(caller, user=None if user_removed else caller.user, agent=None if agent_removed else caller.agent)


def caller_is_gone(tx: Transaction, run: str) -> bool:
    """True if the run was erased or its user was removed. For a run with no user, the agent counts instead."""
    gone = "erased = 1 OR user_removed = 1 OR (user_id IS NULL AND agent_removed = 1)"
    return not tx.execute(f"SELECT 1 FROM runs WHERE id = ? AND NOT ({gone})", (run,)).fetchall()


def has_runs(tx: Transaction, agent: str) -> bool:
    """True if an agent of this name has runs and has not been removed. The agent may be declared in code."""
    return bool(tx.execute("SELECT 1 FROM runs WHERE agent = ? AND agent_removed = 0 LIMIT 1", (agent,)).fetchall())


def agents_with_runs(tx: Transaction) -> list[str]:
    """Returns the names for which `has_runs` is true. It skips through the index, one lookup for each name."""
    names = [""]
    while following := tx.execute("SELECT min(agent) FROM runs WHERE agent > ?", (names[-1],)).fetchall()[0][0]:
        names.append(following)
    return [name for name in names[1:] if has_runs(tx, name)]


def was_removed(tx: Transaction, party: Party, name: str) -> bool:
    """True if the worklog says that a user or an agent of this name was ever removed."""
    rows = tx.execute(
        "SELECT e.data FROM runs r CROSS JOIN events e WHERE r.kind = 'change' AND e.run = r.id AND e.data LIKE ?",
        ('%"removed":true%',),
    )
    changes = (loads(data) for (data,) in rows.fetchall())
    return any((each.get("what"), each.get("name"), each.get("removed")) == (party, name, True) for each in changes)
