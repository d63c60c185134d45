import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from sayso import Runtime, tool
from sayso.cli import execute
from sayso.core.errors import ConfigError, Conflict, StoreError
from sayso.store.audit.verify import verify
from sayso.store.copy import copy
from sayso.store.keys import Key
from sayso.testing import call
from tests.kit import scripted, stored_secrets
from tests.postgres import PASSWORD
from tests.store.migrations import released_server
from tests.store.migrations.kit import restore

pytestmark = pytest.mark.slow

SOURCE = ".sayso/sayso.db"
RULES = [{"source": "local", "operation": "note", "limits": [{"max": 3, "per": "1d"}]}]


@tool(severity="mutating-recoverable")
def note(text: str) -> str:
    """Take a note."""
    return text


@tool(severity="destructive")
def refund(cents: int) -> str:
    """Refund."""
    return f"Refunded {cents}"


@tool(severity="mutating-recoverable")
def send() -> str:
    """Fail after it may have acted."""
    raise TimeoutError


def opened(location=SOURCE):
    return Runtime(location, tools=[note, refund], rules=RULES)


@pytest.fixture
def url(postgres_url, monkeypatch):
    monkeypatch.delenv("SAYSO_KEY")
    return postgres_url


@pytest.fixture
def waiting(url):
    """A store with a bit of everything, and the call that waits in it."""
    with opened() as runtime:
        runtime.admin.set_secret("token", "s3cret-value")
        for user in ("gone", "it's\1\\?", "é😀"):
            runtime.call("note", {"text": user * 150_000 if user == "é😀" else user}, role="editor", user=user)
        runtime.erase("gone")
        runtime.store.rotate_key("admin")
        scripted(runtime, [send], call("send"), "Done", name="clerk").run("Send", user="u1", conversation="c")
        for cents in range(120):
            runtime.call("refund", {"cents": cents})
        return runtime.call("refund", {"cents": 5}, role="operator")


def content(location):
    with opened(location) as runtime, runtime.store.db.snapshot() as sql:
        with closing(sqlite3.connect(SOURCE)) as source:
            tables = [name for (name,) in source.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        return {table: set(sql.execute(f"SELECT * FROM {table}")) for table in tables}


def test_the_copy_is_whole_and_resumes_where_the_source_stopped(url, waiting, monkeypatch):
    copied = copy(SOURCE, url)
    assert copied.report.ok and copied.report.erased_runs == 1 and copied.report.unsealed_events == 0
    assert content(url) == content(SOURCE)
    assert all(copied.rows[table] for table in ("events", "checkpoints", "shares", "writes", "secrets"))
    assert copied.rows == {table: len(rows) for table, rows in content(SOURCE).items() if table != "meta"}

    monkeypatch.setenv("SAYSO_KEY", Path(copied.key_file).read_text())
    with opened(url) as runtime:
        assert stored_secrets(runtime) == {"token": "s3cret-value"}
        assert runtime.call("note", {"text": "a fourth"}, role="editor").status == "limited"
        runtime.approve(waiting.id, by="dana")
        assert runtime.resume(waiting.run_id).output == "Refunded 5"
        runtime.maintain()
        assert verify(runtime.store).ok


def test_an_upgraded_servers_store_is_copied_whole(url, monkeypatch):
    Path(SOURCE).parent.mkdir()
    restore(released_server.FILE, Path(SOURCE), monkeypatch)
    monkeypatch.setenv("SAYSO_KEY", released_server.KEY.text)
    copied = copy(SOURCE, url)
    assert copied.report.ok and content(url) == content(SOURCE)
    assert all(copied.rows[table] for table in ("users", "tokens", "cache", "deliveries", "a2a_tasks", "settings"))


def test_a_target_with_content_is_left_as_it_is(url, waiting, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setenv("SAYSO_KEY", Key().text)
        with opened(url) as runtime:
            runtime.call("note", {"text": "mine"}, role="editor")
    before = content(url)
    with pytest.raises(Conflict, match="holds a store already"):
        copy(SOURCE, url)
    assert content(url) == before


def test_a_target_that_was_only_opened_counts_as_empty(url, waiting, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setenv("SAYSO_KEY", Key().text)
        with opened(url) as runtime:
            assert runtime.runs() == []
    assert copy(SOURCE, url).report.ok


def test_a_source_that_an_idle_process_has_open_is_refused(url, waiting):
    program = "from sayso import Runtime; runtime = Runtime(); print(len(runtime.runs()), flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as user:
        assert user.stdout.readline()
        with pytest.raises(Conflict, match="in use"):
            copy(SOURCE, url)
        user.communicate(b"\n")
    assert copy(SOURCE, url).report.ok


def test_a_copy_that_fails_midway_leaves_nothing(url, waiting, postgres_cluster):
    with closing(sqlite3.connect(SOURCE)) as sql, sql:
        sql.execute("INSERT INTO switches VALUES ('agent', 'tool', 'no number')")
    with pytest.raises(StoreError, match="Nothing was copied"):
        copy(SOURCE, url)
    with postgres_cluster.connect(url) as admin:
        assert admin.execute("SELECT * FROM pg_tables WHERE schemaname = 'public'").fetchall() == []


def test_wrong_places_and_keys_are_named(url, waiting, monkeypatch):
    with pytest.raises(ConfigError, match="no store at"):
        copy("missing.db", url)
    assert not Path("missing.db").exists()
    with pytest.raises(ConfigError, match="postgresql://"):
        copy(SOURCE, "other.db")
    monkeypatch.setenv("SAYSO_KEY", Key().text)
    with pytest.raises(ConfigError, match="unset it"):
        copy(SOURCE, url)


def test_the_command_says_what_to_set_and_shows_no_secret(url, waiting, monkeypatch, capsys):
    monkeypatch.setenv("SAYSO_DATABASE_URL", url)
    assert execute(["store", "copy"]) == 0
    said = capsys.readouterr().out
    key = Path(said.split("$(cat ")[1].split(")")[0]).read_text().strip()
    assert "verifies" in said and PASSWORD not in said and key not in said
    monkeypatch.setenv("SAYSO_KEY", key)
    with opened(url) as runtime:
        assert verify(runtime.store).ok


def test_damage_is_copied_and_reported(url, waiting, capsys):
    with closing(sqlite3.connect(SOURCE)) as sql, sql:
        sql.execute("UPDATE events SET data = '{}' WHERE run = ? AND seq = 2", (waiting.run_id,))
    assert execute(["store", "copy", url, "--from", SOURCE, "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["report"]["problems"] == [
        f"Event 2 of {waiting.run_id} has changed content."
    ]
