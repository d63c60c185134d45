"""Which calls are equal, and what an earlier write means for a later one."""

import asyncio
import copy
import itertools
import threading
import time
import uuid
from datetime import datetime
from decimal import Decimal
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from sayso import Agent, ConfigError, Conflict, Context, OutcomeUnknown, Rule, Runtime, ToolError, tool
from sayso.core.values import run_id_of
from sayso.runtime.pipeline import deduplication
from sayso.runtime.replay import replay
from sayso.store.audit.verify import verify
from sayso.store.repositories import writes
from sayso.testing import call
from tests.kit import scripted, statuses


class Bank:
    """Books every payment, and then raises the next of its errors."""

    def __init__(self, *errors, **options):
        self.errors, self.keys = list(errors), []

        @tool(**{"severity": "mutating-recoverable", **options})
        def pay(cents: int, ctx: Context, currency: str = "EUR") -> str:
            """Pay."""
            self.keys.append(ctx.idempotency_key)
            if self.errors and (error := self.errors.pop(0)):
                raise error
            return f"Paid {cents}"

        self.pay = pay


def pay(runtime, cents=40, **options):
    return runtime.call("pay", {"cents": cents}, **{"role": "operator", "user": "u1", **options})


def age(runtime, milliseconds):
    runtime.store.db.write(lambda sql: sql.execute("UPDATE writes SET expires = expires - ?", (milliseconds,)) and None)


def rows(runtime):
    return runtime.store.db.read(lambda sql: sql.execute("SELECT * FROM writes").fetchall())


@pytest.mark.parametrize("error", [OSError(), OutcomeUnknown()])
@pytest.mark.parametrize("happened", [True, False])
def test_an_equal_call_needs_approval_until_the_first_is_settled(open_runtime, error, happened):
    bank = Bank(error)
    first = pay(open_runtime(tools=[bank.pay]))
    held = pay(runtime := open_runtime(tools=[bank.pay]))
    assert first.uncertain is isinstance(error, OSError)
    assert (held.status, held.earlier_attempt, held.repeat) == ("pending", first.id, False)
    assert first.id in held.reason
    assert [each.id for each in runtime.calls(status="uncertain,unknown")] == [first.id]
    settled = runtime.resolve(first.id, happened=happened, by="dana")
    assert (settled.uncertain, settled.settled_by, runtime.calls(status="uncertain,unknown")) == (False, "dana", [])
    with pytest.raises(Conflict):
        runtime.resolve(first.id, happened=not happened, by="erik")
    assert (pay(runtime).status, len(bank.keys)) == ("ok", 2)
    runtime.store.seal()
    assert verify(runtime.store).ok


def test_only_an_uncertain_failure_can_be_settled(open_runtime):
    failed = pay(runtime := open_runtime(tools=[Bank(ToolError("No funds.")).pay]))
    with pytest.raises(Conflict, match="failed"):
        runtime.resolve(failed.id, happened=True, by="dana")
    assert (failed.uncertain, rows(runtime), pay(runtime).status, rows(runtime)) == (False, [], "ok", [])


@pytest.mark.parametrize(("error", "after_a_day"), [(OSError(), "ok"), (OutcomeUnknown(), "pending")])
def test_an_uncertain_failure_expires_after_a_day_and_a_lost_outcome_never(open_runtime, error, after_a_day):
    pay(runtime := open_runtime(tools=[Bank(error).pay]))
    age(runtime, writes.UNCERTAIN_MS - 60_000)
    runtime.maintain()
    assert pay(runtime).status == "pending"
    age(runtime, 60_000)
    assert (pay(runtime).status, runtime.calls(status="uncertain")) == (after_a_day, [])


def test_calls_differ_by_owner_person_subject_and_arguments(runtime):
    bank = Bank(OSError())

    def status(cents=40, owner="acme", name="desk", **options):
        agent = Agent(name=name, owner=owner, role="editor", tools=[bank.pay], runtime=runtime)
        return pay(runtime, cents, agent=agent, **{"subject": {"order": 1}, **options}).status

    assert status() == "failed"
    assert {status(41), status(owner="globex"), status(user="u2"), status(subject=None), status(user=None)} == {"ok"}
    assert {status(name="other"), status(token="t"), status(subject={"order": 1.0}), status("40")} == {"pending"}
    bank.errors = [OSError(), OSError()]
    assert [status(1, user=None, token="t"), status(2, user=None)] == ["failed"] * 2
    assert {status(1, user=None, token="t", name="other"), status(2, user=None), status(2, user="")} == {"pending"}
    assert {status(1, user=None, token="u"), status(1, user="t"), status(2, user=None, name="other")} == {"ok"}


