"""A write that has begun is seen through, and one that outlives its timeout is known to run on."""

import asyncio
import gc
import os
import signal
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from types import SimpleNamespace

import anyio
import pytest
import uvloop

from sayso import Conflict, OutcomeUnknown, tool
from sayso.core.events import Ended, Noted
from sayso.core.shield import Stage
from sayso.core.status import CallStatus
from sayso.runtime.pipeline import attempts
from sayso.testing import call
from tests.core.test_transitions import CALL, WRITE, after
from tests.kit import pass_time, scripted, statuses
from tests.runtime.pipeline.test_deduplication import Bank
from tests.runtime.pipeline.test_side_effects import child, ledger_tool


def plain(release):
    return lambda: release.wait() and "Paid"


def through_a_thread(release):
    async def pay():
        return await asyncio.to_thread(release.wait)

    return pay


def through_an_executor(release):
    async def pay():
        return await asyncio.get_running_loop().run_in_executor(None, release.wait)

    return pay


def through_its_own_pool_in_another_task(release):
    async def send():
        return await asyncio.get_running_loop().run_in_executor(ThreadPoolExecutor(1), release.wait)

    async def pay():
        return await asyncio.wait_for(asyncio.gather(send()), 60)

    return pay


def through_a_submitted_future(release):
    async def pay():
        return await asyncio.wrap_future(ThreadPoolExecutor(1).submit(release.wait))

    return pay


def through_anyio(release):
    async def pay():
        return await anyio.to_thread.run_sync(release.wait)

    return pay


def behind_a_shield(release):
    async def send():
        while not release.is_set():
            await asyncio.sleep(0.01)

    async def pay():
        return await asyncio.wait_for(asyncio.shield(send()), 60)

    return pay


def deaf(release):
    async def pay():
        while not release.is_set():
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0.01)

    return pay


def once_it_is_accepted(decide):
    while True:
        with suppress(Conflict):
            return decide()
        time.sleep(0.01)


@pytest.mark.parametrize("elsewhere", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        plain,
        through_a_thread,
        through_an_executor,
        through_its_own_pool_in_another_task,
        through_a_submitted_future,
        through_anyio,
        behind_a_shield,
        deaf,
    ],
)
def test_a_write_that_still_runs_cannot_be_said_not_to_have_happened(open_runtime, monkeypatch, make, elsewhere):
    monkeypatch.setattr(attempts, "UNWIND_SECONDS", 0.05)
    release = threading.Event()
    pay = tool(severity="mutating-recoverable", name="pay", description="Pay.", timeout=0.05)(make(release))
    runtime = open_runtime(tools=[pay])
    lost = runtime.call("pay", role="editor")
    if elsewhere:  # as another host sees it, which has only the store
        monkeypatch.setattr(attempts.leases, "this_process", lambda: "another:1")
    try:
        with pytest.raises(Conflict, match="still running"):
            runtime.resolve(lost.id, happened=False, by="dana")
    finally:
        release.set()
    assert once_it_is_accepted(lambda: runtime.resolve(lost.id, happened=False, by="dana")).status == "queued"
    while not (notes := runtime.store.state(lost.run_id).notes):
        time.sleep(0.01)
    assert "probably taken effect" in str(notes)


def test_an_async_write_that_stopped_at_its_timeout_can_be_settled_at_once(open_runtime):
    @tool(severity="mutating-recoverable", timeout=0.05)
    async def pay() -> None:
        """Pay."""
        await asyncio.Event().wait()

    lost = (runtime := open_runtime(tools=[pay])).call("pay", role="editor")
    assert (lost.status, runtime.resolve(lost.id, happened=False, by="dana").status) == ("unknown", "queued")


def test_a_write_that_gives_up_on_its_own_thread_still_runs_also_on_uvloop(open_runtime):
    release = threading.Event()

    @tool(severity="mutating-recoverable")
    async def pay() -> None:
        """Pay."""
        await asyncio.wait_for(asyncio.to_thread(release.wait), 0.05)

    runtime = open_runtime(tools=[pay])

    async def pay_and_resolve():
        failed = await runtime.acall("pay", role="editor")
        try:
            with pytest.raises(Conflict, match="still running"):
                await runtime.aresolve(failed.id, happened=False, by="dana")
        finally:
            release.set()

    uvloop.run(pay_and_resolve())


