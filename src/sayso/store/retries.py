"""Which calls retry which. A retry is a write that was held because an equal one may have taken effect.

The first call can still be settled, and run again, while its retries wait. All of them ask for the same thing, so once
one has succeeded, no other runs until an approver has been shown that.
"""

from collections.abc import Collection

from sayso.store import records
from sayso.store.driver import Sql

_KIND = "retries"
_UNDER_KEY = "retries under key"


def add(sql: Sql, call: str, attempts: Collection[str]) -> None:
    """Records that a call retries these earlier ones."""
    for attempt in attempts:
        if call not in (retries := _retries_of(sql, attempt)):
            records.write(sql, None, _KIND, attempt, [*retries, call])


def add_under_key(sql: Sql, call: str, key: str) -> None:
    """Records that a call starts with the idempotency key of an earlier one."""
    records.write(sql, None, _UNDER_KEY, key, sorted({*under_key(sql, key), call}))


def under_key(sql: Sql, key: str) -> list[str]:
    """The later calls that were given this call's id as their idempotency key."""
    return list(records.read(sql, None, _UNDER_KEY, key).get(key, ()))


def succeeded(sql: Sql, call: str, attempts: Collection[str]) -> str | None:
    """The latest call but this one to have succeeded, among these attempts and their retries."""
    related = {*attempts, *(retry for attempt in attempts for retry in _retries_of(sql, attempt))} - {call}
    query = "SELECT 1 FROM calls WHERE id = ? AND status = 'ok'"
    return next((each for each in sorted(related, reverse=True) if sql.execute(query, (each,)).fetchall()), None)


def _retries_of(sql: Sql, attempt: str) -> list[str]:
    return list(records.read(sql, None, _KIND, attempt).get(attempt, ()))
