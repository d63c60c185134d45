"""`sayso secrets`."""

import os
from typing import Annotated

import typer

from sayso.cli.console import AsJson, done, emit, note, open_store, out, principal_for, read_secret
from sayso.core.errors import ConfigError
from sayso.core.threads import block
from sayso.services import secrets
from sayso.store.keys import Key

app = typer.Typer()
Name = Annotated[str, typer.Argument(metavar="NAME", help='As in { secret = "NAME" }.')]


@app.command("set", context_settings={"allow_extra_args": True})
def set_secret(ctx: typer.Context, name: Name, as_json: AsJson = False) -> None:
    """Store a secret, encrypted. Its value comes from a prompt, or else from standard input."""
    if ctx.args:
        raise ConfigError("A secret is not taken from the command line, where others can see it. Leave the value out.")
    with open_store(create=True) as runtime:
        block(secrets.put(runtime, principal_for(runtime), name, read_secret(f"Value of {name}")))
    done(as_json, {"name": name}, f"Stored the secret {name}.")


@app.command("list")
def list_secrets(as_json: AsJson = False) -> None:
    """List the secrets' names. No command shows a value."""
    with open_store() as runtime:
        names = block(secrets.names(runtime, principal_for(runtime)))
    if as_json:
        emit(names)
    elif names:
        out("\n".join(names))
    else:
        note("No secret is stored.")


@app.command()
def unset(name: Name, as_json: AsJson = False) -> None:
    """Remove a secret."""
    with open_store() as runtime:
        block(secrets.remove(runtime, principal_for(runtime), name))
    done(as_json, {"name": name}, f"Removed the secret {name}.")


@app.command()
def rotate_key(as_json: AsJson = False) -> None:
    """Encrypt all secrets and settings again under a new key.

    A key that is kept in a file gets a new file. If the key is SAYSO_KEY, give the next one as SAYSO_NEW_KEY. What was
    signed with the old key still verifies.
    """
    with open_store(missing="") as runtime:
        public_key = secrets.rotate_key(runtime, principal_for(runtime))
    done(as_json, {"public_key": public_key}, f"The key is rotated. The public key is now {public_key}")
    if os.environ.get("SAYSO_KEY"):
        note("Now set SAYSO_KEY to the value of SAYSO_NEW_KEY, for every process that uses this store.")


@app.command()
def new_key(as_json: AsJson = False) -> None:
    """Print a fresh key, for SAYSO_KEY or SAYSO_NEW_KEY. Nothing is stored."""
    key = Key().text
    done(as_json, {"key": key}, key)