def test_a_suspended_process_may_still_write(open_runtime, location):
    runtime = open_runtime()
    with child(location, "SIGSTOP", when="first") as process:
        os.waitpid(process.pid, os.WUNTRACED)
        try:
            runtime.store.db.write(lambda sql: sql.execute("UPDATE runs SET lease = lease - 10001") and None)
            (lost,) = scripted(runtime, [ledger_tool()]).resume(runtime.runs()[0].id).unknown
            with pytest.raises(Conflict, match="still running"):
                runtime.resolve(lost.id, happened=False, by="dana")
        finally:
            process.send_signal(signal.SIGKILL)
    assert runtime.resolve(lost.id, happened=False, by="dana").status == "queued"


@pytest.mark.parametrize("severity", ["read-only", "mutating-recoverable"])
def test_an_async_tool_that_returns_after_its_timeout_says_so(runtime, severity):
    @tool(severity=severity, timeout=0.01)
    async def block() -> str:
        """Hold up the event loop."""
        time.sleep(0.05)
        return "Done"

    agent = scripted(runtime, [block], call("block"), "Done")
    (late,) = agent.run("Go").calls
    assert (late.status, late.content) == ("ok", "Done")
    assert "past its timeout" in late.error and late.error in agent.model.results[0]


class Halves:
    """A write in two halves."""

    def __init__(self):
        self.begun, self.second_half, self.done = asyncio.Event(), asyncio.Event(), False

    @tool(severity="mutating-recoverable")
    async def transfer(self) -> str:
        """Transfer."""
        self.begun.set()
        await self.second_half.wait()
        self.done = True
        return "Transferred"


@pytest.mark.parametrize("how", ["stream", "anyio", "runtime"])
async def test_a_write_is_not_stopped_halfway(runtime, how):
    halves, scope = Halves(), anyio.CancelScope()
    agent = scripted(runtime, [halves], call("transfer"), "Never said")

    async def work():
        with scope:
            await agent.arun("Go")

    if how == "stream":
        await anext(updates := agent.astream("Go"))
    else:
        task = asyncio.ensure_future(work())
    await halves.begun.wait()
    run_id = runtime.runs()[0].id
    if how == "anyio":
        scope.cancel()
    else:
        task = asyncio.ensure_future(updates.aclose() if how == "stream" else runtime.acancel(run_id))
    async with asyncio.timeout(30):  # until the cancellation has reached the task that waits for the write
        while not any(each.cancelling() for each in asyncio.all_tasks()):
            await asyncio.sleep(0.01)
    halves.second_half.set()
    await task
    run = runtime.get_run(run_id)
    assert (halves.done, run.status, run.calls[0].content) == (True, "cancelled", "Transferred")


async def test_a_write_whose_own_task_is_cancelled_is_unknown(runtime):
    @tool(severity="mutating-recoverable")
    async def transfer() -> None:
        """Be cancelled, as every task is when its event loop shuts down."""
        asyncio.current_task().cancel()
        await asyncio.sleep(1)

    assert statuses(await scripted(runtime, [transfer], call("transfer")).arun("Go")) == ["unknown"]


async def test_a_cancel_during_the_shields_keeps_the_outcome_and_withholds_the_result(runtime, shop):
    screening = asyncio.Event()

    class Slow:
        name, stages = "slow", (Stage.RESULT,)

        async def check(self, content):
            screening.set()
            await asyncio.Event().wait()

    task = asyncio.ensure_future(scripted(runtime, [shop], call("add_note", text="a"), shields=[Slow()]).arun("Go"))
    await screening.wait()
    task.cancel()
    await asyncio.wait([task])
    (note,) = runtime.calls()
    assert (note.status, "Noted" in note.content) == ("ok", False)


def test_a_write_does_not_keep_what_its_finished_threads_returned(open_runtime):
    class Chunk:
        pass

    @tool(severity="mutating-recoverable")
    async def upload() -> int:
        """Read a large file in chunks, and count the chunks that are still in memory."""
        chunks = [weakref.ref(await asyncio.to_thread(Chunk)) for _ in range(200)]
        gc.collect()
        return sum(chunk() is not None for chunk in chunks)

    assert open_runtime(tools=[upload]).call("upload", role="editor").content < 100


