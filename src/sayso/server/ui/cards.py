"""What a card says about a call: while it waits for the visitor, and afterwards."""

from dataclasses import dataclass, replace

from sayso.core.calls import CallState, plain_summary
from sayso.core.events import Decided
from sayso.core.results import Call
from sayso.core.state import RunState
from sayso.core.status import CallStatus, Decision, Wait
from sayso.core.values import run_id_of
from sayso.server.app_state import AppState
from sayso.server.inbox import Waiting, find_call, may_follow, no_such_call, waiting_for
from sayso.services.principal import Principal

ATTEMPTS_SHOWN = 5


@dataclass(frozen=True)
class Attempt:
    """An earlier call, as the approver of a later one sees it."""

    call: Call
    seq: int
    can_settle: bool

    @classmethod
    def of(cls, app_state: AppState, principal: Principal, call_id: str) -> "Attempt":
        """An equal call may be another agent's. Then its arguments and status are shown, and no more."""
        seq = seqs_of(app_state, run_id_of(call_id)).get(run_id_of(call_id), 0)
        state, call = find_call(app_state, call_id)
        view = principal.call(call.view(state.start.caller))
        if not (principal.may_read(state) or principal.has_agent_of(state)):
            view = replace(view, content=None, agent=None)
        return cls(view, seq, principal.awaited_by(state, call))


@dataclass(frozen=True, kw_only=True)
class Card:
    call: Call
    title: str
    """The action in a sentence, or the question."""
    waiting: Waiting | None
    """None once the call no longer waits for the visitor."""
    decision: Decided | None
    """The latest decision that ended a wait."""
    run: RunState
    seq: int
    """The card shows its run as of this event, or a later one."""
    is_readable: bool
    """Whether the visitor may open the run."""
    is_held_up: bool
    """An earlier call of its run waits for someone, so it cannot run yet."""
    attempts: list[Attempt]
    """The earlier calls that this one may repeat. Approving it covers just these."""
    more_attempts: int
    waits_again: bool = False
    """It has moved on to another wait for the visitor."""

    @classmethod
    def of(cls, app_state: AppState, principal: Principal, state: RunState, call: CallState, seq: int) -> "Card":
        decisions = (each for each in (call.decided, call.approval) if each and each.decision is not Decision.RETRIED)
        before = (each for each in state.open_calls if each.number < call.number)
        earlier = call.request.earlier if call.request and call.waits_for is Wait.APPROVAL else ()
        return cls(
            call=principal.call(call.view(state.start.caller)),
            title=_title(principal, state, call),
            waiting=waiting_for(principal, state, call.id),
            decision=next(decisions, None),
            run=state,
            seq=seq,
            attempts=[Attempt.of(app_state, principal, each) for each in earlier[-ATTEMPTS_SHOWN:]],
            more_attempts=len(earlier[:-ATTEMPTS_SHOWN]),
            is_readable=principal.may_read(state),
            is_held_up=any(each.status in (CallStatus.PENDING, CallStatus.UNKNOWN) for each in before),
        )

    @property
    def follows(self) -> dict[str, int]:
        """The runs whose next event would change the card, each with its last one."""
        return {each.call.run_id: each.seq for each in self.attempts} | {self.run.id: self.seq}

    @property
    def needs_second_approver(self) -> bool:
        """Whether an edit is put to someone else."""
        request = self.run.calls[self.call.id].request
        return request is not None and request.separate_approver

    def closed(self) -> "Card":
        """The card without buttons. An approval that the visitor may not give does not count as waiting for them."""
        is_anothers = self.waiting is None or (self.waiting.needs_someone_else and self.call.waits_for is Wait.APPROVAL)
        return replace(self, waiting=None, waits_again=not is_anothers)


def seqs_of(app_state: AppState, *run_ids: str) -> dict[str, int]:
    """The number of each run's last event. Read it before the run, so that a page never misses a change."""
    query = f"SELECT id, seq FROM runs WHERE id IN ({', '.join('?' * len(run_ids))})"
    return dict(app_state.store.read(lambda tx: tx.execute(query, run_ids).fetchall())) if run_ids else {}


def read_card(app_state: AppState, principal: Principal, call_id: str) -> Card:
    """Raises NotFound unless the visitor may follow the call."""
    seqs = seqs_of(app_state, run_id_of(call_id))
    state, call = find_call(app_state, call_id)
    if not may_follow(principal, state, call):
        raise no_such_call(call_id)
    return Card.of(app_state, principal, state, call, seqs.get(state.id, 0))


def _title(principal: Principal, state: RunState, call: CallState) -> str:
    """A tool's question names the card only for whoever it was put to, and only while the outcome is not in doubt."""
    is_question = call.asked is not None and call.asked.waits_for is Wait.QUESTION
    if call.summary and not (
        is_question and (call.was_lost or call.uncertain or not principal.may_decide(state, call))
    ):
        return call.summary
    return plain_summary(call.tool, call.arguments if isinstance(call.arguments, dict) else {})
