"""`sayso call`."""

from typing import Annotated

import typer

from sayso.cli import views
from sayso.cli.console import AsJson, emit, note, open_project, out, parse_arguments, principal_for
from sayso.cli.following import exit_for
from sayso.cli.options import ForUser, ToolName, named
from sayso.cli.text import joined
from sayso.core.json import as_text
from sayso.core.results import Call, Run
from sayso.core.status import CallStatus
from sayso.core.threads import block
from sayso.services import runs, tools

app = typer.Typer()


@app.command()
def call(
    tool: ToolName,
    args: Annotated[str, typer.Option(metavar="JSON", help="The arguments, or - to read standard input.")] = "{}",
    role: Annotated[str | None, named("TIER", "reader (the default), editor or operator.")] = None,
    user: ForUser = None,
    agent: Annotated[str | None, named("A", "Call with this agent's tools, role, settings and shields.")] = None,
    key: Annotated[
        str | None, named("KEY", "An idempotency key. Repeating it returns or resumes the first call.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Call one tool through the pipeline, and print its result.

    A call that needs approval does not run yet: the exit status is 3, and the commands that decide on it are printed.
    """
    arguments = parse_arguments(args)
    with open_project() as project:
        principal = principal_for(project.runtime)
        made = block(tools.call(project, principal, tool, arguments, agent=agent, key=key, role=role, user=user))
        run = runs.get(project.runtime, principal, made.run_id).run
    if as_json:
        emit(made)
    else:
        _show(made, run, as_reader=not role and not agent)
    raise exit_for(run)


def _show(made: Call, run: Run, *, as_reader: bool) -> None:
    if made.status is CallStatus.OK:
        out(views.as_result(made.content))
    elif not made.status.settled:
        views.note_waiting(run)
    else:
        text = joined(as_text(made.content))
        if as_reader and text.endswith("not to reader."):
            text += " Name a tier with --role."
        elif made.error:
            text += f" For the cause: sayso calls show {made.id}"
        note(f"{made.status.capitalize()}: {text}")
