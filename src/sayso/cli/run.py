"""`sayso run`."""

from functools import partial
from typing import Annotated

import typer

from sayso.agent.options import RunOptions
from sayso.cli.console import AsJson, open_project, principal_for, read_input
from sayso.cli.following import Follower, exit_for
from sayso.cli.options import AgentName, ConversationKey, ForUser, named
from sayso.services import runs

app = typer.Typer()


@app.command()
def run(
    name: AgentName,
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="The message, or - to read standard input.")],
    user: ForUser = None,
    conversation: ConversationKey = None,
    tool_choice: Annotated[str | None, named("CHOICE", "auto, none, required, or the tool to call first.")] = None,
    as_json: AsJson = False,
) -> None:
    """Give an agent a prompt, and print its answer.

    In a terminal, you are asked about each call that waits. Elsewhere, and with --json, the run pauses and the exit
    status is 3. Ctrl-C cancels the run.
    """
    text = read_input() if prompt == "-" else prompt
    choice = tool_choice if tool_choice in (None, "auto", "none", "required") else {"tool": str(tool_choice)}
    options = RunOptions(user=user, conversation=conversation, tool_choice=choice)
    with open_project() as project:
        request = (project, principal_for(project.runtime), name, text)
        follower = Follower(project, as_json)
        raise exit_for(
            follower.follow(partial(runs.run, *request, **options), partial(runs.stream, *request, **options))
        )
