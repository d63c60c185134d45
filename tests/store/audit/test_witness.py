"""A store that has lost commits says so, and runs nothing until an admin has acknowledged it."""

import asyncio
import logging
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import psutil
import pytest

from sayso import Conflict, Context, Runtime, StoreError, tool
from sayso.core.errors import ModelUnavailable, Question
from sayso.core.events import Noted, RunStarted
from sayso.core.values import Caller, Tier
from sayso.store import Journal
from sayso.store.audit.export import export, public_keys, verify_export
from sayso.store.audit.verify import verify
from sayso.store.audit.witness_file import Sighting, sightings
from sayso.store.keys import Key
from sayso.testing import call
from tests.kit import ROOT, scripted
from tests.postgres import binaries
from tests.store.races import PATIENCE, after

LOST = "has lost commits"


@pytest.fixture
def back_up(location):
    """Takes a backup with the database's own tools. Gives the function that restores it, also under a process."""

    def copy(source, target):
        with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
            old.backup(new)

    def postgres(program, *arguments):
        subprocess.run([binaries() / program, f"--dbname={location}", *arguments], check=True)

    def back_up():
        if isinstance(location, Path):
            copy(location, "backup")
            return lambda: copy("backup", location)
        postgres("pg_dump", "-Fc", "--file=backup")
        return lambda: postgres("pg_restore", "--clean", "backup")

    return back_up


@pytest.fixture
def start(open_runtime, shop):
    return lambda: open_runtime(tools=[shop])


def note(runtime):
    return runtime.call("add_note", {"text": "a"}, role="editor")


def approved(runtime):
    waiting = runtime.call("refund", {"order": "A", "cents": 1}, role="operator")
    runtime.approve(waiting.id, by="dana")
    return waiting


def assert_held(runtime, shop):
    done = list(shop.done)
    with pytest.raises(StoreError, match="sayso store acknowledge"):
        note(runtime)
    assert shop.done == done and LOST in verify(runtime.store).problems[-1]


@contextmanager
def another_machine(monkeypatch, name):
    with monkeypatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(Path(name).resolve()))
        yield


@pytest.mark.parametrize("process", ["new", "running", "idle"])
def test_an_approved_call_is_not_made_again_after_a_restore(start, back_up, shop, process):
    first, idle = start(), start()
    waiting = approved(idle)
    restore = back_up()
    first.resume(waiting.run_id)
    if process == "new":
        first.close()
    restore()
    runtime = {"new": start(), "running": first, "idle": idle}[process]
    with pytest.raises(StoreError, match=LOST):
        runtime.resume(waiting.run_id)
    assert_held(runtime, shop)
    with pytest.raises(StoreError, match="does not verify"):
        export(runtime.store, lambda line: None)

    result = runtime.admin.acknowledge_restore(by="dana")
    assert (result.cancelled_runs, result.unknown_calls) == ([waiting.run_id], [waiting.id])
    run = runtime.resume(waiting.run_id)
    assert (run.status, run.calls[0].status, shop.done) == ("cancelled", "unknown", [("refund", "A", 1)])
    assert [note(each).status for each in (runtime, first, idle, start())] == ["ok"] * 4
    (change,) = [e.event for e in runtime.store.events(runtime.runs(changes=True)[0].id) if e.type == "changed"]
    assert (change.what, change.by, change.value["cancelled_runs"]) == ("restore", "dana", [waiting.run_id])
    export(runtime.store, (lines := []).append)
    report = verify_export(lines, public_keys(runtime.store))
    assert (report.ok, report.restores) == (True, 1)


def test_a_process_that_was_killed_in_its_write_has_left_word(start, back_up, location, shop):
    waiting = approved(runtime := start())
    runtime.close()
    restore = back_up()
    code = f"""
import os, sayso, tests.kit
class Dying(list):
    def append(self, _): os.kill(os.getpid(), 9)
(shop := tests.kit.Shop()).done = Dying()
sayso.Runtime({str(location)!r}, tools=[shop]).resume({waiting.run_id!r})
"""
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=False).returncode == -signal.SIGKILL
    restore()
    assert_held(start(), shop)


def test_kept_runs_resume_but_a_person_settles_what_was_approved(start, back_up, shop):
    runtime = start()
    agent = scripted(runtime, [shop], call("refund", order="B", cents=2), "Done", name="clerk")
    waiting, run = approved(runtime), agent.run("Refund")
    runtime.approve(run.pending[0].id, by="dana")
    restore = back_up()
    note(runtime)
    restore()
    with pytest.raises(StoreError, match=LOST):
        agent.resume(run.id)
    result = runtime.admin.acknowledge_restore(keep_open_runs=True)
    assert (result.cancelled_runs, result.kept_runs) == ([], [waiting.run_id, run.id])
    assert runtime.resume(waiting.run_id).status == "paused" and shop.done == [("add_note", "a")]
    runtime.resolve(waiting.id, happened=False, by="dana")
    runtime.resolve(run.pending[0].id, happened=True, by="dana")
    assert (runtime.resume(waiting.run_id).output, agent.resume(run.id).output) == ("Refunded", "Done")
    assert shop.done[1:] == [("refund", "A", 1)]


