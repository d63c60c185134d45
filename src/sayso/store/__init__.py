"""The database: the worklog and its checkpoints, limits' counters, configuration and accounts.

Code outside this package writes no SQL. It gives functions of `repositories` to `Store.read` and `Store.write`.
"""

from sayso.store.backends.driver import Transaction
from sayso.store.journal import Journal
from sayso.store.store import Store

__all__ = ["Journal", "Store", "Transaction"]
