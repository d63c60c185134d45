"""A client that asks for progress gets the source's own, and heartbeats while a call runs or waits."""

import asyncio
import os
from itertools import pairwise

import mcp
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso import load
from sayso.core.progress import progress_listener
from sayso.runtime import tracing
from sayso.server.gateway import progress
from sayso.services.gateway import dispatcher
from tests.server.gateway import upstream
from tests.server.gateway.kit import ERAS, SAYSO, connected, ledger, make_project, said, status, until
from tests.sources.servers.loopback import Served

SOURCE = """
[sources.up]
kind = "mcp"
url = "{url}/mcp"

[agents.proxy]
role = "operator"
tools = ["up.*", "shop.*"]

[[rules]]
source = "up"
operation = "test_*"
severity = "read-only"
"""
UPSTREAM = [(0, 100, None), (50, 100, None), (100, 100, None)]


@pytest.fixture
def source():
    with Served(upstream.app()) as server:
        yield SOURCE.format(url=server.url)


def following(client, tool, arguments=None):
    """The request as a task, and the list that its progress is added to."""
    heard = []

    async def hear(*notice):
        heard.append(notice)

    return asyncio.create_task(client.call_tool(tool, arguments, progress_callback=hear)), heard


def rises(heard):
    return all(before[0] < after[0] for before, after in pairwise(heard))


@pytest.mark.parametrize("mode", ERAS)
@pytest.mark.parametrize("through_the_sdk", [False, True])
async def test_each_request_gets_its_sources_numbers_and_none_of_its_words(
    serve, source, monkeypatch, mode, through_the_sdk
):
    monkeypatch.setattr(tracing, "in_use", lambda: through_the_sdk)
    monkeypatch.setattr(progress, "HEARTBEAT_SECONDS", 600)
    live = serve(source)
    async with connected(live, live.token(agent="proxy"), "proxy", mode=mode) as client:
        requests = [following(client, f"up__test_{name}") for name in ("tool_with_progress", "whoami") * 2]
        assert [status(await request) for request, _ in requests] == ["ok"] * 4
        await until(lambda: sum(len(heard) for _, heard in requests) >= 6)
    assert [heard for _, heard in requests] == [UPSTREAM, [], UPSTREAM, []]


@pytest.mark.parametrize("mode", ERAS)
async def test_heartbeats_come_while_a_call_runs_and_while_it_waits(live, token, monkeypatch, mode):
    monkeypatch.setattr(progress, "HEARTBEAT_SECONDS", 0.01)
    monkeypatch.setattr(dispatcher, "WAIT_SECONDS", 30)
    runtime = live.project.runtime
    async with connected(live, token, mode=mode) as client:
        running, heard = following(client, "ship", {"order": "A1"})
        await until(lambda: len(heard) > 2)
        (live.project.folder / "go").touch()
        assert status(await running) == "ok" and rises(heard)

        waiting, heard = following(client, "refund", {"order": "A1", "cents": 500})
        [pending] = await until(lambda: runtime.calls(status="pending"))
        heard.clear()
        await until(lambda: len(heard) > 2)
        await runtime.aapprove(pending.id, by="dana")
        assert status(await waiting) == "ok" and rises(heard)
    assert ledger(live.project) == ["ship A1", "refund A1 500"]


def test_the_response_is_a_stream_only_if_there_is_progress_to_send(serve, source, monkeypatch):
    monkeypatch.setattr(progress, "HEARTBEAT_SECONDS", 600)
    client = serve(source).acting(agent="proxy")

    def content_type(tool, meta):
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "_meta": meta}}
        headers = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": "2025-06-18"}
        response = client.post("/mcp/proxy", json=body, headers=headers)
        assert '"isError":false' in response.text
        return response.headers["content-type"]

    assert content_type("up__test_tool_with_progress", {"progressToken": 0}) == "text/event-stream"
    assert content_type("up__test_tool_with_progress", {}) == "application/json"
    assert content_type("up__test_whoami", {"progressToken": 0}) == "application/json"


@pytest.mark.slow
@pytest.mark.parametrize("mode", ERAS)
async def test_on_stdio(tmp_path, source, mode):
    with load(make_project(tmp_path / "project", source)) as project:
        eager = "from sayso.server.gateway import progress; progress.HEARTBEAT_SECONDS = 0.05; "
        arguments = ["-c", eager + SAYSO[2], "mcp", "proxy", "--project", str(project.folder)]
        child = mcp.StdioServerParameters(command=SAYSO[0], args=arguments, env=dict(os.environ))
        async with mcp.Client(child, mode=mode) as client:
            running, heard = following(client, "ship", {"order": "A1"})
            await until(lambda: len(heard) > 2)
            (project.folder / "go").touch()
            assert status(await running) == "ok"
            remote, heard = following(client, "up__test_tool_with_progress")
            assert said(await remote) == "state-ok"
            await until(lambda: UPSTREAM[-1] in heard)


amounts = st.integers(0, 2**53) | st.floats(0, 2**53)


@given(st.lists(st.tuples(amounts, st.none() | amounts), max_size=30))
def test_whatever_a_source_reports_the_progress_rises_and_stays_within_its_total(reports):
    sent = []

    async def send(*notice):
        sent.append(notice)

    async def call():
        with progress.ProgressSender(send) as sender:
            report = progress_listener.get()
            for each in reports:
                report(*each)
            await asyncio.sleep(0)
            await sender.finish()
            report(0, None)
            await asyncio.sleep(0)

    asyncio.run(call())
    assert len(sent) == min(len(reports), progress.BACKLOG) and rises(sent)
    assert all(total is None or done <= total for done, total in sent)
