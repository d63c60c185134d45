"""Putting a waiting call to the person at the terminal."""

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress

import typer

from sayso.cli import views
from sayso.cli.console import interactive, note
from sayso.cli.text import line, literal
from sayso.core.errors import Conflict, Forbidden, InvalidArguments
from sayso.core.json import Json, JsonObject, loads
from sayso.core.results import Call
from sayso.core.status import Wait
from sayso.core.threads import block
from sayso.project import Project
from sayso.services import approvals
from sayso.services.principal import Principal

_ALSO = {"y": "approve", "yes": "approve", "n": "reject", "no": "reject"}


def read(prompt: str) -> str:
    """A line from the terminal. Raises EOFError."""
    note(prompt, end="")
    if not (typed := sys.stdin.readline()):
        note()
        raise EOFError
    return typed.rstrip("\r\n")


def confirm(question: str, *, yes: bool) -> None:
    """Ends the command unless the person agrees, has said `yes` already, or is not there to ask."""
    with suppress(EOFError):
        if yes or not interactive() or read(f"{question} [y/N] ").strip().lower() in ("y", "yes"):
            return
    note("Nothing was changed.")
    raise typer.Exit(1)


def drop_typed_ahead() -> None:
    """What was typed before a question appeared is no answer to it."""
    if sys.platform != "win32":
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)


def decide(project: Project, principal: Principal, call: Call) -> bool:
    """Asks until a decision is stored. False if the person leaves the call waiting."""
    note("\n".join(["", *views.describe(call)]))
    choices = _choices(project, principal, call)
    menu = ", ".join(f"[{word[0]}]{word[1:]}" for word in choices)
    while True:
        try:
            typed = read(f"{menu}, or [l]eave it for later? ").strip().lower()
            if typed in ("l", "leave"):
                return False
            typed = _ALSO.get(typed, typed) if call.waits_for else typed
            if word := next((word for word in choices if typed in (word, word[0])), None):
                choices[word]()
                return True
        except EOFError:
            return False
        except (InvalidArguments, Forbidden) as refusal:
            note(line(str(refusal)))
        except Conflict as conflict:  # someone else came first, so the run can go on all the same
            note(line(str(conflict)))
            return True


def _choices(project: Project, principal: Principal, call: Call) -> Mapping[str, Callable[[], object]]:
    def approve(arguments: JsonObject | None = None) -> Call:
        return block(approvals.approve(project, principal, call.id, arguments=arguments))

    def reject() -> Call:
        reason = read("Reason, for the model (optional): ")
        return block(approvals.reject(project, principal, call.id, reason=reason))

    def submit() -> Call:
        schema = call.schema or ({"type": "string"} if call.waits_for is Wait.QUESTION else {})
        return block(approvals.submit(project, principal, call.id, _answer(schema)))

    if call.waits_for is Wait.APPROVAL:
        return {"approve": approve, "edit": lambda: approve(_edited(call)), "reject": reject}
    if call.waits_for is None:
        return {
            "happened": lambda: block(approvals.resolve(project, principal, call.id, happened=True)),
            "did not happen": lambda: block(approvals.resolve(project, principal, call.id, happened=False)),
        }
    return {"answer" if call.waits_for is Wait.QUESTION else "submit": submit, "reject": reject}


def _edited(call: Call) -> JsonObject:
    note("Type a new value, or Enter to keep one. The call is then approved.")
    edited = {}
    for key, value in call.arguments.items():
        typed = read(f"  {views.label_of(key)} [{literal(value)}]: ")
        edited[key] = _value(typed, {"type": "string"} if isinstance(value, str) else {}) if typed.strip() else value
    return edited


def _answer(schema: JsonObject) -> Json:
    """An answer that is an object is asked for field by field."""
    if not isinstance(fields := schema.get("properties"), dict):
        while not (typed := read(f"Answer{_hint(schema)}: ")).strip():
            continue
        return _value(typed, schema)
    described = {key: field if isinstance(field, dict) else {} for key, field in fields.items()}
    given = {key: read(f"  {views.label_of(key)}{_hint(field)}: ") for key, field in described.items()}
    return {key: _value(typed, described[key]) for key, typed in given.items() if typed.strip()}


def _hint(schema: JsonObject) -> str:
    choices = schema.get("enum")
    kind = " / ".join(map(str, choices)) if isinstance(choices, list) else schema.get("type", "text or JSON")
    words = [str(each) for each in (schema.get("description"), kind) if each and each != "string"]
    return f" ({line('; '.join(words))})" if words else ""


def _value(typed: str, schema: JsonObject) -> Json:
    """What was typed as JSON, where that fits what is wanted, or else as text."""
    if schema.get("type") == "boolean" and typed.strip().lower() in _ALSO:
        return typed.strip().lower().startswith("y")
    with suppress(ValueError):
        if isinstance(value := loads(typed), str) or schema.get("type") != "string":
            return value
    return typed
