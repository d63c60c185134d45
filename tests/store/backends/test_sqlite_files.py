"""The embedded store outlasts a tool that reads its files, and stops when they are gone."""

import fcntl
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from sayso import Runtime, StoreError
from sayso.store.audit.verify import verify
from sayso.store.backends import sqlite_files, sqlite_locks
from sayso.store.repositories import meta

STORE = "data/store.db"


@pytest.fixture(params=["descriptor locks", "keeper process"])
def runtime(request, shop, monkeypatch):
    if request.param == "keeper process":
        monkeypatch.delattr(fcntl, "F_OFD_SETLKW", raising=False)
    with Runtime(STORE, tools=[shop]) as runtime:
        note(runtime)
        yield runtime


def note(runtime, text="a"):
    return runtime.call("add_note", {"text": text}, role="editor")


def read_folder():
    """What a tool that searches the project does. Each `close` drops this process's POSIX locks on that file."""
    for file in Path("data").iterdir():
        file.read_bytes()


def elsewhere(code):
    """Runs code in another process, which has the store as `store`. Returns the error, if there is one."""
    start = (
        "from sayso.store import Store; from sayso.store.backends import sqlite\n"
        "from sayso.store.backends.locations import driver_for\n"
        f"from sayso.store.repositories import meta; sqlite.LOCK_WAIT = 0.2; store = Store(driver_for({STORE!r}))\n"
    )
    return subprocess.run([sys.executable, "-c", start + code], capture_output=True, text=True).stderr


def test_another_program_leaves_the_live_log_alone(runtime):
    read_folder()
    index = Path(f"{STORE}-shm").read_bytes()[:96]
    code = f"import sqlite3; c = sqlite3.connect({STORE!r}); c.execute('SELECT * FROM runs').fetchall(); c.close()"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert Path(f"{STORE}-shm").read_bytes()[:96] == index, "the index was built again under this process"
    assert note(runtime).status == "ok"
    runtime.close()
    assert sorted(file.name for file in Path("data").iterdir()) == ["store.db", "store.db-lock"]
    assert len(runtime.calls(status="ok")) == 2 and verify(runtime.store).ok


def test_a_writer_stays_the_only_one(runtime):
    with runtime.store.db.transaction() as sql:
        meta.write(sql, "test", "ours")
        read_folder()
        assert "database is locked" in elsewhere("store.db.write(lambda sql: meta.write(sql, 'test', 'theirs'))")
    assert runtime.store.db.read(lambda sql: meta.read(sql, "test")) == "ours"


def test_a_reader_keeps_its_moment_while_another_process_fills_the_log(runtime):
    runtime.store.db.write(lambda sql: meta.write(sql, "test", "old" * 2_000_000))
    with runtime.store.db.snapshot() as sql:
        meta.read(sql, "id")
        sql.execute("PRAGMA shrink_memory")
        read_folder()
        code = "for _ in range(3): store.db.write(lambda sql: meta.write(sql, 'test', 'new' * 2_000_000))"
        assert elsewhere(code) == ""
        assert set(meta.read(sql, "test")) == set("old")


def test_the_log_does_not_grow_without_end(runtime):
    for number in range(20):
        runtime.store.db.write(lambda sql, n=number: meta.write(sql, "test", str(n % 10) * 1_000_000))
    assert Path(f"{STORE}-wal").stat().st_size < 2 * sqlite_locks.LOG_BYTES


def test_closing_one_runtime_leaves_the_locks_of_another(runtime, shop):
    with Runtime(STORE, tools=[shop]) as second:
        note(second)
    read_folder()
    assert elsewhere("store.seal(); store.close()") == ""
    assert note(runtime).status == "ok" and len(runtime.calls()) == 3


def replace(name):
    shutil.copy(name, "copy")
    Path("copy").replace(name)


LOSSES = {
    "folder deleted": lambda: shutil.rmtree("data"),
    "folder moved": lambda: Path("data").rename("elsewhere"),
    "database deleted": lambda: Path(STORE).unlink(),
    "database replaced": lambda: replace(STORE),
    "database emptied": lambda: Path(STORE).write_bytes(b""),
    "log deleted": lambda: Path(f"{STORE}-wal").unlink(),
    "index deleted": lambda: Path(f"{STORE}-shm").unlink(),
    "lock replaced": lambda: replace(f"{STORE}-lock"),
}


def refuses_all(runtime, shop):
    done = list(shop.done)
    for _ in range(3):
        with pytest.raises(StoreError, match="deleted, moved or replaced"):
            note(runtime)
    assert shop.done == done
    with pytest.raises(StoreError, match="deleted, moved or replaced"):
        runtime.close()


@pytest.mark.parametrize("lose", LOSSES.values(), ids=LOSSES)
def test_no_tool_runs_once_the_files_are_gone(runtime, shop, lose):
    lose()
    refuses_all(runtime, shop)


def test_a_backup_that_is_written_over_the_open_file_is_noticed(runtime, shop):
    with closing(sqlite3.connect(STORE)) as live, closing(sqlite3.connect("backup.db")) as backup:
        live.backup(backup)
    runtime.store.db.write(lambda sql: meta.write(sql, "test", "x" * 5_000_000))
    shutil.copyfile("backup.db", STORE)
    refuses_all(runtime, shop)


def test_a_deleted_log_is_saved_as_the_process_closes(runtime, shop):
    Path(f"{STORE}-wal").unlink()
    refuses_all(runtime, shop)
    assert len(runtime.calls(status="ok")) == 1


def test_a_process_with_no_connection_open_makes_no_new_store(runtime, shop):
    runtime.store.db.before_fork()  # which closes them all
    runtime.store.db.after_fork(in_child=False)
    shutil.rmtree("data")
    refuses_all(runtime, shop)
    assert not Path("data").exists()


def test_no_tool_runs_once_the_keeper_was_killed(shop, monkeypatch):
    monkeypatch.delattr(fcntl, "F_OFD_SETLKW", raising=False)
    note(runtime := Runtime(STORE, tools=[shop]))
    keeper = sqlite_files._open[sqlite_files.identity(STORE)]._keeper
    keeper.kill()
    keeper.wait()
    for attempt in (lambda: note(runtime), runtime.close):
        with pytest.raises(StoreError, match="held the locks"):
            attempt()
    assert len(shop.done) == 1


def test_the_connection_for_windows_records_and_erases(shop, monkeypatch):
    """It relies on SQLite's own locks, so this part of it can be tried on any system."""
    monkeypatch.setattr("sayso.store.backends.sqlite.CONNECTION", sqlite_locks.SqliteConnection)
    with Runtime(STORE, tools=[shop]) as runtime:
        runtime.call("add_note", {"text": "DIAGNOSIS"}, role="editor", user="ann")
        assert runtime.erase("ann") == 1 and verify(runtime.store).ok
        assert not any(b"DIAGNOSIS" in file.read_bytes() for file in Path("data").iterdir())
