"""The one request that an open page repeats: it learns what is out of date, and that the server is there."""

from asyncio import to_thread
from dataclasses import dataclass
from typing import Annotated

from fastapi import Query, Request, Response

from sayso.server.api.basics import CurrentAppState, Person
from sayso.server.app_state import AppState
from sayso.server.credentials import credentials_of
from sayso.server.inbox import Inbox, may_follow
from sayso.server.sessions import csrf_of
from sayso.server.ui.cards import seqs_of
from sayso.server.ui.rendering import TheScreen, page_router
from sayso.services import audit
from sayso.services.principal import Principal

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


def _stale(app_state: AppState, principal: Principal, shown: list[str]) -> list[str]:
    """A run that the visitor may not follow looks the same as one that has not changed."""
    latest = seqs_of(app_state, *(each.partition(":")[0] for each in shown))

    def is_stale(run_id: str, seq: str) -> bool:
        if run_id not in latest or str(latest[run_id]) == seq:
            return False
        state = app_state.store.state(run_id)
        return principal.may_read(state) or any(may_follow(principal, state, call) for call in state.calls.values())

    return [each for each in shown if is_stale(*each.partition(":")[::2])]


@router.get("/pulse")
async def pulse(
    app_state: CurrentAppState,
    principal: Person,
    request: Request,
    run: Annotated[list[str], Query(max_length=MOST_RUNS)] = [],  # noqa: B006
) -> Pulse:
    def read() -> Pulse:
        csrf = "" if principal.token else csrf_of(credentials_of(request).cookie)
        return Pulse(principal.name, csrf, len(Inbox.of(app_state, principal).calls), _stale(app_state, principal, run))

    return await to_thread(read)


@router.get("/restore-notice")
async def restore_notice_part(screen: TheScreen) -> Response:
    """A page that says that the store is held asks this at each pulse, until it no longer is."""
    return await screen.part(
        "restore_notice", loss=await to_thread(audit.loss, screen.project.runtime, screen.principal)
    )