class Line(BaseModel):
    amount: Decimal
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)


@pytest.mark.parametrize("gated", [False, True])
def test_spelling_and_generated_defaults_make_no_other_call(open_runtime, gated):
    @tool(severity="mutating-recoverable", requires_approval=gated)
    def book(lines: list[Line], at: datetime, tags: set[str], rate: float = 1) -> None:
        """Book."""
        raise OSError

    def make(amount, at, tags, **more):
        arguments = {"lines": [{"amount": amount}], "at": at, "tags": tags, **more}
        return runtime.call("book", arguments, role="editor", user="u1")

    runtime = open_runtime(tools=[book])
    first = make("50.0", "2027-01-04T12:00:00Z", ["a", "b"])
    if gated:
        runtime.approve(first.id, by="dana")
        runtime.resume(first.run_id)
    assert make(50, "2027-01-04T13:00:00+01:00", ["b", "a"], rate=1.0).earlier_attempt == first.id
    assert make("5", "2027-01-04T12:00:00Z", ["a", "b"]).earlier_attempt is None


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"amount": "1e999999999999999"}, {"amount": "10e999999999999998"}),
        ({"amount": "1e-999999999999999"}, {"amount": "1.0e-999999999999999"}),
        ({"at": "0001-01-01T00:00:00+14:00"}, {"at": "0001-01-01T01:00:00+15:00"}),
        ({"at": "9999-12-31T23:00:00-14:00"}, {"at": "9999-12-31T22:00:00-15:00"}),
    ],
)
def test_extreme_decimals_and_times_are_matched_too(tmp_path, first, second):
    @tool(severity="mutating-recoverable")
    def book(amount: Decimal | None = None, at: datetime | None = None) -> None:
        """Book."""
        raise OSError

    with Runtime(tmp_path / "store.db", tools=[book]) as runtime:
        made, again = (runtime.call("book", arguments, role="editor") for arguments in (first, second))
    assert (made.uncertain, again.earlier_attempt) == (True, made.id)


def test_an_approval_covers_only_the_earlier_calls_that_were_shown(open_runtime):
    bank = Bank(OSError(), OSError())
    first = pay(runtime := open_runtime(tools=[bank.pay]))
    second, third = pay(runtime), pay(runtime)
    for waiting in (second, third):
        runtime.approve(waiting.id, by="dana")
    assert runtime.resume(second.run_id).calls[0].uncertain
    again = runtime.resume(third.run_id).calls[0]
    assert (again.status, len(bank.keys)) == ("pending", 2)
    runtime.approve(third.id, by="dana")
    assert runtime.resume(third.run_id).status == "completed"
    assert pay(runtime).earlier_attempt in (first.id, second.id)


@pytest.mark.parametrize("error", [OSError(), OutcomeUnknown()])
def test_an_idempotent_call_keeps_the_first_key_until_one_succeeds(open_runtime, error):
    bank = Bank(error, error, ToolError("Busy."), idempotent=True)
    runtime = open_runtime(tools=[bank.pay])
    calls = [pay(runtime) for _ in range(5)]
    assert [each.status for each in calls[2:]] == ["failed", "ok", "ok"]
    assert bank.keys == [each.idempotency_key for each in calls] == [calls[0].id] * 4 + [calls[4].id]


def test_an_idempotent_tool_with_other_arguments_needs_approval_while_one_is_uncertain(runtime):
    bank = Bank(OSError(), idempotent=True)
    assert (
        statuses(scripted(runtime, [bank.pay], call("pay", cents=1), call("pay", cents=2)).run("Pay"))[1] == "pending"
    )


def test_a_lost_idempotent_call_that_is_then_refused_stays_uncertain(open_runtime):
    bank = Bank(OutcomeUnknown(), idempotent=True)
    first = pay(runtime := open_runtime(tools=[bank.pay]))
    strict = open_runtime(tools=[bank.pay], rules=[Rule(source="local", operation="pay", deny_when="true")])
    assert strict.resume(first.run_id).calls[0].uncertain
    assert pay(runtime).idempotency_key == first.id