@pytest.mark.parametrize("happened", [True, False])
def test_an_equal_call_is_shown_with_the_one_that_may_have_run_until_that_is_settled(start, back_up, happened):
    def ask():
        return runtime.call("refund", {"order": "A", "cents": 1}, role="operator")

    waiting = approved(runtime := start())
    restore = back_up()
    runtime.resume(waiting.run_id)
    restore()
    runtime.admin.acknowledge_restore()
    assert ask().earlier_attempt == waiting.id
    runtime.resolve(waiting.id, happened=happened, by="dana")
    assert ask().earlier_attempt is None


def test_a_run_that_had_failed_in_an_outage_is_not_resumed_a_second_time(start, back_up, shop):
    runtime, turns = start(), [call("add_note", text="a"), "Done"]
    failed = scripted(runtime, [shop], ModelUnavailable("Overloaded.")).run("Note")
    restore = back_up()
    scripted(runtime, [shop], *turns).resume(failed.id)
    restore()
    assert runtime.admin.acknowledge_restore().cancelled_runs == [failed.id]
    assert (scripted(runtime, [shop], *turns).resume(failed.id).status, len(shop.done)) == ("failed", 1)


def test_a_lost_change_or_checkpoint_is_noticed(start, back_up, shop):
    note(runtime := start())
    for change in (runtime.store.seal, lambda: runtime.admin.set_secret("name", "a long value")):
        restore = back_up()
        change()
        restore()
        assert_held(runtime, shop)
        runtime.admin.acknowledge_restore()
        note(runtime)


def test_writes_that_start_nothing_do_not_cover_the_loss_up(start, back_up, shop):
    note(runtime := start())
    restore = back_up()
    note(runtime)
    restore()
    for number in range(3):
        runtime.admin.set_secret("name", f"a long value {number}")
    runtime.close()
    assert_held(start(), shop)


def test_restoring_the_same_backup_again_is_noticed_again(start, back_up, shop):
    note(runtime := start())
    restore = back_up()
    note(runtime)
    for _ in range(2):
        restore()
        assert_held(runtime, shop)
        runtime.admin.acknowledge_restore()


def test_a_backup_that_misses_nothing_needs_no_acknowledgement(start, back_up):
    note(runtime := start())
    runtime.close()
    back_up()()
    assert note(runtime).status == "ok" and verify(runtime.store).ok
    with pytest.raises(Conflict, match="lost nothing"):
        runtime.admin.acknowledge_restore()


def test_one_machine_that_knows_stops_all_and_one_acknowledgement_frees_all(start, back_up, shop, monkeypatch):
    note(knowing := start())
    restore = back_up()
    note(knowing)
    knowing.close()
    restore()
    with another_machine(monkeypatch, "second"):
        note(unaware := start())
        unaware.close()
    knowing.runs()
    knowing.close()
    with another_machine(monkeypatch, "second"):
        assert_held(unaware, shop)
        unaware.admin.acknowledge_restore()
    assert note(knowing).status == "ok"


def test_an_emptied_store_is_noticed(start, shop):
    note(runtime := start())
    runtime.close()
    with runtime.store.db.transaction() as sql:
        for table in ("events", "runs", "calls", "checkpoints"):
            sql.execute(f"DELETE FROM {table}")
    assert_held(start(), shop)


def test_rotating_the_key_loses_nothing(start, monkeypatch):
    note(runtime := start())
    monkeypatch.setenv("SAYSO_NEW_KEY", Key().text)
    monkeypatch.setenv("SAYSO_KEY", runtime.store.rotate_key("dana").text)
    runtime.close()
    assert note(start()).status == "ok" and verify(runtime.store).ok


@pytest.fixture
def used(shop):
    """Makes a call in a store, and closes it."""

    def used(path):
        with Runtime(path, tools=[shop]) as runtime:
            return note(runtime).status

    return used


