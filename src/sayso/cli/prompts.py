"""Prompts: confirming a command, and deciding on a waiting call at the terminal."""

import sys
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from typing import Any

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

_SYNONYMS = {"y": "approve", "yes": "approve", "n": "reject", "no": "reject"}


def read(prompt: str) -> str:
    """Read a line from the terminal. Raises EOFError."""
    note(prompt, end="")
    if not (typed := sys.stdin.readline()):
        note()
        raise EOFError
    return typed.rstrip("\r\n")


def confirm(question: str, *, yes: bool) -> None:
    """End the command unless the person agrees. With `yes`, or without a terminal, do not ask."""
    with suppress(EOFError):
        if yes or not interactive() or read(f"{question} [y/N] ").strip().lower() in ("y", "yes"):
            return
    note("Nothing was changed.")
    raise typer.Exit(1)


def drop_typed_ahead() -> None:
    """Discard what was typed before a question appeared, so that it is not taken as the answer."""
    if sys.platform != "win32":
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)


def decide(project: Project, principal: Principal, call: Call) -> bool:
    """Show a call, and ask until a decision is stored. Return False if the person leaves the call waiting."""
    note("\n".join(["", *views.describe(call)]))
    choices = _choices(project, principal, call)
    menu = ", ".join(f"[{word[0]}]{word[1:]}" for word in choices)
    while True:
        try:
            typed = read(f"{menu}, or [l]eave it for later? ").strip().lower()
            if typed in ("l", "leave"):
                return False
            typed = _SYNONYMS.get(typed, typed) if call.waits_for else typed
            if word := next((word for word in choices if typed in (word, word[0])), None):
                block(choices[word]())
                return True
        except EOFError:
            return False
        except (InvalidArguments, Forbidden) as refusal:
            note(line(str(refusal)))
        except Conflict as conflict:
            # Someone else decided or edited first. Resume, and show the call again if it still waits.
            note(line(str(conflict)))
            return True


def _choices(
    project: Project, principal: Principal, call: Call
) -> Mapping[str, Callable[[], Coroutine[Any, Any, Call]]]:
    """Return the possible decisions by their words. Each holds only for the version of the call that was shown."""
    target, version = (project, principal, call.id), call.version
    if call.waits_for is None:
        return {
            "happened": lambda: approvals.resolve(*target, happened=True, version=version),
            "did not happen": lambda: approvals.resolve(*target, happened=False, version=version),
        }
    reject = {
        "reject": lambda: approvals.reject(*target, reason=read("Reason, for the model (optional): "), version=version)
    }
    if call.waits_for is Wait.APPROVAL:
        return {
            "approve": lambda: approvals.approve(*target, version=version),
            "edit": lambda: approvals.approve(*target, arguments=_edited(call), version=version),
            **reject,
        }
    is_question = call.waits_for is Wait.QUESTION
    schema = call.schema or ({"type": "string"} if is_question else {})
    word = "answer" if is_question else "submit"
    return {word: lambda: approvals.submit(*target, _answer(schema), version=version), **reject}


def _edited(call: Call) -> JsonObject:
    note("Type a new value, or Enter to keep one. The call is then approved.")
    edited = {}
    for key, value in call.arguments.items():
        typed = read(f"  {views.label_of(key)} [{literal(value)}]: ")
        edited[key] = _value(typed, {"type": "string"} if isinstance(value, str) else {}) if typed.strip() else value
    return edited


def _answer(schema: JsonObject) -> Json:
    """Ask for an answer that fits the schema. An object is asked for field by field."""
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
    """Parse what was typed as JSON if that fits the schema, and otherwise keep it as text."""
    if schema.get("type") == "boolean" and typed.strip().lower() in _SYNONYMS:
        return typed.strip().lower().startswith("y")
    with suppress(ValueError):
        if isinstance(value := loads(typed), str) or schema.get("type") != "string":
            return value
    return typed
