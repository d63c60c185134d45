"""Figures for a recent period."""

import asyncio
from dataclasses import replace

from sayso.server.api.basics import Admin, CurrentAppState, api_router
from sayso.services import overview
from sayso.services.overview import Overview, Period

router = api_router("overview")


@router.get("/overview")
async def get_overview(app_state: CurrentAppState, principal: Admin, period: Period = "24h") -> Overview:
    """Gives calls by status and tokens over time, and each tool's latency and error rate."""
    figures = await asyncio.to_thread(overview.get, app_state.runtime, principal, period)
    return replace(figures, workers_alive=await app_state.background.workers_alive())
