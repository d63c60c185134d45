"""Starting a run at most once for a key, however many processes try at the same time."""

from collections.abc import Awaitable, Callable
from functools import partial

from sayso.core.errors import Conflict
from sayso.core.json import fingerprint
from sayso.core.values import Caller
from sayso.store import Journal, Store
from sayso.store.repositories import worklog


def run_key(caller: Caller, kind: str, key: str | None) -> str | None:
    """Return the stored form of a caller's key. It includes the caller, so no key reaches or blocks another's run."""
    return None if key is None else fingerprint(kind, caller.owner, caller.agent, caller.user, caller.token, key)


async def start_once(
    store: Store, key: str | None, new_run: Callable[..., Journal], begin: Callable[[Journal], Awaitable[object]]
) -> tuple[Journal, bool]:
    """Return the journal of the run with this key, and whether the run is new. A new run is first passed to `begin`.

    `new_run` is `Journal.start` with every argument bound but the key. An existing run is opened without its lease.
    """
    while not (existing := key and await store.aread(partial(worklog.find, key=key))):
        journal = new_run(key=key)
        try:
            await begin(journal)
        except Conflict:
            if journal.seq:  # the run was stored, so the conflict is not about its key
                raise
        else:
            return journal, True
    return await Journal.open(store, existing), False
