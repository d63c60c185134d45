"""The one request that an open page repeats: it learns what is out of date, and that the server is there."""

from asyncio import to_thread
from dataclasses import dataclass
from typing import Annotated

from fastapi import Query, Request, Response

from sayso.server.api.basics import CurrentAppState, Person
from sayso.server.credentials import credentials_of
from sayso.server.ui.rendering import TheScreen, page_router
from sayso.services import audit, cards, inbox

router = page_router()
MOST_RUNS = 100


@dataclass(frozen=True)
class Pulse:
    user: str
    csrf: str
    """A new sign-in, made in another tab, has another token."""
    waiting: int
    stale: list[str]
    """Those of the page's `RUN:SEQ` that the store has moved past."""


@router.get("/pulse")
async def pulse(
    app_state: CurrentAppState,
    principal: Person,
    request: Request,
    run: Annotated[list[str], Query(max_length=MOST_RUNS)] = [],  # noqa: B006
) -> Pulse:
    def read() -> Pulse:
        csrf = "" if principal.token else credentials_of(request).csrf_token
        shown = [each.partition(":")[::2] for each in run]
        stale = [":".join(each) for each in cards.changed_runs(app_state.runtime, principal, shown)]
        return Pulse(principal.name, csrf, len(inbox.read(app_state.runtime, principal).calls), stale)

    return await to_thread(read)


@router.get("/restore-notice")
async def restore_notice_part(screen: TheScreen) -> Response:
    """A page that says that the store is held asks this at each pulse, until it no longer is."""
    return await screen.part(
        "restore_notice", loss=await to_thread(audit.loss, screen.project.runtime, screen.principal)
    )
