"""A run as the chat and the timeline show it."""

from dataclasses import dataclass

from sayso.core.errors import DamagedRun, NotFound
from sayso.core.json import JsonObject
from sayso.core.results import Call
from sayso.server.api import calls, runs
from sayso.server.site import Site
from sayso.server.visitors import Visitor
from sayso.store.entries import fold


@dataclass(frozen=True)
class Story:
    """A run with its events and the decisions that are the visitor's to make, all as of one moment."""

    run: runs.RunView
    events: list[JsonObject]
    waiting: dict[str, calls.Waiting | None]
    calls: dict[str, Call]


def story_of(site: Site, visitor: Visitor, run_id: str) -> Story:
    runs.require_readable(site, visitor, run_id)
    entries = []
    try:
        state = fold(entries := site.store.events(run_id))
    except (DamagedRun, NotFound):
        state = site.store.state(run_id)
    run = runs.view_of(site, visitor, state)
    waiting = {
        call.id: calls.waiting_for(visitor, state if call.run_id == run_id else site.store.state(call.run_id), call.id)
        for call in (*run.pending, *run.unknown)
    }
    return Story(run, [visitor.event(entry) for entry in entries], waiting, {call.id: call for call in run.calls})
