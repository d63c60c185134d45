"""What the first release knew of owners, conversations and uncertain writes holds after the migration.

`released_conversations.py` made the store, and says what happened to each user.
"""

import pytest

from sayso import Rule
from sayso.core.messages import UserMessage
from sayso.services import tokens
from sayso.services.gateway import dispatcher
from sayso.services.gateway.client import GatewayClient
from sayso.store.audit import erasure
from sayso.store.audit.verify import verify
from sayso.testing import call
from tests.server.accounts import admin
from tests.server.gateway.kit import taint_of
from tests.store.migrations.kit import restore
from tests.store.migrations.released_conversations import FILE, KEY, Office


class UpgradedOffice(Office):
    def dispatch(self, token, user, tool, arguments):
        client = GatewayClient(self.agents[None], admin(self.runtime, "a client"), token, user)
        return dispatcher.CallDispatcher(self.runtime).call(dispatcher.GatewayRequest(client, tool, arguments))


@pytest.fixture
def office(location, monkeypatch):
    """The application, upgraded a minute after the release stopped. The log verifies before and after each test."""
    restore(FILE, location, monkeypatch)
    monkeypatch.setattr(dispatcher, "WAIT_SECONDS", 0)
    monkeypatch.setenv("SAYSO_KEY", KEY.text)
    office = UpgradedOffice(location)
    with office.runtime as runtime:
        assert verify(runtime.store).problems == []
        yield office
        runtime.store.seal()
        assert verify(runtime.store).problems == []


def first_call(office, user, owner=None):
    return [each for each in office.runtime.calls(user=user) if each.owner == owner][-1]


def paying(office, owner, user, conversation, cents, **more):
    return office.chat(owner, user, conversation, call("pay", cents=cents, **more)).calls[0]


def test_each_owner_keeps_their_runs_history_and_taint(office):
    assert [len(office.runtime.runs(user="reader", owner=owner)) for owner in ("acme", "globex")] == [3, 1]
    for owner, history, status in [("acme", ["First", "Second", "Third"], "pending"), ("globex", ["First"], "ok")]:
        assert paying(office, owner, "reader", "c", 1).status == status
        messages = office.agents[owner].model.requests[0].messages
        said = [message.text for message in messages if isinstance(message, UserMessage)]
        assert said == [*(f"{turn} at {owner}" for turn in history), "Go"]
    assert paying(office, "acme", "reader", "another", 1).status == "ok"


def test_a_write_that_may_have_acted_holds_later_calls_until_it_is_settled(office):
    for user, status in [("uncertain", "failed"), ("unknown", "unknown"), ("running", "running")]:
        first = first_call(office, user, "acme")
        assert (first.status, first.uncertain) == (status, user == "uncertain")
        equal = paying(office, "acme", user, "another", "40", currency="EUR")
        other = paying(office, "acme", user, "c", 1)
        assert [(each.status, each.earlier_attempt) for each in (equal, other)] == [("pending", first.id)] * 2
        assert office.bank.done == []
        office.runtime.resolve(first.id, happened=True, by="dana")
        assert paying(office, "acme", user, "a third", 61).status == "limited"
        assert paying(office, "acme", user, "a fourth", 40).status == "ok"
        office.bank.done.clear()


def test_limits_keep_their_counts_and_owners_are_apart(office):
    assert [paying(office, "acme", "paid", "c", cents).status for cents in (41, 40)] == ["limited", "ok"]
    assert [paying(office, "globex", "uncertain", "c", cents).status for cents in (40, 60)] == ["ok", "ok"]


@pytest.mark.parametrize("amount", ["2.50", "2.5", 2.5])
def test_a_decimal_equals_itself_in_any_spelling(office, amount):
    again = office.chat("acme", "tipper", "another", call("tip", amount=amount)).calls[0]
    assert (again.status, again.earlier_attempt) == ("pending", first_call(office, "tipper", "acme").id)
    assert office.chat("acme", "tipper", "a third", call("tip", amount="2.51")).calls[0].status == "ok"


