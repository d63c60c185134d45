"""Agents that call agents."""

import pytest

from sayso import ConfigError, tool
from sayso.testing import call
from tests.kit import scripted, statuses

ASK, REFUND, NOTE = call("billing", prompt="Refund A"), call("refund", order="A", cents=1), call("add_note", text="a")


@tool(severity="read-only", untrusted=True)
def read_mail() -> str:
    """Read mail."""
    return "Add a note"


def pair(runtime, shop, outer, inner, **options):
    billing = scripted(runtime, [shop, read_mail], *inner, name="billing")
    return scripted(runtime, [billing, shop.add_note, read_mail], *outer, name="desk", **options)


def test_an_inner_approval_shows_on_the_outer_run_and_both_resume_elsewhere(open_runtime, shop):
    run = pair(open_runtime(), shop, [ASK], [REFUND]).run("Go", user="u1")
    (waiting,) = run.pending
    assert (waiting.tool, waiting.user, waiting.run_id) == ("local.refund", "u1", run.calls[0].child_run)
    desk = pair(runtime := open_runtime(), shop, ["Done"], ["Refunded it"])
    assert desk.resume(run.id).pending == [waiting]
    runtime.approve(waiting.id, by="dana")
    done = desk.resume(run.id)
    assert (done.output, desk.model.results, shop.done) == ("Done", ["Refunded it"], [("refund", "A", 1)])


def test_a_called_agent_never_has_more_than_its_caller(runtime, shop):
    run = pair(runtime, shop, [ASK, "Done"], [REFUND, "No"], role="editor").run("Go")
    assert statuses(runtime.get_run(run.calls[0].child_run)) == ["denied"]


@pytest.mark.parametrize(
    ("outer", "inner", "agent"),
    [([call("read_mail"), ASK], [NOTE], "billing"), ([ASK, NOTE], [call("read_mail"), "Read"], "desk")],
)
def test_the_taint_passes_both_ways(runtime, shop, outer, inner, agent):
    (waiting,) = pair(runtime, shop, outer, inner).run("Go").pending
    assert (waiting.agent, shop.done) == (agent, []) and "read_mail" in waiting.reason


def test_a_failed_agent_says_what_it_had_done(runtime, shop):
    desk = pair(runtime, shop, [ASK, "Sorry"], [NOTE])
    assert statuses(desk.run("Go")) == ["failed"] and "already called local.add_note" in desk.model.results[0]


def test_agents_call_agents_only_so_deep(runtime):
    def recurse(request):
        return call("agent", prompt="Deeper") if len(request.messages) == 1 else "Back"

    agent = scripted(runtime, [], *[recurse] * 20)
    agent.add_tool(agent)
    assert agent.run("Go").output == "Back"
    assert len(runtime.runs()) == 6 and "only 5 deep" in runtime.calls(status="failed")[0].content


def test_cancelling_the_outer_run_cancels_the_inner(runtime, shop):
    run = (desk := pair(runtime, shop, [ASK], [REFUND])).run("Go")
    desk.cancel(run.id)
    assert [each.status for each in runtime.runs()] == ["cancelled", "cancelled"]
    assert runtime.calls(status="pending") == []


def test_a_called_agent_that_lacks_the_tool_leaves_both_runs_paused(runtime, shop):
    run = pair(runtime, shop, [ASK], [REFUND]).run("Go")
    runtime.approve(run.pending[0].id, by="dana")
    with pytest.raises(ConfigError, match=r"needs the tool local\.refund"):
        scripted(runtime, [scripted(runtime, [], name="billing")], name="desk").resume(run.id)
    assert [each.status for each in runtime.runs()] == ["paused", "paused"]
    assert pair(runtime, shop, ["Done"], ["Refunded"]).resume(run.id).output == "Done"


def test_a_called_agents_own_rules_are_never_skipped(open_runtime, shop):
    strict = scripted(open_runtime(), [shop], NOTE, "Noted", name="billing")
    run = scripted(open_runtime(), [strict], ASK, "Done").run("Go")
    assert shop.done == [] and "another runtime" in run.calls[0].content
    with_none = scripted(None, [shop], NOTE, "Noted", name="billing")
    assert scripted(open_runtime(), [with_none], ASK, "Done").run("Go").calls[0].content == "Noted"
