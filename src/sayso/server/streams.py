"""A run as server-sent events. The store is the truth, so a stream can start anywhere, in any process."""

import time
from collections import deque
from collections.abc import AsyncIterator
from functools import partial

from sayso.core.json import Json, dumps
from sayso.core.status import RunStatus
from sayso.server.app_state import AppState
from sayso.server.credentials import Credentials
from sayso.services.principal import Principal
from sayso.store import Transaction
from sayso.store.audit.entries import Entry
from sayso.store.repositories import worklog

KEEP_ALIVE_SECONDS = 15


def _frame(kind: str, data: Json, number: int | None = None) -> str:
    return (f"id: {number}\n" if number else "") + f"event: {kind}\ndata: {dumps(data)}\n\n"


def _news(tx: Transaction, run_id: str, after: int) -> tuple[bool, list[Entry]]:
    """Whether the run has ended, then its new events: in that order, none is left behind."""
    status, last = tx.execute("SELECT status, seq FROM runs WHERE id = ?", (run_id,)).fetchall()[0]
    return RunStatus(status).ended, worklog.entries(tx, run_id, after) if last > after else []


async def is_over(app_state: AppState, run_id: str, after: int) -> bool:
    """Whether the run has ended, and has no event past this one."""
    return await app_state.store.aread(partial(_news, run_id=run_id, after=after)) == (True, [])


async def follow(
    app_state: AppState, credentials: Credentials, principal: Principal, run_id: str, after: int
) -> AsyncIterator[str]:
    """The events past `after`, and live text between them. It ends with the run, or with the visitor's access."""
    chunks: deque[str] = deque()

    def on_text(chunk: str) -> None:
        chunks.append(chunk)
        watch.wake()

    app_state.streams += 1
    try:
        with app_state.store.notifier.watch(run_id) as watch, app_state.background.on_text(run_id, on_text):
            yield "retry: 1000\n\n"
            ended, sent_at = False, time.monotonic()
            while not ended and not app_state.closing:
                ended, entries = await app_state.store.aread(partial(_news, run_id=run_id, after=after))
                if entries or chunks or time.monotonic() - sent_at > KEEP_ALIVE_SECONDS:
                    if await credentials.principal(app_state) != principal:
                        return
                    text = "".join(chunks.popleft() for _ in range(len(chunks)))
                    yield _frames(principal, entries, text) or ": still here\n\n"
                    after, sent_at = entries[-1].seq if entries else after, time.monotonic()
                if not ended:
                    await watch.wait()
    finally:
        app_state.streams -= 1


def _frames(principal: Principal, entries: list[Entry], text: str) -> str:
    """Text goes before the reply that it is a preview of."""
    frames = [_frame(entry.type, principal.event(entry), entry.seq) for entry in entries]
    if text:
        place = next((index for index, entry in enumerate(entries) if entry.type == "replied"), len(entries))
        frames.insert(place, _frame("text", {"text": text}))
    return "".join(frames)
