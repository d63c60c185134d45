"""A run as the chat and the timeline show it."""

from contextlib import suppress
from dataclasses import dataclass

from sayso.core.errors import DamagedRun, NotFound
from sayso.core.json import JsonObject
from sayso.core.results import Call
from sayso.server.api import runs
from sayso.server.site import Site
from sayso.server.ui.cards import Card, read_card, seqs_of
from sayso.server.visitors import Visitor
from sayso.store.entries import fold


@dataclass(frozen=True)
class Story:
    """A run with its events and the decisions that are the visitor's to make, all as of one moment."""

    run: runs.RunView
    events: list[JsonObject]
    waiting: dict[str, Card | None]
    calls: dict[str, Call]
    follows: list[str]
    """`RUN:SEQ` for each run whose next event would change the page."""


def story_of(site: Site, visitor: Visitor, run_id: str) -> Story:
    runs.require_readable(site, visitor, run_id)
    seq = seqs_of(site, run_id).get(run_id, 0)
    entries, state = [], None
    with suppress(DamagedRun, NotFound):
        state = fold(entries := site.store.events(run_id))
    if state is None or len(entries) < seq:
        state = site.store.state(run_id)  # what is left of a damaged run
    run = runs.view_of(site, visitor, state)
    waiting = [call for call in state.calls.values() if not call.damaged and visitor.awaited_by(state, call)]
    cards = [Card.of(site, visitor, state, call, seq) for call in waiting]
    cards += [read_card(site, visitor, call.id) for call in (*run.pending, *run.unknown) if call.run_id != run_id]
    seqs = {each: last for card in cards for each, last in card.follows.items()}
    seqs |= {} if run.status.ended else {run_id: seq}
    return Story(
        run,
        [visitor.event(entry) for entry in entries],
        {card.call.id: card if card.waiting else None for card in cards},
        {call.id: call for call in run.calls},
        [f"{each}:{last}" for each, last in seqs.items()],
    )