@pytest.mark.parametrize(
    ("answer", "status", "listed", "later"),
    [
        (True, "ok", 0, "limited"),
        ("Paid", "ok", 0, "limited"),
        (False, "failed", 0, "ok"),
        (None, "failed", 1, "limited"),
    ],
)
def test_reconcile_is_asked_at_once(open_runtime, answer, status, listed, later):
    cap = Rule(source="local", operation="pay", limits=[{"max": 40, "sum": "args.cents", "per": "1d"}])
    first = pay(runtime := open_runtime(tools=[Bank(OSError(), reconcile=lambda: answer).pay], rules=[cap]))
    assert (first.status, len(runtime.calls(status="uncertain")), pay(runtime).status) == (status, listed, later)
    assert "OSError" in first.error


@pytest.mark.parametrize(("happened", "later"), [(True, "limited"), (False, "ok")])
def test_an_uncertain_call_keeps_its_reservation_until_it_is_known_not_to_have_happened(open_runtime, happened, later):
    cap = Rule(source="local", operation="pay", limits=[{"max": 50, "sum": "args.cents", "per": "1d"}])
    first = pay(runtime := open_runtime(tools=[Bank(OSError()).pay], rules=[cap]))
    assert pay(runtime, 30).status == "limited"
    runtime.resolve(first.id, happened=happened, by="dana")
    assert pay(runtime, 30).status == later


def test_a_rule_can_say_that_errors_are_certain_and_only_an_exact_one(open_runtime):
    runtime = open_runtime(tools=[Bank(OSError()).pay], rules=[Rule(source="local", operation="pay", errors="certain")])
    assert [pay(runtime).uncertain, pay(runtime).status] == [False, "ok"]
    for key, value in (("errors", "certain"), ("repeats", "allow")):
        with pytest.raises(ConfigError, match="Only an exact rule"):
            Rule(source="local", operation="p*", **{key: value})


A, B = call("pay", cents=1), call("pay", cents=2)


@pytest.mark.parametrize("concurrent", [False, True])
@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        ([A, A, A, A], "ok limited ok limited"),
        ([[A, A, A], A], "ok limited limited ok"),
        ([A, B, A], "ok ok ok"),
        ([A, call("pay", cents="x"), A], "ok invalid limited"),
    ],
)
def test_a_models_repeat_is_not_run_unless_it_insists(runtime, turns, expected, concurrent):
    agent = scripted(runtime, [(bank := Bank(concurrent=concurrent)).pay], *turns, "Done")
    run = agent.run("Pay")
    assert (statuses(run), len(bank.keys)) == (expected.split(), expected.count("ok"))
    for refused in (each for each in run.calls if each.status == "limited"):
        assert refused.repeat and runtime.get_call(refused.earlier_attempt).status == "ok"
        assert refused.rule == "repeat"
        assert "later reply" in refused.content and refused.content.endswith("Paid 1")


def test_a_message_ten_minutes_a_rule_or_idempotence_make_it_no_repeat(open_runtime):
    agent = scripted(runtime := open_runtime(), [Bank().pay], A, "Done", A, "Done")
    assert [statuses(agent.run("Pay", conversation="c")) for _ in range(2)] == [["ok"]] * 2
    agent.model.turns = [A, lambda _: age(runtime, writes.REPEAT_MS) or A, "Done"]
    allowing = open_runtime(rules=[Rule(source="local", operation="pay", repeats="allow")])
    others = (
        scripted(allowing, [Bank().pay], A, A, "Done"),
        scripted(runtime, [Bank(idempotent=True).pay], A, A, "Done"),
    )
    assert [statuses(each.run("Pay")) for each in (agent, *others)] == [["ok", "ok"]] * 3


def test_a_destructive_repeat_is_shown_as_one_even_if_it_was_approved_before(runtime):
    agent = scripted(runtime, [(bank := Bank(severity="destructive")).pay], [A, A], "Done")
    run = agent.run("Pay")
    for waiting in run.pending:
        runtime.approve(waiting.id, by="dana")
    (again,) = agent.resume(run.id).pending
    assert (again.repeat, again.earlier_attempt, len(bank.keys)) == (True, run.calls[0].id, 1)
    runtime.approve(again.id, by="dana")
    assert statuses(agent.resume(run.id)) == ["ok", "ok"]


@pytest.mark.parametrize("order", [1, -1])
def test_two_waiting_turns_that_ask_for_one_refund_pay_once(runtime, order):
    agent = scripted(runtime, [(bank := Bank(severity="destructive")).pay], A, A, "Done")
    runs = [agent.run(text, conversation="c") for text in ("Refund", "Refund!")][::order]
    for run in runs:
        runtime.approve(run.pending[0].id, by="dana")
    agent.resume(runs[0].id)
    assert (agent.resume(runs[1].id).pending[0].repeat, len(bank.keys)) == (True, 1)


