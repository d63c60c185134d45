"""A connection of their own for each user of a remote source, in a bounded pool that closes idle ones."""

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
from sayso.sources.connection import Connection, Dialer
from sayso.sources.link import Link

Key: TypeAlias = tuple[str | None, str | None, str | None]
"""The owner, the user, and the token of a caller that has no user."""

MAX_SESSIONS, MAX_CHILDREN = 256, 16
SESSION_IDLE = "30m"
RECHECK_SECONDS = 1.0
"""How often a caller that waits for room asks again whether other callers' waiting calls have been decided."""


@dataclass(eq=False)
class _Session:
    connection: Connection
    last_used: float = field(default_factory=time.monotonic)
    has_waiting_call: Callable[[], Awaitable[bool]] | None = None
    caller_is_gone: Callable[[], Awaitable[bool]] | None = None
    replaces: Connection | None = None
    """The connection that was closed to make room, and has to end first."""

    @property
    def busy(self) -> bool:
        return bool(self.connection.calls) or self.connection.busy


class SessionPool:
    """Lives on the home loop.

    `listing` is the connection that lists the source's tools. It doubles as one caller's session, so that a source with
    one user has one child. It is disconnected before it passes to another caller.
    """

    def __init__(self, dialer: Dialer, listing: Connection, most: int, idle_seconds: float) -> None:
        self._dialer, self._listing = dialer, listing
        self._most, self._idle_seconds = most, idle_seconds
        self._sessions: dict[Key, _Session] = {}
        self._closing: set[Connection] = set()
        self._freed: set[asyncio.Event] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._sweep: asyncio.Task[None] | None = None

    @property
    def connections(self) -> set[Connection]:
        """All that may have a link."""
        return {self._listing, *self._closing, *(session.connection for session in self._sessions.values())}

    def link_awaiting(self, answer: Answer) -> Link | None:
        """The link on which a call is still open, waiting for this answer."""
        return next((link for each in self.connections for link in each.links if link.awaits(answer)), None)

    @asynccontextmanager
    async def session(self, invocation: Invocation) -> AsyncIterator[Connection]:
        """The caller's own connection, which may have yet to connect. Raises ToolError if the pool stays full."""
        ctx = invocation.ctx
        key = ctx.owner, ctx.user, None if ctx.user else invocation.token
        try:
            await self._end_if_abandoned(key)
        except SaysoError as error:
            raise ToolError(f"the store cannot say whose session it would get: {error}") from None
        session = self._sessions.get(key) or await self._admit(key)
        session.connection.calls += 1
        session.has_waiting_call, session.caller_is_gone = invocation.has_waiting_call, invocation.caller_is_gone
        try:
            if replaced := session.replaces:
                await replaced.close()
                self._closing.discard(replaced)
                session.replaces = None
            yield session.connection
        finally:
            session.connection.calls -= 1
            session.last_used = time.monotonic()
            if not session.busy and not session.connection.connected and self._sessions.get(key) is session:
                self._remove(key)  # it has no state left to keep
            for event in self._freed:
                event.set()
            self._schedule_sweep()

    async def close(self) -> None:
        """Closes every connection, whatever it is doing."""
        connections = self.connections
        if self._sweep:
            self._sweep.cancel()
        if self._timer:
            self._timer.cancel()
        await asyncio.gather(*(connection.close() for connection in connections))
        # Not earlier: the listing connection must not pass to another caller while its link is open.
        self._sessions = {key: each for key, each in self._sessions.items() if each.busy or each.connection.connected}
        self._closing -= connections
        self._timer = self._sweep = None

    async def _end_if_abandoned(self, key: Key) -> None:
        """Ends a session whose caller was erased or removed, by any process. The next of that name gets a new one."""
        session = self._sessions.get(key)
        if not (session and session.caller_is_gone and await session.caller_is_gone()):
            return
        if self._sessions.get(key) is not session:  # another call came first, while the store was read
            return
        if session.busy:  # it finishes under a key that no caller has, and the next sweep closes it
            self._sessions[None, "", f"abandoned {id(session)}"] = self._sessions.pop(key)
        elif (connection := self._remove(key)) is not self._listing:
            await connection.close()

    async def _admit(self, key: Key) -> _Session:
        """Makes a session, in place of the one that has been idle longest if the pool is full."""
        deadline, replaced = time.monotonic() + self._dialer.timeout, None
        self._freed.add(freed := asyncio.Event())
        try:
            while key not in self._sessions and len(self._sessions) >= self._most:
                freed.clear()
                if replaced := await self._close_one(idle_since=time.monotonic()):
                    break
                if (left := deadline - time.monotonic()) <= 0:
                    raise ToolError(
                        f"all {self._most} of its sessions have calls that run or wait. Try again later, or raise "
                        "the source's `max_sessions`"
                    )
                with suppress(TimeoutError):
                    await asyncio.wait_for(freed.wait(), min(left, RECHECK_SECONDS))
        finally:
            self._freed.discard(freed)
        if key not in self._sessions:
            taken = any(session.connection is self._listing for session in self._sessions.values())
            connection = Connection(self._dialer) if taken else self._listing
            self._sessions[key] = _Session(connection, replaces=None if replaced is self._listing else replaced)
        return self._sessions[key]

    async def _close_one(self, idle_since: float) -> Connection | None:
        """Starts closing the least recently used session that nothing has used since then, and nothing waits on."""
        for key, session in sorted(self._sessions.items(), key=lambda item: item[1].last_used):
            if session.busy or session.last_used > idle_since or await _is_awaited(session):
                continue
            # A call may have come while the store was read.
            if not session.busy and session.last_used <= idle_since and self._sessions.get(key) is session:
                return self._remove(key)
        return None

    def _remove(self, key: Key) -> Connection:
        connection = self._sessions.pop(key).connection
        connection.disconnect()
        self._closing = {each for each in (*self._closing, connection) if each.links}
        return connection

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
    """Whether the session's caller has a call that waits for a person, and will then need what the session holds."""
    try:
        return bool(session.has_waiting_call and await session.has_waiting_call())
    except SaysoError:  # the store cannot say
        return True
