"""Races on PostgreSQL. In each, one transaction is stopped after it has read, and another runs into it."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

import pytest

from sayso import Conflict, Rule, Runtime, SaysoError, tool
from sayso.core.conversation import Conversation
from sayso.core.errors import Forbidden
from sayso.core.events import Noted, RunStarted
from sayso.core.values import Caller, Reservation, Tier, now
from sayso.policy import Limit
from sayso.services import sessions, users
from sayso.services.principal import Principal
from sayso.store import Journal, locks
from sayso.store.audit import erasure, signed_columns
from sayso.store.audit.verify import verify
from sayso.store.repositories import clock, conversations, counters, meta, turns, usage_stats, worklog, writes
from sayso.store.repositories.users import Account, User
from sayso.store.repositories.writes import Write
from tests.kit import kinds
from tests.store.races import PATIENCE, Racer, after, before_commit, wait_until

pytestmark = pytest.mark.slow
PASSWORD = "a long enough password"


@pytest.fixture
def location(postgres_url):
    return postgres_url


@pytest.fixture
def race(postgres_cluster, postgres_url):
    with postgres_cluster.connect(postgres_url) as connection:
        yield Racer(connection)


@pytest.fixture
def two(location, shop):
    """Makes two runtimes on one store, each with its own connections and writer, as two processes have."""
    with ExitStack() as stack:

        def make(*tools, **options):
            made = [stack.enter_context(Runtime(location, tools=[shop, *tools], **options)) for _ in range(2)]
            for runtime in made:
                runtime.store.read(runtime.store.key)
                stack.callback(
                    lambda store=runtime.store: [journal.drop() for journal in list(store.held_runs.values())]
                )
            return made

        yield make


def note(runtime, user="ada", text="Hello", **options):
    return partial(runtime.call, "add_note", {"text": text}, role="editor", user=user, **options)


def limited(**limit):
    return [Rule(source="local", operation="add_note", limits=[Limit(per="1h", **limit)])]


def rows(runtime, query):
    return runtime.store.read(lambda tx: tx.execute(query).fetchall())


def started(runtime, **start):
    """Returns the journal of a new, stored run."""
    journal = Journal.start(runtime.store, RunStarted(**{"caller": Caller(tiers=(Tier.READER,))} | start))
    asyncio.run(journal.commit())
    return journal


def noting(journal, topic):
    def commit():
        journal.add(Noted(topic=topic, value=1))
        asyncio.run(journal.commit())

    return commit


def test_unrelated_users_under_one_limit_do_not_wait_for_each_other(two, race):
    a, b = two(rules=limited(max=2, by="user"))
    note(a, "eve")()
    first, second = race(before_commit(a), note(a, "ada"), note(b, "bob"))
    assert (first.result().status, second.result().status, race.waited) == ("ok", "ok", False)


def test_of_two_calls_for_the_last_place_in_a_limit_one_runs(two, race, shop):
    a, b = two(rules=limited(max=2, by="all"))
    note(a, "eve")()
    first, second = race(before_commit(a), note(a, "ada"), note(b, "bob"))
    assert (first.result().status, second.result().status, len(shop.done)) == ("ok", "limited", 2)


def test_a_new_limit_counts_each_past_call_once_when_two_recount_together(two, race):
    for user in ("ada", "bob", "eve"):
        note(two()[0], user)()
    a, b = two(rules=limited(max=2, by="user"))
    first, second = race(before_commit(a), note(a, "ada"), note(b, "eve"))
    assert (first.result().status, second.result().status) == ("ok", "ok")
    assert sorted(rows(a, "SELECT total FROM counters")) == [("1",), ("2",), ("2",)]


def test_a_recount_keeps_out_the_writers_of_all_counters(two, race):
    note(two()[0], "eve")()
    a, b = two(rules=limited(max=2, by="user"))
    race(after(counters, "_add_past"), note(a, "ada"), reserving(b, "other", 1))
    assert race.waited


def reserving(runtime, call, amount, seconds=3600):
    reservation = Reservation("spent", amount, 100, seconds, summed=True, rule="", limit="")
    return partial(runtime.store.write, lambda tx: counters.reserve(tx, call, [reservation]), locks=[])


def test_a_sum_that_is_given_back_loses_no_other_reservation(two, race):
    a, b = two()
    reserving(a, "failed", 30)()
    give_back = partial(a.store.write, lambda tx: counters.give_back(tx, "failed"), locks=[])
    race(before_commit(a), give_back, reserving(b, "next", 5))
    assert rows(a, "SELECT total FROM counters") == [("5",)]


def test_maintenance_does_not_take_a_counter_from_under_a_call(two, race):
    a, b = two()
    reserving(a, "old", 30, seconds=60)()
    sweep = partial(b.store.write, lambda tx: counters.delete_if_idle(tx, ["spent"], now() + 61_000), locks=[])
    race(before_commit(a), reserving(a, "next", 5), sweep)
    assert rows(a, "SELECT total FROM counters") == [("35",)]
    assert rows(a, "SELECT amount FROM shares ORDER BY call") == [("5",), ("30",)]


def test_of_two_equal_writes_the_second_waits_and_is_held_if_the_first_may_have_happened(two, race):
    payments = []

    @tool(severity="mutating-recoverable")
    def pay(order: str) -> str:
        """Pay, and lose the answer."""
        payments.append(order)
        raise ConnectionError

    a, b = two(pay)
    first, second = race(
        before_commit(a), *(partial(each.call, "pay", {"order": "A"}, role="editor", user="ada") for each in (a, b))
    )
    assert (first.result().status, second.result().status, payments) == ("failed", "pending", ["A"])


def test_a_write_that_ends_while_an_equal_write_looks_back_is_not_taken_for_abandoned(two, race):
    running, may_end = threading.Event(), threading.Event()

    @tool(severity="mutating-recoverable")
    def pay() -> str:
        """Pay, slowly."""
        running.set()
        assert may_end.wait(PATIENCE)
        return "Paid"

    a, b = two(pay)
    with ThreadPoolExecutor(1) as thread:
        paying = thread.submit(a.call, "pay", role="editor")
        assert running.wait(PATIENCE)
        [(digest,)] = rows(a, "SELECT digest FROM writes")
        equal = Write(call="", tool="local.pay", owner=None, user=None, digest=digest, conversation=None, root="")
        find_earlier = partial(b.store.read, partial(writes.find_earlier, write=equal))
        first, _ = race(after(clock, "has_passed"), find_earlier, lambda: (may_end.set(), paying.result()))
    assert first.result()[0].ids == ()


def test_two_calls_with_one_key_are_one_call(two, race, shop):
    a, b = two()
    first, second = race(before_commit(a), note(a, key="once"), note(b, key="once"))
    assert (first.result().id, len(shop.done), race.waited) == (second.result().id, 1, True)


def test_of_two_processes_that_claim_a_run_one_gets_the_lease(two, race):
    a, b = two()
    asyncio.run((journal := started(a)).commit(release=True))
    first, second = race(
        before_commit(a), *(partial(asyncio.run, Journal.claim(each.store, journal.state.id)) for each in (a, b))
    )
    assert isinstance(second.exception(), Conflict)
    assert rows(a, "SELECT holder FROM runs") == [(first.result().holder,)]


def test_a_holder_whose_run_is_being_taken_over_adds_nothing(two, race):
    a, b = two()
    stale = started(a)
    a.store.held_runs.clear()  # so that its lease is not renewed
    a.store.write(lambda tx: tx.execute("UPDATE runs SET lease = 1"))
    claim = partial(asyncio.run, Journal.claim(b.store, stale.state.id))
    first, second = race(before_commit(b), claim, noting(stale, "late"))
    assert isinstance(second.exception(), Conflict)
    assert len(kinds(a, stale.state.id)) == first.result().seq == 1


def test_an_outsiders_event_and_the_holders_form_one_chain(two, race, postgres_cluster):
    a, b = two()
    holder, logged = started(a), len(postgres_cluster.log)
    outsider = asyncio.run(Journal.open(b.store, holder.state.id))
    for done in race(before_commit(b), noting(outsider, "outside"), noting(holder, "inside")):
        done.result()
    assert list(holder.state.notes) == list(a.store.state(holder.state.id).notes)[::-1] == ["inside", "outside"]
    assert verify(a.store).ok
    assert '"inside"' not in postgres_cluster.log[logged:]  # an error would have put the event's data there


@pytest.mark.parametrize("stopped_after", [(signed_columns, "unsealed"), (usage_stats, "count")])
def test_a_run_that_grows_during_a_checkpoint_is_sealed_by_the_next_and_counted_once(two, race, stopped_after):
    a, b = two()
    call = b.call("refund", {"order": "A", "cents": 1}, role="operator")
    first, second = race(after(*stopped_after), a.store.seal, lambda: b.reject(call.id, by="dana"))
    assert (first.exception(), second.exception(), race.waited) == (None, None, False)
    assert rows(a, "SELECT sealed FROM runs") == [(0,)]
    a.store.seal()
    assert rows(a, "SELECT measure, count FROM tallies") == [("rejected", 1)]
    assert rows(a, "SELECT key, count FROM period_totals WHERE hours = 1 AND count <> 0") == [("rejected", 1)]


def test_a_run_that_is_sealed_during_a_commit_is_unsealed_by_that_commit(two, race):
    a, b = two()
    outsider = asyncio.run(Journal.open(a.store, started(a).state.id))
    race(before_commit(a), noting(outsider, "late"), b.store.seal)
    assert (rows(a, "SELECT sealed, counted, seq FROM runs"), race.waited) == ([(0, 1, 2)], False)


def test_two_checkpoints_at_once_count_each_call_once(two, race):
    a, b = two()
    call = b.call("refund", {"order": "A", "cents": 1}, role="operator")

    def reject_and_seal():
        b.reject(call.id, by="dana")
        b.store.seal()

    for done in race(after(signed_columns, "unsealed"), a.store.seal, reject_and_seal):
        done.result()
    a.store.seal()
    assert rows(a, "SELECT measure, count FROM tallies") == [("rejected", 1)]
    assert verify(a.store).ok


def test_a_called_agents_commit_cannot_deadlock_with_a_checkpoint(two, race, postgres_cluster, location):
    """A checkpoint and a renewal of leases update runs oldest first, so a commit must take its root's row first."""
    a, _ = two()
    root = started(a, background=True).state.id
    outsider = asyncio.run(Journal.open(a.store, started(a, root=root).state.id))
    a.store.held_runs.clear()  # so that nothing else waits for these rows
    with ThreadPoolExecutor(1) as thread, postgres_cluster.connect(location) as sealer:
        with sealer.transaction():
            sealer.execute("SELECT FROM runs WHERE id = %s FOR UPDATE", (root,))
            commit = thread.submit(noting(outsider, "decided"))
            wait_until(race.waiting)
            sealer.execute("SELECT FROM runs WHERE id = %s FOR UPDATE NOWAIT", (outsider.state.id,))
        commit.result()
    assert rows(a, "SELECT id FROM runs WHERE due IS NOT NULL") == [(root,)]


