"""`sayso cancel`."""

import typer

from sayso.cli import views
from sayso.cli.console import AsJson, done, open_project, principal_for
from sayso.cli.options import RunId
from sayso.core.errors import Conflict
from sayso.core.status import RunStatus
from sayso.core.threads import block
from sayso.services import runs

app = typer.Typer()


@app.command()
def cancel(run_id: RunId, as_json: AsJson = False) -> None:
    """Stop a run, whichever process has it.

    Calls that wait are cancelled. A write that was under way becomes unknown.
    """
    with open_project(create=False) as project:
        run = block(runs.cancel(project, principal_for(project.runtime), run_id)).run
    if run.status is not RunStatus.CANCELLED:
        raise Conflict(f"The run {run.id} had already {run.status}.")
    done(as_json, run, f"The run {run.id} is cancelled.")
    if not as_json:
        views.note_waiting(run)
