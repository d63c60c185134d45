"""The database: the worklog and its seals, limits' counters, and records such as rules and secrets."""

from sayso.store.journal import Journal
from sayso.store.records import Change
from sayso.store.store import Store

__all__ = ["Change", "Journal", "Store"]
