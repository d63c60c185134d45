"""Kills real processes at random points of jobs whose tools append to files, and checks what is left.

    python -m tests.soak.kills [KILLS] [SEED]

Two processes at a time work on the same few jobs (see `jobs.py`). They are forked from one that has Sayso imported, so
that the kills fall in the work and not in Python's start.
"""

import argparse
import itertools
import os
import random
import signal
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

from sayso.core.values import run_id_of
from sayso.services.gateway import dispatcher
from sayso.store.audit.verify import verify
from sayso.store.keys import Key
from tests.soak.jobs import KINDS, Worker, plan_of

AT_ONCE = 3


def work(worker, folder, at_once):
    """Advances the oldest open jobs."""
    for job in sorted((folder / "open").iterdir(), key=lambda job: int(job.name.rpartition("-")[2]))[:at_once]:
        if worker.advance(job.name):
            job.unlink(missing_ok=True)


def victim(folder):
    """Forks a process that works until it is killed."""
    if pid := os.fork():
        return pid
    try:
        worker = Worker(folder)
        while True:
            work(worker, folder, AT_ONCE)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def soak(folder, kills, seed):
    """Returns the figures. Raises AssertionError at the first broken promise."""
    dispatcher.WAIT_SECONDS = dispatcher.FIRST_CLAIM_MS = 0  # no process here lives long enough to wait
    for name in ("ledger", "open", "answered"):
        (folder / name).mkdir()
    jobs = (f"{kind}-{number}" for number, kind in enumerate(itertools.cycle(KINDS)))
    chance, victims = random.Random(seed), [victim(folder), victim(folder)]
    try:
        for _ in range(kills):
            for job in itertools.islice(jobs, len(KINDS) - len(list((folder / "open").iterdir()))):
                (folder / "ledger" / job).touch()
                (folder / "open" / job).touch()
            time.sleep(chance.uniform(0.01, 0.12))
            assert kill(victims.pop(chance.randrange(2))) == signal.SIGKILL, "a process failed by itself"
            victims.append(victim(folder))
    finally:
        for pid in victims:
            kill(pid)
    worker = Worker(folder)
    with worker.runtime:
        for _ in range(100):
            work(worker, folder, len(KINDS))
        for job in (folder / "open").iterdir():
            raise AssertionError(f"{job.name} could not finish: {story(worker.runtime, job.name)}")
        return check(worker.runtime, worker.ledger)


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    return os.waitpid(pid, 0)[1]


def story(runtime, job):
    """Returns the job's events as text, for a failure's message."""
    events = (entry for run in runtime.runs(user=job)[::-1] for entry in runtime.store.events(run.id))
    return "".join(f"\n{entry.call or entry.run} {entry.type} {entry.status} {entry.data[:200]}" for entry in events)


def check(runtime, ledger):
    figures = Counter()
    for job in sorted(file.name for file in ledger.folder.iterdir()):
        runs, lines = runtime.runs(user=job), ledger.lines(job)
        labels = sorted(label for label, _ in lines)
        planned = [label for turn in plan_of(job) for name, label in turn if name != "look"]
        assert len(labels) == len(set(labels)), f"a line was written twice in {job}: {lines}{story(runtime, job)}"
        assert labels == planned, f"a line is missing in {job}: {lines}"
        writes = [each for run in runs for each in run.calls if each.tool != "local.look"]
        recorded = {each.idempotency_key for each in writes if each.status == "ok"}
        assert {key for _, key in lines} == recorded, f"the lines and the records differ in {job}"
        assert all(run.status.ended for run in runs), f"a run could not finish in {job}"
        assert job.startswith("gateway") or all(run.status != "failed" for run in runs), f"a run failed in {job}"
        events = [entry for run in runs for entry in runtime.store.events(run.id)]
        figures.update(
            {
                "jobs": 1,
                "runs": len(runs),
                "lines": len(lines),
                "interrupted calls": sum(entry.status == "unknown" for entry in events),
                "uncertain calls": sum(bool(entry.details.get("doubt")) for entry in events),
                "errors reconciled": sum(each.rule == "reconcile" for each in writes),
                "keys used again": sum(each.idempotency_key != each.id for each in writes),
                "repeats stopped in a run": sum(each.repeat for each in writes) if job.startswith("run") else 0,
                "repeats stopped in the gateway": sum(each.repeat for each in writes) if job.startswith("gate") else 0,
                "calls held for one in another run": sum(map(is_held_for_another_run, writes)),
            }
        )
        figures.update(entry.details.get("decision", "retried") for entry in events if entry.type == "decided")
    runtime.store.seal()
    assert verify(runtime.store).ok, "the log does not verify"
    return figures


def is_held_for_another_run(call):
    return bool(call.earlier_attempt) and not call.repeat and run_id_of(call.earlier_attempt) != call.run_id


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("kills", type=int, nargs="?", default=10_000)
    parser.add_argument("seed", type=int, nargs="?", default=1)
    options = parser.parse_args()
    os.environ["SAYSO_KEY"] = Key().text
    with tempfile.TemporaryDirectory() as name:
        os.environ["XDG_STATE_HOME"] = str(Path(name, "state"))
        figures = soak(Path(name), options.kills, options.seed)
    print(f"{options.kills} kills:", ", ".join(f"{count} {what}" for what, count in figures.items()))
    print("No line twice, no line without a record, every run finished, and the log verifies.")


if __name__ == "__main__":
    main()
