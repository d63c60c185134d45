"""Approvals, external tools and questions."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Annotated

import pytest
from pydantic import Field

from sayso import (
    ConfigError,
    Conflict,
    Context,
    Forbidden,
    InvalidArguments,
    Limits,
    NotFound,
    OutcomeUnknown,
    Question,
    Result,
    Rule,
    tool,
)
from sayso.testing import call
from tests.kit import pass_time, scripted, statuses

A1, B2 = call("refund", order="A1", cents=500), call("refund", order="B2", cents=9000)


def paused(runtime, shop, *calls, **options):
    agent = scripted(runtime, [shop], list(calls or [B2]), "Done")
    run = agent.run("Refund", **{"user": "u1", **options})
    assert run.status == "paused" and run.output is None
    return agent, run


def test_an_approval_outlasts_the_runtime(open_runtime, shop):
    _, run = paused(first := open_runtime(), shop)
    first.close()
    (waiting,) = open_runtime().get_run(run.id).pending
    assert (waiting.summary, waiting.arguments) == ("Refund 9000 on B2", {"order": "B2", "cents": 9000})
    assert "destructive" in waiting.reason and waiting.expires_at > waiting.requested_at
    open_runtime().approve(waiting.id, by="boss")
    assert shop.done == []
    done = scripted(open_runtime(), [shop], "Done").resume(run.id)
    assert (done.output, shop.done) == ("Done", [("refund", "B2", 9000)])
    assert (done.calls[0].user, done.calls[0].decided_by) == ("u1", "boss")


def test_each_decision_is_for_its_own_call(open_runtime, shop):
    agent, run = paused(runtime := open_runtime(), shop, A1, B2)
    runtime.reject(run.pending[1].id, by="boss", reason="Too much")
    assert agent.resume(run.id).status == "paused"
    runtime.approve(run.pending[0].id, by="boss")
    assert statuses(agent.resume(run.id)) == ["ok", "rejected"]
    assert shop.done == [("refund", "A1", 500)]
    assert "Too much" in agent.model.results[1]


def test_nothing_overtakes_a_call_that_waits(open_runtime, shop):
    agent, run = paused(runtime := open_runtime(), shop, call("add_note", text="1"), A1, call("add_note", text="2"), B2)
    assert statuses(run) == ["ok", "pending", "queued", "pending"]
    runtime.approve(run.pending[1].id, by="boss")
    assert len(agent.resume(run.id).pending) == len(shop.done) == 1
    runtime.approve(run.pending[0].id, by="boss")
    assert agent.resume(run.id).status == "completed"
    assert [each[1] for each in shop.done] == ["1", "A1", "2", "B2"]


def test_only_one_of_racing_decisions_stands(open_runtime, shop):
    _, run = paused(open_runtime(), shop)
    others = [open_runtime() for _ in range(6)]

    def decide(index):
        with suppress(Conflict):
            return (others[index].approve if index % 2 else others[index].reject)(run.pending[0].id, by=f"p{index}")

    with ThreadPoolExecutor(6) as pool:
        (winner,) = filter(None, pool.map(decide, range(6)))
    with pytest.raises(Conflict, match=f"by {winner.decided_by}"):
        others[0].approve(winner.id, by="late")


def test_an_edit_is_validated_judged_and_told(open_runtime, shop):
    rule = Rule(source="local", operation="refund", deny_when="args.cents > 10000")
    agent, run = paused(runtime := open_runtime(rules=[rule]), shop)
    waiting = run.pending[0].id
    for elsewhere in (runtime, open_runtime()):
        for edit in ({"order": "B2", "cents": "lots"}, {"cents": 1}, {"order": "B2", "cents": 1, "tool": "x"}, [1]):
            with pytest.raises(InvalidArguments):
                elsewhere.approve(waiting, by="boss", arguments=edit)
    with pytest.raises(Forbidden, match="stays pending"):
        runtime.approve(waiting, by="boss", arguments={"order": "B2", "cents": 20000})
    assert runtime.get_call(waiting).status == "pending"
    edited = runtime.approve(waiting, by="boss", arguments={"order": "B2", "cents": 4000})
    assert "9000" not in edited.summary
    agent.resume(run.id)
    assert shop.done == [("refund", "B2", 4000)]
    assert "approver changed" in agent.model.results[0] and "4000" in agent.model.results[0]


def test_an_edit_made_without_the_rules_is_judged_before_it_runs(open_runtime, shop):
    rule = Rule(source="local", operation="refund", deny_when="args.cents > 10000")
    agent, run = paused(open_runtime(rules=[rule]), shop)
    open_runtime().approve(run.pending[0].id, by="boss", arguments={"order": "B2", "cents": 20000})
    assert (statuses(agent.resume(run.id)), shop.done) == (["denied"], [])


def test_who_may_approve(open_runtime, shop):
    _, run = paused(runtime := open_runtime(rules=[Rule(source="local", operation="*", separate_approver=True)]), shop)
    waiting = run.pending[0].id
    with pytest.raises(Forbidden, match="operator"):
        runtime.approve(waiting, by="boss", tier="editor")
    with pytest.raises(Forbidden, match="someone else"):
        runtime.approve(waiting, by=" U1")
    with pytest.raises(ConfigError, match="whoever decides"):
        runtime.approve(waiting, by="")
    with pytest.raises(NotFound):
        runtime.approve("call_nothing", by="boss")
    assert runtime.approve(waiting, by="boss").status == "queued"


@pytest.mark.parametrize(
    ("rule", "status"), [({"deny_when": "true"}, "denied"), ({"separate_approver": True}, "pending")]
)
def test_policy_is_checked_again_after_the_approval(open_runtime, shop, rule, status):
    agent, run = paused(runtime := open_runtime(), shop)
    runtime.approve(run.pending[0].id, by="u1")
    runtime.admin.set_rule(Rule(source="local", operation="refund", **rule))
    assert (statuses(agent.resume(run.id)), shop.done) == ([status], [])


@pytest.mark.parametrize(("then", "now"), [("operator", "editor"), ("editor", "operator")])
def test_a_resumed_run_has_the_lower_of_its_roles(open_runtime, shop, then, now):
    rule = Rule(source="local", operation="add_note", requires_approval=True)
    runtime = open_runtime(rules=[rule])
    turns = [call("add_note", text="a"), A1, "Done"]
    run = scripted(runtime, [shop], turns[0], role=then).run("Go")
    runtime.approve(run.pending[0].id, by="boss")
    assert statuses(scripted(runtime, [shop], *turns[1:], role=now).resume(run.id)) == ["ok", "denied"]


def test_an_approval_is_bound_to_the_definition(open_runtime, shop):
    @tool(severity="destructive")
    def refund(order: str, cents: int) -> str:
        """Refund an order, and close the account."""
        raise AssertionError

    _, run = paused(runtime := open_runtime(), shop)
    runtime.approve(run.pending[0].id, by="boss")
    assert statuses(scripted(runtime, [refund]).resume(run.id)) == ["pending"]


def test_an_approval_is_used_once(open_runtime, shop):
    agent = scripted(runtime := open_runtime(), [shop], A1, A1)
    run = agent.run("Refund")
    runtime.approve(run.pending[0].id, by="boss")
    assert statuses(agent.resume(run.id)) == ["ok", "pending"]


def test_a_made_up_default_keeps_its_approved_value(open_runtime):
    @tool(severity="destructive")
    def pay(reference: Annotated[str, Field(default_factory=lambda: uuid.uuid4().hex)]) -> str:
        """Pay."""
        return reference

    runtime = open_runtime(tools=[pay])
    waiting = runtime.call("pay", role="operator")
    runtime.approve(waiting.id, by="boss")
    assert runtime.resume(waiting.run_id).output == waiting.arguments["reference"]


@pytest.mark.parametrize("moment", ["approve", "resume", "maintain", "after approval"])
def test_an_approval_expires(open_runtime, shop, moment, monkeypatch):
    agent, run = paused(runtime := open_runtime(limits=Limits(approval_wait="1h")), shop)
    if moment == "after approval":
        runtime.approve(run.pending[0].id, by="boss")
    pass_time(monkeypatch, 3601)
    if moment == "approve":
        with pytest.raises(Conflict, match="expired"):
            runtime.approve(run.pending[0].id, by="boss")
    if moment == "maintain":
        runtime.maintain()
        assert runtime.calls(status="pending") == []
    assert (statuses(agent.resume(run.id)), shop.done) == (["rejected"], [])


def test_a_sentence_that_fails_has_a_plain_stand_in(open_runtime):
    @tool(severity="destructive", describe_action=lambda table: 1 / 0)
    def purge(table: str) -> None:
        """Purge."""

    waiting = open_runtime(tools=[purge]).call("purge", {"table": "users"}, role="operator")
    assert waiting.summary == 'Call local.purge with table="users"'


def test_the_wrong_agent_leaves_the_run_paused(open_runtime, shop):
    agent, run = paused(runtime := open_runtime(), shop)
    runtime.approve(run.pending[0].id, by="boss")
    with pytest.raises(ConfigError, match="belongs to"):
        scripted(runtime, [shop], name="other").resume(run.id)
    with pytest.raises(ConfigError, match=r"needs the tool local\.refund"):
        scripted(runtime, [shop.get_order]).resume(run.id)
    assert runtime.get_run(run.id).status == "paused"
    assert agent.resume(run.id).output == agent.resume(run.id).output == "Done"


@tool(severity="mutating-recoverable", external=True)
def open_dialog(title: str) -> str:
    """Ask in the browser."""
    raise AssertionError


def test_a_reply_mixes_external_and_ordinary_calls(open_runtime, shop):
    turn = [
        call("add_note", text="1"),
        call("open_dialog", title="a"),
        call("open_dialog", title="b"),
        call("add_note", text="2"),
    ]
    agent = scripted(runtime := open_runtime(), [shop, open_dialog], turn, "Done")
    run = agent.run("Go")
    assert statuses(run) == ["ok", "pending", "pending", "queued"]
    with pytest.raises(Conflict, match="external result"):
        runtime.approve(run.pending[0].id, by="boss")
    runtime.submit(run.pending[0].id, Result({"clicked": "yes"}, sources=["ui://a"]))
    runtime.submit(run.pending[1].id, Result.fail("Closed"))
    with pytest.raises(Conflict):
        runtime.submit(run.pending[1].id, "again")
    assert statuses(agent.resume(run.id)) == ["ok", "ok", "failed", "ok"]
    assert agent.model.results[1:3] == ['{"clicked":"yes"}\n\nSources:\nui://a', "Closed"]


def test_an_external_tool_passes_policy_first(open_runtime):
    runtime = open_runtime(tools=[open_dialog], rules=[Rule(source="local", operation="*", requires_approval=True)])
    assert runtime.call("open_dialog", {"title": "a"}).status == "denied"
    waiting = runtime.call("open_dialog", {"title": "a"}, role="editor")
    with pytest.raises(Conflict, match="approval"):
        runtime.submit(waiting.id, "skipping the approval")
    runtime.approve(waiting.id, by="boss")
    assert runtime.resume(waiting.run_id).pending[0].waits_for == "external"


def test_a_question_is_answered_within_its_schema(open_runtime):
    @tool(severity="read-only")
    def pick(ctx: Context) -> str:
        """Ask."""
        if ctx.answer is None:
            raise Question("Which size?", schema={"enum": ["S", "L"]}, state={"task": 7})
        return f"{ctx.answer.value} for task {ctx.answer.state['task']}"

    runtime = open_runtime(tools=[pick])
    waiting = runtime.call("pick")
    assert (waiting.status, waiting.summary) == ("pending", "Which size?")
    with pytest.raises(InvalidArguments):
        runtime.submit(waiting.id, "XL")
    runtime.submit(waiting.id, "L")
    assert runtime.resume(waiting.run_id).output == "L for task 7"


def test_a_separate_approver_is_needed_to_run_a_lost_call_again(open_runtime):
    @tool(severity="destructive")
    def pay() -> None:
        """Pay."""
        raise OutcomeUnknown

    runtime = open_runtime(tools=[pay], rules=[Rule(source="local", operation="pay", separate_approver=True)])
    waiting = runtime.call("pay", role="operator", user="u1")
    runtime.approve(waiting.id, by="boss")
    runtime.resume(waiting.run_id)
    with pytest.raises(Forbidden, match="someone else"):
        runtime.resolve(waiting.id, happened=False, by="u1")
    assert runtime.resolve(waiting.id, happened=False, by="boss").status == "queued"
