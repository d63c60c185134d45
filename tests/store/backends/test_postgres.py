"""What is particular to PostgreSQL. The rest of the store's tests run on both databases."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sayso import Runtime, tool
from sayso.core.errors import ConfigError, StoreError
from sayso.store import Store
from sayso.store.audit.verify import verify
from sayso.store.backends.locations import driver_for
from sayso.store.repositories import meta
from tests.postgres import PASSWORD, free_port

pytestmark = pytest.mark.slow


@tool(severity="mutating-recoverable")
def echo(text: str) -> str:
    """Say the text again."""
    return text


@pytest.fixture
def url(postgres_url):
    return postgres_url


@pytest.fixture
def cluster(postgres_cluster):
    return postgres_cluster


@pytest.fixture
def store(url):
    with closing(Store(driver_for(url))) as store:
        yield store


def one(sql, query, *parameters):
    return sql.execute(query, parameters).fetchone()[0]


def test_any_text_is_stored_as_it_is_and_in_order(store):
    nasty = st.text(st.sampled_from("\0\1\2'\\?%;$-\né😀a"), max_size=6) | st.text(max_size=6)

    @settings(max_examples=60)
    @given(st.sets(nasty, max_size=8), st.binary(max_size=8), st.integers(-(2**62), 2**62))
    def check(names, data, number):
        with store.db.transaction() as sql:
            sql.execute("DELETE FROM counters")
            sql.executemany("INSERT INTO counters VALUES (?, ?)", [(name, name) for name in names])
            assert sql.execute("SELECT ?, 0-?, ?", (data, number, None)).fetchall() == [(data, -number, None)]
        rows = store.db.read(lambda sql: sql.execute("SELECT name, total FROM counters ORDER BY name").fetchall())
        assert rows == [(name, name) for name in sorted(names)]

    check()


def test_a_nul_in_a_call_or_a_filter_is_only_text(url):
    with Runtime(url, tools=[echo]) as runtime:
        call = runtime.call("echo", {"text": "a\0b"}, role="editor", user="a")
        assert runtime.get_call(call.id).content == "a\0b"
        assert (len(runtime.calls(user="a")), runtime.calls(user="a\0")) == (1, [])
        assert verify(runtime.store).ok


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://me:hunter2@127.0.0.1:{port}/db",
        "postgresql://me@127.0.0.1:{port}/db?password=hunter2",
        "postgresql://me:x@hunter2@127.0.0.1:{port}/db",
        "postgresql://me:hunter2/x@127.0.0.1:{port}/db",
        "postgresql://me:hunter2%zz@127.0.0.1:{port}/db",
        "postgresql://me:hunter2@127.0.0.1:{port}/db?no_such_option=1",
        "postgresql://me:hunter2@[::1:{port}/db",
    ],
)
def test_no_error_shows_the_password(template):
    with pytest.raises((ConfigError, StoreError)) as raised:
        Store(driver_for(template.format(port=free_port()))).db.read(lambda sql: None)
    error = raised.value
    while error:
        assert "hunter2" not in str(error)
        error = error.__cause__ or error.__context__


def test_a_wrong_password_is_named_and_not_shown(url):
    with pytest.raises(StoreError, match="password authentication failed") as raised:
        Store(driver_for(url.replace(PASSWORD, "hunter2"))).db.read(lambda sql: None)
    assert "hunter2" not in str(raised.value)


def test_the_servers_defaults_do_not_weaken_a_commit(url, cluster):
    with cluster.connect() as admin:
        for setting in ("synchronous_commit = off", "default_transaction_isolation = 'repeatable read'"):
            admin.execute(f"ALTER DATABASE {url.rpartition('/')[2]} SET {setting}")
    with closing(Store(driver_for(url))) as store, store.db.transaction() as sql:
        assert one(sql, "SHOW synchronous_commit") == "on"
        assert one(sql, "SHOW transaction_isolation") == "read committed"


def test_a_database_that_cannot_hold_all_text_is_refused(url, cluster):
    with pytest.raises(StoreError, match="LATIN1"):
        Store(driver_for(cluster.create_database("ENCODING 'LATIN1' TEMPLATE template0"))).db.read(lambda sql: None)


def test_without_a_key_nothing_is_created(url, cluster, monkeypatch):
    monkeypatch.delenv("SAYSO_KEY")
    with pytest.raises(ConfigError, match="SAYSO_KEY"):
        Store(driver_for(url)).db.read(lambda sql: None)
    with cluster.connect(url) as admin:
        assert admin.execute("SELECT * FROM pg_tables WHERE schemaname = 'public'").fetchall() == []


def test_a_newer_store_is_refused_untouched(store, url):
    store.db.write(lambda sql: meta.write(sql, "format", "999"))
    with pytest.raises(StoreError, match="Upgrade Sayso"):
        Store(driver_for(url)).db.read(lambda sql: None)
    assert store.db.read(lambda sql: meta.read(sql, "format")) == "999"


def test_stores_that_start_together_migrate_once_and_take_turns(url):
    together = threading.Barrier(6)

    def add_one(sql):
        meta.write(sql, "count", str(int(meta.read(sql, "count") or 0) + 1))

    def count(_):
        with closing(Store(driver_for(url))) as store:
            together.wait()
            for _ in range(20):
                store.db.write(add_one)
            together.wait()
            return store.db.read(lambda sql: (meta.read(sql, "id"), meta.read(sql, "count")))

    with ThreadPoolExecutor(6) as threads:
        ((_, total),) = set(threads.map(count, range(6)))
    assert total == "120"


def test_a_refused_job_is_undone_though_its_statements_were_held_back(store):
    def refused(sql):
        meta.write(sql, "refused", "x")
        raise ConfigError("no")

    with pytest.raises(ConfigError):
        store.db.write(refused)
    with pytest.raises(StoreError, match="duplicate key"), store.db.transaction() as sql:
        sql.executemany("INSERT INTO meta VALUES (?, 'x')", [("refused",), ("refused",)])
    assert store.db.read(lambda sql: meta.read(sql, "refused")) == ""


def test_connections_are_bounded_and_nested_reads_get_one(store):
    def nested(_):
        with store.db.snapshot() as sql:
            sql.execute("SELECT pg_sleep(0.02)").fetchall()
            return store.db.read(
                lambda sql: one(sql, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()")
            )

    with ThreadPoolExecutor(40) as threads:
        assert 1 < max(threads.map(nested, range(80))) <= 9  # the pool may open one too many


def test_a_frozen_writer_loses_the_lock_and_its_write(store, url):
    program = """
