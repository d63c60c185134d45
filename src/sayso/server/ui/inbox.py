"""The inbox: the calls that wait for the visitor."""

from fastapi import Response

from sayso.server.api import calls
from sayso.server.api.basics import Before
from sayso.server.ui.rendering import TheScreen, page_router

router = page_router()


@router.get("/approvals")
async def approvals_page(screen: TheScreen, before: Before = None) -> Response:
    return await screen.page("approvals", waiting=await calls.inbox(screen.site, screen.visitor, before, 25))
