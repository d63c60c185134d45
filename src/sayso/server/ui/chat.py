"""The chat with an agent."""

import secrets
from asyncio import to_thread
from dataclasses import replace
from typing import Annotated

from fastapi import Query, Response

from sayso.server.api.basics import Before, Name
from sayso.server.ui.rendering import CurrentPage, page_router
from sayso.services import agents, runs, timeline
from sayso.services.paging import Filter

router = page_router()
TURNS_SHOWN = 30
CONVERSATIONS_SHOWN = 50


@router.get("/agents/{agent}")
async def chat_page(
    ctx: CurrentPage,
    agent: str,
    conversation: Name = None,
    before: Before = None,
    listing: Annotated[int, Query(ge=1, le=10_000)] = CONVERSATIONS_SHOWN,
) -> Response:
    project, principal = ctx.project, ctx.principal
    view = await to_thread(agents.get, project, principal, agent)
    own, timelines, earlier = Filter(agent=agent, user=principal.name), [], None
    if conversation:
        page = await to_thread(
            runs.in_conversation, project, principal, conversation, replace(own, before=before, limit=TURNS_SHOWN)
        )
        timelines = await to_thread(
            lambda: [timeline.read(project.runtime, principal, each.run.id) for each in reversed(page.items)]
        )
        earlier = page.next
    listed = await to_thread(runs.own_conversations, project, principal, agent, listing + 1)
    key = conversation or secrets.token_hex(8)
    return await ctx.render(
        "chat",
        agent=view,
        conversations=listed[:listing],
        has_more=len(listed) > listing,
        listing=listing,
        conversation=key,
        timelines=timelines,
        earlier=earlier,
    )


@router.get("/runs/{run_id}/turn")
async def turn_part(ctx: CurrentPage, run_id: str) -> Response:
    return await ctx.render("turn", timeline=await to_thread(timeline.read, ctx.project.runtime, ctx.principal, run_id))
