"""One process's concurrent writes, and what a frozen process does to them."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from functools import partial

import pytest

from sayso import StoreError
from sayso.store import locks
from sayso.store.backends.postgres_writer import THREADS
from sayso.store.repositories import meta
from tests.kit import ROOT
from tests.store.races import PATIENCE, Racer, wait_until

pytestmark = pytest.mark.slow
BUSY = [locks.counter("busy")]


@pytest.fixture
def location(postgres_url):
    return postgres_url


async def test_jobs_with_one_lock_go_in_order_and_leave_the_threads_to_others(runtime):
    store, may_go, order = runtime.store, threading.Event(), []

    def slow(number, tx):
        assert may_go.wait(PATIENCE)
        order.append(number)

    queued = [store.awrite(partial(slow, number), BUSY) for number in range(3 * THREADS)]
    await store.awrite(lambda tx: meta.write(tx, "unrelated", "done"), [locks.counter("other")])
    assert order == []
    may_go.set()
    await asyncio.gather(*queued)
    assert order == list(range(3 * THREADS))


async def test_unrelated_jobs_are_in_flight_together(runtime):
    together = threading.Barrier(THREADS, timeout=PATIENCE)

    def meet(tx):
        (backend,) = tx.execute("SELECT pg_backend_pid()").fetchone()
        together.wait()
        return backend

    backends = await asyncio.gather(*(runtime.store.awrite(meet, [locks.run(str(n))]) for n in range(THREADS)))
    assert len(set(backends)) == THREADS


async def test_closing_finishes_the_jobs_that_wait(runtime):
    def add_one(tx):
        meta.write(tx, "count", str(int(meta.read(tx, "count") or 0) + 1))

    queued = [runtime.store.awrite(add_one, BUSY if number % 2 else None) for number in range(30)]
    runtime.store.db.close()
    assert runtime.store.read(partial(meta.read, name="count")) == "30"
    await asyncio.gather(*queued)


@pytest.fixture
def refuse_writer_threads(monkeypatch):
    start = threading.Thread.start

    def start_unless_writer(thread):
        if thread.name == "sayso writer":
            raise RuntimeError("can't start new thread")
        start(thread)

    return partial(monkeypatch.setattr, threading.Thread, "start", start_unless_writer)


async def test_a_job_that_gets_no_thread_fails_and_is_never_done(runtime, refuse_writer_threads, monkeypatch):
    start, done = threading.Thread.start, []
    refuse_writer_threads()
    refused = runtime.store.awrite(lambda tx: done.append("refused"), BUSY)
    with pytest.raises(StoreError, match="start new thread"):
        await refused
    monkeypatch.setattr(threading.Thread, "start", start)
    await runtime.store.awrite(lambda tx: done.append("next"), BUSY)
    assert done == ["next"]


async def test_one_thread_does_all_jobs_if_no_more_can_be_started(runtime, refuse_writer_threads):
    may_go = threading.Event()
    first = runtime.store.awrite(lambda tx: may_go.wait(PATIENCE), BUSY)
    refuse_writer_threads()
    others = [runtime.store.awrite(lambda tx: True, held) for held in (BUSY, [], None)]
    may_go.set()
    assert await asyncio.gather(first, *others) == [True] * 4


def test_a_frozen_process_holds_a_lock_once_however_many_of_its_transactions_wait(runtime, postgres_cluster, location):
    program = """
import sys, threading, sayso
from sayso.store import locks
store = sayso.Runtime(sys.argv[1]).store
hold = lambda tx: (tx.execute("SELECT 1").fetchall(), threading.Event().wait())
for _ in range(4):
    threading.Thread(target=store.write, args=(hold, [locks.counter("busy")])).start()
"""
    runtime.store.read(runtime.store.key)
    logged = len(postgres_cluster.log)
    with (
        postgres_cluster.connect(location) as admin,
        subprocess.Popen([sys.executable, "-c", program, location], cwd=ROOT) as frozen,
    ):
        try:
            wait_until(lambda: Racer(admin).waiting() == 3)
            os.kill(frozen.pid, signal.SIGSTOP)
            runtime.store.write(lambda tx: meta.write(tx, "writer", "living"), BUSY)
        finally:
            frozen.kill()
    # The waiting transactions gave up, so the server did not have to end all four, one after another.
    assert postgres_cluster.log[logged:].count("idle-in-transaction timeout") <= 2
