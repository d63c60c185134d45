"""Turning a client's request into a call, or finding the earlier call that the request repeats."""

import asyncio
import logging
import time
import weakref
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sayso.agent import own_tools
from sayso.core.conversation import ReplyRef
from sayso.core.errors import Conflict, SaysoError
from sayso.core.json import JsonObject, as_text
from sayso.core.messages import ToolSpec
from sayso.core.results import Call, Run
from sayso.core.status import RunStatus, Wait
from sayso.core.values import moment, now
from sayso.runtime import Runtime
from sayso.runtime.toolbox import OWN, ResolvedTool, Toolbox
from sayso.services.gateway import deduplication
from sayso.services.gateway.client import GatewayClient
from sayso.services.gateway.deduplication import LatestCall
from sayso.store import Transaction, locks
from sayso.store.repositories import conversations
from sayso.store.repositories.conversations import Seen

WAIT_SECONDS = 10.0
"""How long a request waits for a person's decision before it is answered as pending."""
FIRST_CLAIM_MS = 1000
"""How long an outcome is left for the request that made the call, which another server may be answering."""

_log = logging.getLogger("sayso")


class ClientGone(SaysoError):
    """The client has hung up, or cancelled its request."""


@dataclass(frozen=True)
class GatewayRequest:
    """A client's request for a tool."""

    client: GatewayClient
    name: str
    arguments: JsonObject
    until_gone: Callable[[], Coroutine[Any, Any, None]] | None = None
    """Ends when the client has gone, on a transport that does not cancel the request then."""
    can_answer: Callable[[Call], bool] = lambda _: False
    """Whether a question can be put to the client's user."""
    toolbox: Toolbox | None = None
    """The agent's tools, if the transport has just looked at them."""


@dataclass(frozen=True)
class GatewayOutcome:
    """The outcome of a request."""

    call: Call
    repeat: bool = False
    """The request made no call: this is the outcome of an earlier one."""
    edited: bool = False
    question: Call | None = None
    """The call whose question the client can answer: this one, or one of an agent that it called."""
    remote: bool = False
    cut_at: int | None = None
    """How many characters of the content the client gets, if not all."""