def test_a_replay_holds_a_destructive_repeat_unless_repeats_are_allowed(runtime):
    def rules(**more):
        return [Rule(source="local", operation="pay", requires_approval=False, **more)]

    runtime.catalog.add([Bank(severity="destructive").pay])
    runtime.admin.set_rule(*rules())
    run = scripted(runtime, ["local"], call("pay", cents=1), call("pay", cents=1)).run("Pay")
    assert (statuses(run), replay(runtime, rules()).changes) == (["ok", "pending"], [])
    assert [change.after for change in replay(runtime, rules(repeats="allow")).changes] == ["allow"]


def test_a_called_agent_shares_its_callers_writes(runtime):
    bank = Bank()
    inner = scripted(runtime, [bank.pay], A, "Done", name="billing")
    run = scripted(runtime, [bank.pay, inner], A, call("billing", prompt="Pay"), "Done").run("Pay", user="u1")
    assert (statuses(runtime.get_run(run.calls[1].child_run)), len(bank.keys)) == (["limited"], 1)


def test_an_equal_external_call_needs_approval_while_the_first_is_handed_out(runtime):
    run = scripted(runtime, [Bank(external=True).pay], [A, B, A]).run("Pay")
    assert [each.waits_for for each in run.calls] == ["external", "external", "approval"]


@pytest.mark.parametrize(("error", "expected"), [(None, ["ok"] * 6), (OSError(), ["failed"] + ["pending"] * 5)])
async def test_equal_writes_wait_for_each_others_outcome(open_runtime, error, expected, monkeypatch):
    running, most, waiting, all_wait, queue_of = [], [], set(), asyncio.Event(), deduplication.queue_of

    def line_up(write):
        waiting.add(write.call)
        if len(waiting) == 5:
            all_wait.set()
        return queue_of(write)

    monkeypatch.setattr(deduplication, "queue_of", line_up)

    @tool(severity="mutating-recoverable")
    async def slow() -> None:
        """Last until the five other calls wait."""
        running.append(1)
        most.append(len(running))
        await all_wait.wait()
        running.pop()
        if error:
            raise error

    runtimes = [open_runtime(tools=[slow]) for _ in range(2)] * 3
    calls = await asyncio.gather(*(each.acall("slow", role="editor", user="u1") for each in runtimes))
    assert (sorted(each.status for each in calls), max(most)) == (expected, 1)


def test_the_hash_is_keyed_outlasts_rotation_and_retention_and_goes_with_the_user(tmp_path):
    bank, digests = Bank(OutcomeUnknown(), OutcomeUnknown()), []
    for name in ("one.db", "two.db"):
        with Runtime(tmp_path / name, tools=[bank.pay], retention=0.001) as runtime:
            runtime.cancel((first := pay(runtime)).run_id)
            digests.append(rows(runtime)[0][1])
    assert digests[0] != digests[1]
    with runtime:
        runtime.store.rotate_key("admin")
        while not runtime.get_run(first.run_id).erased:
            runtime.maintain()
    with Runtime(tmp_path / name, tools=[bank.pay]) as runtime:
        assert pay(runtime).earlier_attempt == first.id
        runtime.erase("u1")
        assert (rows(runtime), pay(runtime).status) == ([], "ok")


def test_erasing_finds_a_users_hashes_after_retention_took_their_runs(open_runtime):
    runtime = open_runtime(retention=0.001)
    agent = Agent(name="desk", owner="acme", role="operator", tools=[Bank(OSError()).pay], runtime=runtime)
    first = pay(runtime, agent=agent)
    while not runtime.get_run(first.run_id).erased:
        runtime.maintain()
    runtime.erase("u1")
    assert rows(runtime) == []


def test_changes_that_do_not_bear_on_a_call_do_not_hold_it_up(open_runtime):
    admin, asked, lock = open_runtime().admin, [], threading.Lock()

    def enabled(ctx):
        with lock:
            asked.append(1)
            admin.set_rule(Rule(source="local", operation=f"other_{len(asked)}*", requires_approval=True))
        return True

    runtime = open_runtime(tools=[Bank(enabled=enabled).pay])
    assert (pay(runtime).status, pay(runtime, "x").status, len(asked)) == ("ok", "invalid", 3)


def test_a_clock_that_steps_back_keeps_the_order_of_a_conversation(runtime, monkeypatch):
    agent, real = scripted(runtime, [], *"abc"), time.time_ns
    for step, text in enumerate("123"):
        monkeypatch.setattr(time, "time_ns", lambda step=step: real() - step * 2 * 10**9)
        agent.run(text, conversation="c")
    assert [message.text for message in agent.model.requests[-1].messages] == list("1a2b3")


