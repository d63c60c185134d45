"""`sayso store`"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from sayso.cli.console import FAILED, AsJson, done, note
from sayso.store.copy import Copied
from sayso.store.copy import copy as copy_store
from sayso.store.locations import default_location, driver_for, project_folder
from sayso.store.sqlite import FOLDER

app = typer.Typer()


@app.command()
def copy(
    url: Annotated[
        str, typer.Argument(metavar="URL", envvar="SAYSO_DATABASE_URL", help="An empty PostgreSQL database.")
    ],
    source: Annotated[Path | None, typer.Option("--from", help="An SQLite store, if not the project's.")] = None,
    as_json: AsJson = False,
) -> None:
    """Copy the SQLite store into PostgreSQL, whole, and verify the copy. Stop all that uses the store first."""
    present = default_location()
    copied = copy_store(source or (present if driver_for(present).embedded else _embedded()), url.strip())
    done(as_json, copied, _summary(copied))
    if not copied.report.ok:
        note(f"The copy is complete, but does not verify. {copied.report.problems[0]}")
        note("Run `sayso log verify` on the old store to see whether the damage was there before.")
        raise typer.Exit(FAILED)


def _embedded() -> Path:
    return project_folder() / FOLDER / "sayso.db"


def _summary(copied: Copied) -> str:
    rows, file = copied.rows, copied.key_file
    key = f'export SAYSO_KEY="$(cat {shlex.quote(file)})"' if file else "# and SAYSO_KEY, as it is now"
    return (
        f"Copied {rows['runs']:,} runs, {rows['events']:,} events and {rows['records']:,} records to {copied.target}."
        f"{' The worklog verifies there.' if copied.report.ok else ''}\n\n"
        "Set these for every server, worker and command, and start `sayso worker` beside `sayso serve`:\n\n"
        f"  export SAYSO_DATABASE_URL={shlex.quote(copied.target)}  # with its password and options\n"
        f"  {key}\n\n"
        f"Then move {copied.source} away. It was left as it is, and a call that waits could be approved in both."
    )
