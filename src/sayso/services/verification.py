"""Verifying the worklog. A check reads the whole log, so pages show the stored result of the latest check."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from pydantic import TypeAdapter

from sayso.core.errors import SaysoError
from sayso.core.json import dumps
from sayso.core.values import moment, now
from sayso.runtime import Runtime
from sayso.services.principal import Principal
from sayso.store import Transaction, locks
from sayso.store.audit import verify as verifying
from sayso.store.audit.verify import Report
from sayso.store.repositories import meta
from sayso.store.repositories.damage import StoredRun


@dataclass(frozen=True, kw_only=True)
class Verification:
    """The latest check of the worklog. `ok` is None until there has been a check, or a page has met a damaged run."""

    running: bool = False
    ok: bool | None = None
    checked_at: datetime | None = None
    report: Report | None = None

    @property
    def problems(self) -> list[str]:
        return self.report.problems if self.report else []

    def problems_of(self, run_id: str) -> list[str]:
        return [problem for problem in self.problems if run_named_in(problem) == run_id]


@dataclass(frozen=True)
class RunDamage:
    """What is known to be wrong with one run."""

    faults: dict[int, str]
    """What is wrong with each faulty event, by the event's number."""
    problems: list[str]
    """What the latest check says of the run."""


_VERIFICATION = TypeAdapter(Verification)
_RESULT_LOCK = locks.named("verification", "latest")


def run_named_in(problem: str) -> str | None:
    """Return the id of the run that a problem is about."""
    found = re.search(r"\brun_[0-9a-f]+", problem)
    return found[0] if found else None


def verify(runtime: Runtime, principal: Principal, public_key: str | None = None) -> Report:
    """Check the whole worklog against `public_key`, or else the store's own key. This writes nothing."""
    principal.require_admin()
    return verifying.verify(runtime.store, public_key)


def verify_and_store(runtime: Runtime, principal: Principal) -> None:
    """Check the whole worklog, and store the result for `latest` to return in every process."""
    principal.require_admin()
    began, store = moment(now()), runtime.store
    try:
        report = verifying.verify(store)
    except SaysoError as error:
        report = Report(problems=[str(error)])
    store.write(
        partial(_write, result=Verification(ok=report.ok, checked_at=began, report=report)), locks=[_RESULT_LOCK]
    )


def latest(runtime: Runtime, principal: Principal) -> Verification:
    """Return the stored result of the latest check."""
    principal.require_admin()
    return runtime.store.read(_read)


def damage_of(
    runtime: Runtime, principal: Principal, run_ids: Iterable[str], *, recheck: Iterable[str] = ()
) -> dict[str, RunDamage]:
    """Return what is wrong with those of the runs that are damaged and that the principal may read.

    The runs in `recheck` have their events checked now. New faults are added to the stored result, which must no
    longer say that the log verifies. The other runs are judged by the stored result alone.
    """
    principal.require_user()
    store = runtime.store
    with store.snapshot() as tx:
        faults = {run_id: StoredRun.read(tx, run_id).faults for run_id in recheck}
        known = _read(tx)
    unknown = [run_id for run_id in faults if not known.problems_of(run_id)]
    if problems := [f"Event {seq} of {run} {fault}." for run in unknown for seq, fault in faults[run].items()]:
        known = store.write(partial(_add_problems, problems=problems), locks=[_RESULT_LOCK])
    found = {run_id: RunDamage(faults.get(run_id, {}), known.problems_of(run_id)) for run_id in run_ids}
    return {
        run_id: damage
        for run_id, damage in found.items()
        if (damage.faults or damage.problems) and (principal.admin or principal.may_read(store.state(run_id)))
    }


def _read(tx: Transaction) -> Verification:
    return _VERIFICATION.validate_json(meta.read(tx, "verification") or "{}")


def _write(tx: Transaction, result: Verification) -> None:
    meta.write(tx, "verification", dumps(result))


def _add_problems(tx: Transaction, problems: list[str]) -> Verification:
    stored = _read(tx)
    report = stored.report or Report()
    for problem in problems:
        if problem not in report.problems:
            report.add_problem(problem)
    _write(tx, result := replace(stored, ok=False, report=report))
    return result
