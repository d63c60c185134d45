"""`sayso check`."""

import sys

import typer

from sayso.cli.console import BAD_USAGE, DONE, AsJson, emit, note, open_project, out, styled
from sayso.cli.text import count, line
from sayso.core.threads import block
from sayso.project import checks

app = typer.Typer()


@app.command()
def check(as_json: AsJson = False) -> None:
    """Look for faults in the project: its file, sources, rules, agents, settings and secrets.

    Every source is listed. No model is asked and no tool runs. The exit status is 2 if there is an error, and 0 if
    there are only warnings.
    """
    with open_project(create=False, lists=True) as project:
        if "server" in project.tables:
            from sayso.server.config import ServerConfig

            ServerConfig.of(project)
        problems = block(checks.check(project))
        has = f"{count(len(project.agents), 'agent')}, {count(len(project.runtime.admin.tools().tools), 'tool')}"
    errors = sum(problem.level is checks.ProblemLevel.ERROR for problem in problems)
    if not project.file.exists():
        note("There is no sayso.toml here or in a folder above. `sayso new project DIR` makes one.")
    if as_json:
        emit(problems)
    else:
        for problem in problems:
            print(f"{styled(problem.level, sys.stdout, word=problem.level)}: {line(problem.text)}")
        found = f"{count(errors, 'error')}, {count(len(problems) - errors, 'warning')}" if problems else "no problems"
        out(f"Checked {has}: {found}.")
    raise typer.Exit(BAD_USAGE if errors else DONE)
