"""Refusing a connection pooler that does not give each client a PostgreSQL session of its own."""

import os
from collections.abc import Callable
from typing import Any

import psycopg

from sayso.core.errors import StoreError

NOTICE_SECONDS = 3.0


def require_own_session(
    connection: psycopg.Connection[Any], connect: Callable[[], psycopg.Connection[Any]], location: str
) -> None:
    """Raises StoreError unless an idle connection receives notifications, which shows that it keeps its session.

    Call it before any session setting is made: a pooler in transaction mode would hand those on to other clients.
    """
    if connection.execute("SELECT pg_backend_pid()").fetchall() == [(connection.info.backend_pid,)]:
        return  # a pooler would have announced a made-up process id, so this connection is direct
    channel = f"sayso_probe_{os.urandom(8).hex()}"
    connection.execute(f"LISTEN {channel}")
    with connect() as other:
        other.execute(f"NOTIFY {channel}")
    received = list(connection.notifies(timeout=NOTICE_SECONDS, stop_after=1))
    connection.execute(f"UNLISTEN {channel}")
    if not received:
        raise StoreError(
            f"The store {location} is behind a pooler in transaction or statement mode, which drops the notifications "
            "and settings that Sayso needs. Connect directly, or give this database `pool_mode = session`."
        )
