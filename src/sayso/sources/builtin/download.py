"""An HTTP GET that follows redirects. It connects only to public addresses, and to hosts that were allowed."""

import re
import socket
from dataclasses import dataclass

import aiohttp
from aiohttp.abc import ResolveResult
from yarl import URL

from sayso.core.errors import ToolError
from sayso.net.client import cause_of, new_session
from sayso.sources.builtin.addresses import AllowedHosts, is_public

MAX_REDIRECTS = 5
MAX_URL = 8000

_TEXT = re.compile(r"text/.*|application/(.*\+)?(json|xml|(x-)?(yaml|ndjson|javascript)|toml)")
_HEADERS = {"User-Agent": "sayso", "Accept": "text/html, text/*, application/json, */*;q=0.1"}


@dataclass(frozen=True)
class Download:
    """A text document, and its address after all redirects."""

    url: str
    media_type: str
    charset: str | None
    body: bytes


async def download(address: str, allowed: AllowedHosts, max_bytes: int) -> Download:
    """Downloads a text document. Raises ToolError. The caller sets the timeout."""
    url = _web_address(address.strip(), URL())
    for _ in range(MAX_REDIRECTS + 1):
        try:
            async with _session(url, allowed) as session, session.get(url, allow_redirects=False) as response:
                if response.status not in (301, 302, 303, 307, 308) or "Location" not in response.headers:
                    return await _document(response, url, max_bytes)
                url = _web_address(response.headers["Location"], url)
        except (aiohttp.ClientError, UnicodeError) as error:
            raise ToolError(f"{url.host} could not be read: {cause_of(error)}.") from None
    raise ToolError(f"The address redirects more than {MAX_REDIRECTS} times.")


def _web_address(text: str, base: URL) -> URL:
    if len(text) > MAX_URL:
        raise ToolError(f"The address is longer than {MAX_URL} characters.")
    try:
        url = base.join(URL(text))
        usable = url.scheme in ("http", "https") and url.host and url.port
    except ValueError:
        usable = False
    if not usable:
        raise ToolError(f"{text[:200]!r} is not a web address. It must start with http:// or https:// and a host.")
    if url.user is not None or url.password is not None:
        raise ToolError("An address with a user name or a password in it is not read.")
    return url


def _session(url: URL, allowed: AllowedHosts) -> aiohttp.ClientSession:
    """Returns a session for one request, so that no connection, cookie or permission survives a redirect. No proxy."""
    host = url.raw_host or ""
    if allowed.allows(host, url.port):
        connector = aiohttp.TCPConnector(resolver=aiohttp.ThreadedResolver())
    else:
        # aiohttp dials what looks like an IP address without asking the resolver.
        if ":" in host or re.fullmatch(r"[\d.]+", host):
            _require_public(host, host)
        connector = aiohttp.TCPConnector(resolver=_PublicResolver(), socket_factory=_public_socket)
    return new_session(connector=connector, headers=_HEADERS)


def _require_public(address: str, host: str) -> None:
    if not is_public(address):
        raise ToolError(f"{host} is not a public address, so it is not read. An operator can list it in allow_hosts.")


class _PublicResolver(aiohttp.ThreadedResolver):
    """Checks the very addresses that will be connected to, so a second DNS look-up cannot return others."""

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        results = await super().resolve(host, port, family)
        for result in results:
            _require_public(result["host"], host)
        return results


def _public_socket(info: aiohttp.AddrInfoType) -> socket.socket:
    family, kind, protocol, _, (address, *_) = info
    _require_public(address, address)
    return socket.socket(family, kind, protocol)


async def _document(response: aiohttp.ClientResponse, url: URL, max_bytes: int) -> Download:
    if response.status >= 300:
        raise ToolError(f"{url.host} answered with HTTP status {response.status}.")
    media_type = response.content_type if "Content-Type" in response.headers else "text/plain"
    if not _TEXT.fullmatch(media_type):
        raise ToolError(f"The address holds {media_type[:60]}, which is not text.")
    too_large = ToolError(f"The page is over the limit of {max_bytes:,} bytes (the setting max_bytes).")
    if (response.content_length or 0) > max_bytes:
        raise too_large
    body = bytearray()
    async for chunk in response.content.iter_chunked(1 << 16):
        body += chunk
        if len(body) > max_bytes:
            raise too_large
    return Download(str(url), media_type, response.charset, bytes(body))