@pytest.mark.parametrize(
    ("process", "said", "stopped", "runs"),
    [
        ("silent", "", False, False),
        ("silent", "in its outcome", True, False),
        ("silent", "in a note", True, False),
        ("silent", "that it is overdue", False, True),
        ("dead", "", True, False),
        ("dead", "that it is overdue", True, False),
        ("frozen", "", False, True),
        ("frozen", "in its outcome", True, False),
        ("this", "", True, False),
    ],
)
async def test_what_is_known_of_an_attempt_in_each_kind_of_process(runtime, monkeypatch, process, said, stopped, runs):
    for name, kind in (("is_dead", "dead"), ("is_frozen", "frozen")):
        monkeypatch.setattr(attempts.leases, name, kind.__eq__)
    run = after(WRITE._replace(process=attempts.leases.this_process() if process == "this" else process))
    lost = run.calls[CALL]
    run.apply(Ended(call=CALL, status=CallStatus.UNKNOWN, stopped=said == "in its outcome"))
    if said == "in a note":
        run.apply(Noted(topic=f"end of {CALL}"))
    if said == "that it is overdue":
        await runtime.store.awrite(lambda tx: attempts.OVERDUE.put(tx, CALL, process, 60), locks=[])
    assert await attempts.has_stopped(runtime.store, run, lost) is stopped
    assert await attempts.still_runs(runtime.store, lost) is runs


def test_an_overdue_write_renews_its_record_and_holds_up_no_other_call(open_runtime, monkeypatch):
    monkeypatch.setattr(attempts, "UNWIND_SECONDS", 0.01)
    monkeypatch.setattr(attempts, "LOOK_EVERY", 0.001)
    release, renewals, renew = threading.Event(), threading.Semaphore(0), attempts.Attempt._renew
    monkeypatch.setattr(attempts.Attempt, "_renew", lambda *given: renewals.release() or renew(*given))
    slow = tool(severity="mutating-recoverable", name="slow", description="Pay.", timeout=0.02)(plain(release))
    runtime = open_runtime(tools=[slow, Bank(OutcomeUnknown()).pay])
    try:
        overdue, other = runtime.call("slow", role="editor"), runtime.call("pay", {"cents": 1}, role="editor")
        assert all(renewals.acquire(timeout=30) for _ in range(3))
        assert runtime.resolve(other.id, happened=False, by="dana").status == "queued"
    finally:
        release.set()
    while not runtime.store.state(overdue.run_id).notes:
        time.sleep(0.01)


async def test_a_cancel_while_a_timed_out_write_unwinds_is_not_lost():
    async def write():
        try:
            await asyncio.Future()
        finally:
            waiting.cancel()
            await asyncio.sleep(0)

    attempt = attempts.Attempt(CALL, write())
    await (waiting := asyncio.ensure_future(attempt.wait(0.001, cancel_at_timeout=True)))
    assert attempt.cancellation is not None and (attempt.stopped, attempt.returned) == (True, False)


async def test_a_write_does_not_wait_for_what_another_task_shields():
    others = asyncio.ensure_future(asyncio.Event().wait())
    asyncio.shield(others)
    attempt = attempts.Attempt(CALL, asyncio.Event().wait())
    await attempt.wait(0.001, cancel_at_timeout=True)
    assert attempt.stopped
    others.cancel()


def test_a_write_that_tries_to_exit_is_uncertain(open_runtime):
    made = open_runtime(tools=[Bank(SystemExit(1)).pay]).call("pay", {"cents": 1}, role="editor")
    assert (made.status, made.uncertain, "tried to exit" in made.error) == ("failed", True, True)


def test_an_overdue_write_that_raises_is_not_noted_as_having_taken_effect(open_runtime, monkeypatch):
    monkeypatch.setattr(attempts, "LOOK_EVERY", 0.001)
    release = threading.Event()
    pay = tool(severity="mutating-recoverable", name="pay", description="Pay.", timeout=0.02)
    lost = (runtime := open_runtime(tools=[pay(lambda: release.wait() / 0)])).call("pay", role="editor")
    release.set()
    while not (notes := runtime.store.state(lost.run_id).notes):
        time.sleep(0.01)
    assert "the tool stopped" in str(notes)


def test_a_write_that_still_runs_can_be_said_to_have_happened(open_runtime):
    release = threading.Event()
    pay = tool(severity="mutating-recoverable", name="pay", description="Pay.", timeout=0.02)(plain(release))
    lost = (runtime := open_runtime(tools=[pay])).call("pay", role="editor")
    try:
        assert runtime.resolve(lost.id, happened=True, by="dana").status == "ok"
    finally:
        release.set()


