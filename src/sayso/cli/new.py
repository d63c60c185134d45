"""`sayso new`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from sayso.cli.console import AsJson, emit, open_project, out
from sayso.project import scaffold

app = typer.Typer()


@app.command()
def project(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to put it. It may exist already.")],
    model: Annotated[str, typer.Option(metavar="PROVIDER:NAME", help="The agent's model.")] = scaffold.LOCAL_MODEL,
    as_json: AsJson = False,
) -> None:
    """Make a project with an agent, a tool and a test."""
    folder = folder.expanduser()
    steps = [] if folder.resolve() == Path.cwd() else [f"cd {shlex.quote(str(folder))}"]
    steps.append('sayso run assistant "Use the count_words tool on: the quick brown fox"')
    _report(as_json, scaffold.new_project(folder, model), {"Try it:": steps})


@app.command()
def tool(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Such as find_order.")],
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Add the tool to this agent's tools.")] = None,
    as_json: AsJson = False,
) -> None:
    """Add a tool, with a setting and a test, to the project.

    It becomes a source of its own in sayso.toml, so its full name is NAME.NAME.
    """
    with open_project(create=False) as loaded:
        files = scaffold.new_tool(loaded, name, agent)
    trial = [f"""sayso call {name}.{name} --args '{{"name": "Ada"}}'"""]
    advice = {f"Added the source {name} to {os.path.relpath(loaded.file)}. Try it:": trial}
    if agent:
        trial.append(f'sayso run {agent} "Use the {name} tool to greet Ada"')
    else:
        advice[f'To give it to an agent, add "{name}.{name}" to its tools, or switch it on in the admin UI.'] = []
    _report(as_json, files, advice, tool=f"{name}.{name}")


@app.command()
def plugin(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Such as weather.")], as_json: AsJson = False
) -> None:
    """Make an installable package of tools, in the folder NAME."""
    advice = {
        "Install it:": [f"pip install --editable ./{name}"],
        "Then name it at the top of a project's sayso.toml:": [f'plugins = ["{name}"]'],
    }
    _report(as_json, scaffold.new_plugin(Path(), name), advice)


def _report(as_json: bool, files: list[Path], advice: dict[str, list[str]], **more: str) -> None:
    if as_json:
        emit({"files": [str(file.absolute()) for file in files], **more})
        return
    for file in files:
        out(f"Wrote {os.path.relpath(file) if file.absolute().is_relative_to(Path.cwd()) else file}")
    for sentence, lines in advice.items():
        out("\n  ".join([f"\n{sentence}", *lines]))
