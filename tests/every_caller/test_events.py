"""One table of scenarios leaves the same events in the worklog, whoever makes the calls."""

import re

import pytest

from sayso import load
from sayso.services.gateway import dispatcher
from tests.every_caller.callers import CALLERS, python_call
from tests.server.gateway.kit import ledger, make_project
from tests.server.live import serving

RULES = """
[[rules]]
source = "shop"
operation = "add_note"
deny_when = "args.text == 'rude'"
limits = [{ max = 1, per = "1h", by = "user" }]

[[rules]]
source = "shop"
operation = "ship"
timeout = 0.05
"""
RAN = ["requested queued", "started running"]
SCENARIOS = {
    "allowed": ("add_note", {"text": "hello"}, [*RAN, "ended ok"]),
    "denied": ("add_note", {"text": "rude"}, ["requested queued", "ended denied"]),
    "invalid": ("refund", {"order": "A1", "cent": 5}, ["requested queued", "ended invalid"]),
    "approved": (
        "refund",
        {"order": "A1", "cents": 5},
        ["requested queued", "asked pending", "decided queued", "started running", "ended ok"],
    ),
    "limited": ("add_note", {"text": "again"}, ["requested queued", "ended limited"]),
    "timed out": ("ship", {"order": "A1"}, [*RAN, "ended unknown"]),
}
EFFECTS = ["note hello", "refund A1 5", "ship A1"]
VARYING = {"at", "call", "wire_id", "name", "raw", "process", "expires", "latency_ms", "error"}
"""Ids, times, tracebacks, and the caller's own spelling of the request."""


def comparable(event):
    fields = {name: value for name, value in vars(event).items() if name not in VARYING}
    if isinstance(fields.get("content"), str):
        fields["content"] = re.sub(r"in \d+ seconds", "in a while", fields["content"])
    return {"kind": event.kind, **fields}


def worklog_through(caller, folder):
    """The events of each scenario's call."""
    with load(make_project(folder, RULES)) as project, serving(project) as live, caller(live) as ask:
        runtime = project.runtime
        for name, (tool, arguments, _) in SCENARIOS.items():
            go_on = ask(name, (f"shop.{tool}", arguments))
            if name == "approved":
                runtime.approve(runtime.calls(status="pending")[0].id, by="dana")
                go_on()
        calls = runtime.calls()[::-1]
        assert ledger(project) == EFFECTS
        assert {(made.agent, made.user) for made in calls} == {("support", "u1")}
        return {
            name: [comparable(entry.event) for entry in runtime.store.events(made.run_id) if entry.call == made.id]
            for name, made in zip(SCENARIOS, calls, strict=True)
        }


@pytest.fixture(scope="module")
def through_python(tmp_path_factory):
    return worklog_through(python_call, tmp_path_factory.mktemp("python"))


def test_each_scenario_has_its_events(through_python):
    steps = {
        name: [f"{event['kind']} {event['status']}" for event in events] for name, events in through_python.items()
    }
    assert steps == {name: expected for name, (_, _, expected) in SCENARIOS.items()}


@pytest.mark.parametrize("caller", [name for name in CALLERS if name != "python call"])
def test_every_caller_leaves_the_same_events(caller, through_python, tmp_path, monkeypatch):
    monkeypatch.setattr(dispatcher, "WAIT_SECONDS", 0)
    assert worklog_through(CALLERS[caller], tmp_path / "project") == through_python
