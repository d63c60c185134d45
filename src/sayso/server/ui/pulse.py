"""The one request that an open page repeats: it learns what is out of date, and that the server is there."""

from asyncio import to_thread
from dataclasses import dataclass
from typing import Annotated

from fastapi import Query, Response

from sayso.server.api.basics import Person, TheSite
from sayso.server.inbox import Inbox, may_follow
from sayso.server.sessions import csrf_of
from sayso.server.site import Site
from sayso.server.ui.cards import seqs_of
from sayso.server.ui.rendering import TheScreen, page_router
from sayso.server.visitors import Visitor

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


def _stale(site: Site, visitor: Visitor, shown: list[str]) -> list[str]:
    """A run that the visitor may not follow looks the same as one that has not changed."""
    latest = seqs_of(site, *(each.partition(":")[0] for each in shown))

    def is_stale(run_id: str, seq: str) -> bool:
        if run_id not in latest or str(latest[run_id]) == seq:
            return False
        state = site.store.state(run_id)
        return visitor.may_read(state) or any(may_follow(visitor, state, call) for call in state.calls.values())

    return [each for each in shown if is_stale(*each.partition(":")[::2])]


@router.get("/pulse")
async def pulse(site: TheSite, visitor: Person, run: Annotated[list[str], Query(max_length=MOST_RUNS)] = []) -> Pulse:  # noqa: B006
    def read() -> Pulse:
        csrf = "" if visitor.token else csrf_of(visitor.credentials.cookie)
        return Pulse(visitor.name, csrf, len(Inbox.of(site, visitor).calls), _stale(site, visitor, run))

    return await to_thread(read)


@router.get("/restore-notice")
async def restore_notice_part(screen: TheScreen) -> Response:
    """A page that says that the store is held asks this at each pulse, until it no longer is."""
    return await screen.part("restore_notice", loss=await to_thread(screen.site.store.loss))