def test_two_admins_who_remove_each_other_leave_one(two, race):
    a, b = two()
    for name in ("ada", "bob"):
        account = Account(User(name=name, tier=Tier.OPERATOR, admin=True), "hash")
        a.store.write(partial(users.insert_account, a.store, account=account, by="test"))
    principal = Principal.for_command_line(a.store)
    _, second = race(
        before_commit(a), partial(users.remove, a, principal, "bob"), partial(users.remove, b, principal, "ada")
    )
    assert isinstance(second.exception(), SaysoError)
    assert rows(a, "SELECT name FROM users") == [("ada",)]


def test_one_setup_link_makes_one_admin(two, race):
    a, b = two()
    code = sessions.new_setup_code(a)
    _, second = race(
        before_commit(a),
        partial(sessions.create_first_admin, a, code, "ada", PASSWORD),
        partial(sessions.create_first_admin, b, code, "eve", PASSWORD),
    )
    assert isinstance(second.exception(), Forbidden)
    assert rows(a, "SELECT name FROM users") == [("ada",)]


def denying(runtime):
    return partial(runtime.admin.set_rule, Rule(source="local", operation="add_note", deny_when="true"))


def test_a_call_that_was_judged_before_a_change_committed_does_not_start_after_it(two, race, shop):
    a, b = two()
    _, second = race(before_commit(a), denying(a), note(b))
    assert (second.result().status, shop.done) == ("denied", [])


