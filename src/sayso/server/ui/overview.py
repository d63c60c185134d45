"""The Overview page."""

from asyncio import to_thread

from fastapi import Response
from fastapi.responses import RedirectResponse

from sayso.core.values import Tier
from sayso.server.ui import charts
from sayso.server.ui.rendering import TheScreen, page_router
from sayso.services import inbox, overview

router = page_router()


@router.get("/")
async def overview_page(screen: TheScreen, period: overview.Period = "24h") -> Response:
    if not screen.principal.admin:
        waiting = await to_thread(inbox.page, screen.project.runtime, screen.principal, limit=1)
        return RedirectResponse(
            "/approvals" if waiting.total or screen.principal.tier != Tier.READER else "/agents", 303
        )
    found = await to_thread(overview.get, screen.project.runtime, screen.principal, period)
    waiting = await to_thread(inbox.page, screen.project.runtime, screen.principal, limit=5, oldest_first=True)
    verification = await screen.app_state.verifier.latest(screen.principal)
    drawn = {"calls": charts.calls_chart(found), "tokens": charts.tokens_chart(found)}
    return await screen.page(
        "overview", overview=found, waiting=waiting, verification=verification, RAN=overview.RAN, **drawn
    )
