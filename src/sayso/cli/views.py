"""Runs and calls in words: what happened, what waits, and the commands that deal with it."""

import json
import sys
from collections.abc import Iterator
from datetime import UTC, datetime

from sayso.cli.console import DONE, FAILED, WAITING, note, styled
from sayso.cli.text import brief, cell, line, literal
from sayso.core.json import Json
from sayso.core.results import Call, Run
from sayso.core.status import CallStatus, RunStatus, Wait

HEADINGS = {
    Wait.APPROVAL: "needs approval",
    Wait.QUESTION: "asks a question",
    Wait.EXTERNAL: "waits for its result",
    Wait.AGENT: "waits for another agent",
    None: "has an unknown outcome",
}
"""What a waiting call needs, by its `waits_for`."""

_DECISIONS = {
    Wait.APPROVAL: ["approve {}", "reject {} --reason TEXT"],
    Wait.QUESTION: ["submit {} --result JSON", "reject {}"],
    Wait.EXTERNAL: ["submit {} --result JSON", "reject {}"],
    None: ["resolve {} --happened", "resolve {} --not-happened"],
}


def status_of(run: Run) -> int:
    """Return the exit status for a run."""
    return DONE if run.status is RunStatus.COMPLETED else FAILED if run.status.ended else WAITING


def waiting(run: Run) -> list[Call]:
    """Return the run's calls that wait for a person."""
    return [*run.unknown, *run.pending]


def as_result(value: Json) -> str:
    """Return text as it is, and anything else as indented JSON."""
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


def note_outcome(call: Call) -> None:
    """Print one line about a call that has ended."""
    text = f"  {line(call.tool)} {brief(call.arguments, 60)} -> {styled(call.status, sys.stderr, word=call.status)}"
    print(f"{text}: {brief(call.content, 100 if call.status is CallStatus.OK else 300)}", file=sys.stderr, flush=True)


def describe(call: Call) -> Iterator[str]:
    """Yield the lines that a person needs to decide on a call. No argument is cut short, or can fake a line."""
    yield f"{line(call.tool)} {HEADINGS[call.waits_for]}: {line(call.summary if call.waits_for else str(call.content))}"
    rows = {
        "Arguments": argument_lines(call.arguments),
        "Why": [line(call.reason)] if call.reason and call.waits_for else [],
        "Asked by": [f"the agent {line(call.agent)}"] if call.agent else [],
        "Owner": [line(call.owner)] if call.owner else [],
        "For user": [line(call.user)] if call.user else [],
        "Earlier": [call.earlier_attempt] if call.earlier_attempt and call.waits_for else [],
        "Expires": [cell(call.expires_at)] if call.expires_at else [],
        "Call": [call.id],
    }
    for label, texts in rows.items():
        for number, text in enumerate(texts):
            yield f"  {'' if number else label + ':':<11}{text}"


def argument_lines(arguments: Json) -> list[str]:
    """Return one line for each argument."""
    if not isinstance(arguments, dict) or not arguments:
        return [literal(arguments)]
    return [f"{label_of(key)} = {literal(value)}" for key, value in arguments.items()]


def label_of(key: str) -> str:
    """Return an argument's name, quoted unless it is a plain word."""
    return key if key.isascii() and key.isidentifier() else literal(key)


def decisions(call: Call) -> list[str]:
    """Return the commands that decide on a call, or none if it does not wait for a person."""
    waits = call.uncertain or call.status in (CallStatus.PENDING, CallStatus.UNKNOWN)
    return [f"sayso calls {each.format(call.id)}" for each in _DECISIONS.get(call.waits_for, ())] if waits else []


def note_waiting(run: Run, *, described: bool = False) -> None:
    """Print what a run waits for, and how to resume it. With `described`, the calls have been shown already."""
    for call in waiting(run):
        note("\n".join(["", *(() if described else describe(call)), "Decide with one of:"]))
        note("\n".join(f"  {command}" for command in decisions(call)))
    if not run.status.ended:
        note(f"Then resume with:\n  sayso resume {run.id}")


def call_details(call: Call) -> str:
    """Return a call's "details" in a listing: what it waits for, or else its arguments."""
    if call.damaged:
        return "(damaged)"
    if call.uncertain:
        return f"may have taken effect: {brief(call.arguments)}"
    if call.expires_at and call.expires_at <= datetime.now(UTC):
        return f"expired: {brief(call.summary)}"
    return f"{call.waits_for}: {brief(call.summary)}" if call.waits_for else brief(call.arguments)


def level(owner: str | None, agent: str | None) -> str:
    """Return whom a setting is stored for, such as `for the agent clerk of the owner acme`."""
    parties = [f"the {kind} {name}" for kind, name in (("agent", agent), ("owner", owner)) if name]
    return f"for {' of '.join(parties) or 'everyone'}"
