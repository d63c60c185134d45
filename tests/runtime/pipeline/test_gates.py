"""The checks between a request and its tool. Each test fails when its check is deleted."""

import asyncio
from dataclasses import replace
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated
from unittest.mock import AsyncMock

import pytest
from pydantic import AfterValidator, Field

from sayso import Agent, Budget, Conflict, Forbidden, Limits, OutcomeUnknown, Question, Rule, StoreError, tool
from sayso.core.conversation import Conversation, ReplyRef
from sayso.core.events import CancelRequested
from sayso.core.messages import ToolCall
from sayso.core.shield import Stage
from sayso.runtime.pipeline import deduplication
from sayso.store import Journal
from sayso.store.repositories import writes
from sayso.testing import call
from sayso.tools import operations_of
from tests.kit import kinds, pass_time, scripted, statuses, whole_log
from tests.runtime.pipeline.test_deduplication import Bank
from tests.runtime.test_approvals import paused
from tests.runtime.test_approved_settings import pay as pay_with_settings
from tests.runtime.test_unmatched_rules import Listed


class Meanwhile:
    """A shield that lets everything pass, and has something happen the first time that it looks."""

    name = "meanwhile"

    def __init__(self, happen, stage=Stage.ARGUMENTS):
        self.to_happen, self.stages = [happen], (stage,)

    async def check(self, content):
        if self.to_happen:
            await self.to_happen.pop()()


def test_an_approval_is_bound_to_its_arguments(open_runtime):
    accounts, paid = {"rent": "DE-landlord"}, []

    @tool(severity="destructive")
    def pay(to: Annotated[str, AfterValidator(lambda name: accounts.get(name, name))]) -> None:
        """Pay."""
        paid.append(to)

    runtime = open_runtime(tools=[pay])
    waiting = runtime.call("pay", {"to": "rent"}, role="operator")
    runtime.approve(waiting.id, by="dana")
    accounts["rent"] = accounts["DE-landlord"] = "XX-stranger"
    run = runtime.resume(waiting.run_id)
    assert (waiting.arguments, paid) == ({"to": "DE-landlord"}, [])
    assert [each.arguments for each in run.pending] == [{"to": "XX-stranger"}]


@pytest.mark.parametrize("decide", ["approve", "reject"])
def test_a_decision_needs_a_tier_that_the_tool_grants(runtime, shop, decide):
    _, run = paused(runtime, shop)
    with pytest.raises(Forbidden, match="needs the tier operator; dana has editor"):
        getattr(runtime, decide)(run.pending[0].id, by="dana", tier="editor")
    assert runtime.get_call(run.pending[0].id).status == "pending"
    assert getattr(runtime, decide)(run.pending[0].id, by="dana", tier=None).decided_by == "dana"


@pytest.mark.parametrize(("tier", "status"), [("editor", "pending"), ("operator", "ok"), (None, "ok")])
def test_the_approvers_tier_must_still_be_granted_when_the_call_runs(open_runtime, shop, tier, status):
    runtime = open_runtime(rules=[Rule(source="local", operation="add_note", requires_approval=True)])
    agent, run = paused(runtime, shop, call("add_note", text="a"))
    runtime.approve(run.pending[0].id, by="dana", tier=tier)
    runtime.admin.set_rule(Rule(source="local", operation="*", tier_grants=["operator"]))
    assert (statuses(agent.resume(run.id)), len(shop.done)) == ([status], status == "ok")


async def test_a_process_that_lost_its_lease_starts_no_tool(open_runtime, shop):
    stale, other = open_runtime(), open_runtime()

    async def take_over():
        with other.store.db.transaction() as sql:
            sql.execute("UPDATE runs SET holder = 'elsewhere:1/a'")

    agent = scripted(stale, [shop], call("add_note", text="a"), "Done", shields=[Meanwhile(take_over)])
    with pytest.raises(Conflict, match="taken over"):
        await agent.arun("Note")
    assert shop.done == [] and "started" not in kinds(other, other.runs()[0].id)


