"""The pages that show runs: as a timeline and in lists."""

from asyncio import to_thread
from collections.abc import Awaitable, Callable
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
from sayso.server.ui.rendering import TheScreen, page_router
from sayso.services import agents, audit, calls, runs, timeline, verification
from sayso.services.paging import UNCERTAIN_FILTER, Filter, Page
from sayso.services.principal import Principal

router = page_router()
Instant = Annotated[str, Query(max_length=40)]


@router.get("/runs/{run_id}")
async def run_page(screen: TheScreen, run_id: str) -> Response:
    story = await to_thread(timeline.read, screen.project.runtime, screen.principal, run_id)
    damaged = await to_thread(
        verification.damage_of, screen.project.runtime, screen.principal, [run_id], recheck=[run_id]
    )
    damage = damaged.get(run_id, verification.RunDamage({}, []))
    return await screen.page("run", story=story, faults=damage.faults, problems=damage.problems)


def _instant(typed: str) -> datetime | None:
    """A time with no zone is in UTC."""
    try:
        at = datetime.fromisoformat(typed) if typed else None
        return at and (at if at.tzinfo else at.replace(tzinfo=UTC)).astimezone(UTC)
    except (ValueError, OverflowError):
        raise ConfigError(f"{typed!r} is not a date or a time. Write it like 2026-12-31T14:30Z.") from None


def _status_choices(show: str, chosen: str | None) -> list[tuple[str, str]]:
    """Each status, the sets that the Overview counts, and whatever other set the address names."""
    sets = [*CallStatus, UNCERTAIN_FILTER, *map(",".join, OUTCOMES.values())] if show == "calls" else [*RunStatus]
    return [(each, each.replace(",", ", ")) for each in dict.fromkeys([*sets, chosen]) if each]


def _runs(runtime: Runtime, principal: Principal, wanted: Filter) -> Page[Run]:
    page = runs.listing(runtime, principal, wanted)
    return Page([each.run for each in page.items], page.next)


@router.get("/worklog")
async def worklog_page(
    screen: TheScreen,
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
    app_state, principal = screen.app_state, screen.principal
    wanted = await wanted_by(agent, user, tool, status, _instant(since), _instant(until), before, search=search)
    listings: dict[str, Callable[[], Awaitable[Any]]] = {
        "calls": partial(to_thread, calls.listing, app_state.runtime, principal, wanted),
        "runs": partial(to_thread, _runs, app_state.runtime, principal, wanted),
        "changes": partial(to_thread, audit.list_changes, app_state.runtime, principal, before=before),
    }
    listing = await listings[show]()
    is_damaged = {each.id if show == "runs" else each.run_id: each.damaged for each in listing.items}
    unreadable = [run_id for run_id in is_damaged if is_damaged[run_id]]
    damage = await to_thread(verification.damage_of, app_state.runtime, principal, is_damaged, recheck=unreadable)
    is_run = bool(wanted.search) and await to_thread(runs.is_readable, app_state.runtime, principal, str(wanted.search))
    return await screen.page(
        "worklog",
        show=show,
        wanted=wanted,
        listing=listing,
        searched_run=wanted.search if is_run else None,
        damaged={*unreadable, *damage},
        agents=await to_thread(agents.list_agents, screen.project, principal),
        tools=sorted(app_state.runtime.catalog.operations) if principal.admin else [],
        verification=await app_state.verifier.latest(principal) if principal.admin else None,
        statuses=_status_choices(show, wanted.status),
    )