STEPS = st.tuples(st.sampled_from([1, 2]), st.sampled_from([None, ToolError("No."), OSError(), OutcomeUnknown()]))


def test_no_call_runs_unasked_while_an_equal_one_may_have_acted(open_runtime):
    runtime = open_runtime(tools=[(bank := Bank()).pay])

    @settings(max_examples=40)
    @given(st.lists(STEPS | st.booleans(), max_size=8))
    def check(steps):
        user, doubted = uuid.uuid4().hex, {}
        for step in steps:
            if isinstance(step, bool):
                if doubted:
                    runtime.resolve(doubted.pop(min(doubted)), happened=step, by="dana")
                continue
            cents, bank.errors, before = step[0], [step[1]], len(bank.keys)
            made = pay(runtime, cents, user=user)
            assert (made.status == "pending") == (cents in doubted) == (len(bank.keys) == before)
            if made.uncertain or made.status == "unknown":
                doubted[cents] = made.id

    check()


@pytest.fixture
def described(monkeypatch):
    """What each digest was made from."""
    seen, digest = [], deduplication._digest
    monkeypatch.setattr(deduplication, "_digest", lambda *given: seen.append(given) or digest(*given))
    return seen


def write_of(runtime, described, idempotent=False, **changes):
    """Returns the latest write's description, had its call these fields."""
    toolbox, operation, _, made, arguments = described[-1]
    context = SimpleNamespace(state=runtime.store.state(run_id_of(made.id)))
    resolved = SimpleNamespace(operation=operation, ruling=SimpleNamespace(idempotent=idempotent, allows_repeats=False))
    made = copy.copy(made)
    for name, value in changes.items():
        setattr(made, name, value)
    return deduplication.describe(context, toolbox, resolved, made, arguments)


def test_a_write_is_its_own_earlier_attempt_once_it_has_started_or_been_decided(open_runtime, described):
    made = pay(runtime := open_runtime(tools=[Bank().pay]))
    for started, decided in itertools.product([None, object()], repeat=2):
        write = write_of(runtime, described, started=started, decided=decided)
        assert write.attempts == ((made.id,) if started or decided else ())
        assert write.may_repeat is bool(started)
    assert write_of(runtime, described, idempotent=True, started=None).may_repeat


def test_a_programs_write_has_no_conversation_and_its_digest_covers_the_tool(open_runtime, described):
    made = pay(runtime := open_runtime(tools=[Bank().pay]))
    write = write_of(runtime, described)
    assert (write.conversation, write.root) == (None, made.run_id)
    assert write.digest != write_of(runtime, described, tool="local.refund").digest


def test_a_write_keeps_its_digest_if_what_was_first_sent_is_no_longer_valid(open_runtime, described):
    pay(runtime := open_runtime(tools=[Bank().pay]))
    assert write_of(runtime, described).digest == write_of(runtime, described, first_sent={"cents": "x"}).digest


@pytest.mark.parametrize("harm", ["erased", "damaged"])
def test_no_digest_is_made_from_an_erased_or_damaged_run(open_runtime, described, harm):
    made = pay(runtime := open_runtime(tools=[Bank().pay]))
    state, digest = runtime.store.state(made.run_id), write_of(runtime, described).digest
    toolbox, operation, *_ = described[-1]
    assert deduplication._digest_from_log(toolbox, operation, state, made.id) == digest
    setattr(state, harm, True)
    assert deduplication._digest_from_log(toolbox, operation, state, made.id) is None


def test_a_generated_list_that_changed_its_length_is_blanked_whole():
    assert deduplication._blank_differences([1, 2, 3], [1, "a"], [1, "b"]) is None


def test_a_value_may_be_written_with_keys_that_are_not_its_attributes():
    assert deduplication._by_value({"alias": 1}, object()) == {"alias": 1}


async def test_a_waiting_write_watches_the_run_of_the_equal_call(open_runtime, described, monkeypatch):
    made = await (runtime := open_runtime(tools=[Bank().pay])).acall("pay", {"cents": 1}, role="editor")
    watched, watch = [], runtime.store.notifier.watch
    monkeypatch.setattr(runtime.store.notifier, "watch", lambda run_id: watched.append(run_id) or watch(run_id))
    await deduplication.wait_for_outcome(runtime.store, write_of(runtime, described), made.id)
    assert watched == [made.run_id]