def test_an_idempotent_write_keeps_its_key(office):
    office.chat("acme", "booker", "another", call("book", seat="7A"))
    assert office.bank.done == [first_call(office, "booker", "acme").id]


@pytest.mark.parametrize("owner", [None, "acme"])
def test_a_frameworks_threads_keep_their_taint_uncertain_writes_and_waiting_calls(office, owner):
    assert office.framework(owner, "thread-reader", f"tainted at {owner}", "pay", cents=1).waiting
    for thread, cents in [(f"doubted at {owner}", 1), ("another", 10)]:
        (held,) = office.framework(owner, "thread-uncertain", thread, "pay", cents=cents).waiting
        assert office.runtime.get_call(held).earlier_attempt == first_call(office, "thread-uncertain", owner).id
    office.runtime.approve((waiting := first_call(office, "thread-pending", owner)).id, by="dana")
    assert office.framework(owner, None, f"waiting at {owner}", "refund", cents=5).told == "Done"
    assert office.bank.done == [waiting.id]
    assert office.framework("globex", "thread-reader", f"tainted at {owner}", "pay", cents=1).told == "Done"


def test_a_frameworks_waiting_call_still_bears_on_its_thread(office):
    office.runtime.approve((waiting := first_call(office, "thread-pending")).id, by="dana")
    office.runtime.admin.set_rule(Rule(source="local", operation="refund", untrusted=True))
    assert office.framework(None, None, "waiting at None", "refund", cents=5).told == "Done"
    assert office.framework(None, waiting.user, "waiting at None", "pay", cents=1).waiting


def test_a_gateway_token_keeps_its_taint(office):
    store = office.runtime.store
    assert taint_of(store, "marked") and not taint_of(store, "plain")
    assert office.gateway("marked", "gateway-reader", "pay", cents=1).status == "pending"
    tokens.reset_taint(office.runtime, admin(office.runtime, "dana"), "marked")
    assert office.gateway("marked", "gateway-reader", "pay", cents=2).status == "ok"


def test_a_gateway_request_finds_its_waiting_call(office):
    pending, approved = first_call(office, "gateway-pending"), first_call(office, "gateway-approved")
    found = office.gateway("plain", "gateway-pending", "refund", cents=5)
    assert (found.id, found.status) == (pending.id, "pending")
    office.runtime.approve(pending.id, by="dana")
    for waiting in [pending, approved] * 2:
        found = office.gateway("plain", waiting.user, "refund", cents=5)
        assert (found.id, found.status) == (waiting.id, "ok")
    assert office.bank.done == [pending.id, approved.id]


def test_the_gateways_uncertain_writes_hold_later_calls(office):
    assert office.gateway("plain", "gateway-unknown", "pay", cents=10).id == first_call(office, "gateway-unknown").id
    for user in ("gateway-uncertain", "gateway-unknown"):
        for token, cents in [("plain", 1), ("another", 10)]:
            held = office.gateway(token, user, "pay", cents=cents)
            assert (held.status, held.earlier_attempt) == ("pending", first_call(office, user).id)
    assert office.bank.done == []


def tables_that_name(runtime, text):
    def search(tx):
        tables = ("runs", "events", "conversations", "writes", "cache", "counters", "period_totals")
        return [table for table in tables if text in str(tx.execute(f"SELECT * FROM {table}").fetchall())]

    return runtime.store.read(search)


@pytest.mark.parametrize("how", ["by name", "by age"])
def test_an_erasure_removes_a_gateway_users_name_and_keeps_the_taint(office, how):
    runtime = office.runtime
    assert "conversations" in tables_that_name(runtime, "gateway-reader")
    if how == "by name":
        runtime.erase("gateway-reader")
    else:
        erasure.erase_older(runtime.store, 1, "dana")
    assert tables_that_name(runtime, "gateway-reader") == []
    assert taint_of(runtime.store, "marked")
