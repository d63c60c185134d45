"""MCP's two transports, stdio and HTTP, as dispatchers for the SDK's session.

The SDK's own transports pass each message through several tasks and queues, cannot limit a message's size, and do not
say whether a failed request arrived.
"""

import asyncio
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import aclosing, contextmanager, suppress
from types import SimpleNamespace
from typing import Any, cast

import aiohttp
import anyio.abc
from mcp import MCPError
from mcp.shared.dispatcher import CallOptions, OnNotify, OnNotifyIntercept, OnRequest, coerce_request_id
from mcp.shared.inbound import MCP_PROTOCOL_VERSION_HEADER
from mcp.types import CONNECTION_CLOSED, INVALID_PARAMS, INVALID_REQUEST, REQUEST_TIMEOUT
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from sayso.core.errors import OutcomeUnknown, RemoteError, ToolError
from sayso.core.json import Json, JsonObject, dumps
from sayso.core.progress import ProgressListener
from sayso.sources import http_client
from sayso.sources.child_process import ChildProcess
from sayso.sources.connection import TOO_LARGE, Connection, NotDelivered

SESSION = "Mcp-Session-Id"
OPEN_REQUESTS = 1000


class HttpRejection(MCPError):
    """An error with an HTTP status of 4xx."""


class Channel(ABC):
    """JSON-RPC with one server. `on_notification` is called with each notification's method, in order of arrival."""

    _on_request: OnRequest

    def __init__(self, connection: Connection, on_notification: Callable[[str], None]) -> None:
        self._connection = connection
        self._on_notification = on_notification
        self._ids = itertools.count(1)
        self._answering: dict[int | str, asyncio.Task[None]] = {}
        self._progress: dict[int | str, ProgressListener] = {}

    @abstractmethod
    async def _exchange(self, request: JsonObject, headers: Mapping[str, str]) -> JsonObject:
        """Sends a request, once, and returns its response."""

    @abstractmethod
    async def _send(self, message: JsonObject) -> None:
        """Sends a message that gets no response."""

    async def run(
        self,
        on_request: OnRequest,
        on_notify: OnNotify,
        on_notify_intercept: OnNotifyIntercept | None = None,
        *,
        task_status: anyio.abc.TaskStatus[None] = anyio.TASK_STATUS_IGNORED,
    ) -> None:
        """Stores the session's handler for requests that the server makes."""
        self._on_request = on_request
        task_status.started()

    async def send_raw_request(
        self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None
    ) -> JsonObject:
        """Returns the request's result, or raises MCPError. If it is cancelled, the server is notified."""
        opts = opts or {}
        request = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params or {}}
        try:
            async with asyncio.timeout(opts.get("timeout")):
                response = await self._exchange(request, opts.get("headers", {}))
        except TimeoutError:
            raise MCPError(REQUEST_TIMEOUT, f"{method} got no answer") from None
        except asyncio.CancelledError:
            if opts.get("cancel_on_abandon", True):
                self._connection.spawn(
                    self.notify("notifications/cancelled", {"requestId": request["id"]}), cleanup=True
                )
            raise
        match response:
            case {"result": dict(result)}:
                return result
            case {"error": {"code": int(code), "message": str(message)} as error}:
                raise MCPError(code, message, error.get("data"))
        raise OutcomeUnknown("its response is neither a result nor an error")

    async def notify(self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None) -> None:
        """Sends a notification."""
        await self._send({"jsonrpc": "2.0", "method": method, "params": params or {}})

    @contextmanager
    def progress_to(self, listener: ProgressListener | None) -> Iterator[JsonObject]:
        """Yields the `_meta` that asks the server for progress. It is empty if there is no listener."""
        if listener is None:
            yield {}
            return
        self._progress[token := next(self._ids)] = listener
        try:
            yield {"progressToken": token}
        finally:
            del self._progress[token]

    def _receive(self, message: Json) -> None:
        """Handles a request or a notification from the server."""
        match message:
            case {"method": str(method), "id": int(id) | str(id)} if len(self._answering) < OPEN_REQUESTS:
                self._answering[id] = self._connection.spawn(self._answer(id, method, message.get("params")))
            case {"method": "notifications/cancelled", "params": {"requestId": int(id) | str(id)}}:
                if task := self._answering.pop(id, None):
                    task.cancel()
            case {"method": "notifications/progress", "params": {"progressToken": int(id) | str(id)} as params}:
                listener, done = self._progress.get(coerce_request_id(id)), _amount(params.get("progress"))
                if listener and done is not None:
                    listener(done, _amount(params.get("total")))
            case {"method": str(method)}:
                self._on_notification(method)

    async def _answer(self, id: int | str, method: str, params: Json) -> None:
        try:
            outcome = {"result": await self._on_request(cast(Any, SimpleNamespace(request_id=id)), method, params)}
        except MCPError as error:
            outcome = {"error": {"code": error.code, "message": error.message}}
        except ValueError:
            outcome = {"error": {"code": INVALID_PARAMS, "message": "Invalid request parameters"}}
        finally:
            self._answering.pop(id, None)
        await self._send({"jsonrpc": "2.0", "id": id, **outcome})


def _amount(value: Json) -> float | None:
    """Returns the value if it is a number that JSON can carry exactly. NaN fails the comparison."""
    return value if type(value) in (int, float) and 0 <= value <= 2**53 else None


