"""Verifying the worklog in the background. It reads the whole log, so requests see only the latest result."""

import asyncio
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime

from pydantic import TypeAdapter

from sayso.core.errors import SaysoError
from sayso.core.json import dumps
from sayso.core.threads import call_any
from sayso.core.values import moment, now
from sayso.store import Store, Transaction
from sayso.store.audit.verify import Report, verify
from sayso.store.repositories import meta
from sayso.store.repositories.damage import StoredRun

PATIENCE = 2.0


@dataclass(frozen=True, kw_only=True)
class Verification:
    """The latest check of the worklog. `ok` is None until there has been one, or a page has met a damaged run."""

    running: bool = False
    ok: bool | None = None
    checked_at: datetime | None = None
    report: Report | None = None

    def problems_of(self, run_id: str) -> list[str]:
        return [each for each in self.report.problems if run_named_in(each) == run_id] if self.report else []


def run_named_in(problem: str) -> str | None:
    """The id of the run that a problem is about."""
    found = re.search(r"\brun_[0-9a-f]+", problem)
    return found[0] if found else None


_STORED = TypeAdapter(Verification)


class Verifier:
    """Runs one check at a time, and stores its result for every process."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._task: asyncio.Task[None] | None = None

    async def latest(self) -> Verification:
        running = self._task is not None and not self._task.done()
        return replace(await self._store.aread(self._stored), running=running)

    def _stored(self, tx: Transaction) -> Verification:
        return _STORED.validate_json(meta.read(tx, "verification") or "{}")

    def check_runs(self, run_ids: Iterable[str]) -> dict[str, dict[int, str]]:
        """Each run's faulty events. They also go into the latest result, which must no longer say "ok"."""
        with self._store.snapshot() as tx:
            faults = {run: StoredRun.read(tx, run).faults for run in run_ids}
            known = self._stored(tx)
        unknown = [run for run in faults if faults[run] and not known.problems_of(run)]
        problems = [f"Event {seq} of {run} {fault}." for run in unknown for seq, fault in faults[run].items()]
        if problems:
            self._store.write(lambda tx: self._add_problems(tx, problems))
        return faults

    def _add_problems(self, tx: Transaction, problems: list[str]) -> None:
        latest = self._stored(tx)
        report = latest.report or Report()
        for problem in problems:
            if problem not in report.problems:
                report.fault(problem)
        meta.write(tx, "verification", dumps(replace(latest, ok=False, report=report)))

    async def start(self) -> Verification:
        """Starts a check, and waits as long as a small log takes."""
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(call_any(self._check, "verify"))
        await asyncio.wait([self._task], timeout=PATIENCE)
        return await self.latest()

    def _check(self) -> None:
        began = moment(now())
        try:
            report = verify(self._store)
        except SaysoError as error:
            report = Report(problems=[str(error)])
        result = dumps(Verification(ok=report.ok, checked_at=began, report=report))
        self._store.write(lambda tx: meta.write(tx, "verification", result))
