"""A call that may have changed something is never run again by accident."""

import asyncio
import os
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import anyio
import pytest

from sayso import Conflict, Context, Rule, Runtime, StoreError, ToolError, tool
from sayso.shields import Patterns
from sayso.testing import call
from tests.kit import ROOT, scripted, statuses

LEDGER = Path("ledger")


def ledger_tool(then=lambda: None, first=lambda: None, **options):
    @tool(**{"severity": "mutating-recoverable", **options})
    def pay(order: str, ctx: Context) -> str:
        """Append a line."""
        first()
        with LEDGER.open("a") as file:
            file.write(f"{order} {ctx.idempotency_key}\n")
        then()
        return "Paid"

    return pay


def lines():
    return LEDGER.read_text().splitlines() if LEDGER.exists() else []


def child(location, signal_name, when="then", severity="mutating-recoverable"):
    """A process whose second call sends it a signal."""
    code = f"""
import os, signal, time
from sayso import Runtime
from sayso.testing import call
from tests.kit import scripted
from tests.runtime.pipeline.test_side_effects import ledger_tool
def hit(signals=iter([0, signal.{signal_name}])):
    if (number := next(signals)) == signal.SIGSTOP:
        signal.raise_signal(number)  # to this very thread, or it would run on for a moment
    else:
        os.kill(os.getpid(), number)
    time.sleep(0.2 if number == signal.SIGINT else 0)
pay = ledger_tool({when}=hit, severity={severity!r})
runtime = Runtime({str(location)!r})
scripted(runtime, [pay], call("pay", order="A"), call("pay", order="B"), "Done").run("Pay", user="u1")
"""
    return subprocess.Popen(
        [sys.executable, "-c", code], env={**os.environ, "PYTHONPATH": str(ROOT)}, stderr=subprocess.PIPE
    )


def killed(location, runtime, **options):
    with child(location, "SIGKILL", **options) as process:
        assert process.wait() == -signal.SIGKILL
    return runtime.runs()[0]


@pytest.mark.parametrize(("happened", "count"), [(True, 2), (False, 3)])
def test_a_killed_write_is_unknown_until_someone_says(open_runtime, location, happened, count):
    run = killed(location, runtime := open_runtime())
    agent = scripted(runtime, [ledger_tool()], "Done")
    for _ in range(2):
        run = agent.resume(run.id)
        assert (run.status, statuses(run), len(lines()), agent.model.requests) == ("paused", ["ok", "unknown"], 2, [])
    runtime.resolve(run.unknown[0].id, happened=happened, by="dana")
    done = agent.resume(run.id)
    assert (done.output, statuses(done), len(lines()), done.user) == ("Done", ["ok", "ok"], count, "u1")


@pytest.mark.parametrize("options", [{"idempotent": True}, {"severity": "read-only"}])
def test_a_killed_repeatable_call_is_retried_with_its_key(open_runtime, location, options):
    run = killed(location, runtime := open_runtime(), severity=options.get("severity", "mutating-recoverable"))
    assert scripted(runtime, [ledger_tool(**options)], "Done").resume(run.id).status == "completed"
    assert len(lines()) == 3 and lines()[1] == lines()[2] != lines()[0]


@pytest.mark.parametrize("when", ["first", "then"])
def test_reconcile_settles_a_killed_write(open_runtime, location, when):
    def reconcile(order: str, ctx: Context):
        return f"{order} {ctx.idempotency_key}" in lines() and "Paid before"

    run = killed(location, runtime := open_runtime(), when=when)
    done = scripted(runtime, [ledger_tool(reconcile=reconcile)], "Done").resume(run.id)
    assert done.calls[1].content == ("Paid" if when == "first" else "Paid before")
    assert [line[0] for line in lines()] == ["A", "B"]


@pytest.mark.parametrize("reconcile", [lambda: None, lambda: 0, lambda: 1 / 0])
def test_a_reconcile_that_cannot_tell_leaves_it_unknown(open_runtime, location, reconcile):
    run = killed(location, runtime := open_runtime())
    assert statuses(scripted(runtime, [ledger_tool(reconcile=reconcile)]).resume(run.id)) == ["ok", "unknown"]


def test_reconcile_is_not_asked_while_the_attempt_may_be_running(open_runtime):
    release, finished, asked = threading.Event(), threading.Event(), []
    pay = ledger_tool(finished.set, release.wait, timeout=0.05, reconcile=lambda: asked.append(1) or bool(lines()))
    agent = scripted(open_runtime(), [pay], call("pay", order="A"), "Done")
    run = agent.run("Pay")
    assert (statuses(agent.resume(run.id)), asked) == (["unknown"], [])
    release.set()
    finished.wait()
    while (run := agent.resume(run.id)).status == "paused":
        time.sleep(0.01)
    assert (statuses(run), len(lines())) == (["ok"], 1)