async def test_a_cancel_that_is_stored_before_the_start_keeps_the_tool_from_running(open_runtime, shop):
    runtime, other = open_runtime(), open_runtime()

    async def cancel():
        outsider = await Journal.open(other.store, other.runs()[0].id)
        outsider.add(CancelRequested(by="dana"))
        await outsider.commit()

    run = await scripted(runtime, [shop], call("add_note", text="a"), shields=[Meanwhile(cancel)]).arun("Note")
    assert (run.status, statuses(run), shop.done) == ("cancelled", ["cancelled"], [])
    assert "started" not in kinds(runtime, run.id)


@pytest.mark.parametrize("differs", ["owner", "name", "user", "token"])
def test_a_key_is_its_callers_own(runtime, shop, differs):
    def note(owner="acme", name="desk", user="u1", token="t1"):
        agent = Agent(name=name, owner=owner, role="editor", tools=[shop], runtime=runtime)
        return runtime.call("add_note", {"text": "a"}, agent=agent, user=user, token=token, key="k").id

    assert note() == note() != note(**{differs: "other"})
    assert len(shop.done) == 2


def test_a_conversations_key_is_its_owners_own(runtime):
    def heard(owner):
        agent = scripted(runtime, [], "Hello", owner=owner)
        agent.run(f"I am of {owner}", user="u1", conversation="c")
        return len(agent.model.requests[0].messages)

    assert [heard("acme"), heard("globex"), heard("acme")] == [1, 1, 3]


async def test_a_cancel_while_the_start_is_being_stored_is_not_uncertain(runtime, shop, monkeypatch):
    loop, begin = asyncio.get_running_loop(), writes.begin
    task = asyncio.ensure_future(scripted(runtime, [shop], call("add_note", text="a")).arun("Note"))
    monkeypatch.setattr(writes, "begin", lambda *given: (loop.call_soon_threadsafe(task.cancel), begin(*given)))
    await asyncio.wait([task])
    (note,) = runtime.calls()
    assert (task.cancelled(), note.status, note.uncertain, shop.done) == (True, "failed", False, [])
    assert runtime.store.state(note.run_id).calls[note.id].ended.unchanged  # so its sums are given back


async def test_a_cancel_while_a_second_start_is_being_stored_keeps_the_first_unknown(runtime, monkeypatch):
    loop, begin, bank = asyncio.get_running_loop(), writes.begin, Bank(OutcomeUnknown(), idempotent=True)
    agent = scripted(runtime, [bank.pay], call("pay", cents=1))
    task = asyncio.ensure_future(agent.aresume((await agent.arun("Pay")).id))
    monkeypatch.setattr(writes, "begin", lambda *given: (loop.call_soon_threadsafe(task.cancel), begin(*given)))
    await asyncio.wait([task])
    assert (runtime.calls()[0].status, len(bank.keys)) == ("unknown", 1)


@pytest.mark.parametrize("switched", ["agent", "caller"])
async def test_a_tool_that_is_switched_off_just_before_its_start_does_not_run(open_runtime, shop, switched):
    runtime = open_runtime(tools=[shop])
    switch_off = Meanwhile(lambda: runtime.admin.aswitch(switched, "local.add_note", False))
    agent = scripted(runtime, [shop], call("add_note", text="a"), "Done", shields=[switch_off])
    await scripted(runtime, [agent], call("agent", prompt="Note"), "Done", name="caller").arun("Go")
    assert ([each.status for each in runtime.calls(tool="local.add_note")], shop.done) == (["denied"], [])


@pytest.mark.parametrize(("key", "value", "result"), [("currency", "USD", "Paid 5 USD"), ("key", None, "key")])
async def test_a_setting_that_changes_just_before_the_start_is_read_again(open_runtime, key, value, result):
    def change():
        return runtime.aset_setting("pay", key, value) if value else runtime.admin.aunset_setting("pay", key)

    rule = Rule(source="local", operation="pay", requires_approval=False)
    runtime = open_runtime(tools=[pay_with_settings], rules=[rule], shields=[Meanwhile(change)])
    await runtime.admin.aset_secret("bank", "first-key")
    await runtime.aset_setting("pay", "key", {"secret": "bank"})
    assert result in (await runtime.acall("pay", {"cents": 5}, role="operator")).content


