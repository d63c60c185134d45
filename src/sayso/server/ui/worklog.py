"""The pages that show runs: as a timeline and in lists."""

from asyncio import to_thread
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Annotated, Literal

from fastapi import Query, Response

from sayso.core.errors import ConfigError, Forbidden
from sayso.server.api import agents, calls, log, runs
from sayso.server.api.basics import Before, Name, wanted_by
from sayso.server.ui.rendering import TheScreen, page_router
from sayso.server.ui.story import story_of

router = page_router()
Day = Annotated[str, Query(max_length=10)]


@router.get("/runs/{run_id}")
async def run_page(screen: TheScreen, run_id: str) -> Response:
    return await screen.page("run", story=await to_thread(story_of, screen.site, screen.visitor, run_id))


def _day(typed: str, days_later: int = 0) -> datetime | None:
    try:
        return datetime.fromisoformat(typed).replace(tzinfo=UTC) + timedelta(days_later) if typed else None
    except (ValueError, OverflowError):
        raise ConfigError(f"{typed!r} is not a date. Write it like 2026-12-31.") from None


@router.get("/worklog")
async def worklog_page(
    screen: TheScreen,
    show: Literal["calls", "runs", "changes"] = "calls",
    agent: Name = None,
    user: Name = None,
    tool: Name = None,
    status: Name = None,
    first: Day = "",
    last: Day = "",
    before: Before = None,
) -> Response:
    site, visitor = screen.site, screen.visitor
    wanted = await wanted_by(agent, user, tool, status, _day(first), _day(last, 1), before)
    if show == "changes" and not visitor.admin:
        raise Forbidden("Only an admin may see the changes.")
    listings: dict[str, Callable[[], Awaitable[object]]] = {
        "calls": partial(calls.list_calls, site, visitor, wanted),
        "runs": partial(runs.list_runs, site, visitor, wanted),
        "changes": partial(log.list_changes, site, visitor, before),
    }
    return await screen.page(
        "worklog",
        show=show,
        wanted=wanted,
        listing=await listings[show](),
        agents=await to_thread(agents.list_agents, site, visitor),
        tools=sorted(site.runtime.catalog.operations) if visitor.admin else [],
        verification=await log.get_verification(site, visitor) if visitor.admin else None,
    )
