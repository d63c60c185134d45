"""A call resumes with the right agent, for the right owner, and after the right people have spoken."""

import pytest

from sayso import Agent, Budget, ConfigError, Context, Forbidden, Rule, tool
from sayso.core.messages import Reply
from sayso.core.values import Usage
from sayso.testing import ScriptedModel, call
from tests.kit import scripted, statuses, whole_log


class Account:
    def __init__(self):
        self.paid = []

    @tool(severity="destructive")
    def pay(self, cents: int) -> str:
        """Pay."""
        self.paid.append(cents)
        return "Paid"


def desk(runtime, account, **options):
    return Agent(**{"name": "desk", "role": "operator", **options}, tools=[account], runtime=runtime)


def approved(runtime, agent):
    waiting = runtime.call("pay", {"cents": 5}, agent=agent)
    return runtime.approve(waiting.id, by="dana").run_id


def test_a_name_that_several_agents_have_stands_for_none_of_them(open_runtime):
    runtime, ann, bob = open_runtime(), Account(), Account()
    anns = approved(runtime, desk(runtime, ann))
    bobs = approved(runtime, desk(runtime, bob))
    restarted = open_runtime()
    desk(restarted, ann)
    for act in (lambda: runtime.resume(anns), lambda: restarted.resume(bobs), lambda: approved(runtime, "desk")):
        with pytest.raises(ConfigError, match=r"(?i)several"):
            act()
    assert desk(runtime, ann).resume(anns).status == "completed"
    assert (ann.paid, bob.paid) == ([5], [])


def test_a_variant_with_other_tools_does_not_resume_as_its_agent(runtime):
    shared, own = Account(), Account()
    run_id = approved(runtime, desk(runtime, shared).variant(tools=[own]))
    with pytest.raises(ConfigError, match="several agents"):
        runtime.resume(run_id)
    assert shared.paid == []


def test_agents_with_the_very_same_tools_are_one(runtime):
    account = Account()
    run_id = approved(runtime, desk(runtime, account))
    desk(runtime, account)
    assert (runtime.resume(run_id).status, account.paid) == ("completed", [5])


def test_a_misspelt_agent_is_an_error_once_the_runtime_has_agents(open_runtime, shop):
    runtime = open_runtime(tools=[shop])
    assert runtime.call("get_order", {"order": "A"}, agent="label").agent == "label"
    desk(runtime, Account())
    with pytest.raises(ConfigError, match="Did you mean 'desk'"):
        runtime.call("get_order", {"order": "A"}, agent="dsk")


def test_agents_without_names_share_nothing(runtime):
    ann, bob = Account(), Account()
    one, other = (
        Agent(ScriptedModel(call("pay", cents=5), "Done"), role="operator", tools=[account], runtime=runtime)
        for account in (ann, bob)
    )
    with pytest.raises(ConfigError, match="name="):
        one.run("Hi", conversation="c")
    run = one.run("Pay")
    runtime.approve(run.pending[0].id, by="dana")
    with pytest.raises(ConfigError, match="another agent"):
        other.resume(run.id)
    assert (one.variant(max_steps=5).resume(run.id).output, ann.paid, bob.paid) == ("Done", [5], [])


def test_runs_calls_keys_and_erasure_are_each_owners_own(runtime, shop):
    def note(owner, text):
        agent = Agent(name="desk", owner=owner, role="editor", tools=[shop], runtime=runtime)
        return runtime.call("add_note", {"text": text}, agent=agent, user="1", key="k")

    calls = {owner: note(owner, f"of {owner}") for owner in ("acme", "globex", None)}
    assert len(shop.done) == 3
    assert [(each.id, each.owner) for each in runtime.calls(owner="acme")] == [(calls["acme"].id, "acme")]
    assert [run.owner for run in runtime.runs(owner="globex")] == ["globex"]
    with pytest.raises(ConfigError, match="Several owners"):
        runtime.erase("1")
    assert [runtime.erase("1", owner="acme"), runtime.erase("1", owner="")] == [1, 1]
    assert [f"of {owner}" in whole_log(runtime) for owner in calls] == [False, True, False]
    assert runtime.erase("1") == 1


def test_listings_give_all_unless_a_limit_is_set(open_runtime):
    runtime = open_runtime(tools=[Account()])
    for cents in range(60):
        runtime.call("pay", {"cents": cents}, role="operator")
    found = runtime.calls(status="pending"), runtime.runs(), runtime.runs(tool="pay"), runtime.calls(limit=7)
    assert list(map(len, found)) == [60, 60, 60, 7]


@tool(severity="read-only")
def whose(ctx: Context) -> str:
    """Say for which owner this runs."""
    return str(ctx.owner)


ASK = call("inner", prompt="Go")


def test_a_called_agent_works_for_its_callers_owner_and_under_its_rules(open_runtime, shop):
    runtime = open_runtime(rules=[Rule(source="local", operation="add_note", deny_when='agent == "intern"')])
    inner = scripted(runtime, [whose, shop], [call("whose"), call("add_note", text="a")], "Done", name="inner")
    run = scripted(runtime, [inner], ASK, "Done", name="intern", owner="acme").run("Go")
    child = runtime.get_run(run.calls[0].child_run)
    assert (child.owner, child.calls[0].content, statuses(child)) == ("acme", "acme", ["ok", "denied"])


