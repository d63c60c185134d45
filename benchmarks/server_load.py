"""The server under a large worklog, and with many open event streams.

    .venv/bin/python benchmarks/server_load.py [--calls 1000000] [--streams 200]

Each store is a few hundred real runs, copied in SQL under other ids and times until it has that many calls over 30
days. The copies keep their originals' hashes, so such a log reads like any other but does not verify.
"""

import argparse
import asyncio
import os
import re
import shutil
import sqlite3
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import aiohttp

from sayso import load
from sayso.core.values import moment, now
from sayso.services import tokens as token_service
from sayso.services import users
from sayso.services.principal import Principal
from sayso.store.keys import Key
from sayso.store.repositories import countable, period_totals
from sayso.store.repositories.users import User
from sayso.testing import ScriptedModel, call

FOLDER = Path(".bench/server_load").resolve()
SMALL, ROUNDS, DAY_MS = 10_000, 15, 86_400_000
TOOLS = '''
from sayso import tool

@tool(severity="read-only")
async def find(order: str) -> str:
    """Find an order."""
    return f"Order {order} has shipped."

@tool(severity="mutating-recoverable")
async def note(text: str) -> str:
    """Add a note."""
    return "Noted."

@tool(severity="destructive")
async def refund(order: str) -> str:
    """Refund an order."""
    return "Refunded."
'''
PROJECT = """
[sources.shop]
kind = "python"
module = "tools.py"

[agents.support]
model = "openai-chat:none"
role = "operator"
tools = ["shop.*"]
"""
MOVED = {"at": ":at", "thread": "thread || :time"} | {
    key: f"iif({key} = '', '', substr({key}, 1, instr({key}, '_')) || :time || substr({key}, instr({key}, '_') + 7))"
    for key in ("id", "run", "call")
}
"""What a copy has in place of a column. An id starts with its time."""
ADMIN = """/ /?period=30d /approvals /agents /agents/support /agents/support/tools /tools /tools/shop.refund /policy
/users /tokens /worklog /worklog?show=runs /worklog?show=changes /worklog?status=invalid /worklog?tool=shop.note
/worklog?user=u7 /worklog?agent=support&status=pending /worklog?tool=shop.find&user=u7
/worklog?tool=shop.find&user=nobody /worklog?status=invalid&user=nobody /worklog?status=running
/worklog?status=denied,blocked,limited,invalid /worklog?status=ok,failed,unknown&tool=shop.note /worklog?search=shop
/worklog?search=refund&status=failed,unknown /worklog?search=shop&status=failed,unknown /worklog?search={run}
/worklog?show=runs&status=paused /worklog?show=runs&status=failed&agent=support /worklog?until={day} /runs/{run}
/api/v1/runs /api/v1/runs?before={run} /api/v1/calls /api/v1/approvals /metrics"""
ADDRESSES = [("admin", each) for each in ADMIN.split()]
ADDRESSES += [("u7", each) for each in ("/approvals", "/worklog", "/agents/support")] + [("token", "/api/v1/runs")]


def seed(project):
    """100 runs of 10 calls each, by 20 users."""
    agent = project.agents["support"]
    for number in range(100):
        turn = [call("find", order=f"A{each}") for each in range(8)] + [call("note", text="Called about a delay")]
        agent.model = ScriptedModel([*turn, call("find", **{"order" if number % 10 else "oder": "B2"})], "It shipped.")
        agent.run("Where are my orders?", user=f"u{number % 20}", conversation=str(number))


def multiply(path, copies):
    """Copies the seed's runs into the past, evenly, and spreads its totals over the hours likewise."""
    with closing(sqlite3.connect(path)) as db, db:
        db.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -1000000")
        columns = {
            name: [row[1] for row in db.execute(f"PRAGMA table_info({name})")] for name in ("runs", "events", "calls")
        }
        for table in (*columns, "tallies"):
            db.execute(f"CREATE TEMP TABLE seed_{table} AS SELECT * FROM {table}")
        for copy in range(copies):
            at = now() - 30 * DAY_MS + copy * 30 * DAY_MS // copies
            for table, names in columns.items():
                values = ", ".join(MOVED.get(name, name) for name in names)
                query = f"INSERT INTO {table} SELECT {values} FROM seed_{table}"
                db.execute(query, {"at": at, "time": f"{at * 1000:013x}"[:6]})
        for hours in range(1, 30 * 24):
            share = {"hours": hours, "share": copies / (30 * 24)}
            db.execute(
                "INSERT OR IGNORE INTO tallies SELECT hour - :hours, name, measure, count * :share + 1, total * :share"
                " FROM seed_tallies",
                share,
            )
        db.execute("DELETE FROM period_totals")
        period_totals.add(db, countable.counted(db))
        db.commit()
        db.execute("PRAGMA journal_mode = WAL")


