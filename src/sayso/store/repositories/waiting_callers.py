"""Whether a caller has a call to a source that has yet to run, in any process."""

from sayso.core.json import loads
from sayso.core.values import Caller
from sayso.store.backends.driver import Transaction

_STARTS = (
    "SELECT e.data FROM calls c CROSS JOIN runs r CROSS JOIN events e"
    " WHERE c.status NOT IN ('ok', 'running') AND c.status IN ('pending', 'queued') AND substr(c.tool, 1, ?) = ?"
    " AND r.id = c.run AND coalesce(r.user_id, '') = ? AND e.run = r.id AND e.seq = 1 AND e.data IS NOT NULL"
)


def has_waiting_call(tx: Transaction, caller: Caller, source: str) -> bool:
    """True if a call of the same owner and user, or with no user of the same token, is pending or queued."""
    for (data,) in tx.execute(_STARTS, (len(source) + 1, f"{source}.", caller.user or "")).fetchall():
        other = loads(data).get("caller", {})
        if other.get("owner") == caller.owner and (caller.user or other.get("token") == caller.token):
            return True
    return False
