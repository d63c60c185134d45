"""The chat with an agent."""

import secrets
from asyncio import to_thread
from dataclasses import replace
from typing import Annotated

from fastapi import Query, Response

from sayso.server.api import runs
from sayso.server.api.basics import Before, Name
from sayso.server.app_state import AppState
from sayso.server.ui.rendering import TheScreen, page_router
from sayso.server.ui.story import story_of
from sayso.services import agents
from sayso.services.principal import Principal
from sayso.store.repositories import conversations
from sayso.store.repositories.listings import Filter

router = page_router()
TURNS_SHOWN = 30
CONVERSATIONS_SHOWN = 50


def _conversations(
    app_state: AppState, principal: Principal, agent: str, limit: int
) -> list[tuple[conversations.Summary, str]]:
    """The visitor's conversations with the agent, latest first, each with its first message."""
    owner = app_state.agent(agent).profile.owner
    with app_state.store.db.connection() as tx:
        listed = conversations.of_user(tx, owner, agent, principal.name, limit)
        return [(each, conversations.first_message(tx, each.id)) for each in listed]


@router.get("/agents/{agent}")
async def chat_page(
    screen: TheScreen,
    agent: str,
    conversation: Name = None,
    before: Before = None,
    listing: Annotated[int, Query(ge=1, le=10_000)] = CONVERSATIONS_SHOWN,
) -> Response:
    app_state, principal = screen.app_state, screen.principal
    view = await to_thread(agents.get, screen.project, principal, agent)
    own, stories, earlier = Filter(agent=agent, user=principal.name), [], None
    if conversation:
        page = await runs.list_runs(app_state, principal, replace(own, before=before, limit=TURNS_SHOWN), conversation)
        stories = await to_thread(lambda: [story_of(app_state, principal, run.id) for run in reversed(page.items)])
        earlier = page.next
    listed = await to_thread(_conversations, app_state, principal, agent, listing + 1)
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
    return await screen.page("turn", story=await to_thread(story_of, screen.app_state, screen.principal, run_id))
