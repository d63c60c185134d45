"""`sayso resume`."""

import typer

from sayso.cli.console import AsJson, opened
from sayso.cli.following import Follower, leave
from sayso.cli.options import RunId

app = typer.Typer()


@app.command()
def resume(run_id: RunId, as_json: AsJson = False) -> None:
    """Go on with a run after a decision or a crash.

    A call that has finished is never run again. For a run that has ended, this prints its outcome.
    """
    with opened(create=False) as project:
        raise leave(Follower(project, as_json).resume(run_id))
