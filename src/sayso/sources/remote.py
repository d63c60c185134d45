"""What the remote sources share: their tools as operations, and the way from a call to its caller's connection."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import ClassVar, Literal
from urllib.parse import urlsplit

from sayso.core.errors import ConfigError, InvalidArguments, OutcomeUnknown, RemoteError, SourceError, ToolError, extra
from sayso.core.json import JsonObject, as_text, plain
from sayso.core.operation import Arguments, Invocation, Operation, blanked
from sayso.core.settings import Credential, Reveal
from sayso.core.threads import call_any, run_on_background_loop
from sayso.core.values import Result, seconds
from sayso.sources.connection import QUOTED, Connection, Dialer, sentence, unavailable
from sayso.sources.link import Definition, Gone, Link
from sayso.sources.placeholders import check_text
from sayso.sources.sessions import MAX_SESSIONS, SESSION_IDLE, SessionPool
from sayso.tools import foreign_parser

SHARING_ADVICE = (
    " Each user gets a session or child of their own, and another is already open. If the server allows only one, and "
    'its users may see each other\'s state, give the source `sessions = "shared"`.'
)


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
        sessions: Literal["user", "shared"] = "user",
        max_sessions: int = MAX_SESSIONS,
        session_idle: float | str = SESSION_IDLE,
    ) -> None:
        for key, value, word in (("repeats", repeats, "allow"), ("errors", errors, "certain")):
            if value not in (None, word):
                raise ConfigError(f"`{key}` of the source {name!r} can only be {word!r}, not {value!r}.")
        if sessions not in ("user", "shared"):
            raise ConfigError(f"`sessions` of the source {name!r} is 'user' or 'shared', not {sessions!r}.")
        if type(max_sessions) is not int or max_sessions < 1:
            raise ConfigError(f"`max_sessions` of the source {name!r} is a whole number from 1, not {max_sessions!r}.")
        self.name = name
        self._allow_repeats, self._certain_errors = bool(repeats), bool(errors)
        self._credentials = dict(credentials or {})
        self._untrusted = untrusted
        self._secrets: dict[str, str] = {}
        self._operations: tuple[Operation, ...] = ()
        self._by_digest: dict[str, Operation] = {}
        self._shared = sessions == "shared"
        dialer = Dialer(name, self._import_code, self._connect, lambda: self._secrets, seconds(timeout))
        self._listing = Connection(dialer, self._take_listing)
        self._pool = SessionPool(dialer, self._listing, max_sessions, seconds(session_idle))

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
            raise SourceError(unavailable(self.name, error)) from None
        if self._listing.current(or_in_call=True) is None:
            await run_on_background_loop(self._listing.ready())
        return self._operations

    async def aclose(self) -> None:
        """Ends connections and child processes. A later `operations` opens them again."""
        if self._listing.started:
            await run_on_background_loop(self._pool.close())

    async def _import_code(self) -> None:
        if self._code:
            await load(*self._code)

    def _take_listing(self, tools: Mapping[str, Definition]) -> None:
        if tools.keys() != self._by_digest.keys():
            self._by_digest = {key: self._by_digest.get(key) or self._operation(tools[key], key) for key in tools}
            self._operations = tuple(self._by_digest.values())

    def _operation(self, tool: Definition, digest: str) -> Operation:
        schema, hints, unusable = plain(tool.schema), plain(tool.hints), tool.unusable
        try:
            if not isinstance(schema, dict) or schema.setdefault("type", "object") not in ("object", "OBJECT"):
                raise ConfigError("it does not describe an object")
            parse = foreign_parser(schema, remote=True)
        except ConfigError as error:
            schema, hints = blanked(schema, hints).values()
            unusable = f"its server's schema is wrong: {sentence(error)}"
            parse = partial(_refuse, f"{self.name}.{tool.name} cannot be called: {unusable}")
        return Operation(
            source=self.name,
            name=plain(tool.name),
            description=plain(tool.description),
            schema=schema,
            hints=hints,
            parse=parse,
            unusable=unusable,
            run=lambda invocation: run_on_background_loop(self._run(tool, digest, invocation)),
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
            try:
                return await self._send(tool, digest, invocation)
            except Gone:
                return await self._send(tool, digest, invocation)
        except OutcomeUnknown as error:
            raise OutcomeUnknown(
                f"The source {self.name!r} gave no result for {tool.name}: {sentence(error)}"
            ) from None
        except (ToolError, SourceError, RemoteError) as error:
            if answer:  # the part before the question did run
                raise OutcomeUnknown(
                    f"{self.name}.{tool.name} cannot go on after its question: {sentence(error)}"
                ) from None
            if isinstance(error, RemoteError):
                raise RemoteError(f"The source {self.name!r} failed at {tool.name}: {sentence(error)}") from None
            raise ToolError(f"{self.name}.{tool.name} was not run: {sentence(error)}") from None

    async def _send(self, tool: Definition, digest: str, invocation: Invocation) -> Result:
        """Sends the call once, on the caller's own connection unless all may share one."""
        if invocation.delivery:
            invocation.delivery.hold()
        if (answer := invocation.ctx.answer) and (link := self._pool.link_awaiting(answer)):
            return await link.call(tool, invocation)
        link = self._listing.current(or_in_call=True) or await self._listing.ready()
        if self._shared or link.can_be_shared():
            return await _send_on(self._listing, link, tool, digest, invocation)
        async with self._pool.session(invocation) as connection:
            try:
                link = await connection.ready()
            except SourceError as error:
                if connection is self._listing:
                    raise
                raise SourceError(sentence(str(error)[: QUOTED - len(SHARING_ADVICE) - 1]) + SHARING_ADVICE) from None
            return await _send_on(connection, link, tool, digest, invocation)


async def _send_on(connection: Connection, link: Link, tool: Definition, digest: str, invocation: Invocation) -> Result:
    if digest not in connection.tools:
        raise ToolError("its server has changed or withdrawn it since it was listed")
    if invocation.delivery:
        invocation.delivery.release()
    with link.in_use():
        try:
            return await link.call(tool, invocation)
        except Gone:
            link.retire()
            raise
        except (OutcomeUnknown, RemoteError):
            link.changed()  # whatever answers next may be another server, or have other tools
            raise


def _refuse(reason: str, arguments: JsonObject) -> Arguments:
    raise InvalidArguments(reason)


def checked_url(source: str, url: str) -> str:
    """The address of a source, without space around it. Raises ConfigError unless it is plain HTTP or HTTPS."""
    check_text(source, "url", url)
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
