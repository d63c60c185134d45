"""The chat with an agent."""

import secrets
from asyncio import to_thread
from dataclasses import replace

from fastapi import Response

from sayso.server.api import agents, runs
from sayso.server.api.basics import Before, Name
from sayso.server.ui.rendering import TheScreen, page_router
from sayso.server.ui.story import story_of
from sayso.store.listings import Filter

router = page_router()
TURNS_SHOWN = 30


@router.get("/agents/{agent}")
async def chat_page(screen: TheScreen, agent: str, conversation: Name = None, before: Before = None) -> Response:
    site, visitor = screen.site, screen.visitor
    view = await to_thread(agents.get_agent, site, visitor, agent)
    own, titles, stories, earlier = Filter(agent=agent, user=visitor.name, present_agent=True), {}, [], None
    for run in (await runs.list_runs(site, visitor, own)).items:
        if run.conversation:
            titles[run.conversation] = run  # the latest conversation first, each under the oldest prompt seen
    if conversation:
        page = await runs.list_runs(site, visitor, replace(own, before=before, limit=TURNS_SHOWN), conversation)
        stories = await to_thread(lambda: [story_of(site, visitor, run.id) for run in reversed(page.items)])
        earlier = page.next
    key = conversation or secrets.token_hex(8)
    return await screen.page(
        "chat", agent=view, conversations=titles, conversation=key, stories=stories, earlier=earlier
    )


@router.get("/runs/{run_id}/turn")
async def turn_part(screen: TheScreen, run_id: str) -> Response:
    return await screen.page("turn", story=await to_thread(story_of, screen.site, screen.visitor, run_id))
