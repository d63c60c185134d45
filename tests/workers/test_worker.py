"""Workers on PostgreSQL, and the ways in which they and their jobs get lost."""

import asyncio
import os
import signal
import subprocess
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from sayso import load
from sayso.store.audit.verify import verify
from sayso.workers import background, work, worker
from tests.postgres import PASSWORD, binaries
from tests.workers.shop import call, ledger, names, prompt

pytestmark = pytest.mark.slow


@pytest.fixture
def database():
    return "postgres"


@pytest.fixture
def query(project):
    return lambda text: project.runtime.store.db.write(lambda sql: sql.execute(text).fetchall())


JOBS = "SELECT queueing_lock FROM procrastinate_jobs WHERE task_name = 'sayso.advance'"


async def test_servers_that_start_together_make_the_queue_once_and_only_queue(project, start, query):
    async with AsyncExitStack() as stack:
        projects = [await stack.enter_async_context(load()) for _ in range(4)]
        servers = await asyncio.gather(*(stack.enter_async_context(background(each)) for each in projects))
        run = await start(call("write", name="a"))
        assert query(JOBS) == [(run.id,)]
        assert await servers[0].workers_alive() == 0
    assert names() == []


async def test_a_decision_and_its_job_are_one_commit(project, start, reaches, query):
    async with work(project):
        run = await reaches(await start(call("gated", name="a")), "paused")
    assert query(JOBS) == []
    await project.runtime.aapprove(run.pending[0].id, by="dana")
    assert query(JOBS) == [(run.id,)]


@pytest.mark.parametrize("loss", ["DELETE FROM procrastinate_jobs", "UPDATE procrastinate_jobs SET status = 'doing'"])
async def test_a_run_whose_job_was_lost_is_swept_up(project, start, reaches, query, until, monkeypatch, loss):
    monkeypatch.setattr(worker, "MAINTAIN_EVERY", 1)
    async with background(project):
        run = await start(call("write", name="a"))
    query(loss)
    async with work(project):
        await reaches(run, "completed")
        await until(lambda: not query(JOBS))


async def test_the_periodic_job_seals_the_log(project, start, reaches, query, until, monkeypatch):
    monkeypatch.setattr(worker, "MAINTAIN_EVERY", 1)
    monkeypatch.setattr("sayso.store.maintenance.SEAL_EVERY", 3600)
    async with work(project):
        await reaches(await start(), "completed")
        await until(lambda: not query("SELECT id FROM runs WHERE sealed = 0"))


async def test_a_pruned_worker_joins_again(project, start, reaches, query, until):
    async with background(project) as server, work(project):
        await until(server.workers_alive)
        query("DELETE FROM procrastinate_workers")
        await reaches(await start(), "completed")
        assert await server.workers_alive() == 1


async def test_a_running_call_outlives_a_restart_of_the_database(project, start, reaches, until, postgres_cluster):
    async with work(project):
        run = await start(call("write", name="a", hold=True))
        await until(names)
        await asyncio.to_thread(postgres_cluster.restart, crash=True)
        await reaches(await start(call("write", name="b")), "completed")
        Path("go").touch()
        assert (await reaches(run, "completed")).calls[0].status == "ok"


async def test_a_frozen_worker_is_replaced_and_stands_back_when_it_wakes(project, start, spawn, reaches, until, query):
    run, frozen = await start(call("write", name="a", hold=True), call("write", name="b")), spawn()
    await until(names)
    frozen.send_signal(signal.SIGSTOP)
    async with work(project):
        query("UPDATE runs SET lease = 1 WHERE holder IS NOT NULL")  # as ten seconds would
        (unknown,) = (await reaches(run, "paused")).unknown
        await project.runtime.aresolve(unknown.id, happened=True, by="dana")
        await reaches(run, "completed")
    events = project.runtime.store.events(run.id)
    Path("go").touch()
    frozen.send_signal(signal.SIGCONT)
    await reaches(await start(call("write", name="c")), "completed")
    assert project.runtime.store.events(run.id) == events
    assert names() == ["a", "b", "c"] and ledger()[-1][2] == str(frozen.pid)
    assert "Traceback" not in Path("log").read_text() and run.id not in Path("log").read_text()


async def test_sigterm_lets_the_call_finish(project, start, spawn, until, query):
    run, process = await start(call("write", name="a", hold=True), call("write", name="b")), spawn()
    await until(names)
    process.terminate()
    await until(lambda: not query("SELECT id FROM procrastinate_workers"))
    Path("go").touch()
    assert await asyncio.to_thread(process.wait) == 0
    assert [each.status for each in project.runtime.get_run(run.id).calls] == ["ok"]
    assert query(JOBS) == [(run.id,)]
    assert "Traceback" not in Path("log").read_text()


async def test_a_second_signal_does_not_wait(start, spawn, until, query):
    await start(call("write", name="a", hold=True))
    process = spawn("--grace", "600")
    await until(names)
    process.terminate()
    await until(lambda: "Stopping" in Path("log").read_text())
    process.terminate()
    assert await asyncio.to_thread(process.wait) == 130
    assert query("SELECT id FROM runs WHERE holder IS NOT NULL") == []
    assert "cut off" in str(query("SELECT data FROM events WHERE status = 'unknown'"))


async def test_a_worker_stops_while_the_database_is_away(spawn, project, until, postgres_cluster):
    process = spawn()
    async with background(project) as server:
        await until(server.workers_alive)
    postgres_cluster.stop()
    try:
        await until(lambda: "lost the queue" in Path("log").read_text())
        process.terminate()
        assert await asyncio.to_thread(process.wait, 60) == 0
    finally:
        postgres_cluster.start()
    assert "Traceback" not in Path("log").read_text()


async def test_a_dump_restores_to_a_store_that_verifies_and_queues(project, start, reaches, postgres_cluster):
    async with work(project):
        run = await reaches(await start(call("gated", name="a")), "paused")
    await project.runtime.amaintain()
    url = postgres_cluster.create_database()
    subprocess.run([binaries() / "pg_dump", "-Fc", "--file=dump", os.environ["SAYSO_DATABASE_URL"]], check=True)
    subprocess.run([binaries() / "pg_restore", "--no-owner", f"--dbname={url}", "dump"], check=True)
    async with load(store=url) as restored, work(restored):
        assert verify(restored.runtime.store).ok
        await restored.runtime.aapprove(run.pending[0].id, by="dana")
        async with asyncio.timeout(60):
            while restored.runtime.get_run(run.id).status != "completed":
                await asyncio.sleep(0.02)
    assert names() == ["a"]


async def test_the_owner_of_a_database_needs_no_other_right(model, postgres_cluster, until):
    with postgres_cluster.connect() as admin:
        admin.execute(f"CREATE ROLE plain LOGIN PASSWORD '{PASSWORD}'")
    url = postgres_cluster.create_database("OWNER plain").replace("//sayso:", "//plain:")
    async with load(store=url) as project, work(project):
        run = await project.agents["clerk"].astart(prompt(call("write", name="a")))
        await until(lambda: project.runtime.get_run(run.id).status == "completed")
