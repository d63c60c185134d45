"""One table of scenarios leaves the same events in the worklog, whoever makes the calls.

A caller is a context that gives `make(tool, arguments)`. That makes the call, and returns the function that goes on
with it after an approval.
"""

import asyncio
import json
import os
import re
import time
from contextlib import contextmanager
from functools import partial

import mcp
import pytest
from anyio.from_thread import start_blocking_portal

from sayso import load
from sayso.cli import execute
from sayso.server.accounts import User
from sayso.server.gateway import desk
from sayso.testing import ScriptedModel, call
from tests.integrations.drive import DRIVERS
from tests.server.a2a import test_endpoint as a2a
from tests.server.gateway.kit import connected, ledger, make_project
from tests.server.gateway.test_stdio import command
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


def scripted(live, tool, arguments):
    agent = live.project.agents["support"]
    agent.model = ScriptedModel(call(tool, **arguments), "Done.")
    return agent


def at_rest(live):
    """Waits for the server to take its latest run as far as it goes."""
    for _ in range(3000):
        run = live.project.runtime.runs(limit=1)[0]
        if run.status.ended or (run.status == "paused" and run.pending + run.unknown):
            return
        time.sleep(0.01)
    pytest.fail(f"The run is still {run.status}.")


@contextmanager
def python_call(live):
    def make(tool, arguments):
        made = live.project.runtime.call(f"shop.{tool}", arguments, agent="support", user="u1")
        return partial(live.project.resume, made.run_id)

    yield make


@contextmanager
def python_agent(live):
    yield lambda *request: partial(live.project.resume, scripted(live, *request).run("Go", user="u1").id)


@contextmanager
def command_line(live):
    def make(tool, arguments):
        execute(["call", f"shop.{tool}", "--args", json.dumps(arguments), "--agent", "support", "--user", "u1"])
        return partial(execute, ["resume", live.project.runtime.runs(limit=1)[0].id])

    os.chdir(live.project.folder)
    yield make


@contextmanager
def api_run(live):
    def make(*request):
        scripted(live, *request)
        client.post("/api/v1/agents/support/runs", json={"prompt": "Go"}).raise_for_status()
        at_rest(live)
        return partial(at_rest, live)

    with live.client(live.token(agent="support", user="u1")) as client:
        yield make


@contextmanager
def api_call(live):
    def make(tool, arguments):
        body = {"arguments": arguments, "agent": "support"}
        client.post(f"/api/v1/tools/shop.{tool}/calls", json=body).raise_for_status()
        return partial(at_rest, live)

    live.accounts.add_user(User(name="u1", tier="operator", agents=("support",)), "a long test password", by="test")
    with live.client(live.token(user="u1")) as client:
        yield make


@contextmanager
def mcp_client(connection):
    def make(*request):
        portal.call(client.call_tool, *request)
        return partial(make, *request)

    with start_blocking_portal() as portal, portal.wrap_async_context_manager(connection) as client:
        yield make


def gateway(live, mode):
    return mcp_client(connected(live, live.token(agent="support", user="u1"), mode=mode))


def stdio(live):
    program, *arguments = command(live.project)
    return mcp_client(mcp.Client(mcp.StdioServerParameters(command=program, args=arguments, env=dict(os.environ))))


@contextmanager
def a2a_client(live):
    async def send():
        async with a2a.connected(live) as client:
            await a2a.send(client, "Go")

    def make(*request):
        scripted(live, *request)
        asyncio.run(send())
        return partial(at_rest, live)

    yield make


@contextmanager
def adapter(live, drive):
    yield lambda *request: drive(live.project.agents["support"], *request, user="u1").go_on


CALLERS = {
    "python agent": python_agent,
    "command line": command_line,
    "api run": api_run,
    "api call": api_call,
    "gateway": partial(gateway, mode="auto"),
    "gateway with a handshake": partial(gateway, mode="legacy"),
    "stdio": stdio,
    "a2a": a2a_client,
    **{name: partial(adapter, drive=drive) for name, drive in DRIVERS.items()},
}


def comparable(event):
    fields = {name: value for name, value in vars(event).items() if name not in VARYING}
    if isinstance(fields.get("content"), str):
        fields["content"] = re.sub(r"in \d+ seconds", "in a while", fields["content"])
    return {"kind": event.kind, **fields}


def worklog_through(caller, folder):
    """The events of each scenario's call."""
    with load(make_project(folder, RULES)) as project, serving(project) as live, caller(live) as make:
        runtime = project.runtime
        for name, (tool, arguments, _) in SCENARIOS.items():
            go_on = make(tool, arguments)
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


@pytest.mark.parametrize("caller", CALLERS)
def test_every_caller_leaves_the_same_events(caller, through_python, tmp_path, monkeypatch):
    monkeypatch.setattr(desk, "WAIT_SECONDS", 0)
    assert worklog_through(CALLERS[caller], tmp_path / "project") == through_python
