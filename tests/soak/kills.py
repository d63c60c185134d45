"""Kills real processes at random points of runs whose tool appends to a file, and checks what is left.

    python -m tests.soak.kills [KILLS] [SEED]

Two processes at a time work on the same few runs. They are forked from one that has Sayso imported, so that the
kills fall in the work and not in Python's start.
"""

import asyncio
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path

from sayso import Agent, Conflict, Context, Rule, Runtime, tool
from sayso.core.messages import Reply, ToolMessage
from sayso.store.keys import Key
from sayso.store.verify import verify
from sayso.testing import call

TURNS = [["append"], ["look", "look", "append"], ["reconciled"], ["gated", "append"], ["keyed"], ["append"]]
WRITES = sum(name != "look" for turn in TURNS for name in turn)


class Ledger:
    """One file, and a tool for each way of being safe. Only `keyed` looks before it writes."""

    def __init__(self, file):
        self.file = file

    def lines(self):
        return [line.split() for line in self.file.read_text().splitlines()]

    def holds(self, call_id):
        return call_id in self.file.read_text()

    async def _write(self, label, ctx):
        await asyncio.sleep(0.001)
        with self.file.open("a") as file:
            file.write(f"{ctx.run_id}/{label} {ctx.call_id}\n")
        await asyncio.sleep(0.001)
        return "Written"

    @tool(severity="read-only")
    async def look(self, label: str) -> str:
        """Look."""
        return label

    @tool(severity="mutating-recoverable")
    async def append(self, label: str, ctx: Context) -> str:
        """Append a line."""
        return await self._write(label, ctx)

    @tool(severity="destructive")
    async def gated(self, label: str, ctx: Context) -> str:
        """Append a line, once someone has approved."""
        return await self._write(label, ctx)

    @tool(severity="mutating-recoverable", reconcile=lambda self, ctx: self.holds(ctx.call_id))
    async def reconciled(self, label: str, ctx: Context) -> str:
        """Append a line, and say afterwards whether that happened."""
        return await self._write(label, ctx)

    @tool(severity="mutating-recoverable", idempotent=True)
    async def keyed(self, label: str, ctx: Context) -> str:
        """Append a line once for each idempotency key."""
        return "Written" if self.holds(ctx.idempotency_key) else await self._write(label, ctx)


class Stubborn:
    """A model that asks again for every call that it has not seen succeed."""

    name = "stubborn:model"

    async def reply(self, request, on_text=None):
        results = [message for message in request.messages if isinstance(message, ToolMessage)]
        turns = sum(isinstance(message, Reply) for message in request.messages)
        turn = turns - sum(result.failed for result in results)
        if turn == len(TURNS):
            return Reply("Done")
        return Reply(calls=tuple(call(name, label=f"{turn}.{n}") for n, name in enumerate(TURNS[turn])))


def open_agent(folder):
    limit = Rule(source="local", operation="*", limits=[{"max": 10**9, "per": "1h"}])
    runtime = Runtime(folder / "store.db", rules=[limit])
    return Agent(Stubborn(), tools=[Ledger(folder / "ledger")], role="operator", runtime=runtime)


def advance(agent, ledger, run):
    """Resumes a run, and decides as a careful person would."""
    with suppress(Conflict):
        run = agent.resume(run.id)
        for waiting in run.pending:
            agent.runtime.approve(waiting.id, by="approver")
        for lost in run.unknown:
            agent.runtime.resolve(lost.id, happened=ledger.holds(lost.id), by="approver")


def unfinished(runtime):
    return runtime.runs(status="running") + runtime.runs(status="paused")


def victim(folder):
    """Forks a process that works until it is killed."""
    if pid := os.fork():
        return pid
    try:
        agent, ledger = open_agent(folder), Ledger(folder / "ledger")
        while True:
            for run in (runs := unfinished(agent.runtime)):
                advance(agent, ledger, run)
            if len(runs) < 3:
                agent.run("Write")
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def soak(folder, kills, seed):
    """Returns the figures. Raises AssertionError at the first broken promise."""
    (folder / "ledger").touch()
    chance, victims = random.Random(seed), [victim(folder), victim(folder)]
    for left in range(kills, 0, -1):
        time.sleep(chance.uniform(0.01, 0.12))
        os.kill(pid := victims.pop(chance.randrange(len(victims))), signal.SIGKILL)
        assert os.waitpid(pid, 0)[1] == signal.SIGKILL, "a process failed by itself"
        if left > 2:
            victims.append(victim(folder))
    agent, ledger = open_agent(folder), Ledger(folder / "ledger")
    with agent.runtime as runtime:
        for _ in range(20):
            for run in unfinished(runtime):
                advance(agent, ledger, run)
        return check(runtime, ledger)


def check(runtime, ledger):
    runs, lines = runtime.runs(limit=10**9), ledger.lines()
    assert {run.status for run in runs} == {"completed"}, "a run could not finish"
    assert max(Counter(label for label, _ in lines).values()) == 1, "a line was written twice"
    recorded = {each.id for run in runs for each in run.calls if each.status == "ok" and each.tool != "local.look"}
    assert {call_id for _, call_id in lines} == recorded, "the lines and the records differ"
    assert len(lines) == WRITES * len(runs), "a line is missing"
    runtime.store.seal()
    assert verify(runtime.store).ok, "the log does not verify"
    events = [entry for run in runs for entry in runtime.store.events(run.id)]
    decisions = Counter(entry.details.get("decision", "retried") for entry in events if entry.type == "decided")
    return {
        "runs": len(runs),
        "lines": len(lines),
        "interrupted calls": sum(e.status == "unknown" for e in events),
        **decisions,
    }


if __name__ == "__main__":
    kills, seed = (int(word) for word in [*sys.argv[1:], *["1000", "1"][len(sys.argv) - 1 :]])
    os.environ["SAYSO_KEY"] = Key().text
    with tempfile.TemporaryDirectory() as name:
        figures = soak(Path(name), kills, seed)
    print(f"{kills} kills:", ", ".join(f"{count} {what}" for what, count in figures.items()))
    print("No line twice, no line without a record, every run finished, and the log verifies.")
