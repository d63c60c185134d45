"""Several processes make limited writes on one PostgreSQL, on loopback and across a delay. Prints Markdown tables.

    .venv/bin/python benchmarks/many_writers.py [--processes 4] [--callers 16] [--round-trip 5] [--seconds 10]

Each caller makes one call after another with `Runtime.acall`: a write with a limit, to a tool that does nothing. The
database has fsync on. The delay comes from a proxy on this machine, whose CPU counts against the distant figures only.
"""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass

import psutil
import run as peers
from postgres import cpu

from sayso import Rule, Runtime, tool
from sayso.policy import Limit
from sayso.store.audit.verify import verify
from sayso.store.keys import Key

sys.path.append(str(peers.HERE.parent))
from tests.latency import DelayingProxy
from tests.postgres import Cluster

UNREACHED = 10**9


@tool(severity="mutating-recoverable")
async def pay(order: str) -> str:
    """Pay for an order."""
    return "Paid"


@dataclass(frozen=True)
class Load:
    processes: int
    callers: int
    """In each process."""
    seconds: float
    by: str = "user"
    """`user` gives each caller a counter of its own, and `all` gives them one between them."""
    cap: int = UNREACHED


async def caller_process(url: str, number: int, load: Load) -> None:
    """Warms up, waits for a line on stdin, makes calls, and prints how many ended in each status."""
    statuses: Counter[str] = Counter()

    async def make_calls(user: str, name: str, seconds: float, statuses: Counter[str]) -> None:
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            call = await runtime.acall(name, {"order": os.urandom(8).hex()}, role="editor", user=user)
            statuses[call.status] += 1

    @tool(severity="mutating-recoverable")
    async def warm_up(order: str) -> str:
        """Open the connections."""
        return ""

    rule = Rule(source="local", operation="pay", limits=[Limit(max=load.cap, per="1h", by=load.by)])
    users = [f"user-{number}-{index}" for index in range(load.callers)]
    async with Runtime(url, tools=[pay, warm_up], rules=[rule]) as runtime:
        await asyncio.gather(*(make_calls(user, "warm_up", 1.5, Counter()) for user in users))
        await runtime.amaintain()
        print(flush=True)
        await asyncio.to_thread(sys.stdin.readline)
        await asyncio.gather(*(make_calls(user, "pay", load.seconds, statuses) for user in users))
        await runtime.amaintain()  # sealing is part of a call's cost
        print(json.dumps(statuses), flush=True)
        await asyncio.to_thread(sys.stdin.readline)


@dataclass(frozen=True)
class Result:
    statuses: Counter[str]
    per_second: float
    client_ms: float
    server_ms: float
    round_trips: float | None
    log_bytes: float
    table_bytes: float


def sizes(cluster: Cluster, url: str) -> tuple[float, float]:
    """Returns the bytes written to the write-ahead log, and the bytes in the database."""
    with cluster.connect(url) as connection:
        query = "SELECT (pg_current_wal_lsn() - '0/0')::float8, pg_database_size(current_database())::float8"
        return connection.execute(query).fetchone()


def measure(cluster: Cluster, load: Load, round_trip_ms: float) -> Result:
    url = cluster.create_database()
    with ExitStack() as stack:
        proxy = stack.enter_context(DelayingProxy(cluster.port, round_trip_ms)) if round_trip_ms else None
        children = []
        for number in range(load.processes):
            order = json.dumps([proxy.url(url) if proxy else url, number, vars(load)])
            command = [sys.executable, __file__, "--caller-process", order]
            children.append(stack.enter_context(psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)))

        def counts() -> list[float]:
            trips = proxy.round_trips if proxy else 0
            server = cpu(psutil.Process(cluster.pid))
            return [time.monotonic(), sum(map(cpu, children)), server, trips, *sizes(cluster, url)]

        for child in children:
            child.stdout.readline()
        before = counts()
        for child in children:
            child.stdin.write(b"\n")
            child.stdin.flush()
        statuses = sum((Counter(json.loads(child.stdout.readline())) for child in children), Counter())
        took, client, server, trips, log, tables = (
            (after - then) / statuses.total() for after, then in zip(counts(), before, strict=True)
        )
        for child in children:
            child.stdin.close()
    with Runtime(url) as runtime:
        if problems := verify(runtime.store).problems:
            raise AssertionError(problems[0])
    cluster.drop_database(url)
    if statuses["ok"] != min(load.cap, statuses.total()):
        raise AssertionError(f"With a cap of {load.cap}, the calls ended as {statuses}.")
    return Result(statuses, 1 / took, client * 1000, server * 1000, trips if proxy else None, log, tables)


def measured_round_trip(cluster: Cluster, round_trip_ms: float) -> float:
    with DelayingProxy(cluster.port, round_trip_ms) as proxy, cluster.connect(proxy.url(cluster.url())) as connection:
        times = []
        for _ in range(50):
            began = time.perf_counter()
            connection.execute("SELECT 1")
            times.append(time.perf_counter() - began)
    return statistics.median(times) * 1000


def report(cluster: Cluster, options: argparse.Namespace) -> None:
    processes, callers, seconds, delay = options.processes, options.callers, options.seconds, options.round_trip
    print(
        f"{processes} processes. A round trip through the proxy takes {measured_round_trip(cluster, delay):.1f} ms.\n"
    )
    print("| Counters | Callers in each process | Calls a second on loopback | Distant | Kept | Round trips a call |")
    print("|---|---|---|---|---|---|")
    costs = []
    for name, load in (
        ("One for each user", Load(processes, callers, seconds)),
        ("One for each user", Load(processes, 1, seconds)),
        ("One for all", Load(processes, callers, seconds, by="all")),
    ):
        near, far = measure(cluster, load, 0), measure(cluster, load, delay)
        rates = f"{near.per_second:.0f} | {far.per_second:.0f} | {far.per_second / near.per_second:.0%}"
        print(f"| {name} | {load.callers} | {rates} | {far.round_trips:.1f} |", flush=True)
        costs.append(near)
    capped = measure(cluster, Load(processes, callers, min(seconds, 4), by="all", cap=100), delay)
    print(f"\nUnder one cap of 100, {capped.statuses['ok']} of {capped.statuses.total()} distant calls ran.\n")
    print("| Cost of a call in the first row, on loopback | Figure |\n|---|---|")
    print(f"| CPU in the calling process | {costs[0].client_ms:.1f} ms |")
    print(f"| CPU in PostgreSQL | {costs[0].server_ms:.1f} ms |")
    print(f"| Write-ahead log | {costs[0].log_bytes / 1000:.1f} kB |")
    print(f"| Tables and indexes, before any vacuum | {costs[0].table_bytes / 1000:.1f} kB |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--processes", type=int, default=4)
    parser.add_argument("--callers", type=int, default=16, help="concurrent callers in each process")
    parser.add_argument("--round-trip", type=float, default=5, help="milliseconds that the proxy adds")
    parser.add_argument("--seconds", type=float, default=10, help="for each figure")
    parser.add_argument("--caller-process", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.caller_process:
        url, number, load = options.caller_process
        asyncio.run(caller_process(url, number, Load(**load)))
        return
    peers.SCRATCH.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as state, Cluster(peers.SCRATCH) as cluster:
        os.environ.update(SAYSO_KEY=Key().text, XDG_STATE_HOME=state)
        report(cluster, options)


if __name__ == "__main__":
    main()
