"""Advancing queued runs: in the server's process on SQLite, and in workers on PostgreSQL."""

from sayso.workers.serving import Background, background, work

__all__ = ["Background", "background", "work"]
