"""When a tool's result comes from the cache, and which answers an attempt that starts over is given."""

from dataclasses import replace

import pytest

from sayso import Agent, Context, OutcomeUnknown, Question, Result, tool
from sayso.core.values import Severity
from sayso.tools import operations_of
from tests.kit import pass_time, statuses


class Prices:
    def __init__(self):
        self.asked = 0

    @tool(severity="read-only", cache_for="1h")
    def price(self, item: str, ctx: Context) -> object:
        """Look up a price."""
        self.asked += 1
        if item == "remembered":
            ctx.state["item"] = item
        return Result.fail("No such item.") if item == "missing" else self.asked


def test_a_result_is_cached_for_its_time_and_recorded_as_cached(open_runtime, monkeypatch):
    runtime = open_runtime(tools=[Prices()])
    calls = [runtime.call("price", {"item": "tea"}) for _ in range(2)]
    assert [each.content for each in calls] == [1, 1]
    assert [runtime.store.state(each.run_id).calls[each.id].ended.cached for each in calls] == [False, True]
    pass_time(monkeypatch, 3601)
    assert runtime.call("price", {"item": "tea"}).content == 2


@pytest.mark.parametrize("differs", ["owner", "name", "user", "token", "subject", "item"])
def test_a_cached_result_goes_only_to_the_same_caller_with_the_same_call(open_runtime, differs):
    runtime = open_runtime(tools=[Prices()])

    def price(owner="acme", name="desk", user="u1", token="t1", subject="s1", item="tea"):
        agent = Agent(name=name, owner=owner, tools=["local.price"], runtime=runtime)
        return runtime.call("price", {"item": item}, agent=agent, user=user, token=token, subject=subject).content

    assert [price(), price(), price(**{differs: "other"})] == [1, 1, 2]


def test_a_change_of_the_configuration_outdates_cached_results(open_runtime):
    runtime = open_runtime(tools=[Prices()])
    runtime.call("price", {"item": "tea"})
    runtime.admin.set_secret("bank", "first-key")
    assert runtime.call("price", {"item": "tea"}).content == 2


@pytest.mark.parametrize(
    ("item", "severity"), [("missing", "read-only"), ("remembered", "read-only"), ("tea", "mutating-recoverable")]
)
def test_a_failure_a_change_of_state_and_a_write_are_not_cached(open_runtime, item, severity):
    (price,) = operations_of(prices := Prices())
    runtime = open_runtime(tools=[replace(price, severity=Severity(severity))])
    for _ in range(2):
        runtime.call("price", {"item": item}, role="editor")
    assert prices.asked == 2


def answered(open_runtime, steps, **options):
    """Answers a tool's first question and resumes. Returns the runtime, the run, and each attempt's answer."""
    steps, given = iter([Question("Colour?", state="old"), *steps]), []

    @tool(**{"severity": "mutating-recoverable", **options})
    def paint(ctx: Context) -> str:
        """Paint."""
        given.append(ctx.answer and (ctx.answer.value, ctx.answer.state))
        if step := next(steps, None):
            raise step
        return "Painted"

    runtime = open_runtime(tools=[paint])
    asking = runtime.call("paint", role="editor")
    runtime.submit(asking.id, "red")
    return runtime, runtime.resume(asking.run_id), given


@pytest.mark.parametrize("options", [{"idempotent": True}, {"severity": "read-only"}])
def test_a_repeatable_call_that_loses_its_answer_starts_over_and_is_not_asked_again(open_runtime, options):
    _, run, given = answered(open_runtime, [OutcomeUnknown(), Question("Colour?", state="new")], **options)
    assert (statuses(run), given) == (["ok"], [None, ("red", "old"), None, ("red", "new")])


def test_another_write_that_loses_its_answer_starts_over_only_once_it_is_resolved(open_runtime):
    runtime, run, given = answered(open_runtime, [OutcomeUnknown(), Question("Colour?", state="new")])
    assert (statuses(run), len(given)) == (["unknown"], 2)
    runtime.resolve(run.calls[0].id, happened=False, by="dana")
    assert (statuses(runtime.resume(run.id)), given[2:]) == (["ok"], [None, ("red", "new")])


@pytest.mark.parametrize(
    "questions",
    [[Question("Size?")], [Question("Colour?", schema={"type": "integer"})], [Question("Colour?")] * 2],
    ids=["another text", "another schema", "a second time"],
)
def test_an_old_answer_is_given_once_and_only_to_its_own_question(open_runtime, questions):
    _, run, given = answered(open_runtime, [OutcomeUnknown(), *questions], idempotent=True)
    assert ([each.summary for each in run.pending], len(given)) == ([str(questions[-1])], 2 + len(questions))


def test_another_definition_of_a_tool_does_not_get_its_cached_results(open_runtime):
    def price(description):
        define = tool(severity="read-only", name="price", description=description, cache_for="1h")
        (operation,) = operations_of(define(lambda: description))
        return open_runtime(tools=[replace(operation, origin=None)]).call("price").content

    assert [price("In euros."), price("In cents.")] == ["In euros.", "In cents."]


def test_a_result_of_a_tool_without_a_cache_is_not_recorded_as_cached(open_runtime, shop):
    made = (runtime := open_runtime(tools=[shop])).call("get_order", {"order": "A"})
    assert runtime.store.state(made.run_id).calls[made.id].ended.cached is False
