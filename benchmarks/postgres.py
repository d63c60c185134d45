"""Sayso on a PostgreSQL of its own, with fsync on, all on this machine. Prints a Markdown table.

    .venv/bin/python benchmarks/postgres.py

The peer's row needs the environments of `run.py --setup`.
"""

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import run as peers
from worker import steady
from workload import MAX_TURNS, MODEL, Driver, Script

from sayso import Agent, Rule, load
from sayso.core.values import now
from sayso.project import Project
from sayso.store.keys import Key
from sayso.workers import background

sys.path.append(str(peers.HERE.parent))
from tests.postgres import Cluster

PEER = "openai_agents_sqlite"
RUNS, SAMPLES, PAUSED, IDLE_SECONDS = 400, 100, 100_000, 8
TOOLS = """
from workload import make_tool
from sayso import tool

for index in range(10):
    globals()[f"tool_{index}"] = tool(severity="mutating-recoverable")(make_tool(index))
"""
PROJECT = """
sources.bench = {{ kind = "python", module = "tools.py" }}
agents.bench = {{ model = "openai-chat:{}", base_url = "{}", role = "editor", tools = ["bench.*"], max_steps = {} }}
"""


def row(what: str, figure: str) -> None:
    print(f"| {what} | {figure} |", flush=True)


def cpu(process: psutil.Process) -> float:
    """Returns the CPU seconds of a process and of its children, living or ended."""
    total = 0.0
    for each in (process, *process.children()):
        with suppress(psutil.NoSuchProcess):
            total += sum(each.cpu_times()[:4])
    return total


@dataclass
class InProcess:
    """Presents an agent as the subject that `worker.py` measures."""

    agent: Agent
    runs: int = 0

    @asynccontextmanager
    async def open(self, tools: int) -> AsyncIterator[Driver]:
        async def run(prompt: str) -> str:
            self.runs += 1
            return str((await self.agent.arun(prompt)).output)

        yield Driver(run, None)


@contextmanager
def workers(folder: Path, url: str, count: int) -> Iterator[list[psutil.Process]]:
    env = os.environ | {"SAYSO_DATABASE_URL": url, "PYTHONPATH": str(peers.HERE)}
    command = [Path(sys.executable).with_name("sayso"), "worker"]
    started = [psutil.Popen(command, cwd=folder, env=env, stderr=subprocess.DEVNULL) for _ in range(count)]
    try:
        yield started
    finally:
        for process in started:
            process.terminate()
        psutil.wait_procs(started)


def value(project: Project, query: str) -> int:
    return project.runtime.store.db.read(lambda sql: sql.execute(query).fetchone()[0])


async def finished(project: Project, poll: float) -> None:
    async with asyncio.timeout(60):
        while value(project, "SELECT count(*) FROM runs WHERE status = 'running'"):
            await asyncio.sleep(poll)
    if value(project, "SELECT count(*) FROM runs WHERE status = 'failed'"):
        raise AssertionError(project.runtime.runs(status="failed")[0].error)


async def step(folder: Path, cluster: Cluster, base_url: str) -> None:
    script = Script(steps=10)
    for name, store in (("SQLite", folder / "sayso.db"), ("PostgreSQL", cluster.create_database())):
        async with load(folder, store=store) as project:
            await project.runtime.amaintain()
            subject, before = InProcess(project.agents["bench"]), cpu(psutil.Process(cluster.pid))
            result = await steady(subject, script)
            server = (cpu(psutil.Process(cluster.pid)) - before) * 1000 / subject.runs / script.steps
            row(f"CPU a step on {name}", f"{result['cpu_ms']:.1f} ms")
    row("The same, in PostgreSQL's own processes", f"{server:.1f} ms")
    if Path(peers.python(peers.SUBJECTS[PEER].venv)).exists():
        result = peers.run_worker(peers.SUBJECTS[PEER], "step", base_url, 40)
        row("CPU a step, OpenAI Agents on SQLite", f"{result['cpu_ms']:.1f} ms")


