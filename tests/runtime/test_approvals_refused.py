"""What is refused of people who decide on a call, and what they are told."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Annotated
from unittest.mock import AsyncMock

import pytest
from pydantic import AfterValidator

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
    Rule,
    tool,
)
from sayso.core.commands import Approve
from sayso.runtime import approvals
from sayso.store.repositories import listings
from sayso.testing import call
from sayso.tools import foreign_parser, operations_of
from tests.kit import Shop, pass_time, scripted, statuses
from tests.runtime.pipeline.test_deduplication import Bank, pay
from tests.runtime.test_approvals import open_dialog, paused


@tool(severity="read-only")
def ask(ctx: Context):
    """Ask, with no schema for the answer."""
    if ctx.answer is None:
        raise Question("What?")
    return ctx.answer.value


@pytest.mark.parametrize(
    ("value", "why"), [(object(), "not JSON"), ("x" * 200, "larger than 100"), ("first-key", "value of a secret")]
)
def test_an_edit_or_answer_that_cannot_be_stored_is_refused(open_runtime, shop, value, why):
    runtime = open_runtime(tools=[ask], limits=Limits(argument_bytes=100))
    runtime.admin.set_secret("bank", "first-key")
    refund, question = paused(runtime, shop)[1].pending[0], runtime.call("ask")
    with pytest.raises(InvalidArguments, match=why):
        runtime.approve(refund.id, by="dana", arguments={"order": value, "cents": 1})
    with pytest.raises(InvalidArguments, match=why):
        runtime.submit(question.id, value)
    runtime.submit(question.id, ["anything"])
    assert runtime.resume(question.run_id).output == ["anything"]


def test_an_external_result_that_cannot_be_stored_is_refused(open_runtime):
    runtime = open_runtime(tools=[open_dialog])
    waiting = runtime.call("open_dialog", {"title": "a"}, role="editor")
    with pytest.raises(InvalidArguments, match="cannot be stored"):
        runtime.submit(waiting.id, object())
    with pytest.raises(ConfigError, match="must be text"):
        runtime.submit(waiting.id, "Closed", by=7)
    assert (runtime.get_call(waiting.id).status, waiting.summary) == (
        "pending",
        'Call local.open_dialog with title="a"',
    )


def test_the_same_arguments_are_no_edit(open_runtime, shop):
    runtime = open_runtime(rules=[Rule(source="local", operation="refund", separate_approver=True)])
    (waiting,) = paused(runtime, shop)[1].pending
    assert runtime.approve(waiting.id, by="dana", arguments=waiting.arguments).status == "queued"


def test_a_decision_holds_only_for_the_version_that_was_shown(runtime, shop):
    (waiting,) = paused(runtime, shop)[1].pending
    with pytest.raises(Conflict, match="moved on"):
        runtime.approve(waiting.id, by="dana", version=waiting.version + 1)
    assert runtime.approve(waiting.id, by="dana", version=waiting.version).status == "queued"
    with pytest.raises(Conflict, match="approved by dana"):
        runtime.reject(waiting.id, by="erik")


@pytest.mark.parametrize("happened", ["no", 0, None])
def test_whether_a_call_happened_is_true_or_false(open_runtime, happened):
    lost = pay(runtime := open_runtime(tools=[Bank(OutcomeUnknown()).pay]))
    with pytest.raises(ConfigError, match="True or False"):
        runtime.resolve(lost.id, happened=happened, by="dana")


def test_an_uncertain_call_is_not_queued_again_while_its_run_continues(runtime, shop):
    agent = scripted(runtime, [Bank(OSError()).pay, shop], call("pay", cents=1), call("refund", order="A", cents=1))
    uncertain = agent.run("Go").calls[0]
    with pytest.raises(Conflict, match="its status is failed"):
        runtime.approve(uncertain.id, by="dana")
    assert runtime.resolve(uncertain.id, happened=False, by="dana").status == "failed"


def test_a_retry_is_not_reported_as_a_persons_decision(open_runtime):
    lost = pay(runtime := open_runtime(tools=[Bank(OutcomeUnknown(), idempotent=True).pay]))
    runtime.resume(lost.run_id)
    with pytest.raises(Conflict, match="not waiting for that: its status is ok"):
        runtime.resolve(lost.id, happened=True, by="dana")


async def test_a_running_call_cannot_be_settled(open_runtime):
    @tool(severity="mutating-recoverable")
    async def transfer(ctx: Context) -> str:
        """Have someone say meanwhile that this did not happen."""
        with pytest.raises(Conflict) as refusal:
            await runtime.aresolve(ctx.call_id, happened=False, by="dana")
        return str(refusal.value)

    runtime = open_runtime(tools=[transfer])
    assert "its status is running" in (await runtime.acall("transfer", role="editor")).content


async def test_expiry_goes_past_a_call_that_cannot_be_read(open_runtime, shop, monkeypatch):
    runtime = open_runtime(limits=Limits(approval_wait="1h"))
    damaged, sound = (paused(runtime, shop)[1] for _ in range(2))
    with runtime.store.db.transaction() as sql:
        sql.execute("UPDATE events SET data = 'damaged' WHERE run = ? AND type = 'requested'", (damaged.id,))
    pass_time(monkeypatch, 3601)
    await approvals.expire(runtime.store)
    assert statuses(runtime.get_run(sound.id)) == ["rejected"]


def test_a_lost_call_of_a_cancelled_run_is_not_queued_again(open_runtime):
    lost = pay(runtime := open_runtime(tools=[Bank(OutcomeUnknown()).pay]))
    runtime.cancel(lost.run_id)
    assert runtime.resolve(lost.id, happened=False, by="dana").status == "failed"


def test_an_edit_is_one_object_and_a_rejection_needs_no_reason(runtime, shop):
    (waiting,) = paused(runtime, shop)[1].pending
    with pytest.raises(InvalidArguments, match="must be one JSON object"):
        runtime.approve(waiting.id, by="dana", arguments=["B2", 1])
    runtime.reject(waiting.id, by="dana", reason=None)
    assert runtime.get_call(waiting.id).content == "A person rejected this call."


def test_an_edit_is_checked_by_the_agents_own_tool(runtime):
    @tool(severity="destructive")
    def wire(to: Annotated[str, AfterValidator(str.upper)]) -> None:
        """Wire."""

    (waiting,) = scripted(runtime, [wire], call("wire", to="a")).run("Go").pending
    others = replace(*operations_of(Bank().pay), name="wire", origin=None)
    scripted(runtime, [others], "Hello", name="other").run("Go")
    assert runtime.approve(waiting.id, by="dana", arguments={"to": "b"}).arguments == {"to": "B"}


@pytest.mark.parametrize("whose", ["the agent's", "a variant's", "the program's"])
def test_an_approval_is_checked_against_an_agent_only_if_the_call_is_that_agents(open_runtime, shop, whose):
    before, after, refund = open_runtime(tools=[shop]), open_runtime(), {"order": "A", "cents": 1}
    if whose == "the program's":  # the name only labels the call
        waiting = before.call("refund", refund, agent="agent", role="operator")
    elif whose == "a variant's":
        waiting = before.call("refund", refund, agent=scripted(before, []).variant(add=[Shop()]))
    else:
        (waiting,) = paused(before, shop)[1].pending
    scripted(after, [shop], role="editor")
    with pytest.raises(Forbidden, match="not to editor") if whose == "the agent's" else nullcontext():
        assert after.approve(waiting.id, by="dana").status == "queued"


def test_a_question_waits_as_long_as_an_approval(open_runtime):
    question = open_runtime(tools=[ask], limits=Limits(approval_wait="1h")).call("ask")
    assert 3600 <= (question.expires_at - question.requested_at).total_seconds() < 3900


def test_expiry_goes_through_every_page_of_calls(open_runtime, shop, monkeypatch):
    runtime = open_runtime(limits=Limits(approval_wait="1h"))
    for _ in range(3):
        paused(runtime, shop)
    monkeypatch.setattr(listings, "expired", partial(listings.expired, limit=1))
    pass_time(monkeypatch, 3601)
    runtime.maintain()
    assert runtime.calls(status="pending") == []


def test_an_edit_without_the_tool_leaves_a_reference_that_leads_nowhere_to_the_tools_server(open_runtime):
    schema = {"type": "object", "properties": {"cents": {"type": "integer"}, "to": {"$ref": "#/$defs/Missing"}}}
    operation = replace(
        *operations_of(ask), schema=schema, parse=foreign_parser(schema, remote=True), requires_approval=True
    )
    waiting = open_runtime(tools=[operation]).call("ask", {"cents": 9, "to": "a"})
    without_the_tool = open_runtime()
    with pytest.raises(InvalidArguments, match="cents"):
        without_the_tool.approve(waiting.id, by="dana", arguments={"cents": "many", "to": "b"})
    edit = {"cents": 5, "to": "b"}
    assert without_the_tool.approve(waiting.id, by="dana", arguments=edit).arguments == edit


async def test_a_decision_that_is_stored_second_is_told_of_the_first(runtime, shop):
    run = await scripted(runtime, [shop], call("refund", order="A", cents=1)).arun("Go")
    read_earlier = await approvals._StoredCall.read(runtime.store, run.pending[0].id)
    await runtime.areject(run.pending[0].id, by="omar")
    with pytest.raises(Conflict, match="already rejected by omar"):
        await read_earlier.decide(Approve(by="dana"))


@pytest.mark.parametrize("decide", ["approve", "reject", "resolve"])
@pytest.mark.parametrize("by", ["", None, 7])
def test_a_decision_needs_the_name_of_whoever_decides(runtime, shop, decide, by):
    (waiting,) = paused(runtime, shop)[1].pending
    with pytest.raises(ConfigError, match="whoever decides"):
        getattr(runtime, decide)(waiting.id, by=by, **{"happened": True} if decide == "resolve" else {})


@pytest.mark.parametrize(
    ("error", "decide", "given"),
    [
        (Question("Sure?"), "reject", {}),
        (Question("Sure?"), "submit", {"result": 1}),
        (OSError(), "resolve", {"happened": True}),
    ],
)
def test_every_decision_holds_only_for_its_version_and_names_its_person(open_runtime, error, decide, given):
    shown = pay(runtime := open_runtime(tools=[Bank(error).pay]))
    with pytest.raises(Conflict, match="moved on"):
        getattr(runtime, decide)(shown.id, by="dana", version=shown.version - 1, **given)
    decided = getattr(runtime, decide)(shown.id, by="dana", version=shown.version, **given)
    assert (decided.decided_by, decided.settled_by) == (("dana", None) if decide == "reject" else (None, "dana"))


def test_a_question_is_rejected_only_with_a_tier_that_its_tool_grants(open_runtime):
    asking = pay(runtime := open_runtime(tools=[Bank(Question("Sure?")).pay]))
    with pytest.raises(Forbidden, match="needs the tier editor or operator"):
        runtime.reject(asking.id, by="rita", tier="reader")


def test_an_edit_is_judged_with_the_runs_earlier_calls(open_runtime, shop):
    rule = Rule(source="local", operation="refund", deny_when="!results.exists(r, r.args.order == args.order)")
    runtime = open_runtime(rules=[rule])
    (waiting,) = paused(runtime, shop, call("get_order", order="A"), call("refund", order="A", cents=2))[1].pending
    with pytest.raises(Forbidden, match="Policy denies it"):
        runtime.approve(waiting.id, by="dana", arguments={"order": "B", "cents": 1})
    assert runtime.approve(waiting.id, by="dana", arguments={"order": "A", "cents": 1}).status == "queued"


def test_an_edit_is_checked_by_the_tool_of_its_own_owners_agent(runtime):
    def agent_of(owner):
        @tool(severity="destructive")
        def wire(to: Annotated[str, AfterValidator(lambda _: owner)]) -> None:
            """Wire."""

        return scripted(runtime, [wire], call("wire", to="a"), owner=owner)

    acme, _others = agent_of("acme"), [agent_of("globex"), agent_of(None)]
    (waiting,) = acme.run("Go").pending
    assert runtime.approve(waiting.id, by="dana", arguments={"to": "b"}).arguments == {"to": "acme"}


@pytest.mark.parametrize("call_id", ["", "x" * 300], ids=["empty", "long"])
def test_any_text_that_is_no_calls_id_is_not_found(runtime, call_id):
    with pytest.raises(NotFound, match="There is no call"):
        runtime.approve(call_id, by="dana")


def test_a_late_approver_is_told_of_the_first_decision_before_any_fault_in_the_edit(runtime, shop):
    (waiting,) = paused(runtime, shop)[1].pending
    rejected = runtime.reject(waiting.id, by="omar", reason=(reason := "No. " * 100 + "Never."))
    assert rejected.content.endswith(reason)
    with pytest.raises(Conflict, match="already rejected by omar"):
        runtime.approve(waiting.id, by="dana", arguments={"cents": "many"})


def test_an_answer_that_is_not_a_finite_number_is_refused(open_runtime):
    question = (runtime := open_runtime(tools=[ask])).call("ask")
    with pytest.raises(InvalidArguments, match="not JSON"):
        runtime.submit(question.id, float("nan"))


def test_a_call_is_approved_where_several_other_agents_have_different_tools_of_its_name(open_runtime, shop):
    (waiting,) = paused(open_runtime(), shop)[1].pending
    elsewhere = open_runtime()
    tools = [replace(*operations_of(each), name="refund") for each in (ask, Bank().pay)]
    _agents = [scripted(elsewhere, [each], name=f"other{number}") for number, each in enumerate(tools)]
    assert elsewhere.approve(waiting.id, by="dana").status == "queued"


def test_an_edit_is_not_described_by_an_object_that_another_agent_brought(open_runtime, shop):
    (waiting,) = paused(open_runtime(), shop, call("refund", order="A", cents=1))[1].pending
    elsewhere = open_runtime()
    _agents = scripted(elsewhere, []), scripted(elsewhere, [Shop()], name="other")
    edited = elsewhere.approve(waiting.id, by="dana", arguments={"order": "B", "cents": 2})
    assert edited.summary == 'Call local.refund with order="B", cents=2'


def test_whoever_resolves_a_settled_call_is_told_so_although_its_attempt_still_runs(open_runtime, monkeypatch):
    lost = pay(runtime := open_runtime(tools=[Bank(OutcomeUnknown()).pay]))
    runtime.resolve(lost.id, happened=True, by="omar")
    monkeypatch.setattr(approvals.attempts, "still_runs", AsyncMock(return_value=True))
    with pytest.raises(Conflict, match="already resolved as happened by omar"):
        runtime.resolve(lost.id, happened=False, by="dana")
