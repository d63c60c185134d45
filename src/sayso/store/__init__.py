"""The database: the worklog and its seals, limits' counters, and records such as rules and secrets."""

from sayso.store.backends.driver import Transaction
from sayso.store.journal import Journal
from sayso.store.repositories.records import Change
from sayso.store.store import Store

__all__ = ["Change", "Journal", "Store", "Transaction"]
