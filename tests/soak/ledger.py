"""The soak's tools. Each appends a line to its job's file, and now and then raises before or after that."""

import asyncio
import random
from decimal import Decimal

from sayso import Context, tool

RAISES_BEFORE, RAISES_AFTER = 0.1, 0.3
ONE = Decimal(1)
"""A default that can be spelt in any number of ways."""


class Ledger:
    """A tool for each way of being safe. Only `keyed` looks before it writes.

    A job's name is also its user's. Each job has a file of its own, so that reading it stays quick.
    """

    def __init__(self, folder):
        self.folder = folder

    def lines(self, job):
        """Each line's label, and the idempotency key of the call that wrote it."""
        return [tuple(line.split()) for line in (self.folder / job).read_text().splitlines()]

    def has_label(self, job, label):
        return any(label == written for written, _ in self.lines(job))

    def has_key(self, job, key):
        return any(key == written for _, written in self.lines(job))

    async def _write(self, label, ctx):
        luck = random.random()
        await asyncio.sleep(0.001)
        if luck < RAISES_BEFORE:
            raise ConnectionError("before the write")
        with (self.folder / ctx.user).open("a") as file:
            file.write(f"{label} {ctx.idempotency_key}\n")
        await asyncio.sleep(0.001)
        if luck < RAISES_BEFORE + RAISES_AFTER:
            raise ConnectionError("after the write")
        return "Written"

    @tool(severity="read-only")
    async def look(self, label: str) -> str:
        """Look."""
        return label

    @tool(severity="mutating-recoverable")
    async def append(self, label: str, ctx: Context, version: Decimal = ONE) -> str:
        """Append a line."""
        return await self._write(label, ctx)

    @tool(severity="destructive")
    async def gated(self, label: str, ctx: Context, version: Decimal = ONE) -> str:
        """Append a line, once someone has approved."""
        return await self._write(label, ctx)

    @tool(severity="destructive")
    async def ungated(self, label: str, ctx: Context, version: Decimal = ONE) -> str:
        """Append a line for good, with no approval."""
        return await self._write(label, ctx)

    @tool(severity="mutating-recoverable", reconcile=lambda self, ctx: self.has_key(ctx.user, ctx.idempotency_key))
    async def reconciled(self, label: str, ctx: Context, version: Decimal = ONE) -> str:
        """Append a line, and say afterwards whether that happened."""
        return await self._write(label, ctx)

    @tool(severity="mutating-recoverable", idempotent=True)
    async def keyed(self, label: str, ctx: Context, version: Decimal = ONE) -> str:
        """Append a line once for each idempotency key."""
        return "Written" if self.has_key(ctx.user, ctx.idempotency_key) else await self._write(label, ctx)
