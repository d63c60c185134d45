"""What binds an agent also binds the agents that it calls."""

import pytest

from sayso import Agent, Rule, tool
from sayso.core.threads import block
from sayso.core.values import Caller, Tier
from sayso.policy import Facts, Policy
from sayso.tools import operations_of

CALLED = Caller(agent="clerk", via=("front", "middle"))


@tool(severity="mutating-recoverable")
async def credit(cents: int) -> str:
    """Credit."""
    return "Credited"


def ruling(**keys):
    return Policy([Rule(source="local", operation="credit", **keys)]).ruling(*operations_of(credit))


@pytest.mark.parametrize(
    ("keys", "effect"),
    [
        ({"deny_when": 'agent == "front"'}, "deny"),
        ({"deny_when": 'agent == "clerk"'}, "deny"),
        ({"deny_when": 'agent != "clerk"'}, "deny"),
        ({"approve_when": 'agent == "middle" && args.cents > 1'}, "ask"),
        ({"approve_when": 'agent == "clerk"', "deny_when": 'agent == "middle"'}, "deny"),
        ({"approve_when": 'agent == "clerk" || int(agent) > 1'}, "deny"),
        ({"deny_when": 'agent == "other"'}, "allow"),
    ],
)
def test_the_strictest_verdict_holds(keys, effect):
    assert ruling(**keys).judge(Facts({"cents": 5}, CALLED)).effect == effect


def reservations(caller, **limit):
    taken = ruling(limits=[{"max": 9, "per": "1h", **limit}]).reservations(Facts({"cents": 5}, caller))
    return sorted((reservation.counter, reservation.amount) for reservation in taken)


@pytest.mark.parametrize("by", ["agent", "[agent, args.cents]"])
def test_a_limit_by_agent_takes_from_each_ones_counter(by):
    each = [
        reservation for name in ("clerk", "front", "middle") for reservation in reservations(Caller(agent=name), by=by)
    ]
    assert reservations(CALLED, by=by) == sorted(each)


def test_a_reservationd_counter_is_taken_from_once_for_the_largest_amount():
    assert [amount for _, amount in reservations(CALLED, by="all", sum='agent == "front" ? 7 : 1')] == [7]


def test_a_tool_that_is_off_for_a_caller_is_off(runtime):
    runtime.catalog.add([credit])
    runtime.admin.switch("front", "local.credit", False)
    toolbox = block(runtime.catalog.toolbox(Agent(name="clerk", tools=[credit], runtime=runtime).profile))
    offered = [len(toolbox.called_by(via).visible_tools((Tier.EDITOR,)).tools) for via in [(), ("other",), CALLED.via]]
    assert offered == [1, 1, 0]
    assert toolbox.called_by(CALLED.via).find("credit").authorize([Tier.EDITOR]).rule == "switch"