def test_an_approval_that_was_used_in_time_covers_a_later_attempt(open_runtime, monkeypatch):
    bank = Bank(OutcomeUnknown(), severity="destructive")
    runtime = open_runtime(tools=[bank.pay], limits=Limits(approval_wait="1h"))
    waiting = runtime.call("pay", {"cents": 1}, role="operator")
    runtime.approve(waiting.id, by="dana")
    runtime.resume(waiting.run_id)
    pass_time(monkeypatch, 7200)
    runtime.resolve(waiting.id, happened=False, by="dana")
    assert statuses(runtime.resume(waiting.run_id)) == ["ok"]


def test_an_approval_does_not_meet_a_later_rule_for_a_separate_approver_if_nobody_asked(runtime, shop):
    agent, run = paused(runtime, shop, user=None)
    runtime.approve(run.pending[0].id, by="dana")
    runtime.admin.set_rule(Rule(source="local", operation="refund", separate_approver=True))
    assert (statuses(agent.resume(run.id)), shop.done) == (["denied"], [])


def test_behind_a_waiting_call_only_a_refusal_that_no_result_can_lift_is_final(open_runtime, shop):
    rule = Rule(source="local", operation="add_note", deny_when='!results.exists(r, r.tool == "local.refund")')
    turn = [call("refund", order="A", cents=1), call("add_note", text="a"), call("get_order"), call("nothing")]
    agent, run = paused(runtime := open_runtime(rules=[rule]), shop, *turn)
    assert statuses(run) == ["pending", "queued", "invalid", "invalid"]
    runtime.approve(run.pending[0].id, by="dana")
    assert statuses(agent.resume(run.id)) == ["ok", "ok", "invalid", "invalid"]


def test_a_store_that_fails_under_one_of_several_calls_stops_the_run_once_all_have_ended(runtime):
    @tool(severity="read-only")
    def broken() -> None:
        """Fail as a called agent's store does."""
        raise StoreError("The disk is full.")

    @tool(severity="read-only")
    async def slow() -> None:
        """End after the other."""
        await asyncio.sleep(0.05)

    with pytest.raises(StoreError, match="disk is full"):
        scripted(runtime, [broken, slow], [call("broken"), call("slow")], "Done").run("Go")
    assert statuses(runtime.runs()[0]) == ["running", "ok"]


@pytest.mark.parametrize(
    ("value", "status"),
    [("x" * 987, "ok"), ("x" * 988, "invalid"), ("😀" * 250, "invalid"), ("[[[[", "ok"), ([[], [], []], "ok")],
    ids=["at the limit", "past it", "few characters", "brackets in text", "wide"],
)
def test_arguments_are_measured_in_bytes_and_levels(open_runtime, value, status):
    @tool(severity="read-only")
    def take(v_1: str | list[list[int]]) -> None:
        """Take."""

    runtime = open_runtime(tools=[take], limits=Limits(argument_bytes=997, argument_depth=3))
    assert runtime.call("take", {"v_1": value}).status == status


def test_arguments_that_are_invalid_and_hold_a_secret_are_reported_as_invalid(open_runtime, shop):
    runtime = open_runtime(tools=[shop], limits=Limits(argument_depth=1))
    runtime.admin.set_secret("bank", "first-key")
    assert runtime.call("get_order", {"order": ["first-key"]}).status == "invalid"


def test_a_models_call_id_is_kept_unless_it_is_blank_huge_or_taken(runtime, shop):
    def turn(*ids):
        return [ToolCall(each, "get_order", '{"order": "A"}') for each in ids]

    agent = scripted(runtime, [shop], turn("a"), "Done", turn("b", "b", "a", " ", "x" * 65_537), "Done")
    for _ in range(2):
        run = agent.run("Go", conversation="c")
    told = [each.id for each in agent.model.requests[-1].messages[-6].calls]
    assert told == ["b", *(each.id for each in run.calls[1:])]


def test_a_validator_that_breaks_stops_the_call(open_runtime):
    broken = replace(*operations_of(Bank().pay), parse=lambda sent: 1 / 0)
    made = open_runtime(tools=[broken]).call("pay", {"cents": 1}, role="editor")
    assert (made.status, "ZeroDivisionError" in made.error) == ("invalid", True)


