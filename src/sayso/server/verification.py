"""Verifying the worklog in the background. It reads the whole log, so requests see only the latest result."""

import asyncio
from dataclasses import dataclass
from datetime import datetime

from pydantic import TypeAdapter

from sayso.core.errors import SaysoError
from sayso.core.json import plain
from sayso.core.threads import call_any
from sayso.core.values import moment, now
from sayso.store import Store
from sayso.store.verify import Report, verify

PATIENCE = 2.0


@dataclass(frozen=True, kw_only=True)
class Verification:
    """The latest check of the worklog. `ok` is None until there has been one."""

    running: bool = False
    ok: bool | None = None
    checked_at: datetime | None = None
    report: Report | None = None


_STORED = TypeAdapter(Verification)


class Verifier:
    """Runs one check at a time, and stores its result for every process."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._task: asyncio.Task[None] | None = None

    async def latest(self) -> Verification:
        running = self._task is not None and not self._task.done()
        found = await self._store.db.aread(lambda sql: self._store.read_records(sql, "verification"))
        return _STORED.validate_python(found.get("latest", {}) | {"running": running})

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
        result = plain(Verification(ok=report.ok, checked_at=began, report=report))
        self._store.db.write(lambda sql: self._store.write_record(sql, "verification", "latest", result))
