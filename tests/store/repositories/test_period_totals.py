"""The Overview's totals, held against the listings and against exact percentiles."""

import asyncio
import gzip
import math
import random
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from sayso import Runtime, tool
from sayso.core.events import Ended, Requested, RunStarted, Started
from sayso.core.status import CallStatus
from sayso.core.threads import block
from sayso.core.values import call_id, moment, now
from sayso.store import Journal
from sayso.store.repositories import period_totals
from sayso.store.repositories.countable import HOUR_MS
from sayso.store.repositories.tool_names import counted_as
from sayso.testing import call
from tests.kit import scripted
from tests.store.test_formats import FIXTURES, KEY


@tool(severity="mutating-recoverable", timeout=0.01)
async def book() -> str:
    """Never answers in time."""
    await asyncio.sleep(5)


def hours_ago(hours):
    return patch(
        "sayso.core.wall_clock.time", SimpleNamespace(time_ns=lambda: time.time_ns() - hours * HOUR_MS * 10**6)
    )


def totals(runtime, hours=24, first=0):
    with runtime.store.db.snapshot() as sql:
        return period_totals.read(sql, hours, first, 10**7)


def listed(runtime, hours):
    """What the totals must be: the listings of each slot, counted."""
    found, width = Counter(), hours * HOUR_MS
    for slot in {int(run.started_at.timestamp() * 1000) // width for run in runtime.runs(limit=200)}:
        for each in runtime.calls(since=moment(slot * width), until=moment((slot + 1) * width), limit=200):
            found[slot, counted_as(each.tool), each.status] += 1
    return found


@pytest.mark.parametrize("seed", range(3))
def test_totals_are_the_listings_whenever_the_log_is_sealed(runtime, shop, seed):
    dice = random.Random(seed)
    agent = scripted(runtime, [shop, book])
    asked = [("get_order", {"order": "A"}), ("refund", {"order": "A", "cents": 1}), ("book", {}), ("made_up", {})]
    for step in range(30):
        waiting = runtime.calls(status="pending,unknown")
        with hours_ago(60 - 2 * step):
            if not waiting or dice.random() < 0.6:
                runtime.call(*dice.choice(asked), agent=agent)
            elif (chosen := dice.choice(waiting)).status == "unknown":
                runtime.resolve(chosen.id, happened=dice.random() < 0.7, by="dana")
            else:
                dice.choice([runtime.approve, runtime.reject])(chosen.id, by="dana")
        if dice.random() < 0.5:
            runtime.store.seal()
    for _ in ("before sealing", "after"):
        for hours in period_totals.SLOT_HOURS:
            assert totals(runtime, hours).calls == listed(runtime, hours)
        runtime.store.seal()


def test_a_settled_call_counts_once_in_the_hour_of_its_run(runtime):
    with hours_ago(5):
        lost = runtime.call("book", agent=scripted(runtime, [book]))
    runtime.store.seal()
    runtime.resolve(lost.id, happened=True, by="dana")
    assert [(*key[1:], count) for key, count in totals(runtime).calls.items()] == [("local.book", "ok", 1)]
    assert totals(runtime, 1, now() // HOUR_MS - 3).calls == {}


@pytest.mark.parametrize(("happened", "status"), [(True, "ok"), (False, "failed")])
def test_a_failed_write_that_is_settled_counts_once(runtime, happened, status):
    @tool(severity="mutating-recoverable")
    def pay() -> str:
        """Fails after it may have paid."""
        raise ConnectionResetError

    failed = runtime.call("pay", agent=scripted(runtime, [pay]))
    assert failed.uncertain
    runtime.store.seal()
    runtime.resolve(failed.id, happened=happened, by="dana")
    for _ in ("before sealing", "after"):
        assert [(key[2], count) for key, count in totals(runtime).calls.items()] == [(status, 1)]
        runtime.store.seal()


def test_percentiles_are_within_a_tenth(runtime):
    dice = random.Random(1)
    times = sorted(dice.lognormvariate(4, 2) for _ in range(300))

    async def record(part):
        journal = Journal.start(runtime.store, RunStarted())
        for number, took in enumerate(part, 1):
            where = {"call": call_id(journal.state.id, number), "tool": "shop.find"}
            for event in (Requested(**where), Started(**where), Ended(**where, status=CallStatus.OK, latency_ms=took)):
                journal.add(event)
        await journal.commit()

    block(record(times[::2]))
    runtime.store.seal()
    block(record(times[1::2]))
    latencies = totals(runtime).latencies["shop.find"]
    for percent in (1, 50, 95, 100):
        assert latencies.percentile(percent) == pytest.approx(times[math.ceil(percent * 3) - 1], rel=0.1)
    assert latencies.mean == pytest.approx(sum(times) / 300)


def test_a_damaged_event_does_not_stop_the_sealing(runtime, shop):
    scripted(runtime, [shop], call("get_order", order="A"), "Done").run("Go")
    for data in ("[1]", '{"usage": 3}', '{"latency_ms": "slow"}', "{"):
        query = "UPDATE events SET data = ? WHERE type IN ('ended', 'replied')"
        runtime.store.db.write(lambda sql: sql.execute(query, (data,)))  # noqa: B023
        assert list(totals(runtime).calls.values()) == [1]
    runtime.store.seal()
    assert list(totals(runtime).calls.values()) == [1]


def test_filling_counts_what_is_not_sealed_once_and_keeps_the_tokens_of_erased_runs(runtime, shop):
    agent = scripted(runtime, [shop], "Bye", call("refund", order="A", cents=1))
    agent.run("Forget me", user="u1")
    waiting = agent.run("Refund it", user="u2").pending[0]
    runtime.store.seal()
    runtime.erase("u1")
    runtime.reject(waiting.id, by="dana")
    before = totals(runtime)
    runtime.store.db.write(lambda sql: (sql.execute("DELETE FROM period_totals"), period_totals.fill(sql)))
    assert totals(runtime) == before and sum(before.tokens.values()) == 30


def test_a_store_of_format_1_has_true_totals(monkeypatch):
    monkeypatch.setenv("SAYSO_KEY", KEY.text)
    Path("old.db").write_bytes(gzip.decompress((FIXTURES / "1.db.gz").read_bytes()))
    with Runtime("old.db") as runtime:
        found = totals(runtime)
        assert found.calls == listed(runtime, 24) and len(found.calls) == 2
        assert found.latencies["local.find_order"].percentile(50) == runtime.calls(status="ok")[0].latency_ms
        assert sum(found.tokens.values()) == sum(run.usage.total_tokens for run in runtime.runs())
        runtime.reject(runtime.calls(status="pending")[0].id, by="dana")
        runtime.store.seal()
        assert totals(runtime).calls == listed(runtime, 24)