def test_a_frozen_process_keeps_the_run_until_its_lease_expires_and_is_then_shut_out(open_runtime, location):
    runtime, asked = open_runtime(), []
    agent = scripted(runtime, [ledger_tool(reconcile=lambda: asked.append(1) or False)])
    with child(location, "SIGSTOP", when="first") as process:
        os.waitpid(process.pid, os.WUNTRACED)
        run = runtime.runs()[0]
        try:
            with pytest.raises(Conflict, match="elsewhere"):
                agent.resume(run.id)
            runtime.store.db.write(lambda sql: sql.execute("UPDATE runs SET lease = lease - 10001") and None)
            assert (statuses(agent.resume(run.id)), asked) == (["ok", "unknown"], [])
        finally:
            process.send_signal(signal.SIGCONT)
        assert b"taken over" in process.communicate()[1]
    assert (runtime.get_run(run.id).status, len(lines())) == ("paused", 2)


def test_ctrl_c_lets_the_write_finish_and_then_cancels_the_run(open_runtime, location):
    with child(location, "SIGINT") as process:
        assert b"KeyboardInterrupt" in process.communicate()[1]
    run = open_runtime().runs()[0]
    assert (run.status, statuses(run)) == ("cancelled", ["ok", "ok"])


@pytest.mark.parametrize(("error", "options"), [(ToolError("no"), {}), (ValueError(), {"idempotent": True})])
def test_a_failure_that_is_safe_to_repeat_needs_no_approval(open_runtime, error, options):
    def fail():
        raise error

    pay = call("pay", order="A")
    run = scripted(open_runtime(), [ledger_tool(first=fail, **options)], pay, pay, "Done").run("Pay")
    assert statuses(run) == ["failed", "failed"]


async def sleeping_run(runtime, severity, **options):
    """A run whose first call lasts until the event that is returned is set."""
    started, wake = asyncio.Event(), asyncio.Event()

    @tool(severity=severity, **options)
    async def nap() -> None:
        """Sleep."""
        started.set()
        await wake.wait()

    agent = scripted(runtime, [nap, ledger_tool()], [call("nap"), call("pay", order="A")], call("nap"))
    task = asyncio.ensure_future(agent.arun("Nap", conversation="c"))
    await started.wait()
    return agent, task, runtime.runs()[0].id, wake


@pytest.mark.parametrize(("severity", "status"), [("read-only", "failed"), ("mutating-recoverable", "unknown")])
async def test_cancelling_the_task_gives_every_call_a_result(open_runtime, severity, status):
    agent, task, run_id, _ = await sleeping_run(runtime := open_runtime(), severity, timeout=0.5)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    run = runtime.get_run(run_id)
    assert (run.status, statuses(run), lines()) == ("cancelled", [status, "cancelled"], [])
    agent.model.turns = ["Fine"] if status == "failed" else [call("nap")]
    again = await agent.arun("Again", conversation="c")
    assert len(agent.model.results) == 2
    assert again.status == ("completed" if status == "failed" else "paused")


async def test_a_write_outlasts_any_number_of_cancellations(runtime):
    _, task, run_id, wake = await sleeping_run(runtime, "mutating-recoverable")
    for _ in range(5):
        task.cancel()
        await asyncio.sleep(0)
    wake.set()
    with pytest.raises(asyncio.CancelledError):
        await task
    run = runtime.get_run(run_id)
    assert (run.status, statuses(run), lines()) == ("cancelled", ["ok", "cancelled"], [])


@pytest.mark.parametrize("elsewhere", [False, True])
async def test_cancel_reaches_the_lease_holder(open_runtime, elsewhere):
    _, task, run_id, _ = await sleeping_run(runtime := open_runtime(), "read-only")
    with pytest.raises(Conflict):
        await scripted(open_runtime(), []).aresume(run_id)
    cancelled = await (open_runtime() if elsewhere else runtime).acancel(run_id)
    assert cancelled == await task
    assert (cancelled.status, statuses(cancelled)) == ("cancelled", ["failed", "cancelled"])


def test_cancelling_a_paused_run_withdraws_its_approvals(open_runtime, shop):
    agent = scripted(runtime := open_runtime(), [shop], [call("refund", order=o, cents=1) for o in "AB"])
    run = agent.run("Refund")
    runtime.approve(run.pending[0].id, by="dana")
    assert statuses(agent.cancel(run.id)) == ["cancelled", "cancelled"]
    with pytest.raises(Conflict):
        runtime.approve(run.pending[1].id, by="dana")
    assert (agent.resume(run.id).status, shop.done) == ("cancelled", [])


