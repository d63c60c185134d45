"""What the commands share: the project, output for people and for programs, input, and exit statuses.

A command raises a SaysoError, or `typer.Exit` with one of the statuses here, and never prints an error itself.
"""

import getpass
import json
import os
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from sayso.cli.text import cell, joined, line, prose
from sayso.core.errors import ConfigError, NotFound, SaysoError, StoreError
from sayso.core.json import Json, JsonObject, loads, plain

if TYPE_CHECKING:
    from sayso.project import Project
    from sayso.runtime import Runtime
    from sayso.services.principal import Principal

DONE, FAILED, BAD_USAGE, WAITING = range(4)
LARGEST_INPUT = 16 << 20

_COLOURS = {
    word: colour
    for colour, words in {
        "green": "ok completed allow",
        "yellow": "pending paused unknown ask warning",
        "red": "failed invalid denied blocked limited rejected deny limit error",
    }.items()
    for word in words.split()
}


@dataclass
class _Process:
    stdout: TextIO | None = None
    """The real standard output, while `reserved_stdout` keeps it for the command's own output."""
    scrub: Callable[[str], str] = field(default=str)


_process = _Process()


@contextmanager
def reserved_stdout() -> Iterator[TextIO]:
    """Yield the real standard output. Meanwhile, whatever tools and their child processes print goes to stderr."""
    if _process.stdout:
        yield _process.stdout
        return
    real = sys.stdout
    real.flush()
    with ExitStack() as stack:
        with suppress(OSError):  # a stream without a descriptor cannot be inherited by a child anyway
            number, errors = real.fileno(), sys.stderr.fileno()
            stream = real
            real = stack.enter_context(os.fdopen(os.dup(number), "w", encoding=real.encoding, errors=real.errors))
            os.dup2(errors, number)
            stack.callback(os.dup2, real.fileno(), number)
            stack.callback(stream.flush)
        stack.enter_context(redirect_stdout(sys.stderr))
        stack.callback(setattr, _process, "stdout", None)
        _process.stdout = real
        yield real


def _reserve(ctx: typer.Context, as_json: bool) -> bool:
    if as_json:
        ctx.with_resource(reserved_stdout())
    return as_json


AsJson = Annotated[bool, typer.Option("--json", callback=_reserve, help="Print one JSON value.")]
"""The `--json` option. Declare it as `as_json: AsJson = False`."""


@contextmanager
def open_project(*, create: bool = True, lists: bool = False) -> Iterator["Project"]:
    """Yield the project of the current folder, and close it afterwards.

    Without `create`, a missing store stays missing, and reads as empty. A command that `lists` tools does create the
    store if the project has remote sources, because their first listing pins their tools.
    """
    from sayso.project import load

    with ExitStack() as stack:
        project = load()
        if not (create or _exists(project.runtime) or (lists and project.runtime.catalog.sources)):
            project = load(store=_scratch(stack))
            _open_without_key_file(project.runtime)
        _process.scrub = project.runtime.store.secrets.scrub
        yield stack.enter_context(project)


@contextmanager
def open_store(*, create: bool = False, missing: str | None = None) -> Iterator["Runtime"]:
    """Yield a runtime with the project's store and no tools. The project's code is not loaded, so it may be broken.

    Without `create`, a missing store reads as empty. If `missing` is given, it is an error with that hint instead.
    """
    from sayso.runtime import Runtime

    with ExitStack() as stack:
        runtime = Runtime(retention=project_tables().get("retention"))
        if not (create or _exists(runtime)):
            if missing is not None:
                raise StoreError(f"There is no store at {runtime.store.location}. {missing}")
            _open_without_key_file(runtime := Runtime(_scratch(stack)))
        _process.scrub = runtime.store.secrets.scrub
        yield stack.enter_context(runtime)


def principal_for(runtime: "Runtime") -> "Principal":
    """Return the person at the command line, as the principal for a service."""
    from sayso.services.principal import Principal

    return Principal.for_command_line(runtime.store)


def project_tables() -> JsonObject:
    """Return the content of `sayso.toml`, without loading any module or plugin that it names."""
    from sayso.project.project import KEYS
    from sayso.project.tables import checked, read_toml, within
    from sayso.store.locations import PROJECT_FILE, project_folder

    with within(file := project_folder() / PROJECT_FILE):
        return checked(read_toml(file), KEYS) if file.exists() else {}


def _exists(runtime: "Runtime") -> bool:
    return not runtime.store.is_embedded or Path(runtime.store.location).exists()


def _scratch(stack: ExitStack) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory()), "empty.db")


def _open_without_key_file(runtime: "Runtime") -> None:
    from sayso.store.keys import Key

    with ExitStack() as stack:
        if not os.environ.get("SAYSO_KEY"):
            os.environ["SAYSO_KEY"] = Key().text
            stack.callback(os.environ.pop, "SAYSO_KEY")
        runtime.store.read(runtime.store.key)


