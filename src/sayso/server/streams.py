"""A run as server-sent events. The store is the truth, so a stream can start anywhere, in any process."""

import time
from collections import deque
from collections.abc import AsyncIterator
from functools import partial

from sayso.core.json import Json, dumps
from sayso.core.status import RunStatus
from sayso.server.site import Site
from sayso.server.visitors import Visitor
from sayso.store import worklog
from sayso.store.driver import Sql
from sayso.store.entries import Entry

KEEP_ALIVE_SECONDS = 15


def _frame(kind: str, data: Json, number: int | None = None) -> str:
    return (f"id: {number}\n" if number else "") + f"event: {kind}\ndata: {dumps(data)}\n\n"


def _news(sql: Sql, run_id: str, after: int) -> tuple[bool, list[Entry]]:
    """Whether the run has ended, then its new events: in that order, none is left behind."""
    status, last = sql.execute("SELECT status, seq FROM runs WHERE id = ?", (run_id,)).fetchall()[0]
    return RunStatus(status).ended, worklog.entries(sql, run_id, after) if last > after else []


async def is_over(site: Site, run_id: str, after: int) -> bool:
    """Whether the run has ended, and has no event past this one."""
    return await site.store.db.aread(partial(_news, run_id=run_id, after=after)) == (True, [])


async def follow(site: Site, visitor: Visitor, run_id: str, after: int) -> AsyncIterator[str]:
    """The events past `after`, and live text between them. It ends with the run, or with the visitor's access."""
    chunks: deque[str] = deque()

    def on_text(chunk: str) -> None:
        chunks.append(chunk)
        watch.wake()

    site.streams += 1
    try:
        with site.store.news.watch(run_id) as watch, site.background.on_text(run_id, on_text):
            yield "retry: 1000\n\n"
            ended, sent_at = False, time.monotonic()
            while not ended and not site.closing:
                ended, entries = await site.store.db.aread(partial(_news, run_id=run_id, after=after))
                if entries or chunks or time.monotonic() - sent_at > KEEP_ALIVE_SECONDS:
                    if await visitor.credentials.visitor(site) != visitor:
                        return
                    text = "".join(chunks.popleft() for _ in range(len(chunks)))
                    yield _frames(visitor, entries, text) or ": still here\n\n"
                    after, sent_at = entries[-1].seq if entries else after, time.monotonic()
                if not ended:
                    await watch.wait()
    finally:
        site.streams -= 1


def _frames(visitor: Visitor, entries: list[Entry], text: str) -> str:
    """Text goes before the reply that it is a preview of."""
    frames = [_frame(entry.type, visitor.event(entry), entry.seq) for entry in entries]
    if text:
        place = next((index for index, entry in enumerate(entries) if entry.type == "replied"), len(entries))
        frames.insert(place, _frame("text", {"text": text}))
    return "".join(frames)