def test_a_change_waits_for_a_start_that_has_checked_the_configuration(two, race):
    a, b = two()
    first, second = race(before_commit(a), note(a), denying(b))
    assert (first.result().status, second.exception(), race.waited) == ("ok", None, True)


IN_CHAT = {"caller": Caller(agent="clerk"), "conversation": "chat"}
CHAT = Conversation.of_agent(*IN_CHAT.values()).id


def test_two_runs_that_join_a_conversation_get_a_turn_each(two, race):
    a, b = two()
    race(before_commit(a), partial(started, a, **IN_CHAT), partial(started, b, **IN_CHAT))
    assert rows(a, "SELECT turn FROM runs ORDER BY id") == [(1,), (2,)]


def test_of_two_runs_that_ask_for_a_conversations_turn_one_gets_it(two, race):
    a, b = two()
    earlier, later = started(a, **IN_CHAT), started(b, **IN_CHAT)
    a.store.write(lambda tx: turns.step_aside(tx, CHAT, earlier.state.id))

    def taking(journal):
        take = partial(turns.take, conversation_id=CHAT, run_id=journal.state.id, holder=journal.holder)
        return partial(journal.store.write, partial(take, background=False), locks=[])

    first, second = race(before_commit(b), taking(later), taking(earlier))
    assert (first.result(), second.result()) == (None, later.state.id)


