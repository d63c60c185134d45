"""The `sayso` command. Each command or group is the module of that name, which is imported only when it is used."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

COMMANDS = {
    "Build": {
        "new": "Make a project, a tool or a plugin.",
        "check": "Look for faults in the project.",
        "plugins": "See which plugins are installed.",
    },
    "Run": {
        "run": "Give an agent a prompt.",
        "chat": "Talk with an agent.",
        "call": "Call one tool, under policy.",
        "calls": "List calls, and decide on those that wait.",
        "resume": "Resume a paused or interrupted run.",
        "cancel": "Stop a run.",
    },
    "Govern": {
        "agents": "List and remove agents.",
        "tools": "List, classify and accept tools.",
        "policy": "Try rules on the recorded calls.",
        "settings": "Read and change tools' settings.",
        "secrets": "Store secrets, and rotate the key.",
        "log": "Read, verify, export and erase the worklog.",
    },
    "Serve": {
        "serve": "Serve the admin UI, the API and the gateway.",
        "mcp": "Offer an agent's tools as an MCP server on stdio.",
        "worker": "Advance queued runs.",
        "users": "Manage who may sign in.",
        "tokens": "Manage programs' access tokens.",
        "store": "Copy the database, or acknowledge a restore.",
    },
}
"""What `sayso --help` lists. A module's `app` is a group, unless it holds one command that has the module's name."""

SUMMARIES = {name: summary for section in COMMANDS.values() for name, summary in section.items()}
INTERRUPTED, BROKEN_PIPE = 130, 141


class LazyGroup(TyperGroup):
    """The top-level command. It imports a subcommand only to run it, so that `--help` is quick."""

    def list_commands(self, ctx: Any) -> list[str]:
        return list(SUMMARIES)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in SUMMARIES:
            from sayso.core.errors import nearest

            ctx.fail(f"There is no command {cmd_name!r}.{nearest(cmd_name, SUMMARIES)}")
        app: typer.Typer = import_module(f"{__name__}.{cmd_name}").app
        app.rich_markup_mode = None  # help is plain text, in which [brackets] mean nothing
        group = typer.main.get_group(app)
        group.name, group.help, group.no_args_is_help = cmd_name, group.help or SUMMARIES[cmd_name], True
        return group.commands[cmd_name] if list(group.commands) == [cmd_name] else group

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for title, section in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(8), summary) for name, summary in section.items()])


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"sayso {version('sayso')}")
        raise typer.Exit


app = typer.Typer(
    cls=LazyGroup,
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 100},
    epilog="Exit status: 0 done, 1 failed or refused, 2 a wrong command or configuration, 3 waiting for someone.",
)


@app.callback()
def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Sayso runs the tools of LLM agents: only as policy allows, never twice by accident, and all on record."""


def _require_text(arguments: Sequence[str]) -> None:
    """Refuse arguments that the locale cannot decode. They would reach a tool as question marks."""
    for number, argument in enumerate(arguments, 1):
        try:
            argument.encode()
        except UnicodeEncodeError:
            raise typer.BadParameter(f"argument {number} is not valid text. Use UTF-8, and a UTF-8 locale.") from None


def execute(arguments: Sequence[str]) -> int:
    """Run a command line, and return its exit status. Any error is printed as one line on standard error."""
    command = typer.main.get_command(app)
    try:
        try:
            _require_text(arguments)
            with command.make_context("sayso", list(arguments)) as ctx:
                command.invoke(ctx)
        finally:
            sys.stdout.flush()
    except typer.Exit as done:
        return done.exit_code
    except (KeyboardInterrupt, EOFError, typer.Abort):
        print("\nInterrupted.", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        return BROKEN_PIPE
    except Exception as error:
        from sayso.cli.console import report

        return report(error)
    return 0


def main() -> int:
    """The program's entry point."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # the stream is closed, so the next file to be opened would take its descriptor
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode))
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError):
            stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    status = execute(sys.argv[1:])
    # The output is complete. Discard what tools print at exit, and whatever a closed pipe did not accept.
    with suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    return status
