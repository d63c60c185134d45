"""One HTTP exchange with a model's server, for every wire format."""

import asyncio
import io
from collections.abc import Callable
from contextlib import suppress

import aiohttp
from aiohttp.http import HttpProcessingError

from sayso.core.json import Json, loads
from sayso.core.limits import MIB
from sayso.core.messages import Reply
from sayso.models.endpoint import Endpoint
from sayso.models.failures import RequestFailure, failure_of_status
from sayso.models.lines import LineStream
from sayso.models.reader import Reader
from sayso.models.sessions import session
from sayso.net.client import NOT_SENT, advice_for, cause_of
from sayso.net.sse import EventStream

MAX_ERROR_BYTES = 64 * 1024
LINGER_SECONDS = 0.25
LOOKUP_SECONDS = 5


async def exchange(
    endpoint: Endpoint, path: str, body: bytes, reader: Reader, seconds: float, on_server: Callable[[str], None]
) -> Reply:
    """Post the body and read the reply. `on_server` first gets the `Server` header. Raises RequestFailure."""
    data = body if len(body) < MIB else io.BytesIO(body)  # aiohttp sends a stream without holding up the loop
    post = (await session()).post
    try:
        async with (
            asyncio.timeout(seconds),
            post(
                endpoint.url(path), data=data, headers=endpoint.headers, proxy=endpoint.proxy, allow_redirects=False
            ) as response,
        ):
            on_server(response.headers.get("Server", ""))
            if response.status != 200:
                raise failure_of_status(response.status, response.headers, await _read(response, MAX_ERROR_BYTES))
            if _is_stream(response, reader):
                await _read_events(response, reader)
            else:
                reader.feed_body(await _read(response, reader.max_bytes))
            return reader.reply()
    except NOT_SENT as error:
        retryable = not isinstance(error, aiohttp.ClientSSLError)
        raise RequestFailure(
            f"cannot be reached ({cause_of(error)}). {advice_for(error)}", retryable=retryable
        ) from None
    except aiohttp.InvalidURL:
        raise RequestFailure("cannot be reached: the address is not valid.") from None
    except (aiohttp.ClientError, HttpProcessingError) as error:
        raise RequestFailure(f"broke off its reply ({cause_of(error)}).", retryable=True) from None
    except TimeoutError:
        late = RequestFailure(f"did not finish within {seconds:g} s. The option `timeout` allows more.", retryable=True)
        late.retry_now = False
        raise late from None


async def get_json(endpoint: Endpoint, path: str) -> Json:
    """Return the JSON that the server gives at this path, or None if the request fails."""
    get = (await session()).get
    with suppress(aiohttp.ClientError, HttpProcessingError, TimeoutError, ValueError):
        async with (
            asyncio.timeout(LOOKUP_SECONDS),
            get(endpoint.url(path), headers=endpoint.headers, proxy=endpoint.proxy, allow_redirects=False) as response,
        ):
            return loads(await _read(response, MIB))
    return None


def _is_stream(response: aiohttp.ClientResponse, reader: Reader) -> bool:
    """Whether the response is a stream. Some servers ignore `stream`, and some give a stream no content type."""
    label = response.headers.get("Content-Type", "")
    return "event-stream" in label or (reader.on_text is not None and "/json" not in label and "/html" not in label)


async def _read(response: aiohttp.ClientResponse, max_bytes: int) -> bytes:
    """Return the body, or enough of it to show that it is longer than `max_bytes`."""
    chunks, size = [], 0
    while size <= max_bytes and (chunk := await response.content.readany()):
        chunks.append(chunk)
        size += len(chunk)
    return b"".join(chunks)


async def _read_events(response: aiohttp.ClientResponse, reader: Reader) -> None:
    stream, content = LineStream() if reader.json_lines else EventStream(), response.content
    while not reader.closed:
        chunk = await content.readany()
        reader.feed_events(stream.feed(chunk or b"\n\n"), stream.held)
        if not chunk:
            return
    if not content.is_eof():  # a connection is used again only if its body was read to the end
        with suppress(TimeoutError, aiohttp.ClientError):
            async with asyncio.timeout(LINGER_SECONDS):
                await _read(response, MAX_ERROR_BYTES)
