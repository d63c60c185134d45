"""Opening a store, and finding things in it."""

import os
import sqlite3
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from sayso import ConfigError, NotFound, Runtime, StoreError
from sayso.store.audit.verify import verify
from sayso.store.migrations import FORMATS
from sayso.store.repositories import meta, usage_stats
from sayso.testing import call
from tests.kit import scripted


def test_processes_that_start_together_make_one_store(open_runtime, location):
    code = f"from sayso import Runtime; Runtime({str(location)!r}).call('nothing')"
    processes = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    report = verify(open_runtime().store)
    assert (report.ok, report.runs, report.unsealed_events) == (True, 4, 0)


def test_a_store_from_a_newer_version_is_refused_untouched(runtime, open_runtime):
    runtime.store.db.write(lambda sql: meta.write(sql, "format", "99"))
    with pytest.raises(StoreError, match=r"format 99.*Upgrade"):
        open_runtime().call("nothing")
    assert runtime.runs() == []


def test_a_later_migration_keeps_what_is_stored(open_runtime, monkeypatch):
    made = open_runtime().call("nothing")
    monkeypatch.setattr("sayso.store.migrations.FORMATS", [*FORMATS, ["ALTER TABLE runs ADD COLUMN more TEXT"]])
    later = open_runtime()
    assert later.get_call(made.id) == made
    assert later.store.db.read(lambda sql: sql.execute("SELECT more FROM runs").fetchall()) == [(None,)]


def test_what_is_no_store_is_refused_untouched():
    Path("notes.txt").write_text("Not a database. " * 20)
    Path("folder").mkdir()
    with sqlite3.connect("app.db") as other:
        other.execute("CREATE TABLE events (name TEXT)")
    other.close()
    before = [Path(name).read_bytes() for name in ("notes.txt", "app.db")]
    for name in ("notes.txt", "folder", "app.db", "notes.txt/below.db"):
        with pytest.raises(StoreError, match=name):
            Runtime(name).call("nothing")
    assert [Path(name).read_bytes() for name in ("notes.txt", "app.db")] == before
    for name in (":memory:", "mysql://host/db"):
        with pytest.raises(ConfigError):
            Runtime(name)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_uses_the_parents_runtime(open_runtime, shop):
    runtime = open_runtime(tools=[shop])
    runtime.call("get_order", {"order": "parent"})
    if (pid := os.fork()) == 0:
        os._exit(runtime.call("get_order", {"order": "child"}).status != "ok")
    assert os.waitpid(pid, 0)[1] == 0
    runtime.call("get_order", {"order": "parent"})
    assert len(runtime.runs()) == 3 and verify(runtime.store).ok


@pytest.fixture
def busy(open_runtime, shop):
    runtime = open_runtime(tools=[shop])
    for n in range(12):
        turn = [
            call("get_order", order="A"),
            call("refund", order="A", cents=1) if n % 3 else call("add_note", text="a"),
        ]
        scripted(runtime, [shop], turn, "Done", name=f"a{n % 2}", role="operator" if n < 8 else "reader").run(
            "Go", user=f"u{n % 4}"
        )
    runtime.admin.set_secret("name", "value")
    return runtime


FILTERS = [
    {"agent": "a1"},
    {"user": "u2"},
    {"tool": "local.refund"},
    {"status": "pending"},
    {"status": "ok"},
    {"status": "denied", "agent": "a0"},
    {"status": "ok", "user": "u1"},
    {"tool": "local.add_note", "user": "u0"},
]


@pytest.mark.parametrize("wanted", FILTERS, ids=str)
def test_filters_and_pages_agree_with_looking_at_everything(busy, wanted):
    everything = busy.calls(limit=100)
    calls = [each for each in everything if all(getattr(each, key) == value for key, value in wanted.items())]
    assert len(everything) == 24 and calls
    for listing, expected in (
        (busy.calls, [c.id for c in calls]),
        (busy.runs, list(dict.fromkeys(c.run_id for c in calls))),
    ):
        found = []
        while page := listing(**wanted, limit=2, before=found[-1] if found else None):
            found += [each.id for each in page]
        assert found == expected == sorted(expected, reverse=True)


def test_runs_by_status_time_and_kind(busy):
    assert [len(busy.runs(status=status)) for status in ("Paused", "completed", "cancelled")] == [5, 7, 0]
    assert len(busy.runs(status="paused", tool="local.get_order")) == 5
    middle = busy.runs()[5].started_at
    assert busy.runs(since=middle - timedelta(milliseconds=1))[:6] == busy.runs()[:6]
    assert busy.runs(until=datetime(2020, 1, 1, tzinfo=UTC)) == busy.calls(since=datetime(2100, 1, 1)) == []
    assert len(busy.runs(changes=True)) == 1
    with pytest.raises(ConfigError, match="paused"):
        busy.runs(status="pasued")
    with pytest.raises(NotFound):
        busy.get_run("run_none")


def test_totals_are_the_same_before_and_after_sealing(busy):
    def totals():
        found = {}
        for usage in busy.store.db.read(usage_stats.all_time):
            found[usage.name, usage.measure] = found.get((usage.name, usage.measure), 0) + usage.count
        return found

    before = totals()
    busy.store.seal()
    assert totals() == before and before["local.get_order", "ok"] == 12
    busy.reject(busy.calls(status="pending")[0].id, by="dana")
    busy.store.seal()
    assert totals() == before | {("local.refund", "rejected"): 1}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_childs_writes_outlast_its_parents_close(open_runtime, shop):
    runtime, (waits, closed) = open_runtime(tools=[shop]), os.pipe()
    runtime.call("get_order", {"order": "parent"})
    opened, says = os.pipe()
    if (pid := os.fork()) == 0:
        runtime.call("get_order", {"order": "before"})
        os.write(says, b".")
        os.read(waits, 1)
        os._exit(runtime.call("get_order", {"order": "after"}).status != "ok")
    os.read(opened, 1)
    runtime.close()
    os.write(closed, b".")
    assert os.waitpid(pid, 0)[1] == 0
    assert [each.arguments["order"] for each in open_runtime().calls()] == ["after", "before", "parent"]


def test_filters_take_what_the_command_line_does(busy):
    assert busy.calls(tool="refund", since="1h") == busy.calls(tool="local.refund") != []
    assert busy.runs(until="1h") == []
    with pytest.raises(TypeError, match="'usr'"):
        busy.runs(usr="u1")
