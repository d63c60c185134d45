"""The pages that show runs: as a chat, as a timeline, and in lists."""

import secrets
from asyncio import to_thread
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Annotated, Literal

from fastapi import Query, Response

from sayso.core.errors import ConfigError, Forbidden
from sayso.core.json import JsonObject
from sayso.core.results import Call
from sayso.server.api import agents, calls, log, runs
from sayso.server.api.basics import Before, Name, wanted_by
from sayso.server.site import Site
from sayso.server.ui.rendering import TheScreen, page_router
from sayso.server.visitors import Visitor
from sayso.store.entries import fold
from sayso.store.listings import Filter

router = page_router()
TURNS_SHOWN = 30
Day = Annotated[str, Query(max_length=10)]


@dataclass(frozen=True)
class Story:
    """A run with its events and the decisions that are the visitor's to make, all as of one moment."""

    run: runs.RunView
    events: list[JsonObject]
    waiting: dict[str, calls.Waiting | None]
    calls: dict[str, Call]


def _story(site: Site, visitor: Visitor, run_id: str) -> Story:
    runs.require_readable(site, visitor, run_id)
    state = fold(entries := site.store.events(run_id))
    run = runs.view_of(site, visitor, state)
    waiting = {
        call.id: calls.waiting_for(visitor, state if call.run_id == run_id else site.store.state(call.run_id), call.id)
        for call in (*run.pending, *run.unknown)
    }
    return Story(run, [visitor.event(entry) for entry in entries], waiting, {call.id: call for call in run.calls})


@router.get("/agents/{agent}")
async def chat_page(screen: TheScreen, agent: str, conversation: Name = None, before: Before = None) -> Response:
    site, visitor = screen.site, screen.visitor
    view = await to_thread(agents.get_agent, site, visitor, agent)
    own, titles, stories, earlier = Filter(agent=agent, user=visitor.name), {}, [], None
    for run in (await runs.list_runs(site, visitor, own)).items:
        if run.conversation:
            titles[run.conversation] = run  # the latest conversation first, each under the oldest prompt seen
    if conversation:
        page = await runs.list_runs(site, visitor, replace(own, before=before, limit=TURNS_SHOWN), conversation)
        stories = await to_thread(lambda: [_story(site, visitor, run.id) for run in reversed(page.items)])
        earlier = page.next
    key = conversation or secrets.token_hex(8)
    return await screen.page(
        "chat", agent=view, conversations=titles, conversation=key, stories=stories, earlier=earlier
    )


@router.get("/runs/{run_id}/turn")
async def turn_part(screen: TheScreen, run_id: str) -> Response:
    return await screen.page("turn", story=await to_thread(_story, screen.site, screen.visitor, run_id))


@router.get("/runs/{run_id}")
async def run_page(screen: TheScreen, run_id: str) -> Response:
    return await screen.page("run", story=await to_thread(_story, screen.site, screen.visitor, run_id))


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
