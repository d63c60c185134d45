"""The request that an open page repeats, to learn what is out of date and whether the server is up."""

from asyncio import to_thread
from dataclasses import dataclass
from typing import Annotated

from fastapi import Query, Request, Response

from sayso.server.api.basics import CurrentAppState, Person
from sayso.server.credentials import credentials_of
from sayso.server.ui.rendering import CurrentPage, page_router
from sayso.services import audit, cards, inbox

router = page_router()
MOST_RUNS = 100


@dataclass(frozen=True)
class PollResult:
    user: str
    csrf: str
    """The present token. Signing in again in another tab changes it."""
    waiting: int
    stale: list[str]
    """The page's `RUN:SEQ` values whose runs have newer events."""


@router.get("/poll")
async def poll(
    app_state: CurrentAppState,
    principal: Person,
    request: Request,
    run: Annotated[list[str], Query(max_length=MOST_RUNS)] = [],  # noqa: B006
) -> PollResult:
    def read() -> PollResult:
        csrf = "" if principal.token else credentials_of(request).csrf_token
        shown = [each.partition(":")[::2] for each in run]
        stale = [":".join(each) for each in cards.changed_runs(app_state.runtime, principal, shown)]
        return PollResult(principal.name, csrf, len(inbox.read(app_state.runtime, principal).calls), stale)

    return await to_thread(read)


@router.get("/restore-notice")
async def restore_notice_part(ctx: CurrentPage) -> Response:
    """Render the notice about an unacknowledged restore. A page that shows it fetches it again at each poll."""
    return await ctx.render_fragment(
        "restore_notice", loss=await to_thread(audit.loss, ctx.project.runtime, ctx.principal)
    )
