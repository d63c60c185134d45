"""Prints a run's events in words."""

from collections.abc import Iterator, Sequence

from sayso.cli import views
from sayso.cli.console import fields, out, table
from sayso.cli.text import brief, cell
from sayso.core import events
from sayso.core.errors import DamagedRun
from sayso.core.json import Json, loads
from sayso.core.results import Run
from sayso.core.values import moment
from sayso.services.audit import ChangeView
from sayso.store.audit.entries import Entry

SHOWN = 400
"""How many characters of a text are shown. `sayso calls show` and `--json` cut nothing."""


def describe_change(change: ChangeView) -> str:
    """Return a change to a rule, a setting or the like, in words."""
    if change.damaged:
        return "(damaged)"
    subject = change.name
    if change.what == "setting":
        source, _, key, owner, agent = loads(change.name)
        subject = f"{key} of {source}, {views.level(owner, agent)}"
    if change.removed:
        return f"{change.what} {subject} removed"
    return f"{change.what} {subject}" + ("" if change.value is None else f": {brief(change.value, SHOWN)}")


def show(run: Run, entries: Sequence[Entry]) -> None:
    """Print a summary of the run, then one line for each event."""
    usage = run.usage
    fields(
        {
            "Run": run.id,
            "Status": run.status,
            "Started": run.started_at,
            "Owner": run.owner,
            "Agent": run.agent,
            "User": run.user,
            "Conversation": run.conversation,
            "Tokens": f"{usage.input_tokens:,} in, {usage.output_tokens:,} out" if usage.total_tokens else None,
            "Untrusted": run.untrusted,
            "Content": "damaged: run `sayso log verify`" if run.damaged else "erased" if run.erased else None,
        }
    )
    out()
    table(("time", "event", "tool", "details"), _rows(entries))
    for call in views.waiting(run):
        out("\n".join(["", *views.describe(call), *(f"  {command}" for command in views.decisions(call))]))


def _rows(entries: Sequence[Entry]) -> Iterator[tuple[object, ...]]:
    for entry in entries:
        try:
            event = entry.event
        except DamagedRun:
            yield "", "damaged", entry.tool, f"event {entry.seq}"
            continue
        parts = [entry.call] if entry.data is None else _details(entry.run, event)
        moved = isinstance(event, events.Ended | events.RunStatusChanged)
        name = event.status if moved else entry.type.replace("run_started", "began").replace("_", " ")
        if any(parts) or not isinstance(event, events.Replied):  # a reply with only calls needs no line of its own
            yield cell(moment(entry.at))[-8:], name, entry.tool, " | ".join(str(part) for part in parts if part)


def _said(value: Json) -> str:
    return "" if value in (None, "") else brief(value, SHOWN)


def _details(run_id: str, event: events.Event) -> list[object]:
    match event:
        case events.RunStarted():
            by, parent = event.by and f"by {event.by}", event.parent and f"for {event.parent}"
            return [event.model, event.caller.tiers and f"as {cell(event.caller.tiers)}", by, parent]
        case events.Prompted() | events.Replied():
            cut_off, discarded = getattr(event, "cut_off", None), getattr(event, "discarded", False)
            fault = _said(getattr(event, "fault", None))
            return [_said(event.text), cut_off and f"cut off: {cut_off}", discarded and "discarded", fault]
        case events.Requested():
            return [_said(event.raw), event.call]
        case events.WaitStarted():
            return [f"{event.waits_for}: {_said(event.summary)}", event.reason]
        case events.Decided():
            edit = event.edit is not None and f"edited to {_said(event.edit)}"
            return [f"{event.decision} by {event.by or 'Sayso'}", edit, _said(event.reason), _said(event.value)]
        case events.Started():
            return [event.severity, f"allowed by {event.rule}", f"policy {event.policy}"]
        case events.Ended():
            took = event.latency_ms is not None and f"{event.latency_ms:,.1f} ms"
            cause = _said(event.error.strip().rpartition("\n")[2]) if event.error else ""
            return [_said(event.content), cause, event.rule and f"rule: {event.rule}", took]
        case events.RunStatusChanged():
            return [_said(event.error)]
        case events.Changed():
            return [describe_change(ChangeView.of(run_id, event)), f"by {event.by}"]
    return [f"{name}: {_said(value)}" for name, value in event.details().items() if value]