@pytest.fixture
def lasting(monkeypatch):
    """The test's folder does not count as a temporary one."""
    Path("tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(Path("tmp").resolve()))


@pytest.mark.parametrize("lose", [lambda: shutil.rmtree("a"), lambda: Path("a/store.db").write_bytes(b"")])
def test_a_store_that_is_made_anew_is_noticed(used, shop, lose):
    for _ in range(2):
        used("a/store.db")
        lose()
        with Runtime("a/store.db", tools=[shop]) as runtime:
            assert_held(runtime, shop)
            runtime.admin.acknowledge_restore()
    assert used("a/store.db") == "ok" and len(list(Path(os.environ["XDG_STATE_HOME"]).glob("sayso/stores/*"))) == 1


def test_a_project_can_be_moved_and_copied(lasting, used):
    used("a/store.db")
    Path("a").rename("b")
    used("b/store.db")
    shutil.copytree("b", "c")
    assert [used(f"{folder}/store.db") for folder in "cbcb"] == ["ok"] * 4


def test_a_backup_that_is_restored_in_another_place_is_noticed(lasting, used):
    used("a/store.db")
    shutil.copytree("a", "b")
    used("a/store.db")
    with pytest.raises(StoreError, match=LOST):
        used("b/store.db")
    assert used("a/store.db") == "ok"


def test_stores_in_the_temporary_folder_may_be_copied_and_go_with_a_restart(lasting, used, monkeypatch):
    used("golden/store.db")
    for name in ("tmp/a", "tmp/b"):
        assert used(shutil.copytree("golden", name) + "/store.db") == "ok"
    shutil.rmtree("tmp/a")
    shutil.rmtree("golden")
    monkeypatch.setattr(psutil, "boot_time", lambda: 2.0**40)
    assert used("tmp/a/store.db") == "ok"
    with pytest.raises(StoreError, match=LOST):
        used("golden/store.db")


def test_a_machine_that_can_keep_no_file_warns_and_still_watches(start, back_up, shop, monkeypatch, caplog):
    Path("file").touch()
    with another_machine(monkeypatch, "file"), caplog.at_level(logging.WARNING):
        note(runtime := start())
        restore = back_up()
        note(runtime)
        restore()
        assert_held(runtime, shop)
    assert caplog.text.count("XDG_STATE_HOME") == 1


def test_a_line_that_was_read_while_it_was_written_says_nothing():
    old, new = (Sighting(0, f"run_{letter * 23}", 1, letter * 32) for letter in "ab")
    torn = [new.to_line()[:cut] + old.to_line()[cut:] for cut in range(128)]
    assert set(sightings(torn)) == {old, new}


def test_a_write_whose_question_was_answered_does_not_run_again(open_runtime, back_up):
    sent = []

    @tool(severity="mutating-recoverable")
    def ship(ctx: Context) -> str:
        """Ship."""
        if not ctx.answer:
            raise Question("Where?")
        sent.append(ctx.answer.value)
        return "Shipped"

    runtime = open_runtime(tools=[ship])
    waiting = runtime.call("ship", role="editor")
    runtime.submit(waiting.id, "Oslo")
    restore = back_up()
    runtime.resume(waiting.run_id)
    restore()
    assert runtime.admin.acknowledge_restore(keep_open_runs=True).unknown_calls == [waiting.id]
    assert (runtime.resume(waiting.run_id).status, sent) == ("paused", ["Oslo"])


@pytest.mark.slow
@pytest.mark.parametrize("location", ["postgres"], indirect=True)
def test_a_commit_that_is_written_down_late_does_not_hide_the_loss_of_a_newer_commit(start, back_up, shop, monkeypatch):
    monkeypatch.setattr("threading.get_native_id", lambda: 1)  # so that both prefer one slot of the file
    slow, quick = start(), start()
    slow.store.read(slow.store.key)
    journal = Journal.start(slow.store, RunStarted(caller=Caller(tiers=(Tier.READER,))))
    with after(slow.store.witness, "_record_loss") as gate, ThreadPoolExecutor(1) as thread:
        committing = thread.submit(asyncio.run, journal.commit(release=True))
        try:
            assert gate.reached.wait(PATIENCE)  # committed, and not in the file yet
            restore = back_up()
            note(quick)
        finally:
            gate.opened.set()
        committing.result()
    restore()
    assert_held(slow, shop)


async def test_the_loss_of_a_commit_whose_reply_was_lost_is_noticed(start, back_up, monkeypatch):
    store = start().store
    journal, awrite = Journal.start(store, RunStarted()), store.awrite
    await journal.commit()
    restore = back_up()

    def commit_twice(work, locks):
        with monkeypatch.context() as unanswered:
            unanswered.setattr(store.witness, "committed", lambda tx: None)
            store.write(work, locks)
        return awrite(work, locks)

    journal.add(Noted())
    with monkeypatch.context() as patch:
        patch.setattr(store, "awrite", commit_twice)
        await journal.commit()
    journal.drop()
    assert not store.loss()
    restore()
    assert store.loss()


async def test_the_loss_of_a_damaged_runs_cancellation_is_noticed(start, back_up):
    store = (runtime := start()).store
    waiting = await runtime.acall("refund", {"order": "A", "cents": 1}, role="operator")
    store.write(lambda tx: tx.execute("UPDATE events SET data = 'damaged' WHERE type = 'requested'") and None)
    restore = back_up()
    await Journal.cancel_damaged(store, waiting.run_id, "dana")
    assert not store.loss()
    restore()
    assert store.loss()
