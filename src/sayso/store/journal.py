"""One run in memory, and the way its new events reach the store."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from sayso.core.conversation import Conversation
from sayso.core.errors import Conflict, DamagedRun
from sayso.core.events import CancelRequested, Ended, Event, RunStarted, Started, Tainted, WaitStarted
from sayso.core.state import RunState
from sayso.core.status import CallStatus, RunStatus
from sayso.core.values import Reservation, Severity, new_id, now
from sayso.store import locks
from sayso.store.audit.entries import digest_of, encode, new_salt
from sayso.store.backends.driver import Transaction
from sayso.store.leases import held, new_holder
from sayso.store.repositories import conversations, counters, damage, retries, turns, worklog, writes
from sayso.store.repositories.counters import Exceeded
from sayso.store.repositories.damage import StoredRun
from sayso.store.repositories.recount import changed_nothing
from sayso.store.repositories.worklog import Head, NewRun
from sayso.store.repositories.writes import Write
from sayso.store.store import Store


@dataclass(slots=True)
class Proposal:
    """An event on its way to the store. A tentative event counts only if the commit accepts it."""

    event: Event
    data: str
    tentative: bool = False
    reservations: Sequence[Reservation] = ()
    precondition: Callable[[Transaction, str], bool] | None = None
    """Checks in the transaction, given the configuration's revision, that the grounds for the event still hold."""
    write: Write | None = None
    """For the start of a write, what goes into the record of writes."""
    expected_status: CallStatus | None = None
    """For a tentative event, the status that its call had when the event was checked."""
    taken: bool = False
    """True if the commit has accepted the event. Each attempt at the commit sets this and `exceeded` afresh."""
    exceeded: Exceeded | None = None
    """The limit that had no room, if that is why the event was not accepted."""

    @property
    def idempotency_key(self) -> str | None:
        """The id of an earlier call, if the event starts a call under that call's idempotency key."""
        return self.event.idempotency_key if isinstance(self.event, Started) else None


def _new_taint(event: Event) -> str | None:
    """Returns the untrusted content that the event shows the model for the first time."""
    if isinstance(event, Ended) or (isinstance(event, Tainted) and not event.inherited):
        return event.untrusted
    return None


