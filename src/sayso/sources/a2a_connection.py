"""A connection to an A2A agent, through the SDK's client."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, suppress
from contextvars import ContextVar

import aiohttp
import httpx
from a2a import types
from a2a.client import Client, ClientConfig, ClientFactory
from a2a.client.card_resolver import parse_agent_card
from a2a.utils import errors
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from google.protobuf.json_format import ParseError
from yarl import URL

from sayso.core.errors import OutcomeUnknown, RemoteError, SourceError, ToolError
from sayso.core.operation import Invocation
from sayso.core.values import Result
from sayso.net.trace_context import trace_context
from sayso.sources import http_client
from sayso.sources.a2a_task import ASKING, TaskTracker, message_for
from sayso.sources.connection import CLEANUP_SECONDS, Connection, Listing, RemoteTool

SCHEMA = {
    "type": "object",
    "properties": {"message": {"type": "string", "description": "The request, with all that the agent must know."}},
    "required": ["message"],
    "additionalProperties": False,
}
BINDINGS = ["JSONRPC", "HTTP+JSON"]
FAILED_POLLS = 4
FAILURES = (errors.A2AError, ToolError, OutcomeUnknown, RemoteError, ParseError, ValueError)

# The HTTP status of this task's latest request, which the SDK's errors leave out.
_status: ContextVar[int] = ContextVar("status", default=200)


class A2AConnection(Connection):
    """Each call starts a new task. Its progress is streamed, or polled if there is no stream or it breaks."""

    _client: Client

    def __init__(self, url: str, headers: dict[str, str]) -> None:
        super().__init__()
        self._url, self._headers = url, headers

    async def open(self, stack: AsyncExitStack) -> None:
        """Opens the HTTP client."""
        self._http = await stack.enter_async_context(http_client.HttpClient(self._url, self._headers))
        http = await stack.enter_async_context(httpx.AsyncClient(transport=_Transport(self._http), trust_env=False))
        # Polling makes an agent without streams name its task at once, so that it can be cancelled.
        self._config = ClientConfig(httpx_client=http, polling=True, supported_protocol_bindings=BINDINGS)

    def can_be_shared(self) -> bool:
        """Each call is a new task, so only a cookie could carry state."""
        return self._http.disable_cookies()

    async def listing(self) -> Listing:
        """Returns one tool, described by the agent's card."""
        card = await self._card()
        if not any(interface.protocol_binding in BINDINGS for interface in card.supported_interfaces):
            raise SourceError(f"its card offers neither {' nor '.join(BINDINGS)}")
        self._client = ClientFactory(self._config).create(card)
        skills = [f"- {skill.name}: {skill.description}" for skill in card.skills]
        lines = [
            f"Ask the agent {card.name}. {card.description}".strip(),
            *(["Its skills:", *skills] if skills else []),
        ]
        return Listing([RemoteTool("ask", "\n".join(lines), SCHEMA, {"title": card.name})])

    async def call(self, tool: RemoteTool, invocation: Invocation) -> Result:
        """Sends the message, or the answer to the task's question, and waits until the task ends or asks."""
        tracker = TaskTracker(invocation.ctx.answer)
        work = self.spawn(self._converse(self._client, invocation, tracker))
        try:
            await asyncio.wait([work])
        except asyncio.CancelledError:
            self.spawn(self._cancel(self._client, work, tracker), cleanup=True)
            raise
        if work.cancelled():
            raise OutcomeUnknown("the connection was closed")
        work.result()
        return tracker.outcome()

    async def _card(self) -> types.AgentCard:
        url = self._http.url
        if not url.path.endswith(".json"):
            url = url.with_path(url.path.rstrip("/") + AGENT_CARD_WELL_KNOWN_PATH, keep_query=True)
        async with self._http.request("GET", url) as response:
            body = await http_client.read(response)
        if response.status != 200 or not isinstance(card := http_client.parse_json(body), dict):
            raise SourceError(f"it has no agent card: {http_client.describe_response(response, body)}")
        return parse_agent_card(card)

    async def _converse(self, client: Client, invocation: Invocation, tracker: TaskTracker) -> None:
        if tracker.task.id:  # fetch its earlier artifacts; it may also have finished without the answer
            await self._poll(client, tracker)
            if tracker.settled:
                return
        try:
            async for event in client.send_message(types.SendMessageRequest(message=message_for(invocation))):
                tracker.apply(event)
                if tracker.settled:
                    return
        except FAILURES as error:
            failure = _failure(error)
            if tracker.task.id and isinstance(error, errors.UnsupportedOperationError):
                await self._poll(client, tracker)  # it may have gone on, and even ended, without the answer
                if tracker.task.status.state not in ASKING:
                    tracker.responded.set()
            if not tracker.responded.is_set():
                raise failure from None
        if not tracker.task.id:
            raise OutcomeUnknown("its reply names no task")
        pause = 0.05
        while not tracker.settled:
            await asyncio.sleep(pause := min(pause * 1.5, 2))
            await self._poll(client, tracker)

    async def _poll(self, client: Client, tracker: TaskTracker) -> None:
        for attempt in range(1, FAILED_POLLS + 1):
            try:
                tracker.task = await client.get_task(types.GetTaskRequest(id=tracker.task.id, history_length=0))
                return
            except FAILURES as error:
                if attempt == FAILED_POLLS or isinstance(error, errors.TaskNotFoundError):
                    raise OutcomeUnknown(f"its task {tracker.task.id} cannot be read: {error}") from None
            await asyncio.sleep(0.25 * attempt)

    async def _cancel(self, client: Client, work: asyncio.Task[None], tracker: TaskTracker) -> None:
        with suppress(TimeoutError):  # only the agent's first event names the task
            await asyncio.wait_for(tracker.responded.wait(), 0 if tracker.task.id else CLEANUP_SECONDS)
        try:
            if tracker.task.id:
                await client.cancel_task(types.CancelTaskRequest(id=tracker.task.id))
        finally:
            work.cancel()


def _failure(error: Exception) -> Exception:
    """Converts an error from sending a message into one that says whether the agent may have received it."""
    if isinstance(error, ToolError | OutcomeUnknown | RemoteError):
        return error
    if _status.get() == 200 and isinstance(error, errors.A2AError) and error.__cause__ is None:  # a JSON-RPC error
        return RemoteError(str(error))
    return http_client.error_for(_status.get())(str(error))


class _Transport(httpx.AsyncBaseTransport):
    """Sends the SDK's requests to the configured origin, whichever host the card names."""

    def __init__(self, client: http_client.HttpClient) -> None:
        self._http = client

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url = URL(f"{self._http.url.origin()}{request.url.raw_path.decode()}", encoded=True)
        wanted = ("accept", "content-type", "a2a-version", "a2a-extensions")
        headers = {name: request.headers[name] for name in wanted if name in request.headers} | trace_context()
        response = await self._http.send(request.method, url, await request.aread() or None, headers)
        _status.set(response.status)
        if response.status in (404, 405) and "json" not in response.content_type:
            response.release()
            raise ToolError(f"nothing answers at {url.path}, which its card names; only the url's own host is used")
        kind = {"content-type": response.content_type}
        return httpx.Response(response.status, headers=kind, stream=_ResponseStream(self._http, response))


class _ResponseStream(httpx.AsyncByteStream):
    def __init__(self, client: http_client.HttpClient, response: aiohttp.ClientResponse) -> None:
        self._http, self._response = client, response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with self._http.failures():
            async for chunk in http_client.chunks(self._response):
                yield chunk

    async def aclose(self) -> None:
        self._response.release()
