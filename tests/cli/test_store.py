"""`store acknowledge`, and what the commands show of a damaged run."""

import shutil
import sqlite3
from contextlib import closing

from tests.cli.terminal import sayso

HELLO = ("call", "shop.hello", "--args", '{"name": "Ada"}')
REFUND = ("call", "shop.refund", "--args", '{"order": "A1", "cents": 1}', "--agent", "clerk", "--json")


def test_one_command_recovers_after_the_store_was_deleted(project):
    sayso(*HELLO).ok()
    shutil.rmtree(".sayso")
    assert "sayso store acknowledge" in sayso(*HELLO).err
    assert "lost commits" in sayso("log", "verify").out
    sayso("store", "acknowledge").ok()
    sayso(*HELLO).ok()
    assert "1 acknowledged restore" in sayso("log", "verify").ok().out
    assert "lost nothing" in sayso("store", "acknowledge").err


def test_acknowledging_cancels_the_open_runs_unless_told_to_keep_them(project):
    run = sayso(*REFUND).json["run_id"]
    shutil.copy(".sayso/sayso.db", "backup.db")
    sayso(*HELLO).ok()
    for flags, status in ((["--keep-open-runs"], "paused"), ([], "cancelled")):
        shutil.copy("backup.db", ".sayso/sayso.db")
        sayso("store", "acknowledge", *flags).ok()
        assert sayso("log", "show", run, "--json").json["status"] == status


def test_a_damaged_run_is_listed_and_shown_beside_the_others(project):
    sayso(*HELLO).ok()
    run = sayso(*REFUND).json["run_id"]
    with closing(sqlite3.connect(".sayso/sayso.db")) as sql, sql:
        sql.execute("UPDATE events SET data = CAST(x'7bff' AS TEXT) WHERE run = ? AND type = 'requested'", (run,))
    assert [each["damaged"] for each in sayso("log", "list", "--json").ok().json] == [True, False]
    assert [each["damaged"] for each in sayso("calls", "list", "--json").ok().json] == [True, False]
    for command in (("log", "list"), ("calls", "list"), ("log", "show", run), ("log", "show", run, "--json")):
        assert "damaged" in sayso(*command).ok().out
    assert run in sayso("log", "verify").out
