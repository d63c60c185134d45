"""`sayso log`."""

import os
import shlex
import tempfile
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from sayso.cli import options, timeline
from sayso.cli.console import DONE, FAILED, AsJson, done, emit, note, open_store, out, principal_for, table
from sayso.cli.options import RunId, named
from sayso.cli.prompts import confirm
from sayso.cli.text import brief, cell, count, line
from sayso.core.errors import ConfigError
from sayso.core.protected import protected
from sayso.core.results import Run
from sayso.runtime import Runtime
from sayso.services import audit, runs, verification
from sayso.services.paging import Filter
from sayso.store.audit import export as exports
from sayso.store.audit import verify as verifying

app = typer.Typer()


@app.command("list")
def list_runs(
    status: Annotated[str | None, named("S", "Only those with this status, or with a call that has it.")] = None,
    owner: options.OfOwner = None,
    agent: options.OfAgent = None,
    tool: options.OfTool = None,
    user: options.OfUser = None,
    since: options.Since = None,
    until: options.Until = None,
    changes: Annotated[bool, typer.Option("--changes", help="List changes to rules, settings and the like.")] = False,
    before: options.Before = None,
    limit: options.PageSize = None,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first. A call made outside an agent is a run of its own."""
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
    if changes:
        if any((status, owner, agent, tool, user)):
            raise ConfigError("Changes are filtered only by --since and --until.")
        _list_changes(wanted.since, wanted.until, before, wanted.limit, as_json)
        return
    with open_store() as runtime:
        listed = [each.run for each in options.items_of(runs.listing(runtime, principal_for(runtime), wanted))]
    if as_json:
        emit(listed)
        return
    rows = [(r.id, r.started_at, r.status, r.agent, r.user, len(r.calls), _about(r)) for r in listed]
    table(("run", "time", "status", "agent", "user", "calls", "about"), rows, empty="No runs match.")


def _list_changes(since: datetime | None, until: datetime | None, before: str | None, most: int, as_json: bool) -> None:
    with open_store() as runtime:
        page = audit.list_changes(runtime, principal_for(runtime), since=since, until=until, before=before, limit=most)
    changes = options.items_of(page)
    if as_json:
        emit([{"run" if key == "run_id" else key: value for key, value in vars(each).items()} for each in changes])
        return
    rows = [(each.run_id, each.at, each.by, timeline.describe_change(each)) for each in changes]
    table(("run", "time", "by", "change"), rows, empty="No changes match.")


def _about(run: Run) -> str:
    if run.damaged:
        return "(damaged)"
    if run.erased:
        return "(erased)"
    return brief(run.prompt or " ".join(f"{call.tool} ({call.status})" for call in run.calls), 60)


@app.command()
def show(run_id: RunId, as_json: AsJson = False) -> None:
    """Show a run, event by event."""
    with open_store() as runtime:
        principal = principal_for(runtime)
        run, entries = runs.get(runtime, principal, run_id).run, runs.entries(runtime, principal, run_id)
    if as_json:
        emit(run.to_json() | {"events": [entry.to_json() for entry in entries]})
    else:
        timeline.show(run, entries)


@app.command()
def verify(
    file: Annotated[Path | None, typer.Argument(metavar="EXPORT", help="An export. By default, the store.")] = None,
    public_key: Annotated[str | None, named("K", "The key to trust, in place of the store's.")] = None,
    as_json: AsJson = False,
) -> None:
    """Check that no sealed event was changed, removed or reordered.

    An export with --public-key needs no project and no store. The exit status is 1 if anything is wrong.
    """
    if file and public_key:
        report = _verify_file(file, [verifying.public_key(public_key)])
    else:
        with open_store(missing="Give the key to check the export with as --public-key." if file else "") as runtime:
            principal = principal_for(runtime)
            if file:
                report = _verify_file(file, audit.public_keys(runtime, principal))
            else:
                report = verification.verify(runtime, principal, public_key)
    if as_json:
        emit({"ok": report.ok, **vars(report)})
    elif report.ok:
        sealed = f", last checkpoint {cell(report.sealed_at)}" if report.sealed_at else ""
        out(f"The {'export' if file else 'worklog'} verifies: {_size(report)}{sealed}.")
        if report.erased_runs:
            out(f"Erased, on record: {count(report.erased_runs, 'run')}.")
        if report.restores:
            out(f"Commits were lost, on record: {count(report.restores, 'acknowledged restore')}.")
        if report.unsealed_events:
            out(f"Not sealed yet, so not proven: {count(report.unsealed_events, 'event')}.")
    else:
        out("\n  ".join([f"The {'export' if file else 'worklog'} does NOT verify:", *map(line, report.problems)]))
    raise typer.Exit(DONE if report.ok else FAILED)


def _verify_file(file: Path, keys: list[str]) -> verifying.Report:
    try:
        with file.open(encoding="utf-8-sig", errors="surrogateescape") as lines:
            return exports.verify_export(lines, keys)
    except OSError as error:
        raise ConfigError(f"{file} cannot be read: {error.strerror}.") from None


def _size(report: verifying.Report) -> str:
    return f"{count(report.events, 'event')} in {count(report.runs, 'run')}"


@app.command()
def export(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Where to write it, such as worklog.jsonl.")],
    as_json: AsJson = False,
) -> None:
    """Write the worklog as JSON Lines that end in a signed checkpoint.

    The file appears whole or not at all, and only you can read it. It replaces no file but an earlier export.
    """
    with open_store(missing="") as runtime:
        report = _export(runtime, file.expanduser().resolve())
    key = report.public_keys[0]
    done(as_json, {"file": str(file), **vars(report)}, f"Wrote {_size(report)} to {file}.")
    if not as_json:
        note(f"Anyone can check it with: sayso log verify {shlex.quote(str(file))} --public-key {key}")


def _is_export(file: Path) -> bool:
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        return stream.read(20).startswith(('{"run":"run_', '{"type":"seal"'))


def _export(runtime: Runtime, file: Path) -> verifying.Report:
    if not file.parent.is_dir() or (file.exists() and not file.is_file()):
        raise ConfigError(f"{file} cannot be written. Name a plain file in a folder that exists.")
    if file in protected() or (file.exists() and file.stat().st_size and not _is_export(file)):
        raise ConfigError(f"{file} is not an export, so it is not replaced. Name another file.")
    number, draft = tempfile.mkstemp(prefix=f".{file.name[:100]}.", dir=file.parent)
    try:
        with os.fdopen(number, "w", encoding="utf-8", newline="\n") as stream:
            report = audit.export(runtime, principal_for(runtime), stream.write)
            stream.flush()
            os.fsync(number)
        Path(draft).replace(file)
    finally:
        Path(draft).unlink(missing_ok=True)
    return report


@app.command()
def erase(
    user: Annotated[str | None, named("U", "Erase this user's runs. Those that are open are cancelled.")] = None,
    owner: Annotated[str | None, named("O", "Whose user it is, if several owners have one of that name.")] = None,
    no_owner: Annotated[bool, typer.Option("--no-owner", help="Erase the user of that name who has no owner.")] = False,
    older_than: Annotated[str | None, named("AGE", "Erase the runs that ended longer ago, such as 90d.")] = None,
    yes: options.Yes = False,
    as_json: AsJson = False,
) -> None:
    """Remove the content of runs for good. The worklog still verifies, and says what was erased."""
    if (user is None) == (older_than is None):
        raise ConfigError("Say what to erase with one of --user and --older-than.")
    if (owner or no_owner) and (user is None or (owner and no_owner)):
        raise ConfigError("One of --owner and --no-owner says whose user to erase, so it goes with --user.")
    owner = "" if no_owner else owner
    age = options.span(older_than) if older_than else 0
    with open_store(missing="Nothing was erased.") as runtime:
        whose = f" of the owner {owner!r}" if owner else " who has no owner" if no_owner else ""
        which = f"of the user {user!r}{whose}" if user else f"older than {older_than}"
        confirm(f"Erase the content of all runs {which}? This cannot be undone.", yes=yes or as_json)
        principal = principal_for(runtime)
        erased = (
            audit.erase_user(runtime, principal, user, owner) if user else audit.erase_older(runtime, principal, age)
        )
    done(as_json, {"erased": erased}, f"Erased the content of {count(erased, 'run')}.")


@app.command("public-key")
def show_public_key(as_json: AsJson = False) -> None:
    """Print the public key that the worklog and its exports verify with."""
    with open_store(create=True) as runtime:
        key, *earlier = audit.public_keys(runtime, principal_for(runtime))
    done(as_json, {"public_key": key, "earlier": earlier}, key)