class CallDispatcher:
    """Takes the requests of any number of clients, on one event loop."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._store = runtime, runtime.store
        self._request_locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._in_flight: set[asyncio.Task[GatewayOutcome]] = set()

    async def tools(self, client: GatewayClient) -> list[tuple[ToolSpec, ResolvedTool | None]]:
        """Return the tools that the client may call now, each with its policy. Sayso's own tool has no policy."""
        visible = await self._runtime.avisible_tools(client.agent, user=client.user)
        paging = [(own_tools.paging_tool().spec, None)] if (await self._seen(client)).paged else []
        return [*((tool.spec, tool) for tool in visible), *paging]

    async def call(self, request: GatewayRequest) -> GatewayOutcome:
        """Make the call, or continue the call that the request repeats. The outcome is on disk when it returns."""
        client = request.client
        tool = (request.toolbox or await self._runtime.catalog.toolbox(client.agent.profile)).find(request.name)
        name = tool.operation.wire_name if tool else request.name
        request_hash = client.request_hash(name, request.arguments)

        def may_wait(tx: Transaction) -> bool:
            fetches = bool(tool and tool.operation.address)
            untrusted = fetches and bool(conversations.seen(tx, client.conversation.id).untrusted)
            return deduplication.may_wait(tool, untrusted) or deduplication.is_paused(tx, request_hash)

        outcome = None
        if not deduplication.may_wait(tool, untrusted=False) and not await self._store.aread(may_wait):
            outcome = GatewayOutcome(await self._make_call(request, request_hash))
        if outcome is None or not outcome.call.status.settled:
            outcome = await self._in_own_task(request, request_hash)
        most = self._runtime.limits.result_characters
        too_long = len(as_text(outcome.call.content)) > most and not (tool and tool.operation.source == OWN)
        outcome = replace(outcome, remote=bool(tool and tool.operation.remote), cut_at=most if too_long else None)
        if outcome.cut_at:
            await self._note_seen(client, Seen(paged=True))
        return outcome

    async def aclose(self) -> None:
        """Let the writes that are under way finish, so that none is left unknown."""
        if self._in_flight:
            await asyncio.wait(self._in_flight)

    async def _seen(self, client: GatewayClient) -> Seen:
        return await self._store.aread(partial(conversations.seen, conversation_id=client.conversation.id))

    async def _note_seen(self, client: GatewayClient, new: Seen) -> None:
        seen = await self._seen(client)
        if (new.untrusted and not seen.untrusted) or (new.paged and not seen.paged):
            conversation_id = client.conversation.id
            await self._store.awrite(
                lambda tx: conversations.note_seen(tx, conversation_id, new),
                locks=[locks.conversation(conversation_id)],
            )

    async def _make_call(self, request: GatewayRequest, request_hash: str, key: str | None = None) -> Call:
        client = request.client
        return await self._runtime.acall(
            request.name,
            request.arguments,
            agent=client.agent,
            user=client.user,
            by=client.principal.name,
            token=client.token,
            key=key,
            conversation=client.conversation,
            reply_ref=ReplyRef(),
            request=request_hash,
        )

    async def _in_own_task(self, request: GatewayRequest, request_hash: str) -> GatewayOutcome:
        """Handle the request in a task of its own, so that a client that leaves does not stop a write halfway."""
        pending = _PendingRequest(request, time.monotonic() + WAIT_SECONDS)
        work = asyncio.create_task(self._find_or_make_call(pending, request_hash))
        self._in_flight.add(work)
        work.add_done_callback(partial(self._finished, pending))
        leaving = [asyncio.create_task(request.until_gone())] if request.until_gone else []
        try:
            await asyncio.wait([work, *leaving], return_when=asyncio.FIRST_COMPLETED)
        finally:
            pending.gone = not work.done()
            for task in leaving:
                task.cancel()
        pending.require_client()
        return work.result()

    def _finished(self, pending: "_PendingRequest", work: asyncio.Task[GatewayOutcome]) -> None:
        self._in_flight.discard(work)
        if not work.cancelled() and (error := work.exception()) and pending.gone and not isinstance(error, ClientGone):
            _log.warning("A call whose client had left failed: %s", self._store.secrets.scrub(repr(error)))

    async def _find_or_make_call(self, pending: "_PendingRequest", request_hash: str) -> GatewayOutcome:
        request = pending.request
        latest = partial(deduplication.latest, client=request.client, request_hash=request_hash)
        on_arrival = found = await self._store.aread(latest)
        answered = on_arrival.run.id if on_arrival and on_arrival.collected else None
        lock = self._request_locks.setdefault(request_hash, asyncio.Lock())
        stale = lock.locked()
        async with lock:
            while True:
                found, stale = await self._store.aread(latest) if stale else found, True
                pending.require_client()
                if found and found.refused_as_repeat and found.run.id != answered:
                    # This request was sent before its client had that refusal, so it does not insist.
                    refusal = found.run.view().calls[0]
                    await self._collect(pending, refusal)
                    return GatewayOutcome(refusal)
                if found and found.matches:
                    outcome = await self._follow(pending, found.run.id, made_here=False)
                else:
                    key = deduplication.key_after(request_hash, found.run.id if found else None)
                    call = await self._make_call(request, request_hash, key)
                    if call.status.settled and not call.summary and await self._collect(pending, call):  # never waited
                        return GatewayOutcome(call)
                    outcome = await self._follow(pending, call.run_id, made_here=True)
                if outcome:
                    return outcome

    async def _follow(self, pending: "_PendingRequest", run_id: str, *, made_here: bool) -> GatewayOutcome | None:
        """Advance the call until it ends or the wait is over. Returns None if its outcome is another request's."""
        tried = made_here  # an unknown outcome gets one try for each request, at `reconcile` or a safe repeat
        with self._store.notifier.watch(run_id) as watch:
            while True:
                found = await self._store.aread(partial(deduplication.read_call, run_id=run_id))
                pending.require_client()
                if found.call is None:
                    return None
                run = await self._runtime.aview(found.run)
                if run.status.ended:
                    if made_here or found.waited or found.collected or found.age_ms >= FIRST_CLAIM_MS:
                        return await self._hand_over(pending, found, run.calls[0], made_here)
                elif _can_resume(run) or (run.unknown and not tried):
                    with suppress(Conflict):  # the lease holder is advancing the run
                        await self._runtime.aresume(run_id, agent=pending.request.client.agent)
                        tried = True
                elif outcome := pending.unfinished(run):
                    return outcome
                await watch.wait()

    async def _hand_over(
        self, pending: "_PendingRequest", found: LatestCall, call: Call, made_here: bool
    ) -> GatewayOutcome | None:
        """Return an ended call's outcome. A call that was not gated answers one request, and the next gets None."""
        outcome = GatewayOutcome(call, edited=found.call is not None and found.call.edited_by is not None)
        if found.open:
            return outcome
        if not found.collected and await self._collect(pending, call):
            return replace(outcome, repeat=not (made_here or found.waited))
        return replace(outcome, repeat=True) if found.gated else None

    async def _collect(self, pending: "_PendingRequest", call: Call) -> bool:
        """Take the outcome for this request, as its last step. Returns False if another request has had it."""
        if call.untrusted:  # its conversation may have started afresh since the call ended
            await self._note_seen(pending.request.client, Seen(call.untrusted))
        pending.require_client()
        taken = await self._store.awrite(partial(deduplication.collect, run_id=call.run_id), locks=[])
        if taken and pending.gone:
            await self._store.awrite(partial(deduplication.put_back, run_id=call.run_id), locks=[])
        return taken


@dataclass
class _PendingRequest:
    """A request that has not been answered yet."""

    request: GatewayRequest
    deadline: float
    gone: bool = False

    def require_client(self) -> None:
        """Raise ClientGone if the client has left, so that nothing is begun, resumed or collected for it."""
        if self.gone:
            raise ClientGone("The request was cancelled. If its call had begun, the same request collects the outcome.")

    def unfinished(self, run: Run) -> GatewayOutcome | None:
        """Return the outcome for a run that waits for someone, or None if the request should wait longer."""
        questions = (call for call in run.pending if call.waits_for is Wait.QUESTION)
        question = next(filter(self.request.can_answer, questions), None)
        if question or run.unknown or time.monotonic() >= self.deadline:
            return GatewayOutcome(run.calls[0], question=question)
        return None


def _can_resume(run: Run) -> bool:
    """Return whether resuming may advance the run: its wait was decided or expired, or its lease holder may be dead."""
    expired = any(call.expires_at and call.expires_at <= moment(now()) for call in run.pending)
    return run.status is RunStatus.RUNNING or expired or not (run.pending or run.unknown)
