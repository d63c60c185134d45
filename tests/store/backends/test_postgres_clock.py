"""On PostgreSQL, a host's own clock does not matter."""

import asyncio
import time

import pytest

from sayso import Conflict, Rule
from sayso.core import wall_clock
from sayso.core.events import RunStarted
from sayso.core.values import now, time_of
from sayso.policy import Limit
from sayso.store import Journal

pytestmark = pytest.mark.slow
DAY = 86_400


@pytest.fixture
def location(postgres_url):
    return postgres_url


@pytest.fixture
def set_host_clock(monkeypatch):
    """Puts this host's clock off by some seconds. The database's stays right."""
    seconds, nanoseconds = time.time, time.time_ns
    monkeypatch.setattr(wall_clock, "_offset_ns", 0)

    def set_clock(off):
        monkeypatch.setattr(time, "time", lambda: seconds() + off)
        monkeypatch.setattr(time, "time_ns", lambda: nanoseconds() + off * 10**9)

    return set_clock


def database_time(runtime):
    return runtime.store.read(lambda tx: tx.execute("SELECT extract(epoch FROM now()) * 1000").fetchone()[0])


@pytest.mark.parametrize("off", [-30 * DAY, -20, 20, 30 * DAY])
def test_stored_times_are_the_databases(open_runtime, shop, set_host_clock, off):
    set_host_clock(off)
    runtime = open_runtime(tools=[shop])
    before = database_time(runtime)
    call = runtime.call("add_note", {"text": "a"}, role="editor")
    times = [time_of(call.run_id), *(entry.at for entry in runtime.store.events(call.run_id)), now()]
    assert before - 5000 < min(times) <= max(times) < database_time(runtime) + 5000


def test_a_host_whose_clock_jumps_ahead_takes_no_lease_empties_no_window_and_expires_nothing(
    open_runtime, shop, set_host_clock
):
    limit = Rule(source="local", operation="add_note", limits=[Limit(max=1, per="60s")])
    runtime = open_runtime(tools=[shop], rules=[limit])
    assert runtime.call("add_note", {"text": "a"}, role="editor").status == "ok"
    waiting = runtime.call("refund", {"order": "A", "cents": 1}, role="operator")
    asyncio.run((held := Journal.start(runtime.store, RunStarted())).commit())
    set_host_clock(90)  # too little to be distrusted as a jump
    with pytest.raises(Conflict, match="being advanced"):
        asyncio.run(Journal.claim(runtime.store, held.state.id))
    held.drop()
    assert runtime.call("add_note", {"text": "b"}, role="editor").status == "limited"
    set_host_clock(365 * DAY)
    runtime.approve(waiting.id, by="dana")
    assert runtime.resume(waiting.run_id).output == "Refunded"
