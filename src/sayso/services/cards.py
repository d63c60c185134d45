"""A call as an approver sees it on a card: while it waits for them, and afterwards."""

from dataclasses import dataclass, replace
from functools import partial

from sayso.core.calls import CallState, plain_summary
from sayso.core.events import Decided
from sayso.core.results import Call
from sayso.core.state import RunState
from sayso.core.status import CallStatus, Decision, Wait
from sayso.core.values import run_id_of
from sayso.runtime import Runtime
from sayso.services import calls, inbox
from sayso.services.inbox import InboxItem
from sayso.services.principal import Principal
from sayso.store.repositories import run_rows
from sayso.workers.advancing import STALLED

ATTEMPTS_SHOWN = 5


@dataclass(frozen=True)
class EarlierAttempt:
    """An earlier call, as the approver of a later one sees it."""

    call: Call
    seq: int
    can_settle: bool


@dataclass(frozen=True, kw_only=True)
class Card:
    """One call, with what the principal needs to decide on it or to see what became of it."""

    call: Call
    title: str
    """The action in a sentence, or the question."""
    waiting: InboxItem | None
    """None once the call no longer waits for the principal."""
    decision: Decided | None
    """The latest decision that ended a wait."""
    seq: int
    """The card shows its run as of this event, or a later one."""
    is_readable: bool
    """Whether the principal may open the run."""
    is_held_up: bool
    """An earlier call of its run waits for someone, so it cannot run yet."""
    in_background: bool
    """A server or worker resumes its run. Otherwise the program that started the run does."""
    is_stalled: bool
    """A worker has tried to advance its run, and could not."""
    edited_by: str | None
    needs_second_approver: bool
    """Whether an edit is put to someone else."""
    attempts: list[EarlierAttempt]
    """The earlier calls that this one may repeat. Approving it covers just these."""
    more_attempts: int
    waits_again: bool = False
    """The call has moved on to another wait for the principal."""

    @property
    def follows(self) -> dict[str, int]:
        """The runs whose next event would change the card, each with the number of its last event."""
        return {each.call.run_id: each.seq for each in self.attempts} | {self.call.run_id: self.seq}

    def closed(self) -> "Card":
        """Return the card without buttons. An approval that the principal may not give does not wait for them."""
        is_anothers = self.waiting is None or (self.waiting.needs_someone_else and self.call.waits_for is Wait.APPROVAL)
        return replace(self, waiting=None, waits_again=not is_anothers)


def read(runtime: Runtime, principal: Principal, call_id: str) -> Card:
    """Return a call's card. Raises NotFound unless the principal may follow the call."""
    seq = _last_seq(runtime, run_id_of(call_id))
    state, call = calls.find_unchecked(runtime, principal, call_id)
    if not principal.may_follow(state, call):
        raise calls.not_found(principal, call_id)
    return card_of(runtime, principal, state, call, seq)


def card_of(runtime: Runtime, principal: Principal, state: RunState, call: CallState, seq: int) -> Card:
    """Return the card of a call that the principal may follow. For other services, which have its run's state."""
    decisions = (each for each in (call.decided, call.approval) if each and each.decision is not Decision.RETRIED)
    calls_before = (each for each in state.open_calls if each.number < call.number)
    earlier = call.approval_request.earlier if call.approval_request and call.waits_for is Wait.APPROVAL else ()
    return Card(
        call=principal.visible_call(call.view(state.start.caller)),
        title=_title(principal, state, call),
        waiting=inbox.item_for(principal, state, call.id),
        decision=next(decisions, None),
        seq=seq,
        attempts=[_earlier_attempt(runtime, principal, each) for each in earlier[-ATTEMPTS_SHOWN:]],
        more_attempts=len(earlier[:-ATTEMPTS_SHOWN]),
        is_readable=principal.may_read(state),
        is_held_up=any(each.status in (CallStatus.PENDING, CallStatus.UNKNOWN) for each in calls_before),
        in_background=state.start.background,
        is_stalled=bool(state.notes.get(STALLED)),
        edited_by=call.edited_by,
        needs_second_approver=call.approval_request is not None and call.approval_request.separate_approver,
    )


def changed_runs(runtime: Runtime, principal: Principal, shown: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Return those pairs of a run's id and an event's number whose run now has another last event.

    A run that the principal may not follow looks the same as one that has not changed.
    """
    store = runtime.store
    latest = store.read(partial(run_rows.last_seqs, run_ids=[run_id for run_id, _ in shown]))

    def has_changed(run_id: str, seq: str) -> bool:
        if run_id not in latest or str(latest[run_id]) == seq:
            return False
        state = store.state(run_id)
        return principal.may_read(state) or any(principal.may_follow(state, call) for call in state.calls.values())

    return [each for each in shown if has_changed(*each)]


def _last_seq(runtime: Runtime, run_id: str) -> int:
    """Return the number of a run's last event. Read it before the run, so that a page never misses a change."""
    return runtime.store.read(partial(run_rows.last_seqs, run_ids=[run_id])).get(run_id, 0)


def _earlier_attempt(runtime: Runtime, principal: Principal, call_id: str) -> EarlierAttempt:
    """Return an equal call from before. Of another agent's call, only the arguments and the status are shown."""
    seq = _last_seq(runtime, run_id_of(call_id))
    state, call = calls.find_unchecked(runtime, principal, call_id)
    view = principal.visible_call(call.view(state.start.caller))
    if not (principal.may_read(state) or principal.has_agent_of(state)):
        view = replace(view, content=None, agent=None)
    return EarlierAttempt(view, seq, principal.is_awaited(state, call))


def _title(principal: Principal, state: RunState, call: CallState) -> str:
    """Return the card's title. A tool's question is shown only to those it was put to, while nothing is uncertain."""
    is_question = call.wait is not None and call.wait.kind is Wait.QUESTION
    hides_question = is_question and (call.was_lost or call.uncertain or not principal.may_decide(state, call))
    if call.summary and not hides_question:
        return call.summary
    return plain_summary(call.tool, call.arguments if isinstance(call.arguments, dict) else {})
