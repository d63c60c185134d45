"""Users and tokens move from `records` to tables of their own."""

from sayso.core.json import dumps, loads
from sayso.store.backends.driver import Transaction
from sayso.store.migrations.steps import Step

_TABLES = """
    CREATE TABLE users (
        name {id} PRIMARY KEY, tier TEXT NOT NULL, admin INTEGER NOT NULL, agents TEXT NOT NULL,
        password_hash TEXT NOT NULL
    ) {clustered};
    CREATE TABLE tokens (
        id {id} PRIMARY KEY, name {id} NOT NULL UNIQUE, scope TEXT NOT NULL, agent TEXT, user_id TEXT,
        any_user INTEGER NOT NULL, created_at BIGINT NOT NULL, created_by TEXT NOT NULL, expires_at BIGINT,
        digest TEXT NOT NULL
    ) {clustered}
"""


def _move_users(tx: Transaction) -> None:
    for name, value in tx.execute("SELECT name, value FROM records WHERE kind = 'user'").fetchall():
        user = loads(value)
        row = (name, user["tier"], int(user["admin"]), dumps(user["agents"]), user["password"])
        tx.execute("INSERT INTO users VALUES (?, ?, ?, ?, ?)", row)


def _move_tokens(tx: Transaction) -> None:
    fields = ("id", "name", "scope", "agent", "user", "any_user", "created_at", "created_by", "expires_at", "digest")
    for (value,) in tx.execute("SELECT value FROM records WHERE kind = 'token'").fetchall():
        token = loads(value)
        token |= {"any_user": int(token["any_user"]), "expires_at": token["expires_at"] or None}
        tx.execute("INSERT INTO tokens VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", [token[name] for name in fields])


STEPS: tuple[Step, ...] = (_TABLES, _move_users, _move_tokens, "DELETE FROM records WHERE kind IN ('user', 'token')")
