"""Nobody is asked about, or approves, a call that would not run."""

import asyncio

import pytest

from sayso import Conflict, Forbidden, Rule, tool
from sayso.runtime.pipeline import precheck
from sayso.testing import call
from tests.kit import pass_time, scripted, statuses
from tests.runtime.pipeline.test_deduplication import Bank
from tests.runtime.pipeline.test_execution import listing
from tests.runtime.test_unmatched_rules import Listed
from tests.store.races import PATIENCE


def refund(runtime, cents, order="A1", **options):
    return runtime.call("refund", {"order": order, "cents": cents}, role="operator", **options)


def test_a_full_limit_stops_a_call_before_it_is_asked_for_and_when_it_is_approved(open_runtime, shop, monkeypatch):
    limits = [{"max": 100, "sum": "args.cents", "per": "1h"}]
    runtime = open_runtime(tools=[shop.refund], rules=[Rule(source="local", operation="refund", limits=limits)])
    too_large, first, second, third = (refund(runtime, cents) for cents in (101, 70, 60, 50))
    assert [each.status for each in (too_large, first, second, third)] == ["limited", *["pending"] * 3]
    runtime.approve(first.id, by="dana")
    runtime.resume(first.run_id)
    assert refund(runtime, 31).status == "limited"
    for edit in (None, {"order": "A1", "cents": 31}):
        with pytest.raises(Forbidden, match=r"stays pending.*Try again in"):
            runtime.approve(second.id, by="dana", arguments=edit)
    runtime.approve(second.id, by="dana", arguments={"order": "A1", "cents": 30})
    runtime.resume(second.run_id)
    pass_time(monkeypatch, 3601)
    runtime.approve(third.id, by="dana")
    runtime.resume(third.run_id)
    assert [cents for _, _, cents in shop.done] == [70, 30, 50]


@pytest.mark.parametrize("rule", [{"deny_when": "args.cents > 5"}, {"tier_grants": []}])
def test_a_call_that_policy_now_denies_is_not_approved(open_runtime, shop, rule):
    runtime = open_runtime(tools=[shop.refund])
    waiting = refund(runtime, 10)
    runtime.admin.set_rule(Rule(source="local", operation="refund", **rule))
    with pytest.raises(Forbidden, match="would not run"):
        runtime.approve(waiting.id, by="dana")
    assert runtime.reject(waiting.id, by="dana").status == "rejected"


@pytest.mark.parametrize(("declared", "on", "off"), [(True, None, False), (False, True, None)])
def test_a_tool_that_is_switched_off_is_not_approved_and_not_run_later(open_runtime, shop, declared, on, off):
    runtime, elsewhere = open_runtime(tools=[shop.refund]), open_runtime()
    agent = scripted(runtime, ["local.refund"] if declared else [], call("refund", order="A1", cents=1), "Sorry.")
    runtime.admin.switch("agent", "local.refund", on)
    run = agent.run("Refund it")
    runtime.admin.switch("agent", "local.refund", off)
    for process in (runtime, elsewhere):
        with pytest.raises(Forbidden, match="switched off"):
            process.approve(run.pending[0].id, by="dana")
    runtime.admin.switch("agent", "local.refund", on)
    elsewhere.approve(run.pending[0].id, by="dana")
    runtime.admin.switch("agent", "local.refund", off)
    assert (statuses(agent.resume(run.id)), shop.done) == (["denied"], [])


@pytest.mark.parametrize(("now", "why"), [({"tools": []}, "no longer has"), ({"role": "editor"}, "not to editor")])
def test_a_servers_call_is_not_approved_once_its_agent_has_lost_the_right(open_runtime, shop, now, why):
    before, after = open_runtime(tools=[shop.refund]), open_runtime(tools=[shop.refund])
    waiting = refund(before, 1, agent=scripted(before, ["local.*"]), background=True)
    scripted(after, **{"tools": ["local.*"], **now})
    with pytest.raises(Forbidden, match=why):
        after.approve(waiting.id, by="dana")


