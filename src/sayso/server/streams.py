"""A run as server-sent events. They are read from the store, so a stream can start at any event, in any process."""

import time
from collections import deque
from collections.abc import AsyncIterator

from sayso.core.json import Json, JsonObject, dumps
from sayso.server.app_state import AppState
from sayso.server.credentials import Credentials
from sayso.services.principal import Principal
from sayso.services.runs import EventFeed

KEEP_ALIVE_SECONDS = 15


def _frame(kind: str, data: Json, number: int | None = None) -> str:
    return (f"id: {number}\n" if number else "") + f"event: {kind}\ndata: {dumps(data)}\n\n"


async def frames_of(
    app_state: AppState, credentials: Credentials, principal: Principal, feed: EventFeed, after: int
) -> AsyncIterator[str]:
    """Yield the events past `after`, with live text between them.

    The stream ends with the run, or once the credentials no longer stand for a principal with the same rights.
    """
    run_id = feed.run_id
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
                ended, events = await feed.read(after)
                if events or chunks or time.monotonic() - sent_at > KEEP_ALIVE_SECONDS:
                    if await credentials.principal(app_state.runtime) != principal:
                        return
                    text = "".join(chunks.popleft() for _ in range(len(chunks)))
                    yield _frames(events, text) or ": still here\n\n"
                    after, sent_at = events[-1]["seq"] if events else after, time.monotonic()
                if not ended:
                    await watch.wait()
    finally:
        app_state.streams -= 1


def _frames(events: list[JsonObject], text: str) -> str:
    """Return the events as frames, with the text before the reply that it is a preview of."""
    frames = [_frame(event["type"], event, event["seq"]) for event in events]
    if text:
        place = next((index for index, event in enumerate(events) if event["type"] == "replied"), len(events))
        frames.insert(place, _frame("text", {"text": text}))
    return "".join(frames)
