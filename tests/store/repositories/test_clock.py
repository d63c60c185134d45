"""A clock that is wrong for a while destroys nothing, and one that is rightly later is believed."""

import time

import pytest

from sayso import Conflict, Limits, Rule
from sayso.store.repositories import clock
from sayso.store.repositories.cache import Namespace
from tests.kit import pass_time

MINUTE, DAY = 60, 86400
YEAR = 365 * DAY


@pytest.fixture
def set_clock(monkeypatch):
    """Sets the clock this many seconds ahead of the truth. The machine's uptime stays."""
    real = time.time_ns
    return lambda seconds: monkeypatch.setattr(time, "time_ns", lambda: real() + seconds * 10**9)


class AppState:
    """A store with one of each thing that time removes."""

    def __init__(self, open_runtime, shop):
        rule = Rule(source="local", operation="add_note", limits=[{"max": 1, "per": "1d"}])
        options = {"tools": [shop], "rules": [rule], "retention": "7d", "limits": Limits(approval_wait="1d")}
        self.open = lambda: open_runtime(**options)
        self.runtime = runtime = self.open()
        self.note = self.add_note("first")
        self.waiting = runtime.call("refund", {"order": "A", "cents": 1}, role="operator")
        runtime.store.db.write(lambda sql: Namespace("test", int).put(sql, "name", 1, DAY))

    def add_note(self, text):
        return self.runtime.call("add_note", {"text": text}, role="editor")

    def left(self):
        runtime = self.runtime

        def has(table):
            return bool(runtime.store.db.read(lambda sql: sql.execute(f"SELECT 1 FROM {table}").fetchall()))

        there = {
            "content": not runtime.get_run(self.note.run_id).erased,
            "approval": runtime.get_call(self.waiting.id).status == "pending",
            "record": has("cache WHERE namespace = 'test'"),
            "share": has("shares"),
        }
        return {name for name, is_there in there.items() if is_there}


EVERYTHING = {"content", "approval", "record", "share"}


@pytest.fixture
def site(open_runtime, shop):
    return AppState(open_runtime, shop)


def test_ticks_of_a_clock_that_is_a_year_ahead_remove_nothing(site, set_clock):
    for ahead in (YEAR, YEAR + 5 * MINUTE, 0, YEAR + 20 * MINUTE, 0):  # the right reading between starts the wait anew
        set_clock(ahead)
        site.open().maintain()
        assert site.left() == EVERYTHING
    assert site.add_note("second").status == "limited"
    site.runtime.approve(site.waiting.id, by="dana")
    assert site.runtime.resume(site.waiting.run_id).output == "Refunded"


def test_what_people_do_while_the_clock_is_wrong_removes_nothing(site, set_clock):
    set_clock(YEAR)
    with pytest.raises(Conflict, match="expired"):
        site.runtime.approve(site.waiting.id, by="dana")
    assert site.runtime.resume(site.waiting.run_id).status == "paused"
    site.add_note("second")
    set_clock(0)
    shares = site.runtime.store.db.read(lambda sql: sql.execute("SELECT call FROM shares").fetchall())
    assert site.left() == EVERYTHING and (site.note.id,) in shares


def test_a_machine_that_was_off_for_a_month_catches_up(site, set_clock, monkeypatch):
    set_clock(30 * DAY)
    site.runtime.maintain()
    pass_time(monkeypatch, 14 * MINUTE)
    site.runtime.maintain()
    assert site.left() == EVERYTHING
    pass_time(monkeypatch, 2 * MINUTE)
    site.open().maintain()
    assert site.left() == set()


def test_a_full_limit_stays_full_while_the_clock_is_ahead(site, set_clock):
    set_clock(YEAR)
    assert [site.add_note(text).status for text in ("second", "third")] == ["limited", "limited"]


def test_a_reservation_taken_while_the_clock_is_ahead_lasts_one_window(site, set_clock, monkeypatch):
    pass_time(monkeypatch, 2 * DAY)
    set_clock(YEAR)
    assert site.add_note("second").status == "ok"
    set_clock(2 * DAY)
    pass_time(monkeypatch, DAY - 5 * MINUTE)
    assert site.add_note("third").status == "limited"
    pass_time(monkeypatch, 10 * MINUTE)
    assert site.add_note("fourth").status == "ok"


def test_a_reservation_taken_after_a_month_off_lasts_one_window(open_runtime, shop, set_clock, monkeypatch):
    rule = Rule(source="local", operation="add_note", limits=[{"max": 2, "per": "1d"}])
    runtime = open_runtime(tools=[shop], rules=[rule])

    def add_notes(number):
        return [runtime.call("add_note", {"text": "a"}, role="editor").status for _ in range(number)]

    add_notes(1)
    set_clock(30 * DAY)
    assert add_notes(2) == ["ok", "limited"]
    pass_time(monkeypatch, 16 * MINUTE)
    runtime.maintain()
    assert add_notes(2) == ["ok", "limited"]
    pass_time(monkeypatch, DAY - 10 * MINUTE)
    assert add_notes(2) == ["ok", "limited"]


def test_an_approval_outlasts_a_clock_that_is_ahead(site, set_clock, shop):
    site.runtime.approve(site.waiting.id, by="dana")
    set_clock(YEAR)
    with pytest.raises(Conflict, match="clock"):
        site.runtime.resume(site.waiting.run_id)
    assert site.runtime.get_run(site.waiting.run_id).status == "paused" and len(shop.done) == 1
    set_clock(0)
    assert site.runtime.resume(site.waiting.run_id).output == "Refunded"


def test_a_machine_that_is_on_for_moments_only_deletes_by_its_last_visit(site, set_clock):
    for days, left in ((2, EVERYTHING), (30, {"content"}), (31, set())):
        set_clock(days * DAY)
        site.runtime.maintain()
        assert site.left() == left


def test_time_that_passed_while_the_machine_ran_is_believed_at_once(site, monkeypatch):
    pass_time(monkeypatch, 30 * DAY)
    site.open().maintain()
    assert site.left() == set()


def test_the_safe_time_is_never_later_than_the_clock(site, set_clock):
    set_clock(-YEAR)
    assert site.runtime.store.db.read(clock.safe_now) <= time.time_ns() // 10**6