def test_a_locked_store_runs_no_tool(shop, monkeypatch):
    monkeypatch.setattr("sayso.store.backends.sqlite.LOCK_WAIT", 0.05)
    with Runtime("locked.db", tools=[shop]) as runtime:
        runtime.call("get_order", {"order": "A"})
        other = sqlite3.connect("locked.db", isolation_level=None)
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreError, match=r"locked\.db cannot be written: database is locked"):
            runtime.call("add_note", {"text": "a"}, role="editor")
        other.close()
        assert runtime.call("add_note", {"text": "b"}, role="editor").status == "ok"
    assert shop.done == [("get_order", "A"), ("add_note", "b")]


@pytest.mark.parametrize(("pragma", "cause"), [("max_page_count = 1", "full"), ("query_only = ON", "readonly")])
def test_a_store_that_fills_or_turns_read_only_in_mid_run_runs_no_more(shop, pragma, cause):
    runtime = Runtime("full.db")
    connect = runtime.store.db.driver.connect

    def crippled():
        (sql := connect()).execute(f"PRAGMA {pragma}")
        return sql

    def cripple(request):
        runtime.store.db.driver.connect = crippled
        runtime.store.db.close()
        return call("add_note", text="x" * 100_000)

    agent = scripted(runtime, [shop], call("add_note", text="first"), cripple)
    with pytest.raises(StoreError, match=cause):
        agent.run("Note")
    assert shop.done == [("add_note", "first")]
    runtime.store.db.driver.connect = connect
    agent.model.turns = ["Done"]
    assert agent.resume(runtime.runs()[0].id).output == "Done"


def test_counters_survive_a_kill(open_runtime, location):
    limit = Rule(source="local", operation="pay", limits=[{"max": 2, "per": "1h"}])
    open_runtime().admin.set_rule(limit)
    run = killed(location, runtime := open_runtime())
    agent = scripted(runtime, [ledger_tool()], call("pay", order="C"), "Done")
    runtime.resolve(agent.resume(run.id).unknown[0].id, happened=False, by="dana")
    assert statuses(agent.resume(run.id)) == ["ok", "ok", "limited"]


@pytest.mark.parametrize("how", ["task", "runtime", "anyio"])
async def test_a_tool_that_swallows_its_cancellation_does_not_keep_the_run_going(runtime, how):
    started = asyncio.Event()

    @tool(severity="read-only")
    async def stubborn() -> str:
        """Refuse to stop."""
        started.set()
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(60)
        return "Carried on"

    @tool(severity="read-only", requires_approval=True)
    def gated() -> None:
        """Wait."""

    async def work():
        with scope:
            await agent.arun("Go")

    agent = scripted(
        runtime, [stubborn, gated, ledger_tool()], [call("gated"), call("stubborn")], call("pay", order="A")
    )
    scope, task = anyio.CancelScope(), asyncio.ensure_future(work())
    await started.wait()
    await runtime.acancel(runtime.runs()[0].id) if how == "runtime" else {"task": task, "anyio": scope}[how].cancel()
    await asyncio.wait([task])
    run = runtime.runs()[0]
    assert (run.status, statuses(run), lines()) == ("cancelled", ["cancelled", "ok"], [])


def test_reconcile_waits_for_the_thread_that_an_async_tool_awaits(runtime):
    release, asked = threading.Event(), []

    @tool(severity="mutating-recoverable", timeout=0.05, reconcile=lambda: asked.append(1) or bool(lines()))
    async def pay() -> None:
        """Pay through a blocking client."""
        await asyncio.to_thread(lambda: release.wait() and LEDGER.write_text("paid"))

    run = (agent := scripted(runtime, [pay], call("pay"), "Done")).run("Pay")
    assert (statuses(agent.resume(run.id)), asked) == (["unknown"], [])
    release.set()
    while (run := agent.resume(run.id)).status == "paused":
        time.sleep(0.01)
    assert (statuses(run), lines()) == (["ok"], ["paid"])


def broken_once():
    errors = [OSError()]

    def fail():
        if errors:
            raise errors.pop()

    return fail


def test_uncertainty_lasts_through_a_conversation_until_the_call_is_settled(runtime):
    pay = [call("pay", order=order) for order in "ABCD"]
    agent = scripted(runtime, [ledger_tool(broken_once())], pay[0], "Sorry", pay[1], "Paid", pay[2], pay[3], "Paid")
    first = agent.run("Pay", conversation="c").calls[0]
    blocked = agent.variant(shields=[Patterns(patterns=["."])]).run("Hello", conversation="c")
    run = agent.run("Try another", conversation="c")
    assert (blocked.status, statuses(run), run.pending[0].earlier_attempt) == ("failed", ["pending"], first.id)
    runtime.approve(run.pending[0].id, by="dana")
    agent.resume(run.id)
    assert statuses(agent.run("And another", conversation="c")) == ["pending"]
    runtime.resolve(first.id, happened=True, by="dana")
    assert statuses(agent.run("Once more", conversation="c")) == ["ok"]


