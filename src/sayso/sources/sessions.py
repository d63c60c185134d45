"""A separate session for each user of a remote source, in a bounded pool that closes idle sessions."""

import asyncio
import contextvars
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import TypeAlias

from sayso.core.errors import SaysoError, ToolError
from sayso.core.operation import Invocation
from sayso.core.values import Answer
from sayso.sources.client import Connector, SourceClient
from sayso.sources.connection import Connection

Key: TypeAlias = tuple[str | None, str | None, str | None]
"""The owner, the user, and the token. The token is only set for a caller without a user."""

MAX_SESSIONS, MAX_CHILDREN = 256, 16
SESSION_IDLE = "30m"
RECHECK_SECONDS = 1.0
"""How often a caller that waits for a free session checks whether other callers' calls have been decided."""


@dataclass(eq=False)
class _Session:
    client: SourceClient
    last_used: float = field(default_factory=time.monotonic)
    has_waiting_call: Callable[[], Awaitable[bool]] | None = None
    caller_is_gone: Callable[[], Awaitable[bool]] | None = None
    replaces: SourceClient | None = None
    """The client that was evicted to make room. It must finish closing before this one connects."""

    @property
    def busy(self) -> bool:
        return bool(self.client.calls) or self.client.busy


class SessionPool:
    """The sessions of one source. It is used only on the background loop.

    `listing` is the client that lists the source's tools. It also serves as one caller's session, so that a source with
    one user needs only one child process. It is disconnected before another caller gets it.
    """

    def __init__(self, connector: Connector, listing: SourceClient, max_sessions: int, idle_seconds: float) -> None:
        self._connector, self._listing = connector, listing
        self._max_sessions, self._idle_seconds = max_sessions, idle_seconds
        self._sessions: dict[Key, _Session] = {}
        self._closing: set[SourceClient] = set()
        self._freed: set[asyncio.Event] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._sweep: asyncio.Task[None] | None = None

    @property
    def clients(self) -> set[SourceClient]:
        """Every client that may have a connection."""
        return {self._listing, *self._closing, *(session.client for session in self._sessions.values())}

    def connection_awaiting(self, answer: Answer) -> Connection | None:
        """Returns the connection on which an open call waits for this answer."""
        return next(
            (connection for each in self.clients for connection in each.connections if connection.awaits(answer)), None
        )

    @asynccontextmanager
    async def session(self, invocation: Invocation) -> AsyncIterator[SourceClient]:
        """Lends the caller's own client, which may not be connected yet. Raises ToolError if the pool stays full."""
        ctx = invocation.ctx
        key = ctx.owner, ctx.user, None if ctx.user else invocation.token
        try:
            await self._end_if_abandoned(key)
        except SaysoError as error:
            raise ToolError(f"the store cannot say whose session it would get: {error}") from None
        session = self._sessions.get(key) or await self._admit(key)
        session.client.calls += 1
        session.has_waiting_call, session.caller_is_gone = invocation.has_waiting_call, invocation.caller_is_gone
        try:
            if replaced := session.replaces:
                await replaced.close()
                self._closing.discard(replaced)
                session.replaces = None
            yield session.client
        finally:
            session.client.calls -= 1
            session.last_used = time.monotonic()
            if not session.busy and not session.client.connected and self._sessions.get(key) is session:
                self._remove(key)  # it has no state left to keep
            for event in self._freed:
                event.set()
            self._schedule_sweep()

    async def close(self) -> None:
        """Closes every session, even if it is busy."""
        clients = self.clients
        if self._sweep:
            self._sweep.cancel()
        if self._timer:
            self._timer.cancel()
        await asyncio.gather(*(client.close() for client in clients))
        # Not earlier: the listing client must not pass to another caller while it is connected.
        self._sessions = {key: each for key, each in self._sessions.items() if each.busy or each.client.connected}
        self._closing -= clients
        self._timer = self._sweep = None

    async def _end_if_abandoned(self, key: Key) -> None:
        """Ends the session of a caller who was erased or removed, so that a new user of that name starts afresh."""
        session = self._sessions.get(key)
        if not (session and session.caller_is_gone and await session.caller_is_gone()):
            return
        if self._sessions.get(key) is not session:  # another call came first, while the store was read
            return
        if session.busy:  # it finishes under a key that no caller has, and the next sweep closes it
            self._sessions[None, "", f"abandoned {id(session)}"] = self._sessions.pop(key)
        elif (client := self._remove(key)) is not self._listing:
            await client.close()

    async def _admit(self, key: Key) -> _Session:
        """Adds a session. If the pool is full, it evicts the session that has been idle longest."""
        deadline, replaced = time.monotonic() + self._connector.timeout, None
        self._freed.add(freed := asyncio.Event())
        try:
            while key not in self._sessions and len(self._sessions) >= self._max_sessions:
                freed.clear()
                if replaced := await self._close_one(idle_since=time.monotonic()):
                    break
                if (left := deadline - time.monotonic()) <= 0:
                    raise ToolError(
                        f"all {self._max_sessions} of its sessions have calls that run or wait. Try again later, "
                        "or raise the source's `max_sessions`"
                    )
                with suppress(TimeoutError):
                    await asyncio.wait_for(freed.wait(), min(left, RECHECK_SECONDS))
        finally:
            self._freed.discard(freed)
        if key not in self._sessions:
            taken = any(session.client is self._listing for session in self._sessions.values())
            client = SourceClient(self._connector) if taken else self._listing
            self._sessions[key] = _Session(client, replaces=None if replaced is self._listing else replaced)
        return self._sessions[key]

    async def _close_one(self, idle_since: float) -> SourceClient | None:
        """Starts closing the least recently used session that nothing has used since then, and nothing waits on."""
        for key, session in sorted(self._sessions.items(), key=lambda item: item[1].last_used):
            if session.busy or session.last_used > idle_since or await _is_awaited(session):
                continue
            # A call may have come while the store was read.
            if not session.busy and session.last_used <= idle_since and self._sessions.get(key) is session:
                return self._remove(key)
        return None

    def _remove(self, key: Key) -> SourceClient:
        client = self._sessions.pop(key).client
        client.disconnect()
        self._closing = {each for each in (*self._closing, client) if each.connections}
        return client

    def _schedule_sweep(self) -> None:
        if self._timer is None and self._sessions:
            # An empty context, or the sweep would carry its first caller's trace.
            self._timer = asyncio.get_running_loop().call_later(
                self._idle_seconds / 10, self._start_sweep, context=contextvars.Context()
            )

    def _start_sweep(self) -> None:
        self._sweep = asyncio.create_task(self._close_idle())

    async def _close_idle(self) -> None:
        with suppress(SaysoError):  # the store cannot say, so the next sweep asks again
            for key in [key for key, session in self._sessions.items() if not session.busy]:
                await self._end_if_abandoned(key)
        while await self._close_one(idle_since=time.monotonic() - self._idle_seconds):
            pass
        self._timer = None
        self._schedule_sweep()


async def _is_awaited(session: _Session) -> bool:
    """True if the session's caller has a call that waits for a person. That call will need the session's state."""
    try:
        return bool(session.has_waiting_call and await session.has_waiting_call())
    except SaysoError:  # the store cannot say
        return True
