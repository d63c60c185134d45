"""Maintenance runs by itself, beside the store's other work."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sayso import tool
from sayso.store import heartbeat, maintenance
from sayso.store.audit import erasure
from sayso.store.audit.verify import verify
from sayso.store.repositories import meta
from tests.server.kit import eventually


@pytest.fixture
def stalled(monkeypatch):
    """Has background maintenance start at once, and stall in its last step until `resume` is set."""

    def purge(store):
        if threading.current_thread().name == "sayso maintenance":
            began.set()
            assert resume.wait(30)
        return True

    began, resume = threading.Event(), threading.Event()
    monkeypatch.setattr(maintenance, "SEAL_EVERY", 0)
    monkeypatch.setattr(heartbeat, "RENEW_EVERY", 0)
    monkeypatch.setattr("sayso.store.backends.ticker.INTERVAL", 0.01)
    monkeypatch.setattr(erasure, "purge", purge)
    yield began, resume
    resume.set()


def test_calls_and_renewals_of_leases_do_not_wait_for_maintenance(open_runtime, stalled):
    began, resume = stalled

    def lease():
        return runtime.store.read(lambda tx: tx.execute("SELECT max(lease) FROM runs").fetchall()[0][0])

    @tool(severity="read-only")
    def outlast() -> str:
        """Return once the run's lease has been renewed."""
        assert began.wait(30)
        first = lease()
        eventually(lambda: lease() > first)
        return "renewed"

    runtime = open_runtime(tools=[outlast])
    runtime.call("nothing")
    assert runtime.call("outlast").content == "renewed"
    resume.set()


def test_closing_waits_for_maintenance_and_seals_what_came_after(runtime, stalled, monkeypatch):
    began, resume = stalled
    runtime.call("nothing")
    assert began.wait(30)
    thread = runtime.store._maintenance._thread
    runtime.call("nothing")
    monkeypatch.setattr(thread, "join", lambda join=thread.join: resume.set() or join())
    runtime.store.close()
    assert not thread.is_alive()
    assert verify(runtime.store).unsealed_events == 0


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_child_that_is_forked_during_maintenance_does_its_own(runtime, stalled):
    began, resume = stalled
    runtime.call("nothing")
    assert began.wait(30)
    if not (pid := os.fork()):
        try:
            erasure.purge = lambda store: True
            runtime.call("nothing")
            eventually(lambda: verify(runtime.store).unsealed_events == 0)
            runtime.store.close()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(pid, 0)[1] == 0
    resume.set()


def test_a_failure_is_logged_and_maintenance_stays_due(runtime, monkeypatch, caplog):
    def fail(tx, at):
        raise RuntimeError("The disk is full.")

    monkeypatch.setattr("sayso.store.backends.ticker.INTERVAL", 0.01)
    with monkeypatch.context() as broken:
        broken.setattr(maintenance, "SEAL_EVERY", 0)
        broken.setattr(maintenance.cache, "sweep", fail)
        runtime.call("nothing")
        eventually(lambda: "The disk is full." in caplog.text)
    runtime.store.close()
    assert verify(runtime.store).unsealed_events == 0


def test_a_writer_gets_its_turn_between_the_batches_of_a_long_job(open_runtime):
    """SQLite's lock is not granted in order, so without a pause the writer would wait until its time was up."""
    busy, other, began, finished = open_runtime().store, open_runtime().store, threading.Event(), threading.Event()
    other.write(lambda tx: None)

    def slow_batch(tx):
        began.set()
        return not finished.wait(0.3)

    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(busy.in_batches, slow_batch)
        assert began.wait(30)
        try:
            other.write(lambda tx: meta.write(tx, "test", "written"))
        finally:
            finished.set()
        job.result()
    assert busy.read(lambda tx: meta.read(tx, "test")) == "written"
