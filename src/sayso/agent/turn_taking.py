"""A run's wait for its turn at the model, among the runs of its conversation."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial

from sayso.core.events import RunStatusChanged
from sayso.core.status import RunStatus
from sayso.runtime.pipeline.run_context import Drained
from sayso.store import Journal
from sayso.store.leases import LEASE_MS
from sayso.store.repositories import turns

READER_WAIT = 5.0
"""Seconds that a run keeps the turn while nobody reads its stream."""

_enclosing: ContextVar[tuple[str | None, ...]] = ContextVar("enclosing", default=())
"""The lease holders of the runs that this code is part of, as a tool's code is."""


@contextmanager
def within(journal: Journal) -> Iterator[None]:
    """Marks the body as part of the run. A run that one of its tools starts shares its turn."""
    token = _enclosing.set((*_enclosing.get(), journal.holder))
    try:
        yield
    finally:
        _enclosing.reset(token)


def _conversation_of(journal: Journal) -> str | None:
    """None for a called agent too, which works within its caller's turn."""
    return None if journal.state.start.root else journal.state.conversation_id


async def wait_for_turn(journal: Journal) -> None:
    """Returns once the run has the turn. A background run leaves its worker instead, and is woken when it is next."""
    if not (conversation_id := _conversation_of(journal)):
        return
    state, store = journal.state, journal.store
    await journal.commit()
    if len(holders := _enclosing.get()) > 1:
        taken = await store.aread(partial(turns.current, conversation_id=conversation_id))
        if taken and taken[1] in holders:
            return
    background, waited = state.start.background, False
    while ahead := await store.awrite(lambda tx: turns.take(tx, conversation_id, state.id, journal.holder, background)):
        if background:
            raise Drained(LEASE_MS)  # nobody wakes it if the run ahead crashes
        waited = True
        with store.notifier.watch(ahead) as watch:
            while await store.aread(lambda tx: turns.ahead_of(tx, conversation_id, state.id, False)) == ahead:
                await watch.wait()
    if waited and state.status is RunStatus.RUNNING:
        journal.add(
            RunStatusChanged(status=RunStatus.RUNNING)
        )  # so that the wait does not count towards its time budget


async def wait_for_reader(journal: Journal, drained: Callable[[], Awaitable[None]]) -> None:
    """Waits until a stream has been read. Its reader may have gone, or may itself be waiting for a later run."""
    if not (conversation_id := _conversation_of(journal)):
        await drained()
        return
    with suppress(TimeoutError):
        async with asyncio.timeout(READER_WAIT):
            await drained()
            return
    await journal.store.awrite(partial(turns.step_aside, conversation_id=conversation_id, run_id=journal.state.id))
    await drained()
    await wait_for_turn(journal)
