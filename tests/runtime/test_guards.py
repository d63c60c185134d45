"""The checks between a request and its tool. Each test fails when its check is deleted."""

from typing import Annotated

import pytest
from pydantic import AfterValidator

from sayso import Agent, Conflict, Forbidden, Rule, tool
from sayso.core.events import CancelRequested
from sayso.core.shield import Stage
from sayso.testing import call
from tests.kit import kinds, scripted, statuses
from tests.runtime.test_approvals import paused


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
        outsider = await other.store.open(other.runs()[0].id)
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
