"""What the earlier calls of a framework's conversation mean for its next one. Each of them is a run of its own."""

from sayso.core.events import Marked
from sayso.store import worklog
from sayso.store.driver import Sql
from sayso.store.entries import fold


def untrusted(sql: Sql, thread: str) -> str | None:
    """The untrusted content that the conversation has read. Calls overlap and pause, so the latest does not tell."""
    query = "SELECT r.id FROM runs r CROSS JOIN events e WHERE r.thread = ? AND e.run = r.id AND e.type = ?"
    for (run,) in sql.execute(query, (thread, Marked.kind)).fetchall():
        if read := fold(worklog.entries(sql, run)).untrusted:
            return read
    return None


def is_doubted(sql: Sql, thread: str, tool: str) -> bool:
    """Whether a call of the tool may have taken effect without succeeding, and none was approved since."""
    prefix = "'call_' || substr(r.id, 5)"
    query = f"""
        SELECT r.id FROM runs r CROSS JOIN calls c
        WHERE r.thread = ? AND c.id > {prefix} AND c.id < {prefix} || '~' AND c.tool = ?
        AND (c.status IN ('failed', 'unknown') OR EXISTS (SELECT 1 FROM events e WHERE e.run = r.id AND e.type = ?))
        ORDER BY r.id DESC
    """
    for (run,) in sql.execute(query, (thread, tool, Marked.kind)).fetchall():
        state = fold(worklog.entries(sql, run))
        if tool in state.in_doubt or any(call.approval and call.started for call in state.turn):
            return tool in state.in_doubt
    return False


def users(sql: Sql, thread: str) -> list[str | None]:
    """Everyone for whom a call was made in the conversation."""
    return [user for (user,) in sql.execute("SELECT DISTINCT user_id FROM runs WHERE thread = ?", (thread,)).fetchall()]
