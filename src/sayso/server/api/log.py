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
from sayso.core.json import Json, as_text
from sayso.runtime import Runtime
from sayso.runtime.restores import Acknowledgement
from sayso.server.api.basics import Admin, Before, Body, CurrentAppState, PageSize, Wanted, api_router
from sayso.services import audit, calls
from sayso.services.audit import ChangeView
from sayso.services.paging import Page
from sayso.services.principal import Principal
from sayso.services.verification import Verification

router = api_router("worklog")
CSV_COLUMNS = (
    "id run_id requested_at agent user tool status rule decided_by latency_ms summary arguments content"
    " settled_by uncertain damaged"
)
"""The fields of `Call` that the CSV export has, in order."""
LONGEST_CELL = 32_000
"""A spreadsheet holds 32,767 characters in a cell. The JSON Lines export cuts nothing."""


@router.get("/log/changes")
def list_changes(
    app_state: CurrentAppState, principal: Admin, before: Before = None, limit: PageSize = 50
) -> Page[ChangeView]:
    """Lists changes to rules, settings, secrets, agents, users and tokens. Those made together stay on one page."""
    return audit.list_changes(app_state.runtime, principal, before=before, limit=limit)


@router.get("/log/verification")
async def get_verification(app_state: CurrentAppState, principal: Admin) -> Verification:
    """Gives the result of the latest check of the worklog."""
    return await app_state.verifier.latest(principal)


@router.post("/log/verification")
async def verify_log(app_state: CurrentAppState, principal: Admin) -> Verification:
    """Checks the whole worklog. If that takes over two seconds, the answer says `running`: ask again with GET."""
    return await app_state.verifier.start(principal)


@dataclass(frozen=True)
class RestoreStatus:
    """Whether the store waits for an admin to acknowledge a restore."""

    loss: str | None
    """What the store has lost. While there is any, no run and no call starts."""


class AcknowledgeBody(Body):
    keep_open_runs: bool = False
    """Let the open runs continue. By default they are cancelled, as they may have advanced since the backup."""


@router.get("/log/restore")
def get_restore(app_state: CurrentAppState, principal: Admin) -> RestoreStatus:
    """Says whether the store was restored, emptied or made anew, and nobody has acknowledged that yet."""
    return RestoreStatus(audit.loss(app_state.runtime, principal))


@router.post("/log/restore/acknowledge")
async def acknowledge_restore(app_state: CurrentAppState, principal: Admin, body: AcknowledgeBody) -> Acknowledgement:
    """Accepts the loss, on record, so that runs and calls can start again."""
    return await audit.acknowledge_restore(app_state.runtime, principal, keep_open_runs=body.keep_open_runs)


def _download(content: Iterator[bytes] | AsyncIterator[str], media_type: str, name: str) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return StreamingResponse(content, media_type=media_type, headers=headers)


def _export_to_file(runtime: Runtime, principal: Principal) -> IO[bytes]:
    """Export to a temporary file, so that a log that does not verify is an error and never half a download."""
    file = tempfile.TemporaryFile()  # noqa: SIM115  the response closes it
    try:
        audit.export(runtime, principal, lambda line: file.write(line.encode()))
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
    """Exports every event, ending in a signed checkpoint that `sayso log verify FILE` checks."""
    file = await asyncio.to_thread(_export_to_file, app_state.runtime, principal)
    return _download(_chunks(file), "application/x-ndjson", "worklog.jsonl")


def cell(value: Json) -> str:
    """Return the value as text that a spreadsheet shows as it is, and never runs as a formula."""
    text = "" if value is None else value.isoformat() if isinstance(value, datetime) else as_text(value)
    text = text if len(text) <= LONGEST_CELL else f"{text[:LONGEST_CELL]}…"
    is_formula = text.lstrip()[:1] in set("=+-@\uff1d\uff0b\uff0d\uff20") or text[:1] in set("\t\r\n")
    return f"'{text}" if is_formula and not isinstance(value, int | float) else text


@router.get("/log/export.csv", response_class=Response, responses={200: {"content": {"text/csv": {}}}})
async def export_calls(app_state: CurrentAppState, principal: Admin, wanted: Wanted) -> Response:
    """Exports all the calls that match, a row each, for a spreadsheet. Times are in UTC."""
    wanted = replace(wanted, limit=200)
    first = await asyncio.to_thread(calls.listing, app_state.runtime, principal, wanted)

    async def rows() -> AsyncIterator[str]:
        page = first
        yield "\ufeff" + ",".join(CSV_COLUMNS.split()) + "\r\n"  # the byte order mark makes Excel read UTF-8
        while True:
            lines = ([cell(getattr(call, name)) for name in CSV_COLUMNS.split()] for call in page.items)
            csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL).writerows(lines)
            yield text.getvalue()
            if page.next is None:
                return
            page = await asyncio.to_thread(
                calls.listing, app_state.runtime, principal, replace(wanted, before=page.next)
            )

    return _download(rows(), "text/csv", "calls.csv")
