"""How many round trips the store makes, and what it does when a connection is lost on one of them."""

import asyncio
import math
from functools import partial

import pytest

from sayso import Rule, Runtime, StoreError, tool
from sayso.core.events import Noted, RunStarted
from sayso.core.values import Caller, Tier
from sayso.policy import Limit
from sayso.store import Journal, locks
from sayso.store.audit.verify import verify
from sayso.store.backends import postgres_clock, ticker
from sayso.store.backends.postgres_pool import PooledConnection
from sayso.store.keys import Key
from sayso.store.repositories import meta
from tests.kit import kinds
from tests.postgres import Cluster, require_postgres

pytestmark = pytest.mark.slow
READER = Caller(tiers=(Tier.READER,))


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


@pytest.mark.parametrize("release", [False, True])
@pytest.mark.parametrize("lost", ["request", "reply"])
def test_a_commit_in_one_message_is_stored_once_when_its_connection_is_lost(
    runtime, postgres_cluster, monkeypatch, lost, release
):
    monkeypatch.setattr(postgres_clock, "COMPARE_EVERY", math.inf)
    journal = Journal.start(runtime.store, RunStarted(caller=READER))
    asyncio.run(journal.commit())
    send, pending = PooledConnection.send, [lost]

    def losing(connection, texts):
        if b"COMMIT" in texts and pending:
            if pending.pop() == "reply":
                send(connection, texts)
            with postgres_cluster.connect() as admin:
                admin.execute(f"SELECT pg_terminate_backend({connection.info.backend_pid}, 30000)")
            outsider = asyncio.run(Journal.open(runtime.store, journal.state.id))
            outsider.add(Noted(topic="outside", value=1))
            asyncio.run(outsider.commit())
        return send(connection, texts)

    monkeypatch.setattr(PooledConnection, "send", losing)
    monkeypatch.setattr(Journal, "_locks", lambda *_: [])  # so that the outsider does not queue behind this commit
    journal.add(Noted(topic="once", value=1))
    asyncio.run(journal.commit(release=release))
    if not release:
        journal.add(Noted(topic="next", value=1))
        asyncio.run(journal.commit(release=True))
        assert journal.state.notes == {"once": 1, "outside": 1, "next": 1}
    assert kinds(runtime, journal.state.id)[1:] == ["noted"] * (2 if release else 3)
    assert verify(runtime.store).ok


def test_a_write_keeps_its_outcome_if_a_rule_changes_and_its_connection_goes_stale_while_it_runs(
    open_runtime, postgres_cluster, location, monkeypatch
):
    monkeypatch.setattr(postgres_clock, "COMPARE_EVERY", math.inf)
    monkeypatch.setattr(ticker, "INTERVAL", 3600)

    @tool(severity="mutating-recoverable")
    def pay() -> str:
        """Pay, while much else happens."""
        runtime.admin.set_rule(Rule(source="local", operation="other", deny_when="true"))
        with postgres_cluster.connect() as admin:
            query = "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE datname = %s"
            admin.execute(query, (location.rpartition("/")[2],))
        return "Paid"

    runtime = open_runtime(tools=[pay])
    assert runtime.get_call(runtime.call("pay", role="editor").id).content == "Paid"


@pytest.mark.parametrize("standard_strings", ["on", "off"])
def test_any_text_survives_a_commit_in_one_message(location, messages, standard_strings):
    text = "$$ $q$ it's \\' \\ ; END -- ? %s \0 \1 \n é"
    with Runtime(f"{location}?options=-cstandard_conforming_strings%3D{standard_strings}") as runtime:
        asyncio.run((journal := Journal.start(runtime.store, RunStarted(caller=READER))).commit())
        messages.clear()
        journal.add(Noted(topic=text, value=text, tool=text))
        asyncio.run(journal.commit(release=True))
        assert len(messages) == 1
        noted = runtime.store.events(journal.state.id)[1].event
        assert (noted.value, noted.tool, verify(runtime.store).ok) == (text, text, True)


def test_the_servers_statistics_hold_no_content(monkeypatch):
    """Managed databases load pg_stat_statements, which keeps the whole text of a DO or a NOTIFY."""
    require_postgres()
    monkeypatch.setenv("SAYSO_KEY", Key().text)
    settings = {"shared_preload_libraries": "pg_stat_statements", "pg_stat_statements.track": "all"}

    @tool(severity="mutating-recoverable")
    def look_up(name: str) -> str:
        """Look someone up."""
        return "private result"

    with Cluster(fsync="off", **settings) as cluster, cluster.connect() as admin:
        admin.execute("CREATE EXTENSION pg_stat_statements")
        with Runtime(cluster.create_database(), tools=[look_up]) as runtime:
            call = runtime.call("look_up", {"name": "private name"}, role="editor")
            runtime.store.read(partial(runtime.store.notifier.broadcast_text, texts={call.run_id: ["private text"]}))
        queries = [query for (query,) in admin.execute("SELECT query FROM pg_stat_statements")]
    assert any("INSERT INTO events" in query for query in queries)
    assert [query for query in queries if "private" in query] == []