def test_a_conversation_that_restarts_keeps_a_taint_that_comes_meanwhile(two, race):
    a, b = two()
    started(a, **IN_CHAT)
    a.store.write(lambda tx: tx.execute("UPDATE conversations SET idle_ms = 60000, active_at = 0"))
    taint = partial(conversations.note_seen, conversation_id=CHAT, new=conversations.Seen("a page"))
    race(after(clock, "has_passed"), partial(started, a, **IN_CHAT), partial(b.store.write, taint, locks=[]))
    assert a.store.read(lambda tx: conversations.seen(tx, CHAT)).untrusted == "a page"


def test_a_run_that_is_being_resumed_is_not_erased(two, race):
    a, b = two()
    journal = started(a)
    a.store.write(lambda tx: tx.execute("UPDATE runs SET status = 'failed'"))

    def resume(tx):
        worklog.head_of(tx, journal.state.id)
        tx.execute("UPDATE runs SET status = 'running'")

    resuming = partial(a.store.write, resume, [locks.run(journal.state.id)])
    _, second = race(before_commit(a), resuming, lambda: erasure.apply_retention(b.store, now() + 1000))
    assert (second.result(), rows(a, "SELECT erased FROM runs")) == (0, [(0,)])


def test_a_deadlock_is_not_shown_to_either_caller(two, race, postgres_cluster):
    a, b = two()
    logged = len(postgres_cluster.log)

    def counting(runtime, first, then):
        def count(tx):
            meta.read(tx, "count")
            tx.lock(locks.named("test", then))
            meta.write(tx, "count", str(int(meta.read(tx, "count") or 0) + 1))

        return partial(runtime.store.write, count, [locks.named("test", first)])

    for done in race(after(meta, "read"), counting(a, "x", "y"), counting(b, "y", "x")):
        done.result()
    assert a.store.read(lambda tx: meta.read(tx, "count")) == "2"
    assert any(cause in postgres_cluster.log[logged:] for cause in ("deadlock detected", "lock timeout"))


def test_a_run_that_passes_the_turn_waits_for_its_conversation_before_it_locks_its_row(two, race, postgres_cluster):
    """Whoever has the conversation's lock may update the run's row next, so the other order could deadlock."""
    a, b = two()
    leaving, logged = started(a, **IN_CHAT), len(postgres_cluster.log)

    def update_runs(tx):
        meta.read(tx, "count")
        return tx.execute("SELECT id FROM runs FOR UPDATE NOWAIT").fetchall()

    updating = partial(b.store.write, update_runs, [locks.conversation(CHAT)])
    a.store.held_runs.clear()  # so that no renewal of the lease locks the row
    first, second = race(after(meta, "read"), updating, partial(asyncio.run, leaving.commit(release=True)))
    assert (first.result(), second.exception(), race.waited) == ([(leaving.state.id,)], None, True)
    assert "could not obtain lock" not in postgres_cluster.log[logged:]


def test_a_proposal_is_never_checked_against_the_revision_that_its_journal_last_saw(two, race):
    a, b = two()
    journal, seen = started(a), []
    proposing = journal.propose(Noted(), precondition=lambda tx, revision: seen.append(revision) or True)
    race(before_commit(b), denying(b), partial(asyncio.run, proposing))
    assert (set(seen), race.waited) == ({b.store.read(b.catalog.read_config).revision}, True)


def test_only_a_commit_that_could_recognize_its_own_events_assumes_the_head(two):
    """Such a commit is sent again after a lost reply. A bare release would then take itself for a takeover."""
    journal = started(two()[0])
    with patch.object(worklog, "assume_head", wraps=worklog.assume_head) as assume_head:
        noting(journal, "added")()
        assert assume_head.call_count == 1
        asyncio.run(journal.commit(release=True))
        assert assume_head.call_count == 1
