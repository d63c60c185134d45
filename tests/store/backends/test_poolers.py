"""The store behind a real PgBouncer."""

import os
import shutil
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager

import pytest

from sayso import Runtime, StoreError, tool
from sayso.store import Store
from sayso.store.backends import poolers
from sayso.store.backends.locations import driver_for
from tests.postgres import PASSWORD, free_port

psycopg = pytest.importorskip("psycopg", reason="the postgres extra is not installed")
PGBOUNCER = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not PGBOUNCER, reason="PgBouncer is not installed")]


@contextmanager
def pgbouncer(cluster, url, **settings):
    """Gives the URL of the same database through the pooler."""
    port = free_port()
    (users := cluster.folder / "users.txt").write_text(f'"sayso" "{PASSWORD}"\n')
    settings |= {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": "", "auth_file": users}
    lines = ["[databases]", f"* = host=127.0.0.1 port={cluster.port}", "[pgbouncer]", "auth_type = scram-sha-256"]
    lines += [f"{key} = {value}" for key, value in settings.items()]
    (config := cluster.folder / "pgbouncer.ini").write_text("\n".join(lines))
    user = ["--user=nobody"] if os.geteuid() == 0 else []
    pooled = url.replace(f":{cluster.port}/", f":{port}/")
    with subprocess.Popen([PGBOUNCER, "--quiet", *user, config]) as process:
        try:
            while True:
                try:
                    cluster.connect(pooled).close()
                    break
                except psycopg.OperationalError:
                    assert process.poll() is None, "PgBouncer did not start"
                    time.sleep(0.02)
            yield pooled
        finally:
            process.kill()


@pytest.fixture
def pooled(postgres_cluster, postgres_url):
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(pgbouncer(postgres_cluster, postgres_url, **settings))


@tool(severity="read-only")
def ping() -> str:
    """Answers."""
    return "pong"


def test_session_mode_works(pooled):
    with Runtime(pooled(pool_mode="session"), tools=[ping]) as runtime:
        assert runtime.get_call(runtime.call("ping").id).content == "pong"


@pytest.mark.parametrize("mode", ["transaction", "statement"])
def test_other_modes_are_refused_and_left_as_they_were(pooled, postgres_cluster, monkeypatch, mode):
    monkeypatch.setattr(poolers, "NOTICE_SECONDS", 0.2)
    url = pooled(pool_mode=mode, default_pool_size=1)
    with closing(Store(driver_for(url))) as store, pytest.raises(StoreError, match="pool_mode = session"):
        store.db.read(lambda sql: None)
    with postgres_cluster.connect(url) as other:
        assert other.execute("SHOW enable_seqscan").fetchone() == ("on",)
        assert other.execute("SELECT * FROM pg_tables WHERE schemaname = 'public'").fetchall() == []


@pytest.mark.parametrize(("default", "expected"), [("off", "on"), ("on", "on"), ("remote_apply", "remote_apply")])
def test_a_setting_that_another_client_leaves_behind_weakens_no_commit(
    pooled, postgres_cluster, postgres_url, monkeypatch, default, expected
):
    """As when the pooler's mode is changed under a process that has passed the check."""
    monkeypatch.setattr("sayso.store.backends.postgres_pool.require_own_session", lambda *_: None)
    with postgres_cluster.connect() as admin:
        admin.execute(f"ALTER DATABASE {postgres_url.rpartition('/')[2]} SET synchronous_commit = {default}")
    url = pooled(pool_mode="transaction")
    with closing(Store(driver_for(url))) as store, postgres_cluster.connect(url) as worker:
        store.db.read(lambda sql: None)
        [(session,)] = worker.execute("SELECT pg_backend_pid() FROM set_config('synchronous_commit', 'off', false)")
        with store.db.transaction() as sql:
            found = sql.execute("SELECT pg_backend_pid(), current_setting('synchronous_commit')").fetchone()
        assert found == (session, expected)
