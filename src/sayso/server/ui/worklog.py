"""The pages that show runs: as a timeline and in lists."""

from asyncio import to_thread
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import Query, Response

from sayso.core.errors import ConfigError
from sayso.core.results import Run
from sayso.core.status import CallStatus, RunStatus
from sayso.runtime import Runtime
from sayso.server.api.basics import Before, Name, wanted_by
from sayso.server.ui.charts import OUTCOMES
from sayso.server.ui.rendering import CurrentPage, page_router
from sayso.services import agents, audit, calls, runs, timeline, tools, verification
from sayso.services.paging import UNCERTAIN_FILTER, Filter, Page
from sayso.services.principal import Principal

router = page_router()
Instant = Annotated[str, Query(max_length=40)]


@router.get("/runs/{run_id}")
async def run_page(ctx: CurrentPage, run_id: str) -> Response:
    shown = await to_thread(timeline.read, ctx.project.runtime, ctx.principal, run_id)
    damaged = await to_thread(verification.damage_of, ctx.project.runtime, ctx.principal, [run_id], recheck=[run_id])
    damage = damaged.get(run_id, verification.RunDamage({}, []))
    return await ctx.render("run", timeline=shown, faults=damage.faults, problems=damage.problems)


def _instant(typed: str) -> datetime | None:
    """Parse a time from the filter form. A time with no zone is in UTC."""
    try:
        at = datetime.fromisoformat(typed) if typed else None
        return at and (at if at.tzinfo else at.replace(tzinfo=UTC)).astimezone(UTC)
    except (ValueError, OverflowError):
        raise ConfigError(f"{typed!r} is not a date or a time. Write it like 2026-12-31T14:30Z.") from None


def _status_choices(show: str, chosen: str | None) -> list[tuple[str, str]]:
    """Return the status filter's options: each status, the sets that the Overview links to, and the chosen one."""
    sets = [*CallStatus, UNCERTAIN_FILTER, *map(",".join, OUTCOMES.values())] if show == "calls" else [*RunStatus]
    return [(each, each.replace(",", ", ")) for each in dict.fromkeys([*sets, chosen]) if each]


def _runs(runtime: Runtime, principal: Principal, wanted: Filter) -> Page[Run]:
    page = runs.listing(runtime, principal, wanted)
    return Page([each.run for each in page.items], page.next)


@router.get("/worklog")
async def worklog_page(
    ctx: CurrentPage,
    show: Literal["calls", "runs", "changes"] = "calls",
    search: Name = None,
    agent: Name = None,
    user: Name = None,
    tool: Name = None,
    status: Name = None,
    since: Instant = "",
    until: Instant = "",
    before: Before = None,
) -> Response:
    app_state, principal = ctx.app_state, ctx.principal
    wanted = await wanted_by(agent, user, tool, status, _instant(since), _instant(until), before, search=search)
    listings: dict[str, Callable[[], Page[Any]]] = {
        "calls": partial(calls.listing, app_state.runtime, principal, wanted),
        "runs": partial(_runs, app_state.runtime, principal, wanted),
        "changes": partial(audit.list_changes, app_state.runtime, principal, before=before),
    }
    listing = await to_thread(listings[show])
    is_damaged = {each.id if show == "runs" else each.run_id: each.damaged for each in listing.items}
    unreadable = [run_id for run_id in is_damaged if is_damaged[run_id]]
    damage = await to_thread(verification.damage_of, app_state.runtime, principal, is_damaged, recheck=unreadable)
    is_run = bool(wanted.search) and await to_thread(runs.is_readable, app_state.runtime, principal, str(wanted.search))
    return await ctx.render(
        "worklog",
        show=show,
        wanted=wanted,
        listing=listing,
        searched_run=wanted.search if is_run else None,
        damaged={*unreadable, *damage},
        agents=await to_thread(agents.listing, ctx.project, principal),
        tools=tools.local_names(ctx.project, principal) if principal.admin else [],
        verification=await app_state.verifier.latest(principal) if principal.admin else None,
        statuses=_status_choices(show, wanted.status),
    )
