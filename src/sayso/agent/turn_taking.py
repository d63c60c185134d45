"""Runs of one conversation take turns, so that only one of them asks the model at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial

from sayso.core.events import RunStatusChanged
from sayso.core.status import RunStatus
from sayso.runtime.pipeline.run_context import RunPostponed
from sayso.store import Journal, locks
from sayso.store.leases import LEASE_MS
from sayso.store.repositories import turns

READER_WAIT = 5.0
"""Seconds that a run keeps the turn while nobody reads its stream."""

_enclosing: ContextVar[tuple[str | None, ...]] = ContextVar("enclosing", default=())
"""The lease holders of the runs that the current code is running inside, as a tool's code does."""


@contextmanager
def within(journal: Journal) -> Iterator[None]:
    """Notes that the body runs inside this run. A run that one of its tools starts then shares its turn."""
    token = _enclosing.set((*_enclosing.get(), journal.holder))
    try:
        yield
    finally:
        _enclosing.reset(token)


def _conversation_of(journal: Journal) -> str | None:
    """Returns the conversation to take turns in. None for a called agent, which uses its caller's turn."""
    return None if journal.state.start.root else journal.state.conversation_id


async def wait_for_turn(journal: Journal) -> None:
    """Returns once the run has the turn. A background run that must wait frees its worker, and is woken later."""
    if not (conversation_id := _conversation_of(journal)):
        return
    state, store = journal.state, journal.store
    await journal.commit()
    if len(holders := _enclosing.get()) > 1:
        taken = await store.aread(partial(turns.current, conversation_id=conversation_id))
        if taken and taken[1] in holders:
            return
    background, waited = state.start.background, False
    take = partial(
        turns.take, conversation_id=conversation_id, run_id=state.id, holder=journal.holder, background=background
    )
    while ahead := await store.awrite(take, [locks.conversation(conversation_id)]):
        if background:
            raise RunPostponed(LEASE_MS)  # nobody wakes it if the run ahead crashes
        waited = True
        with store.notifier.watch(ahead) as watch:
            while await store.aread(lambda tx: turns.ahead_of(tx, conversation_id, state.id, False)) == ahead:
                await watch.wait()
    if waited and state.status is RunStatus.RUNNING:
        # This restarts the run's clock, so that the wait does not count towards its time budget.
        journal.add(RunStatusChanged(status=RunStatus.RUNNING))


async def wait_for_reader(journal: Journal, drained: Callable[[], Awaitable[None]]) -> None:
    """Waits until the stream's reader has caught up.

    The reader may have left, or may itself be waiting for a later run. So after READER_WAIT the run gives up its turn.
    """
    if not (conversation_id := _conversation_of(journal)):
        await drained()
        return
    with suppress(TimeoutError):
        async with asyncio.timeout(READER_WAIT):
            await drained()
            return
    step_aside = partial(turns.step_aside, conversation_id=conversation_id, run_id=journal.state.id)
    await journal.store.awrite(step_aside, [locks.conversation(conversation_id)])
    await drained()
    await wait_for_turn(journal)
