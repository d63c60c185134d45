"""`sayso agents`."""

from typing import Annotated

import typer

from sayso.cli.console import AsJson, done, emit, open_project, principal_for, table
from sayso.services import agents

app = typer.Typer(help="List agents, and remove those that are not in sayso.toml.")


@app.command("list")
def list_agents(as_json: AsJson = False) -> None:
    """List the agents: those of sayso.toml, those made in the UI, and others that have runs in the store."""
    with open_project(create=False) as project:
        origins = agents.origins(project, principal_for(project.runtime))
    if as_json:
        return emit([{"name": name, "origin": origin} for name, origin in origins.items()])
    return table(("Name", "Known from"), list(origins.items()), empty="No agents yet. Declare one in sayso.toml.")


@app.command()
def remove(name: Annotated[str, typer.Argument(help="The agent's name.")], as_json: AsJson = False) -> None:
    """Remove an agent with its switches, settings, tokens and conversations, and cancel its open runs.

    For an agent of sayso.toml, take it out of the file first. Its runs stay in the worklog.
    """
    with open_project(create=False) as project:
        agents.remove(project, principal_for(project.runtime), name.strip())
    done(as_json, {"name": name.strip()}, f"Removed {name.strip()}.")
