"""How many round trips the store makes, and what it does when a connection is lost on one of them."""

import asyncio
import math
from functools import partial

import pytest

from sayso import Rule, Runtime, StoreError
from sayso.core.events import Noted, RunStarted
from sayso.policy import Limit
from sayso.store import Journal, locks
from sayso.store.backends import postgres_clock, ticker
from sayso.store.backends.postgres_pool import PooledConnection
from sayso.store.repositories import meta
from tests.kit import kinds

pytestmark = pytest.mark.slow


@pytest.fixture
def location(postgres_url):
    return postgres_url


@pytest.fixture
def messages(monkeypatch):
    """All that is sent to the server, with nothing sent by the clock."""
    sent, send = [], PooledConnection.send
    monkeypatch.setattr(ticker, "INTERVAL", 3600)
    monkeypatch.setattr(PooledConnection, "send", lambda self, texts: sent.append(texts) or send(self, texts))
    return sent


@pytest.mark.parametrize("key", [None, "once"])
def test_a_limited_write_starts_in_two_round_trips_and_ends_in_one(location, shop, messages, key):
    limits = [Limit(max=9, per="1h", by="user"), Limit(max=99, per="1d", by="all", sum="size(args.text)")]
    with Runtime(location, tools=[shop], rules=[Rule(source="local", operation="add_note", limits=limits)]) as runtime:
        runtime.call("add_note", {"text": "first"}, role="editor", user="ada")
        messages.clear()
        assert runtime.call("add_note", {"text": "next"}, role="editor", user="bob", key=key).status == "ok"
        ends = [(b"BEGIN" in texts[0], b"COMMIT" in texts) for texts in messages]
    reads = [(False, False)] * (2 if key else 1)  # the configuration's revision, and the key's run
    assert ends == [*reads, (True, False), (False, True), (True, True)]


def test_a_checkpoint_takes_no_more_round_trips_for_more_calls(open_runtime, shop, messages):
    runtime, trips = open_runtime(tools=[shop]), []
    for count in (1, 8):
        waiting = [runtime.call("refund", {"order": f"{count} {n}", "cents": 1}, role="operator") for n in range(count)]
        runtime.store.seal()
        for call in waiting:
            runtime.reject(call.id, by="dana")
        messages.clear()
        runtime.store.seal()
        trips.append(len(messages))
    assert trips[0] == trips[1]


def test_a_prefetched_answer_is_not_used_after_a_write_to_its_table_or_a_lock(runtime, messages):
    query = "SELECT value FROM meta WHERE name = 'probe'"

    def work(tx):
        tx.prefetch(query)
        tx.execute("DELETE FROM counters").rowcount  # noqa: B018
        sent = len(messages)
        assert (tx.execute(query).fetchall(), len(messages)) == ([], sent)
        meta.write(tx, "probe", "written")
        assert tx.execute(query).fetchall() == [("written",)]
        tx.prefetch("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()")
        tx.lock(locks.named("test", "late"))
        return tx.execute("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()")

    assert runtime.store.write(lambda tx: work(tx).fetchall(), locks=[]) == [(2,)]


def test_a_failed_transaction_stays_failed_even_if_its_work_catches_the_error(runtime):
    def work(tx):
        meta.write(tx, "before", "x")
        with pytest.raises(Exception, match="division by zero"):
            tx.execute("SELECT 1 / 0").fetchall()
        meta.write(tx, "after", "x")

    with pytest.raises(StoreError, match="division by zero"):
        runtime.store.write(work, locks=[])
    assert [runtime.store.read(partial(meta.read, name=name)) for name in ("before", "after")] == ["", ""]


@pytest.mark.parametrize("lost", ["request", "reply"])
def test_a_commit_in_one_message_is_stored_once_when_its_connection_is_lost(
    runtime, postgres_cluster, monkeypatch, lost
):
    monkeypatch.setattr(postgres_clock, "COMPARE_EVERY", math.inf)
    journal = Journal.start(runtime.store, RunStarted())
    asyncio.run(journal.commit())
    send, pending = PooledConnection.send, [lost]

    def losing(connection, texts):
        if b"COMMIT" in texts and pending:
            if pending.pop() == "reply":
                send(connection, texts)
            with postgres_cluster.connect() as admin:
                admin.execute(f"SELECT pg_terminate_backend({connection.info.backend_pid}, 30000)")
        return send(connection, texts)

    monkeypatch.setattr(PooledConnection, "send", losing)
    journal.add(Noted(topic="once", value="$$ it's \\ text; END"))
    if lost == "reply":
        with pytest.raises(StoreError, match="lost during a commit"):
            asyncio.run(journal.commit(release=True))
    else:
        asyncio.run(journal.commit(release=True))
    assert kinds(runtime, journal.state.id)[1:] == ["noted"]
    assert runtime.store.state(journal.state.id).notes == {"once": "$$ it's \\ text; END"}