@pytest.mark.parametrize("sentence", [None, " "])
def test_a_sentence_that_says_nothing_has_a_plain_stand_in(open_runtime, sentence):
    bank = Bank(severity="destructive", describe_action=lambda: sentence)
    waiting = open_runtime(tools=[bank.pay]).call("pay", {"cents": 1}, role="operator")
    assert waiting.summary == 'Call local.pay with cents=1, currency="EUR"'


def test_a_made_up_default_that_holds_a_secret_is_not_stored(open_runtime):
    @tool(severity="destructive")
    def connect(url: Annotated[str, Field(default_factory=lambda: "https://first-key@bank")]) -> None:
        """Connect."""

    runtime = open_runtime(tools=[connect])
    runtime.admin.set_secret("bank", "first-key")
    runtime.approve((waiting := runtime.call("connect", role="operator")).id, by="dana")
    assert statuses(runtime.resume(waiting.run_id)) == ["ok"]
    assert "first-key" not in whole_log(runtime)


def test_why_a_source_is_down_is_told_only_to_the_program_itself(open_runtime):
    runtime = open_runtime(tools=[Listed(down=True)])
    of_model = scripted(runtime, ["bank"], call("bank__credit", cents=1), "Done").run("Go").calls[0]
    for made in (of_model, runtime.call("bank.credit", token="t1")):
        assert (made.status, "is down" in made.content, "is down" in made.error) == ("failed", False, True)
    assert "is down" in runtime.call("bank.credit").content


def test_a_call_that_has_ended_lets_none_overtake_one_that_waits(runtime, shop):
    turn = [call("refund", order="A", cents=1), call("add_note"), call("add_note", text="a")]
    assert (statuses(paused(runtime, shop, *turn)[1]), shop.done) == (["pending", "invalid", "queued"], [])


def test_a_write_behind_a_waiting_write_is_no_repeat(runtime, shop):
    refund = call("refund", order="A", cents=1)
    bank = Bank(requires_approval=True)
    agent = scripted(runtime, [shop, bank.pay], call("pay", cents=1), [refund, call("pay", cents=1)])
    runtime.approve((run := agent.run("Go")).pending[0].id, by="dana")
    assert [(each.status, each.repeat) for each in agent.resume(run.id).calls[1:]] == [("pending", False)] * 2


@pytest.mark.parametrize(("denied_meanwhile", "status", "judged"), [(False, "ok", 1), (True, "denied", 2)])
async def test_an_equal_write_sleeps_until_the_first_has_ended(
    open_runtime, monkeypatch, denied_meanwhile, status, judged
):
    started, waiting, finish, asked = asyncio.Event(), asyncio.Event(), asyncio.Event(), []
    wait_for_outcome = deduplication.wait_for_outcome
    monkeypatch.setattr(deduplication, "wait_for_outcome", lambda *given: waiting.set() or wait_for_outcome(*given))

    @tool(severity="mutating-recoverable", enabled=lambda ctx: asked.append(ctx.call_id) or True)
    async def slow() -> None:
        """Take a while."""
        started.set()
        await finish.wait()

    runtime, calls = open_runtime(tools=[slow]), []
    for reached in (started, waiting):
        calls.append(asyncio.ensure_future(runtime.acall("slow", role="editor")))
        await reached.wait()
    if denied_meanwhile:
        await runtime.admin.aset_rule(Rule(source="local", operation="slow", deny_when="true"))
    finish.set()
    _, second = await asyncio.gather(*calls)
    assert second.status == status and judged <= asked.count(second.id) <= judged + denied_meanwhile


