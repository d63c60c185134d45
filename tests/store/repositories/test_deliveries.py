"""What the webhook has been told."""

from sayso.store.repositories import deliveries
from sayso.store.repositories.deliveries import DueCall
from tests.store.repositories.kit import race


def test_of_two_servers_that_claim_a_call_one_wins(open_runtime):
    assert race(open_runtime, lambda tx, seq: deliveries.claim(tx, DueCall("call", seq), 60)) == [[False, True]] * 15


def test_attempts_are_counted_until_one_succeeds(open_runtime):
    assert race(open_runtime, lambda tx, number: deliveries.begin_attempt(tx, f"msg_{number}")) == [[1, 2]] * 15
    store = open_runtime().store
    store.write(lambda tx: deliveries.record_success(tx, DueCall("call", 1), "msg_0"))
    assert store.write(lambda tx: [deliveries.begin_attempt(tx, each) for each in ("msg_0", "msg_1")]) == [None, 3]