class Journal:
    """A run's state, and the events that wait to be stored.

    A journal with a `holder` has the run's lease, and advances the run. Any other journal is an outsider's, who may
    only decide a waiting call, ask the run to stop, or add a note.

    `add` changes the state at once, and the next commit stores the event. Both sides can change a waiting call, so
    they use `propose` for that, and the event that is stored first wins.
    """

    def __init__(
        self,
        store: Store,
        state: RunState,
        seq: int,
        holder: str | None,
        new: NewRun | None = None,
    ) -> None:
        self.store, self.state, self.seq, self.holder = store, state, seq, holder
        self.secrets = store.secrets.for_caller(state.start.caller.owner, state.start.caller.user)
        """What is masked in this run."""
        self.on_stored: Callable[[Event], None] | None = None
        self.on_cancel: Callable[[], object] | None = None
        """Called, from any thread, when someone asks for the run to stop."""
        self._new, self._salt = new, new_salt()
        self._head: Head | None = None
        """The run's head as this journal's last commit left it."""
        self._staged = [Proposal(state.start, encode(state.start, self._salt))] if new else []
        self._lock = asyncio.Lock()
        self._failure: BaseException | None = None
        if holder:
            store.held_runs[state.id] = self

    @classmethod
    def start(
        cls,
        store: Store,
        event: RunStarted,
        *,
        run_id: str = "",
        conversation: Conversation | None = None,
        key: str | None = None,
        request: str | None = None,
    ) -> "Journal":
        """Begins a run and holds its lease. The first commit stores the run, or raises Conflict if `key` is taken."""
        secrets = store.secrets.for_caller(event.caller.owner, event.caller.user)
        state, holder = RunState(run_id or new_id("run"), secrets.clean(event)), new_holder()
        if event.conversation is not None:
            conversation = Conversation.of_agent(event.caller, event.conversation)
        new = NewRun("agent" if event.model else "call", conversation, key, request)
        return cls(store, state, 0, holder, new)

    @classmethod
    async def claim(cls, store: Store, run_id: str) -> "Journal":
        """Takes a run's lease. Raises Conflict while a living process holds it."""
        holder = new_holder()

        def take(tx: Transaction) -> StoredRun:
            worklog.claim(tx, run_id, holder)
            return StoredRun.read(tx, run_id)

        try:
            found = await store.awrite(take, [locks.run(run_id)])
            return cls(store, found.fold(), len(found.entries), holder)
        except BaseException as error:
            held.discard(holder)
            if isinstance(error, DamagedRun):  # or else every worker would find it orphaned, again and again
                await store.awrite(partial(worklog.release, run=run_id, holder=holder, ended=True), locks=[])
            raise

    @classmethod
    async def open(cls, store: Store, run_id: str) -> "Journal":
        """Opens a run without its lease, to decide a call, ask the run to stop, or add a note."""
        found = await store.read_run(run_id)
        return cls(store, found.fold(), len(found.entries), None)

    @classmethod
    async def cancel_damaged(cls, store: Store, run_id: str, by: str | None) -> "Journal":
        """Ends a run that cannot be opened. Raises Conflict while a process that read it earlier still has it."""

        def cancel(tx: Transaction) -> RunState:
            state = damage.cancel(tx, run_id, by)
            store.touch(tx, run_id)
            store.witness.note_events(run_id)
            return state

        return cls(store, await store.awrite(cancel), 0, None)

    def add(self, event: Event) -> None:
        """Records an event. Secrets are masked first, so that the state never holds them either."""
        proposal = self._prepare(event)
        self.state.apply(proposal.event)
        self._staged.append(proposal)

    def _prepare(self, event: Event) -> Proposal:
        """Checks, masks and encodes an event."""
        self.state.check(event)
        data, secrets = encode(event, self._salt), self.secrets
        if secrets.may_be_in(data):
            data = encode(event := secrets.clean(event), self._salt)
        return Proposal(event, data)

    async def propose(
        self,
        event: Event,
        reservations: Sequence[Reservation] = (),
        precondition: Callable[[Transaction, str], bool] | None = None,
        write: Write | None = None,
    ) -> Proposal:
        """Commits an event, unless its call has moved on, its `precondition` fails, or a limit has no room for it."""
        proposal = self._prepare(event)
        proposal.tentative, proposal.precondition = True, precondition
        proposal.reservations, proposal.write = reservations, write
        proposal.expected_status = self._status_of(event)
        self._staged.append(proposal)
        try:
            await self.commit()
        except asyncio.CancelledError:  # unless a commit has included the proposal, it is withdrawn
            self._staged = [other for other in self._staged if other is not proposal]
            raise
        return proposal

    def _status_of(self, event: Event) -> CallStatus | None:
        call = self.state.calls.get(event.call)
        return call.status if call else None

    async def commit(self, *, release: bool = False, retry_ms: int = 0) -> str | None:
        """Stores the added events, and applies the events that outsiders have stored.

        `release` also gives up the lease. With `retry_ms`, a worker resumes a background run after that long.
        Returns the configuration's revision, if the store was reached.
        """
        async with self._lock:
            if self._failure:
                raise self._failure  # the state is ahead of the store, and only a new journal can continue
            if not self._staged and not release:
                return None
            # A commit that was under way when an event was proposed may have moved its call on since.
            staged = [
                each
                for each in self._staged
                if not each.tentative or each.expected_status is self._status_of(each.event)
            ]
            self._staged = []
            status = self.state.status if release else None
            work = partial(self._write, staged, status, retry_ms)
            written = self.store.awrite(work, None if self.store.is_embedded else self._locks(staged, release))
            try:
                await written
            finally:
                self._failure = written.exception()
                if release or self._failure:
                    self.drop()
                if not self._failure:
                    self._apply_committed(staged, *written.result())
            return written.result()[0].revision

    def drop(self) -> None:
        """Stops renewing the lease."""
        if self.holder in held:
            held.discard(self.holder)
            if self.store.held_runs.get(self.state.id) is self:
                del self.store.held_runs[self.state.id]

    def _locks(self, staged: list[Proposal], release: bool) -> list[locks.Lock]:
        """Returns the locks for a commit. A conversation's lock is left out where it can be, as many runs share it."""
        needed = [locks.run(self.state.id), *(self._new.locks if self._new else ())]
        for proposal in staged:
            needed += counters.locks_for(proposal.reservations)
            needed += writes.locks_for(proposal.write) if proposal.write else ()
        passes_turn = release and self.state.start.conversation is not None
        if self.state.conversation_id and (passes_turn or any(_new_taint(each.event) for each in staged)):
            needed.append(locks.conversation(self.state.conversation_id))
        return needed

    def _read_head(self, tx: Transaction, staged: list[Proposal], at: int) -> Head:
        """Returns the run's head, after storing a new run. All that the commit usually reads travels along."""
        run, tentative = self.state.id, [proposal for proposal in staged if proposal.tentative]
        if not tx.alone:
            if self._head and staged and not tentative and worklog.assume_head(tx, run, self._head):
                return self._head
            worklog.prefetch(tx, run, self._new)
            for first in tentative[:1]:  # each later proposal must see what those before it wrote
                if first.write:
                    writes.prefetch(tx, first.write)
                if first.reservations:
                    counters.prefetch(tx, first.event.call, first.reservations, first.idempotency_key, at)
        if self._new is None:
            return worklog.head_of(tx, run)
        head = worklog.empty_head(tx, self.holder)
        worklog.create(tx, run, self.state.start, self._new, self.holder)
        return head

    def _write(
        self, staged: list[Proposal], released: RunStatus | None, retry_ms: int, tx: Transaction
    ) -> tuple[Head, list[Event]]:
        """Stores the staged events. Returns the new head, and the events that others have added meanwhile.

        It may be undone and done again, so the journal itself changes only afterwards, in `_apply_committed`.
        """
        run, at = self.state.id, now()
        head = self._read_head(tx, staged, at)
        added = worklog.entries(tx, run, self.seq) if head.seq > self.seq else []
        if added and staged and added[0].digest == digest_of(staged[0].data):  # only this journal has that salt
            # An earlier attempt has committed, and only its reply was lost. The next commit finds any later events.
            last = added[len(staged) - 1]
            self.store.witness.note_events(run, (last.seq, last.hash))
            return Head(last.seq, last.hash, self.holder, revision=head.revision), []
        if self.holder and head.holder != self.holder:
            raise Conflict(f"Another process has taken over the run {run}.")
        foreign = [entry.event for entry in added]
        unseen = list(foreign)  # the events that were not in the state when the staged events were checked
        for proposal in staged:
            event = proposal.event
            if not proposal.tentative and event.call and any(other.call == event.call for other in foreign):
                raise Conflict(f"Someone else has just decided the call {event.call}. Resume the run {run}.")
            proposal.taken = not proposal.tentative or self._accepts(tx, proposal, unseen, head.revision, at)
            if proposal.tentative and proposal.taken:
                unseen.append(event)
            if proposal.taken:
                self._update_records(tx, proposal)
        events = [(proposal.event, proposal.data) for proposal in staged if proposal.taken]
        is_due = released is RunStatus.RUNNING or retry_ms or (events and not self.holder)
        if is_due and self.state.start.root:  # rows of `runs` are updated oldest first, or a checkpoint could deadlock
            worklog.make_due(tx, run, now() + retry_ms)
        if events:
            head = worklog.append(tx, run, head, events)
        for event, _ in events:
            if event.call and changed_nothing(event):
                counters.give_back(tx, event.call, self.state.calls[event.call].idempotency_key)
        if released:
            worklog.release(tx, run, self.holder, released.ended)
        if is_due and not self.state.start.root:
            worklog.make_due(tx, run, now() + retry_ms)
        if released and self.state.start.conversation is not None:
            turns.wake_next(tx, self.state.conversation_id or "")
        self.store.touch(tx, run, self.state.start.root)
        if events:
            starting = any(event.status == "running" for event, _ in events)
            self.store.witness.note_events(run, (head.seq, head.hash), starting=starting)
        return head, foreign

    def _accepts(self, tx: Transaction, proposal: Proposal, unseen: list[Event], revision: str, at: int) -> bool:
        """Returns whether a tentative event may be stored, and takes its reservations if so."""
        event, proposal.exceeded = proposal.event, None  # an attempt that was undone may have set it
        if event.call and any(other.call == event.call for other in unseen):
            return False
        if isinstance(event, Started) and any(isinstance(other, CancelRequested) for other in unseen):
            return False
        if proposal.precondition and not proposal.precondition(tx, revision):
            return False
        if proposal.reservations:
            key = proposal.idempotency_key
            proposal.exceeded = counters.reserve(tx, event.call, proposal.reservations, key=key, at=at)
        return proposal.exceeded is None

    def _update_records(self, tx: Transaction, proposal: Proposal) -> None:
        """Updates what later runs must know: the record of writes, and what the conversation has read."""
        event, state = proposal.event, self.state
        if isinstance(event, Started):
            if proposal.write:
                writes.begin(tx, proposal.write, event.idempotency_key or event.call)
            if event.idempotency_key:
                retries.add_under_key(tx, event.call, event.idempotency_key)
        elif isinstance(event, Ended) and event.repeats and (reply_ref := state.reply_ref):
            writes.note_refusal(tx, event.repeats, reply_ref.reply)
        elif call := state.calls.get(event.call):
            # After a restore, a call can be lost although no start is on record.
            is_write = call.started.severity is not Severity.READ_ONLY if call.started else call.was_lost
            if is_write:
                writes.follow(tx, call, event)
        if isinstance(event, WaitStarted):
            retries.add(tx, event.call, event.retries)
        if (untrusted := _new_taint(event)) and state.conversation_id:
            conversations.note_seen(tx, state.conversation_id, conversations.Seen(untrusted))

    def _apply_committed(self, staged: list[Proposal], head: Head, foreign: list[Event]) -> None:
        """Applies what a commit has stored or found. The state has had the events from `add` all along."""
        self.seq, self._head, self._new = head.seq, head, None
        for event in foreign + [proposal.event for proposal in staged if proposal.tentative and proposal.taken]:
            self.state.apply(event)
        if self.on_stored:
            for event in foreign + [proposal.event for proposal in staged if proposal.taken]:
                self.on_stored(event)
        if self.state.cancelling and self.on_cancel:
            self.on_cancel()
