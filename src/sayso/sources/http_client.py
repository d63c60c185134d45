"""HTTP for remote sources. Responses are bounded in size, and each error says whether the request may have arrived."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

import aiohttp
from yarl import URL

from sayso.core.errors import OutcomeUnknown, RemoteError, ToolError
from sayso.core.json import Json
from sayso.net.addresses import host_of, proxy_for
from sayso.net.client import NOT_SENT, advice_for, cause_of, new_session
from sayso.net.sse import EventStream
from sayso.sources.connection import MAX_MESSAGE, TOO_LARGE, NotDelivered

REDIRECTS = 3


class Throttled(ToolError):
    """HTTP 429. `headers` may say how long to wait."""

    def __init__(self, text: str, headers: Mapping[str, str]) -> None:
        super().__init__(text)
        self.headers = headers


@dataclass
class StreamPosition:
    """The event after which a broken stream can be resumed, and the seconds to wait first."""

    id: str = ""
    retry: float = 1


class HttpClient:
    """A pool of connections to one origin. Its headers are never sent to another origin."""

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        self.url = URL(url)
        self._host = self.url.host_port_subcomponent or ""  # the rest of an address may hold a token
        proxy = proxy_for(urlsplit(url))
        self._proxy = proxy.geturl() if proxy else None
        self._route = self._host + (f" through the proxy {host_of(proxy)}" if proxy else "")
        self._session = new_session(headers={name: value.strip() for name, value in headers.items()})
        self._cookies = aiohttp.CookieJar(unsafe=True)  # or it drops those of a server that is named by its IP address
        self._takes_cookies, self._got_cookies = True, False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    def disable_cookies(self) -> bool:
        """Ignores cookies from now on, so that users can share this client. False if the server has already set one."""
        self._takes_cookies = self._got_cookies
        return not self._got_cookies

    async def send(
        self, method: str, url: URL, body: bytes | None = None, headers: Mapping[str, str] | None = None
    ) -> aiohttp.ClientResponse:
        """Returns the response, with its body unread. Raises ToolError if the request was refused."""
        if self._session.closed:
            raise NotDelivered("the connection was closed")
        for _ in range(REDIRECTS + 1):
            cookies = self._cookies.filter_cookies(url) if self._got_cookies else None
            with self.failures():
                response = await self._session.request(
                    method, url, data=body, headers=headers, cookies=cookies, proxy=self._proxy, allow_redirects=False
                )
            if self._takes_cookies and response.cookies:
                self._cookies.update_cookies(response.cookies, url)
                self._got_cookies |= len(self._cookies) > 0
            if response.status in (401, 403, 407, 413, 429):
                response.release()
                said = f"{self._host} answered {response.status} {response.reason}"
                if response.status == 429:
                    raise Throttled(said, response.headers)
                raise ToolError(said if response.status == 413 else f"{said}; check the source's headers")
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
        """Like `send`, as a context manager. An error or a cancellation in the block closes the connection."""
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
        """Turns a network error into NotDelivered, or into OutcomeUnknown if the request may have arrived."""
        try:
            yield
        except NOT_SENT as error:
            raise NotDelivered(f"cannot connect to {self._route} ({cause_of(error)}). {advice_for(error)}") from None
        except aiohttp.ClientError as error:
            raise OutcomeUnknown(f"the connection to {self._host} broke ({cause_of(error)})") from None


async def chunks(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """Yields the body as it arrives, up to MAX_MESSAGE."""
    size = 0
    async for chunk in response.content.iter_any():
        if (size := size + len(chunk)) > MAX_MESSAGE:
            raise OutcomeUnknown(TOO_LARGE)
        yield chunk


async def read(response: aiohttp.ClientResponse) -> bytes:
    """Returns the whole body, up to MAX_MESSAGE."""
    return b"".join([chunk async for chunk in chunks(response)])


async def events(response: aiohttp.ClientResponse, position: StreamPosition) -> AsyncGenerator[bytes, None]:
    """Yields the data of each server-sent event, and keeps `position` up to date."""
    stream = EventStream(position.id)
    async for chunk in response.content.iter_any():
        found = stream.feed(chunk)
        if stream.held > MAX_MESSAGE:
            raise OutcomeUnknown(TOO_LARGE)
        position.id, position.retry = stream.last_id, position.retry if stream.retry is None else stream.retry
        for data in found:
            yield data


def parse_json(data: bytes) -> Json:
    """Returns the JSON value, or None. Unlike `core.json.loads`, it accepts NaN and lone surrogates, as servers send
    them.
    """
    try:
        return json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None


def error_for(status: int) -> type[ToolError | OutcomeUnknown | RemoteError]:
    """Returns the kind of error that an unexpected HTTP status stands for."""
    if status < 300 or status in (408, 499):  # no usable answer, or a proxy's words for a timeout
        return OutcomeUnknown
    return ToolError if 400 <= status < 500 else RemoteError


def describe_response(response: aiohttp.ClientResponse, body: bytes) -> str:
    """Describes an unexpected response, for an error message."""
    return f"it answered {response.status} {response.reason}: {body[:300].decode(errors='replace')!r}"
