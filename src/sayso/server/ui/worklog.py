"""The pages that show runs: as a timeline and in lists."""

from asyncio import to_thread
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import Query, Response

from sayso.core.errors import ConfigError, Forbidden
from sayso.core.status import CallStatus, RunStatus
from sayso.server.api import agents, calls, log, runs
from sayso.server.api.basics import Before, Name, Page, wanted_by
from sayso.server.ui.charts import OUTCOMES
from sayso.server.ui.rendering import TheScreen, page_router
from sayso.server.ui.story import story_of
from sayso.server.verification import run_named_in
from sayso.store.repositories.listings import UNCERTAIN_FILTER

router = page_router()
Instant = Annotated[str, Query(max_length=40)]


@router.get("/runs/{run_id}")
async def run_page(screen: TheScreen, run_id: str) -> Response:
    story, verifier = await to_thread(story_of, screen.app_state, screen.principal, run_id), screen.app_state.verifier
    faults = (await to_thread(verifier.check_runs, [run_id]))[run_id]
    return await screen.page("run", story=story, faults=faults, problems=(await verifier.latest()).problems_of(run_id))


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
    if show == "changes" and not principal.admin:
        raise Forbidden("Only an admin may see the changes.")
    listings: dict[str, Callable[[], Awaitable[Page[Any]]]] = {
        "calls": partial(calls.list_calls, app_state, principal, wanted),
        "runs": partial(runs.list_runs, app_state, principal, wanted),
        "changes": partial(log.list_changes, app_state, principal, before),
    }
    listing = await listings[show]()
    if damaged := {each.id if show == "runs" else each.run_id for each in listing.items if each.damaged}:
        await to_thread(app_state.verifier.check_runs, damaged)
    verification = await app_state.verifier.latest()
    is_run = bool(wanted.search) and await to_thread(runs.is_readable, app_state, principal, str(wanted.search))
    return await screen.page(
        "worklog",
        show=show,
        wanted=wanted,
        listing=listing,
        searched_run=wanted.search if is_run else None,
        damaged=damaged | set(map(run_named_in, verification.report.problems if verification.report else ())),
        agents=await to_thread(agents.list_agents, app_state, principal),
        tools=sorted(app_state.runtime.catalog.operations) if principal.admin else [],
        verification=verification if principal.admin else None,
        statuses=_status_choices(show, wanted.status),
    )
