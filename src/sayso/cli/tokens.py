"""`sayso tokens`."""

from typing import Annotated

import typer

from sayso.cli.console import AsJson, done, emit, note, open_project, principal_for, table
from sayso.services import tokens

app = typer.Typer(help="Manage the tokens that programs call the server with.")

Name = Annotated[str, typer.Argument(help="The token's name.")]


@app.command()
def create(
    name: Name,
    agent: Annotated[str | None, typer.Option(help="The agent that it works through. It can never approve.")] = None,
    user: Annotated[
        str | None, typer.Option(help="Whom the agent's runs are for. With no --agent, it acts as this user.")
    ] = None,
    any_user: Annotated[bool, typer.Option("--any-user", help="Let it name the user of each run.")] = False,
    metrics: Annotated[bool, typer.Option("--metrics", help="Make one that only reads /metrics.")] = False,
    expires_in: Annotated[str | None, typer.Option(help="Such as 90d. By default it lasts until revoked.")] = None,
    as_json: AsJson = False,
) -> None:
    """Make a token, and print it this once."""
    with open_project() as project:
        token, bearer = tokens.create(
            project,
            principal_for(project.runtime),
            name,
            agent=agent and agent.strip(),
            user=user,
            any_user=any_user,
            metrics=metrics,
            expires_in=expires_in,
        )
    done(as_json, {"token": bearer, **vars(token)}, bearer)
    if not as_json:
        note("Keep it now: only its hash is stored. Send it as `Authorization: Bearer TOKEN`.")


@app.command("list")
def list_tokens(as_json: AsJson = False) -> None:
    """List the tokens, each with the cause of its taint if it is tainted."""
    with open_project(create=False) as project:
        listed = tokens.listing(project.runtime, principal_for(project.runtime))
    if as_json:
        return emit(listed)
    rows = [
        (each.name, each.scope, each.agent, "(any)" if each.any_user else each.user, each.expires_at, each.untrusted)
        for each in listed
    ]
    empty = "No tokens yet. Make one: sayso tokens create NAME --agent AGENT"
    return table(("Name", "Scope", "Agent", "User", "Expires", "Untrusted"), rows, empty=empty)


@app.command()
def revoke(name: Name, as_json: AsJson = False) -> None:
    """End a token at once, in every server."""
    with open_project(create=False) as project:
        token = tokens.revoke(project.runtime, principal_for(project.runtime), name)
    done(as_json, token, f"Revoked {token.name}.")


@app.command()
def reset(name: Name, as_json: AsJson = False) -> None:
    """Clear a gateway token's taint, once its client has started a fresh conversation."""
    with open_project(create=False) as project:
        principal = principal_for(project.runtime)
        token = tokens.get(project.runtime, principal, name)
        tokens.reset_taint(project.runtime, principal, token.id)
    done(as_json, token, f"{token.name} is not tainted now.")
