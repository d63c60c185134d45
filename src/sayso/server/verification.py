"""Runs checks of the worklog in the background, so that no request waits for a long one."""

import asyncio
from dataclasses import replace
from functools import partial

from sayso.core.threads import call_any
from sayso.runtime import Runtime
from sayso.services import verification
from sayso.services.principal import Principal
from sayso.services.verification import Verification

WAIT_SECONDS = 2.0


class Verifier:
    """Runs at most one check at a time in this process."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._task: asyncio.Task[None] | None = None

    @property
    def _is_running(self) -> bool:
        return self._task is not None and not self._task.done()

    async def latest(self, principal: Principal) -> Verification:
        """Return the latest result, and whether this process is running another check."""
        running = self._is_running  # read first, or a check that ends meanwhile would leave an old result as final
        return replace(await asyncio.to_thread(verification.latest, self._runtime, principal), running=running)

    async def start(self, principal: Principal) -> Verification:
        """Start a check unless one is running, and wait for as long as a small log takes."""
        if self._task is None or self._task.done():
            check = partial(verification.verify_and_store, self._runtime, principal)
            self._task = asyncio.create_task(call_any(check, "verify"))
        await asyncio.wait([self._task], timeout=WAIT_SECONDS)
        return await self.latest(principal)
