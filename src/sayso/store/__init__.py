"""The database: the worklog and its seals, limits' counters, configuration and accounts."""

from sayso.store.backends.driver import Transaction
from sayso.store.journal import Journal
from sayso.store.store import Store

__all__ = ["Journal", "Store", "Transaction"]
