"""Policy replay, held against what the pipeline itself does with the same calls."""

import random

import pytest

from sayso import Agent, ConfigError, Rule, Runtime, ToolError, tool
from sayso.runtime.replay import replay
from sayso.runtime.replayed_runs import Skip
from sayso.testing import ScriptedModel, call
from tests.kit import pass_time


@tool(severity="read-only")
def find(order: str) -> dict:
    """Look an order up."""
    return {"cents": 500}


@tool(severity="mutating-recoverable")
def credit(order: str, cents: int = 300) -> str:
    """Credit an order."""
    if order == "closed":
        raise ToolError("It is closed.")
    return "Credited"


def rule(operation="credit", **keys):
    return Rule(source="local", operation=operation, **keys)


LOOKED_UP = "!results.exists(r, r.tool == 'local.find' && r.args.order == args.order && args.cents <= r.content.cents)"
RULES = [
    rule(deny_when="args.cents > 600"),
    rule(deny_when=LOOKED_UP),
    rule(approve_when="args.cents == 300"),
    rule(limits=[{"max": 900, "sum": "args.cents", "per": "1d", "by": "user"}]),
    rule("cr*", limits=[{"max": 5, "per": "1h"}]),
    rule(severity="destructive"),
    rule("find", untrusted=True),
    rule(after_untrusted="allow"),
]


def finish(agent, run, **edit):
    while run.pending:
        agent.runtime.approve(run.pending[0].id, by="boss", **edit)
        run = agent.resume(run.id)
    return run


def live(runtime, seed):
    """The effect that each of some random calls really gets. Every approval is given."""
    chance, effects = random.Random(seed), {}
    for _ in range(12):
        amount = chance.choice([{}, {"cents": 100}, {"cents": 450}, {"cents": 700}])
        turns = [call("find", order="A")] * chance.randrange(2) + [call("credit", order="A", **amount)]
        role = chance.choice(["reader", "editor", "operator", "operator"])
        agent = Agent(ScriptedModel(*turns, "Done."), tools=["local.*"], role=role, runtime=runtime)
        for made in finish(agent, agent.run("Go", user=chance.choice(["u1", "u2"]))).calls:
            effects[made.id] = {"denied": "deny", "limited": "limit"}.get(
                made.status, "ask" if made.reason else "allow"
            )
    return effects


@pytest.mark.parametrize("seed", range(8))
def test_a_replay_predicts_what_the_pipeline_does(seed):
    chance = random.Random(seed)
    old, new = chance.sample(RULES, 3), chance.sample(RULES, 3)
    with (
        Runtime("old.db", tools=[find, credit], rules=old) as before,
        Runtime("new.db", tools=[find, credit], rules=new) as after,
    ):
        recorded, real = live(before, seed), live(after, seed)
        assert replay(before, old).changes == replay(after, new).changes == []
        predicted = recorded | {change.call: change.after for change in replay(before, new).changes}
        assert list(predicted.values()) == list(real.values())


def test_limits_go_by_the_recorded_times(open_runtime, monkeypatch):
    runtime = open_runtime(tools=[credit])
    made = []
    for seconds in (0, 61):
        pass_time(monkeypatch, seconds)
        made.append(runtime.call("credit", {"order": "A"}, role="editor").id)
    assert replay(runtime, [rule(limits=[{"max": 1, "per": "1m"}])]).changes == []
    seen = []
    outcome = replay(runtime, [rule(limits=[{"max": 1, "per": "1h"}])], lambda *numbers: seen.append(numbers))
    assert [(change.call, change.after) for change in outcome.changes] == [(made[1], "limit")]
    assert (outcome.summary, seen) == ("Of 2 calls, 1 would be over a limit.", [(2, 2)])


def test_a_call_that_changed_nothing_gives_its_amount_back():
    with Runtime(tools=[credit]) as runtime:
        made = [runtime.call("credit", {"order": order}, role="editor").id for order in ("closed", "A", "B")]
        outcome = replay(runtime, [rule(limits=[{"max": 300, "sum": "args.cents", "per": "1d"}])])
        assert [change.call for change in outcome.changes] == made[2:]


