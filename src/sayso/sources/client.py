"""A client of a remote source. It keeps the list of tools current, reconnects, and backs off after failures."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from sayso.core.errors import OutcomeUnknown, RemoteError, SourceError
from sayso.core.json import fingerprint, plain
from sayso.sources.connection import Connection, NotDelivered, RemoteTool, close_all

FIRST_PAUSE, LONGEST_PAUSE = 0.5, 30.0
BRIEF_WAIT = 0.25
MAX_CAUSE_CHARACTERS = 2000
"""The most characters of a failure's cause that are shown. The cause may quote the server."""


@dataclass(frozen=True)
class Connector:
    """How to reach one source."""

    source: str
    prepare: Callable[[], Awaitable[None]]
    """Imports the protocol's code. The timeout does not cover this."""
    connect: Callable[[dict[str, str]], Awaitable[Connection]]
    secrets: Callable[[], dict[str, str]]
    """Returns the current values of the source's credentials."""
    timeout: float


@dataclass(frozen=True)
class _ListingState:
    connection: Connection
    changes: int
    expires: float
    secrets: dict[str, str]


@dataclass(frozen=True)
class _Outage:
    message: str
    pause: float
    until: float
    secrets: dict[str, str]
    hung: bool


class SourceClient:
    """Holds one connection at a time, on the background loop. `on_listing` is called with each new list of tools."""

    def __init__(
        self, connector: Connector, on_listing: Callable[[Mapping[str, RemoteTool]], None] | None = None
    ) -> None:
        self.tools: Mapping[str, RemoteTool] = {}
        """The last listing, by the digest of each definition."""
        self.connections: set[Connection] = set()
        """The current connection, and older ones that still have calls or are closing."""
        self.calls = 0
        """How many calls are using this client as their caller's own session."""
        self._connector, self._on_listing = connector, on_listing
        self._listed: _ListingState | None = None
        self._outage: _Outage | None = None
        self._attempt: asyncio.Task[None] | None = None

    @property
    def started(self) -> bool:
        """Whether there is anything to close."""
        return bool(self._attempt or self.connections)

    @property
    def connected(self) -> bool:
        """Whether the server may still hold state for this connection."""
        return any(not connection.closing for connection in self.connections)

    @property
    def busy(self) -> bool:
        """Whether it is connecting or listing, or has a call open."""
        return bool(self._attempt and not self._attempt.done()) or any(
            connection.busy for connection in self.connections
        )

    def current(self, *, or_in_call: bool = False) -> Connection | None:
        """Returns the connection if its listing is still valid. Any thread may call this.

        With `or_in_call`, the listing does not expire during a call, since a new listing might have to wait for that
        call.
        """
        listed = self._listed
        if listed is None or listed.changes != listed.connection.changes or listed.secrets != self._connector.secrets():
            return None
        return listed.connection if time.monotonic() < listed.expires or (or_in_call and self.calls) else None

    async def ready(self) -> Connection:
        """Returns a connection with a valid listing. Concurrent callers share one attempt. Raises SourceError."""
        if connection := self.current():
            return connection
        secrets = self._connector.secrets()
        outage = self._outage if self._outage and self._outage.secrets == secrets else None
        if outage and time.monotonic() < outage.until:
            raise SourceError(outage.message)
        if self._attempt is None or self._attempt.done():
            self._attempt = asyncio.create_task(self._try_listing(secrets))
        attempt = self._attempt
        # A server that has hung once is tried in the background, so that it does not hold up every step.
        await asyncio.wait([attempt], timeout=BRIEF_WAIT if outage and outage.hung else None)
        if self._outage or attempt.cancelled():
            raise SourceError(
                self._outage.message if self._outage else unavailable(self._connector.source, "it was closed")
            )
        listed = self._listed
        return listed.connection if listed and listed.secrets == self._connector.secrets() else await self.ready()

    def disconnect(self) -> None:
        """Starts closing the connections of an idle client. The next `ready` connects again."""
        self._listed = None
        for connection in self.connections:
            connection.close()

    async def close(self) -> None:
        """Cancels whatever is under way, and waits until the connections are closed."""
        if self._attempt:
            self._attempt.cancel()
            await asyncio.wait([self._attempt])
        self._attempt = self._listed = self._outage = None
        await close_all(self.connections)

    async def _try_listing(self, secrets: dict[str, str]) -> None:
        connection, connector = self._listed.connection if self._listed else None, self._connector
        fresh = None
        try:
            if connection is None:
                await connector.prepare()
            async with asyncio.timeout(connector.timeout):
                if connection and self._listed and self._listed.secrets == secrets and not connection.retired:
                    try:
                        return await self._list(connection, secrets)
                    except (NotDelivered, OutcomeUnknown, RemoteError):
                        pass  # listing is harmless, so a new connection may try it again
                if connection:
                    connection.retire()
                await close_all([old for old in self.connections if old.closing])  # a child may hold a lock or a port
                connection = fresh = await connector.connect(secrets)
                self.connections.add(fresh)
                fresh.task.add_done_callback(lambda _: self.connections.discard(fresh))
                await connection.opened()
                await self._list(connection, secrets)
        except Exception as error:  # whatever a server sends, it fails only its own source
            hung = isinstance(error, TimeoutError)
            cause = f"it did not answer within {connector.timeout:g} s" if hung else error
            # Only a new child's stderr is shown. An older one has served a user, and all users see this message.
            message = unavailable(connector.source, cause) + (fresh.stderr_tail() if fresh else "")
            pause = min(self._outage.pause * 2, LONGEST_PAUSE) if self._outage else FIRST_PAUSE
            self._listed, self._outage = None, _Outage(message, pause, time.monotonic() + pause, secrets, hung)
            if connection:
                connection.retire()

    async def _list(self, connection: Connection, secrets: dict[str, str]) -> None:
        changes = connection.changes
        with connection.in_use():
            listing = await connection.listing()
        self.tools = dict(map(_with_digest, {tool.name: tool for tool in listing.tools}.values()))
        if self._on_listing:
            self._on_listing(self.tools)
        self._listed, self._outage = (
            _ListingState(connection, changes, time.monotonic() + listing.lifetime, secrets),
            None,
        )


def unavailable(source: str, cause: object) -> str:
    """Returns the message of a SourceError."""
    return f"The source {source!r} is unavailable: {sentence(cause)}"


def sentence(cause: object) -> str:
    """Returns the cause, shortened if need be, with a full stop."""
    text = str(cause)[:MAX_CAUSE_CHARACTERS] or type(cause).__name__
    return text if text.endswith((".", "?")) else f"{text}."


def _with_digest(tool: RemoteTool) -> tuple[str, RemoteTool]:
    try:
        return fingerprint(plain([tool.name, tool.description, tool.schema, tool.hints, tool.unusable])), tool
    except (ValueError, RecursionError):
        return _with_digest(RemoteTool(tool.name, tool.description, "nested too deeply"))
