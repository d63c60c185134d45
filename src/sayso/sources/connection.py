"""One connection to a remote source, whatever its protocol.

The error of a failed request says what may be assumed. ToolError: the request was never sent, or was refused with an
HTTP 4xx. OutcomeUnknown: no usable answer came. RemoteError: the server answered with any other error.
"""

import asyncio
import atexit
import contextvars
from abc import ABC, abstractmethod
from collections.abc import Coroutine, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from sayso.core.errors import ToolError
from sayso.core.json import Json, JsonObject
from sayso.core.limits import MIB
from sayso.core.operation import Invocation
from sayso.core.threads import block
from sayso.core.values import Answer, Result

T = TypeVar("T")

MAX_MESSAGE = 16 * MIB
TOO_LARGE = f"it sent a message of more than {MAX_MESSAGE // MIB} MiB"
CLEANUP_SECONDS = 3


class NotDelivered(ToolError):
    """The request did not arrive, because the connection or session has ended. It may be sent on a new one."""


@dataclass(frozen=True)
class RemoteTool:
    """A tool as its server describes it."""

    name: str
    description: str
    schema: Json
    hints: JsonObject = field(default_factory=dict)
    unusable: str | None = None
    """If set, the reason why Sayso cannot call the tool."""


@dataclass(frozen=True)
class Listing:
    """A server's tools, and for how many seconds the list may be cached."""

    tools: Sequence[RemoteTool]
    lifetime: float = 30


class Connection(ABC):
    """A connection on the background loop. It opens and closes in its own task, so connections can close in any order.

    A new protocol subclasses this, and implements `open`, `listing` and `call`.
    """

    def __init__(self) -> None:
        self.changes = 0
        """Incremented whenever the last listing may have become out of date."""
        self.retired = False
        self._users = 0
        self.closing = False
        self._tasks: set[asyncio.Task[Any]] = set()
        self._cleanup_tasks: set[asyncio.Task[Any]] = set()
        self._opened: asyncio.Future[Exception | None] = asyncio.get_running_loop().create_future()
        # An empty context, or the connection would carry its first caller's trace for life.
        self.task = asyncio.create_task(self._open_and_wait(), context=contextvars.Context())
        _open_connections.add(self)
        self.task.add_done_callback(lambda _: _open_connections.discard(self))

    @abstractmethod
    async def open(self, stack: AsyncExitStack) -> None:
        """Connects, and pushes onto the stack whatever must be closed later."""

    @abstractmethod
    async def listing(self) -> Listing:
        """Asks the server for its tools."""

    @abstractmethod
    async def call(self, tool: RemoteTool, invocation: Invocation) -> Result:
        """Runs a tool, or resumes the call whose question `invocation.ctx.answer` answers."""

    def awaits(self, answer: Answer) -> bool:
        """True if a call is still open on this connection and waits for this answer."""
        return False

    def can_be_shared(self) -> bool:
        """True if the server keeps no state for this connection, so that all users' calls may use it."""
        return False

    @property
    def busy(self) -> bool:
        """True if a request is under way, or an open call waits for an answer."""
        return self._users > 0

    def stderr_tail(self) -> str:
        """Returns the server's last lines on stderr, which may explain a failure. Empty if it is no child process."""
        return ""

    async def opened(self) -> None:
        """Waits until the connection is open. Raises the error that prevented it."""
        if error := await asyncio.shield(self._opened):
            raise error

    def invalidate_listing(self) -> None:
        """Makes the next call list the tools again first."""
        self.changes += 1

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keeps the connection open during the block, even if it is retired meanwhile."""
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if self.retired:
                self.retire()

    def retire(self) -> None:
        """Stops taking new calls, and closes once the calls under way have ended."""
        self.retired = True
        self.invalidate_listing()
        if not self._users:
            self.close()

    def close(self) -> None:
        """Starts closing now. `task` ends when everything is closed."""
        self.retired = True
        self.invalidate_listing()
        if not self.closing:
            self.closing = True
            asyncio.get_running_loop().call_soon(self.task.cancel)  # not before the task has started

    def spawn(self, work: Coroutine[Any, Any, T], *, cleanup: bool = False) -> asyncio.Task[T]:
        """Runs work that is cancelled when the connection closes. `cleanup` work first gets a moment to finish."""
        tasks = self._cleanup_tasks if cleanup else self._tasks
        tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(tasks.discard)
        task.add_done_callback(lambda _: task.cancelled() or task.exception())  # so that asyncio logs no error
        return task

    async def _open_and_wait(self) -> None:
        async with AsyncExitStack() as stack:
            try:
                await self.open(stack)
                self._opened.set_result(None)
                await asyncio.Event().wait()
            except (Exception, asyncio.CancelledError) as error:
                self.task.uncancel()
                self.retired = self.closing = True
                if not self._opened.done():
                    self._opened.set_result(error if isinstance(error, Exception) else NotDelivered("it was closed"))
            if self._cleanup_tasks:
                await asyncio.wait(self._cleanup_tasks, timeout=CLEANUP_SECONDS)
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            if self._cleanup_tasks:  # cancelling a task may have started more
                await asyncio.wait(self._cleanup_tasks, timeout=CLEANUP_SECONDS)


_open_connections: set[Connection] = set()


async def close_all(connections: Iterable[Connection]) -> None:
    """Closes the connections concurrently, and waits until all are closed."""
    loop = asyncio.get_running_loop()
    ours = [
        connection for connection in connections if connection.task.get_loop() is loop
    ]  # after a fork, the rest are the parent's
    for connection in ours:
        connection.close()
    if ours:
        await asyncio.wait([connection.task for connection in ours])


@atexit.register
def _close_forgotten() -> None:
    if _open_connections:
        block(close_all(_open_connections))
