"""One connection to a remote source, whatever its protocol.

A request that fails says what may be assumed: ToolError if it was never sent or was turned away with an HTTP 4xx,
OutcomeUnknown if no usable answer came, and RemoteError if the answer was any other error.
"""

import asyncio
import atexit
import contextvars
import sys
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
FAREWELL_SECONDS = 3


class Gone(ToolError):
    """The request did not arrive, because the connection or session is no more. A new one may take it."""


@dataclass(frozen=True)
class Definition:
    """A tool as its server describes it."""

    name: str
    description: str
    schema: Json
    hints: JsonObject = field(default_factory=dict)
    unusable: str | None = None
    """Why Sayso cannot call it, whatever its schema."""


@dataclass(frozen=True)
class Listing:
    """A server's tools, and for how many seconds they may be taken as current."""

    tools: Sequence[Definition]
    lifetime: float = 30


class Link(ABC):
    """A connection on the home loop. One task of its own opens and closes it, so links close in any order."""

    def __init__(self) -> None:
        self.changes = 0
        """Goes up whenever the last listing may have become wrong."""
        self.retired = False
        self._users = 0
        self.closing = False
        self._errands: set[asyncio.Task[Any]] = set()
        self._farewells: set[asyncio.Task[Any]] = set()
        self._opened: asyncio.Future[Exception | None] = asyncio.get_running_loop().create_future()
        # An empty context, or the connection would carry its first caller's trace for life.
        self.life = asyncio.create_task(self._live(), context=contextvars.Context())
        _alive.add(self)
        self.life.add_done_callback(lambda _: _alive.discard(self))

    @abstractmethod
    async def open(self, stack: AsyncExitStack) -> None:
        """Connects, and puts on the stack what must be closed."""

    @abstractmethod
    async def listing(self) -> Listing:
        """Asks the server for its tools."""

    @abstractmethod
    async def call(self, tool: Definition, invocation: Invocation) -> Result:
        """Runs a tool, or goes on with the call that `invocation.ctx.answer` belongs to."""

    def awaits(self, answer: Answer) -> bool:
        """Whether a call is still open on this very connection, waiting for the answer."""
        return False

    def can_be_shared(self) -> bool:
        """Whether the server keeps no state for this connection, so that all users' calls may go over it."""
        return False

    @property
    def busy(self) -> bool:
        """Whether a request is under way, or a call waits on it for an answer."""
        return self._users > 0

    def last_words(self) -> str:
        """What the server said, apart from the protocol, that may explain a failure."""
        return ""

    async def opened(self) -> None:
        """Waits for the connection. Raises what kept it from opening."""
        if error := await asyncio.shield(self._opened):
            raise error

    def changed(self) -> None:
        """Has the tools listed again before the next call."""
        self.changes += 1

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keeps a retired link open."""
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if self.retired:
                self.retire()

    def retire(self) -> None:
        """Takes no new calls, and closes when those under way have ended."""
        self.retired = True
        self.changed()
        if not self._users:
            self.close()

    def close(self) -> None:
        """Starts closing now. `life` ends when all is closed."""
        self.retired = True
        self.changed()
        if not self.closing:
            self.closing = True
            asyncio.get_running_loop().call_soon(self.life.cancel)  # not before the task has started

    def spawn(self, work: Coroutine[Any, Any, T], *, farewell: bool = False) -> asyncio.Task[T]:
        """Runs work that ends with the link. A farewell, such as a cancellation notice, gets a moment to finish."""
        tasks = self._farewells if farewell else self._errands
        tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(tasks.discard)
        task.add_done_callback(lambda _: task.cancelled() or task.exception())  # nobody need be waiting for it
        return task

    async def _live(self) -> None:
        async with AsyncExitStack() as stack:
            try:
                await self.open(stack)
                self._opened.set_result(None)
                await asyncio.Event().wait()
            except (Exception, asyncio.CancelledError) as error:
                self.life.uncancel()
                self.retired = self.closing = True
                if not self._opened.done():
                    self._opened.set_result(error if isinstance(error, Exception) else Gone("it was closed"))
            if self._farewells:
                await asyncio.wait(self._farewells, timeout=FAREWELL_SECONDS)
            for task in self._errands:
                task.cancel()
            await asyncio.gather(*self._errands, return_exceptions=True)
            if self._farewells:  # those of the errands
                await asyncio.wait(self._farewells, timeout=FAREWELL_SECONDS)


_alive: set[Link] = set()


async def close_all(links: Iterable[Link]) -> None:
    """Closes the links together, and waits until they have."""
    loop = asyncio.get_running_loop()
    ours = [link for link in links if link.life.get_loop() is loop]  # after a fork, the rest are the parent's
    for link in ours:
        link.close()
    if ours:
        await asyncio.wait([link.life for link in ours])


@atexit.register
def _close_forgotten() -> None:
    if _alive:
        block(close_all(_alive))


def trace_context() -> dict[str, str]:
    """The current span as W3C `traceparent` and `tracestate`. Baggage stays here: it may hold anything."""
    carrier: dict[str, str] = {}
    if (trace := sys.modules.get("opentelemetry.trace")) and trace.get_current_span().get_span_context().is_valid:
        from opentelemetry.propagate import inject

        inject(carrier)
        carrier.pop("baggage", None)
    return carrier
