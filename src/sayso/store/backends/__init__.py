"""SQLite and PostgreSQL: connections, locks and commits."""
