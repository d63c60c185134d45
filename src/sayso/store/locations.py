"""Where a store is."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, cast

from sayso.store.backends.sqlite import FOLDER
from sayso.store.base import BaseStore

if TYPE_CHECKING:  # it needs an extra
    from sayso.store.backends.postgres import Postgres

PROJECT_FILE = "sayso.toml"


def project_folder(start: Path | None = None) -> Path:
    """Returns the nearest folder with a `sayso.toml`, or else the current one."""
    here = (start or Path.cwd()).resolve()
    return next((folder for folder in (here, *here.parents) if (folder / PROJECT_FILE).is_file()), here)


def embedded_location(folder: Path | None = None) -> Path:
    """Returns the path of the SQLite store in a project folder."""
    return (folder or project_folder()) / FOLDER / "sayso.db"


def default_location(folder: Path | None = None) -> str:
    """Returns SAYSO_DATABASE_URL, or else the path of the SQLite store in the project folder."""
    return os.environ.get("SAYSO_DATABASE_URL", "").strip() or str(embedded_location(folder))


def connection_string(store: BaseStore) -> str:
    """Returns what a library needs to connect to a PostgreSQL store's database by itself. It holds the password."""
    return cast("Postgres", store.db.driver).conninfo
