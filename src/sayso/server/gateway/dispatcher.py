"""Where a client's request becomes a call, or meets the call that it repeats. It knows nothing of MCP."""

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
from sayso.core.conversation import ModelTurn
from sayso.core.errors import Conflict, SaysoError
from sayso.core.json import JsonObject, as_text
from sayso.core.messages import ToolSpec
from sayso.core.results import Call, Run
from sayso.core.status import RunStatus, Wait
from sayso.core.values import moment, now
from sayso.runtime import Runtime
from sayso.runtime.toolbox import OWN, ResolvedTool, Toolbox
from sayso.server.gateway import deduplication
from sayso.server.gateway.deduplication import Client, Latest
from sayso.store import Transaction
from sayso.store.repositories import conversations
from sayso.store.repositories.conversations import Seen

WAIT_SECONDS = 10.0
FIRST_CLAIM_MS = 1000
"""How long an outcome is left for the request that made the call, which another server may be answering."""

_log = logging.getLogger("sayso")


class Gone(SaysoError):
    """The client has hung up, or cancelled its request."""


@dataclass(frozen=True)
class Request:
    """A client's request for a tool."""

    client: Client
    name: str
    arguments: JsonObject
    until_gone: Callable[[], Coroutine[Any, Any, None]] | None = None
    """Ends when the client has gone, on a transport that does not cancel the request then."""
    can_answer: Callable[[Call], bool] = lambda _: False
    """Whether a question can be put to the client's user."""
    toolbox: Toolbox | None = None
    """The agent's tools, if the transport has just looked at them."""