def test_an_edited_call_counts_with_the_arguments_that_ran():
    rules = [rule(approve_when="args.cents > 500", limits=[{"max": 200, "sum": "args.cents", "per": "1d"}])]
    with Runtime(tools=[credit], rules=[rule(approve_when="args.cents > 500")]) as runtime:
        agent = Agent(
            ScriptedModel(call("credit", order="A", cents=900), "Done."), tools=["*"], role="editor", runtime=runtime
        )
        assert finish(agent, agent.run("Go"), arguments={"order": "A", "cents": 200}).calls[0].status == "ok"
        assert replay(runtime, rules).summary == "Of 1 call, none would change."


def test_untrusted_content_taints_the_rest_of_its_conversation():
    with Runtime(tools=[find, credit]) as runtime:
        model = ScriptedModel(call("find", order="A"), "Found.", *[call("credit", order="A"), "Done."] * 2)
        agent = Agent(model, name="desk", tools=["*"], role="editor", runtime=runtime)
        runs = [agent.run("Go", conversation=key) for key in ("one", "one", "two")]
        (change,) = replay(runtime, [rule("find", untrusted=True)]).changes
        assert (change.call, change.rule) == (runs[1].calls[0].id, "untrusted")


def test_it_says_what_it_could_not_judge():
    with Runtime(tools=[find, credit]) as runtime:
        runtime.call("credit", {"order": "A"}, role="editor", user="forgotten")
        runtime.call("credit", {"order": "A"}, role="editor")
        runtime.call("credit", {"order": 5}, role="editor")
        runtime.call("find", {"order": "A"})
        runtime.erase("forgotten")

    @tool(severity="read-only", name="credit")
    def changed(account: int) -> None:
        """Another tool of the same name."""

    with Runtime(tools=[changed]) as runtime:
        outcome = replay(runtime, [rule("find", severity="destructive")])
        assert (outcome.calls, outcome.unmatched) == (0, ["local.find"])
        assert outcome.skipped == {Skip.ERASED: 1, Skip.INVALID_NOW: 1, Skip.STOPPED_EARLIER: 1, Skip.TOOL_GONE: 1}
        with pytest.raises(ConfigError, match="account"):
            replay(runtime, [rule(deny_when="args.cents > 1")])


def test_a_baseline_leaves_out_what_other_rules_change():
    with Runtime("store.db", tools=[find, credit]) as runtime:
        small, large = (runtime.call("credit", {"order": "A", "cents": n}, role="editor") for n in (100, 900))
        present = [rule(deny_when="args.cents > 600"), rule("find", deny_when="args.gone == 1")]

        def changes(rules):
            return [(each.call, each.before, each.after) for each in replay(runtime, rules, baseline=present).changes]

        assert changes([*present, rule("cr*", requires_approval=True)]) == [(small.id, "allow", "ask")]
        assert changes(present[1:]) == [(large.id, "deny", "allow")]
        with pytest.raises(ConfigError, match="lost"):
            changes([*present, rule(deny_when="args.lost == 1")])


def test_a_damaged_run_is_not_judged():
    with Runtime("store.db", tools=[find]) as runtime:
        first, _ = (runtime.call("find", {"order": order}) for order in "AB")
        query = "UPDATE events SET data = '{' WHERE call = ? AND type = 'started'"
        runtime.store.db.write(lambda sql: sql.execute(query, (first.id,)))
        outcome = replay(runtime, [])
    assert (outcome.calls, outcome.skipped) == (1, {Skip.DAMAGED: 1})


def test_a_call_is_logged_under_the_rule_that_waived_its_approval():
    @tool(severity="destructive")
    def refund(cents: int) -> str:
        """Refund an order."""
        return "Refunded"

    waiver = rule("refund", requires_approval=False, approve_when="args.cents > 500")
    with Runtime("store.db", tools=[refund], rules=[waiver]) as runtime:
        made = runtime.call("refund", {"cents": 1}, role="operator")
    assert (made.status, made.rule) == ("ok", "local.refund")
