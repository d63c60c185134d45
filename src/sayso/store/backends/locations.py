"""Choosing the driver for a store's location."""

import os
from pathlib import Path

from sayso.core.errors import ConfigError, extra
from sayso.store.backends.driver import Driver
from sayso.store.backends.sqlite import Sqlite


def driver_for(location: str | os.PathLike[str]) -> Driver:
    """The database at a path or a URL."""
    scheme, is_url, rest = os.fspath(location).partition("://")
    if not is_url:
        if scheme == ":memory:":
            raise ConfigError("A store must outlast a crash, so it cannot be in memory. Give it a temporary file.")
        return Sqlite(Path(location))
    if scheme == "sqlite":
        return driver_for(rest.removeprefix("/"))
    if scheme.partition("+")[0] not in ("postgres", "postgresql"):
        raise ConfigError(f"A store is a file's path or a postgresql:// URL, not a {scheme}:// one.")
    with extra("postgres"):
        from sayso.store.backends.postgres import Postgres
    return Postgres(f"postgresql://{rest}")