@dataclass(frozen=True)
class Outcome:
    """What a request came to."""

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
        self._turns: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._attending: set[asyncio.Task[Outcome]] = set()

    async def tools(self, client: Client) -> list[tuple[ToolSpec, ResolvedTool | None]]:
        """What the client may call now, each with what policy says of it. Sayso's own tool has no policy."""
        visible = await self._runtime.avisible_tools(client.agent, user=client.user)
        paging = [(own_tools.PAGING.spec, None)] if (await self._seen(client)).paged else []
        return [*((tool.spec, tool) for tool in visible), *paging]

    async def call(self, request: Request) -> Outcome:
        """Makes the call, or goes on with the one that it repeats. What the client is given is on disk first."""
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
            outcome = Outcome(await self._make(request, request_hash))
        if outcome is None or not outcome.call.status.settled:
            outcome = await self._apart(request, request_hash)
        most = self._runtime.limits.result_characters
        too_long = len(as_text(outcome.call.content)) > most and not (tool and tool.operation.source == OWN)
        outcome = replace(outcome, remote=bool(tool and tool.operation.remote), cut_at=most if too_long else None)
        if outcome.cut_at:
            await self._note_seen(client, Seen(paged=True))
        return outcome

    async def aclose(self) -> None:
        """Lets the writes that are under way finish, so that none is left unknown."""
        if self._attending:
            await asyncio.wait(self._attending)

    async def _seen(self, client: Client) -> Seen:
        return await self._store.aread(partial(conversations.seen, conversation_id=client.conversation.id))

    async def _note_seen(self, client: Client, new: Seen) -> None:
        seen = await self._seen(client)
        if (new.untrusted and not seen.untrusted) or (new.paged and not seen.paged):
            await self._store.awrite(lambda tx: conversations.note_seen(tx, client.conversation.id, new))

    async def _make(self, request: Request, request_hash: str, key: str | None = None) -> Call:
        client = request.client
        return await self._runtime.acall(
            request.name,
            request.arguments,
            agent=client.agent,
            user=client.user,
            by=client.by,
            token=client.token,
            key=key,
            conversation=client.conversation,
            model_turn=ModelTurn(),
            request=request_hash,
        )

    async def _apart(self, request: Request, request_hash: str) -> Outcome:
        """Attends to the request in a task of its own, which a client that leaves does not stop in mid-write."""
        visit = _Visit(request, time.monotonic() + WAIT_SECONDS)
        work = asyncio.create_task(self._attend(visit, request_hash))
        self._attending.add(work)
        work.add_done_callback(partial(self._attended, visit))
        leaving = [asyncio.create_task(request.until_gone())] if request.until_gone else []
        try:
            await asyncio.wait([work, *leaving], return_when=asyncio.FIRST_COMPLETED)
        finally:
            visit.gone = not work.done()
            for task in leaving:
                task.cancel()
        visit.require_client()
        return work.result()

    def _attended(self, visit: "_Visit", work: asyncio.Task[Outcome]) -> None:
        self._attending.discard(work)
        if not work.cancelled() and (error := work.exception()) and visit.gone and not isinstance(error, Gone):
            _log.warning("A call whose client had left failed: %s", self._store.secrets.scrub(repr(error)))

    async def _attend(self, visit: "_Visit", request_hash: str) -> Outcome:
        request = visit.request
        latest = partial(deduplication.latest, client=request.client, request=request_hash)
        on_arrival = found = await self._store.aread(latest)
        answered = on_arrival.run.id if on_arrival and on_arrival.collected else None
        lock = self._turns.setdefault(request_hash, asyncio.Lock())
        stale = lock.locked()
        async with lock:
            while True:
                found, stale = await self._store.aread(latest) if stale else found, True
                visit.require_client()
                if found and found.refused_as_repeat and found.run.id != answered:
                    # This request was sent before its client had that refusal, so it does not insist.
                    refusal = found.run.view().calls[0]
                    await self._collect(visit, refusal)
                    return Outcome(refusal)
                if found and found.matches:
                    outcome = await self._follow(visit, found.run.id, made_here=False)
                else:
                    key = deduplication.key_after(request_hash, found.run.id if found else None)
                    call = await self._make(request, request_hash, key)
                    if call.status.settled and not call.summary and await self._collect(visit, call):  # never waited
                        return Outcome(call)
                    outcome = await self._follow(visit, call.run_id, made_here=True)
                if outcome:
                    return outcome

    async def _follow(self, visit: "_Visit", run_id: str, *, made_here: bool) -> Outcome | None:
        """Takes the call as far as it goes in time. None if it turns out to be another request's."""
        tried = made_here  # an unknown outcome gets one try for each request, at `reconcile` or a safe repeat
        with self._store.notifier.watch(run_id) as watch:
            while True:
                found = await self._store.aread(partial(deduplication.read_call, run_id=run_id))
                visit.require_client()
                if found.call is None:
                    return None
                run = await self._runtime.aview(found.run)
                if run.status.ended:
                    if made_here or found.waited or found.collected or found.age_ms >= FIRST_CLAIM_MS:
                        return await self._hand_over(visit, found, run.calls[0], made_here)
                elif _can_go_on(run) or (run.unknown and not tried):
                    with suppress(Conflict):  # its owner is at work
                        await self._runtime.aresume(run_id, agent=visit.request.client.agent)
                        tried = True
                elif outcome := visit.unfinished(run):
                    return outcome
                await watch.wait()

    async def _hand_over(self, visit: "_Visit", found: Latest, call: Call, made_here: bool) -> Outcome | None:
        """An ungated call answers one request only, so the next gets None, and a call of its own."""
        outcome = Outcome(call, edited=found.call is not None and found.call.edited)
        if found.open:
            return outcome
        if not found.collected and await self._collect(visit, call):
            return replace(outcome, repeat=not (made_here or found.waited))
        return replace(outcome, repeat=True) if found.gated else None

    async def _collect(self, visit: "_Visit", call: Call) -> bool:
        """Takes the outcome for this request, as its last step. False if another request has had it."""
        if call.untrusted:  # its conversation may have started afresh since the call ended
            await self._note_seen(visit.request.client, Seen(call.untrusted))
        visit.require_client()
        taken = await self._store.awrite(partial(deduplication.collect, run_id=call.run_id), locks=[])
        if taken and visit.gone:
            await self._store.awrite(partial(deduplication.put_back, run_id=call.run_id), locks=[])
        return taken


@dataclass
class _Visit:
    """A request, while it is attended to."""

    request: Request
    deadline: float
    gone: bool = False

    def require_client(self) -> None:
        """Nothing is begun, resumed or collected for a client that has gone."""
        if self.gone:
            raise Gone("The request was cancelled. If its call had begun, the same request collects the outcome.")

    def unfinished(self, run: Run) -> Outcome | None:
        """The answer for a run that waits for someone, unless waiting on is of use."""
        questions = (call for call in run.pending if call.waits_for is Wait.QUESTION)
        question = next(filter(self.request.can_answer, questions), None)
        if question or run.unknown or time.monotonic() >= self.deadline:
            return Outcome(run.calls[0], question=question)
        return None


def _can_go_on(run: Run) -> bool:
    """Whether the run is not merely waiting for someone: it was decided, it expired, or its owner may have died."""
    expired = any(call.expires_at and call.expires_at <= moment(now()) for call in run.pending)
    return run.status is RunStatus.RUNNING or expired or not (run.pending or run.unknown)