@pytest.mark.parametrize("cancel", [True, False])
async def test_the_late_end_of_a_write_is_not_reported_to_the_event_loop(cancel):
    reports, release = [], asyncio.Event()
    asyncio.get_running_loop().set_exception_handler(lambda _, report: reports.append(report))

    async def write():
        await release.wait()
        raise OSError

    attempt = attempts.Attempt(CALL, write())
    await attempt.wait(0.001, cancel_at_timeout=cancel)
    release.set()
    await asyncio.wait([attempt.task])
    task = weakref.ref(attempt.task)
    del attempt
    await asyncio.sleep(0)
    gc.collect()
    assert (task(), reports) == (None, [])


async def test_a_write_that_ignores_its_cancellation_is_not_awaited_for_ever(monkeypatch):
    monkeypatch.setattr(attempts, "UNWIND_SECONDS", 0.001)
    attempt = attempts.Attempt(CALL, deaf(release := threading.Event())())
    attempt.task.add_done_callback(partial(id))  # a callback need not have a name
    waiting = asyncio.ensure_future(attempt.wait(0.001, cancel_at_timeout=True))
    done, _ = await asyncio.wait([waiting], timeout=10)
    stopped = attempt.stopped
    release.set()
    await asyncio.gather(waiting, attempt.task)
    assert done and not stopped


async def test_a_write_that_raises_after_its_thread_has_returned_has_not_returned():
    begun, release = asyncio.Event(), threading.Event()

    async def write():
        begun.set()
        await asyncio.to_thread(release.wait)
        raise OSError

    attempt = attempts.Attempt(CALL, write())
    await begun.wait()
    await attempt.wait(0.001, cancel_at_timeout=False)
    release.set()
    await asyncio.wait([attempt.task])
    assert (attempt.stopped, attempt.returned) == (True, False)


def test_a_write_has_stopped_once_its_event_loop_is_closed():
    async def begin():
        return attempts.Attempt(CALL, asyncio.Event().wait())

    with closing(asyncio.new_event_loop()) as loop:
        attempt = loop.run_until_complete(begin())
        assert not attempt.stopped
    assert attempt.stopped
    attempt.task._log_destroy_pending = False


async def test_a_cancel_before_a_write_times_out_is_not_lost():
    attempt = attempts.Attempt(CALL, asyncio.Event().wait())
    asyncio.get_running_loop().call_soon(
        (waiting := asyncio.ensure_future(attempt.wait(0.01, cancel_at_timeout=True))).cancel
    )
    await waiting
    assert attempt.timed_out and attempt.cancellation is not None


@pytest.mark.parametrize("erased", [False, True])
async def test_an_overdue_write_is_watched_at_intervals_and_its_end_noted_unless_erased(
    open_runtime, monkeypatch, erased
):
    runtime, pauses = open_runtime(tools=[Bank().pay]), []
    made = await runtime.acall("pay", {"cents": 1}, role="editor", user="mei")
    if erased:
        await asyncio.to_thread(runtime.erase, "mei")
    attempt = attempts.Attempt(made.id, asyncio.sleep(0))
    await attempt.task

    async def pause(seconds):
        pauses.append(seconds)
        assert pauses == [attempts.LOOK_EVERY]

    monkeypatch.setattr(attempts, "_overdue", {attempt})
    monkeypatch.setattr(attempts, "asyncio", SimpleNamespace(sleep=pause))
    await attempt._report_its_end(runtime.store)
    query = "SELECT 1 FROM events WHERE type = 'noted'"
    notes = runtime.store.db.read(lambda sql: sql.execute(query).fetchall())
    assert (pauses, attempts._overdue) == ([attempts.LOOK_EVERY], set())
    assert not notes if erased else list(runtime.store.state(made.run_id).notes) == [f"end of {made.id}"]


async def test_the_record_of_an_overdue_write_expires_unless_it_is_renewed(runtime, monkeypatch):
    attempt = attempts.Attempt(CALL, asyncio.sleep(0))
    await attempt.task
    await attempt._renew(runtime.store)
    recorded = partial(attempts.OVERDUE.get, name=CALL)
    assert await runtime.store.aread(recorded) == attempt.process
    pass_time(monkeypatch, attempts.leases.LEASE_MS / 1000 + 1)
    assert await runtime.store.aread(recorded) is None


async def test_a_write_that_has_stopped_does_not_run_while_its_end_is_still_to_be_noted(runtime, monkeypatch):
    attempt = attempts.Attempt(CALL, asyncio.sleep(0))
    monkeypatch.setattr(attempts, "_overdue", {attempt})
    lost = after(WRITE._replace(process=attempt.process)).calls[CALL]
    assert await attempts.still_runs(runtime.store, lost)
    await attempt.task
    assert not await attempts.still_runs(runtime.store, lost)
