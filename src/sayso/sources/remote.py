"""The base class of remote sources. It lists their tools, and sends each call on its caller's session."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import ClassVar, Literal
from urllib.parse import urlsplit

from sayso.core.errors import ConfigError, InvalidArguments, OutcomeUnknown, RemoteError, SourceError, ToolError, extra
from sayso.core.json import JsonObject, as_text, plain
from sayso.core.operation import Arguments, Invocation, Operation, with_placeholder_schema
from sayso.core.settings import Credential, Reveal
from sayso.core.threads import call_any, run_on_background_loop
from sayso.core.values import Result, seconds
from sayso.sources.client import (
    MAX_CAUSE_CHARACTERS,
    Connector,
    SourceClient,
    sentence,
    unavailable,
)
from sayso.sources.connection import Connection, NotDelivered, RemoteTool
from sayso.sources.placeholders import check_text
from sayso.sources.sessions import MAX_SESSIONS, SESSION_IDLE, SessionPool
from sayso.tools import foreign_parser

SHARING_ADVICE = (
    " Each user gets a session or child of their own, and another is already open. If the server allows only one, and "
    'its users may see each other\'s state, give the source `sessions = "shared"`.'
)


class RemoteSource(ABC):
    """A source whose tools another server defines and runs. A subclass implements `_connect`."""

    _protocol_module: ClassVar[tuple[str, str] | None] = None
    """The module that implements the protocol, and the extra that it needs. It is imported before the timeout starts.
    """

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
        self.credentials_to_reveal = tuple(self._credentials.values())
        """The catalog reads these from the store before it calls `operations`."""
        self._untrusted = untrusted
        self._secrets: dict[str, str] = {}
        self._operations: tuple[Operation, ...] = ()
        self._by_digest: dict[str, Operation] = {}
        self._shared = sessions == "shared"
        connector = Connector(name, self._import_protocol, self._connect, lambda: self._secrets, seconds(timeout))
        self._listing = SourceClient(connector, self._take_listing)
        self._pool = SessionPool(connector, self._listing, max_sessions, seconds(session_idle))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @abstractmethod
    async def _connect(self, secrets: dict[str, str]) -> Connection:
        """Returns a new connection, which may still be opening. `secrets` holds the credentials' values."""

    async def operations(self, reveal: Reveal) -> Sequence[Operation]:
        """Returns the server's tools, as the same object while they are unchanged. Raises SourceError."""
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

    async def _import_protocol(self) -> None:
        if self._protocol_module:
            await load(*self._protocol_module)

    def _take_listing(self, tools: Mapping[str, RemoteTool]) -> None:
        if tools.keys() != self._by_digest.keys():
            self._by_digest = {key: self._by_digest.get(key) or self._operation(tools[key], key) for key in tools}
            self._operations = tuple(self._by_digest.values())

    def _operation(self, tool: RemoteTool, digest: str) -> Operation:
        schema, hints, unusable = plain(tool.schema), plain(tool.hints), tool.unusable
        try:
            if not isinstance(schema, dict) or schema.setdefault("type", "object") not in ("object", "OBJECT"):
                raise ConfigError("it does not describe an object")
            parse = foreign_parser(schema, remote=True)
        except ConfigError as error:
            schema, hints = with_placeholder_schema(schema, hints).values()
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

    async def _run(self, tool: RemoteTool, digest: str, invocation: Invocation) -> Result:
        result = await self._call(tool, digest, invocation)
        if result.failed:
            raise RemoteError(as_text(result.content), reported=True, result=result)
        return result

    async def _call(self, tool: RemoteTool, digest: str, invocation: Invocation) -> Result:
        answer = invocation.ctx.answer
        try:
            try:
                return await self._send(tool, digest, invocation)
            except NotDelivered:
                return await self._send(tool, digest, invocation)
        except OutcomeUnknown as error:
            raise OutcomeUnknown(
                f"The source {self.name!r} gave no result for {tool.name}: {sentence(error)}"
            ) from None
        except (ToolError, SourceError, RemoteError) as error:
            if answer:  # the part before the question did run
                raise OutcomeUnknown(
                    f"{self.name}.{tool.name} cannot resume after its question: {sentence(error)}"
                ) from None
            if isinstance(error, RemoteError):
                raise RemoteError(f"The source {self.name!r} failed at {tool.name}: {sentence(error)}") from None
            raise ToolError(f"{self.name}.{tool.name} was not run: {sentence(error)}") from None

    async def _send(self, tool: RemoteTool, digest: str, invocation: Invocation) -> Result:
        """Sends the call once. It goes over the caller's own session, unless all users may share a connection."""
        if invocation.delivery:
            invocation.delivery.hold()
        if (answer := invocation.ctx.answer) and (connection := self._pool.connection_awaiting(answer)):
            return await connection.call(tool, invocation)
        connection = self._listing.current(or_in_call=True) or await self._listing.ready()
        if self._shared or connection.can_be_shared():
            return await _send_on(self._listing, connection, tool, digest, invocation)
        async with self._pool.session(invocation) as client:
            try:
                connection = await client.ready()
            except SourceError as error:
                if client is self._listing:
                    raise
                raise SourceError(
                    sentence(str(error)[: MAX_CAUSE_CHARACTERS - len(SHARING_ADVICE) - 1]) + SHARING_ADVICE
                ) from None
            return await _send_on(client, connection, tool, digest, invocation)


async def _send_on(
    client: SourceClient, connection: Connection, tool: RemoteTool, digest: str, invocation: Invocation
) -> Result:
    if digest not in client.tools:
        raise ToolError("its server has changed or withdrawn it since it was listed")
    if invocation.delivery:
        invocation.delivery.release()
    with connection.in_use():
        try:
            return await connection.call(tool, invocation)
        except NotDelivered:
            connection.retire()
            raise
        except (OutcomeUnknown, RemoteError):
            connection.invalidate_listing()  # whatever answers next may be another server, or have other tools
            raise


def _refuse(reason: str, arguments: JsonObject) -> Arguments:
    raise InvalidArguments(reason)


def validate_url(source: str, url: str) -> str:
    """Returns a source's address, trimmed. Raises ConfigError unless it is HTTP or HTTPS without a user name."""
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
    """Imports a protocol's code on a thread, because an SDK can take a second and other calls share this loop."""
    with extra(needs):
        await call_any(partial(importlib.import_module, module))
