"""Reading a public web page."""

import asyncio
import re
from functools import partial

from pydantic import field_validator

from sayso.core.errors import ToolError
from sayso.core.limits import MIB
from sayso.core.settings import Settings, setting
from sayso.core.threads import call_any
from sayso.core.values import Result
from sayso.sources.builtin.addresses import AllowedHosts
from sayso.tools import tool

_DECLARED_CHARSET = re.compile(rb"""<(?:meta[^>]*charset|\?xml[^>]*encoding)\s*=\s*["']?([\w-]+)""", re.IGNORECASE)


class UrlSettings(Settings):
    """What `read_url` may reach, and how much it takes."""

    allow_hosts: str = setting(
        "",
        label="Allowed private hosts",
        description="Hosts that may be read though their address is not public, such as: wiki.internal, localhost:8000",
    )
    max_bytes: int = setting(4 * MIB, label="Largest page", description="In bytes, after decompression.", ge=1)
    seconds: float = setting(20, label="Time limit", description="For the download, with all its redirects.", gt=0)

    @field_validator("allow_hosts")
    @classmethod
    def _hosts(cls, listed: str) -> str:
        AllowedHosts(listed)
        return listed


@tool(severity="read-only", untrusted=True, address="url")
async def read_url(url: str, settings: UrlSettings) -> Result:
    """Read the text of a public web page, or a text or JSON file.

    Args:
        url: The whole address, such as https://example.com/page.
    """
    from sayso.sources.builtin.download import download  # aiohttp is slow to import
    from sayso.sources.builtin.page import readable

    try:
        async with asyncio.timeout(settings.seconds):
            page = await download(url, AllowedHosts(settings.allow_hosts), settings.max_bytes)
    except TimeoutError:
        raise ToolError(f"The page did not arrive within {settings.seconds:g} s.") from None
    declared = _DECLARED_CHARSET.search(page.body[:1024]) if "ml" in page.media_type else None
    text = _decoded(page.body, page.charset or (declared[1].decode() if declared else "utf-8"))
    if page.media_type in ("text/html", "application/xhtml+xml"):
        text = await call_any(partial(readable, text, page.url))
    return Result(text, sources=[page.url])


def _decoded(body: bytes, charset: str) -> str:
    # As in a browser: pages that say Latin-1 mean Windows-1252. Python's codecs for other jobs can be quadratic.
    charset = "cp1252" if re.fullmatch(r"iso-?8859-1|latin-?1|(us-)?ascii", charset, re.IGNORECASE) else charset
    try:
        if re.search(r"puny|idna|escape|undefined", charset, re.IGNORECASE):
            raise LookupError
        return body.decode(charset, errors="replace").removeprefix("\ufeff")
    except (LookupError, ValueError):
        raise ToolError(f"The page is in an unknown character set, {charset[:30]!r}.") from None
