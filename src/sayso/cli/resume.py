"""`sayso resume`."""

import typer

from sayso.cli.console import AsJson, open_project
from sayso.cli.following import Follower, exit_for
from sayso.cli.options import RunId

app = typer.Typer()


@app.command()
def resume(run_id: RunId, as_json: AsJson = False) -> None:
    """Resume a run after a decision or a crash.

    A call that has finished is never run again. For a run that has ended, this prints its outcome.
    """
    with open_project(create=False) as project:
        raise exit_for(Follower(project, as_json).resume(run_id))
