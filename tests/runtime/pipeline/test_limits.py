"""Business limits and conditions, where they meet the store."""

import asyncio
import re
import subprocess
import sys
import time

import pytest

from sayso import ConfigError, Context, Rule, ToolError, tool
from sayso.testing import call
from tests.kit import scripted, statuses


@tool(severity="mutating-recoverable", timeout=0.05)
async def credit(amount: float, ctx: Context, customer: str = "c1", how: str = "well") -> str:
    """Credit a customer."""
    if how == "refused":
        raise ToolError("No")
    if how == "broken":
        raise OSError
    await asyncio.sleep(60 if how == "slow" else 0)
    return "Credited"


def limited(open_runtime, *limits):
    runtime = open_runtime(tools=[credit], rules=[Rule(source="local", operation="credit", limits=limits)])
    return lambda amount, user="u1", **more: runtime.call(
        "credit", {"amount": amount, **more}, role="editor", user=user
    )


def test_a_window_slides_and_says_when(open_runtime, monkeypatch):
    give = limited(open_runtime, {"max": 2, "per": "1m"})
    assert [give(1).status for _ in range(2)] == ["ok", "ok"]
    assert 50 <= int(re.search(r"Try again in (\d+) seconds", give(1).content)[1]) <= 60
    later = time.time_ns() + 61 * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: later)
    assert [give(1).status for _ in range(3)] == ["ok", "ok", "limited"]


@pytest.mark.parametrize(
    ("per", "wait"),
    [("10m", "10 minutes"), ("1h", "60 minutes"), ("130m", "3 hours"), ("1d", "24 hours"), ("7d", "7 days")],
)
def test_a_long_wait_is_rounded_up_to_a_larger_unit(open_runtime, per, wait):
    give = limited(open_runtime, {"max": 1, "per": per})
    give(1)
    assert give(2).content.endswith(f"Try again in {wait}.")


def test_a_sum_is_exact_and_a_negative_amount_is_denied(open_runtime):
    give = limited(open_runtime, {"max": 0.3, "sum": "args.amount", "per": "1d", "by": "args.customer"})
    assert [give(amount).status for amount in (0.1, 0.2, -5, 0.01)] == ["ok", "ok", "denied", "limited"]
    assert give(0.3, customer="c2").status == "ok"
    assert "too large" in give(1, customer="c3").content


@pytest.mark.parametrize(("how", "then"), [("refused", "ok"), ("broken", "limited"), ("slow", "limited")])
def test_only_a_call_that_changed_nothing_gives_its_sum_back(open_runtime, how, then):
    give = limited(open_runtime, {"max": 100, "sum": "args.amount", "per": "1d", "by": "user"})
    give(100, how=how)
    assert (give(100).status, give(100, user="u2").status, give(1, user=None).status) == (then, "ok", "denied")


def test_a_call_takes_all_its_reservations_or_none(open_runtime):
    give = limited(open_runtime, {"max": 2, "per": "1d"}, {"max": 10, "sum": "args.amount", "per": "1d"})
    assert [give(amount).status for amount in (8, 5, 5, 2, 0)] == ["ok", "limited", "limited", "ok", "limited"]


def test_parallel_processes_stop_exactly_at_the_cap(open_runtime, location):
    code = f"""
import asyncio
from sayso import Rule, Runtime, tool
@tool(severity="read-only")
async def ping() -> None:
    "Ping."
rule = Rule(source="local", operation="*", limits=[dict(max=17, per="1h")])
runtime = Runtime({str(location)!r}, tools=[ping], rules=[rule])
async def main():
    await asyncio.gather(*(runtime.acall("ping") for _ in range(10)))
asyncio.run(main())
"""
    processes = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    runtime = open_runtime()
    assert (len(runtime.calls(status="ok")), len(runtime.calls(status="limited"))) == (17, 13)


def test_a_condition_sees_the_results_of_the_same_reply(open_runtime, shop):
    looked_up = (
        'results.exists(r, r.tool == "local.get_order" && r.args.order == args.order && args.cents <= r.content.cents)'
    )
    rule = Rule(source="local", operation="refund", requires_approval=False, deny_when=f"!{looked_up}")
    turn = [
        call("get_order", order="A"),
        *(call("refund", order=o, cents=c) for o, c in [("A", 4001), ("B", 1), ("A", 4000)]),
    ]
    run = scripted(open_runtime(rules=[rule]), [shop], turn, "Done").run("Refund")
    assert statuses(run) == ["ok", "denied", "denied", "ok"]


def test_an_idempotent_write_that_raises_keeps_its_sum(open_runtime):
    rule = Rule(
        source="local", operation="credit", idempotent=True, limits=[{"max": 1, "sum": "args.amount", "per": "1d"}]
    )
    runtime = open_runtime(tools=[credit], rules=[rule])
    made = [runtime.call("credit", {"amount": 1, "how": how}, role="editor") for how in ("broken", "another")]
    assert [each.status for each in made] == ["failed", "limited"]


@pytest.mark.parametrize("per", ["1M", "9999999d", float("inf"), 0])
def test_an_ambiguous_duration_is_refused(per):
    with pytest.raises(ConfigError, match=r"30d|1d"):
        Rule(source="local", operation="credit", limits=[{"max": 1, "per": per}])