@pytest.mark.parametrize(
    ("kind", "first", "equal", "other"),
    [
        (list[Decimal], ["0.1234567890123456789"], ["0.12345678901234567890"], ["0.1234567890123456788"]),
        (dict[str, Decimal], {"a": "100"}, {"a": "100.00"}, {"a": "1"}),
        (set[int], [0, 8], [8, 0], [0]),
        (list[int], [1, 2], [1.0, 2], [2, 1]),
        (date, "2027-01-04", "2027-01-04", "2027-01-05"),
        (datetime, "2027-01-04T12:00:00Z", "2027-01-04T13:00:00+01:00", "2027-01-04T12:00:01Z"),
        (datetime, "2027-01-04T12:00:00Z", "2027-01-04T13:00:00+01:00", "2027-01-04T12:00:00"),
    ],
)
def test_calls_are_equal_by_value(open_runtime, kind, first, equal, other):
    @tool(severity="mutating-recoverable")
    def book(value: kind) -> None:
        """Book."""
        raise OSError

    runtime = open_runtime(tools=[book])
    made = [runtime.call("book", {"value": value}, role="editor") for value in (first, equal, other)]
    assert [each.status for each in made] == ["failed", "pending", "failed"]


def test_a_call_that_was_not_put_to_anyone_does_not_need_its_tool_to_resume(runtime, shop):
    _, run = paused(runtime, shop, call("refund", order="A", cents=1), call("add_note", text="a"))
    runtime.approve(run.pending[0].id, by="dana")
    assert statuses(scripted(runtime, [shop.refund], "Done").resume(run.id)) == ["ok", "denied"]


def test_a_called_agents_call_comes_after_all_its_callers_earlier_calls_in_the_budget(runtime, shop):
    look = call("get_order", order="A")
    inner = scripted(runtime, [shop], look, look, "Done", name="inner")
    turns = [look, look, call("inner", prompt="Look"), "Done"]
    scripted(runtime, [shop, inner], *turns, budget=Budget(calls=4)).run("Go")
    assert [each.status for each in runtime.calls(agent="inner")] == ["limited", "ok"]


def test_a_tool_that_its_source_drops_during_a_reply_is_not_called(open_runtime):
    source = Listed()

    @tool(severity="mutating-recoverable")
    def close_account() -> None:
        """Close the account."""
        source.tools = []

    agent = scripted(open_runtime(), [close_account, source], [call("close_account"), call("credit", cents=1)], "Done")
    assert statuses(agent.run("Go")) == ["ok", "invalid"]


def test_a_call_that_is_asked_about_again_blames_no_setting_that_stayed_the_same(open_runtime):
    runtime = open_runtime(tools=[pay_with_settings])
    runtime.admin.set_secret("bank", "first-key")
    runtime.set_setting("pay", "key", {"secret": "bank"})
    runtime.approve((waiting := runtime.call("pay", {"cents": 5}, role="operator", user="u1")).id, by="u1")
    runtime.admin.set_rule(Rule(source="local", operation="pay", separate_approver=True))
    assert "setting" not in runtime.resume(waiting.run_id).pending[0].reason


@pytest.mark.parametrize(("reply", "third"), [("", "ok"), ("the same", "limited")])
def test_a_caller_that_sees_no_replies_insists_by_calling_again(open_runtime, reply, third):
    runtime = open_runtime(tools=[Bank().pay])
    turn = {"role": "editor", "conversation": Conversation("c"), "reply_ref": ReplyRef("message", reply)}
    assert [runtime.call("pay", {"cents": 1}, **turn).status for _ in range(3)] == ["ok", "limited", third]


def test_a_called_agent_answers_the_message_that_its_caller_does(runtime):
    bank = Bank()
    inner = scripted(runtime, [bank.pay], *[call("pay", cents=1), "Paid"] * 2, name="inner")
    outer = scripted(runtime, [inner])
    for reply in "ab":
        turn = {"conversation": Conversation("c"), "reply_ref": ReplyRef("message", reply)}
        assert runtime.call("inner", {"prompt": reply}, agent=outer, user="u1", **turn).status == "ok"
    assert len(bank.keys) == 1


def test_an_external_result_counts_although_its_tool_is_no_longer_granted(runtime):
    agent = scripted(runtime, [Bank(external=True).pay], call("pay", cents=1), "Done")
    run = agent.run("Pay")
    runtime.submit(run.pending[0].id, "Paid")
    runtime.admin.set_rule(Rule(source="local", operation="pay", tier_grants=[]))
    assert [(each.status, each.content) for each in agent.resume(run.id).calls] == [("ok", "Paid")]