def test_a_decision_on_another_version_is_refused(open_runtime, shop):
    runtime = open_runtime(tools=[shop.refund], rules=[Rule(source="local", operation="*", separate_approver=True)])
    shown = refund(runtime, 1, user="mei")
    edited = runtime.approve(shown.id, by="omar", arguments={"order": "A1", "cents": 900})
    with pytest.raises(Conflict, match="moved on"):
        runtime.approve(shown.id, by="dana", version=shown.version)
    assert runtime.approve(shown.id, by="dana", version=edited.version).status == "queued"


def test_a_call_is_not_approved_once_its_tool_is_switched_off_for_a_calling_agent(open_runtime, shop):
    runtime = open_runtime(tools=[shop])
    inner = scripted(runtime, [shop], call("refund", order="A1", cents=1), name="inner")
    (waiting,) = scripted(runtime, [inner], call("inner", prompt="Refund it"), name="outer").run("Go").pending
    runtime.admin.switch("outer", "local.refund", False)
    with pytest.raises(Forbidden, match="the agent outer, which called this one"):
        runtime.approve(waiting.id, by="dana")


@pytest.mark.parametrize(("declared", "switch"), [([], True), (["local.refund"], None)])
def test_a_tool_that_was_switched_on_is_approved_while_its_agent_has_it(open_runtime, shop, declared, switch):
    runtime = open_runtime(tools=[shop.refund])
    agent = scripted(runtime, declared)
    runtime.admin.switch("agent", "local.refund", True)
    waiting = refund(runtime, 1, agent=agent, background=True)
    runtime.admin.switch("agent", "local.refund", switch)
    assert runtime.approve(waiting.id, by="dana").status == "queued"


def test_conditions_of_a_changed_tool_are_checked_only_for_an_edit(open_runtime, shop):
    waiting = refund(open_runtime(tools=[shop.refund]), 10)

    @tool(severity="destructive", name="refund")
    def in_euros(euros: int) -> None:
        """Refund."""

    runtime = open_runtime(tools=[in_euros], rules=[Rule(source="local", operation="*", deny_when="args.euros > 5")])
    with pytest.raises(Forbidden, match="Policy denies it"):
        runtime.approve(waiting.id, by="dana", arguments={"euros": 6})
    assert runtime.approve(waiting.id, by="dana").status == "queued"


@pytest.mark.parametrize(
    ("wait", "words"),
    [(0.1, "1 second"), (119, "119 seconds"), (120, "2 minutes"), (7200, "2 hours"), (172_800, "2 days")],
)
def test_a_wait_is_told_in_the_largest_unit_that_it_holds_twice(wait, words):
    assert precheck._rounded_up(wait) == words


@pytest.mark.parametrize("background", [False, True])
def test_a_call_is_approved_if_another_program_may_still_have_its_tool(open_runtime, shop, background):
    before, after = open_runtime(tools=[shop.refund]), open_runtime()
    waiting = refund(before, 1, agent=scripted(before, ["local.*"]), background=background)
    _has_no_tools = None if background else scripted(after, [])
    assert after.approve(waiting.id, by="dana").status == "queued"


def remote_bank():
    source = Listed()
    source.tools = listing(Bank(severity="destructive"))
    return source


def test_a_call_to_a_sources_tool_is_approved_with_an_edit(open_runtime):
    runtime = open_runtime(tools=[remote_bank()], rules=[Rule(source="bank", operation="pay", severity="destructive")])
    waiting = runtime.call("bank.pay", {"cents": 9}, role="operator")
    assert runtime.approve(waiting.id, by="dana", arguments={"cents": 5}).arguments["cents"] == 5


async def test_an_approval_does_not_wait_for_a_source_that_never_lists_its_tools(open_runtime, monkeypatch):
    source, may_answer = remote_bank(), asyncio.Event()
    runtime = open_runtime(tools=[source], rules=[Rule(source="bank", operation="pay", severity="destructive")])
    waiting = await runtime.acall("bank.pay", {"cents": 9}, role="operator")

    async def list_late(*_):
        await may_answer.wait()
        return source.tools

    monkeypatch.setattr(source, "operations", list_late)
    monkeypatch.setattr(precheck, "LISTING_WAIT", 0)
    async with asyncio.timeout(PATIENCE):
        assert (await runtime.aapprove(waiting.id, by="dana")).status == "queued"
    may_answer.set()
