"""`sayso tokens`."""

from typing import Annotated

import typer

from sayso.cli.console import AsJson, done, emit, note, opened, table
from sayso.runtime.admin import system_user
from sayso.server.gateway.taint import reset_mark, untrusted_mark
from sayso.services.accounts import Accounts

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
    with opened() as project:
        token, bearer = Accounts(project.runtime.store).create_token(
            name,
            agent=agent and project.agents[agent.strip()].name,
            user=user,
            any_user=any_user,
            metrics=metrics,
            expires_in=expires_in,
            by=system_user(),
        )
    done(as_json, {"token": bearer, **vars(token)}, bearer)
    if not as_json:
        note("Keep it now: only its hash is stored. Send it as `Authorization: Bearer TOKEN`.")


@app.command("list")
def list_tokens(as_json: AsJson = False) -> None:
    """List the tokens, each with its untrusted mark if it has one."""
    with opened(create=False) as project:
        store = project.runtime.store
        tokens = [(token, untrusted_mark(store, token.id)) for token in Accounts(store).tokens()]
    if as_json:
        return emit([{**vars(token), "untrusted": mark} for token, mark in tokens])
    rows = [
        (each.name, each.scope, each.agent, "(any)" if each.any_user else each.user, each.expires_at, mark)
        for each, mark in tokens
    ]
    empty = "No tokens yet. Make one: sayso tokens create NAME --agent AGENT"
    return table(("Name", "Scope", "Agent", "User", "Expires", "Untrusted"), rows, empty=empty)


@app.command()
def revoke(name: Name, as_json: AsJson = False) -> None:
    """End a token at once, in every server."""
    with opened(create=False) as project:
        token = Accounts(project.runtime.store).revoke_token(name, by=system_user())
    done(as_json, token, f"Revoked {token.name}.")


@app.command()
def reset(name: Name, as_json: AsJson = False) -> None:
    """Take the untrusted mark off a gateway token, once its client has started a fresh conversation."""
    with opened(create=False) as project:
        token = Accounts(project.runtime.store).token(name)
        reset_mark(project.runtime.store, token.id, system_user())
    done(as_json, token, f"{token.name} has no untrusted mark now.")
