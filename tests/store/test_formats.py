"""A store of every format that there has been still opens, whole.

Run this module to add the present format's to `formats/`. One that a release wrote is never made again.
"""

import gzip
import os
import tempfile
from pathlib import Path

import pytest
from pydantic import SecretStr

from sayso import Agent, Limits, Rule, Runtime, Settings, tool
from sayso.store.audit.verify import verify
from sayso.store.keys import Key
from sayso.store.migrations import FORMATS
from sayso.testing import ScriptedModel, call

FIXTURES = Path(__file__).parent / "formats"
KEY = Key(bytes(range(32)))
CENTURY = "36500d"


class Payments(Settings):
    key: SecretStr
    currency: str = "EUR"


@tool(severity="read-only")
def find_order(order: str) -> dict[str, int]:
    """Look up an order."""
    return {"cents": 4000}


@tool(severity="destructive")
def refund(order: str, cents: int, settings: Payments) -> str:
    """Refund an order."""
    return f"Refunded {cents} {settings.currency} with a key of {len(settings.key.get_secret_value())} characters"


def open_shop(path, *turns):
    runtime = Runtime(path, limits=Limits(approval_wait=CENTURY))
    return runtime, Agent(
        ScriptedModel(*turns), name="support", tools=[find_order, refund], role="operator", runtime=runtime
    )


def make(path):
    turns = ["Bye", "Hello", call("find_order", order="A17"), call("refund", order="A17", cents=4000)]
    runtime, agent = open_shop(path, *turns)
    with runtime:
        runtime.admin.set_secret("payments", "not-a-real-key", by="admin")
        runtime.admin.set_setting("refund", "key", {"secret": "payments"}, by="admin")
        runtime.admin.set_setting("refund", "currency", "NOK", agent="support", by="admin")
        runtime.admin.set_rule(
            Rule(source="local", operation="find_*", limits=[{"max": 1, "per": CENTURY}]), by="admin"
        )
        agent.run("Forget me", user="u2")
        runtime.erase("u2", by="admin")
        agent.run("Hi", user="u1", conversation="c")
        agent.run("Refund A17", user="u1", conversation="c")


@pytest.mark.parametrize("number", range(1, len(FORMATS) + 1))
def test_a_stored_run_is_finished(number, monkeypatch):
    monkeypatch.setenv("SAYSO_KEY", KEY.text)
    Path("old.db").write_bytes(gzip.decompress((FIXTURES / f"{number}.db.gz").read_bytes()))
    runtime, agent = open_shop("old.db", call("find_order", order="A18"), "Done")
    with runtime:
        report = verify(runtime.store)
        assert (report.problems, report.unsealed_events, report.erased_runs) == ([], 0, 1)
        (waiting,) = runtime.calls(status="pending")
        runtime.approve(waiting.id, by="dana")
        run = agent.resume(waiting.run_id)
    assert (run.output, [each.status for each in run.calls]) == ("Done", ["ok", "ok", "limited"])
    assert run.calls[1].content == "Refunded 4000 NOK with a key of 14 characters"
    assert [message.text for message in agent.model.requests[0].messages[:3]] == ["Hi", "Hello", "Refund A17"]
    assert verify(runtime.store).ok


if __name__ == "__main__":
    os.environ["SAYSO_KEY"] = KEY.text
    with tempfile.TemporaryDirectory() as folder, (FIXTURES / f"{len(FORMATS)}.db.gz").open("xb") as file:
        make(store := Path(folder, "store.db"))
        file.write(gzip.compress(store.read_bytes(), mtime=0))