def test_a_call_that_has_begun_is_no_repeat_when_it_resumes(runtime):
    bank = Bank(Question("Sure?"))
    agent = scripted(runtime, [bank.pay], call("pay", cents=1), call("pay", cents=1), "Paid", "Paid too")
    asking, other = (agent.run("Pay", conversation="c") for _ in range(2))
    runtime.approve(other.pending[0].id, by="dana")
    agent.resume(other.id)
    runtime.submit(asking.pending[0].id, True)
    (again,) = agent.resume(asking.id).pending  # a person is shown the other's success; the model is not refused
    assert (again.waits_for, len(bank.keys)) == ("approval", 2)


@pytest.mark.parametrize("remote", [False, True])
def test_only_a_remote_tool_is_handed_the_callers_token(open_runtime, remote):
    async def run(invocation):
        return {"token": invocation.token}

    source = Listed()
    source.tools = [replace(source.tools[0], run=run, remote=remote)]
    runtime = open_runtime(tools=[source])
    if remote:
        runtime.admin.accept("bank")
    made = runtime.call("bank.credit", {"cents": 1}, role="operator", token="tok_1")
    assert made.content == {"token": "tok_1" if remote else None}


@pytest.mark.parametrize("asked", [call("add_note", text="a"), call("get_order", order="A")], ids=["write", "read"])
async def test_a_tool_is_not_started_in_a_task_that_is_already_being_cancelled(runtime, shop, asked):
    def cancel(arguments):  # validation is the last of the tool's code before its start, and nothing is awaited between
        task.cancel()
        return operation.parse(arguments)

    operation = next(each for each in operations_of(shop) if each.name == asked.name)
    task = asyncio.ensure_future(scripted(runtime, [replace(operation, parse=cancel)], asked).arun("Go"))
    await asyncio.wait([task])
    (made,) = runtime.calls()
    assert (task.cancelled(), shop.done, made.uncertain) == (True, [], False)
    assert made.status in ("failed", "cancelled") and "not carried out" in made.content


async def test_a_call_made_while_its_task_cleans_up_after_a_cancel_is_not_cancelled_again(open_runtime, shop):
    runtime, made = open_runtime(tools=[shop]), []

    async def clean_up():
        try:
            asyncio.current_task().cancel()
            await asyncio.Future()
        finally:
            made.append(await runtime.acall("get_order", {"order": "A"}))

    await asyncio.wait([asyncio.ensure_future(clean_up())])
    assert [each.status for each in made] == ["ok"]


def test_reads_behind_a_waiting_call_do_not_run(runtime, shop):
    turn = [call("refund", order="A", cents=1), call("get_order", order="A"), call("get_order", order="B")]
    assert (statuses(paused(runtime, shop, *turn)[1]), shop.done) == (["pending", "queued", "queued"], [])


@pytest.mark.parametrize(("hook", "status"), [("enabled", "denied"), ("describe_action", "pending")])
def test_a_hook_that_hangs_is_given_up(open_runtime, hook, status):
    async def hang():
        await asyncio.Future()

    runtime = open_runtime(tools=[Bank(severity="destructive", **{hook: hang}).pay], limits=Limits(guard_timeout=0.01))
    assert runtime.call("pay", {"cents": 1}, role="operator").status == status


@pytest.mark.parametrize("scope", [{"owner": "acme"}, {"owner": "acme", "agent": "desk"}])
async def test_an_owners_setting_that_changes_just_before_the_start_is_read_again(open_runtime, scope):
    change = Meanwhile(lambda: runtime.aset_setting("pay", "currency", "USD", **scope))
    rule = Rule(source="local", operation="pay", requires_approval=False)
    runtime = open_runtime(tools=[pay_with_settings], rules=[rule], shields=[change])
    await runtime.admin.aset_secret("bank", "first-key")
    await runtime.aset_setting("pay", "key", {"secret": "bank"})
    agent = Agent(name="desk", owner="acme", role="operator", tools=["local.pay"], runtime=runtime)
    assert "Paid 5 USD" in (await runtime.acall("pay", {"cents": 5}, agent=agent)).content


