"""The chat with an agent."""

import secrets
from asyncio import to_thread
from dataclasses import replace
from typing import Annotated

from fastapi import Query, Response

from sayso.server.api import agents, runs
from sayso.server.api.basics import Before, Name
from sayso.server.site import Site
from sayso.server.ui.rendering import TheScreen, page_router
from sayso.server.ui.story import story_of
from sayso.server.visitors import Visitor
from sayso.store import conversations
from sayso.store.listings import Filter

router = page_router()
TURNS_SHOWN = 30
CONVERSATIONS_SHOWN = 50


def _conversations(site: Site, visitor: Visitor, agent: str, limit: int) -> list[tuple[conversations.Summary, str]]:
    """The visitor's conversations with the agent, latest first, each with its first message."""
    owner = site.agent(agent).profile.owner
    with site.store.db.connection() as sql:
        listed = conversations.of_user(sql, owner, agent, visitor.name, limit)
        return [(each, conversations.first_message(sql, each.id)) for each in listed]


@router.get("/agents/{agent}")
async def chat_page(
    screen: TheScreen,
    agent: str,
    conversation: Name = None,
    before: Before = None,
    listing: Annotated[int, Query(ge=1, le=10_000)] = CONVERSATIONS_SHOWN,
) -> Response:
    site, visitor = screen.site, screen.visitor
    view = await to_thread(agents.get_agent, site, visitor, agent)
    own, stories, earlier = Filter(agent=agent, user=visitor.name), [], None
    if conversation:
        page = await runs.list_runs(site, visitor, replace(own, before=before, limit=TURNS_SHOWN), conversation)
        stories = await to_thread(lambda: [story_of(site, visitor, run.id) for run in reversed(page.items)])
        earlier = page.next
    listed = await to_thread(_conversations, site, visitor, agent, listing + 1)
    key = conversation or secrets.token_hex(8)
    return await screen.page(
        "chat",
        agent=view,
        conversations=listed[:listing],
        has_more=len(listed) > listing,
        listing=listing,
        conversation=key,
        stories=stories,
        earlier=earlier,
    )


@router.get("/runs/{run_id}/turn")
async def turn_part(screen: TheScreen, run_id: str) -> Response:
    return await screen.page("turn", story=await to_thread(story_of, screen.site, screen.visitor, run_id))
