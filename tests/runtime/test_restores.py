"""A write that may have run before a restore is matched as any other is, although only the log describes it."""

import shutil
from datetime import datetime
from decimal import Decimal
from typing import Annotated
from uuid import uuid4

import pytest
from pydantic import AfterValidator, BaseModel, Field

from sayso import Forbidden, Rule, Runtime, tool


class Payment(BaseModel):
    amount: Decimal
    due: datetime
    fee: Annotated[int, AfterValidator(lambda euros: euros * 100)] = 0
    reference: str = Field(default_factory=lambda: uuid4().hex)


@tool(severity="mutating-recoverable")
def pay(payment: Payment) -> str:
    """Pay."""
    return "Paid"


@tool(severity="mutating-recoverable", name="pay")
def pay_in_cents(cents: int) -> str:
    """Pay."""
    return "Paid"


FIRST = {"amount": "2.50", "due": "2030-01-01T12:00:00Z", "fee": 1}


@pytest.fixture
def lost():
    """The id of an approved call that the restored store `live/store.db` does not know the outcome of."""
    rule = Rule(source="local", operation="pay", requires_approval=True)
    with Runtime("live/store.db", tools=[pay], rules=[rule]) as runtime:
        waiting = runtime.call("pay", {"payment": FIRST}, role="editor", user="ana")
        runtime.approve(waiting.id, by="dana")
    shutil.copy("live/store.db", "backup.db")
    with Runtime("live/store.db", tools=[pay], rules=[rule]) as runtime:
        assert runtime.resume(waiting.run_id).output == "Paid"
    shutil.copy("backup.db", "live/store.db")
    with Runtime("live/store.db") as runtime:
        assert runtime.admin.acknowledge_restore().unknown_calls == [waiting.id]
    return waiting.id


@pytest.mark.parametrize(
    ("changes", "user", "is_held"),
    [
        ({}, "ana", True),
        ({"amount": "2.5", "due": "2030-01-01T13:00:00+01:00"}, "ana", True),
        ({"amount": "2.51"}, "ana", False),
        ({}, "ben", False),
    ],
)
def test_an_equal_call_is_held_in_any_spelling_and_with_a_generated_default(lost, changes, user, is_held):
    with Runtime("live/store.db", tools=[pay]) as runtime:
        call = runtime.call("pay", {"payment": FIRST | changes}, role="editor", user=user)
    assert (call.status, call.earlier_attempt) == (("pending", lost) if is_held else ("ok", None))


def test_if_the_tool_no_longer_reads_the_old_arguments_all_that_users_calls_are_held(lost):
    with Runtime("live/store.db", tools=[pay_in_cents]) as runtime:
        calls = [runtime.call("pay", {"cents": 250}, role="editor", user=user) for user in ("ana", "ben")]
    assert [(call.status, call.earlier_attempt) for call in calls] == [("pending", lost), ("ok", None)]


def test_nothing_is_approved_until_a_restore_is_acknowledged(shop):
    with Runtime("live/store.db", tools=[shop]) as runtime:
        waiting = runtime.call("refund", {"order": "A", "cents": 1}, role="operator")
    shutil.copy("live/store.db", "backup.db")
    with Runtime("live/store.db", tools=[shop]) as runtime:
        runtime.approve(waiting.id, by="dana")
        runtime.resume(waiting.run_id)
    shutil.copy("backup.db", "live/store.db")
    with Runtime("live/store.db", tools=[shop]) as runtime, pytest.raises(Forbidden, match="was restored"):
        runtime.approve(waiting.id, by="dana")


def test_if_the_tool_now_reads_the_old_arguments_otherwise_all_that_users_calls_are_held(lost):
    @tool(severity="mutating-recoverable", name="pay")
    def pay_with_note(payment: Payment, note: str = "") -> None:
        """Pay."""

    with Runtime("live/store.db", tools=[pay_with_note]) as runtime:
        call = runtime.call("pay", {"payment": FIRST, "note": "Rent"}, role="editor", user="ana")
    assert (call.status, call.earlier_attempt) == ("pending", lost)