async def throughput(folder: Path, url: str, count: int) -> None:
    """Measures runs a second, from the first step of a queue of runs to the last step."""
    async with load(folder, store=url) as project, background(project):
        prompts = (Script(steps=5, latency_ms=50, seed=seed).prompt() for seed in range(RUNS))
        await asyncio.gather(*map(project.agents["bench"].astart, prompts))
        with workers(folder, url, count):
            await finished(project, 0.25)
        took = value(project, "SELECT max(at) - min(at) FROM events WHERE type = 'run_moved'") / 1000
    row(
        f"Runs a second (5 writes each, 50 ms a model request) with {count} worker{'s' * (count > 1)}",
        f"{RUNS / took:.0f}",
    )


async def latency(project: Project) -> None:
    """Measures the time from the call that queues a run to the event with which an idle worker starts it."""
    waits = []
    for _ in range(SAMPLES + 1):
        asked, run = now(), await project.agents["bench"].astart(Script(steps=0).prompt())
        await finished(project, 0.04)
        waits.append(next(e.at for e in project.runtime.store.events(run.id) if e.type == "run_moved") - asked)
    cuts = statistics.quantiles(waits[1:], n=20)
    row("Queue to start: median, 95th percentile", f"{cuts[9]:.0f} ms, {cuts[18]:.0f} ms")


async def pause_many(project: Project, cluster: Cluster, url: str) -> None:
    """Pauses one run for real, and copies its rows under other ids."""
    await project.runtime.admin.aset_rule(Rule(source="bench", operation="tool_000", requires_approval=True))
    run = await project.agents["bench"].astart(Script(steps=1).prompt())
    await finished(project, 0.04)
    (call,) = project.runtime.get_run(run.id).pending
    await project.runtime.amaintain()
    with cluster.connect(url) as admin:
        for table, column in (("runs", "id"), ("calls", "run"), ("events", "run")):
            admin.execute(
                f"INSERT INTO {table} SELECT copied.* FROM {table} t, generate_series(2, {PAUSED}) n,"
                f" jsonb_populate_record(t, jsonb_build_object('id', t.{column} || n, 'run', t.{column} || n)) copied"
                f" WHERE t.{column} = '{call.run_id}'"
            )
        admin.execute("VACUUM ANALYZE")  # now, and not by itself in the middle of the measurement
        admin.execute("CHECKPOINT")


async def idle(project: Project, worker: psutil.Process, server: psutil.Process) -> None:
    paused = value(project, "SELECT count(*) FROM runs WHERE status = 'paused'")
    before = [cpu(worker), cpu(server)]
    time.sleep(IDLE_SECONDS)
    shares = [(cpu(each) - then) / IDLE_SECONDS for each, then in zip((worker, server), before, strict=True)]
    row(
        f"An idle worker beside {paused:,} paused runs: its CPU, PostgreSQL's, its memory",
        f"{shares[0]:.1%}, {shares[1]:.1%} of a core, {worker.memory_info().rss / 2**20:.0f} MiB",
    )


async def measure(folder: Path, cluster: Cluster, base_url: str) -> None:
    (folder / "tools.py").write_text(TOOLS)
    (folder / "sayso.toml").write_text(PROJECT.format(MODEL, base_url, MAX_TURNS))
    print("| What | Figure |\n|---|---|")
    await step(folder, cluster, base_url)
    for count in (1, 2):
        await throughput(folder, url := cluster.create_database(), count)
        cluster.drop_database(url)
    async with load(folder, store=(url := cluster.create_database())) as project, background(project):
        with workers(folder, url, 1) as (worker,):
            await latency(project)
            await idle(project, worker, psutil.Process(cluster.pid))
            await pause_many(project, cluster, url)
            await idle(project, worker, psutil.Process(cluster.pid))


def main() -> None:
    peers.SCRATCH.mkdir(parents=True, exist_ok=True)
    os.environ.update(SAYSO_KEY=Key().text, OPENAI_API_KEY="unused", NO_PROXY="127.0.0.1")
    command = [sys.executable, peers.HERE / "model_server.py"]
    with (
        tempfile.TemporaryDirectory(dir=peers.SCRATCH) as folder,
        Cluster(peers.SCRATCH) as cluster,
        subprocess.Popen(command, stdout=subprocess.PIPE) as model,
    ):
        try:
            asyncio.run(measure(Path(folder), cluster, f"http://127.0.0.1:{int(model.stdout.readline())}/v1"))
        finally:
            model.terminate()


if __name__ == "__main__":
    main()
