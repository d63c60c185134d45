"""HTTP for remote sources: one origin, bounded replies, and failures that say whether the request arrived."""

import asyncio
import json
import urllib.request
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Self

import aiohttp
from yarl import URL

from sayso.core.errors import OutcomeUnknown, RemoteError, ToolError
from sayso.core.json import Json
from sayso.sources.link import MAX_MESSAGE, TOO_LARGE, Gone

REDIRECTS = 3
# Servers commonly drop an idle connection after 5 s. A write sent at that moment would have an unknown outcome.
IDLE_SECONDS = 4


@dataclass
class Position:
    """Where an event stream can be taken up again, and after how many seconds."""

    id: str = ""
    retry: float = 1


class Web:
    """A pool of connections to one origin. Its headers never go to another."""

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        self.url = URL(url)
        self._host = self.url.host_port_subcomponent or ""  # the rest of an address may hold a token
        # Looked up once: aiohttp's `trust_env` does it on a thread for every request.
        proxy = None if urllib.request.proxy_bypass(self._host) else urllib.request.getproxies().get(self.url.scheme)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS),
            headers={name: value.strip() for name, value in headers.items()},
            timeout=aiohttp.ClientTimeout(total=None, connect=10),
            proxy=proxy,
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def send(
        self, method: str, url: URL, body: bytes | None = None, headers: Mapping[str, str] | None = None
    ) -> aiohttp.ClientResponse:
        """The response, with its body unread. Raises ToolError for a status that turns the request away unseen."""
        if self._session.closed:
            raise Gone("the connection was closed")
        for _ in range(REDIRECTS + 1):
            with self.failures():
                response = await self._session.request(method, url, data=body, headers=headers, allow_redirects=False)
            if response.status in (401, 403, 407, 413, 429):
                response.release()
                advice = "" if response.status in (413, 429) else "; check the source's headers"
                raise ToolError(f"{self._host} answered {response.status} {response.reason}{advice}")
            if response.status not in (307, 308):
                return response
            response.release()
            url = url.join(URL(response.headers.get("Location", "")))
            if url.origin() != self.url.origin():
                raise RemoteError(f"{self._host} redirects to {url.origin()}; if you trust that, make it the url")
        raise RemoteError(f"{self._host} redirects more than {REDIRECTS} times")

    @asynccontextmanager
    async def request(
        self, method: str, url: URL, body: bytes | None = None, headers: Mapping[str, str] | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Like `send`. Leaving by an error or a cancellation hangs up."""
        response = await self.send(method, url, body, headers)
        try:
            with self.failures():
                yield response
        except BaseException:
            response.close()
            raise
        if not response.closed:  # an event stream ends just after its answer, and its connection can then be reused
            asyncio.get_running_loop().call_later(1, response.release)

    @contextmanager
    def failures(self) -> Iterator[None]:
        """Sorts network errors by whether the request can have arrived."""
        try:
            yield
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            cause = getattr(error, "os_error", "no answer")
            raise Gone(f"cannot connect to {self._host} ({cause}); check the url and that the server runs") from None
        except aiohttp.ClientError as error:
            raise OutcomeUnknown(f"the connection to {self._host} broke ({type(error).__name__})") from None


async def chunks(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """The body as it comes, up to the limit on a message."""
    size = 0
    async for chunk in response.content.iter_any():
        if (size := size + len(chunk)) > MAX_MESSAGE:
            raise OutcomeUnknown(TOO_LARGE)
        yield chunk


async def read(response: aiohttp.ClientResponse) -> bytes:
    """The whole body, up to the limit on a message."""
    return b"".join([chunk async for chunk in chunks(response)])


async def events(response: aiohttp.ClientResponse, position: Position) -> AsyncGenerator[bytes, None]:
    """The data of each server-sent event, while `position` follows the stream."""
    rest, data, last_id = bytearray(), bytearray(), position.id
    async for chunk in response.content.iter_any():
        rest += chunk
        if len(rest) + len(data) > MAX_MESSAGE:
            raise OutcomeUnknown(TOO_LARGE)
        if b"\n" not in chunk:
            continue
        *lines, rest = rest.split(b"\n")
        for line in lines:
            name, colon, value = line.rstrip(b"\r").partition(b":")
            if name == b"data":
                data += value + b"\n"
            elif name == b"id":
                last_id = value.strip().decode(errors="replace")
            elif name == b"retry" and value.strip().isdigit():
                position.retry = float(value) / 1000
            elif not name and not colon:
                position.id, event, data = last_id, bytes(data.strip()), bytearray()
                if event:
                    yield event


def parsed(data: bytes) -> Json:
    """The JSON value, or None. Unlike `core.json.loads` it takes NaN and lone surrogates, which servers do send."""
    try:
        return json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None


def error_for(status: int) -> type[ToolError | OutcomeUnknown | RemoteError]:
    """What an unexpected response with this HTTP status says about its request."""
    if status < 300 or status in (408, 499):  # no usable answer, or a proxy's words for a timeout
        return OutcomeUnknown
    return ToolError if 400 <= status < 500 else RemoteError


def described(response: aiohttp.ClientResponse, body: bytes) -> str:
    """An unexpected response, in words."""
    return f"it answered {response.status} {response.reason}: {body[:300].decode(errors='replace')!r}"
