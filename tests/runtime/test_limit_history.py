"""Whose counter a call goes on, and how a new, changed or migrated limit counts the calls before it."""

import time

import pytest

from sayso import Agent, Rule, ToolError, tool
from sayso.core.errors import OutcomeUnknown
from sayso.core.threads import block
from sayso.core.values import Caller
from sayso.policy import Facts
from sayso.runtime.replay import replay
from sayso.store.repositories import recount
from sayso.testing import call
from tests.kit import pass_time, scripted, statuses

DAILY = {"max": 100, "sum": "args.cents", "per": "1d"}


@tool(severity="mutating-recoverable")
async def pay(cents: int, refused: bool = False) -> str:
    """Pay."""
    if refused:
        raise ToolError("No")
    return "Paid"


@tool(severity="mutating-recoverable")
async def payout(cents: int) -> str:
    """Pay out."""
    return "Paid"


@tool(severity="read-only")
async def price() -> int:
    """Look up the price."""
    return 60


def rules(*limits, operation="pay"):
    return [Rule(source="local", operation=operation, limits=limits)]


def paying(runtime):
    def send(cents, owner=None, user="u1", tool="pay", **more):
        agent = Agent(name="support", owner=owner, role="editor", tools=[pay, payout], runtime=runtime)
        return runtime.call(tool, {"cents": cents, **more}, agent=agent, user=user).status

    return send


@pytest.mark.parametrize(("by", "second"), [("agent", "ok"), ("user", "ok"), ("tool", "ok"), ("all", "limited")])
def test_owners_have_their_own_counters_unless_the_limit_is_for_all(open_runtime, by, second):
    runtime = open_runtime(rules=(limited := rules(DAILY | {"by": by})))
    send = paying(runtime)
    made = [send(100, "acme"), send(100, "globex"), send(100), send(1, "acme")]
    assert made == ["ok", second, second, "limited"]
    runtime.catalog.add([pay])
    report = replay(runtime, limited)
    assert (report.calls, report.changes) == (4, [])


def test_a_new_limit_starts_from_the_calls_in_its_window(open_runtime, monkeypatch):
    monkeypatch.setattr(recount, "_PAGE", 2)
    runtime = open_runtime()
    send = paying(runtime)
    send(500)
    pass_time(monkeypatch, 25 * 3600)
    before = [send(30), send(40), send(-20), send(50, refused=True), send(9, tool="payout"), send(130, "acme")]
    assert before == ["ok", "ok", "ok", "failed", "ok", "ok"]
    runtime.admin.set_rule(*rules(DAILY))
    assert [send(31), send(30), send(1), send(0, "acme")] == ["limited", "ok", "limited", "limited"]


@pytest.mark.parametrize("change", [{"per": "2d"}, {"by": "user"}, {"by": "all"}, {"sum": "args.cents * 1"}])
def test_a_changed_limit_keeps_the_count(open_runtime, change):
    paying(open_runtime(rules=rules(DAILY)))(60)
    send = paying(open_runtime(rules=rules(DAILY | change)))
    assert [send(41), send(40), send(1)] == ["limited", "ok", "limited"]


def test_a_limit_counts_the_calls_of_a_process_that_lacks_it(open_runtime):
    limited, free = paying(open_runtime(rules=rules(DAILY))), paying(open_runtime())
    assert [limited(30), free(30), limited(30), limited(11), limited(10)] == ["ok", "ok", "ok", "limited", "ok"]


@pytest.mark.parametrize(("by", "expected"), [("agent", ["limited", "ok"]), ("tool", ["ok", "limited"])])
def test_a_new_glob_counts_all_its_tools(open_runtime, by, expected):
    paying(open_runtime())(60, tool="payout")
    send = paying(open_runtime(rules=rules(DAILY | {"by": by}, operation="pay*")))
    assert [send(90), send(11 if by == "agent" else 41, tool="payout")] == expected


def test_a_past_amount_is_worked_out_from_the_results_before_it(open_runtime):
    turns = call("price"), call("pay", cents=1), "Done"
    scripted(open_runtime(), [price, pay], *turns).run("Pay")
    limited = open_runtime(rules=rules(DAILY | {"sum": "results[0].content"}))
    assert statuses(scripted(limited, [price, pay], *turns).run("Pay")) == ["ok", "limited"]


def test_a_new_limit_on_calls_counts_erased_ones(open_runtime):
    paying(runtime := open_runtime())(1)
    runtime.erase("u1", by="admin")
    send = paying(open_runtime(rules=rules({"max": 2, "per": "1d"})))
    assert [send(2), send(3)] == ["ok", "limited"]


def test_a_call_that_did_not_happen_counts_neither_for_a_new_limit_nor_in_a_replay(open_runtime):
    @tool(severity="mutating-recoverable")
    async def wire(cents: int) -> str:
        """Wire."""
        if cents == 99:
            raise OutcomeUnknown("No answer came.")
        return "Wired"

    before = open_runtime(tools=[wire])
    before.resolve(before.call("wire", {"cents": 99}, role="editor").id, happened=False, by="dana")
    limited = rules(DAILY, operation="wire")
    assert open_runtime(tools=[wire], rules=limited).call("wire", {"cents": 100}, role="editor").status == "ok"
    assert replay(before, limited).changes == []


def test_counts_come_back_after_a_clock_that_ran_ahead(open_runtime, monkeypatch):
    send, clock = paying(open_runtime(rules=rules(DAILY))), time.time_ns
    send(100)
    with monkeypatch.context() as ahead:
        ahead.setattr(time, "time_ns", lambda: clock() + 365 * 86400 * 10**9)
        send(0)
    assert send(1) == "limited"


def test_counts_of_format_1_go_to_their_owners_and_erased_ones_count_for_all(open_runtime):
    limited = rules(DAILY)
    runtime = open_runtime(tools=[pay], rules=limited)
    send = paying(runtime)
    assert [send(50, "acme"), send(20, "globex", user="gone")] == ["ok", "ok"]
    runtime.erase("gone", by="admin")
    ruling = block(runtime.admin.atools()).find("pay").ruling
    (share,) = ruling.reservations(Facts({"cents": 1}, Caller(agent="support")))

    def as_in_format_1(sql):
        sql.execute("UPDATE shares SET counter = ?", (share.common_counter,))
        sql.execute("DELETE FROM counters")
        sql.execute("INSERT INTO counters VALUES (?, '70')", (share.common_counter,))
        sql.execute("DELETE FROM counted_limits")
        sql.execute("UPDATE runs SET owner = NULL WHERE erased = 1")

    runtime.store.db.write(as_in_format_1)
    assert [send(31, "acme"), send(30, "acme")] == ["limited", "ok"]
    assert [send(81, "globex"), send(80, "globex")] == ["limited", "ok"]
