"""A small shop, and shorthands, for the tests of the pipeline and the agent."""

import time
from pathlib import Path

from sayso import Agent, tool
from sayso.store.repositories import clock
from sayso.testing import ScriptedModel

ROOT = Path(__file__).parent.parent


class Shop:
    """Tools that note what they did."""

    def __init__(self):
        self.done = []

    @tool(severity="read-only")
    async def get_order(self, order: str) -> dict[str, str | int]:
        """Look up an order."""
        self.done.append(("get_order", order))
        return {"order": order, "cents": 4000}

    @tool(severity="mutating-recoverable")
    async def add_note(self, text: str) -> str:
        """Add a note."""
        self.done.append(("add_note", text))
        return "Noted"

    @tool(severity="destructive", describe_action=lambda order, cents: f"Refund {cents} on {order}")
    async def refund(self, order: str, cents: int) -> str:
        """Refund an order."""
        self.done.append(("refund", order, cents))
        return "Refunded"


def scripted(runtime, tools, *turns, **options):
    """An operator whose model gives these turns."""
    return Agent(
        ScriptedModel(*turns), **{"name": "agent", "role": "operator", **options}, tools=tools, runtime=runtime
    )


def pass_time(monkeypatch, seconds):
    """Moves the clock and the machine's uptime on together. A clock that jumps by itself is not believed at once."""
    time_ns, uptime = time.time_ns, clock.uptime
    monkeypatch.setattr(time, "time_ns", lambda: time_ns() + int(seconds * 10**9))
    monkeypatch.setattr(clock, "uptime", lambda: uptime() + int(seconds * 1000))


def statuses(run):
    return [call.status for call in run.calls]


def kinds(runtime, run_id):
    return [entry.type for entry in runtime.store.events(run_id)]


def whole_log(runtime):
    """Everything that the events hold, as one text."""
    return str(runtime.store.db.read(lambda sql: sql.execute("SELECT tool, data FROM events").fetchall()))


def stored_secrets(runtime):
    values = runtime.store.read(runtime.catalog.read_config).values
    return {name: values.secret(name) for name in runtime.admin.secret_names()}