def test_a_remote_tool_can_ask_whether_its_caller_waits_or_is_gone(open_runtime):
    async def run(invocation):
        return [await invocation.has_waiting_call(), await invocation.caller_is_gone()]

    source = Listed()
    source.tools = [replace(source.tools[0], run=run, remote=True)]
    (runtime := open_runtime(tools=[source])).admin.accept("bank")
    assert runtime.call("bank.credit", {"cents": 1}, role="operator").content == [False, False]


def test_an_approval_holds_until_its_time_is_up(open_runtime, shop, monkeypatch):
    agent, run = paused(runtime := open_runtime(limits=Limits(approval_wait="1h")), shop)
    runtime.approve(run.pending[0].id, by="dana")
    pass_time(monkeypatch, 3400)
    assert statuses(agent.resume(run.id)) == ["ok"]


def test_a_called_agents_calls_use_up_its_callers_budget(runtime, shop):
    look = call("get_order", order="A")
    inner = scripted(runtime, [shop], look, "Done", name="inner")
    outer = scripted(runtime, [shop, inner], call("inner", prompt="Look"), look, "Done", budget=Budget(calls=2))
    assert statuses(outer.run("Go")) == ["ok", "limited"]


def test_a_write_is_recorded_with_its_owner_and_user(runtime):
    agent = scripted(runtime, [Bank(OSError()).pay], owner="acme")
    runtime.call("pay", {"cents": 1}, agent=agent, user="u1")
    assert runtime.store.read(lambda sql: sql.execute("SELECT owner, user_id FROM writes").fetchall()) == [
        ("acme", "u1")
    ]


def test_a_remote_call_cannot_be_withdrawn_once_it_has_asked_a_question(open_runtime):
    async def run(invocation):
        if invocation.ctx.answer is None:
            raise Question("Sure?")
        return invocation.delivery is None

    source = Listed()
    source.tools = [replace(source.tools[0], run=run, remote=True)]
    (runtime := open_runtime(tools=[source])).admin.accept("bank")
    runtime.submit((asking := runtime.call("bank.credit", {"cents": 1}, role="operator")).id, True)
    assert runtime.resume(asking.run_id).output is True


async def test_nobody_is_asked_for_approval_if_the_rule_has_changed_meanwhile(open_runtime, shop):
    def asks(requires_approval):
        return runtime.admin.aset_rule(Rule(source="local", operation="add_note", requires_approval=requires_approval))

    runtime = open_runtime(tools=[shop], shields=[Meanwhile(lambda: asks(False))])
    await asks(True)
    assert (await runtime.acall("add_note", {"text": "a"}, role="editor")).status == "ok"


def test_a_call_that_is_not_in_the_background_starts_while_a_worker_drains(open_runtime, shop):
    runtime = open_runtime(tools=[shop])
    runtime.store.draining = True
    assert runtime.call("get_order", {"order": "A"}).status == "ok"


def test_a_hint_gives_a_model_the_name_that_it_knows_the_tool_by(runtime, shop):
    run = scripted(runtime, [shop], call("refnud"), "Done").run("Go")
    assert "Did you mean 'refund'" in run.calls[0].content


def test_the_refusal_of_an_expired_approval_names_the_rule_that_asked_for_it(open_runtime, shop, monkeypatch):
    agent, run = paused(runtime := open_runtime(limits=Limits(approval_wait="1h")), shop)
    runtime.approve((waiting := run.pending[0]).id, by="dana")
    pass_time(monkeypatch, 3601)
    agent.resume(run.id)
    assert runtime.store.state(run.id).calls[waiting.id].ended.rule == waiting.rule != ""


def test_a_call_is_judged_once_while_the_configuration_stays_the_same(open_runtime, shop):
    shield = Meanwhile(AsyncMock())
    shield.check = AsyncMock(return_value=None)
    waiting = open_runtime(tools=[shop], shields=[shield]).call("refund", {"order": "A", "cents": 1}, role="operator")
    assert (waiting.status, shield.check.call_count) == ("pending", 1)


def test_a_tools_name_is_not_masked_where_it_holds_the_value_of_a_secret(open_runtime, shop):
    runtime = open_runtime(tools=[shop])
    runtime.admin.set_secret("weak", "t_orde")
    made = runtime.call("get_order", {"order": "A"})
    assert runtime.store.state(made.run_id).calls[made.id].requested.name == "local.get_order"
