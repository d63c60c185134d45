"""A run as the chat and the timeline show it."""

from dataclasses import dataclass

from sayso.core.json import JsonObject
from sayso.core.results import Call
from sayso.server.api import runs
from sayso.server.app_state import AppState
from sayso.server.ui.cards import Card, read_card
from sayso.services.principal import Principal
from sayso.store.repositories.damage import StoredRun


@dataclass(frozen=True)
class Story:
    """A run with its events and the decisions that are the visitor's to make, all as of one moment."""

    run: runs.RunView
    events: list[JsonObject]
    waiting: dict[str, Card | None]
    calls: dict[str, Call]
    follows: list[str]
    """`RUN:SEQ` for each run whose next event would change the page."""


def story_of(app_state: AppState, principal: Principal, run_id: str) -> Story:
    runs.require_readable(app_state, principal, run_id)
    with app_state.store.db.connection() as tx:
        stored = StoredRun.read(tx, run_id)
        state, seq = stored.state(tx), stored.length
    run = runs.view_of(app_state, principal, state)
    waiting = [call for call in state.calls.values() if principal.awaited_by(state, call)]
    cards = [Card.of(app_state, principal, state, call, seq) for call in waiting]
    cards += [
        read_card(app_state, principal, call.id) for call in (*run.pending, *run.unknown) if call.run_id != run_id
    ]
    seqs = {each: last for card in cards for each, last in card.follows.items()}
    seqs |= {} if run.status.ended else {run_id: seq}
    return Story(
        run,
        [principal.event(entry) for entry in stored.entries],
        {card.call.id: card if card.waiting else None for card in cards},
        {call.id: call for call in run.calls},
        [f"{each}:{last}" for each, last in seqs.items()],
    )
