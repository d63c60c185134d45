"""Two servers and three workers on one PostgreSQL make writes while processes are killed, frozen and restarted.

    python -m tests.soak.cluster [--writes 2000] [--seed 1] [--round-trip 5]

Each write leaves a line in a file, which is then held against the worklog. Everything runs on loopback,
and a proxy puts the database some milliseconds away.
"""

import argparse
import asyncio
import json
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import aiohttp

from sayso import load
from sayso.core.errors import Conflict, StoreError
from sayso.store.audit.verify import verify
from sayso.store.keys import Key
from tests.latency import DelayingProxy
from tests.postgres import Cluster, free_port
from tests.workers import shop

FAULTS = (
    *("kill_worker", "freeze_worker") * 3,
    *("kill_server", "stop_worker", "crash_postgres") * 2,
    "freeze_server",
    "restart_postgres",
)
ROUGH_SECONDS = {"freeze_worker": 13, "freeze_server": 6}
"""How long a fault lasts, if more than three seconds, so that the writes can be spread over them all."""
TAKEOVER_SECONDS = 15
PATIENCE = 90
WORKER_STARTED = "Advancing the runs"
LIMIT = '[[rules]]\nsource = "shop"\noperation = "scarce"\nlimits = [{{ max = {}, per = "1d" }}]\n'