class StdioChannel(Channel):
    """A line of JSON for each message, over a child's pipes."""

    def __init__(self, connection: Connection, on_notification: Callable[[str], None], child: ChildProcess) -> None:
        super().__init__(connection, on_notification)
        self._child = child
        self._waiting: dict[int | str, asyncio.Future[JsonObject]] = {}
        self._ended = ""
        self.reading = connection.spawn(self._read())

    async def _exchange(self, request: JsonObject, headers: Mapping[str, str]) -> JsonObject:
        await self._send(request)
        response = self._waiting[request["id"]] = asyncio.Future[JsonObject]()
        try:
            return await response
        finally:
            del self._waiting[request["id"]]

    async def _send(self, message: JsonObject) -> None:
        if self._ended or self._child.stdin.is_closing():
            await asyncio.wait([self.reading], timeout=1)
            raise NotDelivered(self._ended or "its process has closed its input")
        self._child.stdin.write(dumps(message).encode() + b"\n")

    async def _read(self) -> None:
        cause = "the connection was closed"
        try:
            while line := await self._child.stdout.readline():
                match message := http_client.parse_json(line):  # anything but JSON is a banner or a stray print
                    case {"id": int(id) | str(id)} if "method" not in message:
                        if (response := self._waiting.get(coerce_request_id(id))) and not response.done():
                            response.set_result(message)
                    case _:
                        self._receive(message)
            self._child.stdin.close()
            cause = f"its process ended with status {await self._child.exit_status()}"
        except ValueError:
            cause = TOO_LARGE
        finally:
            self._ended = cause
            for response in self._waiting.values():
                if not response.done():
                    response.set_exception(OutcomeUnknown(self._ended))


class HttpChannel(Channel):
    """Streamable HTTP. A request is sent and read in its caller's task, so cancelling that task closes the request."""

    def __init__(
        self, connection: Connection, on_notification: Callable[[str], None], client: http_client.HttpClient
    ) -> None:
        super().__init__(connection, on_notification)
        self._http = client
        self._headers = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}

    async def notify(self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None) -> None:
        """Sends a notification. Since 2026-07-28 HTTP has none."""
        self._headers |= (opts or {}).get("headers", {})  # `initialized` brings the agreed version
        if self._headers.get(MCP_PROTOCOL_VERSION_HEADER, MODERN_PROTOCOL_VERSIONS[0]) not in MODERN_PROTOCOL_VERSIONS:
            await super().notify(method, params)

    async def listen(self, position: http_client.StreamPosition) -> JsonObject | None:
        """Reads the session's event stream, or resumes a broken one, until a response comes. Only before 2026-07-28."""
        headers = self._headers | ({"Last-Event-ID": position.id} if position.id else {})
        async with self._http.request("GET", self._http.url, headers=headers) as response:
            if response.status != 200 or response.content_type != "text/event-stream":
                raise HttpRejection(INVALID_REQUEST, f"it answered {response.status} {response.reason}")
            return await self._follow(response, position)

    async def end_session(self) -> None:
        """Lets the server forget the session, if there is one."""
        if SESSION in self._headers:
            with suppress(ToolError, OutcomeUnknown, RemoteError, TimeoutError):
                async with asyncio.timeout(1):
                    (await self._http.send("DELETE", self._http.url, headers=self._headers)).release()

    async def _send(self, message: JsonObject) -> None:
        (await self._http.send("POST", self._http.url, dumps(message).encode(), self._headers)).release()

    async def _exchange(self, request: JsonObject, headers: Mapping[str, str]) -> JsonObject:
        position, body = http_client.StreamPosition(), dumps(request).encode()
        async with self._http.request("POST", self._http.url, body, {**self._headers, **headers}) as response:
            if request["method"] == "initialize" and SESSION in response.headers:
                self._headers[SESSION] = response.headers[SESSION]
            if response.status != 200 or response.content_type != "text/event-stream":
                return self._single_message(response, await http_client.read(response))
            if found := await self._follow(response, position):
                return found
        try:
            while position.id:  # asking for the rest of a stream does not repeat its request
                await asyncio.sleep(max(position.retry, 0.05))
                if found := await self.listen(position):
                    return found
        except (ToolError, RemoteError, HttpRejection) as error:
            raise OutcomeUnknown(f"its reply broke off, and then {error}") from None
        raise OutcomeUnknown("its reply broke off")

    async def _follow(
        self, response: aiohttp.ClientResponse, position: http_client.StreamPosition
    ) -> JsonObject | None:
        with suppress(aiohttp.ClientError):
            async with aclosing(http_client.events(response, position)) as stream:
                async for data in stream:
                    if isinstance(message := http_client.parse_json(data), dict) and "method" not in message:
                        return message
                    self._receive(message)
        return None

    def _single_message(self, response: aiohttp.ClientResponse, body: bytes) -> JsonObject:
        """Returns the message in a response that is not an event stream."""
        message = http_client.parse_json(body)
        if response.status == 200 and isinstance(message, dict):
            return message
        match message:
            case {"error": {"code": int(code), "message": str(text)} as error}:
                data = error.get("data")
            case _:
                code, text, data = INVALID_REQUEST, http_client.describe_response(response, body), None
        if (kind := http_client.error_for(response.status)) is not ToolError:
            raise kind(text)
        # The specification says 404 for a forgotten session; the reference server says 400 with this code.
        if SESSION in self._headers and (response.status == 404 or code == CONNECTION_CLOSED):
            raise NotDelivered("it has forgotten the session")
        raise HttpRejection(code, text, data)
