"""One HTTP session for each event loop, shared by all models and closed with its loop."""

import asyncio
import atexit
from collections.abc import AsyncGenerator

import aiohttp

from sayso.net.client import new_session

IDLE_SECONDS = 15
"""Longer than for tools: a model request whose connection was dropped is simply sent again."""

_open: dict[asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, AsyncGenerator[aiohttp.ClientSession, None]]] = {}


async def session() -> aiohttp.ClientSession:
    """Return the running loop's session."""
    loop = asyncio.get_running_loop()
    if loop not in _open:
        keeper = _keep(loop)
        _open[loop] = await anext(keeper), keeper  # it does not suspend, so no other task comes between
        for closed in [other for other in list(_open) if other.is_closed()]:
            await _close(closed)
    return _open[loop][0]


async def _keep(loop: asyncio.AbstractEventLoop) -> AsyncGenerator[aiohttp.ClientSession, None]:
    """Hold a session open until its loop shuts down.

    A loop closes its unfinished async generators at shutdown, and gives no other notice.
    """
    try:
        async with new_session(idle_seconds=IDLE_SECONDS) as opened:
            yield opened
    finally:
        _open.pop(loop, None)


async def _close(loop: asyncio.AbstractEventLoop) -> None:
    if kept := _open.pop(loop, None):
        await kept[1].aclose()


@atexit.register
def _close_abandoned() -> None:
    """Close the sessions of loops that were run by hand and never shut down."""
    for loop in list(_open):
        if loop.is_closed():
            asyncio.run(_close(loop))
        elif not loop.is_running():
            loop.run_until_complete(_close(loop))
