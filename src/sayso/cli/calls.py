"""`sayso calls`."""

from typing import Annotated

import typer

from sayso.cli import options, views
from sayso.cli.console import (
    AsJson,
    emit,
    fields,
    note,
    open_project,
    open_store,
    out,
    parse_arguments,
    parse_json,
    principal_for,
    table,
)
from sayso.cli.options import CallId, named
from sayso.cli.text import line, literal
from sayso.core.errors import ConfigError
from sayso.core.results import Call
from sayso.core.status import CallStatus
from sayso.core.threads import block
from sayso.runtime import Runtime
from sayso.services import approvals, calls, runs
from sayso.services.paging import Filter

app = typer.Typer()


@app.command("list")
def list_calls(
    status: Annotated[str | None, named("S", f"Only those that are {', '.join(CallStatus)} or uncertain.")] = None,
    owner: options.OfOwner = None,
    agent: options.OfAgent = None,
    tool: options.OfTool = None,
    user: options.OfUser = None,
    since: options.Since = None,
    until: options.Until = None,
    before: options.Before = None,
    limit: options.PageSize = None,
    as_json: AsJson = False,
) -> None:
    """List calls, newest first."""
    wanted = Filter(
        status=status,
        owner=owner,
        agent=agent,
        tool=tool,
        user=user,
        before=before,
        since=options.moment(since),
        until=options.moment(until),
        limit=options.page_size(limit, as_json),
    )
    with open_store() as runtime:
        listed = options.items_of(calls.listing(runtime, principal_for(runtime), wanted))
    if as_json:
        emit(listed)
        return
    rows = [(c.id, c.requested_at, c.tool, c.status, c.agent, c.user, views.call_details(c)) for c in listed]
    table(("call", "time", "tool", "status", "agent", "user", "details"), rows, empty="No calls match.")


@app.command()
def show(call_id: CallId, as_json: AsJson = False) -> None:
    """Show a call, its result, and what decided it."""
    with open_store() as runtime:
        call = calls.get(runtime, principal_for(runtime), call_id)
    if as_json:
        emit(call)
        return
    fields(
        {
            "Call": call.id,
            "Run": call.run_id,
            "Tool": call.tool,
            "Status": f"{call.status}, but it may have taken effect" if call.uncertain else call.status,
            "Waits for": call.waits_for,
            "Summary": call.summary,
            "Why it asked": call.reason,
            "Earlier attempt": call.earlier_attempt,
            "Idempotency key": call.idempotency_key if call.idempotency_key != call.id else None,
            "Owner": call.owner,
            "Agent": call.agent,
            "User": call.user,
            "Requested": call.requested_at,
            "Expires": call.expires_at,
            "Rule": call.rule and f"{call.rule} (policy {call.policy})",
            "Decided by": call.decided_by,
            "Settled by": call.settled_by,
            "Took": None if call.latency_ms is None else f"{call.latency_ms:,.1f} ms",
            "Sources": tuple(call.sources),
            "Images": len(call.images) or None,
            "Audit": None if call.audit is None else literal(call.audit),
            "Started run": call.child_run,
        }
    )
    sections = {
        "Arguments": views.argument_lines(call.arguments),
        "The answer must fit": [literal(call.schema)] if call.schema and call.waits_for != "approval" else [],
        "Result": [] if call.content is None else views.as_result(call.content).splitlines(),
        "Error": (call.error or "").splitlines(),
        "Decide with one of": views.decisions(call),
    }
    for title, lines in sections.items():
        if lines:
            out("\n  ".join([f"\n{title}:", *lines]))


@app.command()
def approve(
    call_id: CallId,
    args: Annotated[str | None, named("JSON", "Approve it with these arguments, which replace all of its own.")] = None,
    as_json: AsJson = False,
) -> None:
    """Approve a pending call. It runs when its run is resumed."""
    edit = None if args is None else parse_arguments(args)
    with open_project(create=False) as project:
        call = block(approvals.approve(project, principal_for(project.runtime), call_id, arguments=edit))
        verb = "Edited, for someone else to approve:" if call.status is CallStatus.PENDING else "Approved"
        _print_decision(project.runtime, call, verb, as_json)


@app.command()
def reject(
    call_id: CallId,
    reason: Annotated[str, typer.Option(metavar="R", help="Why. The model reads it.")] = "",
    as_json: AsJson = False,
) -> None:
    """Refuse a pending call."""
    with open_project(create=False) as project:
        call = block(approvals.reject(project, principal_for(project.runtime), call_id, reason=reason))
        _print_decision(project.runtime, call, "Rejected", as_json)


@app.command()
def submit(
    call_id: CallId,
    result: Annotated[str, typer.Option(metavar="JSON", help="The result or answer, or - to read standard input.")],
    as_json: AsJson = False,
) -> None:
    """Give an external call its result, or a question its answer."""
    value = parse_json("--result", result, example="""'"text"' or '{"done": true}'""")
    with open_project(create=False) as project:
        call = block(approvals.submit(project, principal_for(project.runtime), call_id, value))
        _print_decision(project.runtime, call, "Answered", as_json)


@app.command()
def resolve(
    call_id: CallId,
    happened: Annotated[bool, typer.Option("--happened", help="It took effect, and is not run again.")] = False,
    not_happened: Annotated[bool, typer.Option("--not-happened", help="It did not take effect.")] = False,
    as_json: AsJson = False,
) -> None:
    """Settle a call that is unknown or uncertain, once you have found out."""
    if happened == not_happened:
        raise ConfigError("Say what became of the call with one of --happened and --not-happened.")
    with open_project(create=False) as project:
        call = block(approvals.resolve(project, principal_for(project.runtime), call_id, happened=happened))
        _print_decision(project.runtime, call, f"Recorded as {'' if happened else 'not '}happened:", as_json)


def _print_decision(runtime: Runtime, call: Call, verb: str, as_json: bool) -> None:
    """Print a decision, and how to resume the call's run."""
    if as_json:
        emit(call)
        return
    out(f"{verb} {line(call.tool)} {literal(call.arguments)}")
    details = runs.get(runtime, principal_for(runtime), call.run_id)
    if not details.run.status.ended:
        who = "A server or worker resumes its run. To do it here" if details.in_background else "Resume its run with"
        note(f"{who}: sayso resume {details.outermost_id}")
