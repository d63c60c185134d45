"""What holds on both databases."""

import asyncio
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from sayso import load
from sayso.core.errors import ConfigError, StoreError
from sayso.runtime.changes import AgentChange
from sayso.store.keys import Key
from sayso.workers import advancing, background, work
from tests.workers import shop
from tests.workers.shop import call, names


@asynccontextmanager
async def serving(**options):
    """A server with a store object of its own, and on PostgreSQL a worker with another."""
    async with load() as server, load() as worker, background(server, **options) as found:
        if await found.workers_alive() is None:
            yield found
        else:
            async with work(worker, **options):
                yield found


async def test_runs_queued_before_and_after_the_start_are_advanced(start, reaches):
    before = await start(call("write", name="a"), call("write", name="b"))
    async with serving():
        assert (await reaches(before, "completed")).output == shop.ANSWER
        await reaches(await start(call("write", name="c")), "completed")
    assert names() == ["a", "b", "c"]


async def test_a_paused_run_holds_no_slot_and_resumes_once_decided_elsewhere(project, start, reaches):
    async with serving(concurrency=1):
        paused = await reaches(await start(call("gated", name="gated")), "paused")
        await reaches(await start(call("write", name="other")), "completed")
        await project.runtime.aapprove(paused.pending[0].id, by="dana")
        await reaches(paused, "completed")
    assert names() == ["other", "gated"]


async def test_a_run_outlasts_an_outage_of_its_model(project, model, start, reaches, monkeypatch):
    monkeypatch.setattr("sayso.models.failures.ATTEMPTS", 1)
    monkeypatch.setattr("sayso.agent.outages.FIRST_DELAY_MS", 10)
    model.say(model.otherwise, 503, 503)
    async with serving():
        run = await reaches(await start(call("write", name="a")), "completed")
    assert (run.output, names(), project.runtime.store.state(run.id).steps) == (shop.ANSWER, ["a"], 2)
    assert len(model.requests) == 4


async def test_no_decision_is_lost_however_soon_it_comes(project, start, reaches):
    async def see_through(number):
        run = await start(*(call("gated", name=f"{number}-{step}") for step in range(3)))
        with project.runtime.store.notifier.watch(run.id) as watch:
            while not (run := await project.runtime.aget_run(run.id)).status.ended:
                await (project.runtime.aapprove(run.pending[0].id, by="dana") if run.pending else watch.wait())

    async with serving(concurrency=4), asyncio.timeout(60):
        await asyncio.gather(*map(see_through, range(8)))
    assert sorted(names()) == [f"{number}-{step}" for number in range(8) for step in range(3)]


async def test_no_more_runs_go_at_once_than_allowed(project, start, reaches, until):
    runs = [await start(call("write", name=str(number), hold=True)) for number in range(5)]
    async with serving(concurrency=2):
        await until(lambda: len(names()) == 2)
        Path("go").touch()
        for run in runs:
            await reaches(run, "completed")
    moves = [[entry.at for entry in project.runtime.store.events(run.id) if entry.type == "run_moved"] for run in runs]
    assert max(sum(other[0] <= own[0] < other[-1] for other in moves) for own in moves) == 2


async def test_a_run_that_is_not_in_the_background_is_left_to_its_program(project, start, reaches):
    own = await project.agents["clerk"].arun(shop.prompt(call("gated", name="own")))
    async with serving():
        await project.runtime.aapprove(own.pending[0].id, by="dana")
        await reaches(await start(), "completed")
    assert names() == []


async def test_an_approval_expires_and_its_run_resumes(start, reaches):
    shop.create(Path(), '[limits]\napproval_wait = "100ms"')
    async with serving():
        run = await reaches(await start(call("gated", name="late")), "completed")
    assert run.calls[0].status == "rejected" and names() == []


async def test_text_arrives_as_it_is_written(start, reaches, until):
    chunks = []
    async with serving() as server:
        run = await start(call("write", name="a", hold=True))
        with server.on_text(run.id, chunks.append):
            await reaches(await start(), "completed")  # whose text is not this run's
            Path("go").touch()
            await until(lambda: "".join(chunks) == shop.ANSWER)


async def test_a_run_whose_agent_is_gone_says_why_rests_and_resumes_when_it_is_back(
    project, start, reaches, until, monkeypatch, caplog
):
    monkeypatch.setattr(advancing, "RETRY_MS", 2200)
    project.agents.save("temp", table := {"model": "openai-chat:test"})
    orphan = await project.agents["temp"].astart(shop.prompt())
    project.runtime.admin.change(AgentChange("temp", None), by="test")  # as for a worker with an older sayso.toml
    attempts, postpone = [], advancing.Advancer._postpone
    monkeypatch.setattr(advancing.Advancer, "_postpone", lambda *args: attempts.append(args) or postpone(*args))
    async with serving(concurrency=1):
        reason = await until(lambda: project.runtime.store.state(orphan.id).notes.get("stalled"))
        await reaches(await start(call("write", name="other")), "completed")
        project.runtime.admin.change(AgentChange("temp", table), by="test")
        await reaches(orphan, "completed")
    assert "no agent 'temp'" in reason and caplog.text.count(reason) == 1
    assert len(attempts) <= 3


async def test_a_shutdown_lets_the_call_finish_and_starts_no_other(project, model, start, reaches, until):
    run = await start(call("write", name="a", hold=True), call("write", name="b"))
    async with serving():
        await until(names)
        asyncio.get_running_loop().call_later(1, Path("go").touch)
    left = project.runtime.get_run(run.id)
    assert (left.status, [each.status for each in left.calls], len(model.requests)) == ("running", ["ok"], 1)
    async with serving():
        await reaches(run, "completed")
    assert names() == ["a", "b"]


async def test_a_call_that_outlasts_the_grace_is_unknown_and_not_repeated(start, reaches, until):
    run = await start(call("write", name="a", hold=True))
    async with serving(grace=0):
        await until(names)
    async with serving():
        assert len((await reaches(run, "paused")).unknown) == 1
    assert names() == ["a"]


async def test_a_running_run_is_cancelled_from_another_process(project, start, until):
    async with serving():
        run = await start(call("write", name="a", hold=True))
        await until(names)
        cancelling = asyncio.ensure_future(project.runtime.acancel(run.id))
        await until(lambda: project.runtime.store.state(run.id).cancelling)
        (project.folder / "go").touch()
        cancelled = await cancelling
    assert (cancelled.status, cancelled.calls[0].status) == ("cancelled", "ok")


async def test_a_killed_workers_run_is_taken_over_and_its_write_not_repeated(project, start, spawn, reaches, until):
    run, worker = await start(call("write", name="a", hold=True), call("write", name="b")), spawn()
    await until(names)
    worker.kill()
    async with serving():
        (unknown,) = (await reaches(run, "paused")).unknown
        await project.runtime.aresolve(unknown.id, happened=True, by="dana")
        await reaches(run, "completed")
    assert names() == ["a", "b"]


async def test_a_wrong_key_or_option_stops_the_start(start, monkeypatch):
    await start()
    with pytest.raises(ConfigError, match="concurrency"):
        await serving(concurrency=0).__aenter__()
    monkeypatch.setenv("SAYSO_KEY", Key().text)
    with pytest.raises(StoreError, match="wrong key"):
        await serving().__aenter__()


def test_importing_needs_no_extra():
    program = "import sys, sayso.workers; sys.exit(bool({'psycopg', 'procrastinate'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", program], check=True)
