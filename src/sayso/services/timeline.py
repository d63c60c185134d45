"""A run event by event, as the chat and a run's own page show it."""

from dataclasses import dataclass

from sayso.core.json import JsonObject
from sayso.core.results import Call, Run
from sayso.core.state import RunState
from sayso.runtime import Runtime
from sayso.services import cards, runs
from sayso.services.cards import Card
from sayso.services.principal import Principal
from sayso.store import Transaction
from sayso.store.repositories.damage import StoredRun


@dataclass(frozen=True)
class Timeline:
    """A run with its events and the decisions that are the principal's to make, all as of one moment."""

    run: Run
    assessment: JsonObject | None
    stalled: str | None
    events: list[JsonObject]
    waiting: dict[str, Card | None]
    """By a call's id, its card. None for a called agent's call that waits for someone else."""
    calls: dict[str, Call]
    follows: list[str]
    """`RUN:SEQ` for each run whose next event would change the page."""


def read(runtime: Runtime, principal: Principal, run_id: str) -> Timeline:
    """Return a run's timeline. Raises NotFound unless the principal may read the run."""
    runs.require_readable(runtime, principal, run_id)

    def read_run(tx: Transaction) -> tuple[StoredRun, RunState]:
        stored = StoredRun.read(tx, run_id)
        return stored, stored.state(tx)

    stored, state = runtime.store.read(read_run)
    details = runs.details_of(runtime, principal, state)
    run = details.run
    awaited = [call for call in state.calls.values() if principal.is_awaited(state, call)]
    of_called_agents = [call for call in (*run.pending, *run.unknown) if call.run_id != run_id]
    shown = [cards.card_of(runtime, principal, state, call, stored.length) for call in awaited]
    shown += [cards.read(runtime, principal, call.id) for call in of_called_agents]
    last_seqs = {each: seq for card in shown for each, seq in card.follows.items()}
    if not run.status.ended:
        last_seqs[run_id] = stored.length
    return Timeline(
        run=run,
        assessment=details.assessment,
        stalled=details.stalled,
        events=[principal.visible_event(entry) for entry in stored.entries],
        waiting={card.call.id: card if card.waiting else None for card in shown},
        calls={call.id: call for call in run.calls},
        follows=[f"{each}:{seq}" for each, seq in last_seqs.items()],
    )
