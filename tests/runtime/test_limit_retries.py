"""The attempts under one idempotency key take one share of a sum between them."""

import pytest

from sayso import Forbidden, OutcomeUnknown, Rule, ToolError, tool
from sayso.runtime.replay import replay

CAP = [Rule(source="local", operation="pay", limits=[{"max": 100, "sum": "args.cents", "per": "1d"}])]
LOST, REFUSED, PAID = TimeoutError(), ToolError("No"), None


def paying(*outcomes, severity="mutating-recoverable"):
    left = list(outcomes)

    @tool(severity=severity, idempotent=True)
    async def pay(cents: int) -> str:
        """Pay."""
        if left and (error := left.pop(0)):
            raise error
        return "Paid"

    return pay


def send(runtime, cents=100):
    return runtime.call("pay", {"cents": cents}, role="editor")


@pytest.mark.parametrize("limit_from", [0, 1, 2, 3])
def test_a_lost_payment_of_the_whole_cap_is_retried_and_counts_once(open_runtime, limit_from):
    pay, made = paying(LOST, LOST), []
    for number, cents in enumerate((100, 100, 100, 1)):
        runtime = open_runtime(tools=[pay], rules=CAP if number >= limit_from else [])
        made.append(send(runtime, cents).status)
    assert made == ["failed", "failed", "ok", "limited"]
    assert runtime.store.db.read(lambda sql: sql.execute("SELECT total FROM counters").fetchall()) == [("100",)]
    assert replay(runtime, CAP).changes == []


@pytest.mark.parametrize("recounted", [False, True])
@pytest.mark.parametrize(
    ("retry", "ruled_out", "room"),
    [
        (REFUSED, [], False),
        (REFUSED, [0], True),
        (PAID, [0], False),
        (LOST, [0], False),
        (LOST, [1], False),
        (LOST, [0, 1], True),
        (LOST, [1, 0], True),
    ],
)
def test_the_reservation_comes_back_only_when_no_attempt_can_have_acted(
    open_runtime, retry, ruled_out, room, recounted
):
    pay = paying(LOST, retry)
    runtime = open_runtime(tools=[pay], rules=[] if recounted else CAP)
    attempts = [send(runtime), send(runtime)]
    assert attempts[1].idempotency_key == attempts[0].id
    for number in ruled_out:
        runtime.resolve(attempts[number].id, happened=False, by="dana")
    runtime = open_runtime(tools=[pay], rules=CAP)
    assert send(runtime, 99).status == ("ok" if room else "limited")
    assert replay(runtime, CAP).changes == []


def test_a_retry_can_be_approved(open_runtime):
    runtime, made = open_runtime(tools=[paying(LOST, severity="destructive")], rules=CAP), []
    for _ in range(2):
        waiting = runtime.call("pay", {"cents": 100}, role="operator")
        runtime.approve(waiting.id, by="dana")
        made.append(runtime.resume(waiting.run_id).calls[0].status)
    assert made == ["failed", "ok"]


def test_each_attempt_counts_as_a_call(open_runtime):
    rule = Rule(source="local", operation="pay", limits=[{"max": 1, "per": "1d"}])
    runtime = open_runtime(tools=[paying(LOST)], rules=[rule])
    assert [send(runtime).status, send(runtime).status] == ["failed", "limited"]


def test_an_edited_retry_does_not_share_the_first_attempts_reservation(open_runtime):
    runtime = open_runtime(tools=[paying(LOST, severity="destructive")], rules=CAP)
    first = runtime.call("pay", {"cents": 100}, role="operator")
    runtime.approve(first.id, by="dana")
    runtime.resume(first.run_id)
    retry = runtime.call("pay", {"cents": 100}, role="operator")
    with pytest.raises(Forbidden, match="would pass the limit"):
        runtime.approve(retry.id, by="dana", arguments={"cents": 99})


def test_a_lost_call_that_now_needs_approval_keeps_its_place_in_a_limit(open_runtime):
    pay, rule = paying(OutcomeUnknown()), {"source": "local", "operation": "pay", "limits": [{"max": 1, "per": "1d"}]}
    lost = send(open_runtime(tools=[pay], rules=[Rule(**rule)]))
    runtime = open_runtime(tools=[pay], rules=[Rule(**rule, requires_approval=True)])
    assert runtime.resume(lost.run_id).calls[0].status == "pending"
    runtime.approve(lost.id, by="dana")
    assert runtime.resume(lost.run_id).calls[0].status == "ok"