def test_another_owners_agent_cannot_be_called(runtime):
    inner = scripted(runtime, [], "Secret", name="inner", owner="globex")
    run = scripted(runtime, [inner], ASK, "Done", owner="acme").run("Go")
    assert (statuses(run), inner.model.requests) == (["failed"], [])


def test_a_called_agents_calls_count_for_its_caller(runtime):
    inner = scripted(runtime, [whose], [call("whose")] * 2, "Done", [call("whose")] * 2, "Done", name="inner")
    run = scripted(runtime, [inner, whose], [ASK, ASK, call("whose")], "Done", budget=Budget(calls=5)).run("Go")
    children = [statuses(runtime.get_run(each.child_run)) for each in run.calls[:2]]
    assert (children, statuses(run)) == ([["ok", "ok"], ["ok", "limited"]], ["ok", "ok", "limited"])


def test_a_called_agents_tokens_count_for_its_caller(runtime):
    costly = Reply(calls=(call("whose"),), usage=Usage(60, 0))
    inner = scripted(runtime, [whose], costly, costly, costly, name="inner")
    run = scripted(runtime, [inner], ASK, "Never said", budget=Budget(tokens=100)).run("Go")
    assert (len(inner.model.requests), run.status, "budget is 100" in run.error) == (2, "failed", True)


@pytest.fixture
def strict(open_runtime):
    account = Account()
    return open_runtime(tools=[account], rules=[Rule(source="local", operation="pay", separate_approver=True)]), account


def test_a_separate_approvers_edit_needs_someone_else(strict):
    runtime, account = strict
    waiting = runtime.call("pay", {"cents": 100}, role="operator", user="ann")
    edited = runtime.approve(waiting.id, by="dana", arguments={"cents": 9_000_000})
    assert (edited.status, edited.arguments, "9000000" in edited.summary) == ("pending", {"cents": 9_000_000}, True)
    for person in ("Dana", "ann"):
        with pytest.raises(Forbidden):
            runtime.approve(waiting.id, by=person)
    assert (runtime.resume(waiting.run_id).status, account.paid) == ("paused", [])
    assert runtime.approve(waiting.id, by="erik", arguments={"cents": 200}).status == "pending"
    runtime.approve(waiting.id, by="dana")
    assert (runtime.resume(waiting.run_id).status, account.paid) == ("completed", [200])


def test_an_edit_from_before_the_rule_needs_someone_else_too(strict, open_runtime):
    runtime, account = strict
    lax = open_runtime(tools=[account])
    waiting = lax.call("pay", {"cents": 1}, role="operator", user="ann")
    lax.approve(waiting.id, by="dana", arguments={"cents": 2})
    assert (runtime.resume(waiting.run_id).status, account.paid) == ("paused", [])


@pytest.mark.parametrize("named", [{}, {"user": ""}, {"by": " "}])
def test_a_separate_approver_needs_to_know_who_asks(strict, named):
    denied = strict[0].call("pay", {"cents": 1}, role="operator", **named)
    assert (denied.status, "`user` or `by`" in denied.content) == ("denied", True)


@pytest.mark.parametrize("other", [{"owner": "zenith"}, {"owner": None}, {"owner": "acme", "name": "sales"}])
def test_a_call_does_not_resume_with_an_agent_of_another_owner_or_name(open_runtime, other):
    runtime, ann, bob = open_runtime(), Account(), Account()
    run = approved(runtime, own := desk(runtime, ann, owner="acme"))
    with pytest.raises(ConfigError, match="belongs to"):
        runtime.resume(run, agent=desk(runtime, bob, **other))
    assert (runtime.resume(run, agent=own).status, ann.paid, bob.paid) == ("completed", [5], [])


def test_an_agent_neither_cancels_nor_returns_another_owners_run(open_runtime):
    runtime = open_runtime()
    acme, zenith = (desk(runtime, Account(), owner=owner) for owner in ("acme", "zenith"))
    run = runtime.call("pay", {"cents": 5}, agent=acme).run_id
    with pytest.raises(ConfigError, match="another owner: this agent works for 'zenith'"):
        zenith.cancel(run)
    assert (runtime.get_run(run).status, acme.cancel(run).status) == ("paused", "cancelled")


def test_after_a_restart_the_only_agent_of_the_name_may_be_another_customers(open_runtime):
    runtime, restarted, ann, bob = open_runtime(), open_runtime(), Account(), Account()
    anns = approved(runtime, desk(runtime, ann))
    desk(restarted, bob)
    with pytest.raises(ConfigError, match=r"call `agent\.resume`"):
        restarted.resume(anns)
    assert (desk(restarted, ann).resume(anns).status, ann.paid, bob.paid) == ("completed", [5], [])


@tool(severity="destructive", name="pay")
def pay_for_anyone(cents: int) -> str:
    """Pay."""
    return "Paid"


def test_a_call_of_a_plain_function_resumes_by_its_agents_name(open_runtime):
    runtime, restarted = open_runtime(), open_runtime()
    run = approved(runtime, desk(runtime, pay_for_anyone))
    desk(restarted, pay_for_anyone)
    assert runtime.store.state(run).start.tool_instance is None
    assert restarted.resume(run).calls[0].content == "Paid"
