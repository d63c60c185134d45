"""The Overview page."""

from asyncio import to_thread

from fastapi import Response
from fastapi.responses import RedirectResponse

from sayso.core.values import Tier
from sayso.server.ui import charts
from sayso.server.ui.rendering import CurrentPage, page_router
from sayso.services import inbox, overview

router = page_router()


@router.get("/")
async def overview_page(ctx: CurrentPage, period: overview.Period = "24h") -> Response:
    if not ctx.principal.admin:
        waiting = await to_thread(inbox.page, ctx.project.runtime, ctx.principal, limit=1)
        return RedirectResponse("/approvals" if waiting.total or ctx.principal.tier != Tier.READER else "/agents", 303)
    found = await to_thread(overview.get, ctx.project.runtime, ctx.principal, period)
    waiting = await to_thread(inbox.page, ctx.project.runtime, ctx.principal, limit=5, oldest_first=True)
    verification = await ctx.app_state.verifier.latest(ctx.principal)
    drawn = {"calls": charts.calls_chart(found), "tokens": charts.tokens_chart(found)}
    return await ctx.render(
        "overview", overview=found, waiting=waiting, verification=verification, RAN=overview.RAN, **drawn
    )
