"""The worklog as a whole: changes, verification and exports."""

import asyncio
import csv
import io
import tempfile
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import IO

from fastapi import Response
from fastapi.responses import StreamingResponse

from sayso.core.errors import Conflict, StoreError
from sayso.core.events import Changed
from sayso.core.json import Json, as_text
from sayso.core.values import moment
from sayso.runtime.restores import Acknowledgement
from sayso.server.api.basics import Admin, Before, Body, CurrentAppState, Limit, Page, Wanted, api_router, paged
from sayso.server.api.calls import list_calls
from sayso.server.verification import Verification
from sayso.store import Store
from sayso.store.audit.export import export
from sayso.store.repositories import listings
from sayso.store.repositories.listings import Filter

router = api_router("worklog")
COLUMNS = (
    "id run_id requested_at agent user tool status rule decided_by latency_ms summary arguments content"
    " settled_by uncertain damaged"
)
LONGEST_CELL = 32_000
"""A spreadsheet holds 32,767 characters in a cell. The JSON Lines have everything."""


@dataclass(frozen=True, kw_only=True)
class ChangeView:
    """Something that was changed, and by whom. The values of settings and secrets are not recorded."""

    run_id: str
    at: datetime
    what: str
    name: str
    by: str
    value: Json
    removed: bool
    damaged: bool = False
    """Its events cannot be read, so all but its run and its time is empty."""


@router.get("/log/changes")
async def list_changes(
    app_state: CurrentAppState, principal: Admin, before: Before = None, limit: Limit = 50
) -> Page[ChangeView]:
    """Changes to rules, settings, secrets, agents, users and tokens. Those made together stay on one page."""

    def show(run_id: str) -> list[ChangeView]:
        if (state := app_state.store.state(run_id)).damaged:
            at = moment(state.start.at)
            return [ChangeView(run_id=run_id, at=at, what="", name="", by="", value=None, removed=False, damaged=True)]
        events = (entry.event for entry in app_state.store.events(run_id))
        return [
            ChangeView(
                run_id=run_id, at=moment(e.at), what=e.what, name=e.name, by=e.by, value=e.value, removed=e.removed
            )
            for e in events
            if isinstance(e, Changed)
        ]

    page = await paged(app_state, listings.runs, Filter(changes=True, before=before or None, limit=limit), show)
    return Page([change for together in page.items for change in together], page.next)


@router.get("/log/verification")
async def get_verification(app_state: CurrentAppState, principal: Admin) -> Verification:
    """The latest check of the worklog."""
    return await app_state.verifier.latest()


@router.post("/log/verification")
async def verify_log(app_state: CurrentAppState, principal: Admin) -> Verification:
    """Checks the whole worklog. If that takes over two seconds, the answer says `running`: ask again with GET."""
    return await app_state.verifier.start()


@dataclass(frozen=True)
class Restore:
    """Whether the store waits for an admin to acknowledge a restore."""

    loss: str | None
    """What the store has lost. While there is any, no run and no call starts."""


class Acknowledge(Body):
    keep_open_runs: bool = False
    """Let the open runs go on. By default they are cancelled, as they may have gone on since the backup."""


@router.get("/log/restore")
async def get_restore(app_state: CurrentAppState, principal: Admin) -> Restore:
    """Whether the store was restored, emptied or made anew, and nobody has acknowledged that yet."""
    return Restore(await asyncio.to_thread(app_state.store.loss))


@router.post("/log/restore/acknowledge")
async def acknowledge_restore(app_state: CurrentAppState, principal: Admin, body: Acknowledge) -> Acknowledgement:
    """Accepts the loss, on record, so that runs and calls can start again."""
    return await app_state.runtime.admin.aacknowledge_restore(keep_open_runs=body.keep_open_runs, by=principal.name)


def _download(content: Iterator[bytes] | AsyncIterator[str], media_type: str, name: str) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return StreamingResponse(content, media_type=media_type, headers=headers)


def _exported(store: Store) -> IO[bytes]:
    """Through a file, so that a log that does not verify is an error and never half a download."""
    file = tempfile.TemporaryFile()  # noqa: SIM115  the response closes it
    try:
        export(store, lambda line: file.write(line.encode()))
    except StoreError as error:
        file.close()
        raise Conflict(str(error)) from None
    file.seek(0)
    return file


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        yield from iter(lambda: file.read(1 << 18), b"")


@router.get("/log/export.jsonl", response_class=Response, responses={200: {"content": {"application/x-ndjson": {}}}})
async def export_log(app_state: CurrentAppState, principal: Admin) -> Response:
    """Every event, ending in a signed seal that `sayso log verify FILE` checks."""
    file = await asyncio.to_thread(_exported, app_state.store)
    return _download(_chunks(file), "application/x-ndjson", "worklog.jsonl")


def cell(value: Json) -> str:
    """A value that a spreadsheet shows as it is, and never runs as a formula."""
    text = "" if value is None else value.isoformat() if isinstance(value, datetime) else as_text(value)
    text = text if len(text) <= LONGEST_CELL else f"{text[:LONGEST_CELL]}…"
    starts = text.lstrip()[:1] in set("=+-@\uff1d\uff0b\uff0d\uff20") or text[:1] in set("\t\r\n")
    return f"'{text}" if starts and not isinstance(value, int | float) else text


@router.get("/log/export.csv", response_class=Response, responses={200: {"content": {"text/csv": {}}}})
async def export_calls(app_state: CurrentAppState, principal: Admin, wanted: Wanted) -> Response:
    """All the calls that match, a row each, for a spreadsheet. Times are in UTC."""
    wanted = replace(wanted, limit=200)
    first = await list_calls(app_state, principal, wanted)

    async def rows() -> AsyncIterator[str]:
        page = first
        yield "\ufeff" + ",".join(COLUMNS.split()) + "\r\n"  # the mark makes Excel read UTF-8
        while True:
            lines = ([cell(getattr(call, name)) for name in COLUMNS.split()] for call in page.items)
            csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL).writerows(lines)
            yield text.getvalue()
            if page.next is None:
                return
            page = await list_calls(app_state, principal, replace(wanted, before=page.next))

    return _download(rows(), "text/csv", "calls.csv")
