"""`sayso store`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from sayso.cli import options
from sayso.cli.console import FAILED, AsJson, done, note, open_store, principal_for
from sayso.cli.prompts import confirm
from sayso.cli.text import count
from sayso.core.threads import block
from sayso.services import audit
from sayso.store import Store
from sayso.store.copy import Copied
from sayso.store.copy import copy as copy_store
from sayso.store.locations import default_location, embedded_location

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
    copied = copy_store(source or (present if Store.at(present).is_embedded else embedded_location()), url.strip())
    done(as_json, copied, _summary(copied))
    if not copied.report.ok:
        note(f"The copy is complete, but does not verify. {copied.report.problems[0]}")
        note("Run `sayso log verify` on the old store to see whether the damage was there before.")
        raise typer.Exit(FAILED)


@app.command()
def acknowledge(
    keep_open_runs: Annotated[
        bool, typer.Option("--keep-open-runs", help="Let the open runs continue, instead of cancelling them.")
    ] = False,
    yes: options.Yes = False,
    as_json: AsJson = False,
) -> None:
    """Accept that the store was restored from a backup, emptied or deleted. Until then nothing runs.

    Open runs are cancelled, as they may have advanced since the backup. An approved call that had not started becomes
    unknown. For a store that is not the project's, set SAYSO_DATABASE_URL to its path or URL.
    """
    with open_store(create=True) as runtime:
        principal = principal_for(runtime)
        if not keep_open_runs and (runs := audit.runs_cut_off_by_loss(runtime, principal)):
            confirm(f"Cancel the {count(len(runs), 'open run')} of the restored store?", yes=yes or as_json)
        result = block(audit.acknowledge_restore(runtime, principal, keep_open_runs=keep_open_runs))
    lines = ["The loss is on record, and the store can be used again."]
    if result.cancelled_runs:
        lines.append(f"Cancelled {count(len(result.cancelled_runs), 'open run')}.")
    if result.unknown_calls:
        lines.append(
            f"{count(len(result.unknown_calls), 'call')} may have run: see `sayso calls list --status unknown`."
        )
    done(as_json, result, "\n".join(lines))


def _summary(copied: Copied) -> str:
    rows, file = copied.rows, copied.key_file
    key = f'export SAYSO_KEY="$(cat {shlex.quote(file)})"' if file else "# and SAYSO_KEY, as it is now"
    return (
        f"Copied {rows['runs']:,} runs, {rows['events']:,} events and all other data to {copied.target}."
        f"{' The worklog verifies there.' if copied.report.ok else ''}\n\n"
        "Set these for every server, worker and command, and start `sayso worker` beside `sayso serve`:\n\n"
        f"  export SAYSO_DATABASE_URL={shlex.quote(copied.target)}  # with its password and options\n"
        f"  {key}\n\n"
        f"Then move {copied.source} away. It was left as it is, and a call that waits could be approved in both."
    )