import os, signal, sys
from sayso.store import Store
from sayso.store.repositories import meta
from sayso.store.backends.locations import driver_for
with Store(driver_for(sys.argv[1])).db.transaction() as sql:
    meta.write(sql, "writer", "frozen")
    meta.read(sql, "writer")
    os.kill(os.getpid(), signal.SIGSTOP)
"""
    with subprocess.Popen([sys.executable, "-c", program, url], stderr=subprocess.PIPE, text=True) as frozen:
        try:
            os.waitpid(frozen.pid, os.WUNTRACED)
            store.db.write(lambda sql: meta.write(sql, "writer", "living"))
        finally:
            frozen.send_signal(signal.SIGCONT)
        assert "StoreError" in frozen.stderr.read()
    assert store.db.read(lambda sql: meta.read(sql, "writer")) == "living"


def test_a_call_keeps_its_outcome_through_a_restart(url, cluster):
    starting = threading.Timer(0.3, cluster.start)

    @tool(severity="mutating-recoverable")
    def pull_plug() -> str:
        """Stop the database."""
        cluster.stop(crash=True)
        starting.start()
        return "done"

    with Runtime(url, tools=[echo, pull_plug]) as runtime:
        call = runtime.call("pull_plug", role="editor")
        starting.join()
        assert runtime.get_call(call.id).content == "done"
        cluster.restart()  # every idle connection is now stale
        assert runtime.call("echo", {"text": "again"}, role="editor").status == "ok"


def test_a_server_that_stays_away_is_an_error(store, cluster, monkeypatch):
    monkeypatch.setattr("sayso.store.backends.postgres_pool.RESTART_WAIT", 0.2)
    store.db.read(store.key)
    cluster.stop()
    try:
        with pytest.raises(StoreError, match="cannot be written"):
            store.db.write(lambda sql: None)
    finally:
        cluster.start()
    store.db.write(lambda sql: None)


async def test_news_and_text_reach_another_process_also_after_a_restart(store, url, cluster):
    text, heard = "\0é😀\"'\\" * 1000 + "a" * 5000, asyncio.Queue()

    async def woken(watch):
        await asyncio.wait_for(watch._changed.wait(), 30)  # `wait` would return without news too
        watch._changed.clear()

    with closing(Store(driver_for(url))) as other, store.notifier.watch("run_1") as watch:
        await woken(watch)  # as it begins to listen
        cluster.restart()
        await woken(watch)  # and again
        await other.db.awrite(lambda sql: other.touch(sql, "run_1"))
        await woken(watch)
        with store.notifier.subscribe_to_text("run_1", heard.put_nowait):
            other.db.read(lambda sql: other.notifier.broadcast_text(sql, {"run_2": ["not mine"], "run_1": list(text)}))
            got = ""
            while len(got) < len(text):
                got += await asyncio.wait_for(heard.get(), 30)
        assert got == text


def test_a_forked_child_leaves_its_parents_connections_alone(store):
    backend = store.db.read(lambda sql: one(sql, "SELECT pg_backend_pid()"))
    if not (child := os.fork()):
        try:
            own = store.db.read(lambda sql: one(sql, "SELECT pg_backend_pid()"))
            store.close()
            os._exit(own == backend)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert store.db.read(lambda sql: one(sql, "SELECT pg_backend_pid()")) == backend
