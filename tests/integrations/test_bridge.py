"""A conversation's marks, on both databases."""

import asyncio
from itertools import count

import pytest

from sayso import Agent, Rule
from sayso.integrations.bridge import Bridge, FrameworkCall
from tests.integrations.shop import add_note, done, read_review, whoami


@pytest.fixture
def bridge(open_runtime):
    runtime = open_runtime(rules=[Rule(source="local", operation="read_review", requires_approval=True)])
    return Bridge(Agent(role="editor", tools=[add_note, read_review, whoami], runtime=runtime), "test")


@pytest.fixture
def attempt():
    steps = count()
    return lambda tool, **sent: FrameworkCall(tool=tool, arguments=sent, user=None, thread="t", replay_id=next(steps))


async def test_an_old_call_that_ends_late_taints_the_conversation(bridge, attempt):
    waiting = (await bridge.call(attempt("read_review"))).call
    assert not (await bridge.call(attempt("add_note", text="before"))).waits
    await bridge.agent.runtime.aapprove(waiting.id, by="dana")
    await bridge.agent.runtime.aresume(waiting.run_id)
    assert (await bridge.call(attempt("add_note", text="after"))).waits


async def test_uncertainty_outlasts_many_other_tainting_calls(bridge, attempt):
    reading = attempt("read_review")
    await bridge.call(attempt("add_note", text="broken"))
    await bridge.agent.runtime.aapprove((await bridge.call(reading)).call.id, by="dana")
    await bridge.call(reading)
    for _ in range(55):
        await bridge.call(attempt("whoami"))
    reason = (await bridge.call(attempt("add_note", text="again"))).call.reason
    assert "may have taken effect" in reason and "untrusted" in reason


async def test_writes_side_by_side_are_not_uncertain_and_replays_side_by_side_run_once(bridge, attempt):
    attempts = [attempt("add_note", text=str(number)) for number in range(5)]
    outcomes = await asyncio.gather(*map(bridge.call, attempts * 2))
    assert {outcome.call.status for outcome in outcomes} == {"ok"}
    assert sorted(done()) == list("01234")
