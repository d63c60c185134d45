"""`sayso mcp`, as the child process of the official client."""

import asyncio
import json
import os
import subprocess

import mcp
import pytest

from sayso import load
from sayso.cli import execute
from tests.server.gateway.kit import ERAS, SAYSO, answering, call_of, ledger, make_project, said, status, until

REFUND = "refund", {"order": "A1", "cents": 500}
INITIALIZE = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


@pytest.fixture
def project(tmp_path):
    with load(make_project(tmp_path / "project")) as project:
        yield project


def command(project):
    """Without its wait, so that a pending call is answered at once."""
    impatient = (
        "from sayso.server.gateway import stdio; from sayso.services.gateway import dispatcher; "
        "dispatcher.WAIT_SECONDS = 0; stdio.RELIST_SECONDS = 0.1; "
    )
    return [*SAYSO[:2], impatient + SAYSO[2], "mcp", "support", "--project", str(project.folder), "--user", "u1"]


def started(project, **options):
    program, *arguments = command(project)
    return mcp.Client(mcp.StdioServerParameters(command=program, args=arguments, env=dict(os.environ)), **options)


@pytest.mark.slow
async def test_deduplication_and_taint_outlast_a_restart_and_a_change_of_era(project):
    async with started(project) as client:
        assert (await client.call_tool("get_order", {"order": "A1"})).structured_content["user"] == "u1"
        waiting = await client.call_tool(*REFUND)
        await client.call_tool("read_mail")
    await project.runtime.aapprove(call_of(waiting), by="dana")
    async with started(project, mode="legacy") as client:
        assert [status(await client.call_tool(*REFUND)) for _ in range(2)] == ["ok", "ok again"]
        assert status(await client.call_tool("add_note", {"text": "a"})) == "pending"
        reset = ["mcp", "support", "--project", str(project.file), "--reset-mark"]
        assert await asyncio.to_thread(execute, reset) == 0
        assert status(await client.call_tool("add_note", {"text": "b"})) == "ok"
    assert ledger(project) == ["refund A1 500", "note b"]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ERAS)
async def test_questions_cancelling_and_a_changed_list(project, mode):
    notices, (_, callback) = [], answering(["accept", "S"], ["accept", 3])

    async def notice(message):
        notices.append(message.method)

    async with started(project, mode=mode, elicitation_callback=callback, message_handler=notice) as client:
        assert said(await client.call_tool("pick_size")) == "3 of S"

        request = asyncio.create_task(client.call_tool("ship", {"order": "A1"}))
        await until(lambda: ledger(project))
        request.cancel()
        await asyncio.wait([request])
        await client.list_tools()  # the server has read the cancellation, which was sent before this
        (project.folder / "go").touch()
        assert status(await client.call_tool("ship", {"order": "A1"})) == "ok again"

        await client.list_tools()
        if mode == "legacy":
            await project.runtime.admin.aswitch("support", "shop.refund", False)
            assert await until(lambda: notices) == ["notifications/tools/list_changed"]
        else:
            async with client.listen(tools_list_changed=True) as changes, asyncio.timeout(10):
                await project.runtime.admin.aswitch("support", "shop.refund", False)
                await anext(aiter(changes))
        assert "refund" not in [tool.name for tool in (await client.list_tools()).tools]
    assert ledger(project) == ["ship A1"]


class Child:
    """The raw pipes."""

    def __init__(self, project):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        self.process = subprocess.Popen(command(project), **pipes, text=True, encoding="utf-8")
        self.send("initialize", INITIALIZE)
        assert self.result()["serverInfo"]["name"] == "sayso"

    def send(self, method, params):
        print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}), file=self.process.stdin)
        self.process.stdin.flush()

    def result(self):
        return json.loads(self.process.stdout.readline())["result"]


@pytest.mark.slow
async def test_stdout_is_only_the_protocol_and_a_killed_write_is_never_run_again(project):
    ship = {"name": "ship", "arguments": {"order": "A1"}}
    with (project.folder / "shop.py").open("a") as module:
        module.write("\nprint('a banner')\n")
    with (child := Child(project)).process:
        child.send("tools/call", ship)
        await until(lambda: ledger(project))
        child.process.kill()
    with (child := Child(project)).process:
        child.send("tools/call", ship)
        assert child.result()["_meta"]["sayso/status"] == "unknown"
        await project.runtime.aresolve(project.runtime.calls()[0].id, happened=True, by="dana")
        child.send("tools/call", {"name": "chatter"})
        assert child.result()["content"] == [{"type": "text", "text": "Said"}]
        child.send("tools/call", {"name": "ship", "arguments": {"order": "B2"}})
        await until(lambda: len(ledger(project)) == 2)
        asyncio.get_running_loop().call_later(0.3, (project.folder / "go").touch)
        rest, errors = await asyncio.to_thread(child.process.communicate, timeout=20)
    assert child.process.returncode == 0
    assert all(json.loads(line)["jsonrpc"] for line in rest.splitlines())
    assert {"a banner", "a print", "a child"} <= set(errors.splitlines())
    assert [call.status for call in project.runtime.calls(tool="shop.ship")] == ["ok", "ok"]
    assert ledger(project) == ["ship A1", "ship B2"]


def test_a_wrong_agent_or_project_is_one_clear_line(project, capsys):
    assert execute(["mcp", "suport", "--project", str(project.folder)]) == 2
    assert execute(["mcp", "support", "--project", "nowhere"]) == 2
    out, errors = capsys.readouterr()
    assert (out, len(errors.splitlines())) == ("", 2)
    assert "Did you mean 'support'?" in errors
    assert "There is no sayso.toml at" in errors
