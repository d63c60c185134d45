"""What the remote sources share: a listing that is kept current, reconnecting, and backing off."""

import asyncio
import importlib
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Literal
from urllib.parse import urlsplit

from sayso.core.errors import ConfigError, InvalidArguments, OutcomeUnknown, RemoteError, SourceError, ToolError, extra
from sayso.core.json import JsonObject, as_text, fingerprint, plain
from sayso.core.operation import Arguments, Invocation, Operation, blanked
from sayso.core.settings import Credential, Reveal
from sayso.core.threads import at_home, call_any
from sayso.core.values import Result, seconds
from sayso.sources.link import Definition, Gone, Link, close_all
from sayso.tools import foreign_parser

FIRST_PAUSE, LONGEST_PAUSE = 0.5, 30.0
BRIEF_WAIT = 0.25
QUOTED = 2000
"""The most characters of a failure's cause, which may be the server's own words."""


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


class RemoteSource(ABC):
    """A source whose tools someone else defines and runs. A subclass supplies the connection."""

    _code: ClassVar[tuple[str, str] | None] = None
    """The module that speaks its protocol, and the extra which that needs. Importing it is outside the deadline."""

    def __init__(
        self,
        name: str,
        credentials: Mapping[str, Credential] | None,
        untrusted: bool | None,
        timeout: float | str,
        *,
        repeats: Literal["allow"] | None = None,
        errors: Literal["certain"] | None = None,
    ) -> None:
        for key, value, word in (("repeats", repeats, "allow"), ("errors", errors, "certain")):
            if value not in (None, word):
                raise ConfigError(f"`{key}` of the source {name!r} can only be {word!r}, not {value!r}.")
        self.name = name
        self._allow_repeats, self._certain_errors = bool(repeats), bool(errors)
        self._credentials = dict(credentials or {})
        self._untrusted = untrusted
        self._timeout = seconds(timeout)
        self._secrets: dict[str, str] = {}
        self._operations: tuple[Operation, ...] = ()
        self._by_digest: dict[str, Operation] = {}
        self._listed: _Listed | None = None
        self._outage: _Outage | None = None
        self._attempt: asyncio.Task[None] | None = None
        self._links: set[Link] = set()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @abstractmethod
    async def _connect(self, secrets: dict[str, str]) -> Link:
        """A new link, which may still be opening. `secrets` are the credentials' values."""

    async def operations(self, reveal: Reveal) -> Sequence[Operation]:
        """The server's tools: the same object for as long as they stay the same. Raises SourceError."""
        try:
            self._secrets = {key: reveal(credential) for key, credential in self._credentials.items()}
        except ConfigError as error:
            raise SourceError(self._unavailable(error)) from None
        if self._current() is None:
            await at_home(self._refreshed())
        return self._operations

    async def aclose(self) -> None:
        """Ends connections and child processes. A later `operations` opens them again."""
        if self._attempt or self._links:
            await at_home(self._close())

    async def _close(self) -> None:
        if self._attempt:
            self._attempt.cancel()
            await asyncio.wait([self._attempt])
        self._attempt = self._listed = self._outage = None
        await close_all(self._links)

    def _current(self) -> Link | None:
        """The link, if what was listed on it still holds."""
        listed = self._listed
        if listed is None or listed.changes != listed.link.changes or listed.secrets != self._secrets:
            return None
        return listed.link if time.monotonic() < listed.expires else None

    async def _refreshed(self) -> Link:
        """Lists again. Callers share one attempt, which outlives any that are cancelled."""
        outage = self._outage if self._outage and self._outage.secrets == self._secrets else None
        if outage and time.monotonic() < outage.until:
            raise SourceError(outage.message)
        if self._attempt is None or self._attempt.done():
            self._attempt = asyncio.create_task(self._try_listing(self._secrets))
        # A server that has hung once is tried in the background, so that it does not hold up every step.
        await asyncio.wait([self._attempt], timeout=BRIEF_WAIT if outage and outage.hung else None)
        if self._outage or self._listed is None:
            raise SourceError(self._outage.message if self._outage else self._unavailable("it was closed"))
        return self._listed.link if self._listed.secrets == self._secrets else await self._refreshed()

    async def _try_listing(self, secrets: dict[str, str]) -> None:
        link = self._listed.link if self._listed else None
        try:
            if self._code and link is None:
                await load(*self._code)
            async with asyncio.timeout(self._timeout):
                if link and self._listed and self._listed.secrets == secrets and not link.retired:
                    try:
                        return await self._list(link, secrets)
                    except (Gone, OutcomeUnknown, RemoteError):
                        pass  # listing is harmless, so a new connection may try it again
                if link:
                    link.retire()
                link = fresh = await self._connect(secrets)
                self._links.add(fresh)
                fresh.life.add_done_callback(lambda _: self._links.discard(fresh))
                await link.opened()
                await self._list(link, secrets)
        except Exception as error:  # whatever a server sends, it fails only its own source
            hung = isinstance(error, TimeoutError)
            cause = f"it did not answer within {self._timeout:g} s" if hung else error
            message = self._unavailable(cause) + (link.last_words() if link else "")
            pause = min(self._outage.pause * 2, LONGEST_PAUSE) if self._outage else FIRST_PAUSE
            self._listed, self._outage = None, _Outage(message, pause, time.monotonic() + pause, secrets, hung)
            if link:
                link.retire()

    async def _list(self, link: Link, secrets: dict[str, str]) -> None:
        changes = link.changes
        with link.in_use():
            listing = await link.listing()
        tools = dict(map(_digested, {tool.name: tool for tool in listing.tools}.values()))
        if tools.keys() != self._by_digest.keys():
            self._by_digest = {key: self._by_digest.get(key) or self._operation(tools[key], key) for key in tools}
            self._operations = tuple(self._by_digest.values())
        self._listed, self._outage = _Listed(link, changes, time.monotonic() + listing.lifetime, secrets), None

    def _operation(self, tool: Definition, digest: str) -> Operation:
        schema, hints, unusable = plain(tool.schema), plain(tool.hints), tool.unusable
        try:
            if not isinstance(schema, dict) or schema.setdefault("type", "object") not in ("object", "OBJECT"):
                raise ConfigError("it does not describe an object")
            parse = foreign_parser(schema, remote=True)
        except ConfigError as error:
            schema, hints = blanked(schema, hints).values()
            unusable = f"its server's schema is wrong: {_said(error)}"
            parse = partial(_refuse, f"{self.name}.{tool.name} cannot be called: {unusable}")
        return Operation(
            source=self.name,
            name=plain(tool.name),
            description=plain(tool.description),
            schema=schema,
            hints=hints,
            parse=parse,
            unusable=unusable,
            run=lambda invocation: at_home(self._run(tool, digest, invocation)),
            remote=True,
            allow_repeats=self._allow_repeats,
            certain_errors=self._certain_errors,
            untrusted=hints.get("openWorldHint") is not False if self._untrusted is None else self._untrusted,
        )

    async def _run(self, tool: Definition, digest: str, invocation: Invocation) -> Result:
        result = await self._call(tool, digest, invocation)
        if result.failed:
            raise RemoteError(as_text(result.content), reported=True, result=result)
        return result

    async def _call(self, tool: Definition, digest: str, invocation: Invocation) -> Result:
        answer = invocation.ctx.answer
        try:
            if answer and (link := next((link for link in self._links if link.awaits(answer)), None)):
                return await link.call(tool, invocation)
            try:
                return await self._send(tool, digest, invocation)
            except Gone:
                return await self._send(tool, digest, invocation)
        except OutcomeUnknown as error:
            raise OutcomeUnknown(f"The source {self.name!r} gave no result for {tool.name}: {_said(error)}") from None
        except (ToolError, SourceError, RemoteError) as error:
            if answer:  # the part before the question did run
                raise OutcomeUnknown(
                    f"{self.name}.{tool.name} cannot go on after its question: {_said(error)}"
                ) from None
            if isinstance(error, RemoteError):
                raise RemoteError(f"The source {self.name!r} failed at {tool.name}: {_said(error)}") from None
            raise ToolError(f"{self.name}.{tool.name} was not run: {_said(error)}") from None

    async def _send(self, tool: Definition, digest: str, invocation: Invocation) -> Result:
        link = self._current() or await self._refreshed()
        if digest not in self._by_digest:
            raise ToolError("its server has changed or withdrawn it since it was listed")
        with link.in_use():
            try:
                return await link.call(tool, invocation)
            except Gone:
                link.retire()
                raise
            except (OutcomeUnknown, RemoteError):
                link.changed()  # whatever answers next may be another server, or have other tools
                raise

    def _unavailable(self, cause: object) -> str:
        return f"The source {self.name!r} is unavailable: {_said(cause)}"


def _said(cause: object) -> str:
    text = str(cause)[:QUOTED] or type(cause).__name__
    return text if text.endswith((".", "?")) else f"{text}."


def _digested(tool: Definition) -> tuple[str, Definition]:
    try:
        return fingerprint(plain([tool.name, tool.description, tool.schema, tool.hints, tool.unusable])), tool
    except (ValueError, RecursionError):
        return _digested(Definition(tool.name, tool.description, "nested too deeply"))


def _refuse(reason: str, arguments: JsonObject) -> Arguments:
    raise InvalidArguments(reason)


def checked_url(source: str, url: str) -> str:
    """The address of a source, without space around it. Raises ConfigError unless it is plain HTTP or HTTPS."""
    try:
        parts = urlsplit(url.strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and parts.username is None:
            return url.strip()
    except ValueError:
        pass
    raise ConfigError(
        f"The url of the source {source!r} must look like https://host/path. Credentials belong in `headers`."
    )


async def load(module: str, needs: str) -> None:
    """Imports a protocol's code on a thread: an SDK takes up to a second, and other calls share this loop."""
    with extra(needs):
        await call_any(partial(importlib.import_module, module))