def test_an_approval_from_before_an_uncertain_call_is_asked_for_again(runtime):
    pay = ledger_tool(broken_once(), requires_approval=True)
    agent = scripted(runtime, [pay], [call("pay", order="A"), call("pay", order="B")])
    run = agent.run("Pay")
    for waiting in run.pending:
        runtime.approve(waiting.id, by="dana")
    assert "may have taken effect" in agent.resume(run.id).pending[0].reason


def test_a_called_agents_unknown_write_is_uncertain_after_a_cancel(runtime):
    release = threading.Event()
    pay = ledger_tool(release.wait, timeout=0.05)
    inner = scripted(runtime, [pay], call("pay", order="A"), call("pay", order="A"), name="billing")
    outer = scripted(runtime, [inner], *[call("billing", prompt="Pay")] * 2)
    outer.cancel(outer.run("Pay", conversation="c").id)
    release.set()
    assert "may have taken effect" in outer.run("Again", conversation="c").pending[0].reason


def test_cancelling_does_not_forget_an_external_write(runtime):
    agent = scripted(runtime, [ledger_tool(external=True)], [call("pay", order=order) for order in "AB"])
    run = agent.run("Pay")
    runtime.submit(run.pending[0].id, "Paid")
    assert statuses(agent.cancel(run.id)) == ["ok", "unknown"]


@pytest.mark.parametrize("noticed_by", ["maintain", "resolve"])
def test_a_killed_write_shows_as_unknown_without_a_resume(open_runtime, location, noticed_by):
    run = killed(location, runtime := open_runtime())
    if noticed_by == "maintain":
        runtime.maintain()
        assert runtime.calls(status="unknown")[0].id == run.calls[1].id
    runtime.resolve(run.calls[1].id, happened=True, by="dana")
    assert (scripted(runtime, [ledger_tool()], "Done").resume(run.id).output, len(lines())) == ("Done", 2)


def test_a_second_attempt_that_is_cut_off_is_unknown_like_the_first(open_runtime, location):
    def cut_off():
        raise StoreError("This leaves the call running, as a crash does.")

    runtime = open_runtime()
    run = killed(location, runtime, when="first")
    runtime.resolve(run.calls[1].id, happened=False, by="dana")
    agent = scripted(runtime, [ledger_tool(then=cut_off)], "Never asked for.")
    with pytest.raises(StoreError, match="do not call again"):
        agent.resume(run.id)
    assert statuses(runtime.cancel(run.id)) == ["ok", "unknown"]
    again = runtime.call("pay", {"order": "B"}, agent=agent, user="u1")
    assert (again.status, again.earlier_attempt, len(lines())) == ("pending", run.calls[1].id, 2)


def test_an_attempt_that_did_not_happen_stays_so_after_an_approval(open_runtime, location):
    runtime = open_runtime()
    run = killed(location, runtime, when="first")
    runtime.resolve(run.calls[1].id, happened=False, by="dana")
    paused = scripted(runtime, [ledger_tool(requires_approval=True)], "Never asked for.").resume(run.id)
    runtime.approve(paused.pending[0].id, by="dana")
    assert statuses(runtime.cancel(run.id)) == ["ok", "cancelled"]


def test_a_store_that_fails_after_the_tool_ran_says_so(monkeypatch):
    monkeypatch.setattr("sayso.store.backends.sqlite.LOCK_WAIT", 0.05)
    other = sqlite3.connect("locked.db", isolation_level=None, check_same_thread=False)
    with Runtime("locked.db", tools=[ledger_tool(lambda: other.execute("BEGIN IMMEDIATE"))]) as runtime:
        with pytest.raises(StoreError, match=r"local\.pay had been started: resume the run run_"):
            runtime.call("pay", {"order": "A"}, role="editor")
        other.close()


async def test_a_cancel_at_any_moment_leaves_a_run_that_reads_back_whole(runtime, shop):
    turn = [*(call("get_order", order=str(n)) for n in range(10)), call("add_note", text="a")]
    for rounds in range(40):
        task = asyncio.ensure_future(scripted(runtime, [shop], turn, "Done").arun("Go"))
        for _ in range(rounds):
            await asyncio.sleep(0.0002 if rounds % 2 else 0)
        task.cancel()
        await asyncio.wait([task])
    for run in runtime.runs():
        assert run.status in ("cancelled", "completed")
        assert not {"queued", "running"} & set(statuses(run))
