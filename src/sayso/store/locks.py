"""The locks that keep concurrent writing transactions apart.

By default a writing transaction runs **alone**: no other writer, in any process, runs beside it. Code that reads and
then writes is correct with no more thought. That is the lock for configuration and accounts, and it is why a change
that has committed holds for every call that starts after it.

    store.write(change_a_rule)

On PostgreSQL, every other writer waits meanwhile. So work that happens for each call or request names what it reads and
then writes, and runs beside all transactions that name other things:

    store.write(claim, locks=[locks.named("idempotency key", key)])
    store.write(save_cached_result, locks=[])  # it decides nothing from what it reads

Such a transaction still never overlaps one that runs alone. It may be undone and done again, so it must have no effect
outside the store. Insert with `ON CONFLICT` where two transactions without a common lock may add the same row.

Locks are held until the transaction ends. Those that it begins with are taken in the order of `Rank` and then by name,
so they cannot deadlock. `tx.lock` adds a lock whose name comes from a read; if that causes a deadlock, the work is done
again. PostgreSQL also locks each row that is updated, so update several rows of `runs` in the order of their ids.

On SQLite writers take turns anyway, and locks cost nothing.
"""

from enum import IntEnum
from typing import NamedTuple


class Rank(IntEnum):
    """The order in which locks are taken."""

    NAMED = 1
    RUN = 2
    CONVERSATION = 3
    WRITE = 4
    COUNTER = 5
    CHECKPOINTS = 6


class Lock(NamedTuple):
    """One thing that only one transaction at a time may work on."""

    rank: Rank
    name: str


CHECKPOINTS = Lock(Rank.CHECKPOINTS, "")
"""The chain of checkpoints, and the totals that are added up with them."""


def named(kind: str, name: str) -> Lock:
    """The lock for anything that has none below, such as one webhook delivery or one idempotency key."""
    return Lock(Rank.NAMED, f"{kind} {name}")


def run(run_id: str) -> Lock:
    """The lock for a run's events and its lease."""
    return Lock(Rank.RUN, run_id)


def conversation(conversation_id: str) -> Lock:
    """The lock for a conversation's order of runs, its turn, its taint and its record of writes."""
    return Lock(Rank.CONVERSATION, conversation_id)


def write(digest: str) -> Lock:
    """The lock for starting any of the equal writes that have this digest."""
    return Lock(Rank.WRITE, digest)


def counter(name: str) -> Lock:
    """The lock for a limit's counter and its reservations."""
    return Lock(Rank.COUNTER, name)
