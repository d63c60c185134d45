"""A connection to a remote source that keeps its listing current, reconnects, and backs off."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from sayso.core.errors import OutcomeUnknown, RemoteError, SourceError
from sayso.core.json import fingerprint, plain
from sayso.sources.link import Definition, Gone, Link, close_all

FIRST_PAUSE, LONGEST_PAUSE = 0.5, 30.0
BRIEF_WAIT = 0.25
QUOTED = 2000
"""The most characters of a failure's cause, which may be the server's own words."""


@dataclass(frozen=True)
class Dialer:
    """How to reach one source."""

    source: str
    prepare: Callable[[], Awaitable[None]]
    """Imports the protocol's code, outside the deadline."""
    connect: Callable[[dict[str, str]], Awaitable[Link]]
    secrets: Callable[[], dict[str, str]]
    """The credentials' present values."""
    timeout: float


@dataclass(frozen=True)
class _Listed:
    link: Link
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


class Connection:
    """One link at a time, on the home loop. `on_listing` gets the tools each time that they are listed."""

    def __init__(self, dialer: Dialer, on_listing: Callable[[Mapping[str, Definition]], None] | None = None) -> None:
        self.tools: Mapping[str, Definition] = {}
        """The last listing, by the digest of each definition."""
        self.links: set[Link] = set()
        """The present link, and older ones that still have calls or are closing."""
        self.calls = 0
        """How many calls have it as their caller's own session."""
        self._dialer, self._on_listing = dialer, on_listing
        self._listed: _Listed | None = None
        self._outage: _Outage | None = None
        self._attempt: asyncio.Task[None] | None = None

    @property
    def started(self) -> bool:
        """Whether there is anything to close."""
        return bool(self._attempt or self.links)

    @property
    def connected(self) -> bool:
        """Whether the server may still hold state for this connection."""
        return any(not link.closing for link in self.links)

    @property
    def busy(self) -> bool:
        """Whether it is connecting or listing, or has a call open."""
        return bool(self._attempt and not self._attempt.done()) or any(link.busy for link in self.links)

    def current(self, *, or_in_call: bool = False) -> Link | None:
        """The link, if what was listed on it still holds. Any thread may ask.

        With `or_in_call`, a listing does not expire during a user's call, behind which a new one might have to wait.
        """
        listed = self._listed
        if listed is None or listed.changes != listed.link.changes or listed.secrets != self._dialer.secrets():
            return None
        return listed.link if time.monotonic() < listed.expires or (or_in_call and self.calls) else None

    async def ready(self) -> Link:
        """A link with a current listing. Callers share one attempt, which outlives them. Raises SourceError."""
        if link := self.current():
            return link
        secrets = self._dialer.secrets()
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
                self._outage.message if self._outage else unavailable(self._dialer.source, "it was closed")
            )
        listed = self._listed
        return listed.link if listed and listed.secrets == self._dialer.secrets() else await self.ready()

    def disconnect(self) -> None:
        """Starts closing the links of a connection that is not busy. The next `ready` makes a new one."""
        self._listed = None
        for link in self.links:
            link.close()

    async def close(self) -> None:
        """Ends all that is under way, and waits until the links have closed."""
        if self._attempt:
            self._attempt.cancel()
            await asyncio.wait([self._attempt])
        self._attempt = self._listed = self._outage = None
        await close_all(self.links)

    async def _try_listing(self, secrets: dict[str, str]) -> None:
        link, dialer = self._listed.link if self._listed else None, self._dialer
        fresh = None
        try:
            if link is None:
                await dialer.prepare()
            async with asyncio.timeout(dialer.timeout):
                if link and self._listed and self._listed.secrets == secrets and not link.retired:
                    try:
                        return await self._list(link, secrets)
                    except (Gone, OutcomeUnknown, RemoteError):
                        pass  # listing is harmless, so a new connection may try it again
                if link:
                    link.retire()
                await close_all([old for old in self.links if old.closing])  # a child may hold a lock or a port
                link = fresh = await dialer.connect(secrets)
                self.links.add(fresh)
                fresh.life.add_done_callback(lambda _: self.links.discard(fresh))
                await link.opened()
                await self._list(link, secrets)
        except Exception as error:  # whatever a server sends, it fails only its own source
            hung = isinstance(error, TimeoutError)
            cause = f"it did not answer within {dialer.timeout:g} s" if hung else error
            # An older child has served one user, and this message goes to all.
            message = unavailable(dialer.source, cause) + (fresh.last_words() if fresh else "")
            pause = min(self._outage.pause * 2, LONGEST_PAUSE) if self._outage else FIRST_PAUSE
            self._listed, self._outage = None, _Outage(message, pause, time.monotonic() + pause, secrets, hung)
            if link:
                link.retire()

    async def _list(self, link: Link, secrets: dict[str, str]) -> None:
        changes = link.changes
        with link.in_use():
            listing = await link.listing()
        self.tools = dict(map(_digested, {tool.name: tool for tool in listing.tools}.values()))
        if self._on_listing:
            self._on_listing(self.tools)
        self._listed, self._outage = _Listed(link, changes, time.monotonic() + listing.lifetime, secrets), None


def unavailable(source: str, cause: object) -> str:
    """The message of a SourceError."""
    return f"The source {source!r} is unavailable: {sentence(cause)}"


def sentence(cause: object) -> str:
    """The cause, bounded and with a full stop."""
    text = str(cause)[:QUOTED] or type(cause).__name__
    return text if text.endswith((".", "?")) else f"{text}."


def _digested(tool: Definition) -> tuple[str, Definition]:
    try:
        return fingerprint(plain([tool.name, tool.description, tool.schema, tool.hints, tool.unusable])), tool
    except (ValueError, RecursionError):
        return _digested(Definition(tool.name, tool.description, "nested too deeply"))