def build(calls):
    """A project whose store has about this many calls, and its callers' tokens."""
    folder = FOLDER / str(calls)
    folder.mkdir(parents=True)
    (folder / "tools.py").write_text(TOOLS)
    (folder / "sayso.toml").write_text(PROJECT)
    with load(folder) as project:
        seed(project)
    multiply(project.runtime.store.location, calls // 1000 - 1)
    with load(folder) as project:
        admin, tokens = Principal.for_command_line(project.runtime.store, "benchmark"), {}
        for user in (User(name="admin", tier="operator", admin=True), User(name="u7", agents=("support",))):
            users.add(project, admin, user, "a benchmark's password")
            tokens[user.name] = token_service.create(project, admin, user.name, user=user.name)[1]
        tokens["token"] = token_service.create(project, admin, "token", agent="support")[1]
        for _ in range(30):
            project.runtime.call("shop.refund", {"order": "A1"}, agent="support", user="u3")
        middle = project.runtime.runs(until=moment(now() - 15 * DAY_MS), limit=1)[0]
    return folder, tokens, {"run": middle.id, "day": middle.started_at.date()}


@contextmanager
def served(folder):
    command = [Path(sys.executable).with_name("sayso"), "serve", "--port", "0"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r" at (\S+)", process.stdout.readline())[1]
        finally:
            process.terminate()


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


async def time_pages(sites):
    """The two servers take turns, so that both meet the same noise."""
    print(
        f"| Address | As | {' | '.join(f'{calls:,} calls, ms' for calls in sites)} | Ratio |\n|---|---|---:|---:|---:|"
    )
    ratios = []
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        for who, address in ADDRESSES:
            times = {calls: [] for calls in sites}
            for _ in range(ROUNDS):
                for calls, (url, tokens, names) in sites.items():
                    began = time.perf_counter()
                    async with session.get(url + address.format(**names), headers=bearer(tokens[who])) as answer:
                        await answer.read()
                    times[calls].append(1000 * (time.perf_counter() - began))
            small, large = map(statistics.median, times.values())
            ratios.append(large / small)
            print(f"| `{address}` | {who} | {small:.1f} | {large:.1f} | {large / small:.2f} |", flush=True)
    return max(ratios)


async def follow(session, run, opened, reconnect):
    """The numbers of the events that one stream got, and when it ended. It may break off once, and resume."""
    seen = []
    async with session.get(f"/api/v1/runs/{run}/events") as stream:
        opened.release()
        async for line in stream.content:
            seen += [int(line[4:])] if line.startswith(b"id: ") else []
            if reconnect and line == b"event: decided\n":
                break
    if reconnect:
        async with session.get(f"/api/v1/runs/{run}/events", headers={"Last-Event-ID": str(seen[-1])}) as stream:
            seen += [int(line[4:]) async for line in stream.content if line.startswith(b"id: ")]
    return seen, time.perf_counter()


async def time_streams(url, token, count):
    """Opens a stream on each of `count` paused runs, approves them all, and compares what came with the worklog."""
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(url, headers=bearer(token), connector=connector, raise_for_status=True) as session:

        async def ask(method, address, **options):
            async with session.request(method, f"/api/v1{address}", **options) as answer:
                return await answer.json()

        calls = [
            await ask("POST", "/tools/shop.refund/calls", json={"arguments": {"order": "A1"}}) for _ in range(count)
        ]
        opened = asyncio.Semaphore(0)
        streams = [asyncio.create_task(follow(session, each["run_id"], opened, n % 2)) for n, each in enumerate(calls)]
        for _ in streams:
            await opened.acquire()
        began = time.perf_counter()
        await asyncio.gather(*(ask("POST", f"/calls/{each['id']}/approve") for each in calls))
        results = await asyncio.wait_for(asyncio.gather(*streams), 60)
        logs = [[event["seq"] for event in await ask("GET", f"/runs/{each['run_id']}/log")] for each in calls]
    wrong = sum(seen != log for (seen, _), log in zip(results, logs, strict=True))
    print("\n| Open streams | Events stored | Events received | Streams with a gap or a repeat | All done in, s |")
    print("|---:|---:|---:|---:|---:|")
    took, received = max(end for _, end in results) - began, sum(len(seen) for seen, _ in results)
    print(f"| {count} | {sum(map(len, logs)):,} | {received:,} | {wrong} | {took:.2f} |")
    return wrong


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--streams", type=int, default=200)
    options = parser.parse_args()
    os.environ.update(SAYSO_KEY=Key().text, XDG_STATE_HOME=str(FOLDER / "state"))
    os.environ.pop("SAYSO_DATABASE_URL", None)
    shutil.rmtree(FOLDER, ignore_errors=True)
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, FOLDER)
        sites = {}
        for calls in (SMALL, options.calls):
            folder, tokens, names = build(calls)
            sites[calls] = stack.enter_context(served(folder)), tokens, names
        worst = asyncio.run(time_pages(sites))
        wrong = asyncio.run(time_streams(sites[options.calls][0], tokens["admin"], options.streams))
    print(f"\nThe largest ratio is {worst:.2f}; the aim is at most 2.")
    return int(worst > 2 or wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
