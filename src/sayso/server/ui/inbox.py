"""The inbox: the calls that wait for the user, and what came of those that they decided."""

from asyncio import to_thread
from dataclasses import dataclass
from urllib.parse import urlencode

from fastapi import Response
from fastapi.responses import RedirectResponse

from sayso.runtime import Runtime
from sayso.server.api.basics import Before, Name
from sayso.server.ui.rendering import CurrentPage, page_router
from sayso.services import call_history, cards, inbox
from sayso.services.call_history import CallHistory
from sayso.services.cards import Card
from sayso.services.inbox import Inbox
from sayso.services.principal import Principal
from sayso.services.waiting_calls import WaitingCall

router = page_router()
PAGE_SIZE = 25


@dataclass(frozen=True)
class InboxTotals:
    """The counts above the cards. They are refreshed while the cards keep their place."""

    agent: str | None
    tool: str | None
    total: int
    matching: int
    seen: int
    """When the latest call that the page knows of began to wait."""
    arrivals: list[WaitingCall]

    @classmethod
    def of(cls, waiting: Inbox, agent: str | None, tool: str | None, seen: int | None = None) -> "InboxTotals":
        matching = waiting.matching(agent, tool)
        seen = max((each.since for each in matching), default=0) if seen is None else seen
        return cls(agent, tool, len(waiting.calls), len(matching), seen, [c for c in matching if c.since > seen])

    def address(self, path: str = "/approvals", **more: object) -> str:
        """Return an address with the present filters."""
        query = urlencode(
            {key: value for key, value in {"agent": self.agent, "tool": self.tool, **more}.items() if value}
        )
        return f"{path}?{query}" if query else path


def _card(
    runtime: Runtime, principal: Principal, call_id: str, version: int | None = None
) -> tuple[Card, CallHistory | None]:
    """Return a card and its history. If the call has changed since `version`, the card has no buttons."""
    card = cards.read(runtime, principal, call_id)
    if card.waiting and version in (None, card.call.version):
        return card, call_history.read(runtime, principal, call_id)
    return card.closed(), None


@router.get("/approvals")
async def approvals_page(
    ctx: CurrentPage, agent: Name = None, tool: Name = None, after: Before = None, call: Before = None
) -> Response:
    """Show the page after a cursor, or the page with `call`. A `call` that no longer waits is shown first."""
    runtime, principal = ctx.project.runtime, ctx.principal
    waiting = await to_thread(inbox.read, runtime, principal)
    matching, totals = waiting.matching(agent, tool), InboxTotals.of(waiting, agent, tool)
    ids = [each.call.id for each in matching]
    first = sum(each.position <= (after or "") for each in matching)
    if call in ids:
        first = ids.index(call) // PAGE_SIZE * PAGE_SIZE
    elif after and first == len(ids):
        return RedirectResponse(totals.address(), 303)
    listed = ids[first : first + PAGE_SIZE]
    shown = [call, *listed] if call and call not in listed else listed
    return await ctx.render(
        "approvals",
        inbox=waiting,
        totals=totals,
        cards=await to_thread(lambda: [_card(runtime, principal, call_id) for call_id in shown]),
        first=first,
        next=matching[first + PAGE_SIZE - 1].position if len(ids) > first + PAGE_SIZE else None,
    )


@router.get("/approvals/totals")
async def totals_part(ctx: CurrentPage, agent: Name = None, tool: Name = None, seen: int = 0) -> Response:
    waiting = await to_thread(inbox.read, ctx.project.runtime, ctx.principal)
    return await ctx.render_fragment("approval_part", totals=InboxTotals.of(waiting, agent, tool, seen))


@router.get("/approvals/decided")
async def decided_page(ctx: CurrentPage) -> Response:
    runtime, principal = ctx.project.runtime, ctx.principal
    decided = await to_thread(
        lambda: [cards.read(runtime, principal, call.id).closed() for call in inbox.decided(runtime, principal)]
    )
    return await ctx.render("decided", cards=decided)


@router.get("/approvals/{call_id}/card")
async def card_part(ctx: CurrentPage, call_id: str, version: int = 0) -> Response:
    card, history = await to_thread(_card, ctx.project.runtime, ctx.principal, call_id, version)
    return await ctx.render("approval_part", card=card, history=history)
