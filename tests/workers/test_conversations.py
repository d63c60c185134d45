"""Queued messages of one conversation are answered in order, and hold no slot while they wait."""

import asyncio
import json
from pathlib import Path

import pytest

from sayso.store.repositories import worklog
from tests.workers import shop
from tests.workers.shop import call, names
from tests.workers.test_advancing import serving


@pytest.fixture
def send(project, model):
    def turn(request):
        last = request["messages"][-1]
        return json.loads(last["content"])[0] if last["role"] == "user" else shop.ANSWER

    model.otherwise = turn
    return lambda one, key="c": project.agents["clerk"].astart(shop.prompt(one), conversation=key)


@pytest.mark.parametrize("concurrency", [1, 4])
async def test_in_order_even_if_the_workers_meet_the_last_first(
    project, send, reaches, model, monkeypatch, concurrency
):
    monkeypatch.setattr("sayso.agent.turn_taking.LEASE_MS", 3_600_000)  # so each must be woken by the one before it
    runs = [await send(call("write", name=str(number))) for number in range(5)]
    for number, run in enumerate(runs):
        await project.runtime.store.db.awrite(lambda sql, run=run, at=9 - number: worklog.make_due(sql, run.id, at))
    for run in runs[:0:-1]:
        assert (await project.agents["clerk"].aresume(run.id)).status == "running"
    async with serving(concurrency=concurrency):
        await reaches(runs[-1], "completed")
    assert names() == list("01234") and len(model.requests[-1]["messages"]) == 19


async def test_waiting_messages_leave_the_slots_to_other_conversations(send, reaches, until):
    async with serving(concurrency=2):
        await send(call("write", name="held", hold=True))
        await until(names)
        later = [await send(call("write", name=str(number))) for number in range(3)]
        await reaches(await send(call("write", name="other"), key="d"), "completed")
        await asyncio.to_thread(Path("go").touch)
        await reaches(later[-1], "completed")
    assert names() == ["held", "other", "0", "1", "2"]


async def test_a_paused_a_cancelled_or_a_damaged_message_holds_up_no_other(project, send, reaches):
    await send(call("gated", name="paused"))
    cancelled, damaged, last = [await send(call("write", name=name)) for name in ("cancelled", "damaged", "last")]
    await project.runtime.acancel(cancelled.id)
    harm = "UPDATE events SET data = '{' WHERE run = ? AND seq = 2"
    await project.runtime.store.db.awrite(lambda sql: sql.execute(harm, (damaged.id,)))
    async with serving():
        await reaches(last, "completed")
    assert names() == ["last"]


async def test_the_order_survives_a_workers_crash(send, reaches, until, spawn):
    worker = spawn()
    crashed = await send(call("write", name="held", hold=True))
    await until(names)
    later = await send(call("scarce", name="later"))
    worker.kill()
    worker.wait()
    async with serving():
        await reaches(later, "completed")
        assert [each.status for each in (await reaches(crashed, "paused")).calls] == ["unknown"]
    assert names() == ["held", "later"]
