"""The Overview page."""

from fastapi import Response
from fastapi.responses import RedirectResponse

from sayso.core.values import Tier
from sayso.server.api import calls, overview
from sayso.server.ui import charts
from sayso.server.ui.rendering import TheScreen, page_router
from sayso.store.period_totals import RAN

router = page_router()


@router.get("/")
async def overview_page(screen: TheScreen, period: overview.Period = "24h") -> Response:
    if not screen.visitor.admin:
        waiting = await calls.inbox(screen.site, screen.visitor, limit=1)
        return RedirectResponse("/approvals" if waiting.total or screen.visitor.tier != Tier.READER else "/agents", 303)
    found = await overview.get_overview(screen.site, screen.visitor, period)
    waiting = await calls.inbox(screen.site, screen.visitor, limit=5, order="oldest")
    verification = await screen.site.verifier.latest()
    drawn = {"calls": charts.calls_chart(found), "tokens": charts.tokens_chart(found)}
    return await screen.page("overview", overview=found, waiting=waiting, verification=verification, RAN=RAN, **drawn)
