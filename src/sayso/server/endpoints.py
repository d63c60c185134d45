"""The MCP gateway and the A2A endpoint, each imported and opened by its first request."""

import asyncio
import logging
from importlib import import_module
from typing import Any

from starlette.exceptions import HTTPException

from sayso.core.errors import ConfigError, MissingExtra, extra
from sayso.server.app_state import AppState

PROTOCOLS = ("mcp", "a2a")


class Endpoints:
    """The open endpoints. Each has a task of its own, since only the task that entered a task group can leave it."""

    def __init__(self, app_state: AppState) -> None:
        self._app_state = app_state
        self._opened: dict[str, asyncio.Future[Any]] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._closing = asyncio.Event()

    async def get(self, protocol: str) -> Any:
        """Return a protocol's endpoint, which has a method `handle`. Raises 501 if its extra is not installed."""
        if protocol not in self._opened:
            self._opened[protocol] = asyncio.get_running_loop().create_future()
            self._tasks.append(asyncio.create_task(self._keep_open(protocol)))
        opened = self._opened[protocol]
        return opened.result() if opened.done() else await asyncio.shield(opened)

    def _make(self, protocol: str) -> Any:
        try:
            with extra(protocol):
                if protocol == "mcp":
                    return import_module("sayso.server.gateway.http").HttpGateway(self._app_state.project)
                return import_module("sayso.server.a2a").A2AEndpoint(
                    self._app_state.project, self._app_state.background
                )
        except MissingExtra as error:  # the command holds a path on the server, which is not for its clients
            logging.getLogger("sayso").error("%s", error)
            text = f"This server lacks Sayso's {protocol!r} extra. Its log has the command that installs it."
            raise HTTPException(501, text) from None
        except ConfigError as error:
            raise HTTPException(501, str(error)) from None

    async def _keep_open(self, protocol: str) -> None:
        opened = self._opened[protocol]
        try:
            async with await asyncio.to_thread(self._make, protocol) as endpoint:
                opened.set_result(endpoint)
                await self._closing.wait()
        except Exception as error:
            if opened.done():
                raise
            opened.set_exception(error)
        finally:
            del self._opened[protocol]

    async def aclose(self) -> None:
        self._closing.set()
        await asyncio.gather(*self._tasks)
        self._tasks, self._closing = [], asyncio.Event()
