"""`sayso users`."""

from typing import TYPE_CHECKING, Annotated

import typer

from sayso.cli.console import AsJson, done, emit, interactive, open_project, principal_for, read_secret, table
from sayso.core.errors import ConfigError
from sayso.core.values import Tier
from sayso.services import users
from sayso.services.users import User

if TYPE_CHECKING:
    from sayso.project import Project

app = typer.Typer(help="Manage who signs in to the server.")

Name = Annotated[str, typer.Argument(help="The user's name.")]
Agents = Annotated[str | None, typer.Option(help="The agents whose chat and calls are open to them, as A,B.")]
TIER = "reader, editor or operator: what they may approve and try."


def _agents(project: "Project", listed: str) -> tuple[str, ...]:
    """Return the names in `A,B`. An unknown one is refused here, before a password is typed."""
    return tuple(project.agents.require_known(name.strip()) for name in listed.split(",") if name.strip())


def _new_password() -> str:
    password = read_secret("Password")
    if interactive() and read_secret("Again") != password:
        raise ConfigError("The two passwords differ. Nothing was changed.")
    return password


@app.command("list")
def list_users(as_json: AsJson = False) -> None:
    """List the users."""
    with open_project(create=False) as project:
        listed = [each.user for each in users.listing(project.runtime, principal_for(project.runtime))]
    if as_json:
        return emit(listed)
    rows = [(each.name, each.tier, each.admin, "all" if each.admin else ", ".join(each.agents)) for each in listed]
    return table(("Name", "Tier", "Admin", "Agents"), rows, empty="No users yet. Add one: sayso users add NAME --admin")


@app.command()
def add(
    name: Name,
    tier: Annotated[str | None, typer.Option(help=f"{TIER} By default reader, or operator for an admin.")] = None,
    admin: Annotated[bool, typer.Option("--admin", help="Let them change agents, rules, settings and users.")] = False,
    agents: Agents = None,
    as_json: AsJson = False,
) -> None:
    """Add a user. The password is asked for, or read from standard input."""
    with open_project() as project:
        level = Tier(tier or ("operator" if admin else "reader"))
        user = User(name=name, tier=level, admin=admin, agents=_agents(project, agents or ""))
        user = users.add(project, principal_for(project.runtime), user, _new_password()).user
    done(as_json, user, f"Added {user.name}.")


@app.command("set")
def set_user(
    name: Name,
    tier: Annotated[str | None, typer.Option(help=TIER)] = None,
    admin: Annotated[bool | None, typer.Option("--admin/--no-admin", help="Whether they are an admin.")] = None,
    agents: Agents = None,
    as_json: AsJson = False,
) -> None:
    """Change a user's tier, agents, or whether they are an admin."""
    if (tier, admin, agents) == (None, None, None):
        raise ConfigError("Say what to change: --tier, --admin, --no-admin or --agents.")
    with open_project(create=False) as project:
        chosen = None if agents is None else _agents(project, agents)
        user = users.change(project, principal_for(project.runtime), name, tier=tier, admin=admin, agents=chosen).user
    done(as_json, user, f"Changed {user.name}.")


@app.command()
def password(name: Name, as_json: AsJson = False) -> None:
    """Give a user a new password, and sign them out everywhere."""
    with open_project(create=False) as project:
        principal = principal_for(project.runtime)
        users.get(project.runtime, principal, name)  # an unknown name is refused before a password is typed
        user = users.change(project, principal, name, password=_new_password()).user
    done(as_json, user, f"Changed the password of {user.name}.")


@app.command()
def remove(name: Name, as_json: AsJson = False) -> None:
    """Remove a user, with their sessions and tokens, and cancel their open runs. Their runs stay in the worklog."""
    with open_project(create=False) as project:
        user = users.remove(project.runtime, principal_for(project.runtime), name)
    done(as_json, user, f"Removed {user.name}.")