def stdout() -> TextIO:
    """Return the stream for the command's own output."""
    return _process.stdout or sys.stdout


def out(text: str = "", *, end: str = "\n") -> None:
    """Print the command's output. Control characters in it are spelled out."""
    print(prose(text), end=end, file=stdout(), flush=True)


def note(text: str = "", *, end: str = "\n") -> None:
    """Print a hint or a remark, on standard error."""
    print(prose(text), end=end, file=sys.stderr, flush=True)


def emit(value: object) -> None:
    """Print the command's one JSON value: a Run, a Call, anything that Pydantic serializes, or a list of those."""
    items = value if isinstance(value, list) else [value]
    values = [each.to_json() if hasattr(each, "to_json") else plain(each) for each in items]
    print(json.dumps(values if items is value else values[0], indent=2), file=stdout(), flush=True)


def done(as_json: bool, value: object, text: str) -> None:
    """Print the value with `--json`, and otherwise the text."""
    if as_json:
        emit(value)
    else:
        out(text)


def styled(text: str, stream: TextIO, *, word: object = None, bold: bool = False) -> str:
    """Return text, which must be escaped already, in the colour of a status `word` if the stream is a terminal."""
    colour = _COLOURS.get(str(word)) if isinstance(word, Enum) else None
    shows_colour = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return typer.style(text, fg=colour, bold=bold or None) if (colour or bold) and shows_colour else text


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str = "") -> None:
    """Print aligned columns, one line for each row. No cell is cut or wrapped. With no rows, note `empty`."""
    from rich.cells import cell_len

    values, stream = [headings, *rows] if headings else list(rows), stdout()
    if len(values) == bool(headings):
        if empty:
            note(empty)
        return
    texts = [[cell(value) for value in row] for row in values]
    widths = [max(map(cell_len, column)) for column in zip(*texts, strict=True)]
    for row, shown in zip(values, texts, strict=True):
        cells = (
            styled(text.upper() if row is headings else text, stream, word=value, bold=row is headings)
            + " " * (width - cell_len(text))
            for value, text, width in zip(row, shown, widths, strict=True)
        )
        print("  ".join(cells).rstrip(), file=stream)
    stream.flush()


def fields(values: Mapping[str, object]) -> None:
    """Print labelled values, leaving out the empty ones."""
    table((), [(f"{label}:", value) for label, value in values.items() if value not in (None, "", ())])


@contextmanager
def progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a callback that takes the numbers done and in total, and draws a bar if there is a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def interactive() -> bool:
    """True if a person is at the terminal to answer a prompt."""
    return sys.stdin.isatty() and sys.stderr.isatty()


def read_secret(label: str) -> str:
    """Read a secret from a prompt that does not echo, or without a terminal, from standard input."""
    if sys.stdin.isatty():
        return getpass.getpass(f"{line(label)}: ")
    return read_input().rstrip("\r\n")


def read_input() -> str:
    """Read all of standard input as text."""
    data = sys.stdin.buffer.read(LARGEST_INPUT + 1)
    if len(data) > LARGEST_INPUT:
        raise ConfigError(f"Standard input holds more than {LARGEST_INPUT:,} bytes.")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError("Standard input is not UTF-8 text.") from None


def parse_json(option: str, text: str, *, example: str) -> Json:
    """Parse the JSON value of an option. `-` stands for standard input."""
    text = read_input() if text == "-" else text
    try:
        return loads(text)
    except ValueError as error:
        raise ConfigError(f"{option} is not JSON: {error}. Write it like {example}.") from None


def parse_arguments(text: str) -> JsonObject:
    """Parse the value of `--args`."""
    example = """'{"name": "Ada"}'"""
    if not isinstance(arguments := parse_json("--args", text, example=example), dict):
        raise ConfigError(f"--args takes one JSON object. Write it like {example}.")
    return arguments


def report(error: Exception) -> int:
    """Print the error as one line, and return the exit status for it."""
    if os.environ.get("SAYSO_DEBUG"):
        note(_process.scrub("".join(traceback.format_exception(error))))
    status, message = FAILED, str(error)
    if isinstance(error, typer.TyperException):
        status, message = error.exit_code, error.format_message()
        if message.startswith("Usage:"):  # a group that was given no command
            note(message)
            return status
        if ctx := getattr(error, "ctx", None):
            message = f"{message}{'' if message[-1:] in '.?' else '.'} See `{ctx.command_path} --help`."
    elif isinstance(error, ConfigError | NotFound):
        status = BAD_USAGE
    elif isinstance(error, OSError) and error.strerror:
        message = f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    elif not isinstance(error, SaysoError):
        message = f"Unexpected {type(error).__name__}: {error} (SAYSO_DEBUG=1 shows where)."
    note(f"Error: {joined(_process.scrub(message))}")
    return status
