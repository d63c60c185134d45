"""`sayso mcp`: an agent's tools as an MCP server on stdio."""

import asyncio
import os
from pathlib import Path
from typing import Annotated

import typer

from sayso.cli.console import open_project, out, principal_for, reserved_stdout
from sayso.cli.options import named
from sayso.core.errors import ConfigError, extra
from sayso.store.locations import PROJECT_FILE

app = typer.Typer()


@app.command()
def mcp(
    agent: Annotated[str, typer.Argument(metavar="AGENT", help="The agent whose tools, role and shields apply.")],
    user: Annotated[str | None, named("U", "The user whom the calls are made for.")] = None,
    folder: Annotated[
        str | None, typer.Option("--project", metavar="PATH", help="The project, if it is not in the current folder.")
    ] = None,
    reset_mark: Annotated[
        bool, typer.Option("--reset-mark", help="Clear the taint of this agent's stdio clients, and exit.")
    ] = False,
) -> None:
    """Offer an agent's tools as an MCP server on stdio, for a desktop or editor client to start."""
    from sayso.services import tokens
    from sayso.services.gateway.client import GatewayClient

    if folder is not None:
        _enter(folder)
    with reserved_stdout() as wire, open_project() as project:
        principal = principal_for(project.runtime)
        client = GatewayClient.over_stdio(project.agents[agent], principal, user)
        if reset_mark:
            tokens.reset_taint(project.runtime, principal, client.token)
            out(f"The stdio clients of {agent} are not tainted now.")
            return
        with extra("mcp"):
            from sayso.server.gateway.stdio import serve
        asyncio.run(serve(project, client, wire.buffer))


def _enter(path: str) -> None:
    """Change to the project's folder. Desktop clients start their servers in a folder of their own choosing."""
    place = Path(path).expanduser()
    if not (place / PROJECT_FILE).is_file() and not (place.name == PROJECT_FILE and place.is_file()):
        raise ConfigError(f"There is no {PROJECT_FILE} at {place.absolute()}. Give --project the folder that has it.")
    os.chdir(place if place.is_dir() else place.parent)