class Soak:
    """A run makes four writes, some of them after an approval, and tries a fifth under a limit that half will pass."""

    def __init__(self, folder, cluster, env, writes, seed):
        self.folder, self.cluster, self.env = folder, cluster, env
        self.random = random.Random(seed)
        self.plans = [self._plan(number) for number in range(writes // 4)]
        self.limit = len(self.plans) // 2
        shop.create(folder, LIMIT.format(self.limit))
        self.project = load(folder, store=env["SAYSO_DATABASE_URL"])
        self.runtime = self.project.runtime
        self.ports = [free_port(), free_port()]
        self.servers, self.workers, self.runs, self.takeovers, self.problems = [], [], [], [], []
        self.figures = Counter()
        self.frozen = False

    def _plan(self, number):
        tools = [*self.random.choices(["write", "gated"], [4, 1], k=4), "scarce"]
        self.random.shuffle(tools)
        return [
            shop.call(tool, name=f"{tool}-{number}-{step}", seconds=self.random.choice([0, 0.1, 0.5]))
            for step, tool in enumerate(tools)
        ]

    def command(self, *arguments, log="log"):
        return shop.command(*arguments, folder=self.folder, env=self.env, log=log)

    def serve(self, index):
        return self.command("serve", "--port", str(self.ports[index]))

    async def query(self, text, *parameters):
        return await self.runtime.store.db.aread(lambda sql: sql.execute(text, parameters).fetchall())

    async def run(self, faults):
        """Runs the soak. All processes start together on an empty database, and so race to migrate it."""
        self.servers, self.workers = [self.serve(0), self.serve(1)], [self.command("worker") for _ in range(3)]
        await asyncio.to_thread(self.command("tokens", "create", "soak", "--agent", "clerk", "--json", log="t").wait)
        said = (self.folder / "t").read_text()
        headers = {"Authorization": f"Bearer {json.JSONDecoder().raw_decode(said, said.index('{'))[0]['token']}"}
        seconds = sum(ROUGH_SECONDS.get(fault, 3) for fault in faults)
        async with aiohttp.ClientSession(headers=headers, timeout=aiohttp.ClientTimeout(3)) as self.http:
            await self.submit(0)
            async with asyncio.timeout(2 * seconds + PATIENCE), asyncio.TaskGroup() as tasks:
                operator = tasks.create_task(self.operate())
                await asyncio.gather(self.submit_all(seconds), self.inject_faults(faults))
                await self.settle()
                operator.cancel()
            await self.check()

    async def request(self, method, path, **options):
        """Sends a request as a client behind a load balancer does, to whichever server answers."""
        async with asyncio.timeout(PATIENCE):
            while True:
                url = f"http://127.0.0.1:{random.choice(self.ports)}/api/v1{path}"
                with suppress(aiohttp.ClientError, TimeoutError):
                    async with self.http.request(method, url, **options) as response:
                        if response.status != 503:
                            assert response.ok, f"{method} {path}: {response.status} {await response.text()}"
                            return await response.json()
                await asyncio.sleep(0.1)

    async def submit(self, number, after=0):
        await asyncio.sleep(after)
        body, headers = {"prompt": shop.prompt(*self.plans[number])}, {"Idempotency-Key": f"run-{number}"}
        self.runs.append((await self.request("POST", "/agents/clerk/runs", json=body, headers=headers))["id"])

    async def submit_all(self, seconds):
        count = len(self.plans)
        await asyncio.gather(*(self.submit(number, seconds * number / count) for number in range(1, count)))

    async def operate(self):
        """A person who approves everything, and looks into the file to settle what is unknown."""
        while True:
            with suppress(StoreError, Conflict):
                for call in await self.runtime.acalls(status="pending"):
                    await self.runtime.aapprove(call.id, by="operator")
                    self.figures["approvals"] += 1
                for call in await self.runtime.acalls(status="unknown"):
                    undecided = self.frozen  # a frozen worker may still make its write when it wakes
                    happened = any(call.id == written for _, written, _ in shop.ledger(self.folder))
                    if happened or not undecided:
                        await self.runtime.aresolve(call.id, happened=happened, by="operator")
                        self.figures[f"unknown outcomes that had {'' if happened else 'not '}happened"] += 1
            await asyncio.sleep(0.2)

    async def settle(self):
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE / 2):
                while await self.query("SELECT 1 FROM runs WHERE status IN ('running', 'paused')"):
                    await asyncio.sleep(0.2)

    async def inject_faults(self, faults):
        for fault in self.random.sample(faults, len(faults)):
            await asyncio.sleep(self.random.uniform(0.5, 1.5))
            await getattr(self, fault)()
            self.figures[fault.replace("_", " ")] += 1

    async def busy_worker(self):
        """Returns the worker that makes the next write, or any worker if no write comes."""
        before = len(shop.ledger(self.folder))
        for _ in range(300):
            if lines := shop.ledger(self.folder)[before:]:
                return next(worker for worker in self.workers if worker.pid == int(lines[-1][2]))
            await asyncio.sleep(0.01)
        return self.workers[0]

    async def taken_over(self, worker):
        began, held = time.monotonic(), False
        while await self.query("SELECT 1 FROM runs WHERE holder LIKE ?", f"%:{worker.pid}/%"):
            held = True
            await asyncio.sleep(0.1)
        self.takeovers += [time.monotonic() - began] * held

    async def replace(self, worker):
        status = await asyncio.to_thread(worker.wait)
        log = self.folder / "log"
        started = log.read_text().count(WORKER_STARTED)
        self.workers[self.workers.index(worker)] = self.command("worker")
        while log.read_text().count(WORKER_STARTED) == started:  # as for a server
            await asyncio.sleep(0.2)
        return status

    async def kill_worker(self):
        (worker := await self.busy_worker()).kill()
        await asyncio.gather(self.replace(worker), self.taken_over(worker))

    async def stop_worker(self):
        (worker := await self.busy_worker()).terminate()
        if status := await self.replace(worker):
            self.problems.append(f"A worker ended with status {status} on SIGTERM.")

    async def freeze_worker(self):
        (worker := await self.busy_worker()).send_signal(signal.SIGSTOP)
        self.frozen = True
        await self.taken_over(worker)
        worker.send_signal(signal.SIGCONT)
        await asyncio.sleep(2)
        self.frozen = False

    async def kill_server(self):
        (server := self.servers[index := self.random.randrange(2)]).kill()
        server.wait()
        self.servers[index] = self.serve(index)
        while True:  # a server that cannot reach the database as it starts ends, so the next fault waits
            with suppress(aiohttp.ClientError, TimeoutError):
                async with self.http.get(f"http://127.0.0.1:{self.ports[index]}/healthz"):
                    return
            await asyncio.sleep(0.2)

    async def freeze_server(self):
        (server := self.random.choice(self.servers)).send_signal(signal.SIGSTOP)
        await asyncio.sleep(5)
        server.send_signal(signal.SIGCONT)

    async def crash_postgres(self):
        """Crashes the database. From the second crash on, it stays away for longer than any process waits."""
        await self.busy_worker()
        await asyncio.to_thread(self.cluster.stop, crash=True)
        await asyncio.sleep(7 * self.figures["crash postgres"])
        await asyncio.to_thread(self.cluster.start)

    async def restart_postgres(self):
        await asyncio.to_thread(self.cluster.restart)

    async def check(self):
        lines = shop.ledger(self.folder)
        made = Counter(name for name, _, _ in lines)
        planned = {json.loads(call["arguments"])["name"] for plan in self.plans for call in plan}
        scarce = {name for name in planned if name.startswith("scarce")}
        runs = [await self.request("GET", f"/runs/{run}") for run in self.runs]
        done = {call["id"] for run in runs for call in run["calls"] if call["status"] == "ok"}
        started = {call for (call,) in await self.query("SELECT call FROM events WHERE type = 'started'")}
        stored = {run for (run,) in await self.query("SELECT id FROM runs WHERE kind = 'agent'")}
        written = {call for _, call, _ in lines}
        await self.runtime.amaintain()
        faults = {
            "Written twice": [name for name, count in made.items() if count > 1],
            "Never written": planned - scarce - set(made),
            "Written with no record": written - (started & done),
            "On record and not written": done - written,
            "Stranded or failed": [(r["id"], r["status"], r["error"]) for r in runs if r["status"] != "completed"],
            "Started twice or lost": stored ^ set(self.runs),
            "Past the limit": sorted(scarce & set(made))[self.limit :],
            "Ended by itself": [each.args for each in self.servers + self.workers if each.poll() is not None],
            "Tracebacks": [line for line in (self.folder / "log").read_text().splitlines() if "Traceback" in line],
            "In the worklog": verify(self.runtime.store).problems,
        }
        self.problems += [f"{kind}: {len(found)}, such as {[*found][:3]}" for kind, found in faults.items() if found]
        self.figures.update(
            {
                "runs": len(runs),
                "writes": len(lines),
                f"writes under the limit of {self.limit}, of {len(scarce)} tried": len(scarce & set(made)),
                "slowest takeover, s": round(max(self.takeovers, default=0), 1),
            }
        )

    def close(self):
        for process in self.servers + self.workers:
            process.kill()
            process.wait()
        self.project.close()


def run(folder, writes, seed, faults=FAULTS, round_trip_ms=5):
    """Runs a soak and returns it, with its `figures` and `problems`. Needs SAYSO_KEY."""
    with Cluster() as cluster, DelayingProxy(cluster.port, round_trip_ms) as proxy, shop.model() as model:
        url = proxy.url(cluster.create_database())
        soak = Soak(folder, cluster, model.env | {"SAYSO_DATABASE_URL": url}, writes, seed)
        try:
            asyncio.run(soak.run(faults))
        finally:
            soak.close()
    return soak


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--writes", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--round-trip", type=float, default=5, help="milliseconds to the database and back")
    options = parser.parse_args()
    os.environ["SAYSO_KEY"] = Key().text
    with tempfile.TemporaryDirectory() as folder:
        try:
            soak = run(Path(folder), options.writes, options.seed, round_trip_ms=options.round_trip)
        finally:
            print(*(log.read_text() for log in Path(folder).glob("log")), file=sys.stderr)
    if max(soak.takeovers, default=0) > TAKEOVER_SECONDS:
        soak.problems.append(f"A takeover took more than {TAKEOVER_SECONDS} seconds.")
    print("| What | Figure |", "|---|---|", *(f"| {k} | {v:,} |" for k, v in sorted(soak.figures.items())), sep="\n")
    print("", *soak.problems or ["No write was repeated or unrecorded, no run stranded, no limit passed."], sep="\n")
    return bool(soak.problems)


if __name__ == "__main__":
    sys.exit(main())
