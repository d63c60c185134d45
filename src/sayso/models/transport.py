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
from sayso.models.failures import Failure, failure_of_status
from sayso.models.lines import LineStream
from sayso.models.reader import Reader
from sayso.models.sessions import session
from sayso.net.client import NOT_SENT, advice_for, cause_of
from sayso.net.sse import EventStream

LONGEST_ERROR = 64 * 1024
LINGER_SECONDS = 0.25
LOOKUP_SECONDS = 5


async def exchange(
    endpoint: Endpoint, path: str, body: bytes, reader: Reader, seconds: float, on_server: Callable[[str], None]
) -> Reply:
    """Posts the body and reads the reply. `on_server` gets the server's name before any of it. Raises Failure."""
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
                raise failure_of_status(response.status, response.headers, await _read(response, LONGEST_ERROR))
            if _is_stream(response, reader):
                await _read_events(response, reader)
            else:
                reader.take_body(await _read(response, reader.max_bytes))
            return reader.reply()
    except NOT_SENT as error:
        passing = not isinstance(error, aiohttp.ClientSSLError)
        raise Failure(f"cannot be reached ({cause_of(error)}). {advice_for(error)}", passing=passing) from None
    except aiohttp.InvalidURL:
        raise Failure("cannot be reached: the address is not valid.") from None
    except (aiohttp.ClientError, HttpProcessingError) as error:
        raise Failure(f"broke off its reply ({cause_of(error)}).", passing=True) from None
    except TimeoutError:
        late = Failure(f"did not finish within {seconds:g} s. The option `timeout` allows more.", passing=True)
        late.retry_now = False
        raise late from None


async def get_json(endpoint: Endpoint, path: str) -> Json:
    """What the server says about itself at this path. None if it does not answer with JSON."""
    get = (await session()).get
    with suppress(aiohttp.ClientError, HttpProcessingError, TimeoutError, ValueError):
        async with (
            asyncio.timeout(LOOKUP_SECONDS),
            get(endpoint.url(path), headers=endpoint.headers, proxy=endpoint.proxy, allow_redirects=False) as response,
        ):
            return loads(await _read(response, MIB))
    return None


def _is_stream(response: aiohttp.ClientResponse, reader: Reader) -> bool:
    """Some servers ignore `stream`, and some leave a stream unlabelled."""
    label = response.headers.get("Content-Type", "")
    return "event-stream" in label or (reader.on_text is not None and "/json" not in label and "/html" not in label)


async def _read(response: aiohttp.ClientResponse, most: int) -> bytes:
    """The body, or enough of it to show that it is too long."""
    chunks, size = [], 0
    while size <= most and (chunk := await response.content.readany()):
        chunks.append(chunk)
        size += len(chunk)
    return b"".join(chunks)


async def _read_events(response: aiohttp.ClientResponse, reader: Reader) -> None:
    stream, content = LineStream() if reader.json_lines else EventStream(), response.content
    while not reader.closed:
        chunk = await content.readany()
        reader.take_events(stream.feed(chunk or b"\n\n"), stream.held)
        if not chunk:
            return
    if not content.is_eof():  # a connection is used again only if its body was read to the end
        with suppress(TimeoutError, aiohttp.ClientError):
            async with asyncio.timeout(LINGER_SECONDS):
                await _read(response, LONGEST_ERROR)
